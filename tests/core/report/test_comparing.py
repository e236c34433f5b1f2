"""`zoo runs`, `zoo show RUN`, and the report's paired test."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

import zoo_core
from planted import QUICK, write_points
from zoo_core import Outcomes
from zoo_core.inference.assessment import Gain, resampled
from zoo_core.inference.scoring import ScoredSplit, _statistics_of
from zoo_core.metrics import Accuracy

pytestmark = pytest.mark.usefixtures("planted")


def gain_of(only_first, only_second, *, copies=1):
    """Both models are also right on 400 rows, and wrong on 100."""
    scores, counts = [], [400, 100, only_first, only_second]
    for right in ([1, 0, 1, 0], [1, 0, 0, 1]):
        predicted = np.repeat(np.repeat(right, counts), copies)
        outcomes = Outcomes(kind="classes", truth=np.ones_like(predicted), predicted=predicted)
        statistics = partial(_statistics_of, {"accuracy": Accuracy()}, outcomes)
        split = ScoredSplit("", len(predicted), ["accuracy"], ["accuracy"], outcomes, statistics)
        scores.append(resampled(split, {"accuracy": predicted.mean()}, np.arange(split.n) // copies)["accuracy"])
    return Gain.of(*scores)


@pytest.mark.parametrize("counts", [(0, 0), (4, 0), (8, 0), (14, 3), (30, 22), (60, 35), (5, 25)])
def test_the_paired_test_decides_as_mcnemars_exact_one(counts):
    gain, rows = gain_of(*counts), 500 + sum(counts)
    assert (gain.low > 0 or gain.high < 0) == (sum(counts) > 0 and binomtest(counts[0], sum(counts)).pvalue < 0.05)
    error = np.sqrt(sum(counts) + 2 - (counts[0] - counts[1]) ** 2 / rows) / rows
    assert gain.value == pytest.approx((counts[0] - counts[1]) / rows) and gain.high - gain.value == pytest.approx(
        1.96 * error, 0.1
    )


def test_copies_of_a_row_are_no_further_evidence():
    assert gain_of(14, 8, copies=10) == pytest.approx(gain_of(14, 8))


@pytest.fixture
def runs():
    Path("data").mkdir()
    write_points("data/train.csv"), write_points("data/dev.csv", 400, seed=1), write_points("other.csv", seed=2)
    for name, data, more in [
        ("good", "data", {}),
        ("twin", "data", {"train.seed": 1}),
        ("poor", "data", {"train.lr": 1e-6}),
        ("apart", "other.csv", {}),
    ]:
        zoo_core.train("line", data=data, options=QUICK | more, out=f"runs/{name}")


@pytest.mark.end_to_end
def test_runs_are_listed_by_their_rows_and_described_and_only_those_on_the_same_rows_are_compared(runs, zoo):
    listed = {Path(row["run"]).name: row for row in zoo("runs", "--json").json}
    assert listed["good"]["rows"] == listed["poor"]["rows"] != listed["apart"]["rows"]
    assert listed["poor"]["options"] == {"train.lr": 1e-6, "train.seed": 0} and listed["apart"]["options"] == {}
    shown = zoo("runs", "runs").out
    assert "Scored on 400 rows of dev.csv" in shown and "Scored on 20 rows of a tenth of other.csv" in shown
    assert f"accuracy {listed['good']['metrics']['accuracy']:.4f}" in shown and "cannot be compared" in shown
    assert zoo("runs", "nowhere").refused("no folder")

    about = zoo("show", "runs/twin", "--json").json
    assert about["metrics"] == listed["twin"]["metrics"] and about["packages"]["zoo-planted"] == "1.0"
    assert [about["options"][key]["from"] for key in ("train.seed", "schedule.name", "train.keep")] == [
        "you",
        "the recipe",
        "the default",
    ]
    assert "200 rows of train.csv" in zoo("show", "runs/twin").out

    done = zoo("report", *(f"runs/{name}" for name in ("good", "twin", "poor", "apart")), "--json")
    twin, poor, apart, *_ = done.json["comparisons"]
    assert (twin["better"], poor["better"], apart["better"], apart["gain"]) == (None, "runs/good", None, None)
    assert poor["gain"] == pytest.approx(listed["good"]["metrics"]["accuracy"] - listed["poor"]["metrics"]["accuracy"])
    page = Path("report.html").read_text()
    assert "runs/good beats runs/poor" in page and page.count('class="wide cards runs"') == 2
    assert "scored on different data" in page and "scored on different data" in done.err
