"""The direction of a metric, and the signs that a run has not learned."""

import json
from pathlib import Path

import numpy as np
import pytest

import toy_plugin
import zoo_core
from helpers import logged
from zoo_core.api.outcomes import Outcomes, gives_one_answer
from zoo_core.inference.scoring import usual_direction

pytestmark = pytest.mark.usefixtures("toy")
EAGER = ["--set", "train.mode=pynative"]


def report_error_as(name, monkeypatch):
    def score(self, rows, outputs):
        return {name: np.abs(np.array(outputs) - rows["y"][:, 0]).mean()}

    monkeypatch.setattr(toy_plugin.ToyTask, "metric_names", (name,))
    monkeypatch.setattr(toy_plugin.ToyTask, "score", score)


def scores(run, name):
    return [line["metrics"][name] for line in logged(run) if "metrics" in line]


@pytest.mark.end_to_end
@pytest.mark.parametrize(("name", "declared"), [("mae", {}), ("gap", {"gap": False})])
def test_an_error_is_minimised(name, declared, zoo, monkeypatch):
    report_error_as(name, monkeypatch)
    monkeypatch.setattr(toy_plugin.ToyTask, "greater_is_better", declared)
    done = zoo("train", "toy", "--out", "run", "--eval-every", 2, "--set", "train.patience=3", "--json", *EAGER)
    assert done.json["step"] > 8 and done.json["metrics"][name] == min(scores("run", name))
    assert f"the lowest {name}." in done.err


def test_the_direction_of_an_unknown_name_is_asked_for(zoo, monkeypatch):
    report_error_as("gap", monkeypatch)
    assert zoo("train", "toy").refused("gap", "train.best_is", "greater_is_better")
    done = zoo("train", "toy", "--out", "run", "--eval-every", 2, "--set", "train.best_is=lowest", "--json", *EAGER)
    assert done.json["metrics"]["gap"] == min(scores("run", "gap")) < max(scores("run", "gap"))
    assert zoo("train", "toy", "--no-eval", "--dry-run").status == 0


def test_the_direction_cannot_change_on_resuming(zoo, monkeypatch):
    report_error_as("gap", monkeypatch)
    command = ["train", "toy", "--out", "run", "--eval-every", 2, "--resume", *EAGER]
    assert zoo(*command, "--stop-after", 4, "--set", "train.best_is=lowest").status == 0
    assert zoo(*command, "--set", "train.best_is=highest").refused("train.best_is was 'lowest'")


def test_well_known_names():
    lower = (
        "loss val_loss logloss mae MSE rmse mape wer cer ter top5Error error_rate perplexity ppl nll fid brier_score"
    )
    higher = "accuracy acc f1 macro_f1 auc roc_auc r2 bleu map mAP ndcg@10 exact_match neg_log_loss miou rouge_l mrr"
    higher += " dice val_dice"
    assert {name: usual_direction(name) for name in lower.split()} == dict.fromkeys(lower.split(), False)
    assert {name: usual_direction(name) for name in higher.split()} == dict.fromkeys(higher.split(), True)
    assert usual_direction("gap") is None


@pytest.mark.end_to_end
def test_a_handful_of_updates_is_warned_of(zoo):
    rows = "".join(f"{n % 2},{n % 7},{'ab'[n % 2]}\n" for n in range(6000))
    Path("small.csv").write_text(f"label,amount,kind\n{rows}")
    said = zoo("train", "deepfm-criteo", "--data", "small.csv", "--dry-run").err
    assert "only 2 updates (of 16,000 examples" in said and "--batch-size such as 270" in said
    assert "updates (of" not in zoo("train", "toy", "--dry-run").err


def test_one_answer_for_every_row_is_warned_of(zoo, monkeypatch):
    def score(self, rows, outputs):
        return zoo_core.metrics.regression(np.array(outputs), rows["y"][:, 0])

    monkeypatch.setattr(toy_plugin.ToyTask, "score", score)
    assert "same answer" not in zoo("train", "toy", "--out", "sound", *EAGER).err
    monkeypatch.setattr(toy_plugin.ToyTask, "infer", lambda self, rows, batch: [0.5] * len(batch.rows))
    assert "gives all 20 scored rows the same answer" in zoo("train", "toy", "--out", "flat", *EAGER).err
    assert "scored rows the same answer" in zoo("train", "toy", "--folds", "2", "--out", "folds", *EAGER).err


def test_one_answer_is_right_where_the_truth_is_one_too():
    logits = np.float32([[2, 1], [3, 1], [2, 0]])
    assert gives_one_answer(Outcomes.of_classes(logits, np.array([0, 1, 0])))
    assert not gives_one_answer(Outcomes.of_classes(logits, np.array([0, 0, 0])))
    assert not gives_one_answer(Outcomes.of_classes(logits * [[1], [-1], [1]], np.array([0, 1, 0])))


def test_a_dangling_checkpoint_is_an_error_that_resuming_mends(zoo):
    assert zoo("train", "toy", "--out", "run", "--stop-after", 4, *EAGER).status == 0
    Path("run/checkpoints/step-9").symlink_to("gone")
    assert zoo("eval", "run").refused("step-9", "--resume")
    assert zoo("train", "toy", "--out", "run", "--resume").status == 0 and zoo("eval", "run").status == 0


def test_the_report_gives_the_metrics_as_json(zoo):
    trained = zoo("train", "toy", "--out", "run", "--json", *EAGER).json
    (reported,) = zoo("report", "run", "--json").json["results"]
    assert (
        reported["metrics"] == trained["metrics"] == json.loads(Path("run/run.json").read_text())["result"]["metrics"]
    )
