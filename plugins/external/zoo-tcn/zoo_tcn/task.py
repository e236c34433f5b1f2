"""Classifying each step of a sequence."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_core import Batch, Batcher, Compiled, Graph, Labels, Rows, Setup, Task, UserError, metrics, text_files
from zoo_tcn.data import Sequences, Series

_SHORTEST_SHAPE, _EXPORTED_STEPS = 64, 128


@dataclass(frozen=True)
class StepFeatures:
    """What is learned from the training rows: each number's mean and deviation, and each column's categories."""

    FILE = "features.json"

    means: list[float]
    deviations: list[float]
    categories: list[list[str]]
    """Their ids count from 1. Any other value has the id 0."""

    @classmethod
    def learn(cls, sequences: Sequence[Series]) -> "StepFeatures":
        numbers = np.ma.masked_invalid(np.concatenate([series.numbers for series in sequences]))
        means, deviations = np.ma.filled(numbers.mean(axis=0), 0), np.ma.filled(numbers.std(axis=0), 0)
        columns = zip(*(step for series in sequences for step in series.categories), strict=True)
        categories = [sorted(set(column)) for column in columns]
        return cls(means.tolist(), np.where(deviations > 1e-9, deviations, 1).tolist(), categories)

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


class StepLoss(nn.Cell):
    observed = ("logits", "targets", "counted")

    def __init__(self, network: nn.Cell, positive_weight: float) -> None:
        super().__init__()
        self.network, self.positive_weight = network, positive_weight

    def construct(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        logits, targets = self.network(batch["features"], batch["real"]), batch["targets"]
        losses = self.positive_weight * targets * ops.softplus(-logits) + (1 - targets) * ops.softplus(logits)
        outputs = {"logits": logits.reshape(-1), "targets": targets.reshape(-1), "counted": batch["scored"].reshape(-1)}
        outputs["steps"] = (losses * batch["counted"]).sum()
        return outputs

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {"steps": batch["counted"].sum()}


def running_metrics(seen: Mapping[str, np.ndarray]) -> Mapping[str, float]:
    return metrics.binary(seen["logits"], seen["targets"])


class SequenceTask(Task):
    """A long table is scored at every step from `min_length` on; a series with one label, at its last step."""

    metric_names = ("loss", "auc", "average_precision", "accuracy")

    def __init__(self, setup: Setup, min_length: int, all_steps: bool) -> None:
        data = setup.config.data
        assert isinstance(data, Sequences)
        self._min_length, self._all_steps, self._one_label = min_length, all_steps, data.layout == "ucr"
        self._features, self._labels = StepFeatures.load(setup.assets), Labels.load(setup.assets)
        names = [*data.numeric, *data.categorical]
        self._width = len(names)
        self.network = setup.config.model.build(
            numeric=len(data.numeric),
            categories=[len(values) + 1 for values in self._features.categories],
            static=[names.index(name) for name in data.static],
        )
        self._forward = Compiled(self.network)

    def encode(self, examples: Sequence[Series], *, labels: bool) -> dict[str, Any]:
        columns = {
            "features": [self._features.encode(series).ravel() for series in examples],
            "length": np.array([len(series.numbers) for series in examples]),
            "missing": np.array([np.isnan(series.numbers).sum() for series in examples]),
        }
        return columns | {"targets": list(map(self._targets, examples))} if labels else columns

    def _targets(self, series: Series) -> np.ndarray:
        targets = [self._labels.index(label, where) for label, where in zip(series.labels, series.where, strict=False)]
        return np.resize(np.array(targets, np.float32), len(series.numbers))

    def describe(self, rows: Rows) -> Sequence[str]:
        missing, short = rows["missing"].sum(), (rows["length"] < self._min_length).sum()
        if "targets" in rows and short == len(rows):
            raise UserError(f"No sequence has {self._min_length} steps, so none would count. Lower recipe.min_length.")
        notes = [f"They are sequences of {rows['length'].min():,} to {rows['length'].max():,} steps."]
        notes += [f"{missing:,} missing numbers count as their column's mean."] if missing else []
        return notes + ([f"{short:,} are shorter than recipe.min_length."] if short else [])

    def class_counts(self, rows: Rows) -> Mapping[str, float]:
        counted = [rows["targets"][row][self._min_length - 1 :] for row in range(len(rows))]
        return self._labels.counts(np.concatenate(counted).astype(int))

    def batcher(self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool) -> Batcher:
        size, longest = max(map(len, sample)), int(rows["length"].max())

        def batches(chosen: np.ndarray, key: int) -> Sequence[Batch]:
            steps = _SHORTEST_SHAPE  # each shape is compiled, so there are few
            while steps < rows["length"][chosen].max():
                steps *= 4
            return [Batch(self._padded(rows, chosen, size, min(steps, longest)), chosen)]

        return batches

    def _padded(self, rows: Rows, chosen: np.ndarray, size: int, steps: int) -> dict[str, np.ndarray]:
        arrays = {name: np.zeros((size, steps), np.float32) for name in ("real", "counted", "scored", "targets")}
        arrays["features"] = np.zeros((size, steps, self._width), np.float32)
        for place, row in enumerate(chosen):
            length = rows["length"][row]
            arrays["features"][place, :length] = rows["features"][row].reshape(length, -1)
            arrays["real"][place, :length] = arrays["counted"][place, self._min_length - 1 : length] = 1
            arrays["scored"][place, :length][self._scored] = 1
            arrays["targets"][place, :length] = rows["targets"][row] if "targets" in rows else 0
        if self.class_weights is not None:
            arrays["counted"] *= self.class_weights[arrays["targets"].astype(int)]
        return arrays

    @property
    def _scored(self) -> slice:
        return slice(-1 if self._one_label else self._min_length - 1, None)

    def infer(self, rows: Rows, batch: Batch) -> Sequence[np.ndarray]:
        logits = self._forward(batch.arrays["features"])
        return [logits[place, : rows["length"][row]] for place, row in enumerate(batch.rows)]

    def score(self, rows: Rows, outputs: Sequence[np.ndarray]) -> Mapping[str, float]:
        targets = np.concatenate([rows["targets"][row][self._scored] for row in range(len(rows))])
        return metrics.binary(np.concatenate([logits[self._scored] for logits in outputs]), targets)

    def predict(self, example: Series, output: np.ndarray) -> dict[str, Any]:
        probabilities = np.exp(metrics.log_softmax(np.stack([np.zeros_like(output), output], axis=1))).tolist()
        names = example.names or [{}] * len(output)
        steps = [{**cells, **self._labels.answer(each)} for cells, each in zip(names, probabilities, strict=True)]
        return steps[-1] | ({"steps": steps} if self._all_steps else {})

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        def example(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
            shape = size, length or _EXPORTED_STEPS
            numbers = rng.normal(size=(*shape, len(self._features.means)))
            ids = [rng.integers(len(values) + 1, size=(*shape, 1)) for values in self._features.categories]
            return {"features": np.concatenate([numbers, *ids], axis=2).astype(np.float32)}

        about = (
            "Each step has its numeric columns, standardised by features.json, then each category's place in that "
            "file, counted from 1, or 0. Pad at the end. Each step gets the logit of the second label."
        )
        free = {"features": (1,)}
        return {"tcn": Graph(cell=self.network, example=example, outputs=("logits",), about=about, free_axes=free)}
