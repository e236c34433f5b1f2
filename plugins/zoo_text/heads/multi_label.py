"""Any number of labels for a text or a pair."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from mindspore import Parameter, Tensor, nn

from zoo_core import Labels, Outcomes, Rows, Setup, Splits, export_steps, say
from zoo_datasets import TextExample
from zoo_text import steps
from zoo_text.batches import Packed
from zoo_text.heads.classification import WholeText, activation_config, sigmoid
from zoo_text.heads.head import FEWEST_TO_HOLD_BACK, Output, data_of
from zoo_text.heads.losses import BinaryCrossEntropy, Criterion
from zoo_text.pretrained import MULTI_LABEL, THRESHOLDS

_FEWEST_FOR_OWN_THRESHOLD = 50


class MultiLabel(WholeText):
    """Each label has a probability of its own, and is predicted when that is above its threshold."""

    may_open_inputs = False
    kind: ClassVar[str] = "multi-label"
    has_labels: ClassVar[bool] = True
    about_outputs = "A label's probability is the sigmoid of its logit. Labels above their thresholds are predicted."

    @classmethod
    def learn_labels(cls, setup: Setup, data: Splits) -> Labels:
        train = data.whole_train
        if listed := data_of(setup).all_labels():
            say(f"{len(listed)} labels: {Labels(listed)}.")
            return Labels(listed)
        return data_of(setup).learn_classes((label for example in train for label in example.label), train.origin)

    def build_network(self, setup: Setup) -> nn.Cell:
        network, count = super().build_network(setup), len(self.labels)
        network.thresholds = Parameter(Tensor(np.full(count, 0.5, np.float32)), requires_grad=False)
        # A new head starts by expecting one label in a row, and need not spend its first updates learning that.
        self.start_at(network, -math.log(max(count - 1, 1)))
        return network

    def start_at(self, network: nn.Cell, logit: float) -> None:
        network.classifier.bias.set_data(Tensor(np.full(len(self.labels), logit, np.float32)))

    @property
    def thresholds(self) -> np.ndarray:
        return self.network.thresholds.asnumpy()

    def targets_of(self, examples: Sequence[TextExample]) -> list[np.ndarray]:
        numbers = [{self.labels.index(label, example.where) for label in example.label} for example in examples]
        return [np.array(sorted(found), np.int32) for found in numbers]

    def targets_by_slot(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> np.ndarray:
        targets = np.zeros((packed.arrays["starts"].size, len(self.labels)), np.float32)
        targets[packed.slots] = self._marked(rows, chosen)
        return targets

    def criterion(self) -> Criterion:
        return BinaryCrossEntropy(pools=self.several)

    def held_back(self, rows: Rows) -> np.ndarray:
        if len(rows) >= FEWEST_TO_HOLD_BACK:
            return self.tenth_of(rows, "the thresholds and the temperature" if self.calibrated else "the thresholds")
        say(f"With fewer than {FEWEST_TO_HOLD_BACK} training rows, every label keeps the threshold 0.5.", once=True)
        return super().held_back(rows)

    def calibrate(self, rows: Rows, held_back: np.ndarray) -> None:
        super().calibrate(rows, held_back)
        logits = [output.value for batch in self.batches_of(rows, held_back) for output in self.infer(rows, batch)]
        best = best_thresholds(sigmoid(np.stack(logits)), self._marked(rows, held_back))
        self.network.thresholds.set_data(Tensor(best.astype(np.float32)))

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[Output]) -> Outcomes:
        logits, thresholds = np.stack([output.value for output in outputs]), self.thresholds
        predicted = [
            frozenset(np.flatnonzero(probabilities > thresholds).tolist()) for probabilities in sigmoid(logits)
        ]
        found = Outcomes.of_objects("labels", predicted, [frozenset(rows["target"][row].tolist()) for row in chosen])
        losses = np.logaddexp(0, logits) - logits * self._marked(rows, chosen)
        return replace(found, losses=losses.mean(axis=1, dtype=np.float64))

    def answer(self, example: TextExample, value: np.ndarray) -> dict[str, Any]:
        probabilities = sigmoid(value)
        return {
            "prediction": [self.labels.values[number] for number in np.flatnonzero(probabilities > self.thresholds)],
            "probabilities": dict(zip(self.labels.names, probabilities.tolist(), strict=True)),
        }

    def answer_steps(self) -> list[steps.Step]:
        rule = "The prediction lists the `labels` whose probability is above its threshold, and not just equal to it."
        labels = {"labels": list(self.labels.values), "names": list(self.labels.names)}
        above = export_steps.step("labels_above", rule, **labels, thresholds=self.thresholds.tolist())
        return [export_steps.mean_of_rows(), export_steps.sigmoid(), above]

    def shown_target(self, target: np.ndarray) -> list[str]:
        return [self.labels.names[number] for number in target]

    def review(self, rows: Rows, row: int, example: TextExample, output: Output) -> dict[str, Any]:
        case = super().review(rows, row, example, output)
        case["prediction"] = self.shown_target(np.flatnonzero(sigmoid(output.value) > self.thresholds))
        return case | ({} if row else {"thresholds": self.thresholds.tolist()})

    def exported_config(self) -> dict[str, Any]:
        stated = {"problem_type": MULTI_LABEL, "zoo": {THRESHOLDS: self.thresholds.tolist()}}
        return super().exported_config() | stated | activation_config("Sigmoid")

    def _marked(self, rows: Rows, chosen: np.ndarray) -> np.ndarray:
        marked = np.zeros((len(chosen), len(self.labels)), bool)
        for marks, row in zip(marked, chosen, strict=True):
            marks[rows["target"][row]] = True
        return marked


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
