"""The one record of an operation, which training, prediction and export all read."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar, cast

from mindspore import Tensor, float32, nn, ops

from zoo_core.ops.converted import Converted
from zoo_core.ops.library import fused, writing_onnx

Function = TypeVar("Function", bound=Callable[..., Any])
MARKER = "ZooOperation"
"""The name of the primitive that stands for an operation in a graph that is traced for ONNX."""


@dataclass(frozen=True)
class Operation:
    """What `operation` was given."""

    name: str
    group: str
    kernel: Callable[..., Any]
    fallback: Callable[..., Any]
    onnx: Callable[..., Any] | None
    shapes: Callable[..., Any]
    cells: Mapping[type[nn.Cell], type[Converted]] = field(default_factory=dict)
    primitives: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    in_graphs: bool = False


OPERATIONS: dict[str, Operation] = {}
"""The core's, and those of the packages that have been imported."""
BY_CELL: dict[type[nn.Cell], Operation] = {}
BY_PRIMITIVE: dict[str, Operation] = {}


def is_float32(values: Tensor) -> bool:
    """Tells whether a kernel can take a tensor: it is float32, is not empty, and has a shape that is known."""
    shape = values.shape
    return ops.isconstant(shape) and _is_filled_float32(shape, values.dtype)


@ops.constexpr(reuse_result=False)  # the compiler then need not translate it for each layer
def _is_filled_float32(shape: tuple[int, ...], dtype: Any) -> bool:
    return dtype == float32 and len(shape) > 0 and 0 not in shape


def _first_is_float32(*arguments: Any) -> bool:
    return is_float32(arguments[0])


def _like_the_first(*arguments: Any) -> Any:
    return arguments[0]


def operation(
    group: str,
    *,
    fallback: Callable[..., Any],
    suits: Callable[..., bool] = _first_is_float32,
    onnx: Callable[..., Any] | None = None,
    shapes: Callable[..., Any] = _like_the_first,
    cells: Mapping[type[nn.Cell], type[Converted]] | None = None,
    primitives: Mapping[str, Callable[..., Any]] | None = None,
    in_graphs: bool = False,
) -> Callable[[Function], Function]:
    """Decorates a function that calls the kernels of a group, so that it works on any device and in any export.

    `fallback` does the same on MindSpore's own operators. It runs if the group is not `fused`, or if `suits` refuses
    the arguments. By default the first must be a float32 tensor. All these functions take the same arguments, by
    position.

    `onnx` builds the result with `kernels.onnx`, if translating the fallback would not do. It needs `shapes`, which
    gets each tensor's shape in its place, with -1 for a free axis, and returns the result's shape or a tuple of them.
    By default that is the first argument's.

    `cells` maps each class of `mindspore.nn` that the operation stands in for to a `Converted`. `primitives` does so
    for the operators that a loaded network calls directly, by name. Each function there takes the operator's inputs,
    and by keyword any of its attributes. It returns the outputs, or NotImplemented to leave this call to MindSpore.

    With `in_graphs`, those functions also stand in while a converted network trains, for an operator that a cell holds,
    builds, or reaches through a function of `mindspore.ops`. They must then compile, name the attributes after a `*`,
    and return NotImplemented for whatever `suits` refuses, if the fallback calls the same operator.
    """

    def register(kernel: Function) -> Function:
        name = f"{kernel.__module__}.{kernel.__qualname__}"
        record = Operation(name, group, kernel, fallback, onnx, shapes, cells or {}, primitives or {}, in_graphs)
        OPERATIONS[name] = record
        BY_CELL.update(dict.fromkeys(record.cells, record))
        BY_PRIMITIVE.update(dict.fromkeys(record.primitives, record))
        has_onnx = onnx is not None

        def run(*given: Any, **named: Any) -> Any:
            arguments = _by_position(name, given, named) if named else given
            if fused(group) and suits(*arguments):
                return kernel(*arguments)
            if has_onnx and writing_onnx():
                return _marker(name)(*arguments)
            return fallback(*arguments)

        # Not `wraps`, or MindSpore would compile the source of what is wrapped. By `fn`, a graph's key finds its file.
        run.__doc__, vars(run)["fn"] = kernel.__doc__, kernel
        return cast(Function, run)

    return register


def _by_position(name: str, given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
    for key, default in _later_parameters(name, len(given), tuple(named.keys())):
        given += (named[key] if key in named else default,)  # noqa: SIM401 (`get` compiles slowly)
    return given


@ops.constexpr
def _later_parameters(name: str, count: int, keys: tuple[str, ...]) -> tuple[tuple[str, Any], ...]:
    """Returns the names and defaults of a kernel's parameters after the first `count`, or raises as a call would."""
    bound = inspect.signature(OPERATIONS[name].kernel).bind(*[None] * count, **dict.fromkeys(keys))
    bound.apply_defaults()
    return tuple(bound.arguments.items())[count:]


def are_several(shapes: Sequence[Any]) -> bool:
    return bool(shapes) and not isinstance(shapes[0], int)


@ops.constexpr
@cache
def _marker(name: str) -> "_Marker":
    return _Marker(name)


class _Marker(ops.PrimitiveWithInfer):
    def __init__(self, name: str) -> None:
        super().__init__(MARKER)
        self.add_prim_attr("operation", name)

    def __infer__(self, *inputs: dict[str, Any]) -> dict[str, Any]:
        shapes = OPERATIONS[self.operation].shapes(*(_shaped(**each) for each in inputs))
        return {"shape": shapes, "dtype": (float32,) * len(shapes) if are_several(shapes) else float32, "value": None}


def _shaped(*, shape: Any, dtype: Any, value: Any, **_: Any) -> Any:
    """Returns an argument with each tensor's shape in its place, from what the compiler knows of it."""
    if isinstance(dtype, tuple | list):
        values = value or [None] * len(dtype)
        return tuple(_shaped(shape=a, dtype=b, value=c) for a, b, c in zip(shape, dtype, values, strict=True))
    return tuple(shape) if hasattr(dtype, "element_type") else value
