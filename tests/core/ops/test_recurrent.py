"""Converted recurrent layers against the stock cells that they were."""

from functools import partial

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mindspore import Tensor, nn, ops

from against_stock import assert_alike, converted, held_in_onnx, held_when_loaded, normal, outcome, seeded
from zoo_core import stock_operators
from zoo_core.base.context import replaced
from zoo_core.ops.conversion import random_cells
from zoo_core.ops.converted import Converted
from zoo_core.ops.layers.dropout import DropoutKey
from zoo_core.ops.layers.recurrent import recur

KINDS = {"lstm": nn.LSTM, "gru": nn.GRU, "tanh": nn.RNN, "relu": partial(nn.RNN, nonlinearity="relu")}
STEPS = {"lstm": nn.LSTMCell, "gru": nn.GRUCell, "tanh": nn.RNNCell, "relu": partial(nn.RNNCell, nonlinearity="relu")}
flags = st.booleans()


def check(stock, inputs, compiled=False):
    """MindSpore's tanh is off by up to 1e-4, which adds up over the steps, so the stock cell gets a better one."""
    ours = converted(stock)
    assert all(isinstance(cell, Converted) for cell in ours.cells())
    with replaced(ops, "Tanh", lambda: lambda x: 2 * ops.sigmoid(2 * x) - 1):
        expected = outcome(stock, inputs)
    assert_alike(outcome(ours, inputs, compiled), expected, 1e-5)


class Called(nn.Cell):
    """Takes and returns everything with the rows first."""

    def __init__(self, rnn, with_states=True, with_lengths=True):
        super().__init__()
        self.rnn, self.with_states, self.with_lengths = seeded(rnn), with_states, with_lengths

    def construct(self, x, hidden, cell, lengths):
        first = (hidden.swapaxes(0, 1), cell.swapaxes(0, 1)) if self.rnn.is_lstm else hidden.swapaxes(0, 1)
        y, last = self.rnn(
            x if self.rnn.batch_first else x.swapaxes(0, 1),
            first if self.with_states else None,
            lengths if self.with_lengths else None,
        )
        y = y if self.rnn.batch_first else y.swapaxes(0, 1)
        return (y, last[0].swapaxes(0, 1), last[1].swapaxes(0, 1)) if self.rnn.is_lstm else (y, last.swapaxes(0, 1))


def inputs_for(rnn, rows, steps):
    """One row is empty, if there are three."""
    states = rows, rnn.num_layers * (1 + rnn.bidirectional), rnn.hidden_size
    lengths = np.random.default_rng(rows).integers(1, steps + 1, rows, np.int32) * (np.arange(rows) != 2)
    return {"x": normal(rows, steps, 5), "hidden": normal(*states), "cell": normal(*states, seed=1), "lengths": lengths}


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=4)
@given(st.integers(1, 15), st.integers(1, 4), st.integers(1, 21), st.integers(1, 2), flags, flags, flags, flags, flags)
@example(14, 4, 19, 2, True, True, True, True, True)
def test_outputs_states_and_gradients(kind, rows, steps, width, layers, bias, batch_first, both, states, lengths):
    stock = Called(KINDS[kind](5, width, layers, bias, batch_first, 0.0, both), states, lengths).set_train(rows % 3 > 0)
    inputs = list(inputs_for(stock.rnn, rows, steps).values())
    check(stock, inputs)


@pytest.mark.end_to_end
@pytest.mark.parametrize(("kind", "both", "training"), [("lstm", True, True), ("gru", False, False)])
def test_in_a_graph(kind, both, training):
    stock = Called(KINDS[kind](5, 9, 2, both, both, 0.0, both), both, both).set_train(training)
    inputs = list(inputs_for(stock.rnn, 8, 4).values())
    check(stock, inputs, compiled=True)


@pytest.mark.parametrize(("kind", "width", "both"), [("lstm", 19, True), ("gru", 390, False)])
def test_a_row_has_the_same_bits_alone_and_whatever_lies_beyond_its_length(kind, width, both):
    stock = Called(KINDS[kind](5, width, 1, bidirectional=both))
    inputs, ours = inputs_for(stock.rnn, 13, 4), converted(stock)
    together = [output.asnumpy() for output in ours(*map(Tensor, inputs.values()))]
    assert_alike(together, [output.asnumpy() for output in stock(*map(Tensor, inputs.values()))])
    inputs["x"][np.arange(4) >= inputs["lengths"][:, None]] = np.nan
    for row in range(13):
        for alone, whole in zip(ours(*(Tensor(each[[row]]) for each in inputs.values())), together, strict=True):
            np.testing.assert_array_equal(alone.asnumpy()[0], whole[row])


@pytest.mark.parametrize("length", [0, 9])
def test_lengths_that_are_all_empty_or_too_long(length):
    stock = Called(nn.LSTM(5, 3))
    inputs = list((inputs_for(stock.rnn, 2, 3) | {"lengths": np.full(2, length)}).values())
    check(stock, inputs)


def test_states_and_lengths_for_other_rows_are_refused():
    ours, x = converted(nn.GRU(5, 3, batch_first=True)), Tensor(normal(4, 2, 5))
    with pytest.raises(ValueError, match="4 rows, but a seq_length for 1"):
        ours(x, seq_length=Tensor([2]))
    with pytest.raises(ValueError, match=r"4 rows of 3, but got \(2, 3\)"):
        ours(x, Tensor(normal(1, 2, 3)))


@pytest.mark.parametrize("kind", ["lstm", "relu"])
def test_the_fallback(kind):
    rnn = converted(seeded(KINDS[kind](5, 4, batch_first=True, bidirectional=True)))
    x, lengths = Tensor(normal(3, 4, 5)), Tensor([2, 4, 1])
    arguments = x, rnn.kernel_kind, True, False, rnn._weights_at(0), rnn._weights_at(1), None, None, lengths
    with stock_operators():
        expected = [output.asnumpy() for output in recur(*arguments)]
    assert_alike([output.asnumpy() for output in recur(*arguments)], expected)


def test_dropout_between_layers_is_keyed():
    ours = converted(Called(nn.GRU(5, 9, 3, batch_first=True, dropout=0.5))).set_train()
    key, inputs, found = DropoutKey(ours), [*map(Tensor, inputs_for(ours.rnn, 4, 3).values())], []
    for number, groups in ((1, ()), (2, ()), (1, ("all",))):
        key.set(number)
        with stock_operators(groups):
            found.append(ours(*inputs)[1].asnumpy())
    assert_alike(found[:1], found[2:], 5e-4)
    assert not random_cells(ours)
    assert (found[0] == found[1]).all((0, 2)).tolist() == [True, False, False]  # the first layer's inputs are whole


def test_a_layer_with_code_of_its_own_is_left_alone():
    class Doubled(nn.GRU):
        def _stacked_dynamic_rnn(self, x, h, seq_length):
            return super()._stacked_dynamic_rnn(2 * x, h, seq_length)

    assert not isinstance(converted(Doubled(5, 3)), Converted)


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("kind", "batch_first", "both", "given"),
    [("lstm", True, True, True), ("gru", False, True, True), ("relu", True, True, True), ("tanh", True, False, False)],
)
def test_onnx_takes_any_rows_steps_and_lengths(kind, batch_first, both, given, capsys):
    stock = Called(KINDS[kind](5, 6, 2, given, batch_first, 0.0, both), given, given)
    nodes = held_in_onnx(stock, partial(inputs_for, stock.rnn), {"x": (1,)}, inputs_for(stock.rnn, 5, 11))
    assert type(stock.rnn).__name__ in nodes and capsys.readouterr().err == ""


@pytest.mark.parametrize(("kind", "batch_first", "given"), [("lstm", True, True), ("gru", False, False)])
def test_a_loaded_model_takes_new_lengths_without_python(kind, batch_first, given):
    stock = Called(KINDS[kind](5, 6, 2, True, batch_first, 0.5, True), given, given)
    held_when_loaded(stock, partial(inputs_for, stock.rnn))


class Unrolled(nn.Cell):
    def __init__(self, step):
        super().__init__()
        self.step, self.is_lstm = seeded(step), isinstance(step, nn.LSTMCell)

    def construct(self, x, hidden, cell):
        state = (hidden, cell) if self.is_lstm else hidden
        for at in range(2):
            state = self.step(x[:, at], state)
        return state if self.is_lstm else (state,)


@pytest.mark.parametrize("kind", STEPS)
@pytest.mark.parametrize(("bias", "state_rows"), [(True, 3), (False, 3), (True, 1)])
def test_the_cells_of_one_step(kind, bias, state_rows):
    stock, inputs = Unrolled(STEPS[kind](5, 11, bias)), [normal(3, 2, 5), normal(state_rows, 11), normal(3, 11, seed=1)]
    check(stock, inputs)


@pytest.mark.end_to_end
@pytest.mark.parametrize("kind", ["lstm", "tanh"])
def test_a_step_in_a_graph_and_in_onnx(kind, capsys):
    def inputs(rows, steps):
        return {"x": normal(rows, steps, 5), "hidden": normal(rows, 11), "cell": normal(rows, 11, seed=1)}

    stock, some = Unrolled(STEPS[kind](5, 11)), list(inputs(3, 2).values())
    check(stock, some, compiled=True)
    held_in_onnx(stock, inputs, {"x": (1,)}, inputs(5, 3))
    assert capsys.readouterr().err == ""


def test_a_step_in_a_loaded_model():
    def inputs(rows, steps):
        return {"x": normal(rows, steps + 1, 5), "hidden": normal(rows, 11), "cell": normal(rows, 11, seed=1)}

    held_when_loaded(Unrolled(nn.LSTMCell(5, 11)), inputs)
