"""An ArrayRecipe that starts from an earlier run."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import zoo_core
from helpers import last_tensors
from zoo_datasets import Arrays, Point

SOURCE = """
from mindspore import nn
from zoo_arrays import ArrayRecipe

class Net(ArrayRecipe):
    def network(self, shape, outputs):
        return nn.SequentialCell(nn.Dense(shape[0], 4), nn.ReLU(), nn.Dense(4, outputs))
"""
INPUTS = np.random.default_rng(0).normal(50, 3, (12, 2))


@pytest.fixture(autouse=True)
def first(install):
    install("zoo-net", {"recipes": {"net": "net:Net"}}, {"net.py": SOURCE})
    train("first", ["a", "b"], seed=1)


def train(out, targets, options=(), **more):
    """The rate is too small to move a weight."""
    np.savez("train.npz", x=INPUTS if out == "first" else INPUTS + 9, y=np.resize(targets, len(INPUTS)))
    options = {"train.mode": "pynative", **dict(options)}
    zoo_core.train("net", data="train.npz", out=out, steps=1, lr=1e-20, evaluate=False, options=options, **more)


def kept(run):
    before, after = last_tensors("first"), last_tensors(run)
    return {name for name in ("0.weight", "0.bias", "2.weight", "2.bias") if np.array_equal(before[name], after[name])}


@pytest.mark.end_to_end
@pytest.mark.parametrize("targets", [["a", "b", "c"], ["x", "y"], [0.5, 1.5]])
def test_other_outputs_get_a_new_head(targets, capsys):
    train("run", targets, init_from="first")
    assert kept("run") == {"0.weight", "0.bias"} and "The head is new: 2.weight, 2.bias" in capsys.readouterr().err


def test_the_same_labels_keep_the_head_and_an_import_keeps_the_labels():
    train("run", ["b", "a"], init_from="first")
    np.savez("other.npz", x=INPUTS, y=np.resize(["b", "c"], len(INPUTS)))
    zoo_core.import_model("net", "first", out="imported", data="other.npz")
    assert len(kept("run")) == len(kept("imported")) == 4
    assert json.loads(Path("imported/assets/labels.json").read_text()) == ["a", "b"]


def test_the_scaling_follows_the_run_unless_it_is_set():
    def mean(run):
        return json.loads(Path(run, "assets/scaling.json").read_text())["mean"]

    train("same", ["a", "b"], init_from="first")
    train("raw", ["a", "b"], {"recipe.standardize": False}, init_from="first")
    train("still_raw", ["a", "b"], init_from="raw")
    train("again", ["a", "b"], {"recipe.standardize": True}, init_from="raw")
    np.testing.assert_allclose([mean("same"), mean("again")], [INPUTS.mean(0), INPUTS.mean(0) + 9], rtol=1e-6)
    assert mean("raw") == mean("still_raw") == 0 and "standardize = false" in Path("still_raw/config.toml").read_text()


def test_a_long_example_is_shown_as_cut_short():
    assert Arrays().show(Point("", np.ones(2), "a")) == "[1, 1] -> a"
    assert Arrays().show(Point("", np.ones((4, 4)), "a")) == f"[{'1, ' * 12}...] of the shape [4, 4] -> a"


@pytest.mark.parametrize(("targets", "count"), [([0, 1], 4), (["a", "b"], 2)])
def test_outputs_without_names_are_kept_only_for_their_numbers(targets, count):
    weights = {name: tensor for name, tensor in last_tensors("first").items() if name[0].isdigit()}
    save_file(weights, "unnamed.safetensors")
    train("run", targets, init_from="unnamed.safetensors")
    assert len(kept("run")) == count
