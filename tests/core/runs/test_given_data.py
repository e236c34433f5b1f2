"""Data that was given in memory stays with its run."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import zoo_core
from helpers import assert_same_run

INPUTS = np.random.default_rng(0).normal(size=(80, 3))
LABELS = np.where(INPUTS[:, 1] > 0, "up", "down")
TABLE = {"x": INPUTS[:, 1].tolist(), "label": LABELS.tolist()}
SPLITS = {"train": (INPUTS[:60], LABELS[:60]), "validation": (INPUTS[60:], LABELS[60:])}
pytestmark = pytest.mark.usefixtures("private_cache")


def train(data, out="run", **more):
    options = {"train.mode": "pynative"}
    return zoo_core.train("tabular", data=data, out=out, preset="tiny", steps=4, options=options, **more)


def forget_data():
    """Deletes the cache, but for the kernels, which take long to build."""
    for folder in Path("cache").iterdir():
        if folder.name in ("memory", "encoded", "scratch"):
            shutil.rmtree(folder)


def data_files(folder):
    files = (path for path in Path(folder).rglob("*") if path.name != "held.npz")  # which only marks rows
    return [path for path in files if path.suffix == ".npz" or path.name == "data.jsonl"]


@pytest.mark.end_to_end
@pytest.mark.parametrize("data", [TABLE, SPLITS], ids=["table", "splits"])
def test_a_moved_run_is_scored_and_resumed_without_the_cache(data):
    stopped = train(data, stop_after=2)
    forget_data()
    Path("run").rename("moved")
    shutil.copytree("moved", "copy")
    assert zoo_core.load("moved").evaluate().metrics == pytest.approx(stopped.metrics, abs=1e-5)
    zoo_core.train("tabular", out="moved", resume=True)
    train(data, "copy", resume=True)
    train(data, "unbroken")
    assert_same_run("moved", "copy")
    assert len(data_files("moved")) == len(data_files("copy")) == len(data_files("unbroken"))
    assert zoo_core.train("tabular", config="moved/config.toml", out="again").step == 4
    shutil.rmtree("moved")
    assert zoo_core.load("again").evaluate().n == stopped.n


@pytest.mark.end_to_end
def test_workers_leave_the_data_with_the_run():
    result = train(TABLE, workers=2)
    forget_data()
    assert zoo_core.load("run").evaluate().metrics == pytest.approx(result.metrics, abs=1e-5)


def test_a_dry_run_and_a_refused_one_leave_no_data():
    train(TABLE, dry_run=True)
    assert not Path("run").exists() and not data_files(".")
    train(TABLE, stop_after=2)
    kept = data_files(".")
    with pytest.raises(zoo_core.UserError, match="data has changed"):
        train(TABLE | {"x": TABLE["x"][::-1]}, resume=True)
    assert data_files(".") == kept


@pytest.mark.end_to_end
def test_no_command_writes_over_it_and_a_users_data_folder_stays_theirs(zoo):
    Path("run/data").mkdir(parents=True)
    train(TABLE)
    train(TABLE, "other")
    (file,) = data_files("run")
    Path("rows.csv").write_text("x\n1\n")
    assert zoo("predict", "other", "--data", "rows.csv", "--out", file).refused("belongs to the run")
    assert zoo("train", "tabular", "--out", file.parent / "inner").refused("among the files of the run")
    assert zoo("predict", "run", "--data", "rows.csv", "--out", "run/data/answers.csv").status == 0


def test_a_stored_run_whose_data_is_in_the_cache_takes_it_in_when_resumed():
    stopped = train(TABLE, stop_after=2)
    Path("run/given-data").rename("cache/memory")
    (file,), config = data_files("cache/memory"), Path("run/config.toml")
    config.write_text(re.sub(r'(?m)^path = ".*"', f'path = "{file.resolve().as_posix()}"', config.read_text()))
    record = Path("run/run.json")
    record.write_text(record.read_text().replace('"format": 2', '"format": 1'))
    assert zoo_core.load("run").evaluate().n == stopped.n and not data_files("run")
    zoo_core.train("tabular", out="run", resume=True)
    forget_data()
    assert zoo_core.load("run").evaluate().n == stopped.n
