import math

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as reference

from zoo_core import Outcomes, metrics
from zoo_core.config import registry


def test_classification_by_hand():
    guesses, truth = np.array([1, 1, 1, 0, 0, 0, 0, 1]), np.array([1, 1, 0, 0, 0, 1, 1, 1])  # TP 3, FP 1, TN 2, FN 2
    found = metrics.classification(np.eye(2)[guesses] * math.log(3), truth, ["accuracy", "f1", "matthews", "loss"])
    loss = -(5 * math.log(0.75) + 3 * math.log(0.25)) / 8
    assert found == pytest.approx(
        {"accuracy": 5 / 8, "f1": 6 / 9, "matthews": 4 / math.sqrt(4 * 5 * 3 * 4), "loss": loss}
    )


def test_f1_over_many_classes_keeps_them_apart():
    assert metrics.classification(np.eye(3)[[0, 2, 1]], np.array([0, 1, 2]), ["f1"]) == pytest.approx({"f1": 1 / 3})


def test_spearman_averages_tied_ranks_and_a_constant_has_no_correlation():
    found = metrics.regression(np.array([1, 2, 2, 10]), np.array([1, 2, 3, 4]))
    assert found["spearman"] == pytest.approx(np.corrcoef([1, 2.5, 2.5, 4], [1, 2, 3, 4])[0, 1])
    assert math.isnan(metrics.regression(np.ones(3), np.arange(3))["pearson"])


def computed(name, outcomes, **options):
    return registry.find("metric", name).load()(**options).compute(outcomes)


@pytest.mark.parametrize("classes", [2, 7])
def test_the_metrics_of_classes_are_scikit_learns(classes):
    rng = np.random.default_rng(classes)
    truth = rng.integers(classes, size=300)
    logits = rng.normal(size=(300, classes)) + np.eye(classes)[truth]
    chances, guesses, average = softmax(logits, axis=1), logits.argmax(1), "binary" if classes == 2 else "macro"
    scores = chances[:, 1] if classes == 2 else chances
    expected = {
        "loss": reference.log_loss(truth, chances),
        "accuracy": reference.accuracy_score(truth, guesses),
        "precision": reference.precision_score(truth, guesses, average=average),
        "recall": reference.recall_score(truth, guesses, average=average),
        "f1": reference.f1_score(truth, guesses, average=average),
        "macro_f1": reference.f1_score(truth, guesses, average="macro"),
        "matthews": reference.matthews_corrcoef(truth, guesses),
        "auc": reference.roc_auc_score(truth, scores, multi_class="ovr"),
        "average_precision": reference.average_precision_score(truth, scores),
        "top_k_accuracy": reference.top_k_accuracy_score(truth, scores, k=5) if classes > 5 else 1.0,
    }
    assert {name: computed(name, Outcomes.of_classes(logits, truth)) for name in expected} == pytest.approx(expected)


def test_errors_are_in_the_datas_own_units():
    outcomes = Outcomes.of_numbers([10, 20], [13, 16])
    assert [computed(name, outcomes) for name in ("mae", "rmse", "loss")] == pytest.approx([3.5, 12.5**0.5, 12.5])


def test_the_logits_of_very_many_classes_are_not_kept():
    logits, truth = np.random.default_rng(0).normal(size=(900, 5000)).astype(np.float32), np.arange(900)
    outcomes = Outcomes.of_classes(logits, truth)
    assert outcomes.logits is None
    assert computed("loss", outcomes) == pytest.approx(-np.log(softmax(np.float64(logits), 1)[truth, truth]).mean())
