"""The second promise: a run that a release stored keeps opening."""

import json
import zipfile
from pathlib import Path

import pytest

import zoo_core
from helpers import FIXTURES, assert_close, losses
from zoo_core.config import registry

ARCHIVES = sorted(FIXTURES.glob("runs_of_format_*.zip"))
STORED = [(archive, folder.name) for archive in ARCHIVES for folder in zipfile.Path(archive).iterdir()]


def test_every_format_has_stored_runs_and_the_current_one_has_each_recipe():
    from zoo_core.runs.migration import FORMAT

    formats = [(archive.name.partition(".")[0], case) for archive, case in STORED]
    assert {name for name, _ in formats} == {f"runs_of_format_{n + 1}" for n in range(FORMAT)}
    recipes = {entry.name for entry in registry.entries("recipe")}
    assert recipes - {case for name, case in formats if name == f"runs_of_format_{FORMAT}"} == set()


@pytest.mark.parametrize(("archive", "recipe"), STORED, ids=lambda value: getattr(value, "stem", value))
@pytest.mark.end_to_end
def test_a_stored_run_scores_as_it_did_and_trains_on_as_it_would_have(archive, recipe, monkeypatch):
    with zipfile.ZipFile(archive) as stored:
        stored.extractall(members=[name for name in stored.namelist() if name.startswith(f"{recipe}/")])
    monkeypatch.chdir(recipe)
    assert_scores_and_trains_on(recipe.partition("+")[0], 82)


def test_so_does_a_stored_run_whose_stock_cells_are_now_converted(install, capsys):
    with zipfile.ZipFile(FIXTURES / "run_of_stock_cells.zip") as stored:
        stored.extractall()
    install("zoo-stock", {"recipes": {"stock": "zoo_stock:Stock"}}, {"zoo_stock.py": Path("zoo_stock.py").read_text()})
    assert_scores_and_trains_on("stock", 22)
    assert "No stock cell is left" in capsys.readouterr().err


@pytest.mark.end_to_end
def test_so_does_a_run_whose_converted_cells_obeyed_changed_attributes_and_its_export_agrees(install):
    with zipfile.ZipFile(FIXTURES / "run_of_changed_attributes.zip") as stored:
        stored.extractall()
    source = {"zoo_changed.py": Path("zoo_changed.py").read_text()}
    install("zoo-changed", {"recipes": {"changed": "zoo_changed:Changed"}}, source)
    assert_scores_and_trains_on("changed", 22)
    assert zoo_core.load("run").export("mindir", "model.mindir", batch_size=3)["largest_difference"] < 1e-4


@pytest.mark.end_to_end
def test_stored_folds_trials_and_a_single_file_serve_as_they_did(install, zoo):
    with zipfile.ZipFile(FIXTURES / "finished_runs_of_format_2.zip") as stored:
        stored.extractall()
    source = {"zoo_stored.py": Path("zoo_stored.py").read_text()}
    install("zoo-stored", {"recipes": {"stored": "zoo_stored:Stored"}}, source)
    expected = json.loads(Path("expected.json").read_text())
    for run, answers in expected["answers"].items():
        for found, answer in zip(zoo_core.load(run).predict(expected["texts"]), answers, strict=True):
            assert (found["prediction"], found.get("sure")) == (answer["prediction"], answer.get("sure"))
            assert_close(found["probabilities"], answer["probabilities"], 1e-4)
    assert zoo_core.audit("folds")[0]["row"] == expected["doubtful_row"]
    assert "train.lr" in zoo("show", "tuned").out
    assert len(zoo("runs", "--json").json) == 3
    assert zoo("report", "folds", "tuned", "--out", "report.html").status == 0


def assert_scores_and_trains_on(recipe, steps):
    expected = json.loads(Path("expected.json").read_text())
    metrics = zoo_core.load("run").evaluate().metrics  # a recipe may have gained some since
    assert_close({name: metrics[name] for name in expected["metrics"]}, expected["metrics"], 1e-3)
    assert zoo_core.train(recipe, out="run", resume=True).step == steps
    assert_close(losses("run")[-2:], expected["losses"], 2e-3)
