"""Ternary matrices at two bits a weight, in a packed file and in a loaded model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from mindspore import Tensor

from zoo_core import UserError, kernels
from zoo_ternarybert.rounding import Rounding

_SHIFTS = np.array([0, 2, 4, 6], np.uint8)
_IN_A_WORD = 16
_NO_BIAS = np.empty(0, np.float32)

_ternary_dense = Rounding.define("ternary_dense", lambda x, panels, columns, bias: (x[0], columns[1]))


class TernaryFormat:
    """A ternary matrix NAME becomes NAME:codes, NAME:scales and NAME:shape. Every other tensor stays as it is."""

    def pack(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        packed = {}
        for name, values in weights.items():
            scales = np.abs(values).max(axis=1, keepdims=True) if values.ndim == 2 else None
            if scales is None or not np.array_equal(np.sign(values) * scales, values):
                packed[name] = values
                continue
            codes = np.pad((np.sign(values) + 1).astype(np.uint8).ravel(), (0, -values.size % 4))
            one_scale = np.isin(scales, (0, scales.max())).all()
            packed[f"{name}:codes"] = np.bitwise_or.reduce(codes.reshape(-1, 4) << _SHIFTS, axis=1)
            packed[f"{name}:scales"] = scales.max(keepdims=True) if one_scale else scales
            packed[f"{name}:shape"] = np.array(values.shape, np.int64)
        return packed

    def unpack(self, packed: Mapping[str, np.ndarray], precision: str | None) -> dict[str, Any]:
        """The matrices stay at two bits, unless another precision than int8 is asked for or this machine lacks it."""
        names = [name.removesuffix(":codes") for name in packed if name.endswith(":codes")]
        if not names:
            raise UserError(
                "No weights of this model are ternary. Train it with the wrap-cell ternary-weights at 2 bits."
            )
        stay_packed = precision in (None, "int8") and kernels.has_precision("int8") and kernels.fused("rounding")
        weights: dict[str, Any] = {name: values for name, values in packed.items() if ":" not in name}
        for name in names:
            rows, columns = packed[f"{name}:shape"].tolist()
            stored = _StoredMatrix(packed[f"{name}:codes"], packed[f"{name}:scales"], (rows, columns))
            # Scales that are not finite must reach the loader as an array, which it refuses.
            is_sound = np.isfinite(stored.scales).all()
            weights[name] = TernaryWeight(stored) if stay_packed and is_sound else stored.expanded()
        return weights


@dataclass(frozen=True)
class _StoredMatrix:
    """A matrix whose rows are -1, 0 or 1 times a scale, as a packed file holds it."""

    codes: np.ndarray
    """Bytes of four weights each, row by row. The first is in the lowest bits, and each is its sign plus 1."""
    scales: np.ndarray
    """One for each row, (rows, 1), or one for all, (1, 1)."""
    shape: tuple[int, int]

    def signs(self, rows: slice) -> np.ndarray:
        """Returns some successive rows without their scales, as int8."""
        first, end = (row * self.shape[1] for row in rows.indices(self.shape[0])[:2])
        codes = (self.codes[first // 4 : -(-end // 4), None] >> _SHIFTS & 3).ravel()[first % 4 :][: end - first]
        return codes.view(np.int8).reshape(-1, self.shape[1]) - 1

    def expanded(self) -> np.ndarray:
        return self.signs(slice(None)) * self.scales


class TernaryWeight(kernels.PreparedWeight):
    """A ternary matrix in the panels that product.c reads."""

    precision = "int8"

    def __init__(self, stored: _StoredMatrix) -> None:
        self.shape = outputs, inputs = stored.shape
        self._panels = kernels.empty_panels(outputs, -(-inputs // _IN_A_WORD))
        self._columns = np.zeros((2, outputs), np.float32)  # each output's scale, and the sum of its signs
        self._columns[0] = stored.scales.ravel()
        for number, panel in enumerate(self._panels):
            rows = slice(number * panel.shape[1], (number + 1) * panel.shape[1])
            signs = np.pad(stored.signs(rows), ((0, 0), (0, -inputs % _IN_A_WORD)))
            self._columns[1, rows] = signs.sum(axis=1, dtype=np.int32)
            codes = (signs + 1).astype(np.uint8).reshape(len(signs), -1, 4, 4)
            words = np.bitwise_or.reduce(codes << _SHIFTS[:, None], axis=2).reshape(len(signs), -1)
            panel[:, : len(words)] = words.view(np.uint32).T

    def rows(self, ids: np.ndarray) -> np.ndarray:
        panel, lane = np.divmod(ids, self._panels.shape[2])
        words = np.ascontiguousarray(self._panels[panel, :, lane])
        codes = words.view(np.uint8).reshape(len(ids), -1, 1, 4) >> _SHIFTS[:, None] & 3
        signs = codes.view(np.int8).reshape(len(ids), -1)[:, : self.shape[1]] - 1
        return signs * self._columns[0, ids, None]

    def product(self, values: Tensor, bias: Tensor | None = None) -> Tensor:
        return _ternary_dense(values, self._panels, self._columns, _NO_BIAS if bias is None else bias)
