"""What every recipe must do. The cases come from the registry, so a new family inherits them."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from mindspore import Tensor

import zoo_core
from helpers import FIXTURES, assert_close, logged
from zoo_core.config import registry
from zoo_core.runtime.collectives import Workers
from zoo_core.runtime.messages import packed, unpacked
from zoo_core.serving.models import ServedModel

RECIPES = [entry.name for entry in registry.entries("recipe")]
# The outside packages hold their recipes to the contract in their own tests.
BUILT_IN = [entry.name for entry in registry.entries("recipe") if entry.package == registry.OUR_PACKAGE]

# The model, the data set, the optimizer, the schedule and the wrap-cells of each recipe.
PARTS = {
    "bert-clue": "bert labelled-text adamw polynomial bert-step clip-global-norm",
    "bert-glue": "bert labelled-text adamw polynomial bert-step clip-global-norm",
    "bert-pretrain": "bert plain-text lamb polynomial bert-step clip-per-tensor dynamic-loss-scale",
    "chat": "llama conversations adamw polynomial clip-global-norm",
    "deepfm-criteo": "deepfm clicks adam constant deepfm-step fixed-loss-scale",
    "elmo-lm": "elmo sentences adagrad constant elmo-step clip-global-norm dynamic-loss-scale",
    "few-shot": "bert labelled-text adamw polynomial clip-global-norm",
    "image-classifier": "dinov2 images adamw cosine",
    "mobilenetv2-cifar10": "mobilenetv2 images momentum cosine mobilenet-step fixed-loss-scale",
    "plato-dialog": "plato dialogues adamw inverse-sqrt plato-step clip-global-norm",
    "plato-nsp": "plato dialogues adamw inverse-sqrt plato-step clip-global-norm",
    "reranker": "bert query-documents adamw polynomial clip-global-norm",
    "sentence-embedding": "bert sentence-pairs adamw polynomial clip-global-norm",
    "tabular": "mlp-ensemble table adamw polynomial",
    "tcn-binary": "tcn sequences adam step tcn-step clip-global-norm",
    "ternarybert": "bert labelled-text adam-weight-decay polynomial "
    "ternarybert-step ternary-weights clip-weights clip-per-tensor dynamic-loss-scale",
    "text-to-text": "t5 conversations adamw polynomial clip-global-norm",
    "tinybert-general": "bert plain-text adam-weight-decay polynomial tinybert-step clip-per-tensor dynamic-loss-scale",
    "tinybert-task": "bert labelled-text adam-weight-decay polynomial tinybert-step clip-per-tensor dynamic-loss-scale",
    "transformer-nmt": "transformer parallel-text adam inverse-sqrt "
    "transformer-step clip-per-tensor dynamic-loss-scale",
    "vgg16-cifar10": "vgg16 images momentum constant vgg-step",
}
REFUSE_LORA = {"ternarybert": "wrap-cell ternary-weights replaces the weights", "tabular": "no dense layer"}
PUBLISHED = tomllib.loads((FIXTURES / "published_settings.toml").read_text("utf-8"))


def cases(*quick):
    """Every recipe as a case of a test. Only those that are named stay in the quick tier."""
    return [pytest.param(recipe, marks=() if recipe in quick else pytest.mark.end_to_end) for recipe in RECIPES]


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_shows_its_parts_and_documents_its_options(recipe, zoo):
    shown = zoo("show", recipe, "--json").json
    model, dataset, optimizer, schedule, *wrap_cells = PARTS[recipe].split()
    assert (shown["model"], shown["dataset"]) == (model, dataset)
    assert (shown["optimizer"], shown["schedule"]) == (optimizer, schedule)
    assert sorted(shown["wrap_cells"]) == sorted(wrap_cells)
    assert all(option["doc"] for option in shown["options"].values())


@pytest.mark.parametrize("recipe", PUBLISHED)
def test_its_defaults_are_the_published_settings(recipe, zoo):
    options = zoo("show", recipe, "--json").json["options"]
    assert {key: options[key]["value"] for key in PUBLISHED[recipe]} == pytest.approx(PUBLISHED[recipe], 1e-4, 0)


@pytest.mark.end_to_end
@pytest.mark.parametrize("recipe", BUILT_IN)
def test_it_keeps_the_contract(recipe):
    report = zoo_core.check(recipe, compiled=True)
    assert report.failures == {}
    assert [part for part in report.slow if not part.startswith("TopK")] == []


@pytest.mark.parametrize(
    "recipe", [pytest.param("chat", marks=pytest.mark.end_to_end), pytest.param("bert-glue", marks=pytest.mark.slow)]
)
def test_it_keeps_the_contract_with_lora(recipe):
    assert zoo_core.check(recipe, options={"train.lora": 4}).failures == {}


@pytest.mark.parametrize("recipe", [pytest.param(recipe, marks=pytest.mark.slow) for recipe in RECIPES])
def test_lora_trains_it_further_and_the_merged_model_scores_alike(recipe, tiny_run):
    options = {"train.lora": 2, "train.mode": "pynative", "train.init_from": tiny_run(recipe).run}
    arguments = {"preset": "tiny", "steps": 4, "options": options, "out": "run"}
    if recipe in REFUSE_LORA:
        with pytest.raises(zoo_core.UserError, match=REFUSE_LORA[recipe]):
            zoo_core.train(recipe, **arguments)
        return
    result, model = zoo_core.train(recipe, **arguments), zoo_core.load("run")
    assert any(up.any() for _, up in model._task.lora.factors.values())
    assert_close(dict(model.evaluate().metrics), dict(result.metrics), 1e-3)


@pytest.mark.parametrize("recipe", cases("bert-glue", "deepfm-criteo"))
def test_the_server_can_warm_it_up_and_needs_no_guards(recipe, tiny_run):
    served = ServedModel(recipe, model := zoo_core.load(tiny_run(recipe).run), Path())
    served.warm_up()
    assert not served.guarded
    assert recipe == "tcn-binary" or "prediction" in served.sample  # the server cannot make up an entity's rows
    if recipe in ("sentence-embedding", "few-shot", "tabular", "deepfm-criteo") and model._engine.executor:
        assert model._engine.executor.obstacles == []


@pytest.mark.parametrize("recipe", cases("bert-glue", "deepfm-criteo"))
def test_workers_can_send_each_other_what_it_infers(recipe, tiny_run, monkeypatch):
    model, sent = zoo_core.load(tiny_run(recipe).run), []

    def gather(self, value):
        sent.append(packed(value))
        return [unpacked(sent[-1])]

    monkeypatch.setattr(Workers, "gather", gather)
    assert_close(dict(model.evaluate().metrics), dict(tiny_run(recipe).metrics), 1e-3)
    assert len(sent) > 1


@pytest.mark.parametrize("recipe", cases("bert-glue", "deepfm-criteo"))
def test_each_score_lies_in_its_interval(recipe, tiny_run):
    result = tiny_run(recipe)
    assert result.intervals.keys() == result.metrics.keys()
    for name, (low, high) in result.intervals.items():
        assert result.metrics[name] is None or (low <= result.metrics[name] <= high and low < high), name


@pytest.mark.parametrize("recipe", cases("bert-glue", "deepfm-criteo"))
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
        inputs = {each.name: [n if isinstance(n, int) else None for n in each.shape] for each in session.get_inputs()}
        assert inputs == {each["name"]: each["shape"] for each in files[name]["inputs"]}
        for input_name, shape in inputs.items():
            assert all(shape[axis] is None for axis in (0, *graph.free_axes.get(input_name, ())))
        inputs = graph.example(4, np.random.default_rng(7))
        # The network runs on the fused kernels, unlike the export, and the two differ in what they give for padding.
        inputs = {key: np.ones_like(values) if key.endswith("mask") else values for key, values in inputs.items()}
        expected = graph.cell.set_train(False)(*map(Tensor, inputs.values()))
        expected = expected if isinstance(expected, tuple) else (expected,)
        for theirs, ours in zip(session.run(None, dict(inputs)), expected, strict=True):
            np.testing.assert_allclose(theirs, ours.asnumpy(), atol=3e-4, rtol=1e-4)
        assert files[name]["about"]
