"""What every recipe must do. The cases come from the registry, so a new family inherits them."""

import json
from pathlib import Path

import pytest

import zoo_core
from helpers import assert_close, logged
from zoo_core import registry

RECIPES = [entry.name for entry in registry.entries("recipe")]
pytestmark = pytest.mark.parametrize("recipe", RECIPES)


def test_it_shows_its_parts(recipe, zoo):
    shown = zoo("show", recipe, "--json").json
    for kind in ("model", "dataset", "optimizer", "wrap-cell"):
        names = shown["wrap_cells"] if kind == "wrap-cell" else [shown[kind]]
        assert set(names) <= {entry.name for entry in registry.entries(kind)}


def test_it_keeps_the_contract(recipe):
    assert zoo_core.check(recipe, compiled=True).failures == {}


def test_it_exports_to_onnx_with_a_description(recipe, tiny_run, zoo):
    import onnxruntime

    result = tiny_run(recipe)
    assert result.demo and result.n > 0 and result.examples_per_second > 0
    assert [line["step"] for line in logged(result.run) if "loss" in line] == list(range(1, result.step + 1))
    said = zoo("export", result.run, "--format", "onnx", "--out", "model.onnx", "--length", 8, "--json").json
    described = json.loads(Path("model.onnx.json").read_text())
    assert_close(described, {key: said[key] for key in described}, 0)
    assert all(Path(name).is_file() for name in described["preprocessing"]["files"])
    for graph in (described, *described["other_graphs"].values()):
        inputs = onnxruntime.InferenceSession(graph["file"]).get_inputs()
        assert [(each.name, each.shape) for each in inputs] == [
            (each["name"], each["shape"]) for each in graph["inputs"]
        ]
        assert graph["about"] and graph["largest_difference"] < 1e-4
