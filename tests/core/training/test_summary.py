"""What a run shows of itself besides its log: the summary in the terminal, and TensorBoard's events."""

import importlib.util
import shutil
import time

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import zoo_core
from helpers import logged, losses
from zoo_core.training.result import curve

QUICK = {"train.mode": "pynative"}


def test_a_curve_has_a_column_for_each_stretch_and_names_its_extremes():
    assert curve([4, 3, 2, 1], " #") == ["         4 |#", "           |##", "           |###", "         1 |####"]
    assert curve([4, 6] * 50 + [0, 2] * 50, " #")[0] == "         5 |" + "#" * 25
    assert curve([7, 7], " #") == ["         7 |", "           |", "           |", "         7 |##"]


def test_training_ends_with_the_curve_of_the_whole_run_and_its_result(toy, zoo):
    zoo_core.train("toy", out="run", stop_after=12, options=QUICK)
    done = zoo("train", "toy", "--out", "run", "--resume", "--json")
    _, top, _, _, bottom, speed, result, intervals, *_ = done.err.partition("Loss over 20 steps:")[2].splitlines()
    assert top.split()[0] == f"{max(losses('run')):.4g}" and bottom.split()[0] == f"{min(losses('run')):.4g}"
    assert top.partition("|")[2][np.argmax(losses("run"))] == "█" and len(bottom.partition("|")[2]) == 20
    assert f"{done.json['examples_per_second']:,.1f} examples a second" in speed
    assert result == f"Result of step 20 on 20 rows: loss {done.json['metrics']['loss']:.4f}"
    assert intervals == "95% intervals: loss {:.4f} to {:.4f}".format(*done.json["intervals"]["loss"])


def test_tensorboard_reads_what_the_log_holds_also_where_steps_were_made_twice(toy):
    zoo_core.train("toy", out="run", eval_every=5, save_every=10, options=QUICK | {"train.tensorboard": True})
    for step in (15, 20):
        shutil.rmtree(f"run/checkpoints/step-{step}", ignore_errors=True)
    time.sleep(1)  # a file of events is named by the second
    zoo_core.train("toy", out="run", resume=True)
    events, lines = EventAccumulator("run/tensorboard").Reload(), logged("run")
    expected = {
        "train/loss": [(line["step"], line["loss"]) for line in lines if "loss" in line],
        "train/lr": [(line["step"], line["lr"]) for line in lines if "lr" in line],
        "eval/loss": [(line["step"], line["metrics"]["loss"]) for line in lines if "metrics" in line],
    }
    assert [len(points) for points in expected.values()] == [20, 20, 4]
    for tag, points in expected.items():
        np.testing.assert_allclose([(each.step, each.value) for each in events.Scalars(tag)], points, rtol=1e-6)


def test_without_its_extra_tensorboard_is_refused_before_any_work(toy, zoo, monkeypatch, tmp_path):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "tensorboardX" else find(name))
    assert zoo("train", "toy", "--set", "train.tensorboard=true").refused("pip install tensorboardX")
    assert list(tmp_path.iterdir()) == []
