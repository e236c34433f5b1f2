"""Imports generative models as a recipe does, and runs their networks."""

import json
from pathlib import Path

import mindspore
import numpy as np
import pytest
from mindspore import nn

from generator_samples import EXAMPLES, seeded, write_seeded
from helpers import FIXTURES
from zoo_core import Compiled, Model, kernels, load_weights
from zoo_core.config.fields import check
from zoo_core.runs.stored import open_weights
from zoo_generation import GenerativeAdapter
from zoo_models import EncoderDecoderNetwork

REFERENCES = json.loads((FIXTURES / "generators.json").read_text())
SMALL = [name for name, reference in REFERENCES.items() if "shapes" in reference and name != "opt"]


def cases(quick=()):
    """Every small model, as the cases of a test. Only some are in the quick tier."""
    return [name if name in quick else pytest.param(name, marks=pytest.mark.end_to_end) for name in SMALL]


def saved(name, **changed):
    return write_seeded(Path(name), REFERENCES[name], **changed)


def options_of(source):
    weights = open_weights(str(source))
    (adapter,) = (adapter for adapter in GenerativeAdapter.installed() if adapter.recognises(weights))
    values = {**adapter.defaults(weights, Model()), **adapter.options(weights, Model())}
    values = {key.removeprefix("model."): value for key, value in values.items()}
    return adapter, check(Model.named(values.pop("name")), values, "model")


def imported(source):
    adapter, model = options_of(source)
    with kernels.blank_weights():
        network = model.build()
    load_weights(network, adapter.to_ours(open_weights(str(source)), model), str(source))
    return adapter, model, network.set_train(False)


def in_one_row(sequences, padding):
    columns = {
        "ids": sequences,
        "positions": [range(len(each)) for each in sequences],
        "sequence_ids": [[number + 1] * len(each) for number, each in enumerate(sequences)],
    }
    return {name: np.pad(np.concatenate(parts), (0, padding))[None].astype(np.int32) for name, parts in columns.items()}


def inputs_of(network, examples, padding):
    sources, targets = (in_one_row(side, padding) for side in zip(*examples, strict=True))
    return (sources, targets) if isinstance(network, EncoderDecoderNetwork) else (targets,)


class Logits(nn.Cell):
    def __init__(self, network):
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(self, *sides):
        return self.network.logits(self.network(*sides))


def logits_of(network, examples=EXAMPLES, padding=0):
    logits = Compiled(Logits(network), as_graph=False)(*inputs_of(network, examples, padding))
    return logits[: len(logits) - padding]


class Gradients(nn.Cell):
    def __init__(self, network, upstream):
        super().__init__(auto_prefix=False)
        self.logits, self.upstream = Logits(network), mindspore.Tensor(upstream)
        self.weights = mindspore.ParameterTuple(network.trainable_params())

    def objective(self, sides):
        logits = self.logits(*sides)
        return (logits * self.upstream).sum(), logits

    def construct(self, *sides):
        found = mindspore.value_and_grad(self.objective, None, self.weights, has_aux=True)(sides)
        return found[0][1], found[1]


def assert_logits(found, name):
    wanted = np.reshape(REFERENCES[name]["logits"], found.shape)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())


def assert_like_transformers(name, *, as_graph=False):
    """Checks the logits and the gradients of the examples, which are packed into one row with some padding."""
    adapter, model, network = imported(saved(name))
    reference, padding = REFERENCES[name], 2
    upstream = seeded("upstream", len(reference["logits"]) // model.vocab_size, model.vocab_size)
    cell = Gradients(network, np.pad(upstream, ((0, padding), (0, 0))))
    logits, gradients = Compiled(cell, as_graph=as_graph)(*inputs_of(network, EXAMPLES, padding))
    assert_logits(logits[:-padding], name)
    paths = [path for path, weight in network.parameters_and_names() if weight.requires_grad]
    theirs = adapter.to_theirs(dict(zip(paths, gradients, strict=True)), model).items()
    found = {name: (gradient * seeded(f"along {name}", *gradient.shape)).sum() for name, gradient in theirs}
    wanted = dict(zip(reference["shapes"], reference["gradients"], strict=True))
    assert found.keys() == {name for name, value in wanted.items() if value is not None}
    np.testing.assert_allclose(list(found.values()), [wanted[name] for name in found], rtol=1e-3, atol=2e-3)
