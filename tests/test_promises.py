"""What a release promises: its programs keep working, and its runs keep opening."""

import json
import zipfile
from pathlib import Path

import pytest

import interface
import zoo_core
from helpers import FIXTURES, assert_close, losses

ARCHIVES = sorted(FIXTURES.glob("runs_of_format_*.zip"))
STORED = [(archive, folder.name) for archive in ARCHIVES for folder in zipfile.Path(archive).iterdir()]


def test_all_that_was_released_is_still_there():
    released, current = interface.released(), interface.current()
    assert released["zoo_core.train"] >= {"0=recipe", "=data", "needs(recipe)"}
    assert sorted(released.keys() - current.keys()) == []
    assert {name: gone for name, facts in released.items() if (gone := facts - current[name])} == {}


def test_the_current_format_has_stored_runs():
    from zoo_core.runs.folder import FORMAT

    assert {archive.stem for archive, _ in STORED} == {f"runs_of_format_{n + 1}" for n in range(FORMAT)}


@pytest.mark.parametrize(("archive", "recipe"), STORED, ids=lambda value: getattr(value, "stem", value))
def test_a_stored_run_scores_as_it_did_and_trains_on_as_it_would_have(archive, recipe, monkeypatch):
    with zipfile.ZipFile(archive) as stored:
        stored.extractall(members=[name for name in stored.namelist() if name.startswith(f"{recipe}/")])
    monkeypatch.chdir(recipe)
    expected = json.loads(Path("expected.json").read_text())
    assert_close(dict(zoo_core.load("run").evaluate().metrics), expected["metrics"], 1e-3)
    assert zoo_core.train(recipe, out="run", resume=True).step == 82
    assert_close(losses("run")[-2:], expected["losses"], 2e-3)
