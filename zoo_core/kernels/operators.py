"""A C kernel as an operator with a gradient, in a compiled graph and out of one."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from mindspore import Tensor, float32, int32, ops
from mindspore.common import _Function
from mindspore.graph.api import _pynative_executor

from zoo_core.kernels.library import call, library_file

Shape = Sequence[int]
Shapes = Callable[..., Any]
"""The shapes of the inputs -> that of the output, or a tuple of those of several. Every output is float32."""
Gradient = Callable[..., tuple[Tensor | None, ...]]
"""The inputs, the output and the output's gradient -> a gradient for each input.

None will do for a constant or a parameter. An input that the graph computes needs zeros, which it then drops.
"""

_DEFINED: dict[str, tuple[Shapes, Gradient | None, str]] = {}


def define(name: str, shapes: Shapes, gradient: Gradient | None = None, takes: str = "") -> None:
    """A name may go on after a slash, for several operators that call one function.

    C trusts its inputs, so a kernel that cells call says what it `takes`: for each leading input a letter or a digit
    for each axis, or * for any shape. They are float32, or int32 after #. A backward kernel gets what has been checked.
    """
    _DEFINED[name] = shapes, gradient, takes


def _check(name: str, takes: str, shapes: Sequence[Shape], dtypes: Sequence[Any]) -> None:
    sizes: dict[str, int] = {digit: int(digit) for digit in "123"}
    for wanted, shape, dtype in zip(takes.split(), shapes, dtypes, strict=False):
        axes = wanted.removeprefix("#")
        fits = axes == "*" or (
            len(axes) == len(shape)
            and all(sizes.setdefault(a, size) == size for a, size in zip(axes, shape, strict=True))
        )
        if not fits or min(shape, default=1) < 1 or dtype != (float32 if axes == wanted else int32):
            found = ", ".join(
                f"{dtype} {shape}" for shape, dtype, _ in zip(shapes, dtypes, takes.split(), strict=False)
            )
            raise ValueError(f"The kernel {name} takes tensors like {takes}, with fixed sizes, but got {found}.")


@ops.constexpr
@cache
def operator(name: str) -> Callable[..., Any]:
    """Made on first use, since only then must the library exist."""
    return _Operator(name, *_DEFINED[name])


@ops.constexpr
@cache
def constant(values: tuple[float, ...], dtype: str = "float32") -> Tensor:
    """A kernel takes its settings as a tensor."""
    return Tensor(np.array(values, dtype))


def _are_several(shapes: Any) -> bool:
    return bool(shapes) and not isinstance(shapes[0], int)


class _Operator(ops.Custom):
    def __init__(self, name: str, shapes: Shapes, gradient: Gradient | None, takes: str) -> None:
        self.function, self.shapes, self.takes = name.partition("/")[0], shapes, takes
        super().__init__(f"{library_file()}:{self.function}", shapes, float32, "aot", gradient)
        self.add_prim_attr("variant", name)  # or the compiler would take one for another

    def __infer__(self, *inputs: dict[str, Any]) -> dict[str, Any]:
        given = [tuple(each["shape"]) for each in inputs]
        _check(self.function, self.takes, given, [each["dtype"].element_type() for each in inputs])
        shapes = self.shapes(*given)
        return {"shape": shapes, "dtype": (float32,) * len(shapes) if _are_several(shapes) else float32, "value": None}

    def __call__(self, *inputs: Tensor) -> Any:
        """Only out of a graph. MindSpore's own way takes 0.2 ms a call, and 3 ms for each new shape."""
        if self.bprop and _pynative_executor.requires_grad():
            return _Recorded.apply(self, *inputs)
        return self.run(inputs)

    def run(self, inputs: Sequence[Tensor]) -> Any:
        _check(self.function, self.takes, [each.shape for each in inputs], [each.dtype for each in inputs])
        arrays = [np.require(each.asnumpy(), requirements="C") for each in inputs]
        shapes = self.shapes(*(array.shape for array in arrays))
        outputs = [np.empty(shape, np.float32) for shape in (shapes if _are_several(shapes) else [shapes])]
        call(self.function, *arrays, *outputs)
        tensors = tuple(map(Tensor.from_numpy, outputs))
        return tensors if _are_several(shapes) else tensors[0]


class _Recorded(_Function):
    @staticmethod
    def forward(context: Any, own: _Operator, *inputs: Tensor) -> Any:
        outputs = own.run(inputs)
        context.gradient, context.inputs = own.bprop, len(inputs)
        context.save_for_backward(*inputs, *(outputs if isinstance(outputs, tuple) else (outputs,)))
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        saved = tuple(context.saved_tensors)
        inputs, outputs = saved[: context.inputs], saved[context.inputs :]
        ends = (outputs, gradients) if len(outputs) > 1 else (outputs[0], gradients[0])
        return None, *context.gradient(*inputs, *ends)
