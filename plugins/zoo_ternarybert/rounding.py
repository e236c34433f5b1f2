"""TernaryBERT's two roundings: of activations to a moving range, and of weights to three values."""

from typing import ClassVar

from mindspore import Tensor, float32, ops

from zoo_core import kernels

_add, _sub, _mul, _div, _round = ops.Add(), ops.Sub(), ops.Mul(), ops.RealDiv(), ops.Round()
_at_least, _at_most, _least, _greatest = ops.Maximum(), ops.Minimum(), ops.ReduceMin(), ops.ReduceMax()
_outer = ops.MatMul()
_RATE = 1 - 0.9  # the share by which the ends of a range move in one step
_NARROWEST = 1e-6
_THRESHOLD = 0.7  # the share of the mean size below which a weight becomes 0


class Rounding(kernels.Group):
    """TernaryBERT's ternary weights, their matrix product, and its 8-bit activations."""

    name: ClassVar[str] = "rounding"
    sources: ClassVar[tuple[str, ...]] = ("rounding.c", "product.c")


def _straight_through(
    x: Tensor, low: Tensor, high: Tensor, settings: Tensor, y: Tensor, dy: Tensor
) -> tuple[Tensor | None, ...]:
    return dy, None, None, None


_round_in_range = Rounding.define("round_in_range", lambda x, *_: x, _straight_through, "* * *")
_ternary = Rounding.define("ternary", lambda weight, settings: weight, takes="OI")
_ternary_by_row = Rounding.define("ternary_by_row", lambda weight, settings: weight, takes="OI")


def round_in_fixed_range(values: Tensor, low: Tensor, high: Tensor, intervals: float) -> Tensor:
    """Clamps, and rounds to multiples of the step, so that 0 stays 0 and masked attention stays masked."""
    step = _div(_at_least(_sub(high, low), _NARROWEST), intervals)
    return _mul(_round(_div(_at_least(_at_most(values, high), low), step)), step)


def _moving_fallback(values: Tensor, low: Tensor, high: Tensor, intervals: float) -> Tensor:
    seen = ops.stop_gradient(values)
    new_low = _add(low, _mul(_sub(_least(_least(seen, -1)), low), _RATE))
    new_high = _add(high, _mul(_sub(_greatest(_greatest(seen, -1)), high), _RATE))
    ops.assign(low, new_low)
    ops.assign(high, new_high)
    return _add(values, ops.stop_gradient(_sub(round_in_fixed_range(seen, new_low, new_high, intervals), seen)))


@kernels.operation("rounding", fallback=_moving_fallback)
def round_in_moving_range(values: Tensor, low: Tensor, high: Tensor, intervals: float) -> Tensor:
    """Moves the parameters `low` and `high` towards the ends of the values, and then does `round_in_fixed_range`.

    The gradient passes straight through.
    """
    return _round_in_range(values, low, high, kernels.constant((intervals, _RATE, _NARROWEST)))


def clamped(weight: Tensor, limit: float) -> Tensor:
    return _at_least(_at_most(weight, limit), -limit)


def _total(values: Tensor, by_row: bool) -> Tensor:
    rows = values.sum(1, keepdims=True)
    return rows if by_row else rows.sum()


def _spread(values: Tensor, weight: Tensor, by_row: bool) -> Tensor:
    """Repeats each row's value along the row, by an outer product, which beats broadcasting on a CPU."""
    return _outer(values, ops.ones((1, weight.shape[1]), float32)) if by_row else values


def _ternary_fallback(weight: Tensor, limit: float, by_row: bool) -> Tensor:
    weight = clamped(weight, limit)
    size, count = ops.abs(weight), weight.shape[1] if by_row else weight.size
    threshold = _total(size, by_row) * (_THRESHOLD / count)
    kept = ops.sign(ops.relu(size - _spread(threshold, weight, by_row)))
    scale = _total(size * kept, by_row) / ops.maximum(_total(kept, by_row), 1.0)  # all zero stays zero
    return ops.sign(weight) * kept * _spread(scale, weight, by_row)


@kernels.operation("rounding", fallback=_ternary_fallback)
def ternary(weight: Tensor, limit: float, by_row: bool) -> Tensor:
    """Clamps a matrix to ±limit, and rounds it to 0 and ± a scale, of which each row may have its own."""
    settings = kernels.constant((limit, _THRESHOLD))
    return _ternary_by_row(weight, settings) if by_row else _ternary(weight, settings)
