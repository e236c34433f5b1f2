"""What a result says beside its scores: their intervals, the scores without rows that were trained on, and warnings."""

import json
from pathlib import Path

import numpy as np
import pytest

import toy_plugin
import zoo_core
from toy_plugin import write_numbers

pytestmark = pytest.mark.end_to_end
QUICK = ("--set", "train.mode=pynative", "--json")


@pytest.fixture
def overlapping(toy):
    """10 of the 40 dev rows are training rows."""
    Path("data").mkdir()
    trained = write_numbers(Path("data/train.txt"), 60).read_text().splitlines(keepends=True)
    new = write_numbers(Path("new.txt"), 30, seed=1, slope=2).read_text()
    Path("data/dev.txt").write_text("".join(trained[:10]) + new)


def test_train_eval_and_the_report_give_the_score_without_the_rows_that_were_trained_on(overlapping, zoo):
    done = zoo("train", "toy", "--data", "data", "--out", "run", *QUICK)
    result, rest = done.json, done.json["without_overlap"]
    rows = np.loadtxt("new.txt")
    errors = np.array([answer["prediction"] for answer in zoo_core.load("run").predict(data="new.txt")]) - rows[:, 3]
    assert (result["n"], rest["n"]) == (40, 30)
    assert rest["metrics"]["loss"] == pytest.approx(np.mean(errors**2), rel=1e-4)
    assert rest["metrics"]["loss"] > result["metrics"]["loss"]
    assert f"also stand in train, on 30 rows: loss {rest['metrics']['loss']:.4f}" in done.err
    assert result["warnings"] == ["10 of the 40 dev rows also stand in train, which flatters the score."]

    for data in ((), ("--data", "data/dev.txt", "--batch-size", 7)):
        again = zoo("eval", "run", *data, "--json").json
        assert again["intervals"]["loss"] == pytest.approx(result["intervals"]["loss"], rel=1e-4)
        assert again["without_overlap"]["intervals"]["loss"] == pytest.approx(rest["intervals"]["loss"], rel=1e-4)
        assert again["warnings"][0].startswith("10 of the 40")
    clean = zoo("eval", "run", "--data", "new.txt", "--json").json
    assert (clean["without_overlap"], clean["warnings"]) == (None, [])
    assert clean["intervals"]["loss"] == pytest.approx(rest["intervals"]["loss"], rel=1e-4)
    assert "no score on new rows" in zoo("eval", "run", "--data", "data/train.txt").out

    (summary,) = zoo("report", "run", "--out", "report.html", "--json").json["results"]
    assert all(summary[key] == result[key] for key in ("intervals", "without_overlap", "warnings"))
    page = Path("report.html").read_text()
    for scored in (result, rest):
        assert "{:.4f} to {:.4f}".format(*scored["intervals"]["loss"]) in page
    assert f"<li>{result['warnings'][0]}</li>" in page

    write_numbers(Path("data/train.txt"), 60, seed=5)
    changed = zoo("eval", "run", "--json")
    assert changed.json["without_overlap"] is None and "not checked" in changed.err


def test_a_result_stored_without_intervals_still_reports(toy, zoo):
    zoo("train", "toy", "--out", "run", *QUICK)
    record = json.loads(Path("run/run.json").read_text())
    del (
        record["warnings"],
        record["result"]["intervals"],
        record["result"]["without_overlap"],
        record["result"]["warnings"],
    )
    Path("run/run.json").write_text(json.dumps(record))
    assert zoo("report", "run", "--out", "report.html", "--json").json["results"][0]["intervals"] == {}
    assert f"{record['result']['metrics']['loss']:.4f}" in Path("report.html").read_text()


def test_the_intervals_are_those_of_the_best_step_whether_or_not_the_run_was_resumed(overlapping, zoo):
    flags = "--data", "data", "--eval-every", 2, "--set", "train.best_is=highest", *QUICK
    whole = zoo("train", "toy", "--out", "whole", *flags).json
    zoo("train", "toy", "--out", "run", "--stop-after", 11, *flags)
    resumed = zoo("train", "toy", "--out", "run", "--resume", "--json").json
    assert int(whole["checkpoint"].rpartition("-")[2]) < 11
    assert all(resumed[key] == whole[key] for key in ("metrics", "intervals", "without_overlap", "warnings"))


def test_two_workers_give_the_intervals_that_one_process_finds(overlapping):
    together = zoo_core.train("toy", data="data", out="run", workers=2)
    alone = zoo_core.load("run").evaluate()
    assert together.intervals["loss"] == pytest.approx(alone.intervals["loss"], rel=1e-4)
    assert together.without_overlap["n"] == 30 and together.warnings == alone.warnings


def test_warnings_are_listed_from_any_source_from_the_cache_and_after_a_resume(overlapping, zoo, monkeypatch):
    read = toy_plugin.Numbers.read

    def warning_read(self, files, *, labels):
        zoo_core.warn("From the reader.")
        return read(self, files, labels=labels)

    def collate(self, rows, chosen, key):
        if key is not None:
            zoo_core.say("Warning: From a batch.")
        return zoo_core.Task.collate(self, rows, chosen, key)

    monkeypatch.setattr(toy_plugin.Numbers, "read", warning_read)
    monkeypatch.setattr(toy_plugin.Numbers, "doubts", lambda self, examples: ["A doubt."])
    monkeypatch.setattr(toy_plugin.ToyTask, "describe", lambda self, rows: ["A note.", "Warning: From the task."])
    monkeypatch.setattr(toy_plugin.ToyTask, "collate", collate)
    Path("data/train.txt").write_text(Path("data/train.txt").read_text() + "1 2 3 4\n")  # not in the cache yet
    first = zoo("train", "toy", "--data", "data", "--out", "run", "--steps", 5, *QUICK)
    resumed = zoo("train", "toy", "--out", "run", "--resume", "--steps", 20, "--json")
    for done in (first, resumed):
        said = [line.removeprefix("Warning: ") for line in done.err.splitlines() if line.startswith("Warning: ")]
        assert done.json["warnings"] == said
        assert {"From the reader.", "A doubt.", "From a batch.", "From the task. (This is about dev.txt.)"} < set(said)
    (gone,) = set(first.json["warnings"]) - set(resumed.json["warnings"])
    assert "only 5 updates" in gone
    assert "From the reader." in zoo("eval", "run", "--json").json["warnings"]


@pytest.mark.parametrize("options", [{}, {"data.split": "group", "data.split_by": "shop"}])
def test_held_out_rows_that_belong_together_give_a_wide_interval(options):
    rng = np.random.default_rng(0)
    rows = [f"{rng.normal():.4f},{rng.normal():.4f},s{n},{'ab'[rng.integers(2)]}\n" for n in range(100)]
    Path("rows.csv").write_text("x,y,shop,label\n" + "".join(rng.permutation(rows * 20)))
    options = options | {"train.mode": "pynative", "train.metrics": "accuracy"}
    result = zoo_core.train("tabular", data="rows.csv", out="run", steps=20, options=options)
    low, high = result.intervals["accuracy"]
    assert result.n == 200 and result.without_overlap is None
    assert high - low > 0.35  # 200 independent rows would give at most 0.14
    assert zoo_core.load("run").evaluate().intervals["accuracy"] == [low, high]
