"""`predict --embed` gives the vector that the head reads."""

import numpy as np
import pytest
from scipy.special import softmax

import zoo_core
from helpers import last_tensors
from seeded import seeded_photo
from zoo_core.inference.probes import Probes

TEXTS = ["a dull film", "the plot was wonderful from start to finish", "fine"]


def inputs_for(model):
    return Probes.read(model._run.probes["probes"]).data


def vectors_of(model, inputs):
    return np.array([answer["prediction"] for answer in model.predict(inputs, embed=True)])


@pytest.mark.parametrize(
    ("recipe", "inputs"),
    [
        ("bert-glue", TEXTS),
        pytest.param("few-shot", TEXTS, marks=pytest.mark.end_to_end),
        pytest.param(
            "mobilenetv2-cifar10", [seeded_photo()[:40], seeded_photo()[100:, 200:]], marks=pytest.mark.end_to_end
        ),
        pytest.param("vgg16-cifar10", [seeded_photo()], marks=pytest.mark.end_to_end),
    ],
)
def test_the_last_layer_makes_the_probabilities_of_the_vectors(recipe, inputs, tiny_run):
    run = tiny_run(recipe).run
    model, weights = zoo_core.load(run), last_tensors(run)
    for _ in range(3):  # the executor has found its program by the last
        logits = vectors_of(model, inputs) @ weights["classifier.weight"].T + weights["classifier.bias"]
        probabilities = [list(answer["probabilities"].values()) for answer in model.predict(inputs)]
        np.testing.assert_allclose(softmax(logits, 1), probabilities, atol=1e-5)
    assert model._engine.executor.obstacles == []


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    "recipe",
    ["tabular", "deepfm-criteo", "sentence-embedding", "reranker", "elmo-lm", "tinybert-general"],
)
def test_a_row_has_one_vector_whatever_its_batch(recipe, tiny_run):
    model = zoo_core.load(tiny_run(recipe).run)
    inputs = inputs_for(model)
    together = vectors_of(model, inputs)
    assert together.ndim == 2 and together.shape[1] > 2 and np.ptp(together, axis=0).any()
    np.testing.assert_allclose(vectors_of(model, inputs[-1:]), together[-1:], atol=1e-5)


@pytest.mark.end_to_end
def test_the_logit_of_the_ensemble_is_linear_in_its_vector(tiny_run):
    model = zoo_core.load(tiny_run("tabular").run)
    inputs, network = inputs_for(model), model.network
    slopes, offset = [], network.shift.asnumpy()
    for design, share in zip(network.designs, network.blend.asnumpy(), strict=True):
        (gain, bias_gain, _), weight = design.layers[-1].settings, design.layers[-1].weight.asnumpy()
        slopes.append(share * gain * weight.reshape(-1, weight.shape[2]) / len(weight))
        offset = offset + share * bias_gain * design.layers[-1].bias.asnumpy().reshape(len(weight), -1).mean(0)
    logits = vectors_of(model, inputs) @ np.concatenate(slopes) + offset
    logits = np.c_[np.zeros(len(logits)), logits] if logits.shape[1] == 1 else logits
    probabilities = [list(answer["probabilities"].values()) for answer in model.predict(inputs)]
    np.testing.assert_allclose(softmax(logits, 1), probabilities, atol=1e-4)


def test_the_vectors_of_a_file_go_into_an_array(tiny_run, zoo, tmp_path):
    run = tiny_run("bert-glue").run
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    assert zoo("predict", run, "--data", tmp_path / "texts.txt", "--embed", "--out", "a.npy").status == 0
    np.testing.assert_allclose(np.load("a.npy"), vectors_of(zoo_core.load(run), TEXTS), atol=1e-6)
    assert zoo("predict", run, "word " * 300, "--embed", "--json").json[0].keys() == {"prediction", "truncated"}


@pytest.mark.end_to_end
@pytest.mark.parametrize("recipe", ["chat", "transformer-nmt", "bert-pretrain"])
def test_a_model_without_such_a_head_says_so(recipe, tiny_run, zoo):
    assert zoo("predict", tiny_run(recipe).run, "a film", "--embed").refused("no head that reads one vector")
