import math
import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax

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
def test_the_metrics_of_classes_follow_their_formulas(classes):
    rng = np.random.default_rng(classes)
    truth = rng.integers(classes, size=300)
    logits = rng.normal(size=(300, classes)) + np.eye(classes)[truth]
    chances = softmax(logits, axis=1)
    true, guessed = np.eye(classes)[truth], np.eye(classes)[logits.argmax(1)]
    precision, recall = (true * guessed).sum(0) / guessed.sum(0), (true * guessed).sum(0) / true.sum(0)
    f1 = 2 * precision * recall / (precision + recall)
    counted = [1] if classes == 2 else list(range(classes))
    hits, misses = ([chances[(truth == n) == wanted, n] for n in counted] for wanted in (True, False))
    hits_above, misses_above = (
        [(others >= hit[:, None]).sum(1) for hit, others in zip(hits, side, strict=True)] for side in (hits, misses)
    )

    def covariance(one, other):
        return ((one - one.mean(0)) * (other - other.mean(0))).sum()

    expected = {
        "loss": -np.log((true * chances).sum(1)).mean(),
        "accuracy": (true * guessed).sum(1).mean(),
        "precision": precision[counted].mean(),
        "recall": recall[counted].mean(),
        "f1": f1[counted].mean(),
        "macro_f1": f1.mean(),
        "matthews": covariance(true, guessed) / np.sqrt(covariance(true, true) * covariance(guessed, guessed)),
        "auc": np.mean([(hit[:, None] > miss).mean() for hit, miss in zip(hits, misses, strict=True)]),
        "average_precision": np.mean([(a / (a + b)).mean() for a, b in zip(hits_above, misses_above, strict=True)]),
        "top_k_accuracy": (np.argsort(-logits)[:, :5] == truth[:, None]).any(1).mean(),
    }
    assert {name: computed(name, Outcomes.of_classes(logits, truth)) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "a", "b", "c"), [("labels", 0, 1, 2), ("entities", (0, 3, "PER"), (4, 6, "LOC"), (7, 9, "ORG"))]
)
def test_the_metrics_of_sets_by_hand(kind, a, b, c):
    truth, predicted = ([*map(frozenset, side)] for side in ([{a, b}, {a}, {}, {b}], [{a}, {a, c}, {}, {}]))
    outcomes = Outcomes.of_objects(kind, predicted, truth)
    found = [computed(name, outcomes) for name in ("precision", "recall", "f1", "macro_f1")]
    assert found == pytest.approx([2 / 3, 2 / 4, 4 / 7, 1 / 3])
    assert computed("f1", Outcomes.of_objects(kind, [frozenset()], [frozenset()])) == 0


@pytest.mark.filterwarnings("error")
def test_a_class_that_never_occurs_gives_no_warning():
    outcomes = Outcomes.of_binary(np.array([-1.0, -2.0]), np.zeros(2))
    assert [computed(name, outcomes) for name in ("precision", "recall", "f1", "macro_f1", "matthews")] == [
        0,
        0,
        0,
        1,
        0,
    ]
    assert math.isnan(computed("auc", outcomes))


@pytest.mark.filterwarnings("error")
def test_memory_does_not_grow_with_the_square_of_the_classes():
    truth = np.arange(20_000)
    outcomes = Outcomes(kind="classes", truth=truth, predicted=truth)
    assert computed("f1", outcomes) == 1  # it imports what it needs before memory is traced
    tracemalloc.start()
    found, (_, peak) = [computed(name, outcomes) for name in ("f1", "matthews")], tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == pytest.approx([1, 1]) and peak < 20e6


def test_errors_are_in_the_datas_own_units():
    outcomes = Outcomes.of_numbers([10, 20], [13, 16])
    assert [computed(name, outcomes) for name in ("mae", "rmse", "loss")] == pytest.approx([3.5, 12.5**0.5, 12.5])


def test_the_logits_of_very_many_classes_are_not_kept():
    logits, truth = np.random.default_rng(0).normal(size=(900, 5000)).astype(np.float32), np.arange(900)
    outcomes = Outcomes.of_classes(logits, truth)
    assert outcomes.logits is None
    assert computed("loss", outcomes) == pytest.approx(-np.log(softmax(np.float64(logits), 1)[truth, truth]).mean())
