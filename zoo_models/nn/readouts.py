"""What the outputs of a head mean, whatever its network reads: one class, several labels, or a number."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mindspore import Parameter, Tensor, nn

from zoo_core import Labels, Outcomes, Rows, export_steps, generator, metrics, say, text_files
from zoo_models.nn.criteria import BinaryCrossEntropy, Criterion, CrossEntropy, SquaredError
from zoo_models.nn.heads import fit_linear_head, fit_logistic_head, fit_logistic_outputs

Scale = tuple[float, float]
"""The mean and the deviation of the training targets."""
Step = dict[str, Any]
_FEWEST_FOR_OWN_THRESHOLD, _MOST_HELD_BACK = 50, 2000


class Readout:
    """The targets, the loss, the scores and the answers of a head that answers once for each input.

    A task keeps what `encode` gives in the column `target` of its rows.
    """

    FEWEST_TO_HOLD_BACK: ClassVar[int] = 100
    """Of fewer rows than this, a tenth is too few to fit anything on."""
    kind: ClassVar[str]
    """Its name in `data.task`."""
    about: str
    """What the network gives, for an export's description."""

    def encode(self, examples: Sequence[Any]) -> Any:
        """Returns the target of each example, from its `label` and its `where`."""
        raise NotImplementedError

    def wanted(self, rows: Rows, chosen: np.ndarray) -> np.ndarray:
        """Returns the targets of some rows as the criterion takes them."""
        return rows["target"][chosen]

    def criterion(self, *, pools: bool = False) -> Criterion:
        """Makes the cell that computes the loss."""
        raise NotImplementedError

    def fit(self, layer: nn.Cell, features: np.ndarray, wanted: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Sets a dense layer to the linear model of what is `wanted` on the layer's inputs. `weights` are the rows'."""
        raise NotImplementedError

    def decode(self, output: np.ndarray) -> Any:
        """Turns one row of the network's outputs into the value that the methods below take."""
        return output

    def outcomes(self, rows: Rows, chosen: np.ndarray, values: Sequence[Any]) -> Outcomes:
        """Sets the values of the rows `chosen` beside their truth."""
        raise NotImplementedError

    def answer(self, value: Any) -> dict[str, Any]:
        """Returns the JSON object of a prediction."""
        raise NotImplementedError

    def shown(self, target: np.ndarray) -> Any:
        """Returns a target as the report shows it."""
        return target.item()

    def review(self, rows: Rows, row: int, value: Any) -> dict[str, Any]:
        """Returns a scored row for the report, less its input."""
        return self.answer(value) | {"truth": self.shown(rows["target"][row])}

    def steps(self) -> list[Step]:
        """Returns the `export_steps` from the network's outputs to the answer."""
        raise NotImplementedError

    def config(self) -> dict[str, Any]:
        """Returns the fields that describe the head in Hugging Face's config.json."""
        raise NotImplementedError

    @staticmethod
    def tenth_of(rows: Rows, purpose: str) -> np.ndarray:
        """Chooses rows for `Task.held_back`, the same for every seed, and tells the user their `purpose`."""
        count = min(len(rows) // 10, _MOST_HELD_BACK)
        say(f"{count:,} training rows are held back to fit {purpose} on.", once=True)
        return np.sort(generator("held back").permutation(len(rows))[:count])


class OneClass(Readout):
    """A logit for each class. Of two classes, precision and recall are about the `positive` one."""

    kind: ClassVar[str] = "classification"
    about = "There is a logit for each label."

    def __init__(self, labels: Labels, positive: int = 1, smoothing: float = 0.0) -> None:
        self.labels, self._positive, self._smoothing = labels, positive, smoothing

    def encode(self, examples: Sequence[Any]) -> np.ndarray:
        return np.array([self.labels.index(example.label, example.where) for example in examples], np.int32)

    def criterion(self, *, pools: bool = False) -> Criterion:
        return CrossEntropy(pools=pools, smoothing=self._smoothing)

    def fit(self, layer: nn.Cell, features: np.ndarray, wanted: np.ndarray, weights: np.ndarray | None = None) -> None:
        if len(np.unique(wanted)) > 1:
            fit_logistic_head(layer, features, wanted, weights)

    def outcomes(self, rows: Rows, chosen: np.ndarray, values: Sequence[np.ndarray]) -> Outcomes:
        return Outcomes.of_classes(np.stack(values), rows["target"][chosen], self._positive)

    def answer(self, value: np.ndarray) -> dict[str, Any]:
        return self.labels.answer(np.exp(metrics.log_softmax(value)).tolist())

    def shown(self, target: np.ndarray) -> str:
        return self.labels.names[target]

    def steps(self) -> list[Step]:
        return [export_steps.softmax(), export_steps.best_label(self.labels)]

    def config(self) -> dict[str, Any]:
        return _named_outputs(self.labels)


class SeveralLabels(Readout):
    """Each label has a probability of its own, and is predicted when that is above its threshold.

    It gives the network the parameter `thresholds`, so that checkpoints hold them.
    """

    THRESHOLDS: ClassVar[str] = "thresholds"
    """The path of that parameter, and its key under `zoo` in config.json."""
    PROBLEM_TYPE: ClassVar[str] = "multi_label_classification"
    """What transformers calls this task."""
    kind: ClassVar[str] = "multi-label"
    about = "A label's probability is the sigmoid of its logit. Labels above their thresholds are predicted."

    def __init__(self, labels: Labels, network: nn.Cell) -> None:
        self.labels, self._network = labels, network
        network.thresholds = Parameter(Tensor(np.full(len(labels), 0.5, np.float32)), requires_grad=False)

    @property
    def thresholds(self) -> np.ndarray:
        """The threshold of each label."""
        return self._network.thresholds.asnumpy()

    @property
    def start_logit(self) -> float:
        """A new head that starts here expects one label in a row, and need not spend updates on learning that."""
        return -math.log(max(len(self.labels) - 1, 1))

    def encode(self, examples: Sequence[Any]) -> list[np.ndarray]:
        numbers = [{self.labels.index(label, example.where) for label in example.label} for example in examples]
        return [np.array(sorted(found), np.int32) for found in numbers]

    def wanted(self, rows: Rows, chosen: np.ndarray) -> np.ndarray:
        marked = np.zeros((len(chosen), len(self.labels)), np.float32)
        for marks, row in zip(marked, chosen, strict=True):
            marks[rows["target"][row]] = 1
        return marked

    def criterion(self, *, pools: bool = False) -> Criterion:
        return BinaryCrossEntropy(pools=pools)

    def fit(self, layer: nn.Cell, features: np.ndarray, wanted: np.ndarray, weights: np.ndarray | None = None) -> None:
        fit_logistic_outputs(layer, features, wanted)

    def held_back(self, rows: Rows, purpose: str = "the thresholds") -> np.ndarray:
        """Chooses the rows that `fit_thresholds` needs."""
        if len(rows) >= self.FEWEST_TO_HOLD_BACK:
            return self.tenth_of(rows, purpose)
        say(
            f"With fewer than {self.FEWEST_TO_HOLD_BACK} training rows, every label keeps the threshold 0.5.", once=True
        )
        return np.empty(0, np.int64)

    def fit_thresholds(self, rows: Rows, chosen: np.ndarray, values: Sequence[np.ndarray]) -> None:
        """Sets the thresholds with the best micro F1 on the rows `chosen`."""
        best = best_thresholds(_sigmoid(np.stack(values)), self.wanted(rows, chosen) > 0)
        self._network.thresholds.set_data(Tensor(best.astype(np.float32)))

    def outcomes(self, rows: Rows, chosen: np.ndarray, values: Sequence[np.ndarray]) -> Outcomes:
        logits = np.stack(values)
        predicted = [frozenset(np.flatnonzero(marks).tolist()) for marks in _sigmoid(logits) > self.thresholds]
        found = Outcomes.of_objects("labels", predicted, [frozenset(rows["target"][row].tolist()) for row in chosen])
        losses = np.logaddexp(0, logits) - logits * self.wanted(rows, chosen)
        return replace(found, losses=losses.mean(axis=1, dtype=np.float64))

    def answer(self, value: np.ndarray) -> dict[str, Any]:
        probabilities = _sigmoid(value)
        return {
            "prediction": [self.labels.values[number] for number in np.flatnonzero(probabilities > self.thresholds)],
            "probabilities": dict(zip(self.labels.names, probabilities.tolist(), strict=True)),
        }

    def shown(self, target: np.ndarray) -> list[str]:
        return [self.labels.names[number] for number in target]

    def review(self, rows: Rows, row: int, value: np.ndarray) -> dict[str, Any]:
        case = super().review(rows, row, value)
        case["prediction"] = self.shown(np.flatnonzero(_sigmoid(value) > self.thresholds))
        return case | ({} if row else {"thresholds": self.thresholds.tolist()})

    def steps(self) -> list[Step]:
        rule = "The prediction lists the `labels` whose probability is above its threshold, and not just equal to it."
        labels = {"labels": list(self.labels.values), "names": list(self.labels.names)}
        above = export_steps.step("labels_above", rule, **labels, thresholds=self.thresholds.tolist())
        return [export_steps.sigmoid(), above]

    def config(self) -> dict[str, Any]:
        stated = {"problem_type": self.PROBLEM_TYPE, "zoo": {self.THRESHOLDS: self.thresholds.tolist()}}
        return _named_outputs(self.labels) | stated


class OneNumber(Readout):
    """The last layer learns numbers that are standardised by `scale`, so that their size does not matter.

    `in_units` says that the network itself turns them back into the data's units. With `sigmoid` the number is a score
    from 0 to 1, as some rerankers give.
    """

    FILE: ClassVar[str] = "target_scale.json"
    """Among a run's assets, what holds the scale."""
    kind: ClassVar[str] = "regression"

    def __init__(self, scale: Scale | None, *, in_units: bool = False, sigmoid: bool = False) -> None:
        self.scale, self.sigmoid = scale, sigmoid
        self._plus, self._times = scale if scale and not in_units else (0.0, 1.0)
        self._deviation = scale[1] if scale and in_units else 1.0
        self.about = "The score is the sigmoid of the one logit." if sigmoid else "It gives one number."

    @classmethod
    def save_scale(cls, targets: Iterable[float], assets: Path) -> None:
        """Stores the mean and the deviation of the training targets."""
        numbers = np.fromiter(targets, np.float64)
        scale = {"mean": numbers.mean(), "deviation": numbers.std() or 1.0}
        (assets / cls.FILE).write_text(json.dumps(scale), encoding="utf-8")

    @staticmethod
    def read_scale(file: Path | None) -> Scale | None:
        """Reads a stored scale. A run without the file, such as an imported one, does not scale its targets."""
        found = text_files.read_json(file) if file and file.is_file() else None
        return found and (float(found["mean"]), float(found["deviation"]))

    @staticmethod
    def rescaled(weights: Mapping[str, np.ndarray], factor: float, shift: float) -> dict[str, np.ndarray]:
        """Changes the weights so that the outputs of their `classifier` are multiplied and then shifted."""
        weight, bias = (weights[f"classifier.{name}"].astype(np.float64) * factor for name in ("weight", "bias"))
        changed = {"classifier.weight": weight.astype(np.float32), "classifier.bias": (bias + shift).astype(np.float32)}
        return {**weights, **changed}

    def encode(self, examples: Sequence[Any]) -> np.ndarray:
        return np.array([example.label for example in examples], np.float32)

    def wanted(self, rows: Rows, chosen: np.ndarray) -> np.ndarray:
        return ((rows["target"][chosen] - self._plus) / self._times).astype(np.float32)

    def criterion(self, *, pools: bool = False) -> Criterion:
        return SquaredError(self._deviation, sigmoid=self.sigmoid, pools=pools)

    def fit(self, layer: nn.Cell, features: np.ndarray, wanted: np.ndarray, weights: np.ndarray | None = None) -> None:
        fit_linear_head(layer, features, wanted)

    def decode(self, output: np.ndarray) -> float:
        (number,) = output
        return float(_sigmoid(number) if self.sigmoid else number) * self._times + self._plus

    def outcomes(self, rows: Rows, chosen: np.ndarray, values: Sequence[float]) -> Outcomes:
        return Outcomes.of_numbers(np.array(values), rows["target"][chosen])

    def answer(self, value: float) -> dict[str, Any]:
        return {"prediction": value}

    def steps(self) -> list[Step]:
        return [*([export_steps.sigmoid()] if self.sigmoid else []), export_steps.number(self._times, self._plus)]

    def config(self) -> dict[str, Any]:
        # transformers' pipelines put one output through a sigmoid, unless it is called a regression.
        return {"id2label": {0: "LABEL_0"}} | ({} if self.sigmoid else {"problem_type": "regression"})


def _sigmoid(logits: Any) -> Any:
    return np.exp(-np.logaddexp(0, -np.float64(logits)))


def _named_outputs(labels: Labels) -> dict[str, Any]:
    by_id = dict(enumerate(labels.names))
    return {"id2label": by_id, "label2id": {name: number for number, name in by_id.items()}}


def best_thresholds(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Choose the thresholds with the best micro F1. All labels share one, apart from those with many rows."""
    if not truth.any():
        return np.full(truth.shape[1], 0.5)
    cuts, right, predicted = _cuts(probabilities.ravel(), truth.ravel())
    scores = 2 * right / (predicted + truth.sum())
    thresholds = np.full(truth.shape[1], cuts[scores.argmax()])
    for label in np.flatnonzero(truth.sum(axis=0) >= _FEWEST_FOR_OWN_THRESHOLD):
        cuts, right, predicted = _cuts(probabilities[:, label], truth[:, label])
        thresholds[label] = cuts[(2 * right - scores.max() * predicted).argmax()]  # what raises the overall F1 most
    return thresholds


def _cuts(probabilities: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each threshold halfway between two different probabilities, with how many above it are right, and how many."""
    order = np.argsort(-probabilities, kind="stable")
    ranked = np.append(probabilities[order], 0.0)
    last = np.flatnonzero(np.diff(ranked) < 0) if ranked[0] > 0 else np.array([len(order) - 1])
    return (ranked[last] + ranked[last + 1]) / 2, np.cumsum(truth[order])[last], last + 1
