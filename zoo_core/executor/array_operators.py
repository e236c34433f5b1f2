"""MindSpore's simple operators in numpy, where each costs a few microseconds and not a hundred.

Each function takes the operator's inputs, with arrays for tensors, and by keyword the attributes that it names. For
types or settings that MindSpore treats in a way of its own, it returns NotImplemented, whatever the shapes.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import mindspore
import numpy as np
from mindspore._c_expression import typing as mindspore_types

Array = np.ndarray
DTYPES = {
    getattr(mindspore, name): np.dtype(name)
    for name in ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool_")
}
_BY_ID = {mindspore_types.type_to_type_id(dtype): numpy_dtype for dtype, numpy_dtype in DTYPES.items()}


def _in_one_type(*sides: Any) -> Sequence[Any] | None:
    """Converts operands as MindSpore does: an integer beside a float becomes that float, and not a wider one."""
    dtypes = {side.dtype for side in sides if isinstance(side, Array)}
    if len(dtypes) == 1 and all(isinstance(side, Array) for side in sides):
        return sides
    floats = {dtype for dtype in dtypes if dtype.kind == "f"}
    if len(floats) > 1 or not dtypes or (not floats and any(isinstance(side, float) for side in sides)):
        return None
    dtype = floats.pop() if floats else np.result_type(*dtypes)
    if dtype.kind == "b" and not all(isinstance(side, Array | bool) for side in sides):
        return None
    return [np.asarray(side, dtype) for side in sides]


def _elementwise(function: Callable[..., Any], kinds: str = "fi") -> Callable[..., Any]:
    """`kinds` has numpy's letters for the types in which the two agree."""

    def apply(*sides: Any) -> Any:
        alike = _in_one_type(*sides)
        return function(*alike) if alike and alike[0].dtype.kind in kinds else NotImplemented

    return apply


def _scaled(function: np.ufunc) -> Callable[..., Any]:
    plain = _elementwise(function)
    return lambda first, second, alpha=1: plain(first, second) if alpha == 1 else NotImplemented


def _select(condition: Array, *sides: Any) -> Any:
    alike = _in_one_type(*sides)
    return np.where(condition, *alike) if alike and condition.dtype.kind == "b" else NotImplemented


def _clamp(values: Array, least: Any, most: Any) -> Any:
    is_whole = values.dtype.kind == "i" and all(bound is None or type(bound) is int for bound in (least, most))
    if values.dtype.kind != "f" and not is_whole:
        return NotImplemented
    return np.clip(values, *(None if bound is None else values.dtype.type(bound) for bound in (least, most)))


def _cast(values: Array, type_id: int) -> Any:
    return values.astype(_BY_ID[type_id]) if type_id in _BY_ID else NotImplemented


def _axes(axis: Any) -> tuple[int, ...] | None:
    return tuple(np.ravel(axis).tolist()) or None if axis is not None else None


def _reduction(function: Callable[..., Any], kinds: str) -> Callable[..., Any]:
    def apply(values: Array, axis: Any = None, keep_dims: bool = False, other: Any = None) -> Any:
        if other or values.dtype.kind not in kinds:  # `other` is a type for the result, or `skip_mode`
            return NotImplemented
        return np.asarray(function(values, _axes(axis), keepdims=keep_dims), values.dtype)

    return apply


def _sum(values: Array, axis: Any, keep_dims: bool, type_id: int | None) -> Any:
    dtype = _BY_ID.get(type_id) if type_id else values.dtype if values.dtype.kind == "f" else np.int64
    return NotImplemented if dtype is None else values.sum(_axes(axis), dtype, keepdims=keep_dims)


def _extreme(find: Callable[..., Array], index_type: type, values: Array, axis: int, keep_dims: bool) -> Any:
    places = find(values, axis, keepdims=True)
    both: tuple[Array, Array] = places.astype(index_type), np.take_along_axis(values, places, axis)
    return both if keep_dims else tuple(each.squeeze(axis) for each in both)


def _gather(table: Array, ids: Array, axis: Any, batch_dims: int = 0) -> Any:
    return NotImplemented if batch_dims else table.take(ids, int(axis))


def _gather_elements(values: Array, axis: int, places: Array) -> Array:
    within = [slice(size) for size in places.shape]
    within[axis] = slice(None)
    return np.take_along_axis(values[tuple(within)], places, axis)


def _strided_slice(values: Array, begin: Any, end: Any, strides: Any, *masks: int) -> Any:
    no_begin, no_end, ellipsis, new_axis, shrink = masks
    if ellipsis or new_axis:
        return NotImplemented
    index = (
        first
        if shrink >> axis & 1
        else slice(None if no_begin >> axis & 1 else first, None if no_end >> axis & 1 else last, step)
        for axis, (first, last, step) in enumerate(zip(begin, end, strides, strict=True))
    )
    return values[tuple(index)]


def _slice(values: Array, begin: Sequence[int], sizes: Sequence[int]) -> Array:
    return values[tuple(slice(at, None if size < 0 else at + size) for at, size in zip(begin, sizes, strict=True))]


def _pieces(values: Array, size: int, axis: int) -> tuple[Array, ...]:
    return tuple(np.split(values, range(size, values.shape[axis], size), axis))


def _broadcast(values: Array, shape: Sequence[int]) -> Array:
    padded = (1,) * (len(shape) - values.ndim) + values.shape
    return np.broadcast_to(values, [old if new == -1 else new for new, old in zip(shape, padded, strict=True)])


def _joined(join: Callable[..., Array], parts: Sequence[Array], axis: int) -> Any:
    return join(parts, axis) if len({part.dtype for part in parts}) == 1 else NotImplemented


def _add_bias(values: Array, bias: Array, layout: int = 0) -> Any:
    return NotImplemented if layout else values + bias.reshape(-1, *[1] * (values.ndim - 2))


def _new(fill: Callable[..., Array], like: Array, shape: Sequence[int], type_id: int | None) -> Any:
    return fill(shape, _BY_ID[type_id] if type_id else like.dtype) if type_id in (None, *_BY_ID) else NotImplemented


def _range(start: Array, limit: Array, step: Array, most: int) -> Any:
    return np.arange(start, limit, step, start.dtype) if np.asarray(start).dtype.kind == "i" else NotImplemented


def index(values: Array, where: tuple[Any, ...]) -> Array:
    return values[where]


def _same(values: Array) -> Array:
    return values


RESHAPES: dict[str, Callable[..., Any]] = {
    "Reshape": lambda values, shape: values.reshape(shape),
    "View": lambda values, shape: values.reshape(shape),
    "ExpandDims": np.expand_dims,
    "ExpandDimsView": np.expand_dims,
    "Squeeze": lambda values, axis: values.squeeze(_axes(axis)),
    "Flatten": lambda values: values.reshape(len(values), -1),
    "Contiguous": _same,
    "Identity": _same,
}
"""These leave every value where it is, so between kernels they cost nothing."""

_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Div": np.divide,
    "Divs": np.divide,
    "RealDiv": np.divide,
    "Pow": np.power,
    "PowTensorScalar": np.power,
    "Exp": np.exp,
    "Log": np.log,
    "Log1p": np.log1p,
    "Sqrt": np.sqrt,
    "Sin": np.sin,
    "Cos": np.cos,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Reciprocal": np.reciprocal,
    "Rsqrt": lambda values: np.reciprocal(np.sqrt(values)),
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Muls": np.multiply,
    "Neg": np.negative,
    "Abs": np.abs,
    "Square": np.square,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Equal": np.equal,
    "EqScalar": np.equal,
    "NotEqual": np.not_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
}
_LOGIC: dict[str, Callable[..., Any]] = {
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "LogicalNot": np.logical_not,
    "BitwiseAnd": np.logical_and,
    "BitwiseOr": np.logical_or,
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **RESHAPES,
    **{name: _elementwise(function, "f") for name, function in _FLOAT_FUNCTIONS.items()},
    **{name: _elementwise(function) for name, function in _ARITHMETIC.items()},
    **{name: _elementwise(function, "fiub") for name, function in _COMPARISONS.items()},
    **{name: _elementwise(function, "b") for name, function in _LOGIC.items()},
    "AddExt": _scaled(np.add),
    "SubExt": _scaled(np.subtract),
    "AddN": lambda parts: reduce(np.add, parts) if len({part.dtype for part in parts}) == 1 else NotImplemented,
    "BiasAdd": _add_bias,
    "Select": _select,
    "MaskedFill": lambda values, mask, filler: np.where(mask, np.asarray(filler, values.dtype), values),
    "ClampScalar": _clamp,
    "Cast": _cast,
    "SumExt": _sum,
    "ReduceSum": _reduction(np.sum, "fi"),
    "MeanExt": _reduction(np.mean, "f"),
    "ReduceMean": _reduction(np.mean, "f"),
    "ProdExt": _reduction(np.prod, "f"),
    **dict.fromkeys(("ReduceMax", "Max"), _reduction(np.max, "fi")),
    **dict.fromkeys(("ReduceMin", "Min"), _reduction(np.min, "fi")),
    **dict.fromkeys(("ReduceAny", "AnyExt"), _reduction(np.any, "b")),
    "ReduceAll": _reduction(np.all, "b"),
    "Argmax": lambda values, axis, type_id: np.asarray(values.argmax(axis), _BY_ID[type_id]),
    "ArgMaxWithValue": partial(_extreme, np.argmax, np.int64),
    "ArgMinWithValue": partial(_extreme, np.argmin, np.int64),
    "MaxDim": lambda *inputs: _extreme(np.argmax, np.int64, *inputs)[::-1],
    "Transpose": np.transpose,
    "TransposeView": np.transpose,
    "TransposeExtView": np.swapaxes,
    "Concat": partial(_joined, np.concatenate),
    "Stack": lambda parts, *, axis: _joined(np.stack, parts, axis),
    "Unstack": lambda values, *, axis: tuple(np.moveaxis(values, axis, 0)),
    "Split": lambda values, axis, count: tuple(np.split(values, count, axis)),
    "SplitTensorView": _pieces,
    "ChunkView": lambda values, count, axis: _pieces(values, -(-values.shape[axis] // count), axis),
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "Gather": _gather,
    "GatherD": _gather_elements,
    "ReverseV2": np.flip,
    "Tile": np.tile,
    "BroadcastTo": _broadcast,
    "BroadcastToView": _broadcast,
    "ZerosLike": np.zeros_like,
    "OnesLike": np.ones_like,
    "NewZeros": partial(_new, np.zeros),
    "NewOnes": partial(_new, np.ones),
    "FillV2": lambda shape, value: np.full(shape, value, value.dtype),
    "Range": _range,
}
