"""Runs of format 1. tests/test_promises.py opens real ones; here a new run stands in, for each change on its own."""

import json
from pathlib import Path

import numpy as np
import pytest

import toy_plugin
import zoo_core
from helpers import logged
from zoo_core.base.files import content_hash

pytestmark = pytest.mark.usefixtures("toy")


def stopped_run_of_format_1(**arguments):
    zoo_core.train("toy", out="run", stop_after=6, options={"train.mode": "pynative"}, **arguments)
    record = json.loads(Path("run/run.json").read_text())
    del record["origins"], record["given"], record["packages"]["schedule"]
    Path("run/run.json").write_text(json.dumps(record | {"format": 1}))


def test_a_recipe_migrates_its_options_and_assets_and_the_run_is_not_touched(monkeypatch):
    stopped_run_of_format_1()
    before = content_hash(Path("run"))

    def migrate(cls, run_format, options, assets):
        options["train.eval_batch_size"] = 7
        (assets / "added.txt").write_text(f"format {run_format}")

    def task(self, setup):
        seen.append((setup.config.train.eval_batch_size, (setup.assets / "added.txt").read_text()))
        return usual_task(self, setup)

    seen, usual_task = [], toy_plugin.Toy.task
    monkeypatch.setattr(toy_plugin.Toy, "migrate", classmethod(migrate))
    monkeypatch.setattr(toy_plugin.Toy, "task", task)
    zoo_core.load("run")
    assert content_hash(Path("run")) == before
    zoo_core.train("toy", out="run", resume=True)
    zoo_core.load("run")
    assert seen == [(7, "format 1")] * 3


def test_a_run_of_the_current_format_is_not_migrated(monkeypatch):
    zoo_core.train("toy", out="run", steps=1, options={"train.mode": "pynative"})
    monkeypatch.setattr(toy_plugin.Toy, "migrate", lambda *arguments: pytest.fail("migrated"))
    assert zoo_core.load("run").evaluate().step == 1


def test_checkpoints_are_ranked_to_the_end_as_they_were_at_the_start(monkeypatch, capsys):
    def score(self, rows, outputs):
        return {"mae": np.abs(np.array(outputs) - rows["y"][:, 0]).mean()}

    monkeypatch.setattr(toy_plugin.ToyTask, "metric_names", ("mae",))
    monkeypatch.setattr(toy_plugin.ToyTask, "score", score)
    with monkeypatch.context() as patch:
        patch.setattr(toy_plugin.ToyTask, "greater_is_better", {"mae": True})
        stopped_run_of_format_1(eval_every=2)
    capsys.readouterr()
    result = zoo_core.train("toy", out="run", resume=True)
    assert result.metrics["mae"] == max(line["metrics"]["mae"] for line in logged("run") if "metrics" in line)
    assert "the highest mae" in capsys.readouterr().err
