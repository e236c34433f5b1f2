"""The code of docs/add-generator.md."""

import math

import pytest

import zoo_core
from generator_networks import assert_like_transformers, options_of, saved

PAGE = "docs/add-generator.md"


@pytest.fixture(autouse=True)
def package(install_page):
    install_page("zoo-opt", PAGE)


@pytest.mark.end_to_end
def test_it_computes_what_transformers_does():
    assert zoo_core.check("opt", kind="adapter").failures == {}
    assert_like_transformers("opt")
    with pytest.raises(zoo_core.UserError, match="word_embed_proj_dim"):
        options_of(saved("opt", word_embed_proj_dim=4))


@pytest.mark.end_to_end
def test_it_trains_and_answers():
    result = zoo_core.train("chat", preset="tiny", options={"model.name": "opt", "train.mode": "pynative"})
    model = zoo_core.load(result.run)
    assert model.network.positions.weight.shape == (256, 32)  # the preset's sizes
    assert result.metrics["loss"] < 0.6 * math.log(model.network.words.weight.shape[0])  # far below guessing
    assert model.predict(["Hello"])[0]["prediction"]
