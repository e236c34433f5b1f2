"""What every recipe must do. The cases come from the registry, so a new family inherits them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import zoo_core
from helpers import assert_close, assert_same_run, last_tensors, logged
from zoo_core import registry
from zoo_core.resolve import read_layer, resolve

pytestmark = pytest.mark.parametrize("recipe", [entry.name for entry in registry.entries("recipe")])


def test_it_shows_its_parts_and_documents_every_option(recipe, zoo):
    shown = zoo("show", recipe, "--json").json
    for kind, names in [(kind, [shown[kind]]) for kind in ("model", "dataset", "optimizer")] + [
        ("wrap-cell", shown["wrap_cells"])
    ]:
        assert set(names) <= {entry.name for entry in registry.entries(kind)}
    assert shown["loss"] and shown["summary"]
    assert {"demo", "tiny", "cpu"} <= shown["presets"].keys()
    assert [key for key, option in shown["options"].items() if not option["doc"]] == []


def test_every_preset_resolves_and_its_saved_options_resolve_to_the_same(recipe, tmp_path):
    for preset in ["", *registry.find("recipe", recipe).load().presets]:
        config = resolve(recipe, [{"preset": preset}], assume_data=True)
        (tmp_path / "config.toml").write_text(config.to_toml())
        assert resolve(recipe, [read_layer(tmp_path / "config.toml")], assume_data=True).flat() == config.flat()


def test_it_trains_and_the_loss_falls(recipe, tiny_run):
    result = tiny_run(recipe)
    assert result.demo and result.n > 0 and result.examples_per_second > 0
    assert all(np.isfinite(value) for value in result.metrics.values())
    lines = [line for line in logged(result.run) if "loss" in line]
    assert [line["step"] for line in lines] == list(range(1, result.step + 1))
    first_phase = [line["loss"] for line in lines if line.get("phase") == lines[0].get("phase")]
    assert np.mean(first_phase[-5:]) < 0.9 * np.mean(first_phase[:5])


def test_every_weight_gets_a_gradient(recipe, tiny_run):
    moments = {
        name: values for name, values in last_tensors(tiny_run(recipe).run).items() if name.startswith("optimizer/")
    }
    assert len(moments) > 1
    assert [name for name, values in moments.items() if not values.any()] == []


def test_it_resumes_exactly(recipe, tiny_run):
    unbroken = tiny_run(recipe)
    assert zoo_core.train(recipe, preset="tiny", out="run", stop_after=13).step == 13
    resumed = zoo_core.train(recipe, preset="tiny", out="run", resume=True)
    assert_same_run(resumed.run, unbroken.run)
    assert resumed.metrics == unbroken.metrics


def test_a_moved_run_reloads_and_scores_as_training_reported(recipe, tiny_run):
    trained = tiny_run(recipe)
    scored = zoo_core.load(shutil.copytree(trained.run, "新 place")).evaluate()
    assert (scored.n, scored.step, scored.metrics) == (trained.n, trained.step, trained.metrics)


def test_the_batch_size_changes_no_prediction(recipe, tiny_run):
    Path("sample").mkdir()
    resolve(recipe, []).recipe.write_sample(Path("sample"))
    model = zoo_core.load(tiny_run(recipe).run)
    alone, together = (model.predict(data="sample", batch_size=size) for size in (1, 256))
    assert len(alone) > 32 and all("prediction" in answer for answer in alone)
    assert_close(alone, together, 1e-4)
