"""The built-in metrics, and functions that compute the usual ones for a task's own `score`.

Each is computed once over all rows, never averaged over batches.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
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
        wins_ties = np.arange(logits.shape[1]) < outcomes.truth[:, None]  # the earlier class, as in a prediction
        ahead = np.where(wins_ties, logits >= true_logit, logits > true_logit)
        return float(np.mean(ahead.sum(axis=1) < self.k))


class _Counted(_Score):
    takes: ClassVar[tuple[str, ...]] = ("classes", "entities", "labels")


class Precision(_Counted):
    """Of two classes, the positive one's precision; of more, the mean over the classes; of sets, the micro mean."""

    def compute(self, outcomes: Outcomes) -> float:
        return _precision_recall_f1(outcomes)[0]


class Recall(_Counted):
    """Of two classes, the positive one's recall; of more, the mean over the classes; of sets, the micro mean."""

    def compute(self, outcomes: Outcomes) -> float:
        return _precision_recall_f1(outcomes)[1]


class F1(_Counted):
    """Of two classes, the positive one's F1; of more, the mean over the classes; of sets, the micro mean."""

    def compute(self, outcomes: Outcomes) -> float:
        return _precision_recall_f1(outcomes)[2]


class MacroF1(_Counted):
    """The mean of every class's F1, also where there are two."""

    def compute(self, outcomes: Outcomes) -> float:
        return _precision_recall_f1(outcomes, "macro")[2]


class Matthews(_Score):
    """Matthews' correlation between the predicted classes and the true ones."""

    def compute(self, outcomes: Outcomes) -> float:
        # scikit-learn's would build a confusion matrix, which has classes² cells.
        rows, classes = len(outcomes.truth), max(outcomes.truth.max(), outcomes.predicted.max()) + 1
        true, predicted = (np.bincount(side, minlength=classes) / rows for side in (outcomes.truth, outcomes.predicted))
        spread = (1 - predicted @ predicted) * (1 - true @ true)
        return float((Accuracy().compute(outcomes) - true @ predicted) / np.sqrt(spread)) if spread else 0.0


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
        return _correlation(outcomes.predicted, outcomes.truth)


class Spearman(Pearson):
    """Spearman's correlation, which is Pearson's of the ranks."""

    def compute(self, outcomes: Outcomes) -> float:
        from scipy.stats import rankdata

        return _correlation(rankdata(outcomes.predicted), rankdata(outcomes.truth))


class Mae(_Error):
    """The mean absolute error, in the data's own units."""

    def compute(self, outcomes: Outcomes) -> float:
        return float(np.mean(np.abs(outcomes.predicted - outcomes.truth)))


class Rmse(_Error):
    """The root of the mean squared error, in the data's own units."""

    def compute(self, outcomes: Outcomes) -> float:
        return float(np.sqrt(np.mean((outcomes.predicted - outcomes.truth) ** 2)))


def _precision_recall_f1(outcomes: Outcomes, average: str = "") -> list[float]:
    from sklearn.metrics import precision_recall_fscore_support

    if outcomes.kind == "classes":
        pairs = np.column_stack([outcomes.truth, outcomes.predicted])
        labels = None if average or outcomes.positive is None else [outcomes.positive]
    else:
        pairs, average = np.array(list(_paired_members(outcomes))), average or "micro"
        labels = np.unique(pairs[pairs != ""]).tolist() if len(pairs) else None
    if not len(pairs):
        return [0.0, 0.0, 0.0]
    with warnings.catch_warnings(action="ignore"):  # that a class is never predicted, or that there are many
        return list(
            map(float, precision_recall_fscore_support(*pairs.T, labels=labels, average=average or "macro")[:3])
        )


def _paired_members(outcomes: Outcomes) -> Iterator[tuple[str, str]]:
    """The true and the predicted class of each entity or label. It is empty on a side that lacks the member."""
    for truth, predicted in zip(outcomes.truth, outcomes.predicted, strict=True):
        for member in truth | predicted:
            name = f"class {member[-1] if outcomes.kind == 'entities' else member}"
            yield name if member in truth else "", name if member in predicted else ""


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


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.corrcoef(one, other)[0, 1]) if np.ptp(one) > 0 and np.ptp(other) > 0 else np.nan
