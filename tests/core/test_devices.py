from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

import zoo_core
from helpers import assert_same_run, last_tensors, logged, losses, steps_saved
from toy_plugin import write_numbers


@pytest.fixture
def plain(toy):
    return zoo_core.train("toy", out="plain").run


@pytest.mark.parametrize("optimizer", ["adamw", "lamb", "momentum", "adagrad"])
def test_pynative_mode_trains_as_the_graph_does(optimizer, toy):
    for mode in ("graph", "pynative"):
        options = {"train.mode": mode, "optimizer.name": optimizer, "wrap_cells.clip-global-norm": True}
        zoo_core.train("toy", out=mode, options=options | {"wrap_cells.dynamic-loss-scale": True}, evaluate=False)
    np.testing.assert_allclose(losses("pynative"), losses("graph"), rtol=1e-4)


def test_sinking_loses_no_tail(plain):
    assert_same_run(zoo_core.train("toy", out="run", options={"train.sink": 7}).run, plain)


def test_sinking_runs_ahead_up_to_each_pause_and_names_the_step_of_a_bad_loss(toy, zoo):
    weights = []

    class Watcher(zoo_core.Callback):
        def on_step(self, state):
            weights.append(state.network[0].weight.asnumpy().tobytes())

    zoo_core.train("toy", steps=12, save_every=9, options={"train.sink": 3}, callbacks=[Watcher()])
    # The first update compiles, the epoch of 50 rows ends in the seventh, and the ninth is saved.
    assert [len(list(burst)) for _, burst in groupby(weights)] == [1, 3, 3, 2, 3]

    Path("mine.txt").write_text(write_numbers(Path("mine.txt"), 40).read_text() + "1 1 1 1e38\n" * 40)
    flags = ["--no-eval", "--set", "train.shuffle=false", "--set", "train.sink=8", "--out", "run"]
    assert zoo("train", "toy", "--data", "mine.txt", *flags).refused("step 6")
    assert steps_saved("run") == [] and len(losses("run")) == 5


def test_float16_keeps_float32_weights_and_skips_a_forced_overflow(plain):
    zoo_core.train("toy", out="half", options={"train.precision": "float16", "wrap_cells.dynamic-loss-scale.start": 8})
    np.testing.assert_allclose(losses("half"), losses(plain), rtol=0.02)
    assert losses("half") != losses(plain) and last_tensors("half")["0.weight"].dtype == np.float32

    zoo_core.train("toy", out="run", options={"train.precision": "float16"})  # its scale of 2^16 is beyond float16
    lines = [line for line in logged("run") if "loss" in line]
    assert lines[0]["skipped"] and lines[1]["loss_scale"] == 2**15 and "skipped" not in lines[-1]


@pytest.mark.parametrize("recipe", ["bert-glue", "vgg16-cifar10"])
def test_a_family_trains_in_float16(recipe, tiny_run):
    options = {"train.precision": "float16", "wrap_cells.dynamic-loss-scale.start": 128}
    zoo_core.train(recipe, preset="tiny", out="run", options=options, stop_after=3, evaluate=False)
    assert np.isfinite(losses("run")).all() and not any("skipped" in line for line in logged("run"))
    assert losses("run")[0] < 2 * losses(tiny_run(recipe).run)[0]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--device", "gpu:1"], ["gpu:1", "--device cpu"]),
        (["--device", "ascend", "--workers", "2"], ["ascend"]),
        (["--device", "tpu"], ["no device 'tpu'"]),
        (["--set", "train.fusion=on"], ["fusion", "GPU"]),
    ],
)
def test_what_the_machine_lacks_is_refused_before_any_work(toy, zoo, flags, words):
    outcome = zoo("train", "toy", *flags)
    assert outcome.refused(*words) and "rows" not in outcome.err
