import json
import re
import subprocess
import sys

import pytest

import zoo_core
from zoo_core.runs.resolve import resolve

OPTIMIZER = '''
from zoo_core.optim.optimizers import Momentum
class Mine(Momentum):
    """Someone's [bold]own[/bold] optimizer."""
'''


def test_list_gives_every_kind_with_summaries(zoo):
    listed = zoo("list", "--json").json
    assert {item["kind"] for item in listed} >= {
        "recipe", "model", "dataset", "optimizer", "wrap-cell", "schedule", "callback", "metric",
    }  # fmt: skip
    assert all(item.keys() == {"kind", "name", "package", "summary"} and item["summary"] for item in listed)
    assert {item["kind"] for item in zoo("list", "wrap-cells", "--json").json} == {"wrap-cell"}
    assert [item for item in zoo("list", "--check", "--json").json if "error" in item] == []


def test_show_as_a_table(zoo):
    shown = zoo("show", "bert-clue", "--preset", "tinyms").out
    assert re.search(r"optimizer +lamb", shown) and re.search(r"model\.dropout +0\.1 +Everywhere", shown)


@pytest.mark.parametrize("arguments", [["list"], ["--help"], ["train", "--help"], ["--version"]])
def test_list_and_help_import_neither_the_engine_nor_a_plugin(arguments):
    program = f"""
import contextlib, sys
from zoo_core.cli.main import main
with contextlib.suppress(SystemExit):
    main({arguments})
print(sorted({{"mindspore", "numpy", "pydantic", "zoo_bert", "zoo_models", "zoo_datasets"}} & sys.modules.keys()))
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "zoo" in printed and printed.endswith("\n[]\n")


def test_a_summary_is_read_through_a_reexport_and_stays_text(zoo, install):
    install(
        "zoo-mine",
        {"optimizers": {"mine": "mine:Mine"}},
        {"mine/__init__.py": "from .inner import Mine", "mine/inner.py": OPTIMIZER},
    )
    assert "Someone's [bold]own[/bold] optimizer." in zoo("list").out
    assert "mine" not in sys.modules


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("print('hello'); import absent_library", "absent_library"),
        ("import sys; sys.exit(3)", "SystemExit"),
        ("def broken(:", "SyntaxError"),
        ("Thing = 3", "not a subclass of zoo_core.Recipe"),
    ],
)
def test_a_broken_plugin_harms_only_itself(zoo, install, source, cause):
    install("zoo-broken", {"recipes": {"broken": "broken:Thing"}}, {"broken.py": source})
    assert "broken" in [item["name"] for item in zoo("list", "--json").json]
    (reported,) = [item for item in zoo("list", "--check", "--json").json if "error" in item]
    assert (reported["name"], reported["package"]) == ("broken", "zoo-broken") and cause in reported["error"]
    used = zoo("train", "broken", "--json")
    assert used.refused("zoo-broken", cause) and cause in json.loads(used.out)["error"]
    assert zoo("train", "bert-clue", "--dry-run").status == 0


@pytest.mark.parametrize("packages", [("zoo-a", "zoo-b"), ("zoo-b", "zoo-a")])
def test_two_packages_with_one_name(zoo, install, packages):
    for package in packages:
        install(package, {"optimizers": {"twice": f"{package[-1]}_mod:Mine"}}, {f"{package[-1]}_mod.py": OPTIMIZER})
    assert [item["package"] for item in zoo("list", "--json").json if item["name"] == "twice"] == ["zoo-a", "zoo-b"]
    assert zoo("train", "bert-clue", "--set", "optimizer.name=twice").refused("zoo-a:twice", "zoo-b:twice")
    assert type(resolve("bert-clue", [{"optimizer.name": "zoo-b:twice"}]).optimizer).__module__ == "b_mod"


def test_a_newcomer_cannot_replace_a_part_of_a_recipe(install):
    taken = {
        "optimizers": {"adamw": "rival:Mine"},
        "models": {"bert": "rival:Mine"},
        "wrap_cells": {"clip-global-norm": "rival:Mine"},
    }
    install("a-rival", taken, {"rival.py": OPTIMIZER})
    assert {entry.package for entry in resolve("bert-clue", []).entries.values()} == {"mindzoo"}


@pytest.mark.end_to_end
def test_a_stored_run_keeps_its_parts_when_a_rival_is_installed(toy, install):
    trained = zoo_core.train("toy", options={"optimizer.name": "adagrad"}, steps=2)
    install(
        "a-rival", {"optimizers": {"adagrad": "rival:Mine"}, "recipes": {"toy": "rival:Mine"}}, {"rival.py": OPTIMIZER}
    )
    assert zoo_core.load(trained.run).evaluate().metrics == trained.metrics


@pytest.mark.end_to_end
def test_a_run_whose_plugin_is_gone_names_the_package(zoo, toy, monkeypatch):
    run = zoo_core.train("toy", steps=2).run
    monkeypatch.setattr(sys, "path", sys.path[1:])
    assert zoo("eval", run).refused("zoo-toy", "whoever gave you the run")


def test_every_public_name_resolves():
    assert sorted(zoo_core.__all__) == sorted(zoo_core._HOMES.keys() - {"_kernels"})
    assert all(getattr(zoo_core, name).__doc__ for name in zoo_core.__all__)


def test_the_doctor_names_the_device_the_cache_and_a_broken_plugin(zoo, install, monkeypatch, tmp_path):
    install("zoo-broken", {"models": {"broken": "absent:Thing"}})
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path))
    found = zoo("doctor", "--json").json
    assert "cpu" in found["devices"] and found["cache"]["folder"] == str(tmp_path)
    assert [each["package"] for each in found["broken"]] == ["zoo-broken"]
    assert re.search("plugins +BROKEN.*zoo-broken", zoo("doctor").out)


def test_each_summary_is_the_first_line_of_its_classs_docstring():
    from zoo_core.config import registry

    for entry in registry.entries():
        assert entry.summary == vars(entry.load())["__doc__"].strip().partition("\n")[0], entry
