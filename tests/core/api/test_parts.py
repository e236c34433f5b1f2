"""Parts of one package in the recipes of another, the documented plugins, and plugins that misbehave."""

import importlib
import json
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

import zoo_core
from helpers import assert_same_run, code_blocks, losses, zoo_process
from zoo_plato.samples import write_dialogues


class Weights(zoo_core.Callback):
    def __init__(self):
        self.seen = []

    def on_step(self, state):
        self.seen.append(state.network[0].weight.asnumpy().copy())

    on_start = on_step


def install_documented(install, document):
    (project,) = [code for name, code in code_blocks(document, "toml").items() if name == "pyproject.toml"]
    project = tomllib.loads(project)["project"]
    sources = {name: code for name, code in code_blocks(document, "python").items() if isinstance(name, str)}
    points = {group.rpartition(".")[2]: entries for group, entries in project["entry-points"].items()}
    install(project["name"], points, sources)
    return sources


@pytest.mark.end_to_end
def test_a_built_in_recipe_trains_with_an_outside_optimizer_wrap_cell_and_data_set(zoo):
    write_dialogues(Path())
    parts = ["optimizer.name=lion", "wrap_cells.ema.decay=0.9", "data.name=dialogue-pairs"]
    flags = [word for part in parts for word in ("--set", part)]
    result = zoo("train", "transformer-nmt", "--preset", "tiny", "--data", ".", *flags, "--out", "run", "--json").json
    assert result["n"] == 40 and losses("run")[-1] < 0.8 * losses("run")[0]
    assert zoo("eval", "run", "--json").json["metrics"] == pytest.approx(result["metrics"], 1e-6)


def test_lion_follows_its_formula():
    from mindspore import Parameter, Tensor

    from zoo_plato.lion import Lion

    lion, rng = Lion(weight_decay=0.5), np.random.default_rng(0)
    expected, mean = rng.normal(size=6), np.zeros(6)
    weight, slot = (Parameter(Tensor(np.float32(values))) for values in (expected, mean))
    for count, gradient in enumerate(rng.normal(size=(5, 6)), 1):
        scalars = {name: Tensor(np.float32(value)) for name, value in lion.scalars(0.1, count).items()}
        lion.build()(scalars, True, weight, Tensor(np.float32(gradient)), (slot,))
        expected -= 0.1 * (np.sign(0.9 * mean + 0.1 * gradient) + 0.5 * expected)
        mean = 0.99 * mean + 0.01 * gradient
    np.testing.assert_allclose(weight.asnumpy(), expected, atol=1e-5)


@pytest.mark.end_to_end
def test_ema_is_what_a_run_holds_and_it_resumes_exactly(toy):
    options, weights = {"wrap_cells.ema.decay": 0.6}, Weights()
    zoo_core.train("toy", out="run", options=options, callbacks=[weights])
    average = weights.seen[0]
    for count, weight in enumerate(weights.seen[1:], 1):
        average = weight + (average - weight) * min(0.6, (1 + count) / (10 + count))
    np.testing.assert_allclose(load_file("run/checkpoints/step-20/weights.safetensors")["0.weight"], average, atol=1e-6)
    zoo_core.train("toy", out="resumed", options=options, stop_after=7)
    zoo_core.train("toy", out="resumed", resume=True)
    assert_same_run("run", "resumed")


@pytest.mark.end_to_end
def test_the_plugin_in_the_readme_is_short_and_trains_on_a_table(install, zoo):
    (source,) = install_documented(install, "README.md").values()
    assert len([line for line in source.splitlines() if line]) <= 15
    points = np.random.default_rng(0).normal(size=(200, 2))
    Path("table.csv").write_text(
        "id,a,b,label\n" + "".join(f"{n},{a},{b + 50},{a > b}\n" for n, (a, b) in enumerate(points))
    )
    assert zoo("train", "rings", "--data", "table.csv", "--out", "run", "--json").json["metrics"]["accuracy"] >= 0.9
    assert [each["prediction"] for each in zoo("predict", "run", "2, 49", "-2 51", "--json").json] == ["True", "False"]
    assert zoo("predict", "run", "1, 2, 3").refused("input 1", "[2]")


@pytest.mark.end_to_end
def test_the_plugin_in_the_guide_keeps_the_contract_and_lends_its_model(install, zoo):
    install_documented(install, "README.md")
    install_documented(install, "docs/plugins.md")
    assert zoo_core.check("names").failures == {}
    borrowed = zoo("train", "rings", "--preset", "tiny", "--set", "model.name=small-net", "--out", "run", "--json").json
    assert borrowed["metrics"]["accuracy"] > 0.8
    assert json.loads(Path("run/run.json").read_text())["packages"]["model"] == "zoo-names"


def test_the_small_parts_of_the_guide_work(install):
    blocks = code_blocks("docs/plugins.md", "python")
    source = "\n".join([blocks["zoo_names.py"], *(code for name, code in blocks.items() if isinstance(name, int))])
    kinds = {"schedules": "Halving", "callbacks": "Bell", "metrics": "Worst", "adapters": "Keras"}
    points = {group: {name.lower(): f"zoo_guide:{name}"} for group, name in kinds.items()}
    install("zoo-guide", points, {"zoo_guide.py": source})
    assert [zoo_core.check(name).failures for name in ("halving", "bell", "worst")] == [{}] * 3
    weights = SimpleNamespace(tensors={"0.kernel": np.ones((256, 8)), "0.bias": np.ones(8)})
    adapter = importlib.import_module("zoo_guide").Keras()
    assert adapter.recognises(weights) and adapter.options(weights, None) == {"model.hidden": 8}
    assert adapter.to_ours(weights, None)["0.weight"].shape == (8, 256)


@pytest.mark.end_to_end
def test_a_run_whose_plugin_is_gone_names_the_package(toy, zoo):
    zoo_core.train("toy", out="run", steps=1, evaluate=False)
    record = Path("run/run.json")
    record.write_text(record.read_text().replace("zoo-toy", "zoo-gone"))
    assert zoo("eval", "run").refused("zoo-gone", "from its authors")


@pytest.mark.end_to_end
@pytest.mark.parametrize("source", ["import os; os.write(1, b'noise')", "import os; os.system('echo noise')"])
def test_json_stays_valid_whatever_a_plugin_prints(source, install):
    install("zoo-loud", {"optimizers": {"loud": "loud:Loud"}}, {"loud.py": f"{source}\nLoud = None"})
    outcome = zoo_process("list", "optimizers", "--check", "--json")
    assert [each["name"] for each in outcome.json if "error" in each] == ["loud"] and "noise" in outcome.err


def test_a_plugin_for_a_later_api_or_with_damaged_metadata_harms_only_itself(install, zoo):
    install("zoo-later", {"recipes": {"later": "later:Later"}})
    install("zoo-damaged", {"recipes": {"damaged": "x"}})
    sites = [Path(path) for path in sys.path[:2]]
    for site, (old, new) in zip(sites, [(" = x", ""), (".v1.", ".v2.")], strict=True):
        file = next(site.glob("*/entry_points.txt"))
        file.write_text(file.read_text().replace(old, new))
    assert {"later", "bert-clue"} <= {each["name"] for each in zoo("list", "--json").json}
    assert zoo("train", "later").refused("zoo-later", "version 2", "Upgrade mindzoo")
