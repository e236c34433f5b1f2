"""`--folds`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import zoo_core
from helpers import assert_same_run, last_tensors
from planted import QUICK, flags, write_csv, write_points
from toy_plugin import ToyTask, write_numbers
from zoo_core.training import folds

pytestmark = pytest.mark.usefixtures("planted")
EAGER = {"train.mode": "pynative"}


def predictions(run):
    return [json.loads(line) for line in Path(run, "out-of-fold.jsonl").read_text().splitlines()]


@pytest.mark.end_to_end
def test_the_scores_are_those_of_the_kept_predictions_and_the_model_is_that_of_all_rows(zoo):
    data = write_points()
    result = zoo("train", "line", "--data", data, "--folds", 3, *flags(), "--out", "run", "--json").json
    found, table = predictions("run"), pd.read_csv(data)
    assert [(each["row"], each["truth"]) for each in found] == list(enumerate(table.label, 1))
    assert result["n"] == 200 == sum(fold["n"] for fold in result["folds"])
    chances = [each["probabilities"]["low"] for each in found]
    assert result["metrics"]["loss"] == pytest.approx(metrics.log_loss(table.label, chances), 1e-5)
    assert result["metrics"]["accuracy"] == metrics.accuracy_score(table.label, [each["prediction"] for each in found])
    assert result["intervals"]["accuracy"][0] < result["metrics"]["accuracy"] < result["intervals"]["accuracy"][1]
    assert not Path("run/zoo-workspace").exists() and "Signal" not in Path("run/out-of-fold.jsonl").read_text()

    zoo_core.train("line", data=data, evaluate=False, options=QUICK, out="plain")
    assert_same_run("run", "plain")
    second = zoo_core.train("line", data=data, folds=3, options=QUICK | {"train.fold": 2}, out="second")
    assert result["folds"][1] == {"n": second.n, "metrics": pytest.approx(second.metrics)}

    assert zoo("eval", "run").refused("trained on all its rows", "zoo show")
    assert zoo("train", "line", "--out", "run", "--resume", "--steps", 50).refused("train.steps was 40")
    reported = zoo("report", "run", "--json").json["results"][0]
    wrong = sum(each["truth"] != each["prediction"] for each in found)
    assert (
        reported["metrics"] == result["metrics"] and f"{wrong} mistakes in 200 rows" in Path("report.html").read_text()
    )


@pytest.mark.end_to_end
def test_it_resumes_within_a_fold_and_trains_no_fold_twice(zoo, monkeypatch):
    table, steps = pd.read_csv(write_points()), []
    unbroken = zoo_core.train("line", data=table, folds=3, options=QUICK | {"train.save_every": 10}, out="unbroken")

    def on_step(self, state):
        steps.append(state.step)
        if len(steps) == 40 + 25:
            raise KeyboardInterrupt  # as a kill does, it leaves at once

    monkeypatch.setattr(folds.Inset, "on_step", on_step)
    with pytest.raises(KeyboardInterrupt):
        zoo_core.train("line", data=table, folds=3, options=QUICK | {"train.save_every": 10}, out="run")
    assert zoo("train", "line", "--out", "run").refused("unfinished run", "--resume")
    assert zoo("train", "line", "--out", "run", "--resume", "--seed", 3).refused("train.seed")
    assert zoo("tune", "line", "--out", "run", "--resume", "--time", 9).refused("zoo train line")
    assert zoo("train", "line", "--out", "run", "--resume", "--json").json["metrics"] == unbroken.metrics
    assert steps[65:] == [*range(21, 41), *range(1, 41)]
    assert predictions("run") == predictions("unbroken")
    assert last_tensors("run").keys() == last_tensors("unbroken").keys() and zoo_core.audit("run")


@pytest.mark.end_to_end
def test_the_rows_are_encoded_once_and_a_task_that_scores_itself_gets_the_mean(toy, monkeypatch, private_cache):
    encoded, encode = [], ToyTask.encode

    def counting(self, examples, *, labels):
        encoded.extend([len(examples)] * labels)
        return encode(self, examples, labels=labels)

    monkeypatch.setattr(ToyTask, "encode", counting)
    targets = np.loadtxt(write_numbers(Path("train.txt"), 403))[:, -1]
    result = zoo_core.train("toy", data="train.txt", folds=4, options={"train.mode": "pynative"}, out="run")
    assert (
        encoded.count(403) == 1 and max(set(encoded) - {403}) < 300
    )  # samples, and each fold's rows for their answers
    errors = np.array([each["prediction"] for each in predictions("run")]) - targets
    assert result.metrics["loss"] == pytest.approx(np.mean(errors**2), 1e-4)
    assert np.ptp(result.intervals["loss"]) == pytest.approx(2 * 1.96 * np.std(errors**2) / 403**0.5, 0.15)


@pytest.mark.end_to_end
def test_what_a_recipe_learns_from_labels_does_not_reach_the_fold_that_it_is_scored_on():
    """The labels are noise, so any skill would come from encoding the shops by the labels of all rows."""
    rng = np.random.default_rng(0)
    rows = [(f"shop{n % 200}", rng.normal(), rng.choice(["yes", "no"])) for n in range(600)]
    options = {"data.categorical": ["shop"], "recipe.min_count": 1, "train.mode": "pynative"}
    data = write_csv("shops.csv", ["shop", "size", "label"], rows)
    result = zoo_core.train("tabular", data=data, preset="tiny", folds=3, options=options)
    assert result.intervals["auc"][0] < 0.5 < result.intervals["auc"][1] and set(result.importance) == {"shop", "size"}


def test_what_cannot_be_is_refused_and_leaves_nothing(zoo):
    start = ("train", "line", "--data", write_points(count=40), "--out", "run")
    assert zoo(*start, "--folds", 1).refused("at least 2")
    assert zoo(*start, "--folds", 3, "--no-eval").refused("Leave --no-eval out")
    assert zoo(*start, "--folds", 50).refused("40 rows, too few for 50 folds")
    assert not Path("run").exists()
    Path("run").mkdir()
    Path("run/folds.json").write_text("mine")
    assert zoo(*start, "--folds", 3).refused("would replace run/folds.json")


@pytest.mark.end_to_end
@pytest.mark.parametrize("recipe", ["sentence-embedding", "reranker"])
def test_rows_without_a_truth_of_their_own_keep_their_answers_and_have_a_report(recipe, zoo):
    result = zoo_core.train(recipe, preset="tiny", steps=1, folds=2, options=EAGER | {"train.eval_rows": 20}, out="run")
    assert [set(each) >= {"row", "fold", "prediction"} for each in predictions("run")] == [True] * result.n
    assert zoo("report", "run", "--json").json["results"][0]["metrics"] == result.metrics
