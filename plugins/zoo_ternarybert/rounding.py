"""TernaryBERT's kernels."""

from typing import ClassVar

from mindspore import Tensor

from zoo_core import kernels


class Rounding(kernels.Group):
    """TernaryBERT's ternary weights, their matrix product, and its 8-bit activations."""

    name: ClassVar[str] = "rounding"
    sources: ClassVar[tuple[str, ...]] = ("rounding.c", "product.c")


def _straight_through(
    x: Tensor, low: Tensor, high: Tensor, settings: Tensor, y: Tensor, dy: Tensor
) -> tuple[Tensor | None, ...]:
    return dy, None, None, None


round_in_range = Rounding.define("round_in_range", lambda x, *_: x, _straight_through, "* * *")
"""Takes values, the two ends of a range, and settings. It moves the ends towards those of the values, in place, and
then clamps and rounds. The settings are the number of intervals, the share by which the ends move, and the least width.
"""
ternary = Rounding.define("ternary", lambda weight, settings: weight, takes="OI")
"""Rounds a weight to three values. The settings are its limit, and the share of the mean size below which it is 0."""
ternary_by_row = Rounding.define("ternary_by_row", lambda weight, settings: weight, takes="OI")
