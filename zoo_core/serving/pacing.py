"""Foretells how long a model will take over an input, from how long it took over others of that size."""

from collections import Counter
from collections.abc import Sequence

SLICE_SECONDS = 0.2
"""The work in one turn. Less would cost speed, and more would keep others waiting."""


class Pace:
    """Seconds for an input, by the power of two of its size. One rate would not do: most models cut a long text."""

    def __init__(self) -> None:
        self._seconds: dict[int, float] = {}

    def seconds(self, size: int) -> float:
        return self._of_class(size.bit_length())

    def _of_class(self, bits: int) -> float:
        if bits in self._seconds:
            return self._seconds[bits]
        bounds = (seconds * 2 ** max(bits - known, 0) for known, seconds in self._seconds.items())
        return min([SLICE_SECONDS, *bounds])

    def note(self, sizes: Sequence[int], seconds: float) -> None:
        """Each class of sizes takes the blame for a wrong forecast by its share in it."""
        counts = Counter(size.bit_length() for size in sizes)
        expected = {bits: self._of_class(bits) for bits in counts}
        total = sum(expected[bits] * count for bits, count in counts.items())
        # A few quick inputs, such as blank ones, must not let a huge slice through.
        error = max(seconds / total, 0.5 if counts.keys() <= self._seconds.keys() else 1e-3)
        for bits, count in counts.items():
            self._seconds[bits] = min(expected[bits] * error ** (expected[bits] * count / total), SLICE_SECONDS)
