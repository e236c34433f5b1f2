"""The options of the Transformer block, against the models of transformers that need them."""

import json
from contextlib import nullcontext
from pathlib import Path

import mindspore
import numpy as np
import onnx
import onnxruntime
import pytest
from mindspore import Tensor, int32, nn, ops

from helpers import FIXTURES
from seeded import rng, seeded_weights
from zoo_core import Compiled, Graph, stock_operators
from zoo_core.config.settings import ExportOptions
from zoo_core.export.graphs import write_graph
from zoo_core.ops.layers.dropout import DropoutKey
from zoo_core.runtime.parameters import assign, parameters_of
from zoo_models import (
    CachedDecoder,
    LayerSizes,
    PreNormStack,
    RelativeBias,
    Rotary,
    TransformerBlock,
    causal_mask,
    packed_mask,
)

REFERENCES = json.loads((FIXTURES / "blocks.json").read_text())
ROWS, TOKENS, MEMORY, WIDTH, HEADS = 2, 9, 4, 8, 4
PLAIN = {"hidden": WIDTH, "heads": HEADS, "ffn": 10, "dropout": 0.0, "activation": "gelu", "norm_eps": 1e-5}
BARE = {"norm": "rms", "attention_bias": False, "ffn_bias": False}
LLAMA = BARE | {"activation": "silu", "gated": True, "key_heads": 2}
T5 = BARE | {"head_width": 3, "attention_scale": 1.0}
OPTIONS = {
    "llama": LLAMA | {"head_width": 4},
    "qwen2": LLAMA | {"attention_bias": True, "attention_output_bias": False},
    "qwen3": LLAMA | {"head_width": 6, "head_norm": True},
    "gpt2": {"activation": "gelu-tanh"},
    "t5-encoder": T5 | {"activation": "relu"},
    "flan-t5-decoder": T5 | {"activation": "gelu-tanh", "gated": True},
    "bart-decoder": {"norm_place": "post"},
    "dinov2": {"ffn": 16, "layer_scale": 1.0},
}
ENCODERS = ("t5-encoder", "dinov2")
DECODERS = [name for name in OPTIONS if name not in ENCODERS]


def seeded(name, *shape):
    return rng(name).standard_normal(shape).astype(np.float32)


HIDDEN, ENCODED = seeded("hidden", ROWS, TOKENS, WIDTH), seeded("memory", ROWS, MEMORY, WIDTH)


class Network(nn.Cell):
    """Two blocks on (rows, tokens, width)."""

    def __init__(self, name):
        super().__init__()
        sizes = LayerSizes(**PLAIN | OPTIONS[name])
        self.causal, self.reads_memory = name in DECODERS, name.endswith("decoder")
        self.stack = PreNormStack(
            sizes,
            2,
            reads_memory=self.reads_memory,
            rotary=Rotary(1, sizes.head_width or 2, 20, 50) if sizes.key_heads else None,
            relative=RelativeBias(HEADS, 8, 7, causal=self.causal) if "t5" in name else None,
        )
        weights = parameters_of(self.stack)
        for path, values in seeded_weights({path: weight.shape for path, weight in weights.items()}).items():
            assign(weights[path], values)

    def construct(self, hidden, encoded):
        return self.read(hidden, encoded)[0].reshape(hidden.shape)

    def read(self, hidden, encoded):
        rows = hidden.shape[0]
        positions = ops.cast(hidden[:, :, 0] * 0, int32) + ops.arange(hidden.shape[1], dtype=int32)[None]
        mask = causal_mask(ops.ones_like(positions), positions, HEADS) if self.causal else None
        return self.stack(hidden.reshape(-1, WIDTH), mask, None, self.memory(encoded), None, positions, rows=rows)

    def memory(self, encoded):
        return self.stack.memory_of(encoded.reshape(-1, WIDTH), encoded.shape[0]) if self.reads_memory else None


class Gradients(nn.Cell):
    def __init__(self, network):
        super().__init__()
        self.network, self.upstream = network, Tensor(seeded("upstream", *HIDDEN.shape))
        self.weights = mindspore.ParameterTuple(parameters_of(network.stack).values())

    def objective(self, hidden, encoded):
        outputs = self.network(hidden, encoded)
        return (outputs * self.upstream).sum(), outputs

    def construct(self, hidden, encoded):
        found = mindspore.value_and_grad(self.objective, None, self.weights, has_aux=True)(hidden, encoded)
        return found[0][1], found[1]


def expected(name):
    return np.reshape(REFERENCES[name]["outputs"], HIDDEN.shape)


def on(operators):
    return stock_operators() if operators == "stock" else nullcontext()


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        *((name, "kernels") for name in OPTIONS),
        *((name, "stock") for name in ("qwen3", "t5-encoder", "flan-t5-decoder")),
        pytest.param("qwen3", "graph", marks=pytest.mark.end_to_end),
        *(
            pytest.param(name, "graph", marks=pytest.mark.slow)
            for name in ("flan-t5-decoder", "bart-decoder", "dinov2")
        ),
    ],
)
def test_outputs_and_gradients_are_those_of_transformers(name, operators):
    network = Network(name)
    with on(operators):
        outputs, gradients = Compiled(Gradients(network), as_graph=operators == "graph")(HIDDEN, ENCODED)
    np.testing.assert_allclose(outputs, expected(name), atol=1e-4)
    pairs = zip(parameters_of(network.stack), gradients, strict=True)
    found = {path: (gradient * seeded(f"along {path}", *gradient.shape)).sum() for path, gradient in pairs}
    assert found == pytest.approx(REFERENCES[name]["gradients"], rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "operators"), [*((name, "kernels") for name in DECODERS), ("qwen3", "stock"), ("flan-t5-decoder", "stock")]
)
def test_cached_steps_give_the_whole_pass(name, operators):
    network, flat = Network(name), Tensor(HIDDEN.reshape(-1, WIDTH))
    decoder = CachedDecoder(network.stack, lambda tokens: ops.gather(flat, tokens["ids"], 0), lambda hidden: hidden)
    with on(operators):
        known = decode_from(decoder, network)
        rows = np.arange(ROWS)
        while (known < TOKENS).all():
            rows, known = rows[::-1], known[::-1]  # as a beam search reorders them
            logs = decoder(np.array([1, 0]), {"ids": rows * TOKENS + known, "positions": known})
            wanted = expected(name)[rows, known]
            np.testing.assert_allclose(logs, wanted - np.log(np.exp(wanted).sum(1, keepdims=True)), atol=1e-4)
            known = known + 1


def decode_from(decoder, network):
    """Begins with a memory, or with prefixes of different lengths. Returns how many tokens of each row are known."""
    if network.reads_memory:
        decoder.begin(network.memory(Tensor(ENCODED)), np.ones((ROWS, MEMORY), bool), is_memory=True)
        return np.zeros(ROWS, int)
    known = np.array([5, 3])
    decoder.begin(network.read(Tensor(HIDDEN), None)[1], np.arange(TOKENS) < known[:, None], is_memory=False)
    return known


def test_a_relative_bias_counts_back_through_a_prefix():
    network, flat = Network("flan-t5-decoder"), Tensor(HIDDEN.reshape(-1, WIDTH))
    network.reads_memory = False
    decoder = CachedDecoder(network.stack, lambda tokens: ops.gather(flat, tokens["ids"], 0), lambda hidden: hidden)
    known = decode_from(decoder, network)
    logs = decoder(np.arange(ROWS), {"ids": np.arange(ROWS) * TOKENS + known})
    whole = ops.log_softmax(network(Tensor(HIDDEN), None)).asnumpy()
    np.testing.assert_allclose(logs, whole[np.arange(ROWS), known], atol=1e-4)


@pytest.mark.parametrize("name", ["qwen3", "flan-t5-decoder"])
def test_a_past_of_tensors_gives_the_whole_pass(name):
    network, positions = Network(name), Tensor(np.tile(np.arange(TOKENS, dtype=np.int32), (ROWS, 1)))
    past = network.read(Tensor(HIDDEN[:, :-1]), Tensor(ENCODED))[1]
    mask = packed_mask(ops.ones((ROWS, 1), int32), ops.ones_like(positions), HEADS)
    memory = network.memory(Tensor(ENCODED))
    last, _ = network.stack(Tensor(HIDDEN[:, -1]), mask, past, memory, None, positions[:, -1:], positions[:, :-1])
    np.testing.assert_allclose(last.asnumpy(), expected(name)[:, -1], atol=1e-4)


@pytest.mark.end_to_end
@pytest.mark.parametrize("name", ["qwen3", "t5-encoder", pytest.param("dinov2", marks=pytest.mark.slow)])
def test_it_exports_with_a_free_batch_and_length(name, capsys):
    class WithoutMemory(Network):
        def construct(self, hidden):
            return self.read(hidden, None)[0].reshape(hidden.shape)

    def graph(length):
        def example(size, rng):
            return {"hidden": rng.standard_normal((size, length, WIDTH), np.float32)}

        return Graph(cell=network, example=example, outputs=("outputs",), free_axes={"hidden": (1,)})

    network = WithoutMemory(name)
    write_graph(graph(5), graph(7), ExportOptions(format="onnx"), Path("model.onnx").absolute())
    assert capsys.readouterr().err == ""  # a fixed axis would have been reported
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "fused.onnx"
    found = onnxruntime.InferenceSession("model.onnx", options).run(None, {"hidden": HIDDEN})[0]
    np.testing.assert_allclose(found, expected(name), atol=1e-4)
    assert "Pow" not in {node.op_type for node in onnx.load("fused.onnx").graph.node}


def test_the_buckets_are_those_of_t5():
    for causal, buckets in zip((False, True), REFERENCES["t5-buckets"], strict=True):
        relative = RelativeBias(1, 32, 128, causal=causal)
        assign(relative.weight, np.arange(32)[:, None])
        assert relative(Tensor([[140]], int32), ops.arange(281, dtype=int32)[None]).flatten().tolist() == buckets


@pytest.mark.parametrize("place", ["pre", "post"])
@pytest.mark.parametrize("norm", ["layer", "rms"])
def test_a_few_tokens_are_computed_as_among_all(norm, place):
    block, hidden = TransformerBlock(LayerSizes(**PLAIN, norm=norm, norm_place=place)), Tensor(HIDDEN[0])
    few = block(hidden[2:4], None, context=hidden, rows=1)[0]
    np.testing.assert_allclose(few.asnumpy(), block(hidden, None, rows=1)[0].asnumpy()[2:4], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "reads_memory", "uses"),
    [
        ({"norm_place": "post", "ffn_dropout": 0}, False, [(1, 0), None, None, (2, 0)]),  # BERT
        ({"output_dropout": 0}, False, [(1, 0), None, (2, 0), None]),  # ModernBERT
        ({}, False, [(1, 0), (1, 1), (1, 2), (1, 3)]),  # PLATO
        ({}, True, [(2, 0), (2, 1), (2, 2), (2, 3)]),  # translation's decoder
    ],
)
def test_dropout_has_the_sites_and_salts_of_stored_runs(options, reads_memory, uses):
    block = TransformerBlock(LayerSizes(**PLAIN | {"dropout": 0.1} | options), reads_memory=reads_memory)
    DropoutKey(block)
    layers = [(block.dropouts[layer], salt) for layer, salt in block.dropout_uses]
    assert [(layer.site, salt) if layer.p else None for layer, salt in layers] == uses


def test_what_would_be_silently_wrong_is_refused():
    hidden = Tensor(HIDDEN[0])
    with pytest.raises(ValueError, match="number of `rows`"):
        Network("dinov2").stack(hidden, None)
    for name in ("llama", "t5-encoder"):
        with pytest.raises(ValueError, match="needs `positions`"):
            Network(name).stack(hidden, None, rows=1)
    with pytest.raises(ValueError, match="share 3 of keys"):
        TransformerBlock(LayerSizes(**PLAIN, key_heads=3))
    for option in ({"norm": "batch"}, {"norm_place": "both"}, {"activation": "swish"}):
        with pytest.raises(ValueError, match=f"{next(iter(option))} must be one of"):
            LayerSizes(**PLAIN | option)
