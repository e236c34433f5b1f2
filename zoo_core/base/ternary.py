"""A matrix of three values, as a packed file holds it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_SHIFTS = np.array([0, 2, 4, 6], np.uint8)


@dataclass(frozen=True)
class TernaryMatrix:
    """A matrix whose rows are -1, 0 or 1 times a scale. `numpy.asarray` gives it in float32.

    If a `PackedFormat` unpacks one for a dense layer or a table, a loaded model keeps it at two bits a weight.
    """

    codes: np.ndarray
    """Bytes of four weights each, row by row. The first is in the lowest bits, and each is its sign plus 1."""
    scales: np.ndarray
    """One for each row, (rows, 1), or one for all, (1, 1)."""
    shape: tuple[int, int]
    """Rows and columns."""

    def signs(self, rows: slice) -> np.ndarray:
        """Some successive rows without their scales, as int8."""
        first, end = (row * self.shape[1] for row in rows.indices(self.shape[0])[:2])
        codes = (self.codes[first // 4 : -(-end // 4), None] >> _SHIFTS & 3).ravel()[first % 4 :][: end - first]
        return codes.view(np.int8).reshape(-1, self.shape[1]) - 1

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.signs(slice(None)) * self.scales, dtype)
