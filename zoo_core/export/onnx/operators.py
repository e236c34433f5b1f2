"""The table of translations, with MindSpore's arithmetic, reductions and products.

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
    rank,
    reshape,
    size,
    swap,
    tensor,
)

OPERATORS: dict[str, Callable[..., Any]] = {}
_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2}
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


for _kind in (
    "Abs",
    "Acos",
    "Acosh",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Ceil",
    "Cos",
    "Cosh",
    "Erf",
    "Exp",
    "Floor",
    "Log",
    "Neg",
    "Reciprocal",
    "Sign",
    "Sin",
    "Sinh",
    "Sqrt",
    "Tan",
    "Tanh",
):
    translates(f"{_kind} {_kind}Ext")(partial(_unary, _kind))
translates("ACos")(partial(_unary, "Acos"))
translates("Inv")(partial(_unary, "Reciprocal"))
translates("Rint")(partial(_unary, "Round"))
translates("ScalarLog")(partial(_unary, "Log"))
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
    "Equal": "Equal EqScalar ScalarEq",
    "Less": "Less LessScalar ScalarLt",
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
    "is_": operator.is_,
    "is_not": operator.is_not,
}


@translates("Load Depend StopGradient Detach Identity Contiguous Clone TensorMove mutable ListToTuple TupleToList")
def _same(value: Any, *_: Any) -> Any:
    return value


@translates("Cast ScalarCast ScalarBool ScalarToTensor TypeAs ToDtype")
def _cast(value: Operand, *_: Any, out: Type) -> Tensor:
    return cast(value, out.dtype)


@translates("TupleToTensor ListToTensor")
def _to_tensor(values: Sequence[Operand], *_: Any, out: Type) -> Tensor:
    return op("Concat", *(reshape(cast(each, out.dtype), (1,)) for each in values), axis=0)


@translates("TensorToTuple TensorToList")
def to_tuple(value: Tensor) -> tuple[Value, ...]:
    return tuple(op("Gather", value, np.array(place)) for place in range(*known(size(value, 0))))


@translates("TupleGetItem ListGetItem list_getitem RealTupleGetItem")
def _item(values: Sequence[Any] | Value, place: Any) -> Any:
    if isinstance(values, Value):
        return op("Gather", values, cast(place, INT64))
    if (place := known(place)[0]) >= len(values):
        raise Untranslatable("a further output of the operator before it")
    return values[place]


@translates("make_range")
def _python_range(*bounds: Operand) -> Value:
    """A `range` with a free bound is the one sequence that is held as a tensor."""
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return op("Range", *(cast(each, INT64) for each in (start, end, step)))


translates("sequence_len")(lambda values: size(values, 0) if isinstance(values, Value) else len(values))
translates("SequenceAdd")(lambda first, second: (*first, *second))
translates("SequenceSlice")(lambda values, *bounds: values[slice(*known(bounds))])


@translates("tuple_equal list_equal")
def _all_equal(first: Sequence[Operand], second: Sequence[Operand]) -> Operand:
    pairs = (compare("Equal", *pair) for pair in zip(first, second, strict=True))
    return len(first) == len(second) and reduce(partial(op, "And"), pairs)


@translates("bool_or")
def _either(first: Operand, second: Operand) -> Operand:
    return first is True or second is True or op("Or", cast(first, BOOL), cast(second, BOOL))


@translates("bool_and")
def _both(first: Operand, second: Operand) -> Operand:
    return first is not False and second is not False and op("And", cast(first, BOOL), cast(second, BOOL))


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
    return select(compare("Less", op("Sign", rest) * op("Sign", divisor), 0.0), rest + divisor, rest, out=out)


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


@translates("Select SelectV2")
def select(condition: Tensor, then: Operand, otherwise: Operand, *, out: Type) -> Value:
    dtype = INT64 if out.dtype == BOOL else out.dtype  # ONNX Runtime has no Where of booleans
    return op("Where", cast(condition, BOOL), cast(then, dtype), cast(otherwise, dtype), dtype=dtype)


@translates("MaskedFill MaskedFillScalar InplaceMaskedFillScalar InplaceMaskedFillTensor")
def _masked_fill(value: Tensor, mask: Tensor, filling: Operand, *, out: Type) -> Value:
    return select(mask, filling, value, out=out)


def axes_of(axes: Any) -> tuple[int, ...] | None:
    """Returns the axes to reduce, or None for all."""
    return None if axes is None else known(axes) or None


def _reduce(kind: str, value: Tensor, axes: Any = None, keep: bool = False, *_: Any, out: Type) -> Value:
    return op(kind, cast(value, INT64 if out.dtype == BOOL else out.dtype), axes_of(axes), keepdims=keep)


for _kind, _names in {
    "ReduceSum": "ReduceSum SumExt",
    "ReduceMean": "ReduceMean MeanExt",
    "ReduceProd": "ReduceProd ProdExt",
    "ReduceMax": "ReduceMax ReduceAny Any AnyExt Max",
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
    centred = op("Sub", value, op("ReduceMean", value, axes_of(axes), keepdims=True))
    counts = [size(value, axis) for axis in axes_of(axes) or range(rank(value))]
    count = cast(op("ReduceProd", integers(counts), keepdims=False), value.dtype)
    return op("ReduceSumSquare", centred, axes_of(axes), keepdims=keep) / op("Sub", count, correction)


@translates("ReduceStd StdMean")
def _deviation_and_mean(value: Tensor, axes: Any, correction: int, keep: bool) -> tuple[Value, Value]:
    deviation = op("Sqrt", _variance(value, axes, int(correction), keep))
    return deviation, op("ReduceMean", value, axes_of(axes), keepdims=keep)


translates("Std")(lambda *inputs: _deviation_and_mean(*inputs)[0])


@translates("VarMean")
def _variance_and_mean(value: Tensor, axes: Any, correction: int, keep: bool) -> tuple[Value, Value]:
    return _variance(value, axes, correction, keep), op("ReduceMean", value, axes_of(axes), keepdims=keep)


@translates("Norm LinalgVectorNorm LpNormV2")
def _norm(value: Tensor, p: float, axes: Any, keep: bool, *_: Any) -> Tensor:
    magnitudes = op("Abs", value)
    if p == 0:
        return op("ReduceSum", op("Sign", magnitudes), axes_of(axes), keepdims=keep)
    if math.isinf(p):
        return op("ReduceMax" if p > 0 else "ReduceMin", magnitudes, axes_of(axes), keepdims=keep)
    return op("Pow", op("ReduceSum", op("Pow", magnitudes, p), axes_of(axes), keepdims=keep), 1 / p)


translates("LpNorm")(lambda value, *, axis, p, keep_dims: _norm(value, p, axis, keep_dims))


@translates("Cdist")
def _distances(first: Tensor, second: Tensor, p: float) -> Tensor:
    return _norm(op("Unsqueeze", first, (-2,)) - op("Unsqueeze", second, (-3,)), p, -1, False)


@translates("L2Normalize")
def _unit_length(value: Tensor, *, axis: Any, epsilon: float) -> Value:
    return op("Div", value, op("Sqrt", op("Max", op("ReduceSumSquare", value, known(axis)), epsilon)))


@translates("CumSum")
def _running_sum(value: Tensor, axis: Any, exclusive: bool = False, reverse: bool = False) -> Value:
    return op("CumSum", value, cast(axis, INT64), exclusive=exclusive, reverse=reverse)


translates("CumsumExt")(lambda value, axis, _=None, *, out: _running_sum(cast(value, out.dtype), axis))


@translates("MatMul BatchMatMul MatMulExt BatchMatMulExt Mm Mv Dot")
def product(first: Tensor, second: Tensor, transpose_first: bool = False, transpose_second: bool = False) -> Value:
    first = swap(first, -1, -2) if transpose_first else first
    if not transpose_second and first.shape and second.shape and len(first.shape) == 2 and second.shape[:-1] == (1,):
        return op("Mul", first, second)  # an outer product, which stock twins use because broadcasting is slow there
    return op("MatMul", first, swap(second, -1, -2) if transpose_second else second)


@translates("Addmm Addmv Baddbmm")
def _added_product(base: Tensor, first: Tensor, second: Tensor, beta: float = 1, alpha: float = 1) -> Value:
    result = product(first, second) * alpha
    return result + op("Mul", base, beta) if beta else result


translates("Outer Ger")(lambda first, second: op("Unsqueeze", first, (1,)) * second)
translates("Einsum")(lambda values, *, equation: op("Einsum", *values, equation=equation))
translates("EinsumExt")(lambda equation, values: op("Einsum", *values, equation=equation))
