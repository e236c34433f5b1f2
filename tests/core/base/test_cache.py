"""The cache serves nothing stale or half-written, whatever happens to the commands that share it."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from helpers import job_of
from toy_plugin import Toy, write_numbers
from zoo_core.base.cache import cached_folder
from zoo_tcn.data import Sequences

TASK = """
from toy_plugin import ToyTask

class Scaled(ToyTask):
    def encode(self, examples, *, labels):
        columns = super().encode(examples, labels=labels)
        return columns | {"x": columns["x"] * FACTOR}
"""
KILLED = """
import os, signal, toy_plugin, zoo_core

encode = toy_plugin.ToyTask.encode
def encode_or_die(task, examples, labels):
    if len(examples) == 3000 % toy_plugin.Numbers.chunk_size:
        os.kill(os.getpid(), signal.SIGKILL)
    return encode(task, examples, labels=labels)
toy_plugin.ToyTask.encode = encode_or_die
zoo_core.train("toy", data="train.txt", out="run", evaluate=False)
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))


def encoded(scratch):
    return job_of("toy", {"data.path": "train.txt", "train.evaluate": False}, Path(scratch)).rows["x"]


def test_rows_are_encoded_again_when_the_package_of_the_task_changes(toy, tmp_path, monkeypatch):
    numbers = np.loadtxt(write_numbers(Path("train.txt"), 20), np.float32)[:, :3]
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(Toy, "task", lambda _, setup: __import__("other_package").Scaled(setup.config.model.build()))
    for number, factor in enumerate([1, 1, 2]):
        Path("other_package.py").write_text(TASK.replace("FACTOR", str(factor)))
        np.testing.assert_array_equal(encoded(f"job-{number}"), factor * numbers)
        del sys.modules["other_package"]
    assert len(list(Path("cache/encoded").glob("*/columns.json"))) == 2


@pytest.mark.end_to_end
def test_a_kill_during_encoding_leaves_no_rows_and_no_lock_in_force(toy):
    numbers = np.loadtxt(write_numbers(Path("train.txt"), 3000), np.float32)[:, :3]
    assert subprocess.run([sys.executable, "-c", KILLED], timeout=600).returncode == -signal.SIGKILL
    assert list(Path("cache/encoded").glob(".*.partial/0.values")) and list(Path("cache/encoded").glob("*.lock"))
    np.testing.assert_array_equal(encoded("job"), numbers)
    assert not list(Path("cache/encoded").glob(".*.partial"))


def test_a_second_command_waits_for_the_first_and_does_not_write_again(capsys):
    writing, finish, said = threading.Event(), threading.Event(), ""

    def fill(folder):
        writing.set()
        finish.wait(60)
        (folder / "file").write_text("whole")

    with ThreadPoolExecutor() as pool:
        first = pool.submit(cached_folder, "encoded", "key", fill)
        writing.wait(60)
        second = pool.submit(cached_folder, "encoded", "key", lambda folder: 1 / 0)
        while "Waiting for another command" not in said and not second.done():
            time.sleep(0.01)
            said += capsys.readouterr().err
        finish.set()
    assert said and first.result() == second.result() and (first.result() / "file").read_text() == "whole"


def test_a_long_table_is_grouped_once_for_its_features_and_labels(monkeypatch):
    Path("a.csv").write_text("id,t,heat,y\n" + "".join(f"m{n},0,{n},{n % 2}\n" for n in range(10)))
    read, passes = Sequences.read, []
    monkeypatch.setattr(Sequences, "read", lambda *given, labels: passes.append(1) or read(*given, labels=labels))
    job = job_of("tcn-binary", {"data.path": "a.csv", "preset": "cpu"}, Path("job"))
    # Also twice to see whether it is random, twice to choose and to make the split, and once to encode each side.
    assert len(passes) == 7
    (held_out,) = job.splits.scored[0]
    assert f'"means": [{(45 - held_out.numbers.item()) / 9}]' in (job.assets / "features.json").read_text()


@pytest.mark.parametrize("damage", [lambda raw: bytes(len(raw)), lambda raw: raw[:-8]], ids=["zeroed", "cut"])
def test_damaged_rows_are_encoded_again(damage, toy, zoo, tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    command = ["train", "toy", "--set", "train.mode=pynative", "--json", "--out"]
    expected = zoo(*command, "first").json["metrics"]
    for file in tmp_path.glob("cache/encoded/*/0.values"):
        file.write_bytes(damage(file.read_bytes()))
    again = zoo(*command, "second")
    assert again.json["metrics"] == expected and "is damaged, so it is made again" in again.err


def test_a_cut_library_of_kernels_is_built_again(tmp_path, monkeypatch):
    from zoo_core.ops import building

    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(building, "_compile", lambda *given: (given[-1] / "libzoo.so").write_text("whole"))
    building.built_library().write_text("who")
    assert building.built_library().read_text() == "whole"


@pytest.mark.end_to_end
def test_data_with_no_files_is_read_each_time(toy, zoo, monkeypatch):
    import toy_plugin

    table = [[1.0, 2.0, 3.0, 4.0]] * 30
    monkeypatch.setattr(toy_plugin.Numbers, "brings_data", classmethod(lambda cls: True))
    monkeypatch.setattr(toy_plugin.Numbers, "find", lambda self, folder: {"train": [], "dev": []})
    monkeypatch.setattr(toy_plugin.Numbers, "read", lambda self, files, labels: iter(table))
    assert "train: 30 rows" in zoo("train", "toy", "--data", "numbers", "--dry-run").err
    table = table * 2
    assert "train: 60 rows" in zoo("train", "toy", "--data", "numbers", "--dry-run").err
    assert zoo("train", "toy", "--data", "numbers", "--out", "run", "--stop-after", 1).status == 0
    table = table[::-1] + table
    assert zoo("train", "toy", "--out", "run", "--resume").refused("data has changed")
