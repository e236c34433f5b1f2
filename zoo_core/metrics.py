"""The built-in metrics, and functions that compute the usual ones for a task's own `score`.

Each is computed once over all rows, never averaged over batches.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from zoo_core.api.outcomes import MOST_CLASSES, Outcomes, log_softmax, record, references_in
from zoo_core.api.parts import Metric
from zoo_core.config.fields import Count
from zoo_core.text_metrics import text_scores

__all__ = ["binary", "classification", "log_softmax", "regression", "search", "text_scores"]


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


def search(ranks: Sequence[Sequence[float] | np.ndarray]) -> dict[str, float]:
    """MRR, accuracy, recall at 1 and 10, and nDCG at 10, from the ranks of each query's matches, as in `Outcomes`."""
    metrics = {"mrr": Mrr(), "accuracy": Accuracy(), "recall_at_1": RecallAtK(k=1), "recall_at_10": RecallAtK()}
    return _computed(Outcomes.of_ranks(ranks), metrics | {"ndcg_at_10": NdcgAtK()})


def _computed(outcomes: Outcomes, metrics: Mapping[str, Metric]) -> dict[str, float]:
    record(outcomes)
    return {name: float(metric.compute(outcomes)) for name, metric in metrics.items()}


# These are not scikit-learn's, which checks its inputs for milliseconds at each call: an interval takes a thousand.


class _Score(Metric):
    greater_is_better: ClassVar[bool] = True


class _Error(Metric):
    greater_is_better: ClassVar[bool] = False
    takes: ClassVar[tuple[str, ...]] = ("numbers",)


class Loss(_Error):
    """The mean cross-entropy of classes, or the mean squared error of numbers."""

    takes: ClassVar[tuple[str, ...]] = ("classes", "numbers", "texts", "entities", "labels")

    def compute(self, outcomes: Outcomes) -> float:
        return outcomes.mean_loss


class Accuracy(_Score):
    """The share of rows whose prediction is exactly right, or of queries whose first document is a match."""

    takes: ClassVar[tuple[str, ...]] = ("classes", "texts", "entities", "labels", "ranks")

    def compute(self, outcomes: Outcomes) -> float:
        if outcomes.kind == "ranks":
            return float(np.mean(outcomes.predicted[:, 0] == 1))
        if outcomes.kind == "texts":
            pairs = zip(outcomes.predicted, map(references_in, outcomes.truth), strict=True)
            return float(np.mean([text in references for text, references in pairs]))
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
        areas = []
        for true, false in _rankings(outcomes):
            if false[-1]:
                areas.append(np.diff(false) @ (true[1:] + true[:-1]) / (2 * true[-1] * false[-1]))
        return _mean(areas)


class AveragePrecision(_Score):
    """The area under the curve of precision against recall; of more than two classes, the mean over them."""

    def compute(self, outcomes: Outcomes) -> float:
        return _mean(
            [np.diff(true) @ (true[1:] / (true + false)[1:]) / true[-1] for true, false in _rankings(outcomes)]
        )


class _RankScore(_Score):
    takes: ClassVar[tuple[str, ...]] = ("ranks",)


class Mrr(_RankScore):
    """The mean over the queries of 1 over the rank of the first match."""

    def compute(self, outcomes: Outcomes) -> float:
        return float(np.mean(1 / outcomes.predicted[:, 0]))


class RecallAtK(_RankScore):
    """The mean over the queries of the share of their matches that are among the first k documents."""

    k: Count = 10
    """How many documents count."""

    def compute(self, outcomes: Outcomes) -> float:
        return float(np.mean((outcomes.predicted <= self.k).sum(axis=1) / outcomes.truth))


class NdcgAtK(RecallAtK):
    """The normalised discounted cumulative gain of the first k documents, where each match has a gain of 1."""

    def compute(self, outcomes: Outcomes) -> float:
        ranks = outcomes.predicted
        best = np.cumsum(1 / np.log2(np.arange(ranks.shape[1]) + 2))[np.minimum(outcomes.truth, self.k) - 1]
        return float(np.mean(((ranks <= self.k) / np.log2(ranks + 1)).sum(axis=1) / best))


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
    """A share of nothing counts as 0. A mean is over the classes that are true or predicted somewhere."""
    if outcomes.kind == "classes":
        truth, predicted = outcomes.truth.astype(np.int64, copy=False), outcomes.predicted.astype(np.int64, copy=False)
        classes = max(truth.max(), predicted.max(), 1) + 1
        counts = np.array(
            [np.bincount(side, minlength=classes) for side in (truth, predicted, truth[truth == predicted])]
        )
        counts = counts[:, counts.any(axis=0) if average or outcomes.positive is None else [outcomes.positive]]
    else:
        counts = _counted_members(outcomes, by_class=bool(average))
    true, guessed, right = counts
    shares = np.array([right, right, 2 * right]) / np.maximum([guessed, true, true + guessed], 1)
    return shares.mean(axis=1).tolist() if shares.size else [0.0, 0.0, 0.0]


def _counted_members(outcomes: Outcomes, *, by_class: bool) -> np.ndarray:
    """How many entities or labels are true, predicted, and both: in a column for each class, or in one for all."""
    sides = outcomes.truth, outcomes.predicted, outcomes.truth & outcomes.predicted
    if not by_class:
        return np.array([[sum(map(len, side))] for side in sides])
    is_entity = outcomes.kind == "entities"
    counts = [Counter(member[-1] if is_entity else member for row in side for member in row) for side in sides]
    classes = sorted(counts[0].keys() | counts[1].keys(), key=str)
    return np.array([[count[name] for name in classes] for count in counts])


def _logits(outcomes: Outcomes) -> np.ndarray:
    if outcomes.logits is None:
        raise ValueError(f"it needs every class's probability, which is kept for up to {MOST_CLASSES:,} classes")
    return outcomes.logits


def _rankings(outcomes: Outcomes) -> list[tuple[np.ndarray, np.ndarray]]:
    """For the positive class, or for each of many, if it has any rows: how many true and how many false rows
    reach each score, from the highest down, after a first 0.
    """
    logits, positive = _logits(outcomes).astype(np.float64), outcomes.positive
    if positive is None:
        scores = dict(enumerate(log_softmax(logits).T))
    else:  # a probability would round to 1, and make ties
        scores = {positive: logits[:, positive] - logits[:, 1 - positive]}
    if np.isnan(logits).any():
        return []
    return [_reached(outcomes.truth == number, score) for number, score in scores.items() if number in outcomes.truth]


def _reached(is_true: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(-scores)
    ranked = scores[order]
    ends = np.concatenate([[0], np.flatnonzero(ranked[1:] != ranked[:-1]) + 1, [len(ranked)]])
    true = np.concatenate([[0.0], np.cumsum(is_true[order])])[ends]
    return true, ends - true


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else np.nan


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.corrcoef(one, other)[0, 1]) if np.ptp(one) > 0 and np.ptp(other) > 0 else np.nan
