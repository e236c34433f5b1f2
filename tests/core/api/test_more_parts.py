"""Schedules, callbacks, metrics and adapters from an outside package."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import toy_plugin
import zoo_core
from helpers import assert_same_run, logged
from zoo_core.config import registry

SOURCE = '''
import numpy as np
from safetensors.numpy import save_file

import zoo_core


class Halving(zoo_core.Schedule):
    """Halves the rate now and then."""

    every: int = 5
    """Updates between two halvings."""

    def decayed(self, peak, update, warmup, total, per_epoch):
        return peak / 2 ** (update // self.every)


class Diary(zoo_core.Callback):
    """Notes some steps in a file."""

    every: int = 10
    """Steps between two notes."""

    def __init__(self):
        self.steps = []

    def on_step(self, state):
        self.steps += [state.step] * (state.step % self.every == 0)

    def on_end(self, state):
        (state.run / "steps.txt").write_text(str(self.steps))


class Worst(zoo_core.Metric):
    """A quantile of the absolute errors."""

    greater_is_better, takes = False, ("numbers",)

    quantile: float = 1.0
    """Which one."""

    def compute(self, outcomes):
        return np.quantile(np.abs(outcomes.predicted - outcomes.truth), self.quantile)


class Backwards(Worst):
    """Says the wrong direction."""

    greater_is_better = True


class Undecided(zoo_core.Metric):
    """Says no direction."""


class Keras(zoo_core.Adapter):
    """Dense layers whose kernels are transposed."""

    def recognises(self, weights):
        return "0.kernel" in weights.tensors

    def to_ours(self, weights, model):
        return {name.replace("kernel", "weight"): values.T for name, values in weights.tensors.items()}

    def to_theirs(self, tensors, model):
        return {name.replace("weight", "kernel"): values.T for name, values in tensors.items()}

    def write_sample(self, folder):
        save_file({"0.kernel": np.arange(6.0).reshape(2, 3)}, folder / "model.safetensors")
'''
POINTS = {
    "schedules": {"halving": "more_parts:Halving"},
    "callbacks": {"diary": "more_parts:Diary"},
    "metrics": {name: f"more_parts:{name.title()}" for name in ("worst", "backwards", "undecided")},
    "adapters": {"keras": "more_parts:Keras"},
}


@pytest.fixture(autouse=True)
def parts(toy, install, monkeypatch):
    install("zoo-more", POINTS, {"more_parts.py": SOURCE})

    def score(self, rows, outputs):
        return zoo_core.metrics.regression(np.array(outputs), rows["y"][:, 0])

    monkeypatch.setattr(toy_plugin.ToyTask, "score", score)


def train(*options, out="run"):
    return ["train", "toy", "--out", out, *(f"--set={option}" for option in (*options, "train.mode=pynative"))]


def test_they_are_listed_and_checked(zoo):
    for group, points in POINTS.items():
        assert [each["name"] for each in zoo("list", group, "--json").json if each["package"] == "zoo-more"] == sorted(
            points
        )
    assert [zoo("check", name).status for name in ("halving", "diary", "worst", "keras")] == [0] * 4
    assert "greater_is_better is True" in zoo_core.check("backwards").failures["direction"]
    assert zoo("check", "undecided").refused("greater_is_better")
    assert zoo("check", "adamw").refused("through a recipe")


@pytest.mark.end_to_end
def test_the_built_in_ones_pass_their_checks(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('store.db').resolve()}")
    kinds = ("schedule", "callback", "metric", "adapter")
    ours = [entry for kind in kinds for entry in registry.entries(kind) if entry.package == registry.OUR_PACKAGE]
    assert {
        entry.name: failures for entry in ours if (failures := zoo_core.check(entry.name, kind=entry.kind).failures)
    } == {}


def test_a_schedule(zoo):
    assert zoo(*train("schedule.name=halving", "schedule.every=8")).status == 0
    assert [line["lr"] for line in logged("run") if "lr" in line] == [0.02] * 8 + [0.01] * 8 + [0.005] * 4


@pytest.mark.end_to_end
def test_a_callback_takes_options_changes_nothing_and_may_come_with_a_resume(zoo):
    assert zoo(*train(out="plain")).status == zoo(*train(), "--stop-after", 5).status == 0
    assert zoo(*train("callbacks.diary.every=4"), "--resume").status == 0
    assert Path("run/steps.txt").read_text() == "[8, 12, 16, 20]"
    assert_same_run("plain", "run")
    assert zoo(*train("callbacks.diary.evry=4", out="other")).refused("callbacks.diary.every")
    assert zoo(*train("callbacks.dairy=true", out="other")).refused("Did you mean 'diary'")


def test_a_run_opens_without_the_package_of_its_callback(zoo, monkeypatch):
    assert zoo(*train("callbacks.diary=true")).status == 0
    entries = registry.entries
    monkeypatch.setattr(registry, "entries", lambda kind: [e for e in entries(kind) if e.package != "zoo-more"])
    assert zoo("eval", "run").status == 0


@pytest.mark.end_to_end
def test_a_callback_with_several_workers(zoo):
    assert zoo(*train("callbacks.diary=true"), "--workers", 2).status == 0
    assert Path("run/steps.txt").read_text() == "[10, 20]"


def test_the_time_limit_saves_and_stops(zoo):
    assert zoo(*train("callbacks.time-limit.minutes=1e-9"), "--json").json["step"] == 1
    assert json.loads(Path("run/run.json").read_text())["status"] == "stopped"


def test_a_metric_is_reported_and_picks_the_best_checkpoint(zoo):
    toy_plugin.write_numbers(Path("train.txt"), 50)
    truth = np.loadtxt(toy_plugin.write_numbers(Path("dev.txt"), 20, seed=1))[:, 3]
    options = "train.metrics=worst,mae", "metrics.worst.quantile=0.5", "train.best_by=worst"
    result = zoo(*train(*options), "--data", ".", "--eval-every", 2, "--json").json
    errors = np.abs([answer["prediction"] for answer in zoo_core.load("run").predict(data="dev.txt")] - truth)
    assert [result["metrics"][name] for name in ("worst", "mae")] == pytest.approx(
        [np.median(errors), errors.mean()], 1e-4
    )
    assert result["metrics"]["worst"] == min(line["metrics"]["worst"] for line in logged("run") if "metrics" in line)
    assert tomllib.loads(Path("run/config.toml").read_text())["metrics"] == {"worst": {"quantile": 0.5}}
    later = zoo("eval", "run", "--set", "train.metrics=rmse", "--json").json["metrics"]
    assert later.keys() == {"pearson", "spearman", "loss", "rmse"}
    assert zoo(*train("metrics.worst.quantile=0.9"), "--resume").refused("metrics.worst.quantile was 0.5")


def test_a_metric_that_does_not_suit_is_refused_before_training(zoo):
    assert zoo(*train("train.metrics=auc")).refused("auc", "classes", "gives numbers") and not Path("run").exists()
    assert zoo(*train("train.best_by=mae")).refused("--set train.metrics=mae")
    assert zoo(*train("metrics.worst.quantile=1")).refused("train.metrics=worst")


def test_an_adapter_loads_foreign_weights(zoo, monkeypatch):
    def start(self, setup, task):
        tensors = setup.follow_foreign(setup.start).to_ours(setup.start, setup.config.model)
        zoo_core.load_weights(task.network, tensors, setup.start.name)

    monkeypatch.setattr(toy_plugin.Toy, "start", start)
    rng = np.random.default_rng(0)
    shapes = {"0.kernel": (3, 16), "0.bias": (16,), "2.kernel": (16, 1), "2.bias": (1,)}
    save_file(
        theirs := {name: rng.normal(size=shape).astype("f") for name, shape in shapes.items()}, "keras.safetensors"
    )
    save_file({"other": theirs["0.bias"]}, "other.safetensors")
    assert zoo("import", "toy", "other.safetensors", "--out", "run").refused("no adapter", "keras")
    assert zoo("import", "toy", "keras.safetensors", "--out", "run").status == 0
    Path("x.txt").write_text("1 2 3\n")
    expected = ([1, 2, 3] @ theirs["0.kernel"] + theirs["0.bias"]) @ theirs["2.kernel"] + theirs["2.bias"]
    assert zoo_core.load("run").predict(data="x.txt")[0]["prediction"] == pytest.approx(expected.item(), 1e-4)


def test_a_group_that_zoo_does_not_know_is_reported(zoo, install):
    install("zoo-typo", {"recipe": {"lost": "more_parts:Halving"}})
    (stray,) = [each for each in zoo("list", "--check", "--json").json if each["package"] == "zoo-typo"]
    assert "zoo_core.v1.recipe," in stray["error"] and "Did you mean 'zoo_core.v1.recipes'" in stray["error"]
