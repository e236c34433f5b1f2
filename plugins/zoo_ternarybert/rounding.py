"""TernaryBERT's kernels."""

from typing import ClassVar

from mindspore import Tensor

from zoo_core import kernels


class Rounding(kernels.Group):
    """TernaryBERT's ternary weights, their matrix product, and its 8-bit activations."""

    name: ClassVar[str] = "rounding"
    sources: ClassVar[tuple[str, ...]] = ("rounding.c", "product.c")


def round_in_range(values: Tensor, low: Tensor, high: Tensor, settings: tuple[float, float, float]) -> Tensor:
    """Moves the range towards the values' ends, in place, then clamps and rounds. Gradients pass straight through.

    `settings` are the number of intervals, the share by which the range moves, and the narrowest range.
    """
    return _round_in_range(values, low, high, kernels.constant(settings))


def _straight_through(
    x: Tensor, low: Tensor, high: Tensor, settings: Tensor, y: Tensor, dy: Tensor
) -> tuple[Tensor | None, ...]:
    return dy, None, None, None


def ternary(weight: Tensor, by_row: bool, limit: float, threshold: float) -> Tensor:
    """Rounds a weight to three values, with no gradient.

    `threshold` is the share of the mean size below which a weight becomes 0.
    """
    settings = kernels.constant((limit, threshold))
    return _ternary_by_row(weight, settings) if by_row else _ternary(weight, settings)


_round_in_range = Rounding.define("round_in_range", lambda x, *_: x, _straight_through, "* * *")
_ternary = Rounding.define("ternary", lambda weight, settings: weight, takes="OI")
_ternary_by_row = Rounding.define("ternary_by_row", lambda weight, settings: weight, takes="OI")
