"""Ternary matrices at two bits a weight."""

from collections.abc import Mapping

import numpy as np

from zoo_core import TernaryMatrix, UserError

_SHIFTS = np.array([0, 2, 4, 6], np.uint8)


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

    def unpack(self, packed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray | TernaryMatrix]:
        weights: dict[str, np.ndarray | TernaryMatrix] = {
            name: values for name, values in packed.items() if ":" not in name
        }
        names = [name.removesuffix(":codes") for name in packed if name.endswith(":codes")]
        if not names:
            raise UserError(
                "No weights of this model are ternary. Train it with the wrap-cell ternary-weights at 2 bits."
            )
        for name in names:
            rows, columns = packed[f"{name}:shape"].tolist()
            weights[name] = TernaryMatrix(packed[f"{name}:codes"], packed[f"{name}:scales"], (rows, columns))
        return weights
