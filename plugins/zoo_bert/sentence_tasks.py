"""Classification and regression of a text or a pair."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from mindspore import nn

from zoo_bert.batches import Packed
from zoo_bert.labelled_task import LabelledTask
from zoo_bert.losses import CrossEntropy, SquaredError
from zoo_core import Batch, Rows, metrics
from zoo_datasets.text import TextExample
from zoo_models.bert import Bert, BertClassifier

_POSITIVE = ("1", "true", "yes", "pos", "positive")


class Output(NamedTuple):
    values: np.ndarray
    cut: bool


class _SentenceTask(LabelledTask):
    def build_network(self, sizes: Bert) -> nn.Cell:
        return BertClassifier(sizes, len(self.labels) if self.labels else 1)

    def encode(self, examples: Sequence[TextExample], *, labels: bool) -> dict[str, Any]:
        columns = self.encode_texts(examples)[0]
        return columns | {"target": self.targets_of(examples)} if labels else columns

    def targets_of(self, examples: Sequence[TextExample]) -> np.ndarray:
        raise NotImplementedError

    def place_targets(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return packed.by_slot(rows["target"][chosen]), packed.by_slot(np.ones(len(chosen), np.float32))

    def infer(self, rows: Rows, batch: Batch) -> list[Output]:
        values = self.forward(batch.arrays)[batch.places.slots]
        return [Output(each, bool(rows["cut"][row])) for each, row in zip(values, batch.rows, strict=True)]

    def review(self, rows: Rows, row: int, example: TextExample, output: Output) -> dict[str, Any]:
        target, texts = rows["target"][row].item(), " [SEP] ".join(filter(None, example.texts))
        truth = self.labels.names[target] if self.labels else target
        return self.answer(example, output) | {"input": texts or example.where, "truth": truth}


class Classification(_SentenceTask):
    criterion = CrossEntropy

    def targets_of(self, examples: Sequence[TextExample]) -> np.ndarray:
        return np.array([self.labels.index(example.label, example.where) for example in examples], np.int32)

    def score(self, rows: Rows, outputs: Sequence[Output]) -> Mapping[str, float]:
        positive = next((number for number, name in enumerate(self.labels.names) if name.lower() in _POSITIVE), 1)
        return metrics.classification(
            np.stack([o.values for o in outputs]), rows["target"], self.metric_names, positive
        )

    def answer(self, example: TextExample, output: Output) -> dict[str, Any]:
        return self.labels.answer(np.exp(metrics.log_softmax(output.values)).tolist())


class Regression(_SentenceTask):
    criterion = SquaredError

    def targets_of(self, examples: Sequence[TextExample]) -> np.ndarray:
        return np.array([example.label for example in examples], np.float32)

    def score(self, rows: Rows, outputs: Sequence[Output]) -> Mapping[str, float]:
        return metrics.regression(np.array([output.values[0] for output in outputs]), rows["target"])

    def answer(self, example: TextExample, output: Output) -> dict[str, Any]:
        return {"prediction": float(output.values[0])}
