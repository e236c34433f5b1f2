"""Metrics under their standard names. Each is computed once over all rows, never averaged over batches."""

import warnings
from collections.abc import Sequence

import numpy as np

__all__ = ["binary", "classification", "log_softmax", "regression"]

LOWER_IS_BETTER = ("loss", "perplexity")


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = np.asarray(logits, np.float64) - np.max(logits, axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def classification(logits: np.ndarray, truth: np.ndarray, names: Sequence[str], positive: int = 1) -> dict[str, float]:
    """Any of loss, accuracy, f1 and matthews. F1 is that of class `positive` out of two, and the mean over more."""
    guesses = logits.argmax(axis=-1)
    scores = {
        "loss": -log_softmax(logits)[np.arange(len(truth)), truth].mean(),
        "accuracy": (guesses == truth).mean(),
    }
    if {"f1", "matthews"} & set(names):
        from sklearn.metrics import f1_score, matthews_corrcoef

        classes = [positive] if logits.shape[-1] == 2 else None
        with warnings.catch_warnings(action="ignore"):  # that only one class was seen
            scores["f1"] = f1_score(truth, guesses, labels=classes, average="macro", zero_division=0)
            scores["matthews"] = matthews_corrcoef(truth, guesses)
    return {name: float(scores[name]) for name in names}


def regression(guesses: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Pearson, Spearman and the mean squared error. A correlation with a constant is undefined, and NaN."""
    from scipy.stats import pearsonr, spearmanr

    guesses, truth = np.asarray(guesses, np.float64), np.asarray(truth, np.float64)
    defined = np.ptp(guesses) > 0 and np.ptp(truth) > 0
    with warnings.catch_warnings(action="ignore"):  # that the guesses are nearly constant
        return {
            "pearson": float(pearsonr(guesses, truth).statistic) if defined else np.nan,
            "spearman": float(spearmanr(guesses, truth).statistic) if defined else np.nan,
            "loss": float(np.mean((guesses - truth) ** 2)),
        }


def binary(logits: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """AUC, log loss, average precision and accuracy, from one logit a row. The first is NaN with one class present."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    logits, positive = np.asarray(logits, np.float64), np.asarray(truth) > 0
    return {
        "auc": float(roc_auc_score(positive, logits)) if 0 < positive.sum() < len(positive) else np.nan,
        "loss": float(np.logaddexp(0, np.where(positive, -logits, logits)).mean()),
        "average_precision": float(average_precision_score(positive, logits)) if positive.any() else np.nan,
        "accuracy": float(((logits > 0) == positive).mean()),
    }
