import numpy as np
import pytest
from mindspore import Tensor

from zoo_core.runs.resolve import resolve
from zoo_core.runtime.parameters import parameters_of
from zoo_models import TextClassifier, WordPredictor
from zoo_models.nn import layers
from zoo_models.nn.attention import Attention, packed_mask
from zoo_models.nn.positions import relative_offsets


@pytest.fixture
def count(monkeypatch):
    """Counts parameters without holding them: each tensor is replaced by a stand-in that knows its size."""
    from mindspore import Parameter

    def stand_in(shape):
        return Parameter(Tensor(np.float64(np.prod(shape))))

    monkeypatch.setattr(layers, "truncated_normal", stand_in)
    monkeypatch.setattr("zoo_models.nn.attention.truncated_normal", stand_in)

    def count(network, leaving_out=()):
        tensors = [p for path, p in parameters_of(network).items() if not path.startswith(leaving_out)]
        return sum(tensor.size if tensor.ndim else int(tensor.asnumpy()) for tensor in tensors)

    return count


def sizes(recipe, preset, **options):
    return resolve(recipe, [{"preset": preset} | options], assume_data=True).model


@pytest.mark.parametrize(
    ("preset", "encoder", "with_heads"),
    [
        ("base-chinese", 102_267_648, 102_882_442),
        ("base-english", 109_482_240, 110_106_428),
        ("large", 335_141_888, 336_226_108),
    ],
)
def test_published_parameter_counts(count, preset, encoder, with_heads):
    assert count(WordPredictor(sizes("bert-pretrain", preset), next_sentence=True)) == with_heads
    assert count(TextClassifier(sizes("bert-pretrain", preset), 2), "classifier") == encoder


@pytest.mark.parametrize(
    ("preset", "expected"), [("4l-312", 14_350_248), ("4l-384", 19_164_288), ("6l-768", 66_955_008)]
)
def test_published_sizes_of_the_students(count, preset, expected):
    assert (
        count(TextClassifier(sizes("tinybert-task", preset, **{"model.vocab_size": 30522}), 2), "classifier")
        == expected
    )


def test_start_weights_are_a_truncated_normal():
    values = layers.truncated_normal((300, 300)).asnumpy()
    assert np.abs(values).max() <= 0.04 and values.std() == pytest.approx(0.02 * 0.8796, rel=0.01)


def test_relative_attention_against_its_formula():
    attention, generator = Attention(8, 2, 0.0, reach=2), np.random.default_rng(0)
    weights = {
        path: generator.normal(size=p.shape).astype(np.float32) / 2 for path, p in parameters_of(attention).items()
    }
    for path, parameter in parameters_of(attention).items():
        parameter.set_data(Tensor(weights[path]))
    x = generator.normal(size=(6, 8)).astype(np.float32)
    sequence_ids, positions = Tensor(np.ones((1, 6), np.int32)), Tensor(np.arange(6, dtype=np.int32)[None])
    found = attention(
        Tensor(x),
        attention.keys_values(Tensor(x), 1),
        packed_mask(sequence_ids, sequence_ids, 2, True),
        relative_offsets(positions, positions, 2),
    )[0]

    q, k, v = (
        (x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]).reshape(6, 2, 4)
        for name in ("query", "key", "value")
    )
    relative = weights["relative"][np.clip(np.arange(6)[None] - np.arange(6)[:, None], -2, 2) + 2]
    scores = np.exp((np.einsum("ihd,jhd->hij", q, k) + np.einsum("ihd,ijd->hij", q, relative)) / 2)
    shares = scores / scores.sum(-1, keepdims=True)
    mixed = np.einsum("hij,jhd->ihd", shares, v) + np.einsum("hij,ijd->ihd", shares, relative)
    np.testing.assert_allclose(
        found.asnumpy(), mixed.reshape(6, 8) @ weights["output.weight"].T + weights["output.bias"], atol=1e-4
    )
