"""The built-in metrics, and functions that compute the usual ones for a task's own `score`.

Each is computed once over all rows, never averaged over batches.
"""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from zoo_core.api.outcomes import MOST_CLASSES, Outcomes, log_softmax, record
from zoo_core.api.parts import Metric
from zoo_core.config.fields import Count

__all__ = ["binary", "classification", "log_softmax", "regression"]


def classification(logits: np.ndarray, truth: np.ndarray, names: Sequence[str], positive: int = 1) -> dict[str, float]:
    """Any of loss, accuracy, f1 and matthews. F1 is that of class `positive` out of two, and the mean over more."""
    metrics = {"loss": Loss(), "accuracy": Accuracy(), "f1": F1(), "matthews": Matthews()}
    return _computed(Outcomes.of_classes(logits, truth, positive), {name: metrics[name] for name in names})


def regression(guesses: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Pearson, Spearman and the mean squared error. A correlation with a constant is undefined, and NaN."""
    metrics = {"pearson": Pearson(), "spearman": Spearman(), "loss": Loss()}
    return _computed(Outcomes.of_numbers(guesses, truth), metrics)


def binary(logits: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """AUC, log loss, average precision and accuracy, from one logit a row. The first is NaN with one class present."""
    metrics = {"auc": Auc(), "loss": Loss(), "average_precision": AveragePrecision(), "accuracy": Accuracy()}
    return _computed(Outcomes.of_binary(logits, truth), metrics)


def _computed(outcomes: Outcomes, metrics: Mapping[str, Metric]) -> dict[str, float]:
    record(outcomes)
    return {name: float(metric.compute(outcomes)) for name, metric in metrics.items()}


class _Score(Metric):
    greater_is_better: ClassVar[bool] = True


class _Error(Metric):
    greater_is_better: ClassVar[bool] = False
    takes: ClassVar[tuple[str, ...]] = ("numbers",)


class Loss(_Error):
    """The mean cross-entropy of classes, or the mean squared error of numbers."""

    takes: ClassVar[tuple[str, ...]] = ("classes", "numbers", "entities", "labels")

    def compute(self, outcomes: Outcomes) -> float:
        if outcomes.losses is None:
            raise ValueError("this task gives no losses")
        count = len(outcomes.losses) if outcomes.loss_counts is None else max(outcomes.loss_counts.sum(), 1)
        return float(np.sum(outcomes.losses) / count)


class Accuracy(_Score):
    """The share of rows whose prediction is exactly right."""

    takes: ClassVar[tuple[str, ...]] = ("classes", "texts", "entities", "labels")

    def compute(self, outcomes: Outcomes) -> float:
        return float(np.mean(outcomes.predicted == outcomes.truth))


class TopKAccuracy(_Score):
    """The share of rows whose class is among the k most likely."""

    k: Count = 5
    """How many classes count."""

    def compute(self, outcomes: Outcomes) -> float:
        logits = _logits(outcomes)
        true_logit = np.take_along_axis(logits, outcomes.truth[:, None].astype(np.int64), axis=1)
        ahead = (logits > true_logit) | (
            (logits == true_logit) & (np.arange(logits.shape[1]) < outcomes.truth[:, None])
        )
        return float(np.mean(ahead.sum(axis=1) < self.k))


class _Counted(_Score):
    takes: ClassVar[tuple[str, ...]] = ("classes", "entities", "labels")


class Precision(_Counted):
    """Of two classes, the positive one's precision; of more, the mean over the classes; of sets, the micro mean."""

    def compute(self, outcomes: Outcomes) -> float:
        true, predicted, right = _counts(outcomes)
        return _over_classes(right / np.maximum(predicted, 1), true + predicted, outcomes.positive)


class Recall(_Counted):
    """Of two classes, the positive one's recall; of more, the mean over the classes; of sets, the micro mean."""

    def compute(self, outcomes: Outcomes) -> float:
        true, predicted, right = _counts(outcomes)
        return _over_classes(right / np.maximum(true, 1), true + predicted, outcomes.positive)


class F1(_Counted):
    """Of two classes, the positive one's F1; of more, the mean over the classes; of sets, the micro mean."""

    def compute(self, outcomes: Outcomes) -> float:
        true, predicted, right = _counts(outcomes)
        return _over_classes(2 * right / np.maximum(true + predicted, 1), true + predicted, outcomes.positive)


class MacroF1(_Counted):
    """The mean of every class's F1, also where there are two."""

    def compute(self, outcomes: Outcomes) -> float:
        true, predicted, right = _counts(outcomes) if outcomes.kind == "classes" else _counts_in_sets(outcomes)
        return _over_classes(2 * right / np.maximum(true + predicted, 1), true + predicted, None)


class Matthews(_Score):
    """Matthews' correlation between the predicted classes and the true ones."""

    def compute(self, outcomes: Outcomes) -> float:
        true, predicted, right = _counts(outcomes)
        square = true.sum() ** 2
        spread = (square - predicted @ predicted) * (square - true @ true)
        return float((right.sum() * true.sum() - true @ predicted) / np.sqrt(spread)) if spread else 0.0


class Auc(_Score):
    """The area under the ROC curve; of more than two classes, the mean of each against the rest."""

    def compute(self, outcomes: Outcomes) -> float:
        from sklearn.metrics import roc_auc_score

        return _mean([roc_auc_score(*each) for each in _rankings(outcomes) if not each[0].all()])


class AveragePrecision(_Score):
    """The area under the curve of precision against recall; of more than two classes, the mean over them."""

    def compute(self, outcomes: Outcomes) -> float:
        from sklearn.metrics import average_precision_score

        return _mean([average_precision_score(*each) for each in _rankings(outcomes)])


class Pearson(_Score):
    """Pearson's correlation between the predicted numbers and the true ones."""

    takes: ClassVar[tuple[str, ...]] = ("numbers",)

    def compute(self, outcomes: Outcomes) -> float:
        return _correlation("pearsonr", outcomes)


class Spearman(Pearson):
    """Spearman's correlation, which is Pearson's of the ranks."""

    def compute(self, outcomes: Outcomes) -> float:
        return _correlation("spearmanr", outcomes)


class Mae(_Error):
    """The mean absolute error, in the data's own units."""

    def compute(self, outcomes: Outcomes) -> float:
        return float(np.mean(np.abs(outcomes.predicted - outcomes.truth)))


class Rmse(_Error):
    """The root of the mean squared error, in the data's own units."""

    def compute(self, outcomes: Outcomes) -> float:
        return float(np.sqrt(np.mean((outcomes.predicted - outcomes.truth) ** 2)))


def _counts(outcomes: Outcomes) -> np.ndarray:
    """For each class, how often it is true, predicted, and predicted rightly.

    scikit-learn takes two seconds to import, and its confusion matrix would have classes² cells.
    """
    if outcomes.kind != "classes":
        return _counts_in_sets(outcomes).sum(axis=1, keepdims=True)
    truth, predicted = outcomes.truth, outcomes.predicted
    size = max(truth.max(), predicted.max(), 1) + 1
    return np.array(
        [np.bincount(side, minlength=size) for side in (truth, predicted, truth[truth == predicted])], float
    )


def _counts_in_sets(outcomes: Outcomes) -> np.ndarray:
    """For each label or type of entity, how often it is true, predicted, and predicted rightly."""
    sides = outcomes.truth, outcomes.predicted, map(frozenset.intersection, outcomes.truth, outcomes.predicted)
    counts = [
        Counter(member[-1] if outcomes.kind == "entities" else member for members in side for member in members)
        for side in sides
    ]
    names = sorted(counts[0].keys() | counts[1].keys())
    return np.array([[count[name] for name in names] for count in counts], float)


def _over_classes(values: np.ndarray, seen: np.ndarray, positive: int | None) -> float:
    if not seen.any():
        return 0.0
    return float(values[seen > 0].mean() if positive is None else values[positive])


def _logits(outcomes: Outcomes) -> np.ndarray:
    if outcomes.logits is None:
        raise ValueError(f"it needs every class's probability, which is kept for up to {MOST_CLASSES:,} classes")
    return outcomes.logits


def _rankings(outcomes: Outcomes) -> list[tuple[np.ndarray, np.ndarray]]:
    """For the positive class, or for each of many, if it has any rows: which those are, and each row's score."""
    logits, positive = _logits(outcomes).astype(np.float64), outcomes.positive
    if positive is None:
        scores = dict(enumerate(log_softmax(logits).T))
    else:  # a probability would round to 1, and make ties
        scores = {positive: logits[:, positive] - logits[:, 1 - positive]}
    return [(outcomes.truth == number, score) for number, score in scores.items() if number in outcomes.truth]


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else np.nan


def _correlation(name: str, outcomes: Outcomes) -> float:
    from scipy import stats

    if not (np.ptp(outcomes.predicted) > 0 and np.ptp(outcomes.truth) > 0):
        return np.nan
    with warnings.catch_warnings(action="ignore"):  # that the predictions are nearly constant
        return float(getattr(stats, name)(outcomes.predicted, outcomes.truth).statistic)
