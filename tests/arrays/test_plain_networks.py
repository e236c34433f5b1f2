"""The networks of benchmarks/plain_networks.py, made small: as in plain MindSpore, resumed exactly, and exported."""

from importlib import import_module

import numpy as np
import onnxruntime
import pytest
from mindspore import Tensor, nn

import zoo_core
from against_stock import assert_alike, converted, held_in_onnx, held_when_loaded, normal, outcome
from helpers import ROOT, assert_same_run, slow_but_for

pytestmark = pytest.mark.end_to_end
SIDE, HIDDEN = 6, 8
KINDS = ["bilstm", "bigru", "transformer", "unet"]


@pytest.fixture(autouse=True)
def networks(install):
    source = (ROOT / "benchmarks" / "plain_networks.py").read_text()
    install("zoo-plain", {"recipes": {"plain": "plain_networks:Plain"}}, {"plain_networks.py": source})
    return import_module("plain_networks").NETWORKS


class Single(nn.Cell):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def construct(self, x):
        return (self.network(x),)


class WithLengths(Single):
    def construct(self, x, lengths):
        return (self.network(x, lengths),)


@pytest.mark.parametrize("kind", slow_but_for(KINDS, "bilstm", "unet"))
def test_it_equals_plain_mindspore_and_its_onnx_file_takes_other_shapes(networks, kind, capsys):
    np.random.seed(0)
    stock, inputs = Single(networks[kind](SIDE, 2, HIDDEN)), [normal(3, 4, SIDE)]
    assert_alike(outcome(converted(stock), inputs, compiled=True), outcome(stock, inputs, compiled=kind != "bigru"))

    def example(rows, steps):
        return {"x": normal(rows, 2 * steps, SIDE)}

    held_in_onnx(stock, example, {"x": (1,)}, example(5, 5))
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_one_takes_new_lengths_without_python(networks, kind):
    held_when_loaded(Single(networks[kind](SIDE, 2, HIDDEN)), lambda rows, steps: {"x": normal(rows, 2 * steps, SIDE)})


def test_the_bilstm_with_lengths(networks, capsys):
    def example(rows, steps):
        return {"x": normal(rows, steps, SIDE), "lengths": np.random.default_rng(0).integers(1, steps + 1, rows)}

    np.random.seed(0)
    stock, inputs = WithLengths(networks["bilstm"](SIDE, 2, HIDDEN)), list(example(3, 4).values())
    assert_alike(outcome(converted(stock), inputs), outcome(stock, inputs))
    assert "LSTM" in held_in_onnx(stock, example, {"x": (1,)}, example(5, 11))
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("kind", slow_but_for(KINDS, "transformer"))
def test_a_run_resumes_exactly_and_predicts_as_plain_mindspore_and_onnx_do(networks, kind, capsys):
    options = {"recipe.kind": kind, "recipe.hidden": HIDDEN, "recipe.side": SIDE, "recipe.standardize": False}
    usual = {"options": options, "steps": 4, "batch_size": 8, "evaluate": False}
    zoo_core.train("plain", out="whole", **usual)
    zoo_core.train("plain", out="broken", stop_after=2, **usual)
    zoo_core.train("plain", out="broken", resume=True, **usual)
    assert_same_run("whole", "broken")
    said = " ".join(capsys.readouterr().err.split())
    assert "No stock cell is left" in said and "cannot be replayed" not in said

    model, rows = zoo_core.load("whole"), normal(5, SIDE, SIDE)
    answers = [*model.predict(list(rows[:1])), *model.predict(list(rows[1:2])), *model.predict(list(rows[2:]))]
    model.export("onnx", "model.onnx")
    stock = networks[kind](SIDE, 2, HIDDEN)
    for ours, theirs in zip(model.network.get_parameters(), stock.get_parameters(), strict=True):
        theirs.set_data(Tensor(ours.asnumpy()))
    logits = stock(Tensor(rows)).asnumpy()
    shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    assert_alike([np.array([list(answer["probabilities"].values()) for answer in answers])], [shares])
    assert_alike(onnxruntime.InferenceSession("model.onnx").run(None, {"inputs": rows}), [logits])
