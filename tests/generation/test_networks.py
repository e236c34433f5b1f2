"""The generative networks, against the logits and gradients of transformers."""

import numpy as np
import pytest
from mindspore import Tensor

from generator_networks import REFERENCES, assert_like_transformers, assert_logits, cases, imported, logits_of, saved
from generator_samples import EXAMPLES, REAL_EXAMPLES, SOME_WORDS
from zoo_core import stock_operators
from zoo_core.runtime.parameters import assign
from zoo_models import Rotary

ONE_OF_EACH = ["llama3", "gpt2", "flan-t5", "marian"]


@pytest.mark.parametrize("name", cases(quick=ONE_OF_EACH))
def test_packed_logits_and_gradients_are_those_of_transformers(name):
    assert_like_transformers(name)


@pytest.mark.parametrize("name", cases())
def test_stock_operators_give_the_same(name):
    with stock_operators():
        assert_like_transformers(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_compiled_graph_gives_the_same(name):
    assert_like_transformers(name, as_graph=True)


@pytest.mark.parametrize("name", cases())
def test_each_example_alone_gives_the_same(name):
    network = imported(saved(name))[2]
    assert_logits(np.concatenate([logits_of(network, [example]) for example in EXAMPLES]), name)


@pytest.mark.pretrained
@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "google-t5/t5-small",
        pytest.param("distilbert/distilgpt2", marks=pytest.mark.slow),
        pytest.param("google/flan-t5-small", marks=pytest.mark.slow),
        pytest.param("facebook/bart-large-cnn", marks=pytest.mark.slow),
    ],
)
def test_published_models_give_the_logits_of_transformers(name):
    network, reference = imported(name)[2], REFERENCES[name]
    found = [logits_of(network, REAL_EXAMPLES, padding=3)]
    with stock_operators():
        found.append(np.concatenate([logits_of(network, [example]) for example in REAL_EXAMPLES]))
    for logits in found:
        difference = np.abs(logits[:, SOME_WORDS].ravel() - reference["logits"]).max() / reference["largest"]
        print(f"{name} differs by {difference:.1e} of the largest logit")
        assert difference < 1e-4
        assert logits.argmax(1).tolist() == reference["best"]


def test_a_long_context_keeps_no_tables_and_turns_as_a_short_one():
    positions = Tensor(np.array([[0, 1, 700, 4095]], np.int32))
    short, long = Rotary(1, 128, 4096, 5e5), Rotary(1, 128, 131_072, 5e5)
    assert sum(value.nbytes for value in vars(long).values() if isinstance(value, Tensor)) == 128 * 4
    for found, wanted in zip(long.angles(positions), short.angles(positions), strict=True):
        np.testing.assert_allclose(found.asnumpy(), wanted.asnumpy(), atol=1e-6)


def test_the_mask_hides_a_token_whatever_its_score():
    network = imported(saved("qwen2"))[2]
    for layer in network.decoder.layers[0].attention.query, network.decoder.layers[0].attention.key:
        assign(layer.bias, layer.bias.asnumpy() * 3000)
    with stock_operators():
        found = logits_of(network)
    np.testing.assert_allclose(found, logits_of(network), atol=1e-3)
