"""A loaded network of Transformer blocks finds its steps once, and then runs them for lengths that it has not seen."""

import numpy as np
import pytest
from mindspore import Tensor

from zoo_core import Compiled
from zoo_core.executor.executor import Executor
from zoo_core.executor.weights import PrepackedWeights
from zoo_models import Bert, TextClassifier, Transformer
from zoo_modernbert.model import ModernBert

SIZES = {"hidden": 8, "heads": 2, "ffn": 12, "vocab_size": 20, "max_positions": 32}


def packed(*lengths):
    positions = np.concatenate([np.arange(length) for length in lengths])
    tokens = {
        "ids": (3 * positions + sum(lengths)) % 20,
        "segments": positions % 2,
        "positions": positions,
        "sequence_ids": np.repeat(np.arange(len(lengths)) + 1, lengths),
        "starts": np.flatnonzero(positions == 0),
    }
    return {name: values[None].astype(np.int32) for name, values in tokens.items()}


def traces_of(executor):
    return [candidate.trace for found in executor._findings.values() for candidate in found.candidates]


def steps_in_python(trace):
    return [step.name for step in trace.steps if step.kind == "python"]


@pytest.mark.parametrize("pooling", ["cls", "mean"])
@pytest.mark.parametrize("model", [Bert, ModernBert])
def test_an_encoder_has_one_trace_for_all_lengths_and_only_kernels_in_its_blocks(model, pooling):
    batches, in_python = [packed(5), packed(3, 4), packed(9, 2, 6), packed(20)], []
    for layers in (2, 3):
        network = TextClassifier(model(layers=layers, **SIZES), 2, embedding=(pooling, True)).set_train(False)
        expected = [Compiled(network, as_graph=False)(batch) for batch in batches]
        executor = Executor(PrepackedWeights(network, "float32"))
        with executor.active():
            for batch, wanted in zip(batches, expected, strict=True):
                np.testing.assert_allclose(Compiled(network)(batch), wanted, atol=1e-6)
        assert not executor.obstacles and not executor.stock_operators
        (trace,) = traces_of(executor)
        in_python.append(steps_in_python(trace))
    assert in_python[0] == in_python[1]


def test_decoding_has_one_trace_for_any_number_of_hypotheses():
    network = Transformer(layers=2, hidden=8, heads=2, ffn=12, vocab_size=20).build().set_train(False)
    encoded = Tensor(np.random.default_rng(0).standard_normal((6, 8), np.float32))

    def decode():
        decoder = network.decoder_with_cache()
        step = network.steps(decoder, encoded, np.array([[1, 1, 1], [1, 1, 0]], bool))
        parents = [[0, 1], [0, 0, 1], [2, 1, 0, 0, 1], [4, 0], [1]]
        return decoder, [step(np.array(each), np.arange(len(each)) + 3) for each in parents]

    expected, executor = decode()[1], Executor(PrepackedWeights(network, "float32"))
    with executor.active():
        _decoder, found = decode()  # its cell is the key of its traces
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-5)
    assert not executor.obstacles and not executor.stock_operators and len(traces_of(executor)) == 1
