"""What every recipe must do. The cases come from the registry, so a new family inherits them."""

import json
from pathlib import Path

import numpy as np
import pytest
from mindspore import Tensor

import zoo_core
from helpers import assert_close, logged
from zoo_core.config import registry
from zoo_core.serving.models import ServedModel

RECIPES = [entry.name for entry in registry.entries("recipe")]
pytestmark = pytest.mark.parametrize("recipe", RECIPES)


def test_it_shows_the_parts_that_its_published_recipe_names(recipe, zoo):
    shown, defaults = zoo("show", recipe, "--json").json, registry.find("recipe", recipe).load().defaults
    for part, section in (
        ("model", "model"),
        ("dataset", "data"),
        ("optimizer", "optimizer"),
        ("schedule", "schedule"),
    ):
        assert shown[part] == defaults.get(f"{section}.name", {"optimizer": "adamw", "schedule": "constant"}.get(part))
    assert {key[11:] for key, on in defaults.items() if key.startswith("wrap_cells.") and on is True} <= {
        *shown["wrap_cells"]
    }
    assert all(option["doc"] for option in shown["options"].values())


@pytest.mark.end_to_end
def test_it_keeps_the_contract(recipe):
    assert zoo_core.check(recipe, compiled=True).failures == {}


def test_the_server_can_warm_it_up_and_needs_no_guards(recipe, tiny_run):
    served = ServedModel(recipe, model := zoo_core.load(tiny_run(recipe).run), Path())
    served.warm_up()
    assert not served.guarded
    assert recipe == "tcn-binary" or "prediction" in served.sample  # the server cannot make up an entity's rows
    if recipe in ("sentence-embedding", "few-shot", "tabular", "deepfm-criteo") and model._engine.replayer:
        assert model._engine.replayer.untraceable == {}  # outside a replay, their sums would lose memory on each call


def test_it_exports_to_onnx_with_a_description(recipe, tiny_run, zoo):
    import onnxruntime

    result = tiny_run(recipe)
    assert result.demo and result.n > 0 and result.examples_per_second > 0
    assert [line["step"] for line in logged(result.run) if "loss" in line] == list(range(1, result.step + 1))
    said = zoo("export", result.run, "--format", "onnx", "--out", "model.onnx", "--json").json
    described = json.loads(Path("model.onnx.json").read_text())
    assert_close(described, {key: said[key] for key in described}, 0)
    assert all(Path(name).is_file() for name in described["preprocessing"]["files"])
    model = zoo_core.load(result.run)
    files = {described["graph"]: described, **described["other_graphs"]}
    for name, graph in model._task.graphs(8).items():
        session = onnxruntime.InferenceSession(files[name]["file"])
        inputs = {own.name: [n if isinstance(n, int) else None for n in own.shape] for own in session.get_inputs()}
        assert inputs == {each["name"]: each["shape"] for each in files[name]["inputs"]}
        assert all(shape[axis] is None for own, shape in inputs.items() for axis in (0, *graph.free_axes.get(own, ())))
        inputs = graph.example(4, np.random.default_rng(7))
        # The network runs on the fused kernels, unlike the export, and the two differ in what they give for padding.
        inputs = {own: np.ones_like(values) if own.endswith("mask") else values for own, values in inputs.items()}
        expected = graph.cell.set_train(False)(*map(Tensor, inputs.values()))
        expected = expected if isinstance(expected, tuple) else (expected,)
        for theirs, ours in zip(session.run(None, dict(inputs)), expected, strict=True):
            np.testing.assert_allclose(theirs, ours.asnumpy(), atol=3e-4, rtol=1e-4)
        assert files[name]["about"]
