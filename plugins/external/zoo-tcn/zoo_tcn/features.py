"""What is learned from the training rows: each number's mean and deviation, and each column's categories."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from zoo_core import text_files
from zoo_tcn.data import Series


@dataclass(frozen=True)
class StepFeatures:
    FILE = "features.json"

    means: list[float]
    deviations: list[float]
    categories: list[list[str]]
    """Their ids count from 1. Any other value has the id 0."""

    @classmethod
    def learn(cls, sequences: Iterable[Series], numeric: int) -> "StepFeatures":
        sums, seen = np.zeros((3, numeric)), defaultdict[int, set[str]](set)
        for series in sequences:
            sums += [np.isfinite(series.numbers).sum(0), np.nansum(series.numbers, 0), np.nansum(series.numbers**2, 0)]
            for column, values in enumerate(zip(*series.categories, strict=True)):
                seen[column].update(values)
        means, squares = sums[1:] / np.maximum(sums[0], 1)
        deviations = np.sqrt(np.maximum(squares - means**2, 0))
        return cls(
            means.tolist(), np.where(deviations > 1e-9, deviations, 1).tolist(), list(map(sorted, seen.values()))
        )

    @classmethod
    def load(cls, folder: Path) -> "StepFeatures":
        return cls(**text_files.read_json(folder / cls.FILE))

    def save(self, folder: Path) -> None:
        (folder / self.FILE).write_text(json.dumps(asdict(self)), encoding="utf-8")

    def encode(self, series: Series) -> np.ndarray:
        """(steps, features). A missing number becomes its column's mean."""
        numbers = np.nan_to_num((series.numbers - self.means) / self.deviations)
        ids = [
            [known.get(value, 0) for known, value in zip(self._ids, step, strict=True)] for step in series.categories
        ]
        return np.concatenate([numbers, ids], axis=1).astype(np.float32)

    @cached_property
    def _ids(self) -> list[dict[str, int]]:
        return [{value: number for number, value in enumerate(values, 1)} for values in self.categories]
