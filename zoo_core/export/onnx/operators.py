"""MindSpore's arithmetic, reductions and changes of shape as ONNX nodes.

A translation takes the operator's inputs in order. By keyword it may ask for the operator's attributes, and for `out`,
the type of its result.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from zoo_core.export.onnx.mindir import Type
from zoo_core.ops.onnx import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    Operand,
    Tensor,
    Untranslatable,
    Value,
    cast,
    integers,
    known,
    op,
    ops,
    rank,
    reshape,
    size,
    sizes,
    swap,
    tensor,
    transpose,
)

OPERATORS: dict[str, Callable[..., Any]] = {}
_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2}
_END = np.iinfo(np.int64).max
_ROUNDING_FLOOR, _ROUNDING_TRUNC = 2, 1


def translates(names: str) -> Callable[[Callable[..., Any]], Any]:
    """Returns a decorator that enters a translation under several names, with spaces between them."""

    def enter(function: Callable[..., Any]) -> Any:
        OPERATORS.update(dict.fromkeys(names.split(), function))
        return function

    return enter


def _common_type(*operands: Operand) -> np.dtype:
    """Promotes as MindSpore does: a float wins over any integer, and a tensor over a number of its kind."""
    dtypes = [tensor(each).dtype for each in operands]
    return max(dtypes, key=lambda dtype: (_KIND_RANKS[dtype.kind], dtype.itemsize))


def _unary(kind: str, value: Operand, *, out: Type) -> Value:
    return op(kind, cast(value, out.dtype))


def _binary(kind: str, first: Operand, second: Operand, *, out: Type) -> Value:
    if out.dtype == BOOL:
        kind = {"Mul": "And", "Min": "And", "Add": "Or", "Max": "Or"}.get(kind, kind)
    return op(kind, cast(first, out.dtype), cast(second, out.dtype))


def _scaled(kind: str, first: Operand, second: Operand, alpha: float = 1, *, out: Type) -> Value:
    return _binary(kind, first, second if alpha == 1 else _binary("Mul", second, alpha, out=out), out=out)


def compare(kind: str, first: Operand, second: Operand) -> Value:
    dtype = _common_type(first, second)
    return op(kind, cast(first, dtype), cast(second, dtype), dtype=BOOL)


for _kind in "Abs Acos Asin Atan Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Sign Sin Sinh Sqrt Tan Tanh".split():  # noqa: SIM905
    translates(f"{_kind} {_kind}Ext")(partial(_unary, _kind))
translates("ScalarUsub")(partial(_unary, "Neg"))
translates("LogicalNot BoolNot")(partial(_unary, "Not"))
translates("Add AddV2 AddExt AddScalar InplaceAddExt InplaceAddsExt ScalarAdd")(partial(_scaled, "Add"))
translates("Sub SubExt SubScalar InplaceSubExt InplaceSubScalar ScalarSub")(partial(_scaled, "Sub"))
for _kind, _names in {
    "Mul": "Mul Muls InplaceMul InplaceMuls ScalarMul",
    "Div": "Div Divs RealDiv InplaceDiv InplaceDivs ScalarDiv TruncateDiv",
    "Pow": "Pow PowTensorScalar PowScalarTensor ScalarPow",
    "Max": "Maximum ScalarMax",
    "Min": "Minimum ScalarMin",
    "And": "LogicalAnd bit_and",
    "Or": "LogicalOr bit_or",
    "Xor": "LogicalXor",
}.items():
    translates(_names)(partial(_binary, _kind))
for _kind, _names in {
    "Equal": "Equal ScalarEq",
    "Less": "Less ScalarLt",
    "LessOrEqual": "LessEqual ScalarLe",
    "Greater": "Greater ScalarGt",
    "GreaterOrEqual": "GreaterEqual GreaterEqualScalar ScalarGe",
}.items():
    translates(_names)(partial(compare, _kind))
for _kind in ("And", "Or", "Xor"):
    translates(f"Bitwise{_kind} Bitwise{_kind}Tensor Bitwise{_kind}Scalar")(
        lambda first, second, kind=_kind, *, out: _binary(
            kind if out.dtype == BOOL else f"Bitwise{kind}", first, second, out=out
        )
    )
OPERATORS |= {
    "NotEqual": lambda first, second: op("Not", compare("Equal", first, second)),
    "IsNan": lambda value: op("IsNaN", value, dtype=BOOL),
    "IsFinite": lambda value: compare("Less", op("Abs", value), math.inf),
    "Square": lambda value: op("Mul", value, value),
    "Rsqrt": lambda value: op("Reciprocal", op("Sqrt", value)),
    "Log1p": lambda value: op("Log", op("Add", value, 1)),
    "Expm1": lambda value: op("Exp", value) - 1,
    "AddN": lambda values: reduce(partial(op, "Add"), values),
    "SquaredDifference": lambda first, second: OPERATORS["Square"](op("Sub", first, second)),
    "sequence_len": len,
    "is_": operator.is_,
    "is_not": operator.is_not,
}


@translates("Load Depend StopGradient Identity Contiguous Clone TensorMove mutable ListToTuple TupleToList")
def _same(value: Any, *_: Any) -> Any:
    return value


@translates("Cast ScalarCast ScalarBool ScalarToTensor TypeAs")
def _cast(value: Operand, *_: Any, out: Type) -> Tensor:
    return cast(value, out.dtype)


@translates("TupleToTensor ListToTensor")
def _to_tensor(values: Sequence[Operand], *_: Any, out: Type) -> Tensor:
    return op("Concat", *(reshape(cast(each, out.dtype), (1,)) for each in values), axis=0)


@translates("TensorToTuple TensorToList")
def _to_tuple(value: Tensor) -> tuple[Value, ...]:
    return tuple(op("Gather", value, np.array(place)) for place in range(*known(size(value, 0))))


@translates("TupleGetItem ListGetItem list_getitem RealTupleGetItem")
def _item(values: Sequence[Any], place: Any) -> Any:
    if (place := known(place)[0]) >= len(values):
        raise Untranslatable("a further output of the operator before it")
    return values[place]


@translates("tuple_equal list_equal")
def _all_equal(first: Sequence[Operand], second: Sequence[Operand]) -> Operand:
    pairs = (compare("Equal", *pair) for pair in zip(first, second, strict=True))
    return len(first) == len(second) and reduce(partial(op, "And"), pairs)


@translates("InSequence")
def _is_among(wanted: Operand, values: Sequence[Operand]) -> Operand:
    if not any(isinstance(each, Value) for each in (wanted, *values)):
        return wanted in values
    return reduce(partial(op, "Or"), (compare("Equal", wanted, each) for each in values))


@translates("Round")
def _round(value: Tensor, decimals: int = 0) -> Value:
    return op("Round", op("Mul", value, 10.0**decimals)) / 10.0**decimals if decimals else op("Round", value)


@translates("FloorDiv FloorDivScalar InplaceFloorDivide InplaceFloorDivides ScalarFloorDiv")
def _floor_divide(first: Operand, second: Operand, *, out: Type) -> Value:
    first, second = cast(first, out.dtype), cast(second, out.dtype)
    if out.dtype.kind == "f":
        # As MindSpore does. In float32, 1 / 0.1 rounds up to 10, although 0.1 goes into 1 only nine times.
        return op("Floor", op("Div", cast(first, FLOAT64), cast(second, FLOAT64)))
    return op("Sub", first, op("Mod", first, second)) / second  # ONNX's division of integers rounds towards 0


@translates("FloorMod RemainderTensorScalar RemainderTensorTensor RemainderScalarTensor ScalarMod")
def _remainder(first: Operand, second: Operand, *, out: Type) -> Value:
    if out.dtype.kind != "f":
        return _binary("Mod", first, second, out=out)
    divisor = cast(second, out.dtype)
    rest = op("Mod", cast(first, out.dtype), divisor, fmod=1)  # it has the sign of the dividend, not of the divisor
    return _select(compare("Less", op("Sign", rest) * op("Sign", divisor), 0.0), rest + divisor, rest, out=out)


@translates("DivMod DivMods")
def _divide(first: Operand, second: Operand, rounding: int | None = None, *, out: Type) -> Tensor:
    if rounding == _ROUNDING_FLOOR:
        return _floor_divide(first, second, out=out)
    quotient = _binary("Div", first, second, out=out)
    return cast(quotient, INT64) if rounding == _ROUNDING_TRUNC else quotient


@translates("ClampScalar ClampTensor Hardtanh")
def _clamp(value: Tensor, low: Operand | None = None, high: Operand | None = None, *, out: Type) -> Tensor:
    value = value if low is None else _binary("Max", value, low, out=out)
    return value if high is None else _binary("Min", value, high, out=out)


@translates("Select")
def _select(condition: Tensor, then: Operand, otherwise: Operand, *, out: Type) -> Value:
    dtype = INT64 if out.dtype == BOOL else out.dtype  # ONNX Runtime has no Where of booleans
    return op("Where", cast(condition, BOOL), cast(then, dtype), cast(otherwise, dtype), dtype=dtype)


@translates("MaskedFill MaskedFillScalar InplaceMaskedFillScalar InplaceMaskedFillTensor")
def _masked_fill(value: Tensor, mask: Tensor, filling: Operand, *, out: Type) -> Value:
    return _select(mask, filling, value, out=out)


def _axes(axes: Any) -> tuple[int, ...] | None:
    """Returns the axes to reduce, or None for all."""
    return None if axes is None else known(axes) or None


def _reduce(kind: str, value: Tensor, axes: Any = None, keep: bool = False, *_: Any, out: Type) -> Value:
    return op(kind, cast(value, INT64 if out.dtype == BOOL else out.dtype), _axes(axes), keepdims=keep)


for _kind, _names in {
    "ReduceSum": "ReduceSum SumExt",
    "ReduceMean": "ReduceMean MeanExt",
    "ReduceProd": "ReduceProd ProdExt",
    "ReduceMax": "ReduceMax ReduceAny Max",
    "ReduceMin": "ReduceMin ReduceAll Min",
    "ReduceLogSumExp": "LogSumExp",
}.items():
    translates(_names)(partial(_reduce, _kind))


def _place_and_value(extreme: str, value: Tensor, axis: int = 0, keep: bool = False) -> tuple[Value, Value]:
    place = op(f"Arg{extreme}", value, dtype=INT64, axis=axis, keepdims=keep)
    return place, op(f"Reduce{extreme}", value, (axis,), keepdims=keep)


def _place(extreme: str, value: Tensor, axis: int | None, keep: bool = False) -> Value:
    return _place_and_value(extreme, reshape(value, (-1,)) if axis is None else value, axis or 0, keep)[0]


for _extreme in ("Max", "Min"):
    OPERATORS |= {
        f"Arg{_extreme}WithValue": partial(_place_and_value, _extreme),
        f"{_extreme}Dim": lambda *inputs, extreme=_extreme: _place_and_value(extreme, *inputs)[::-1],
        f"Arg{_extreme}Ext": partial(_place, _extreme),
        f"Arg{_extreme.lower()}": lambda value, axis, _, extreme=_extreme: _place(extreme, value, axis),
    }


@translates("Var")
def _variance(value: Tensor, axes: Any = None, correction: int = 1, keep: bool = False) -> Value:
    centred = op("Sub", value, op("ReduceMean", value, _axes(axes), keepdims=True))
    counts = [size(value, axis) for axis in _axes(axes) or range(rank(value))]
    count = cast(op("ReduceProd", integers(counts), keepdims=False), value.dtype)
    return op("ReduceSumSquare", centred, _axes(axes), keepdims=keep) / op("Sub", count, correction)


@translates("ReduceStd StdMean")
def _deviation_and_mean(value: Tensor, axes: Any, correction: int, keep: bool) -> tuple[Value, Value]:
    deviation = op("Sqrt", _variance(value, axes, int(correction), keep))
    return deviation, op("ReduceMean", value, _axes(axes), keepdims=keep)


translates("Std")(lambda *inputs: _deviation_and_mean(*inputs)[0])


@translates("LpNorm")
def _norm(value: Tensor, *, axis: Any, p: float, keep_dims: bool) -> Value:
    return op("Pow", op("ReduceSum", op("Pow", op("Abs", value), p), _axes(axis), keepdims=keep_dims), 1 / p)


@translates("L2Normalize")
def _unit_length(value: Tensor, *, axis: Any, epsilon: float) -> Value:
    return op("Div", value, op("Sqrt", op("Max", op("ReduceSumSquare", value, known(axis)), epsilon)))


@translates("CumSum")
def _running_sum(value: Tensor, axis: Any, exclusive: bool = False, reverse: bool = False) -> Value:
    return op("CumSum", value, cast(axis, INT64), exclusive=exclusive, reverse=reverse)


translates("CumsumExt")(lambda value, axis, _=None, *, out: _running_sum(cast(value, out.dtype), axis))


@translates("MatMul BatchMatMul MatMulExt BatchMatMulExt")
def product(first: Tensor, second: Tensor, transpose_first: bool = False, transpose_second: bool = False) -> Value:
    first = swap(first, -1, -2) if transpose_first else first
    if not transpose_second and first.shape and second.shape and len(first.shape) == 2 and second.shape[:-1] == (1,):
        return op("Mul", first, second)  # an outer product, which stock twins use because broadcasting is slow there
    return op("MatMul", first, swap(second, -1, -2) if transpose_second else second)


def _filled(shape: Any, filling: Operand, *_: Any, out: Type) -> Value:
    return op("Expand", cast(filling, out.dtype), integers((shape,) if isinstance(shape, int) else shape))


translates("FillV2 FillScalar FillTensor")(_filled)
translates("Zeros")(lambda shape, *_, out: _filled(shape, 0, out=out))
translates("Ones")(lambda shape, *_, out: _filled(shape, 1, out=out))
translates("ZerosLike ZerosLikeExt")(lambda like, *_, out: _filled(op("Shape", like, dtype=INT64), 0, out=out))
translates("OnesLike OnesLikeExt")(lambda like, *_, out: _filled(op("Shape", like, dtype=INT64), 1, out=out))
translates("Eye")(lambda rows, columns, *_: op("EyeLike", _filled((rows, columns), 0, out=Type(FLOAT32, None))))
translates("TensorToScalar")(lambda value: value if value.shape == () else reshape(value, ()))
translates("Split")(lambda value, axis, count: ops("Split", [value.dtype] * count, value, axis=axis, num_outputs=count))
translates("TopK")(lambda value, count: ops("TopK", [value.dtype, INT64], value, (count,)))
translates("Shape")(sizes)
translates("TensorShape")(lambda value: op("Shape", value, dtype=INT64))
translates("Size")(lambda value: op("Size", value, dtype=INT64))
translates("Reshape View")(reshape)
translates("Transpose TransposeView")(lambda value, order: transpose(value, known(order)))
translates("TransposeExtView")(swap)
translates("ExpandDims ExpandDimsView")(lambda value, axis: op("Unsqueeze", value, known(axis)))
translates("Flatten")(lambda value: op("Flatten", value))
translates("Triu")(lambda value, diagonal=0: op("Trilu", value, cast(diagonal, INT64), upper=True))
translates("TrilExt")(lambda value, diagonal=0: op("Trilu", value, cast(diagonal, INT64), upper=False))
translates("Tril")(lambda value, *, diagonal: op("Trilu", value, cast(diagonal, INT64), upper=False))
translates("GatherD")(lambda value, axis, places: op("GatherElements", value, places, axis=known(axis)[0]))
translates("GatherNd")(lambda value, places: op("GatherND", value, cast(places, INT64)))
translates("TensorScatterUpdate")(lambda value, places, new: op("ScatterND", value, cast(places, INT64), new))


@translates("Range Arange")
def _range(start: Operand, end: Operand, step: Operand, *_: Any, out: Type) -> Value:
    return op("Range", *(cast(each, out.dtype) for each in (start, end, step)))


@translates("OneHot")
def _one_hot(places: Tensor, depth: Operand, on: Operand, off: Operand, axis: int = -1, *, out: Type) -> Value:
    steps = _range(0, depth, 1, out=Type(places.dtype, None))
    later_axes = 0 if axis == -1 else rank(places) - axis
    hit = compare("Equal", op("Unsqueeze", places, (axis,)), reshape(steps, (-1, *[1] * later_axes)))
    return _select(hit, on, off, out=out)


@translates("Squeeze")
def _squeeze(value: Tensor, axes: Any = ()) -> Tensor:
    ones = _axes(axes) or [axis for axis in range(rank(value)) if size(value, axis) == 1]
    if not ones:
        return value
    result = op("Squeeze", value, tuple(ones))
    if value.shape is not None:  # MindSpore loses the rank where any size is free
        result.shape = tuple(
            length for axis, length in enumerate(value.shape) if not {axis, axis - rank(value)} & set(ones)
        )
    return result


@translates("FlattenExt")
def _flatten(value: Tensor, first: int = 0, last: int = -1) -> Tensor:
    return reshape(value, (*sizes(value)[:first], -1, *sizes(value)[last % rank(value) + 1 :]))


@translates("BroadcastTo BroadcastToView DynamicBroadcastTo")
def _broadcast(value: Tensor, shape: Any) -> Value:
    return op("Expand", value, op("Abs", integers(shape)))  # -1 keeps a size, as 1 does in ONNX


@translates("Tile")
def _tile(value: Tensor, times: tuple[Operand, ...]) -> Value:
    missing = len(times) - rank(value)
    return op("Tile", op("Unsqueeze", value, [*range(missing)]) if missing > 0 else value, (*[1] * -missing, *times))


@translates("Concat")
def _concat(values: Sequence[Tensor], axis: int = 0, *, out: Type) -> Value:
    return op("Concat", *(cast(value, out.dtype) for value in values), axis=axis)


@translates("StackExt")
def _stack(values: Sequence[Operand], axis: int) -> Value:
    return op("Concat", *(op("Unsqueeze", tensor(value), (axis,)) for value in values), axis=axis)


translates("Stack")(lambda values, *, axis: _stack(values, axis))


@translates("Unstack")
def _unstack(value: Tensor, *, axis: int, out: Sequence[Type]) -> tuple[Value, ...]:
    return tuple(op("Gather", value, np.array(place), axis=axis) for place in range(len(out)))


@translates("SplitTensor SplitWithSize SplitTensorView SplitWithSizeView Chunk ChunkView")
def _split_by_size(value: Tensor, _: Any, axis: int, *, out: Sequence[Type]) -> tuple[Value, ...]:
    parts = [size(Value(part.dtype, part.shape), axis) for part in out]
    return ops("Split", [value.dtype] * len(out), value, known(tuple(parts)), axis=axis)


@translates("Gather")
def _gather(value: Tensor, places: Operand, axis: Any = 0, batch_axes: int = 0) -> Value:
    if batch_axes:
        raise Untranslatable("batch_dims")
    return op("Gather", value, tensor(places), axis=known(axis)[0])


translates("IndexSelect SelectExtView")(lambda value, axis, places: _gather(value, places, axis))
translates("EmbeddingLookup")(lambda table, ids, offset: _gather(table, op("Sub", ids, offset)))


@translates("Embedding")
def _embedding(ids: Tensor, table: Tensor, padding: Any = None, largest_norm: float | None = None, *_: Any) -> Value:
    if largest_norm is not None:
        raise Untranslatable("max_norm")
    return _gather(table, ids)


@translates("Slice")
def _slice(value: Tensor, starts: Sequence[Operand], counts: Sequence[Operand]) -> Value:
    to_the_end, ends = compare("Less", integers(counts), 0), op("Add", integers(starts), integers(counts))
    return op("Slice", value, integers(starts), op("Where", to_the_end, np.array(_END), ends, dtype=INT64))


@translates("SliceExt SliceExtView")
def _slice_axis(value: Tensor, axis: int, start: Operand, end: Operand, step: Operand = 1) -> Value:
    return op("Slice", value, (start,), (end,), (axis,), (step,))


@translates("Narrow NarrowView")
def _narrow(value: Tensor, axis: int, start: Operand, count: Operand) -> Value:
    return _slice_axis(value, axis, start, op("Add", cast(start, INT64), cast(count, INT64)))


@translates("StridedSlice")
def _strided_slice(value: Tensor, starts: Any, ends: Any, steps: Any, *masks: int) -> Tensor:
    """Each mask has a bit for each entry of the index: no start, no end, `...`, None, and a single place."""
    starts, ends = (bounds if isinstance(bounds, tuple) else _to_tuple(bounds) for bounds in (starts, ends))
    flags = [[bool(mask >> place & 1) for mask in masks] for place in range(len(starts))]
    taken = sum(not (ellipsis or new) for _, _, ellipsis, new, _ in flags)
    cuts, dropped, added = [], [], []
    axis = result_axis = 0
    for start, end, step, (no_start, no_end, ellipsis, new, single) in zip(
        starts, ends, known(steps), flags, strict=True
    ):
        if ellipsis:
            axis, result_axis = axis + rank(value) - taken, result_axis + rank(value) - taken
        elif new:
            added.append(result_axis)
            result_axis += 1
        elif single:
            dropped.append((axis, start))
            axis += 1
        else:
            if not (no_start and no_end and step == 1):
                first, last = (0, _END) if step > 0 else (-1, -_END)
                cuts.append((first if no_start else start, last if no_end else end, axis, step))
            axis, result_axis = axis + 1, result_axis + 1
    if cuts:
        value = op("Slice", value, *zip(*cuts, strict=True))
    for axis, place in reversed(dropped):
        value = op("Gather", value, cast(place, INT64), axis=axis)
    return op("Unsqueeze", value, added) if added else value


@translates("ReverseV2")
def _reverse(value: Tensor, axes: Any) -> Value:
    count = len(known(axes))
    return op("Slice", value, [-1] * count, [-_END] * count, known(axes), [-1] * count)


@translates("Roll")
def _roll(value: Tensor, shifts: Any, axes: Any) -> Tensor:
    for shift, axis in zip(known(shifts), known(axes), strict=True):
        cut = op("Mod", np.array(-shift), cast(size(value, axis), INT64))
        shape = value.shape
        value = op("Concat", _slice_axis(value, axis, cut, _END), _slice_axis(value, axis, 0, cut), axis=axis)
        value.shape = shape
    return value
