"""`zoo audit`."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import zoo_core
from helpers import ROOT
from planted import QUICK, write_csv, write_points, write_sentences
from zoo_core import Rows
from zoo_core.auditing import audit
from zoo_core.auditing.start_features import _features
from zoo_core.data.splits import Split
from zoo_core.inference.loaded_run import load_run
from zoo_datasets import TextExample

pytestmark = pytest.mark.usefixtures("planted")


def write_with_flips():
    clean = pd.read_csv(write_points(noise=0))
    flipped = sorted((clean.Signal + 0.4 * clean.Hint).abs().nlargest(40).index[::5] + 1)
    return write_points(noise=0, flipped=flipped), flipped


@pytest.mark.end_to_end
def test_the_flipped_rows_come_first_as_lines_and_in_a_workbook(zoo, terminal):
    data, flipped = write_with_flips()
    zoo_core.train("line", data=data, options=QUICK, out="run")
    before, done = sorted(Path("run").rglob("*")), zoo("audit", "run")
    rows, table = [json.loads(line) for line in done.out.splitlines()], pd.read_csv(data)
    assert sorted(row["row"] for row in rows[:8]) == flipped and sorted(row["row"] for row in rows) == [*range(1, 201)]
    assert [row["doubt"] for row in rows] == sorted((row["doubt"] for row in rows), reverse=True)
    first = rows[0]
    assert list(first)[:5] == ["row", "label", "prediction", "doubt", "where"]
    assert first["label"] == table.label[first["row"] - 1] != first["prediction"]
    assert (first["where"], float(first["Signal"])) == (
        f"{data}, line {first['row'] + 1}",
        table.Signal[first["row"] - 1],
    )

    again = zoo("audit", "run", "--out", "doubts.xlsx")
    assert "Fold 5 of 5" in done.err and "Fold" not in again.err and sorted(Path("run").rglob("*")) == before
    header, top, *_ = openpyxl.load_workbook("doubts.xlsx").active.values
    assert dict(zip(header, top, strict=True)) == pytest.approx(
        first | {name: float(first[name]) for name in table.columns[:3]}
    )
    assert zoo("audit", "run", "--out", data).refused("its own input")
    terminal(80)
    assert zoo("audit", "run").out.splitlines()[2].split()[0] == str(first["row"])


@pytest.mark.end_to_end
def test_a_runs_own_folds_are_used_until_its_labels_are_mended(zoo):
    data, flipped = write_with_flips()
    zoo_core.train("line", data=data, folds=2, options=QUICK, out="run")
    kept = [json.loads(line) for line in Path("run/out-of-fold.jsonl").read_text().splitlines()]
    doubts = {row["row"]: row["doubt"] for row in zoo_core.audit("run")}
    assert doubts == {each["row"]: 1 - each["probabilities"][each["truth"]] for each in kept}
    write_points(noise=0, flipped=flipped[:1])
    done = zoo("audit", "run", "--json")
    assert (
        "The data has changed" in done.err and [row["row"] for row in done.json if row["doubt"] > 0.99] == flipped[:1]
    )


@pytest.mark.parametrize("kind", ["classes", "numbers"])
@pytest.mark.end_to_end
def test_where_folds_would_be_slow_a_linear_model_reads_the_start_features(kind, zoo, monkeypatch):
    if kind == "classes":
        data, wrong = write_with_flips()
    else:
        inputs, wrong = np.random.default_rng(0).normal(size=(200, 2)), [7, 99]
        amounts = inputs @ [3, -2] + 20 * np.isin(np.arange(1, 201), wrong)
        data = write_csv("amounts.csv", ["a", "b", "label"], np.c_[inputs, amounts].round(3))
    zoo_core.train("line", data=data, options=QUICK, out="start")
    zoo_core.train("line", data=data, options=QUICK, init_from="start", out="run")
    monkeypatch.setattr(audit, "_SLOW", 0)
    done = zoo("audit", "run", "--json")
    assert "a linear model" in done.err and "Fold 1" not in done.err
    assert sorted(row["row"] for row in done.json[: len(wrong)]) == wrong and 0.5 < done.json[0]["doubt"] <= 1


def test_of_several_labels_the_most_surprising_counts():
    assert audit.doubt_of({"truth": ["a"], "prediction": ["a"], "probabilities": {"a": 0.6, "b": 0.3}}) == 0.4
    assert audit.doubt_of({"truth": ["a"], "prediction": ["b"], "probabilities": {"a": 0.6, "b": 0.9}}) == 0.9


@pytest.mark.real_data
@pytest.mark.pretrained
def test_it_finds_the_flipped_labels_of_banking77_as_well_as_cleanlab(data, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(sys, "argv", ["", str(data), "work"])
    import auditing

    auditing.main()
    suspects, ours, theirs = map(int, re.findall(r"\d+", capsys.readouterr().out))
    assert suspects == 192 and ours >= max(0.85 * suspects, theirs)


@pytest.mark.end_to_end
def test_the_start_features_of_a_text_are_the_mean_of_its_tokens(tiny_run):
    data, start = write_sentences(count=20), tiny_run("bert-glue").run
    options = {"train.mode": "pynative", "recipe.max_unknown": 1}
    zoo_core.train("bert-glue", data=data, init_from=start, steps=1, options=options, out="run")
    run = load_run("run")
    features = _features(run, Split("train", run.config.data, [Path(data)]))[0]
    task = load_run(start).task
    rows, first = Rows.of([task.encode([TextExample("", pd.read_csv(data).text[3])], labels=False)]), np.arange(1)
    tokens = task.batcher(rows, [first], training=False)(first, 0)[0].arrays
    hidden = zoo_core.Compiled(task.network.encoder.set_train(False), as_graph=False)(tokens)
    np.testing.assert_allclose(features[3], hidden[: rows["length"][0]].mean(0), atol=1e-4)
