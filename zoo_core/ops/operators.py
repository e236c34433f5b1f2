"""A C kernel as an operator with a gradient, in a compiled graph and out of one."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mindspore import Tensor, float32, int32, ops
from mindspore.common import _Function
from mindspore.graph.api import _pynative_executor

from zoo_core.config.fields import Options
from zoo_core.ops.library import GROUPS, call, library_file
from zoo_core.ops.operation import are_several
from zoo_core.runtime.compiled import cell_runner

Shape = Sequence[int]
Shapes = Callable[..., Any]
Tensors = tuple[Tensor, ...]
Gradients = tuple[Tensor | None, ...]
Gradient = Callable[..., Gradients]

_DEFINED: dict[str, tuple[Shapes, Gradient | None, str, str]] = {}


class Group(Options):
    """Kernels that a package ships as C source. A subclass names them, and its `define` makes each an operator.

    They are compiled on first use. A cell asks `fused(name)`, and otherwise runs a fallback on stock operators.
    """

    _kind: ClassVar[str] = "kernel"

    name: ClassVar[str]
    """The name for `fused` and `ZOO_STOCK`. Register the class under the same name."""
    sources: ClassVar[tuple[str, ...]]
    """Its .c and .h files, relative to the folder of the module that holds the class."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        sources = tuple(Path(inspect.getfile(cls)).parent / source for source in cls.sources)
        if GROUPS.setdefault(cls.name, sources) != sources:
            other = next(iter(GROUPS[cls.name]), "zoo's core")
            raise ValueError(f"{cls.__qualname__} and {other} both call their kernels '{cls.name}'. Rename one.")

    @classmethod
    def define(
        cls, function: str, shapes: Shapes, gradient: Gradient | None = None, takes: str = "", *, predicts: str = ""
    ) -> Callable[..., Any]:
        """Returns a function from the C function's inputs to its outputs, for use in a cell.

        `shapes` maps the shapes of the inputs to that of the output, or to a tuple of shapes. Outputs are float32.
        `gradient` maps the inputs, the output and the output's gradient to a tuple with a gradient for each input:
        None for a constant or a parameter that gets none, and zeros for any other such input.

        C trusts its inputs, so say what it `takes`, as in "TI OI #T": for each leading input, a letter or a digit for
        each axis. A leading * stands for any further axes. An input is float32, or int32 after #.

        If only the gradient needs the outputs after the first, `predicts` may name a C function that has the same
        inputs and writes only the first output. A loaded model runs that one.
        """
        return define(f"{cls.name}:{function}", shapes, gradient, takes, predicts=predicts)


def define(
    name: str, shapes: Shapes, gradient: Gradient | None = None, takes: str = "", *, predicts: str = ""
) -> Callable[..., Any]:
    """Does `Group.define` for the core. Operators that share a function have names that differ after a slash."""
    _DEFINED[name] = shapes, gradient, takes, predicts

    def run(*inputs: Tensor) -> Any:
        return operator(name)(*inputs)

    return run


@lru_cache(1024)
def _check(name: str, takes: str, shapes: Sequence[Shape], dtypes: Sequence[Any]) -> None:
    sizes: dict[str, int] = {digit: int(digit) for digit in "123"}
    for wanted, shape, dtype in zip(takes.split(), shapes, dtypes, strict=False):
        axes = wanted.removeprefix("#")
        named = axes.removeprefix("*")
        fits = len(named) == len(shape) or (named != axes and len(named) < len(shape))
        fits = fits and all(
            sizes.setdefault(a, size) == size for a, size in zip(named[::-1], shape[::-1], strict=False)
        )
        if not fits or min(shape, default=1) < 1 or dtype != (float32 if axes == wanted else int32):
            given = list(zip(dtypes, shapes, strict=True))[: len(takes.split())]
            found = ", ".join(f"{dtype} {shape}" for dtype, shape in given)
            raise ValueError(f"The kernel {name} takes tensors like {takes}, with fixed sizes, but got {found}.")


@ops.constexpr
@cache
def operator(name: str) -> Callable[..., Any]:
    """Makes an operator on first use, since only then must its library exist."""
    return Operator(name, *_DEFINED[name])


@ops.constexpr
@cache
def constant(values: tuple[float, ...], dtype: str = "float32") -> Tensor:
    """Returns a few numbers as a tensor, which is how a kernel takes its settings."""
    return Tensor(np.array(values, dtype))


class Operator(ops.Custom):
    def __init__(self, name: str, shapes: Shapes, gradient: Gradient | None, takes: str, predicts: str) -> None:
        self.group, _, self.function = name.partition("/")[0].rpartition(":")
        self.shapes, self.takes, self.predicts = shapes, takes, predicts
        self.is_dense, self.is_look_up = name in ("dense", "dense_with_bias"), name == "embed"
        super().__init__(f"{library_file(self.group)}:{self.function}", shapes, float32, "aot", gradient)
        self.add_prim_attr("variant", name)  # or the compiler would take one for another

    def __infer__(self, *inputs: dict[str, Any]) -> dict[str, Any]:
        given = tuple(tuple(each["shape"]) for each in inputs)
        _check(self.function, self.takes, given, tuple(each["dtype"].element_type() for each in inputs))
        shapes = self.shapes(*given)
        return {"shape": shapes, "dtype": (float32,) * len(shapes) if are_several(shapes) else float32, "value": None}

    def __call__(self, *inputs: Tensor) -> Any:
        """Calls the kernel out of a graph. MindSpore's own way takes 0.2 ms a call, and 3 ms for each new shape."""
        if self.bprop and _pynative_executor.requires_grad():
            return _Recorded.apply(self, *inputs)
        runner = cell_runner()
        return runner.kernel(self, inputs) if runner else self.run(inputs)

    def run(self, inputs: Sequence[Tensor]) -> Any:
        arrays = [np.require(each if isinstance(each, np.ndarray) else each.asnumpy(), None, "C") for each in inputs]
        shapes = self.output_shapes(tuple(each.dtype for each in inputs), *(array.shape for array in arrays))
        outputs = [np.empty(shape, np.float32) for shape in shapes]
        call(self.function, *arrays, *outputs, group=self.group)
        tensors = tuple(map(Tensor.from_numpy, outputs))
        return tensors if len(tensors) > 1 else tensors[0]

    def output_shapes(self, dtypes: Sequence[Any], *given: Shape) -> Sequence[Shape]:
        _check(self.function, self.takes, given, dtypes)
        shapes = self.shapes(*given)
        return shapes if are_several(shapes) else [shapes]


class _Recorded(_Function):
    @staticmethod
    def forward(context: Any, kernel: Operator, *inputs: Tensor) -> Any:
        outputs = kernel.run(inputs)
        context.gradient, context.inputs = kernel.bprop, len(inputs)
        context.save_for_backward(*inputs, *(outputs if isinstance(outputs, tuple) else (outputs,)))
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        if _pynative_executor.requires_grad():  # MindSpore would take the second derivative for 0
            raise RuntimeError("A gradient of a gradient passes through a kernel, whose own gradient has no bprop.")
        saved = tuple(context.saved_tensors)
        inputs, outputs = saved[: context.inputs], saved[context.inputs :]
        ends = (outputs, gradients) if len(outputs) > 1 else (outputs[0], gradients[0])
        return None, *context.gradient(*inputs, *ends)
