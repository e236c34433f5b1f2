"""Freezing, parameter groups, layer-wise decay, class weights and several losses."""

from pathlib import Path

import numpy as np
import pytest
from mindspore import nn
from scipy.special import log_softmax

import zoo_core
from helpers import assert_same_run, code_blocks, gradients_of, job_of, last_tensors, logged
from zoo_core.training.groups import layers_of
from zoo_models import MobileNetV2

SOURCE = '''
import numpy as np
from mindspore import nn
from zoo_arrays import ArrayRecipe

class Three(ArrayRecipe):
    """Three layers, and a rare class."""

    def sample(self):
        return np.random.default_rng(0).normal(size=(100, 4)), np.where(np.arange(100) % 5, "common", "rare")

    def network(self, shape, outputs):
        return nn.SequentialCell(nn.Dense(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dense(6, 5), nn.Dense(5, outputs))
'''
PLAIN = {"preset": "tiny", "train.mode": "pynative", "train.evaluate": False, "optimizer.name": "momentum"}


@pytest.fixture(autouse=True)
def three(install):
    install("zoo-three", {"recipes": {"three": "zoo_three:Three"}}, {"zoo_three.py": SOURCE})


class Start(zoo_core.Callback):
    def on_start(self, state):
        self.weights = {path: weight.asnumpy().copy() for path, weight in state.network.parameters_and_names()}


def first_update(out, options):
    zoo_core.train("three", options=PLAIN | options, steps=1, lr=0.1, out=out, callbacks=[start := Start()])
    return start.weights, {path: last_tensors(out)[path] - values for path, values in start.weights.items()}


@pytest.mark.end_to_end
@pytest.mark.parametrize("stock", ["", "update"])
def test_each_group_gets_its_rate_and_decay(stock, monkeypatch):
    monkeypatch.setenv("ZOO_STOCK", stock)
    start, plain = first_update("plain", {})
    groups = '[{match="4", lr=0.3}, {match="3.weight", lr_scale=4, weight_decay=0.5}]'
    options = {"train.groups": groups, "train.layer_decay": 0.5, "train.mode": "graph"}
    _, moved = first_update("groups", options)
    multiples = {"0.weight": 1 / 8, "1.gamma": 1 / 4, "3.bias": 1 / 2, "4.weight": 3, "4.bias": 3}
    for path, multiple in multiples.items():
        np.testing.assert_allclose(moved[path], multiple * plain[path], atol=1e-6)
    np.testing.assert_allclose(moved["3.weight"], 2 * (plain["3.weight"] - 0.1 * 0.5 * start["3.weight"]), atol=1e-6)
    assert zoo_core.train("three", out="groups", resume=True, steps=2).step == 2


def test_frozen_weights_and_their_statistics_stay():
    _, moved = first_update("run", {"train.freeze": "*,!4,!3.b*"})
    assert {path for path, change in moved.items() if change.any()} == {"3.bias", "4.weight", "4.bias"}


def test_layers_are_counted_from_the_head():
    depths = layers_of(MobileNetV2(max_blocks=2).build(classes=2))
    paths = "features.0.conv.weight", "features.2.expand.norm.gamma", "features.3.conv.weight", "classifier.bias"
    assert [depths[path] for path in paths] == [4, 2, 1, 0]
    flat = nn.Cell()
    flat.stem, flat.head = nn.Dense(2, 2), nn.Dense(2, 2)
    assert list(layers_of(flat).values()) == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("train.freeze=backbone", ["backbone", "matches no weight"]),
        ("train.freeze=*", ["no weight to train"]),
        ('train.groups=[{match="head", lr=1}]', ["head", "matches no weight"]),
        ('train.groups=[{match="4", rate=1}]', ["train.groups"]),
        ("train.class_weights=rar=2", ["Did you mean 'rare'"]),
        ("train.class_weights=1,2", ["balanced"]),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(setting, words, zoo):
    assert zoo("train", "three", "--set", setting, "--dry-run").refused(*words)


@pytest.mark.parametrize(("given", "weights"), [("balanced", [100 / 160, 100 / 40]), ("rare=3", [1, 3])])
def test_class_weights_give_the_weighted_mean(given, weights, tmp_path):
    job = job_of("three", PLAIN | {"train.class_weights": given, "train.accumulate": 2}, tmp_path / "job")
    np.testing.assert_allclose(job.task.class_weights, weights)
    batches = job.loader.batches(0)
    [[loss, *_]] = gradients_of(job, batches)
    logits = np.concatenate([zoo_core.Compiled(job.task.network)(batch.arrays["inputs"]) for batch in batches])
    targets = np.concatenate([batch.arrays["targets"] for batch in batches])
    losses = -log_softmax(logits, 1)[np.arange(len(targets)), targets]
    assert loss == pytest.approx(np.average(losses, weights=np.take(weights, targets)), 1e-5)


@pytest.mark.end_to_end
def test_the_gan_of_the_manual_learns_resumes_exactly_and_says_what_it_skips(install, zoo):
    source = code_blocks("docs/plugins.md", "python")["zoo_gan.py"]
    install("zoo-gan", {"recipes": {"gan": "zoo_gan:GanRecipe"}}, {"zoo_gan.py": source})
    assert zoo_core.train("gan", steps=300, eval_every=0, out="whole").metrics["distance"] < 1  # it starts at 2.2
    zoo_core.train("gan", steps=300, eval_every=0, out="broken", stop_after=111)
    zoo_core.train("gan", out="broken", resume=True)
    assert_same_run("whole", "broken")
    assert set(logged(Path("whole"))[0]["terms"]) == {"critic/real", "critic/fake", "generator/fake"}
    means = {name for name in last_tensors("whole") if "optimizer/mean/" in name}
    assert len(means) == 8 and all(name.split("/")[0] == name.split("/")[-1].split(".")[0] for name in means)
    report = zoo("check", "gan", "--json").json
    assert report["passed"] and "resume" in report["checks"]
    assert set(report["skipped"]) == {"overfit", "learns", "explain"}  # noise has no parts to explain
