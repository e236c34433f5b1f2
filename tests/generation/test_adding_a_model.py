"""The code of docs/add-generator.md."""

import math
import tomllib

import pytest

import zoo_core
from generator_networks import assert_like_transformers, options_of, saved
from helpers import code_blocks

PAGE = "docs/add-generator.md"


@pytest.fixture(autouse=True)
def package(install):
    groups = tomllib.loads(code_blocks(PAGE, "toml")["pyproject.toml"])["project"]["entry-points"]
    install("zoo-opt", {name.rpartition(".")[2]: parts for name, parts in groups.items()}, code_blocks(PAGE, "python"))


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
