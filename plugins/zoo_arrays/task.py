"""Classifying or regressing on inputs of one shape."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_core import Batch, Compiled, Graph, Labels, Outcomes, Rows, Task, UserError, export_steps, metrics
from zoo_datasets import Point

_MOST_COLUMNS, _STRETCHES = 256, 16
_USUAL_VALUES = (-1.53, -0.89, -0.49, -0.16, 0.16, 0.49, 0.89, 1.53)  # each stands for an eighth of a normal curve


class RowLoss(nn.Cell):
    def __init__(self, network: nn.Cell, criterion: nn.Cell) -> None:
        super().__init__()
        self.network, self.criterion = network, criterion

    def construct(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        losses, count = self.criterion(self.network(batch["inputs"]), batch["targets"]), batch["inputs"].shape[0]
        if "weights" in batch:
            return {"rows": (losses.reshape(count, -1).mean(1) * batch["weights"]).sum()}
        # The mean is the same whether the criterion gives a value for each row or their mean.
        return {"rows": ops.mean(losses) * count}

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {"rows": float(batch["weights"].sum()) if "weights" in batch else len(batch["inputs"])}


def checked_inputs(points: Sequence[Point], shape: Sequence[int]) -> np.ndarray:
    for point in points:
        if point.inputs.size != np.prod(shape) or (point.inputs.ndim > 1 and list(point.inputs.shape) != list(shape)):
            raise UserError(
                f"{point.where} has the shape {list(point.inputs.shape)}, and the model takes {list(shape)}."
            )
        if not np.isfinite(point.inputs).all():
            raise UserError(f"{point.where} has a missing or infinite value. Fill it in, or remove that row.")
    return np.stack([point.inputs.reshape(shape) for point in points])


class ArrayTask(Task):
    may_open_inputs = False

    def __init__(
        self, network: nn.Cell, scaling: Mapping[str, Any], labels: Labels | None, positive: int, columns: Sequence[str]
    ) -> None:
        """`scaling` has the `shape` of an input, and the `mean` and `deviation` that standardise it."""
        self.network, self._forward, self._labels = network, Compiled(network), labels
        self._shape, self._positive, self._columns = scaling["shape"], positive, columns
        self._mean, self._deviation = (np.array(scaling[name], np.float32) for name in ("mean", "deviation"))
        self.metric_names = ("accuracy", "loss", "f1") if labels else ("pearson", "spearman", "loss")

    def encode(self, examples: Sequence[Point], *, labels: bool) -> dict[str, Any]:
        columns = {"inputs": (checked_inputs(examples, self._shape) - self._mean) / self._deviation}
        if labels and self._labels:
            columns["targets"] = np.array([self._labels.index(e.target, e.where) for e in examples], np.int32)
        elif labels:
            if broken := [e for e in examples if isinstance(e.target, str) or not np.isfinite(e.target)]:
                raise UserError(f"{broken[0].where}: the target '{broken[0].target}' is no number. Mend that row.")
            columns["targets"] = np.array([[example.target] for example in examples], np.float32)
        return columns

    def class_counts(self, rows: Rows) -> Mapping[str, float] | None:
        return self._labels.counts(rows["targets"]) if self._labels else None

    def collate(self, rows: Rows, chosen: np.ndarray, key: int | None) -> Mapping[str, np.ndarray]:
        arrays = dict(super().collate(rows, chosen, key))
        if key is not None and self.class_weights is not None:
            arrays["weights"] = self.class_weights[arrays["targets"]]
        return arrays

    def infer(self, rows: Rows, batch: Batch) -> Sequence[np.ndarray]:
        return self._forward(batch.arrays["inputs"])[: len(batch.rows)]

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[np.ndarray]) -> Outcomes:
        if self._labels:
            return Outcomes.of_classes(np.stack(outputs), rows["targets"][chosen], self._positive)
        return Outcomes.of_numbers(np.ravel(outputs), rows["targets"][chosen].ravel())

    def predict(self, example: Point, output: np.ndarray) -> dict[str, Any]:
        if self._labels:
            return self._labels.answer(np.exp(metrics.log_softmax(output)).tolist())
        return {"prediction": output.item()}

    def without_parts(self, example: Point) -> tuple[list[dict[str, str]], np.ndarray, dict[str, np.ndarray]]:
        """A column takes values from all over its usual range. A stretch of a larger array takes the mean, or 0."""
        inputs = self.encode([example], labels=False)["inputs"][0]
        has_columns = inputs.ndim == 1 and len(inputs) <= _MOST_COLUMNS
        spellings = example.row.spellings if example.row else {}
        names = [spellings.get(name, name) for name in self._columns] if len(self._columns) == inputs.size else []
        axis, parts, rows = int(np.argmax(inputs.shape)), [], []
        count = len(inputs) if has_columns else min(inputs.shape[axis], _STRETCHES)
        values = _USUAL_VALUES if has_columns and self._mean.ndim else (0,)
        for places in np.array_split(np.arange(inputs.shape[axis]), count):
            span = f"{places[0]}:{places[-1] + 1}" if len(places) > 1 else places[0]
            parts.append({"part": names[places[0]] if names and has_columns else f"x[{':, ' * axis}{span}]"})
            for value in values:
                rows.append(changed := inputs.copy())
                np.moveaxis(changed, axis, 0)[places] = value
        return parts, np.eye(count, dtype=bool).repeat(len(values), 0), {"inputs": np.stack(rows)}

    def review(self, rows: Rows, row: int, example: Point, output: np.ndarray) -> dict[str, Any]:
        target = rows["targets"][row].item()
        truth = self._labels.names[target] if self._labels else target
        return self.predict(example, output) | {"input": example.where, "truth": truth}

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        def example(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
            return {"inputs": rng.standard_normal((size, *self._shape), np.float32)}

        rule = "Give the numbers the `shape` that `file` has, subtract its `mean`, and divide by its `deviation`."
        classes = self._labels and (export_steps.softmax(), export_steps.best_label(self._labels))
        graph = Graph(
            cell=self.network,
            example=example,
            outputs=("outputs",),
            about="It takes standardised numbers, and gives a logit for each label, or one number.",
            preprocessing=(export_steps.step("standardize", rule, file="scaling.json"),),
            postprocessing=classes or (export_steps.number(),),
        )
        return {"network": graph}
