"""Stopping in every way, and going on as if nothing had happened."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

import zoo_core
from helpers import ZOO, assert_same_run, logged, steps_saved, zoo_process
from toy_plugin import ToyTask, write_numbers

pytestmark = pytest.mark.usefixtures("toy")
SHORT = ["train", "toy", "--save-every", 5, "--eval-every", 10, "--set", "wrap_cells.dynamic-loss-scale.window=3"]


@pytest.fixture
def unbroken(zoo):
    return zoo(*SHORT, "--out", "unbroken", "--json").json["run"]


def start(*arguments):
    return subprocess.Popen([*ZOO, *map(str, arguments)], stderr=subprocess.PIPE, text=True)


def wait_for_step(process, run, step):
    log, deadline = Path(run, "metrics.jsonl"), time.monotonic() + 200
    while not (log.exists() and f'"step": {step},' in log.read_text()):
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()[1]
        time.sleep(0.002)


def test_stopping_in_the_middle_of_epochs(zoo, unbroken):
    for step in (3, 10, 11):
        assert zoo(*SHORT, "--out", "run", "--resume", "--stop-after", step, "--json").json["step"] == step
    assert "Resuming from step 11" in zoo("train", "toy", "--out", "run", "--resume").err
    assert_same_run("run", unbroken)


@pytest.mark.end_to_end
@pytest.mark.parametrize("damage", ["cut short", "flipped bit", "no manifest", "changed manifest", "half-saved"])
def test_resuming_passes_over_a_damaged_checkpoint(zoo, unbroken, damage):
    zoo(*SHORT, "--out", "run", "--stop-after", 15)
    newest = Path("run/checkpoints/step-15")
    saved = (newest / "state.safetensors").read_bytes()
    match damage:
        case "cut short":
            (newest / "state.safetensors").write_bytes(saved[:-1])
        case "flipped bit":
            (newest / "state.safetensors").write_bytes(saved[:-1] + bytes([saved[-1] ^ 1]))
        case "no manifest":
            (newest / "manifest.json").write_text("{")
        case "changed manifest":
            text = (newest / "manifest.json").read_text()
            (newest / "manifest.json").write_text(text.replace('"step": 15', '"step": 14'))
        case "half-saved":
            newest.rename(newest.with_name(".step-15.partial"))
    with Path("run/metrics.jsonl").open("a") as log:
        log.write('{"step": 16, "lo')
    resumed = zoo(*SHORT, "--out", "run", "--resume")
    assert "Resuming from step 10" in resumed.err and ("damaged" in resumed.err) == (damage != "half-saved")
    assert_same_run("run", unbroken)
    assert not list(Path("run/checkpoints").glob(".*"))


def test_a_damaged_checkpoint_is_never_scored(zoo, unbroken):
    weights = Path(unbroken, "checkpoints/step-20/weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\0\0")
    assert zoo("eval", unbroken).refused("step-20", "checksum")


@pytest.mark.end_to_end
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits_with_its_status(number):
    process = start("train", "toy", "--steps", 10**6, "--save-every", 0, "--out", "run")
    try:
        wait_for_step(process, "run", 3)
        process.send_signal(number)
        said = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == 128 + number and "Traceback" not in said
    assert steps_saved("run") == [logged("run")[-1]["step"]] and f"saved at step {steps_saved('run')[0]}" in said


@pytest.mark.end_to_end
def test_a_signal_during_an_evaluation_loses_none(zoo, unbroken):
    infer = ToyTask.infer

    def interrupted(task, rows, batch):
        if len(rows) == 20:  # the dev rows, and not a checkpoint's probes
            os.kill(os.getpid(), signal.SIGTERM)
        return infer(task, rows, batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ToyTask, "infer", interrupted)
        assert zoo(*SHORT, "--out", "run").status == 143
    assert steps_saved("run")[-1] == 10
    zoo(*SHORT, "--out", "run", "--resume")
    assert_same_run("run", unbroken)


@pytest.mark.end_to_end
def test_an_evaluation_that_fails_loses_no_update(zoo, unbroken):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ToyTask, "infer", lambda *arguments: 1 / 0)
        failed = zoo(*SHORT, "--out", "run")
    assert failed.status != 0 and "ZeroDivisionError" in failed.err
    assert steps_saved("run")[-1] == 10
    zoo(*SHORT, "--out", "run", "--resume")
    assert_same_run("run", unbroken)


@pytest.mark.end_to_end
def test_sigkill_at_random_moments(zoo):
    """With a checkpoint at each step, most kills land in a save."""
    command = ["train", "toy", "--steps", 300, "--save-every", 1, "--eval-every", 7, "--resume", "--out"]
    assert zoo(*command, "unbroken").status == 0
    rng = random.Random(0)
    for step in (1, 60, 120, 180):
        process = start(*command, "run")
        try:
            wait_for_step(process, "run", step)
            time.sleep(rng.random() * 0.05)
        finally:
            process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    assert zoo_process(*command, "run").status == 0
    assert_same_run("run", "unbroken")


@pytest.mark.end_to_end
def test_a_kill_before_the_first_checkpoint_or_while_the_run_is_made(zoo, unbroken, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("zoo_core.runs.folder.write_json", lambda *_: 1 / 0)
        assert zoo(*SHORT, "--out", "run", "--resume").status == 1
    with monkeypatch.context() as patch:
        patch.setattr("zoo_core.training.trainer.snapshot", lambda *_: 1 / 0)
        assert zoo(*SHORT, "--out", "run", "--resume").status == 1
    assert "from step 0" in zoo(*SHORT, "--out", "run", "--resume").err
    assert_same_run("run", unbroken)


@pytest.mark.end_to_end
def test_what_matters_may_not_change(zoo):
    command = ["train", "toy", "--data", write_numbers(Path("mine.txt"), 50), "--out", "run", "--resume"]
    zoo(*command, "--stop-after", 5)
    assert zoo(*command, "--lr", 0.5).refused("train.lr was 0.02 and is now 0.5")
    assert zoo(*command, "--set", "optimizer.name=lamb").refused("optimizer.name")
    assert zoo(*command, "--steps", 3).refused("step 5")
    assert zoo("train", "bert-clue", "--out", "run", "--resume").refused("a run of toy")
    write_numbers(Path("mine.txt"), 50, seed=9)
    assert zoo(*command).refused("train data", "changed")


@pytest.mark.end_to_end
def test_the_data_may_move_and_the_run_may_grow(zoo):
    zoo_core.train("toy", data=write_numbers(Path("mine.txt"), 50), out="run")
    Path("mine.txt").rename("moved.txt")
    longer = zoo("train", "toy", "--data", "moved.txt", "--out", "run", "--resume", "--steps", 30, "--json")
    assert longer.json["step"] == 30 and "now ends at step 30" in longer.err
