"""Each kernel against its fallback, in outputs and gradients, over odd shapes.

benchmarks/sanitize.py runs this file under AddressSanitizer, and with other vector widths.
"""

import copy

import mindspore
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mindspore import Parameter, Tensor, nn, ops
from scipy.special import ndtr

from zoo_core import Compiled, Dropout, kernels, stock_operators
from zoo_core.ops.layers.dropout import DropoutKey
from zoo_core.ops.library import fused
from zoo_core.ops.lora import Matrix, add_factors
from zoo_core.runtime.compiled import eager
from zoo_core.runtime.parameters import assign, parameters_of
from zoo_models.deepfm.model import DeepFm
from zoo_models.elmo.characters import CHARACTERS, Convolution
from zoo_models.elmo.lstm import TwoLstms
from zoo_models.mlp_ensemble.model import MlpEnsemble
from zoo_models.nn.attention import Attention, causal_mask, packed_mask, same_example
from zoo_models.nn.layers import Dense, Gelu, LayerNorm, Relu, TanhActivation, TanhGelu
from zoo_models.nn.losses import word_losses, word_losses_in_blocks
from zoo_models.nn.vision import Backbone, ConvUnit, MaxPool
from zoo_ternarybert.activations import Range
from zoo_ternarybert.step import TernaryWeights

STOCK_TANH = 1e-4  # the stock kernel is an approximation that is off by this much
few = settings(max_examples=12)
sizes, small, shares = st.integers(1, 70), st.integers(1, 5), st.sampled_from([0, 0.3])


@pytest.fixture(autouse=True, scope="module")
def kernels_are_there():
    assert fused("dense")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


class Parts(nn.Cell):
    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, part)


def outcome(cell, run, inputs):
    """The outputs, the gradients of a random sum of them, and the parameters afterwards."""
    if any(isinstance(inner, Dropout) for _, inner in cell.cells_and_names()):
        DropoutKey(cell).set(7)
    weights = [parameter for parameter in parameters_of(cell).values() if parameter.requires_grad]

    def objective(*tensors):
        outputs = run(cell, *tensors)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return sum((output * Tensor(normal(*output.shape))).sum() for output in outputs), *outputs

    differentiate = mindspore.value_and_grad(objective, tuple(range(len(inputs))), weights or None, has_aux=True)
    outputs, gradients = differentiate(*map(Tensor, inputs))
    return [*leaves((outputs[1:], gradients)), *leaves(tuple(parameters_of(cell).values()))]


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple) else [value.asnumpy().copy()]


def check(cell, run, *inputs, training=True, tolerance=2e-5):
    for number, parameter in enumerate(parameters_of(cell).values()):
        if parameter.requires_grad:
            fan = max(parameter.size // parameter.shape[0], 1)
            assign(parameter, np.roll(normal(*parameter.shape), number) / np.sqrt(fan))
    twin = copy.deepcopy(cell.set_train(training))
    found = outcome(cell, run, inputs)
    with stock_operators():
        expected = outcome(twin, run, inputs)
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, 0, tolerance * max(np.abs(theirs).max(), 1), err_msg=f"part {number}")


def plainly(cell, *inputs):
    return cell(*inputs)


@few
@given(sizes, sizes, sizes, st.booleans())
@example(301, 517, 263, True)
@example(2111, 19, 50, True)
@example(7, 600, 1100, False)
def test_dense(rows, inputs, outputs, bias):
    check(Dense(inputs, outputs, bias=bias), plainly, normal(rows, inputs))


@settings(max_examples=6)
@given(sizes, sizes, sizes, st.integers(1, 20), st.booleans())
@example(1111, 211, 50, 16, True)
@example(13, 401, 205, 65, False)
def test_dense_with_lora(rows, inputs, outputs, rank, bias):
    layer = Dense(inputs, outputs, bias=bias)
    add_factors([(Matrix(layer, "weight"), normal(rank, inputs))], 0.7)
    check(layer, plainly, normal(rows, inputs))


@pytest.mark.parametrize("kind", [Gelu, TanhGelu, Relu, TanhActivation])
@few
@given(sizes, sizes, shares)
@example(131, 131, 0.3)
def test_activations_with_dropout(kind, rows, width, p):
    cell = Parts(activation=kind(), dropout=Dropout(p))
    check(
        cell,
        lambda c, x: (c.activation(x, c.dropout, 3), c.dropout(x, 1)),
        4 * normal(rows, width),
        tolerance=3 * STOCK_TANH if kind is TanhActivation else 2e-5,
    )


@pytest.mark.parametrize(("kind", "formula"), [(TanhActivation, np.tanh), (Gelu, lambda x: x * ndtr(x))])
def test_the_series_are_exact_in_float32(kind, formula):
    values = np.float32([*np.linspace(-12, 12, 20001), -1e30, 1e30, -100, 100])
    np.testing.assert_allclose(kind()(Tensor(values)).asnumpy(), formula(np.float64(values)), 3e-7, 3e-7)


@few
@given(sizes, st.integers(3, 70), shares)
@example(203, 131, 0.3)
def test_layer_norm(rows, width, p):
    cell = Parts(norm=LayerNorm(width, 1e-3), dropout=Dropout(p))
    inputs = 3 + normal(rows, width), normal(width, rows).T.copy()
    check(cell, lambda c, x, change: (c.norm(x), c.norm.of_sum(x, change, c.dropout)), *inputs)


@few
@given(small, sizes, sizes, small, st.integers(1, 19), small, shares, st.booleans(), st.booleans())
@example(1, 300, 300, 2, 16, 40, 0.3, True, True)
def test_attention(rows, queries, keys, heads, depth, examples, p, causal, in_runs):
    rng = np.random.default_rng([queries, keys])
    key_ids = rng.integers(examples + 1, size=(rows, keys), dtype=np.int32)
    key_ids = np.sort(key_ids) if in_runs else key_ids
    query_ids = key_ids if causal else np.take_along_axis(key_ids, rng.integers(keys, size=(rows, queries)), 1)
    real, order = Tensor(np.float32(query_ids > 0)), Tensor(rng.integers(9, size=query_ids.shape, dtype=np.int32))
    inputs = normal(query_ids.size, heads * depth), normal(key_ids.size, heads * depth)[::-1].copy()
    query_ids, key_ids = Tensor(query_ids), Tensor(key_ids)

    def run(cell, asking, context):
        mask = causal_mask(query_ids, order, heads) if causal else packed_mask(query_ids, key_ids, heads)
        mixed, scores = cell(asking, cell.keys_values(context, rows), mask, None, True)
        return mixed * real.reshape(-1, 1), scores * same_example(query_ids, key_ids, heads) * real[:, None, :, None]

    check(Attention(heads * depth, heads, p), run, *inputs, tolerance=1e-4)


@few
@given(sizes, st.integers(0, 9))
def test_attention_within_a_window(tokens, reach):
    queries, keys, values = (normal(1, tokens, 1, 8) * sign for sign in (1, -2, 3))
    ids, places = np.arange(tokens) // 30 + 1, np.arange(tokens) % 30
    sides = np.stack([ids, places + reach, places - reach], 1), np.stack([ids, places, places], 1)
    mask = Tensor(np.concatenate(sides)[None].astype(np.int32))
    mixed = kernels.attend(Tensor(queries), Tensor(keys), Tensor(values), mask, kernels.dropout_mask(None))
    seen = (ids[:, None] == ids) & (abs(places[:, None] - places) <= reach)
    shares = np.exp(queries[0, :, 0] @ keys[0, :, 0].T / 8**0.5) * seen
    expected = shares / shares.sum(1, keepdims=True) @ values[0, :, 0]
    np.testing.assert_allclose(mixed.asnumpy()[0, :, 0], expected, atol=1e-4)


@few
@given(sizes, sizes, st.integers(2, 300), st.booleans())
def test_the_loss_over_words(rows, width, words, bias):
    targets = Tensor(np.arange(rows, dtype=np.int32) % words)
    check(
        Dense(width, words, bias=bias),
        lambda c, x: word_losses(x, c.weight, c.bias, targets, 0.1),
        9 * normal(rows, width),
    )


@settings(max_examples=6)
@given(sizes, sizes, st.integers(2, 900), st.booleans(), st.integers(0, 3))
@example(401, 9, 6500, True, 2)
def test_the_loss_over_words_in_blocks(rows, width, words, bias, repeats):
    targets = Tensor(np.arange(rows + repeats, dtype=np.int32) * 7 % words)
    check(
        Dense(width, words, bias=bias),
        lambda c, x: word_losses_in_blocks(x, c.weight, c.bias, targets),
        9 * np.pad(normal(rows, width), ((0, repeats), (0, 0)), "edge"),
    )


@pytest.mark.parametrize(("kernel", "depthwise"), [(1, False), (3, False), (3, True), (5, False)])
@few
@given(small, st.integers(1, 11), st.integers(1, 11), st.integers(1, 21), st.integers(1, 21), st.sampled_from([1, 2]))
@example(3, 4, 3, 9, 17, 1)
@example(9, 43, 45, 65, 10, 1)
def test_convolutions(kernel, depthwise, images, height, width, inputs, outputs, stride):
    weight = Tensor(normal(*((inputs, 1) if depthwise else (outputs, inputs)), kernel, kernel))
    unit = ConvUnit(weight, stride=stride, depthwise=depthwise, bias=True, activation=None)
    check(Backbone([unit]), plainly, normal(images, inputs, height, width), training=False, tolerance=1e-4)


@pytest.mark.parametrize("activation", [None, "relu", "relu6"])
@few
@given(st.integers(2, 5), st.integers(2, 9), st.integers(1, 21), st.sampled_from([None, False]))
@example(5, 23, 19, None)
def test_batch_norm(activation, images, side, channels, measures):
    unit = ConvUnit(Tensor(normal(channels, 3, 1, 1)), activation=activation)
    unit.norm.use_batch_statistics = measures
    check(Backbone([unit]), plainly, 1 + 5 * normal(images, 3, side, side + 1), tolerance=1e-4)


@few
@given(small, st.integers(2, 9), st.integers(2, 9), st.integers(1, 21))
@example(9, 21, 20, 33)
def test_max_pool_with_ties(images, height, width, channels):
    check(Backbone([MaxPool()]), plainly, normal(images, channels, height, width).round())


@few
@given(small, st.integers(1, 15), st.integers(1, 37), st.integers(1, 19), st.sampled_from([0, 0.4, 3]))
@example(2, 7, 290, 270, 3)
def test_the_lstm(steps, lanes, cell, width, clip):
    def run(lstm, inputs, *state):
        outputs, after = lstm(inputs, state)
        return outputs, *after

    inputs = 9 * normal(2, steps, lanes, width), normal(2, lanes, cell), normal(2, lanes, width)
    check(TwoLstms(cell, width, clip, clip), run, *inputs, tolerance=30 * STOCK_TANH)


@few
@given(sizes, small, st.integers(0, 9), small, st.integers(1, 37))
def test_convolutions_over_characters(words, window, more, embedding, filters):
    spelled = np.random.default_rng(words).integers(CHARACTERS, size=(words, window + more), dtype=np.int32)
    spelled[::2, more // 2 :] = 260
    cell = Convolution(window, embedding, filters, window + more)
    check(cell, lambda c, table: c(Tensor(spelled), table), normal(CHARACTERS, embedding))


@few
@given(sizes, small, st.integers(1, 19), sizes, st.integers(1, 40))
@example(400, 9, 16, 300, 500)
def test_deepfm(rows, fields, width, tower, entries):
    ids = Tensor(np.random.default_rng(rows).integers(entries, size=(rows, fields), dtype=np.int32))
    values = Tensor(normal(rows, fields))
    network = DeepFm(vocab_size=entries, embedding=width, tower=(tower,)).build(fields=fields)
    check(network, lambda c, factor: c(ids, values) * factor, np.ones(1, np.float32), tolerance=1e-4)


@settings(max_examples=5)
@given(sizes, small, st.integers(1, 19), small, st.integers(1, 20), small, st.booleans())
@example(203, 3, 70, 2, 33, 1, True)
@example(9, 2, 3, 3, 5, 2, False)
def test_members_of_an_ensemble(rows, ranks, values, members, width, outputs, training):
    features = normal(members if training else 1, rows, ranks + values)
    features[..., :ranks] = ndtr(features[..., :ranks]) * 1.2 - 0.1  # some are out of range
    model = MlpEnsemble(designs=("shallow", "noisy"), members=members, width=width, embedding=outputs, dropout=0.15)
    for design in model.build(ranks=ranks, values=values, outputs=outputs).designs:
        design.gains = (1.5, 4.0, 0.2)  # since these weights are not as small as the start values
        check(design, lambda c, factor: c(Tensor(features)) * factor, np.ones(1, np.float32), training=training)


@few
@given(sizes, sizes, st.integers(2, 8))
@example(131, 131, 8)
def test_rounding_activations(rows, width, bits):
    values, results = Tensor(3 * normal(rows, width)), []
    for groups in ((), ("rounding",)):
        with stock_operators(groups):
            cell = Range(bits, round_in_evaluation=False).set_train()
            gradient = mindspore.grad(lambda x, cell=cell: (cell(x) * values).sum())(values)
            results.append(leaves((cell(values), gradient, cell.low, cell.high)))
    ours, theirs = results
    assert np.mean(np.abs(ours[0] - theirs[0]) > 1e-5) < 1e-3  # a value on the edge of two steps may go either way
    for our, their in zip(ours[1:], theirs[1:], strict=True):
        np.testing.assert_allclose(our, their, 1e-6)


@few
@given(sizes, sizes, st.booleans())
@example(131, 131, False)
def test_ternary_weights(rows, width, by_row):
    values = 2 * normal(rows, width)
    values[rows // 2] = 0
    hooks = TernaryWeights(matrices=("w",), by_row=("w",) * by_row).build({"w": Parameter(values)})
    (ours,) = hooks.forward_weights((Tensor(values),))
    with stock_operators():
        (theirs,) = hooks.forward_weights((Tensor(values),))
    np.testing.assert_allclose(ours.asnumpy(), theirs.asnumpy(), 1e-5)


@pytest.mark.parametrize(
    "run",
    [
        *(lambda x, kind=kind: kind()(x) for kind in (Gelu, TanhGelu, Relu, TanhActivation)),
        lambda x: LayerNorm(4, 1e-5)(x),
        lambda x: word_losses(x, ops.ones((3, 4)), None, Tensor([0, 1, 2, 0])),
        lambda x: kernels.dense_log_sum_exp(x, ops.ones((3, 4)), None),
        lambda x: Backbone([MaxPool()])(x[None, None]),
        lambda x: Backbone([ConvUnit(ops.ones((2, 1, 1, 1)), activation="relu6")])(x[None, None]),
        lambda x: Range(8, round_in_evaluation=False).set_train()(x),
    ],
)
def test_a_nan_is_never_swallowed(run):
    values = normal(4, 4)
    values[1, 0] = np.nan
    assert np.isnan(run(Tensor(values)).asnumpy()).any()


def test_an_id_outside_a_table_is_an_error():
    with pytest.raises(IndexError):
        Convolution(1, 2, 3, 1)(Tensor([[CHARACTERS]]), Tensor(normal(CHARACTERS, 2)))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("cell", "shapes"),
    [
        (lambda: Dense(4, 3), [(2, 5)]),
        (lambda: LayerNorm(4, 1e-5), [(2, 5)]),
        (lambda: Backbone([ConvUnit(ops.ones((3, 3, 3, 3)), activation=None)]), [(2, 1, 4, 4)]),
    ],
)
def test_a_wrong_shape_never_reaches_c(cell, shapes, compiled):
    with eager(not compiled), pytest.raises(ValueError, match=r"kernel|convolution"):
        Compiled(cell())(*(normal(*shape) for shape in shapes))
