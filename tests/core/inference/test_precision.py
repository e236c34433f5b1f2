"""A loaded model and a training run at each precision."""

import numpy as np
import pytest

import zoo_core
from helpers import assert_same_run, losses
from zoo_core.ops import precision
from zoo_core.runs.stored import StoredModel
from zoo_core.runtime.parameters import parameters_of

TEXTS = ["the film was wonderful", "this story is a real mess", "fine"]


def shares(answers):
    return np.array([list(answer["probabilities"].values()) for answer in answers])


def has(monkeypatch, *, instructions):
    """Portable code stands in where this CPU really lacks them."""
    facts = precision.products()._replace(bfloat16=instructions, int8=instructions)
    monkeypatch.setattr(precision, "products", lambda: facts)


@pytest.mark.parametrize("kind", ["bfloat16", "int8"])
def test_a_lower_precision_is_near_float32_and_the_same_in_any_batch(kind, tiny_run, monkeypatch):
    has(monkeypatch, instructions=True)
    run = tiny_run("bert-glue").run
    exact, model = shares(zoo_core.load(run).predict(TEXTS)), zoo_core.load(run, precision=kind)
    together = shares(model.predict(TEXTS))
    assert 0 < abs(together - exact).max() < 0.02
    np.testing.assert_array_equal(together, shares([model.predict([text])[0] for text in TEXTS]))
    np.testing.assert_array_equal(shares(zoo_core.load(run).predict(TEXTS)), exact)


@pytest.mark.parametrize("kind", ["bfloat16", "int8"])
def test_a_cpu_without_the_instructions_says_so_and_stays_in_float32(kind, tiny_run, zoo, monkeypatch):
    has(monkeypatch, instructions=False)
    run = tiny_run("bert-glue").run
    done = zoo("predict", run, *TEXTS, "--precision", kind, "--json")
    assert f"float32, not {kind}" in done.err and done.json == zoo("predict", run, *TEXTS, "--json").json
    scored = zoo("eval", run, "--precision", kind, "--json").json
    assert scored["precision"] == "float32" and "float32" not in scored


@pytest.mark.end_to_end
def test_a_packed_file_says_that_it_computes_in_int8(tiny_run, zoo, capsys):
    zoo_core.load(tiny_run("ternarybert").run).export("ternary", "small.bin")
    assert zoo("eval", "small.bin", "--json").json["precision"] == "int8"
    assert zoo("eval", "small.bin", "--precision", "float32", "--json").json["precision"] == "float32"
    with pytest.raises(SystemExit):
        zoo("eval", "--help")
    assert "or that of a packed file" in " ".join(capsys.readouterr().out.split())


@pytest.mark.end_to_end
@pytest.mark.parametrize("recipe", ["bert-glue", "deepfm-criteo", "transformer-nmt", "plato-nsp", "chat"])
def test_eval_shows_what_int8_costs(recipe, tiny_run, zoo, monkeypatch):
    has(monkeypatch, instructions=True)
    trained = tiny_run(recipe)
    result = zoo("eval", trained.run, "--precision", "int8", "--json").json
    assert result["float32"]["metrics"] == pytest.approx(trained.metrics, abs=1e-5)
    assert result["metrics"]["loss"] == pytest.approx(trained.metrics["loss"], rel=0.05)
    if recipe == "bert-glue":
        assert "int8 against float32: accuracy" in zoo("eval", trained.run, "--precision", "int8").out


def test_an_unknown_precision_is_refused(tiny_run):
    with pytest.raises(zoo_core.UserError, match="Give float32, bfloat16, int8"):
        zoo_core.load(tiny_run("bert-glue").run, precision="float16")


def test_dense_weights_are_held_once_and_come_back_to_be_changed(tiny_run, monkeypatch):
    monkeypatch.setattr("zoo_core.executor.weights._LARGE", 0)
    run = tiny_run("bert-glue").run
    model, stored = zoo_core.load(run), StoredModel(run).tensors()
    order = list(parameters_of(model._task.network))
    before = shares(model.predict(TEXTS))
    left = [path for path, weight in parameters_of(model._task.network).items() if weight.ndim == 2]
    assert left and all("embeddings" in path for path in left)

    weights = parameters_of(model.network)
    assert list(weights) == order
    np.testing.assert_equal({path: weight.asnumpy() for path, weight in weights.items()}, stored)
    np.testing.assert_array_equal(shares(model.predict(TEXTS)), before)
    for name in ("classifier.weight", "classifier.bias"):
        weights[name].set_data(-weights[name])
    np.testing.assert_allclose(shares(model.predict(TEXTS)), 1 - before, atol=1e-6)


def test_a_weight_that_stock_operators_read_too_is_unpacked_for_them(tiny_run, monkeypatch):
    monkeypatch.setattr("zoo_core.executor.weights._LARGE", 0)
    model = zoo_core.load(tiny_run("bert-glue").run)
    before, network = shares(model.predict(TEXTS)), model._task.network
    network.head = lambda first, head=network.head: head(first) + 0 * network.pooler.weight.sum()
    np.testing.assert_array_equal(shares(model.predict(TEXTS[:1])), before[:1])


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("recipe", "rank"), [("bert-glue", 0), ("vgg16-cifar10", 0), pytest.param("chat", 4, marks=pytest.mark.slow)]
)
def test_bfloat16_training_follows_float32_and_resumes_exactly(recipe, rank, monkeypatch):
    has(monkeypatch, instructions=True)
    settings = {"preset": "tiny", "steps": 4, "evaluate": False}
    zoo_core.train(recipe, out="full", options={"train.mode": "pynative", "train.lora": rank}, **settings)
    half = {"options": {"train.precision": "bfloat16", "train.lora": rank}, **settings}
    zoo_core.train(recipe, out="half", **half)
    zoo_core.train(recipe, out="broken", stop_after=2, **half)
    zoo_core.train(recipe, out="broken", resume=True, **half)
    assert_same_run("half", "broken")
    assert 1e-7 < abs(losses("half")[0] / losses("full")[0] - 1) < 0.01
