"""`train.target_accuracy`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import zoo_core
from helpers import ROOT
from planted import QUICK, flags, write_points
from predict_from_export import Export
from zoo_core.inference.certainty import Tally, confidence
from zoo_core.serving.inference_protocol import _outputs
from zoo_core.serving.models import ServedModel

pytestmark = pytest.mark.usefixtures("planted")


def tally_of(scores, right):
    return Tally(
        {"prediction": "a", "score": score, "right": is_right} for score, is_right in zip(scores, right, strict=True)
    )


def test_the_threshold_is_the_lowest_whose_exact_lower_bound_reaches_the_target():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.5, 1, 400).round(2)
    right = rng.random(400) < scores

    def bound(threshold):
        kept = right[scores >= threshold]
        return binomtest(int(kept.sum()), len(kept), alternative="greater").proportion_ci(0.9).low

    assert tally_of(scores, right).threshold(0.85) == min(each for each in set(scores) if bound(each) >= 0.85)


def test_on_new_rows_the_sure_answers_mostly_reach_the_target():
    """Where answers are right as often as their scores say, those above t have an accuracy of (1 + t) / 2."""
    rng, thresholds = np.random.default_rng(0), []
    for scores in rng.uniform(0.5, 1, (100, 1000)):
        thresholds.append(tally_of(scores, rng.random(1000) < scores).threshold(0.9))
    accuracies = (1 + np.array(thresholds)) / 2
    assert np.mean(accuracies >= 0.9) > 0.8 and accuracies.mean() < 0.92


def test_with_several_labels_the_least_certain_one_counts():
    assert confidence({"prediction": [1], "probabilities": {"1": 0.9, "2": 0.3, "3": 0.01}}) == 0.7


@pytest.mark.end_to_end
def test_the_threshold_goes_with_the_run_into_its_answers_the_server_and_the_exports(zoo):
    write_points("train.csv", 2000, noise=0.8)
    test = pd.read_csv(write_points("test.csv", 1000, seed=1, noise=0.8))
    options = QUICK | {"train.target_accuracy": 0.9, "train.save_every": 20}
    done = zoo("train", "line", "--data", ".", *flags(options), "--out", "run", "--json")
    sure, model = done.json["sure"], zoo_core.load("run")
    assert "on 1,800 rows" in done.err and done.json["n"] == 1000  # the test rows are scored, and fit nothing
    answers = pd.DataFrame(model.predict(data="test.csv"))
    assert list(answers.sure) == [max(each.values()) >= sure["threshold"] for each in answers.probabilities]
    assert sure["share"] == answers.sure.mean() and 0.2 < sure["share"] < 0.9
    assert (
        sure["accuracy"]
        == (answers.prediction == test.label)[answers.sure].mean()
        > 0.89
        > done.json["metrics"]["accuracy"]
    )
    assert model.evaluate().sure == sure and f"{sure['share']:.1%} of the answers are sure" in zoo("eval", "run").out

    rows = test.drop(columns="label").to_numpy().tolist()[:40]
    served = ServedModel("run", model, Path())
    assert _outputs(served.predict([rows])[0])["sure"].tolist() == list(answers.sure[:40])
    assert served.description["sure"] == sure
    model.export("zoo", "model.zoo")
    model.export("onnx", "model.onnx")
    assert [each["sure"] for each in zoo_core.load("model.zoo").predict(rows)] == list(answers.sure[:40])
    assert [each["sure"] for each in map(Export(Path("model.onnx")).predict, rows)] == list(answers.sure[:40])

    other = zoo("predict", "run/checkpoints/step-20", "0 1 0")
    assert "sure" not in json.loads(other.out) and "No threshold has been fitted for these weights" in other.err


@pytest.mark.end_to_end
def test_it_is_added_to_a_finished_run_and_with_few_rows_no_answer_is_sure(zoo):
    zoo_core.train("line", data=write_points(), options=QUICK, out="run")
    target = ("--set", "train.target_accuracy=0.95")
    assert zoo("predict", "run", "0 1 0", *target).refused("--resume --set train.target_accuracy=0.95")
    result = zoo("train", "line", "--out", "run", "--resume", *target, "--json").json
    assert result["sure"]["threshold"] is None and "at least 45 right answers" in result["warnings"][0]
    assert zoo_core.load("run").predict([[0, 9, 0]])[0]["sure"] is False
    options = QUICK | {"train.target_accuracy": 0.95}
    assert zoo_core.train("line", data="points.csv", folds=2, options=options).sure["share"] > 0.5


def test_it_is_refused_before_training_where_answers_have_no_probability_or_no_rows_are_left(zoo, toy):
    assert zoo("train", "toy", "--set", "train.target_accuracy=0.9", "--out", "toy").refused("such as classes")
    assert not Path("toy").exists()
    write_points("train.csv"), write_points("test.csv", seed=1)
    zoo_core.train("line", data=".", options=QUICK, out="run")
    assert zoo("train", "line", "--out", "run", "--resume", "--set", "train.target_accuracy=0.9").refused(
        "all its rows"
    )


@pytest.mark.real_data
@pytest.mark.pretrained
def test_the_sure_answers_on_the_test_rows_of_banking77_reach_the_target(data, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from auditing import train_to_be_sure

    result = train_to_be_sure(data, Path("run"))
    assert result.n == 3080 and result.metrics["accuracy"] < 0.9
    assert result.sure["accuracy"] >= 0.94 and result.sure["share"] > 0.5
