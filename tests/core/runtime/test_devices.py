from itertools import groupby
from pathlib import Path

import mindspore
import numpy as np
import pytest

import zoo_core
from helpers import assert_same_run, last_tensors, logged, losses, steps_saved
from toy_plugin import write_numbers
from zoo_core.runtime.device import use_device, use_fusion


@pytest.fixture
def plain(toy):
    return zoo_core.train("toy", out="plain").run


@pytest.mark.end_to_end
@pytest.mark.parametrize("optimizer", ["adamw", "lamb", "momentum", "adagrad"])
def test_pynative_mode_trains_as_the_graph_does(optimizer, toy):
    for mode in ("graph", "pynative"):
        options = {"train.mode": mode, "optimizer.name": optimizer, "wrap_cells.clip-global-norm": True}
        zoo_core.train("toy", out=mode, options=options | {"wrap_cells.dynamic-loss-scale": True}, evaluate=False)
    np.testing.assert_allclose(losses("pynative"), losses("graph"), rtol=1e-4)


@pytest.mark.end_to_end
def test_sinking_loses_no_tail(plain):
    assert_same_run(zoo_core.train("toy", out="run", options={"train.sink": 7}).run, plain)


@pytest.mark.end_to_end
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


@pytest.mark.end_to_end
def test_float16_keeps_float32_weights_and_skips_a_forced_overflow(plain):
    zoo_core.train("toy", out="half", options={"train.precision": "float16", "wrap_cells.dynamic-loss-scale.start": 8})
    np.testing.assert_allclose(losses("half"), losses(plain), rtol=0.02)
    assert losses("half") != losses(plain) and last_tensors("half")["0.weight"].dtype == np.float32

    zoo_core.train("toy", out="run", options={"train.precision": "float16"})  # its scale of 2^16 is beyond float16
    lines = [line for line in logged("run") if "loss" in line]
    assert lines[0]["skipped"] and lines[1]["loss_scale"] == 2**15 and "skipped" not in lines[-1]


@pytest.mark.end_to_end
@pytest.mark.parametrize("recipe", ["bert-glue", "vgg16-cifar10"])
def test_a_family_trains_in_float16_as_it_does_in_float32(recipe):
    """Without dropout, whose masks follow the layout of a batch, which differs between kernels and stock operators."""
    half = {"train.precision": "float16", "wrap_cells.dynamic-loss-scale.start": 128}
    for out, options in (("half", half), ("full", {"train.mode": "pynative"})):
        options |= {"model.dropout": 0.0}
        zoo_core.train(recipe, preset="tiny", out=out, options=options, stop_after=3, evaluate=False)
    assert not any("skipped" in line for line in logged("half"))
    np.testing.assert_allclose(losses("half"), losses("full"), rtol=0.01)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--device", "gpu:1"], ["gpu:1", "CUDA 11", "--device cpu"]),
        (["--device", "ascend", "--workers", "2"], ["ascend", "CANN"]),
        (["--device", "tpu"], ["no device 'tpu'"]),
        (["--set", "train.fusion=on"], ["fusion", "GPU"]),
    ],
)
def test_what_the_machine_lacks_is_refused_before_any_work(toy, zoo, flags, words):
    outcome = zoo("train", "toy", *flags)
    assert outcome.refused(*words) and "rows" not in outcome.err


# These stand in for a device, so they show what zoo asks of MindSpore, and not what the device does.


@pytest.mark.parametrize(
    ("target", "asked"),
    [("GPU", {"enable_graph_kernel": True}), ("Ascend", {"jit_config": {"jit_level": "O1"}}), ("CPU", {})],
)
def test_each_device_has_its_own_switch_for_fusion(target, asked, monkeypatch):
    found = {}
    monkeypatch.setattr(mindspore, "get_context", lambda key: target)
    monkeypatch.setattr(mindspore, "set_context", found.update)
    use_fusion(True)
    assert found == asked


@pytest.mark.parametrize(("device", "switch"), [("gpu", "conv_allow_tf32"), ("ascend", "conv_allow_hf32")])
def test_a_device_is_asked_to_convolve_in_float32(device, switch, monkeypatch):
    asked = []
    monkeypatch.setattr(mindspore, "set_device", lambda *_: None)
    monkeypatch.setattr(getattr(mindspore.device_context, device).op_precision, switch, asked.append)
    use_device(device)
    assert asked == [False]


def test_an_overflow_that_only_the_status_register_shows_skips_the_update(toy, monkeypatch):
    # It is read before and after the gradients. The first overflow is left from earlier work.
    finite = iter([False, True, True, False, True, True])
    monkeypatch.setattr("zoo_core.training.step.step.on_ascend", lambda: True, raising=False)
    monkeypatch.setattr(mindspore.amp, "all_finite", lambda _: mindspore.Tensor(next(finite)))
    options = {"wrap_cells.dynamic-loss-scale.start": 8, "train.mode": "pynative"}
    zoo_core.train("toy", out="run", steps=3, evaluate=False, options=options)
    lines = [(line["loss_scale"], "skipped" in line) for line in logged("run") if "loss" in line]
    assert lines == [(8, False), (8, True), (4, False)]
