"""Converted attention and Transformer layers against the stock cells that they were."""

import numpy as np
import onnx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mindspore import Tensor, nn, ops

from against_stock import assert_alike, converted, held_in_onnx, held_when_loaded, normal, outcome, seeded
from zoo_core import stock_operators
from zoo_core.ops.conversion import announce, random_cells
from zoo_core.ops.converted import Converted
from zoo_core.ops.layers.dropout import DropoutKey

flags, mask_types = st.booleans(), st.sampled_from([None, "bool", "float"])


def mask_of(kind, *shape):
    """The first key is never hidden."""
    hidden = (normal(*shape) > 0.5) & (np.arange(shape[-1]) > 0)
    return hidden if kind == "bool" else np.where(hidden, -np.inf, normal(*shape, seed=1)).astype(np.float32)


class Called(nn.Cell):
    """Takes and returns everything with the rows first. `sources` says which input each of the three is."""

    def __init__(self, attention, sources=(0, 1, 2), masks=(False, False), **arguments):
        super().__init__()
        self.attention, self.sources, self.masks, self.arguments = seeded(attention), sources, masks, arguments

    def construct(self, query, key, value, padding, mask):
        swaps = query.ndim == 3 and not self.attention.batch_first
        inputs = [each.swapaxes(0, 1) if swaps else each for each in (query, key, value)]
        found = self.attention(
            inputs[self.sources[0]],
            inputs[self.sources[1]],
            inputs[self.sources[2]],
            key_padding_mask=padding if self.masks[0] else None,
            attn_mask=mask if self.masks[1] else None,
            **self.arguments,
        )
        return (found[0].swapaxes(0, 1) if swaps else found[0],) + found[1:]  # noqa: RUF005 (the compiler needs it)


@settings(max_examples=15)
@given(
    st.sampled_from([(), (1,), (3,)]),
    st.sampled_from(["self", "cross", "three", "other widths"]),
    st.fixed_dictionaries(dict.fromkeys(("has_bias", "add_bias_kv", "add_zero_attn", "batch_first"), flags)),
    st.fixed_dictionaries(dict.fromkeys(("need_weights", "average_attn_weights"), flags)),
    mask_types,
    mask_types,
    flags,
)
@example((3,), "self", {}, {}, "bool", "float", False)
@example((3,), "cross", {"add_bias_kv": True, "add_zero_attn": True}, {}, "bool", "bool", True)
@example((1,), "three", {}, {}, "float", None, False)
@example((), "other widths", {}, {"average_attn_weights": False}, "float", "float", True)
def test_outputs_weights_and_gradients(rows, way, options, arguments, padding, mask, by_head):
    padding = "bool" if padding and mask == "bool" else padding  # the stock code takes no floats then
    keys, widths = 5 if way == "self" else 9, (7, 3) if way == "other widths" else (12, 12)
    attention = nn.MultiheadAttention(12, 2, kdim=widths[0], vdim=widths[1], **options)
    sources = {"self": (0, 0, 0), "cross": (0, 1, 1)}.get(way, (0, 1, 2))
    stock = Called(attention, sources, (bool(padding), bool(mask)), **arguments)
    inputs = [normal(*rows, 5, 12), normal(*rows, keys, widths[0], seed=1), normal(*rows, keys, widths[1], seed=2)]
    inputs += [mask_of(padding, *rows, keys), mask_of(mask, *[2 * sum(rows or [1])] * by_head, 5, keys)]
    ours = converted(stock)
    assert isinstance(ours.attention, Converted)
    assert_alike(outcome(ours, inputs), outcome(stock, inputs), 1e-5)


def cross_inputs(rows, length):
    tokens = {name: normal(rows, length, 12, seed=seed) for seed, name in enumerate(("query", "key", "value"))}
    return tokens | {"padding": mask_of("bool", rows, length), "mask": normal(rows, 1)}


def test_inputs_by_keyword_and_a_wrong_mask():
    stock, x = seeded(nn.MultiheadAttention(12, 2)), Tensor(normal(5, 3, 12))
    assert_alike([converted(stock)(x, value=x, key=x)[0].asnumpy()], [stock(x, x, x)[0].asnumpy()])
    with pytest.raises(ValueError, match="key_padding_mask"):
        converted(stock)(x, x, x, Tensor(np.zeros((3, 5), np.int32)))
    with pytest.raises(ValueError, match="biased_attention takes"):
        converted(stock)(x, x, x, Tensor(np.zeros((3, 4), bool)))


def test_masks_of_two_types_get_a_warning(capsys):
    ours, x = converted(nn.MultiheadAttention(12, 2)), Tensor(normal(5, 3, 12))
    for kind, warns in (("bool", False), ("float", True)):
        ours(x, x, x, Tensor(mask_of("bool", 3, 5)), attn_mask=Tensor(mask_of(kind, 5, 5)))
        assert ("does not hide it" in capsys.readouterr().err) == warns


class Twice(nn.Cell):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(12, 1, 0.25, False, batch_first=True)
        self.attention.in_proj_weight.set_data(Tensor(np.tile(np.eye(12, dtype=np.float32), (3, 1))))
        self.attention.out_proj.weight.set_data(Tensor(np.eye(12, dtype=np.float32)))

    def construct(self, x):
        return self.attention(x, x, x) + self.attention(x, x, x)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.end_to_end)])
def test_dropout_is_keyed_and_the_weights_are_those_that_mixed_the_values(compiled):
    assert random_cells(Twice()) == ["attention (MultiheadAttention)"]
    ours, x, found = converted(Twice()).set_train(), normal(4, 40, 12), []
    key = DropoutKey(ours)
    for number, groups in ((1, ()), (2, ()), (1, ("all",))):
        key.set(number)
        with stock_operators(groups):
            found.append(outcome(ours, [x], compiled))
    assert_alike(found[0], found[2])
    output, weights, _, again = found[0][:4]
    assert_alike([output], [weights @ x])
    dropped = weights == 0
    shares = dropped.mean(), (dropped & (again == 0)).mean(), (dropped & (found[1][1] == 0)).mean()
    assert shares == pytest.approx((1 / 4, 1 / 16, 1 / 16), abs=0.02) and not random_cells(ours)


def test_dropout_outside_the_runner_is_random():
    ours, x = converted(Twice()).set_train(), Tensor(normal(4, 40, 12))
    first, second = (weights.asnumpy() == 0 for weights in ours(x)[1::2])
    assert (first.mean(), (first & second).mean()) == pytest.approx((1 / 4, 1 / 16), abs=0.03)


@pytest.mark.end_to_end
def test_a_graph_does_not_take_its_inputs_for_one_after_a_call_on_one():
    stock = Called(nn.MultiheadAttention(12, 2, add_bias_kv=True), masks=(True, False))
    ours, inputs = converted(stock), list(cross_inputs(3, 5).values())
    ours.attention(x := Tensor(inputs[0]), x, x)
    assert_alike(outcome(ours, inputs, compiled=True), outcome(stock, inputs))


@pytest.mark.end_to_end
@pytest.mark.parametrize("options", [{}, {"batch_first": True, "add_bias_kv": True, "add_zero_attn": True}])
def test_onnx_takes_any_rows_and_tokens(options, capsys):
    stock = Called(nn.MultiheadAttention(12, 2, 0.1, **options), masks=(True, False))
    held_in_onnx(stock, cross_inputs, dict.fromkeys(("query", "key", "value", "padding"), (1,)), cross_inputs(5, 11))
    assert capsys.readouterr().err == ""
    nodes = onnx.load("model.onnx").graph.node
    assert "Split" not in {node.op_type for node in nodes}


@pytest.mark.parametrize(
    ("sources", "options"),
    [((0, 0, 0), {"batch_first": True}), ((0, 1, 1), {"add_bias_kv": True, "add_zero_attn": True})],
)
def test_a_loaded_model_takes_new_lengths_without_python(sources, options):
    def inputs(rows, length):
        return cross_inputs(rows, length) | {"mask": mask_of("bool", length, length)}

    held_when_loaded(Called(nn.MultiheadAttention(12, 2, 0.1, **options), sources, (True, True)), inputs)


class Translating(nn.Cell):
    def __init__(self, activation, norm_first):
        super().__init__()
        self.both = seeded(nn.Transformer(12, 2, 1, 1, 20, 0.0, activation, batch_first=True, norm_first=norm_first))

    def construct(self, source, target, padding):
        places = ops.arange(target.shape[1])
        later = places.expand_dims(0) > places.expand_dims(1)
        return (self.both(source, target, None, later, None, padding, None, padding),)


def pairs(rows, length):
    tokens = {"source": normal(rows, length, 12), "target": normal(rows, length + 2, 12)}
    return tokens | {"padding": mask_of("bool", rows, length)}


@pytest.mark.slow
@pytest.mark.parametrize(("activation", "norm_first"), [("gelu", True), ("relu", False)])
def test_a_whole_transformer(activation, norm_first, capsys):
    stock, inputs = Translating(activation, norm_first).set_train(), list(pairs(3, 5).values())
    expected = outcome(stock, inputs, compiled=True)  # the stock LayerNorm has a gradient only in a graph
    for compiled in (False, True):
        assert_alike(outcome(converted(stock), inputs, compiled), expected)
    held_in_onnx(stock, pairs, dict.fromkeys(("source", "target", "padding"), (1,)), pairs(5, 11))
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_the_outputs_of_a_whole_transformer(activation):
    stock, inputs = Translating(activation, False), [*map(Tensor, pairs(3, 5).values())]
    assert_alike([converted(stock)(*inputs)[0].asnumpy()], [stock(*inputs)[0].asnumpy()], 1e-5)


def test_what_is_said_of_a_transformer(capsys):
    stock = nn.Transformer(12, 2, 1, 1, 20)
    announce(converted(stock), converting=True)
    said = " ".join(capsys.readouterr().err.split())
    assert "3 MultiheadAttention" in said and "No stock cell is left" in said and "Random" not in said
    announce(stock, converting=False)
    assert "self_attn (MultiheadAttention)" in capsys.readouterr().err
