"""What DeepFM can predict: one of two classes, one of many, or a number."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mindspore import Tensor, nn, ops
from scipy.special import expit, softmax

from zoo_core import Labels, Outcomes, UserError, export_steps, text_files
from zoo_datasets import Block


class Target:
    """A target says what the network's outputs mean, and how they are trained, scored and reported."""

    metric_names: Sequence[str]
    output_name: str
    about: str
    """What the network gives, for an export's description."""
    labels: Labels | None = None
    outputs: int = 1

    def encode(self, block: Block) -> np.ndarray:
        """The truth of each row: the number of its class, or its amount."""
        assert block.labels is not None
        if self.labels is None or block.labels.dtype != object:
            return block.labels
        first_rows = {label: row for row, label in reversed(list(enumerate(block.labels)))}
        known = {
            label: self.labels.index(label, block.place_of(row))
            for label, row in sorted(first_rows.items(), key=lambda item: item[1])
        }
        return np.fromiter(map(known.__getitem__, block.labels), np.int32, len(block))

    def for_training(self, truth: np.ndarray) -> np.ndarray:
        return truth.astype(np.float32)

    def criterion(self) -> nn.Cell:
        """Make the cell that goes from the outputs and what `for_training` gives, to each row's loss."""
        raise NotImplementedError

    def outcomes(self, outputs: np.ndarray, truth: np.ndarray) -> Outcomes:
        raise NotImplementedError

    def answer(self, output: Any) -> dict[str, Any]:
        raise NotImplementedError

    def export_steps(self) -> Sequence[dict[str, Any]]:
        raise NotImplementedError


class LogLoss(nn.Cell):
    def construct(self, logits: Tensor, targets: Tensor) -> Tensor:
        return ops.binary_cross_entropy_with_logits(logits, targets, reduction="none")


class TwoClasses(Target):
    output_name, about = "logit", "the logit of the second label"
    metric_names = ("auc", "loss", "average_precision", "accuracy")
    labels: Labels

    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    def criterion(self) -> nn.Cell:
        return LogLoss()

    def outcomes(self, outputs: np.ndarray, truth: np.ndarray) -> Outcomes:
        return Outcomes.of_binary(outputs, truth)

    def answer(self, output: float) -> dict[str, Any]:
        return self.labels.answer([expit(-output), expit(output)])

    def export_steps(self) -> Sequence[dict[str, Any]]:
        return export_steps.sigmoid(), export_steps.two_classes(), export_steps.best_label(self.labels)


class ManyClasses(Target):
    output_name, about = "logits", "a logit for each label"
    metric_names = ("accuracy", "f1", "loss")
    labels: Labels

    def __init__(self, labels: Labels) -> None:
        self.labels, self.outputs = labels, len(labels)

    def for_training(self, truth: np.ndarray) -> np.ndarray:
        return truth

    def criterion(self) -> nn.Cell:
        return nn.CrossEntropyLoss(reduction="none")

    def outcomes(self, outputs: np.ndarray, truth: np.ndarray) -> Outcomes:
        return Outcomes.of_classes(outputs, truth)

    def answer(self, output: np.ndarray) -> dict[str, Any]:
        return self.labels.answer(softmax(output).tolist())

    def export_steps(self) -> Sequence[dict[str, Any]]:
        return export_steps.softmax(), export_steps.best_label(self.labels)


@dataclass
class Amount(Target):
    """A number to predict. It is learned standardised, so that one rate suits prices and probabilities alike."""

    FILE: ClassVar[str] = "target.json"
    output_name, about = "number", "the standardised number"
    metric_names = ("rmse", "mae", "pearson", "spearman", "loss")

    mean: float
    deviation: float

    @classmethod
    def learn(cls, blocks: Iterable[Block], origin: str) -> "Amount":
        count, first, sums = 0, None, np.zeros(2)
        for block in blocks:
            assert block.labels is not None
            first = block.labels[0] if first is None else first
            shifted = block.labels - first  # or a small spread around a large mean would be lost in rounding
            count, sums = count + len(block), sums + np.array([shifted.sum(), shifted @ shifted])
        if not sums[1]:
            raise UserError(f"Every row of {origin} has the same label, so there is nothing to learn. Check the data.")
        mean, mean_square = sums / count
        return cls(float(first + mean), float(np.sqrt(mean_square - mean**2)))

    @classmethod
    def load(cls, folder: Path) -> "Amount":
        return cls(**text_files.read_json(folder / cls.FILE))

    def save(self, folder: Path) -> None:
        (folder / self.FILE).write_text(json.dumps(asdict(self)), encoding="utf-8")

    def for_training(self, truth: np.ndarray) -> np.ndarray:
        return ((truth - self.mean) / self.deviation).astype(np.float32)

    def criterion(self) -> nn.Cell:
        return nn.MSELoss(reduction="none")

    def outcomes(self, outputs: np.ndarray, truth: np.ndarray) -> Outcomes:
        return Outcomes.of_numbers(outputs * self.deviation + self.mean, truth)

    def answer(self, output: float) -> dict[str, Any]:
        return {"prediction": float(output * self.deviation + self.mean)}

    def export_steps(self) -> Sequence[dict[str, Any]]:
        return (export_steps.number(self.deviation, self.mean),)
