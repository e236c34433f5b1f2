"""TernaryBERT's kernels."""

from mindspore import Tensor

from zoo_core.kernels.operators import constant, define, operator
from zoo_core.kernels.tokens import Gradients


def round_in_range(values: Tensor, low: Tensor, high: Tensor, settings: tuple[float, float, float]) -> Tensor:
    """Moves the range towards the values' ends, in place, then clamps and rounds. Gradients pass straight through.

    `settings` are the number of intervals, the share by which the range moves, and the narrowest range.
    """
    return operator("round_in_range")(values, low, high, constant(settings))


def _straight_through(x: Tensor, low: Tensor, high: Tensor, settings: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return dy, None, None, None


def ternary(weight: Tensor, by_row: bool, limit: float, threshold: float) -> Tensor:
    """`threshold` is the share of the mean size below which a weight becomes 0. It has no gradient."""
    return operator("ternary_by_row" if by_row else "ternary")(weight, constant((limit, threshold)))


define("round_in_range", lambda x, *_: x, _straight_through, "* * *")
define("ternary", lambda weight, settings: weight, takes="OI")
define("ternary_by_row", lambda weight, settings: weight, takes="OI")
