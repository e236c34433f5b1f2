"""MindSpore's elementwise functions that ONNX has no operator for, composed of those that it has."""

import math
from functools import partial

import numpy as np

from zoo_core.export.onnx.mindir import Type
from zoo_core.export.onnx.operators import OPERATORS, compare, select, translates
from zoo_core.ops.onnx import (
    BOOL,
    Operand,
    Tensor,
    Value,
    cast,
    op,
)


def _where(condition: Tensor, then: Operand, otherwise: Tensor) -> Value:
    return select(condition, then, otherwise, out=Type(otherwise.dtype, None))


def _zero_with(zero: Operand, result: Value) -> Value:
    """Returns 0 where `zero` is, even if the result there is not a number."""
    return _where(compare("Equal", zero, 0), 0, result)


def _truncated(value: Tensor) -> Value:
    return op("Sign", value) * op("Floor", op("Abs", value))


OPERATORS |= {
    "Erfc": lambda value: op("Sub", 1, op("Erf", value)),
    "Exp2": lambda value: op("Pow", 2, value),
    "Log2": lambda value: op("Log", value) / math.log(2),
    "Log10": lambda value: op("Log", value) / math.log(10),
    "Trunc": lambda value: _truncated(value) if value.dtype.kind == "f" else value,
    "Frac": lambda value: op("Sub", value, _truncated(value)),
    "IsInf": lambda value: op("IsInf", value, dtype=BOOL),
    "Hypot": lambda first, second: op("Sqrt", op("Mul", first, first) + op("Mul", second, second)),
    "DivNoNan": lambda first, second: _zero_with(second, op("Div", first, second)),
    "MulNoNan": lambda first, second: _zero_with(second, op("Mul", first, second)),
    "Xdivy": lambda first, second: _zero_with(first, op("Div", first, second)),
    "Xlogy": lambda first, second: _zero_with(first, op("Mul", first, op("Log", second))),
    "HShrink": lambda value, limit: op("Shrink", value, lambd=float(limit)),
    "SoftShrink": lambda value, limit: op("Shrink", value, lambd=float(limit), bias=float(limit)),
    "Threshold": lambda value, limit, filling: _where(compare("LessOrEqual", value, limit), filling, value),
    "LogSigmoid": lambda value: (op("Neg", op("Softplus", op("Neg", value))),),
}


@translates("Mod FmodScalar FmodTensor TruncateMod")
def _rest(first: Operand, second: Operand, *, out: Type) -> Value:
    return op("Mod", cast(first, out.dtype), cast(second, out.dtype), fmod=1)


@translates("Lerp LerpScalar")
def _between(start: Tensor, end: Tensor, share: Operand) -> Value:
    return op("Sub", end, start) * cast(share, start.dtype) + start


def _added(kind: str, base: Tensor, first: Tensor, second: Tensor, factor: Operand = 1) -> Value:
    return op(kind, first, second) * cast(factor, first.dtype) + base


translates("Addcmul AddcmulExt")(partial(_added, "Mul"))
translates("Addcdiv AddcdivExt")(partial(_added, "Div"))


@translates("Atan2 Atan2Ext")
def _angle(y: Tensor, x: Tensor) -> Value:
    angle = op("Atan", _zero_with(y, op("Div", y, x)))
    half_turn = _where(compare("Less", y, 0), -math.pi, np.array(math.pi, y.dtype))
    return _where(compare("Less", x, 0), angle + half_turn, angle)


@translates("Logit")
def _logit(value: Tensor, eps: float) -> Value:
    value = op("Clip", value, eps, 1 - eps) if eps >= 0 else value
    return op("Log", op("Div", value, op("Sub", 1, value)))


@translates("Sinc")
def _sinc(value: Tensor) -> Value:
    angle = op("Mul", value, math.pi)
    return _where(compare("Equal", value, 0), 1, op("Sin", angle) / angle)


@translates("SoftplusExt")
def _softplus(value: Tensor, beta: float, limit: float) -> Value:
    scaled = op("Mul", value, beta)
    return _where(compare("Greater", scaled, limit), value, op("Softplus", scaled) / beta)


@translates("NanToNum")
def _finite(value: Tensor, nan: float | None, high: float | None, low: float | None) -> Value:
    most = float(np.finfo(value.dtype).max)
    result = _where(op("IsNaN", value, dtype=BOOL), nan or 0, value)
    result = _where(compare("Equal", value, math.inf), most if high is None else high, result)
    return _where(compare("Equal", value, -math.inf), -most if low is None else low, result)


@translates("IsClose")
def _is_close(first: Tensor, second: Tensor, relative: float, absolute: float, nans_are_equal: bool) -> Value:
    gap = op("Abs", op("Sub", first, second))
    near = op(
        "And", compare("LessOrEqual", gap, op("Abs", second) * relative + absolute), compare("Less", gap, math.inf)
    )
    result = op("Or", near, compare("Equal", first, second))
    both_nan = op("And", *(op("IsNaN", each, dtype=BOOL) for each in (first, second)))
    return op("Or", result, both_nan) if nans_are_equal else result
