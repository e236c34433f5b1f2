"""The kernels inside the runner: sparse tables, whole recipes against stock operators, and machines without them."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mindspore import Tensor, nn

import zoo_core
from helpers import assert_close, job_of, last_tensors, losses, zoo_process
from zoo_core import Batch, stock_operators
from zoo_core.config import registry
from zoo_core.ops.library import GROUPS, fused
from zoo_core.optim.clipping import ClipGlobalNorm, ClipValue
from zoo_core.optim.loss_scale import DynamicLossScale
from zoo_core.optim.optimizers import Adagrad, Adam, AdamW, Momentum
from zoo_core.runtime.compiled import eager
from zoo_core.runtime.parameters import assign
from zoo_core.training.step.step import TrainStep
from zoo_models import Embedding


class TwoLookUps(nn.Cell):
    def __init__(self, entries, width):
        super().__init__()
        values = np.random.default_rng(0).standard_normal((entries, width), np.float32)
        self.table = Embedding(entries, width, lambda shape: Tensor(values), sparse=True)

    def construct(self, batch):
        pairs = self.table(batch["ids"][0]) * self.table(batch["ids"][1]) * batch["factor"]
        return {"pairs": pairs.sum(), "penalty": self.table.squares() * 0.01}

    def term_weights(self, batch):
        return {"pairs": batch["ids"].shape[1], "penalty": 1}


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    "optimizer", [Adam(weight_decay=0.1, eps=1e-3), AdamW(eps=1e-3), Momentum(nesterov=True), Adagrad()]
)
@settings(max_examples=5)
@given(st.integers(1, 90), st.integers(1, 19), st.integers(1, 40))
@example(2003, 17, 600)
def test_a_sparse_table_gets_the_updates_of_a_dense_one(optimizer, entries, width, reads):
    ids = np.random.default_rng(reads).integers(entries, size=(4, 2, 2, reads), dtype=np.int32)
    results = []
    for stock in ((), GROUPS):
        with eager(), stock_operators(stock):
            loss = TwoLookUps(entries, width)
            step = TrainStep(loss, loss, optimizer, {"a": DynamicLossScale(), "b": ClipGlobalNorm(limit=0.1)})
            assert (loss.table.collector is None) == bool(stock)
            for number, factor in enumerate(np.float32([1, np.inf, 2, 1])):  # a skipped update must leave no trace
                batches = [Batch({"ids": batch_ids, "factor": factor}, np.arange(1)) for batch_ids in ids[number]]
                assert step(batches, 0.1, number).applied == (number != 1)
            results.append([each.asnumpy() for each in (loss.table.weight, *step.gradients(batches, 0)[1])])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, 0, 2e-5 * np.abs(theirs).max())


def test_a_wrap_cell_that_reads_gradients_gets_dense_ones():
    loss = TwoLookUps(5, 3)
    TrainStep(loss, loss, Adam(), {"clip": ClipValue()})
    assert loss.table.collector is None


@pytest.mark.end_to_end
@pytest.mark.parametrize("recipe", [entry.name for entry in registry.entries("recipe")])
def test_a_recipe_has_the_loss_and_gradients_of_its_fallbacks(recipe, tiny_run, tmp_path):
    options = {"preset": "tiny", "train.mode": "pynative", "train.evaluate": False}
    if recipe == "vgg16-cifar10":
        options["train.seed"] = 1  # with the usual one, a ReLU is so near to 0 that the compiler's rounding decides it
    if recipe == "ternarybert":
        options["recipe.activation_bits"] = 0  # the last bit of a value may decide its rounding
    if recipe in ("tinybert-task", "ternarybert", "tinybert-general"):
        options["train.teacher"] = tiny_run("bert-pretrain" if "general" in recipe else "bert-glue").run
    job, results = job_of(recipe, options, tmp_path / "job"), []
    start = [(parameter, parameter.asnumpy().copy()) for parameter in job.plan[0].phase.loss.get_parameters()]
    for stock in (GROUPS, ()):
        for parameter, values in start:  # a forward pass changes some
            assign(parameter, values)
        with eager(), stock_operators(stock):
            results.append(job.step_for(job.plan[0]).gradients(job.loader.batches(0), 0))
    (their_terms, theirs), (terms, ours) = results
    assert terms == pytest.approx(their_terms, rel=1e-4, abs=1e-7)
    ours, theirs = (np.concatenate([each.asnumpy().ravel() for each in side]) for side in (ours, theirs))
    assert np.linalg.norm(ours - theirs) < 5e-3 * np.linalg.norm(theirs)


@pytest.mark.end_to_end
@pytest.mark.parametrize("recipe", ["bert-glue", "vgg16-cifar10", "deepfm-criteo", "elmo-lm"])
def test_a_run_scores_the_same_on_stock_operators(recipe, tiny_run):
    result = tiny_run(recipe)
    with eager(), stock_operators():
        assert_close(zoo_core.load(result.run).evaluate().metrics, result.metrics, 1e-4)


@pytest.mark.end_to_end
def test_a_network_that_has_been_compiled_with_kernels_exports_without_them(tiny_run):
    model = zoo_core.load(tiny_run("mobilenetv2-cifar10").run)
    zoo_core.Compiled(model.network)(np.zeros((1, 3, 32, 32), np.float32))
    assert model.export("mindir", "model.mindir", batch_size=1)["largest_difference"] < 1e-4
    assert b"libzoo" not in Path("model.mindir").read_bytes()


@pytest.mark.end_to_end
def test_with_a_wrong_compiler_a_run_goes_on_from_its_checkpoint_with_one_notice(zoo, tmp_path):
    command = ["train", "deepfm-criteo", "--preset", "tiny", "--steps", 6, "--set", "train.mode=pynative", "--resume"]
    zoo(*command, "--out", "fused")
    zoo(*command, "--out", "mixed", "--stop-after", 3)
    done = zoo_process(*command, "--out", "mixed", env=os.environ | {"CC": str(tmp_path / "absent")})
    assert done.status == 0 and done.err.count("stock operators") == 1 and "no C compiler" in done.err
    np.testing.assert_allclose(losses("mixed"), losses("fused"), 1e-4)
    assert {k: v.shape for k, v in last_tensors("mixed").items()} == {
        k: v.shape for k, v in last_tensors("fused").items()
    }


@pytest.mark.end_to_end
@pytest.mark.parametrize("cc", [None, pytest.param("exit 1", marks=pytest.mark.slow)], ids=["absent", "broken"])
def test_without_a_compiler_on_the_system_the_kernels_run_and_those_of_a_package_too(cc, zoo, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    if cc:
        (programs / "cc").write_text(f"#!/bin/sh\n{cc}")
        (programs / "cc").chmod(0o755)
    bare = {name: value for name, value in os.environ.items() if name != "CC"}
    bare |= {"PATH": str(programs), "ZOO_CACHE": str(tmp_path / "cache"), "HOME": str(tmp_path / "no home")}
    command = ["train", "deepfm-criteo", "--preset", "tiny", "--steps", 6, "--set", "train.mode=pynative"]
    command += ["--set", "optimizer.name=lion"]
    done = zoo_process(*command, "--out", "bare", env=bare)
    assert done.status == 0 and "missing" not in done.err, done.err
    libraries = [file.read_bytes() for file in tmp_path.glob("cache/kernels/*/libzoo.so")]
    assert all(any(name in library for library in libraries) for name in (b"prepacked_dense", b"lion"))
    zoo(*command, "--out", "usual")
    np.testing.assert_allclose(losses("bare"), losses("usual"), 1e-4)


def test_zoo_stock_turns_groups_off(zoo, monkeypatch):
    monkeypatch.setenv("ZOO_STOCK", "dense,lstm")
    assert [group for group in GROUPS if not fused(group)] == ["dense", "lstm"]
    assert "but for dense, lstm" in zoo("doctor", "--json").json["kernels"]
    monkeypatch.setenv("ZOO_STOCK", "dens")
    assert zoo("train", "bert-glue", "--preset", "tiny").refused("ZOO_STOCK", "dense")


@pytest.mark.parametrize(("recipe", "ids"), [("bert-glue", "sequence_ids"), ("transformer-nmt", "source_sequence_ids")])
def test_next_to_no_padding_is_computed(recipe, ids, tmp_path):
    job = job_of(recipe, {"preset": "tiny", "train.batch_size": 32}, tmp_path / "job")
    assert np.mean([batch.arrays[ids] > 0 for update in range(12) for batch in job.loader.batches(update)]) > 0.9
