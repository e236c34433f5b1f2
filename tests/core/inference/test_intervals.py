"""The intervals of scores, against formulas, SciPy's bootstrap and simulation. The rows hold the outputs."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from mindspore import nn
from scipy import stats
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

import zoo_core
from zoo_core import Outcomes, Rows, metrics
from zoo_core.inference import bootstrap
from zoo_core.inference.assessment import assess
from zoo_core.inference.bootstrap import Bootstrap, Statistic
from zoo_core.inference.scoring import Scorer


class Given(zoo_core.Task):
    def __init__(self, *names):
        self.network, self.metric_names = nn.Cell(), names

    def collate(self, rows, chosen, key):
        return {}

    def infer(self, rows, batch):
        return rows["output"][batch.rows]


class Classes(Given):
    def outcomes(self, rows, chosen, outputs):
        make = Outcomes.of_binary if np.ndim(outputs) == 1 else Outcomes.of_classes
        return make(np.array(outputs), rows["target"][chosen])


def own_score(score, *names):
    return type("Own", (Given,), {"score": lambda self, rows, outputs: score(rows, np.array(outputs))})(*names)


def assessed(task, *, groups=(), further=None, batch_size=4096, **columns):
    scores = Scorer(task, {"dev": Rows.of([columns])}, batch_size, further)()
    return {"metrics": scores.metrics} | assess(scores, [SimpleNamespace(name="dev", groups=groups)], {})


def with_hits(right, rows):
    target = np.arange(rows) % 2
    return {"target": target, "output": np.where(np.arange(rows) < right, 1.0, -1.0) * (2 * target - 1)}


def noisy(rows, positives=0.5):
    rng = np.random.default_rng(rows)
    target = (rng.random(rows) < positives).astype(int)
    return {"target": target, "output": 1.4 * target - 0.7 + rng.normal(size=rows)}


def assert_near(found, expected, share=0.2):
    """Each end is within a share of the half-width."""
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * (expected[1] - expected[0]) / 2)


@pytest.mark.parametrize(("right", "rows"), [(10, 10), (20, 20), (0, 20), (80, 100), (700, 1000), (180_000, 200_000)])
def test_accuracy_has_about_wilsons_interval(right, rows):
    found = assessed(Classes("accuracy"), **with_hits(right, rows))["intervals"]["accuracy"]
    assert_near(found, stats.binomtest(right, rows).proportion_ci(method="wilson"), 0.25)


@pytest.mark.end_to_end
def test_other_metrics_have_the_intervals_of_scipys_bootstrap():
    data = noisy(400)
    found = assessed(Classes("loss", "f1", "auc"), **data)["intervals"]
    formulas = {
        "loss": lambda y, z: np.mean(np.logaddexp(0, z) - y * z),
        "f1": lambda y, z: 2 * np.sum(y * (z > 0)) / (y.sum() + np.sum(z > 0)),
        "auc": lambda y, z: np.mean(z[y == 1, None] > z[y == 0]),
    }
    for name, formula in formulas.items():
        expected = stats.bootstrap(
            (data["target"], data["output"]),
            formula,
            paired=True,
            n_resamples=1500,
            method="percentile",
            random_state=np.random.default_rng(0),
        )
        assert_near(found[name], expected.confidence_interval, 0.25)


def test_metrics_with_ties_and_absent_classes_are_scikit_learns():
    rng = np.random.default_rng(0)
    truth, logits = rng.integers(2, size=200), rng.integers(-3, 4, 200)
    found = metrics.binary(logits, truth)
    assert found["auc"] == pytest.approx(roc_auc_score(truth, logits))
    assert found["average_precision"] == pytest.approx(average_precision_score(truth, logits))
    truth, logits = rng.choice([0, 2, 5], 50), rng.normal(size=(50, 9)) - 9 * (np.arange(9) == 7)
    expected = f1_score(truth, logits.argmax(axis=1), average="macro")
    assert metrics.classification(logits, truth, ["f1"])["f1"] == pytest.approx(expected)


@pytest.mark.end_to_end
@pytest.mark.parametrize(("rows", "chance"), [(20, 0.95), (30, 0.7), (200, 0.99)])
def test_intervals_hold_the_true_accuracy_as_often_as_they_claim(rows, chance):
    coverage = 0
    for right in range(rows + 1):
        if (likelihood := stats.binom.pmf(right, rows, chance)) > 1e-4:
            low, high = assessed(Classes("accuracy"), **with_hits(right, rows))["intervals"]["accuracy"]
            coverage += likelihood * (low <= chance <= high)
    assert coverage > 0.93


@pytest.mark.end_to_end
def test_intervals_from_small_resamples_hold_the_true_mean_as_often_as_they_claim():
    rng, inside = np.random.default_rng(0), []
    for _ in range(200):
        values = rng.exponential(size=5000)
        mean = Statistic(["mean"], lambda draw, values=values: {"mean": values[draw.rows].mean()}, cost=50)
        low, high = Bootstrap(np.arange(5000)).intervals(mean, {"mean": values.mean()})["mean"]
        inside.append(low < 1 < high)
    assert 0.91 < np.mean(inside) < 0.99


def test_the_work_does_not_grow_with_the_rows():
    def rows_drawn(rows):
        sizes = []
        counting = Statistic(["x"], lambda draw: sizes.append(len(draw.rows)) or {"x": 0.0}, cost=20)
        Bootstrap(np.arange(rows)).intervals(counting, {"x": 0.0})
        return sum(sizes)

    assert rows_drawn(3_000_000) == rows_drawn(30_000) == 200_000


def test_a_very_slow_score_gets_fewer_resamples(monkeypatch):
    values, clock = np.random.default_rng(0).normal(size=100), itertools.count(step=100)
    monkeypatch.setattr(bootstrap, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    calls = []
    slow = Statistic(["mean"], lambda draw: calls.append(1) or {"mean": values[draw.rows].mean()}, cost=20)
    found = Bootstrap(np.arange(100)).intervals(slow, {"mean": values.mean()})["mean"]
    assert len(calls) == 30
    assert_near(found, stats.norm.interval(0.95, values.mean(), stats.sem(values)), 0.4)


def test_intervals_repeat_for_any_batch_size():
    first, second = (assessed(Classes("accuracy", "loss"), batch_size=size, **noisy(90)) for size in (7, 64))
    assert first == second


def test_few_positives_make_recall_uncertain_however_many_rows_there_are():
    target = (np.arange(2000) < 3).astype(int)
    low, high = assessed(Classes("recall"), target=target, output=2.0 * target - 1)["intervals"]["recall"]
    assert low < 0.6 and high == 1


def test_a_mean_over_many_rare_classes_lies_in_the_middle_of_its_interval():
    rng = np.random.default_rng(0)
    target, logits = rng.integers(100, size=300), rng.normal(size=(300, 100))
    logits[np.arange(300), target] += 3
    found = assessed(Classes("f1", "top_k_accuracy"), target=target, output=logits)
    assert np.mean(found["intervals"]["f1"]) == pytest.approx(found["metrics"]["f1"])
    hits = round(300 * found["metrics"]["top_k_accuracy"])
    assert_near(found["intervals"]["top_k_accuracy"], stats.binomtest(hits, 300).proportion_ci(method="wilson"), 0.3)


def test_an_undefined_score_has_an_undefined_interval_and_so_has_one_row():
    found = assessed(Classes("auc", "loss"), target=np.ones(1, int), output=np.ones(1))
    assert np.isnan([found["intervals"]["auc"], found["intervals"]["loss"]]).all()


@pytest.mark.end_to_end
def test_a_tasks_own_score_needs_no_code_for_its_intervals_even_with_ragged_columns():
    rng = np.random.default_rng(0)
    words = [rng.random(size) for size in rng.integers(1, 9, 150)]
    sums, sizes = np.array([row.sum() for row in words]), np.array(list(map(len, words)))

    def score(rows, outputs):
        assert rows["words"][len(rows) - 1].sum() == outputs[-1]
        return {"loss": outputs.sum() / len(rows["words"].values)}

    found = assessed(own_score(score, "loss"), words=words, output=sums)["intervals"]["loss"]
    ratio = stats.bootstrap(
        (sums, sizes),
        lambda a, b: a.sum() / b.sum(),
        paired=True,
        n_resamples=2000,
        random_state=np.random.default_rng(0),
    )
    assert_near(found, ratio.confidence_interval)


def test_a_score_that_fails_without_a_class_or_is_perfect_still_gets_an_honest_interval(capsys):
    def score(rows, outputs):
        zoo_core.warn(f"Only {rows['target'].sum()} positives.")
        return {"recall": int((outputs * rows["target"]).sum()) / int(rows["target"].sum())}

    target = (np.arange(20) < 1).astype(int)
    found = assessed(own_score(score, "recall"), target=target, output=target)["intervals"]["recall"]
    assert found == pytest.approx([0.05 ** (1 / 20), 1])
    assert capsys.readouterr().err == "Warning: Only 1 positives.\n"


def test_a_registered_metric_of_a_score_with_several_outcomes_a_row():
    def score(rows, outputs):
        return {"loss": metrics.binary(np.repeat(outputs, 5), np.repeat(rows["target"], 5))["loss"]}

    found = assessed(own_score(score, "loss"), further={"accuracy": metrics.Accuracy()}, **with_hits(70, 100))
    assert_near(found["intervals"]["accuracy"], stats.binomtest(70, 100).proportion_ci(method="wilson"), 0.25)


def test_copies_of_a_row_count_as_one():
    copies = {name: np.tile(column, 25) for name, column in with_hits(28, 40).items()}
    found = assessed(Classes("accuracy"), groups=np.arange(1000) % 40, **copies)
    assert_near(found["intervals"]["accuracy"], stats.binomtest(28, 40).proportion_ci(method="wilson"), 0.3)
    assert found["without_overlap"] is None


def test_each_split_is_scored_without_its_own_shared_rows():
    rows = {"dev": Rows.of([with_hits(30, 40)]), "dev_other": Rows.of([with_hits(5, 10)])}
    scores = Scorer(Classes("accuracy"), rows, 64)()
    found = assess(scores, [SimpleNamespace(name=name, groups=()) for name in rows], {"dev": np.arange(40) < 20})
    assert found["intervals"].keys() == found["without_overlap"]["intervals"].keys() == scores.metrics.keys()
    assert found["without_overlap"]["n"] == 20
    assert found["without_overlap"]["metrics"] == {"accuracy": 0.5, "accuracy_other": 0.5}
    assert not any(map(math.isnan, found["without_overlap"]["intervals"]["accuracy"]))
