"""What a table's label may be: one of two classes, one of many, or a number."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from mindspore import Tensor, nn, ops
from scipy.special import expit, softmax

from zoo_core import Labels, Outcomes, UserError, export_steps, text_files
from zoo_datasets import Block, EvenSample

_MOST_SAMPLED = 1_000_000
_SKEWED, _MOST_ZEROS = 2, 0.1
_WIDE = 1  # the deviation of the logarithms. Below it, house prices, fares and insurance charges did better without
_LEAST_VARIATION = 0.05  # the deviation over the mean. Below it, the logarithm is nearly a straight line
_MOST_BEYOND = 2  # times the highest label, since an exponential makes much of a row that is unlike any other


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

    def as_columns(self, truth: np.ndarray) -> np.ndarray:
        """The truth as (rows, outputs), for a linear regression."""
        return (truth[:, None] == np.arange(self.outputs) if self.outputs > 1 else truth[:, None]).astype(np.float32)

    def criterion(self) -> nn.Cell:
        """Make the cell that goes from DeepFM's outputs and what `for_training` gives, to each row's loss."""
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
    """Two labels, with one logit for the second. `positive` is the one that precision and recall are about."""

    output_name, about = "logit", "the logit of the second label"
    metric_names = ("auc", "loss", "average_precision", "accuracy")
    labels: Labels

    def __init__(self, labels: Labels, positive: int = 1) -> None:
        self.labels, self._positive = labels, positive

    def criterion(self) -> nn.Cell:
        return LogLoss()

    def outcomes(self, outputs: np.ndarray, truth: np.ndarray) -> Outcomes:
        return replace(Outcomes.of_binary(outputs, truth), positive=self._positive)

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
    shift: float | None = None
    """If it is set, what is standardised is the logarithm of the number plus this."""
    least: float | None = None
    most: float | None = None
    """The bounds of a prediction."""

    @classmethod
    def learn(cls, blocks: Iterable[Block], origin: str, *, logarithmic: bool | None = None) -> Self:
        """Unset, `logarithmic` is chosen by the numbers."""
        numbers, lowest, highest = _sample_and_range(blocks)
        if lowest == highest:
            raise UserError(f"Every row of {origin} has the same label, so there is nothing to learn. Check the data.")
        if logarithmic and lowest < 0:
            raise UserError(f"{origin} has the label {lowest:g}, which has no logarithm. Leave recipe.log_target out.")
        numbers = numbers if np.ptp(numbers) else np.r_[numbers, lowest, highest]
        # A zero then lies just below the smallest numbers, in whatever units they are.
        shift = float(np.quantile(numbers[numbers > 0], 0.05)) if lowest == 0 else 0.0
        if logarithmic is None and lowest >= 0 and _is_skewed(numbers, shift):
            logarithmic = True
        return cls._of(numbers, (lowest, highest), shift, logarithmic)

    @classmethod
    def _of(cls, numbers: np.ndarray, ends: tuple[float, float], shift: float, logarithmic: bool | None) -> Self:
        least = 0.0 if ends[0] >= 0 else None
        if not logarithmic:
            return cls(float(numbers.mean()), float(numbers.std()), least=least)
        logs = np.log(numbers + shift)
        return cls(float(logs.mean()), float(logs.std()), shift, least, _MOST_BEYOND * ends[1])

    @property
    def is_logarithmic(self) -> bool:
        return self.shift is not None

    def widened_for(self, blocks: Iterable[Block], origin: str) -> "Amount":
        """The same scale for further training, with bounds that hold the new labels too."""
        _, lowest, highest = _sample_and_range(blocks)
        if self.shift is None:
            return self if lowest >= 0 else replace(self, least=None)
        if lowest < 0 or lowest + self.shift == 0:
            raise _no_logarithm(origin, lowest)
        return replace(self, most=max(self.most or 0, _MOST_BEYOND * highest))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**text_files.read_json(folder / cls.FILE))

    def save(self, folder: Path) -> None:
        (folder / self.FILE).write_text(json.dumps(asdict(self)), encoding="utf-8")

    def for_training(self, truth: np.ndarray) -> np.ndarray:
        scaled = truth if self.shift is None else np.log(truth + self.shift)
        return ((scaled - self.mean) / self.deviation).astype(np.float32)

    def criterion(self) -> nn.Cell:
        return nn.MSELoss(reduction="none")

    def outcomes(self, outputs: np.ndarray, truth: np.ndarray) -> Outcomes:
        return Outcomes.of_numbers(self._in_units(outputs), truth)

    def answer(self, output: float) -> dict[str, Any]:
        return {"prediction": float(self._in_units(output))}

    def export_steps(self) -> Sequence[dict[str, Any]]:
        if self.least is None:
            return (export_steps.number(self.deviation, self.mean),)
        return (export_steps.amount(self.deviation, self.mean, shift=self.shift, least=self.least, most=self.most),)

    def _in_units(self, outputs: Any) -> Any:
        numbers = outputs * self.deviation + self.mean
        if self.shift is not None:
            with np.errstate(over="ignore"):
                numbers = np.exp(numbers) - self.shift
        return numbers if self.least is None else np.clip(numbers, self.least, self.most)


@dataclass
class BoundedAmount(Amount):
    """An amount that is predicted within the range of the labels. Any logarithm is taken inside the network."""

    least: float = 0.0
    most: float = 0.0
    logarithms: Literal["none", "some", "all"] = "none"
    """Which of an ensemble's designs learn the logarithm."""

    @classmethod
    def _of(cls, numbers: np.ndarray, ends: tuple[float, float], shift: float, logarithmic: bool | None) -> Self:
        amount = cls(float(numbers.mean()), float(numbers.std()), None, *ends)
        if ends[0] < 0 or logarithmic is False or amount.deviation < _LEAST_VARIATION * amount.mean:
            return amount
        return replace(amount, logarithms="all" if logarithmic else "some")

    @property
    def is_logarithmic(self) -> bool:
        return self.logarithms == "all"

    def widened_for(self, blocks: Iterable[Block], origin: str) -> "Amount":
        _, lowest, highest = _sample_and_range(blocks)
        if lowest < 0 and self.logarithms != "none":
            raise _no_logarithm(origin, lowest)
        return replace(self, least=min(self.least, lowest), most=max(self.most, highest))

    def as_columns(self, truth: np.ndarray) -> np.ndarray:
        scaled = np.log1p(100 * truth / self.mean) if self.is_logarithmic else self.for_training(truth)
        return super().as_columns(scaled)

    def for_network(self) -> dict[str, Any]:
        """What `MlpEnsemble.build` takes of it."""
        bounds = ((self.least - self.mean) / self.deviation, (self.most - self.mean) / self.deviation)
        variation = None if self.logarithms == "none" else self.deviation / self.mean
        return {"bounds": bounds, "variation": variation, "long_tail": self.is_logarithmic}


def _no_logarithm(origin: str, label: float) -> UserError:
    return UserError(
        f"{origin} has the label {label:g}, and the earlier run learned logarithms, of which that has none. "
        "Leave --init-from out."
    )


def _sample_and_range(blocks: Iterable[Block]) -> tuple[np.ndarray, float, float]:
    """An even sample of the labels, and the lowest and the highest of all."""
    sample, lowest, highest = EvenSample(_MOST_SAMPLED), np.inf, -np.inf
    for labels in (block.labels for block in blocks if block.labels is not None and len(block)):
        sample.add(labels)
        lowest, highest = min(lowest, float(labels.min())), max(highest, float(labels.max()))
    return sample.values.astype(np.float64).ravel(), lowest, highest


def _is_skewed(numbers: np.ndarray, shift: float) -> bool:
    """Whether the numbers span orders of magnitude, with a long tail that their logarithms lack.

    With many zeros, as among claims, the mean of the logarithms would say little about the amounts.
    """
    if np.mean(numbers == 0) > _MOST_ZEROS:
        return False
    logs = np.log(numbers + shift)
    return bool(_skewness(numbers) > max(_SKEWED, 2 * abs(_skewness(logs))) and logs.std() > _WIDE)


def _skewness(numbers: np.ndarray) -> float:
    return float(np.mean(((numbers - numbers.mean()) / numbers.std()) ** 3))
