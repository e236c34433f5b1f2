"""Recurrent layers: the LSTM, the GRU and the plain RNN, over whole sequences or for one step."""

from functools import partial
from itertools import product
from typing import Any, ClassVar

import numpy as np
from mindspore import Tensor, float32, int32, int64, nn, ops
from mindspore.nn.layer import rnn_cells, rnns

from zoo_core.ops import onnx
from zoo_core.ops.converted import Converted
from zoo_core.ops.layers.dense import dense
from zoo_core.ops.library import GROUPS, fused, writing_onnx
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, Shape, Tensors, constant, define, operator

GROUPS["recurrent"] = ()

Weights = tuple[Any, Any, Any, Any]
"""The weights for the inputs and for the state, and then their biases or None."""

_KINDS = ("RNN_TANH", "RNN_RELU", "GRU", "LSTM")  # MindSpore's names, in the order of Kind in recurrent.c
_ABSENT = (1,)
_add, _concat = ops.Add(), ops.Concat(0)


@ops.constexpr
def _settings(kind: str, batch_first: bool, has_lengths: bool) -> Tensor:
    return constant((_KINDS.index(kind), int(batch_first), int(has_lengths)), "int32")


def _given(tensor: Tensor | None) -> Tensor:
    return constant((0.0,)) if tensor is None else tensor


@ops.constexpr
def _variant(batch_first: bool, for_gradient: bool) -> str:
    return f"recur/{'rows' if batch_first else 'steps'} first{', saving' if for_gradient else ''}"


def _sizes(batch_first: bool, for_gradient: bool, *shapes: Shape) -> tuple[Shape, ...]:
    inputs, reverse_inputs, (gates, width), _, _, _, hidden, cell, lengths, _ = shapes
    rows, steps = inputs[:2] if batch_first else inputs[1::-1]
    directions = 1 if reverse_inputs == _ABSENT else 2
    states = directions, rows, width
    if wrong := {hidden, cell} - {states, _ABSENT}:
        raise ValueError(f"A recurrent layer needs first states for {rows} rows of {width}, but got {wrong.pop()[1:]}.")
    if len(lengths) == 1 and lengths[0] != rows:
        raise ValueError(f"A recurrent layer got {rows} rows, but a seq_length for {lengths[0]}.")
    saved = directions, rows * (steps if for_gradient else 2), 2 * width + gates
    return (*inputs[:2], directions * width), states, states if gates == 4 * width else _ABSENT, saved


def _gradient_sizes(*shapes: Shape) -> tuple[Shape, ...]:
    weight, reverse_weight, doutputs = shapes[0], shapes[1], shapes[9]
    inputs = *doutputs[:2], weight[0]
    return inputs, _ABSENT if reverse_weight == _ABSENT else inputs, *shapes[:6]


def _gradient(batch_first: bool, for_gradient: bool) -> Any:
    def back(
        inputs: Tensor,
        reverse_inputs: Tensor,
        weight: Tensor,
        reverse_weight: Tensor,
        bias: Tensor,
        reverse_bias: Tensor,
        hidden: Tensor,
        cell: Tensor,
        lengths: Tensor,
        settings: Tensor,
        out: Tensors,
        dout: Tensors,
    ) -> Gradients:
        others = weight, reverse_weight, bias, reverse_bias, hidden, cell, lengths, settings
        saved = out[3] if for_gradient else operator(_variant(batch_first, True))(inputs, reverse_inputs, *others)[3]
        found = operator("recur_back")(*others, saved, dout[0], dout[1], dout[2])
        return (
            found[0],
            found[1],
            found[2],
            found[3],
            found[4],
            found[5],
            found[6],
            found[7],
            ops.zeros_like(lengths),
            None,
        )

    return back


for _way in product((False, True), (False, True)):
    define(_variant(*_way), partial(_sizes, *_way), _gradient(*_way), "ABG * GH")
define("recur_back", _gradient_sizes)


def _fallback(
    values: Tensor,
    kind: str,
    batch_first: bool,
    training: bool,
    forward: Weights,
    reverse: Weights | None,
    hidden: Tensor | None,
    cell: Tensor | None,
    lengths: Tensor | None,
) -> Tensors:
    steps = values.swapaxes(0, 1) if batch_first else values
    zeros = ops.zeros((2, steps.shape[1], forward[1].shape[1]), values.dtype)
    first = zeros if hidden is None else hidden, zeros if cell is None else cell
    found = _one_way(steps, kind, forward, first[0][0], first[1][0], lengths)
    if reverse is not None:
        other = _one_way(_reversed(steps, lengths), kind, reverse, first[0][1], first[1][1], lengths)
        outputs = ops.cat((found[0], _reversed(other[0], lengths)), 2)
        found = outputs, _concat((found[1], other[1])), _concat((found[2], other[2]))
    outputs = found[0].swapaxes(0, 1) if batch_first else found[0]
    return (outputs, found[1], found[2]) if kind == "LSTM" else (outputs, found[1])


def _one_way(steps: Tensor, kind: str, weights: Weights, hidden: Tensor, cell: Tensor, lengths: Any) -> Tensors:
    outputs, last = rnns._DynamicRNNBase(kind)(steps, (hidden, cell) if kind == "LSTM" else hidden, lengths, *weights)
    states = last if kind == "LSTM" else (last, cell)
    return outputs, states[0].expand_dims(0), states[1].expand_dims(0)


def _reversed(steps: Tensor, lengths: Tensor | None) -> Tensor:
    return ops.flip(steps, (0,)) if lengths is None else ops.reverse_sequence(steps, lengths, 0, 1)


def _shapes(values: Shape, kind: str, batch_first: bool, _: bool, forward: Weights, reverse: Any, *__: Any) -> Any:
    directions, width = 1 if reverse is None else 2, forward[1][1]
    states = directions, values[0 if batch_first else 1], width
    return (*values[:2], directions * width), *[states] * (2 if kind == "LSTM" else 1)


def _onnx(
    values: onnx.Value,
    kind: str,
    batch_first: bool,
    training: bool,
    forward: Weights,
    reverse: Weights | None,
    hidden: onnx.Tensor | None,
    cell: onnx.Tensor | None,
    lengths: onnx.Tensor | None,
) -> tuple[onnx.Tensor, ...]:
    both = [forward] if reverse is None else [forward, reverse]
    first, width = [hidden, cell] if kind == "LSTM" else [hidden], forward[1].shape[1]
    weights = [_in_onnx_order(kind, each) for each in zip(*both, strict=True) if each[0] is not None]
    attributes: dict[str, Any] = {"hidden_size": width, "direction": "forward" if reverse is None else "bidirectional"}
    if kind == "GRU":
        attributes["linear_before_reset"] = 1
    if kind == "RNN_RELU":
        attributes["activations"] = ["Relu"] * len(both)
    if lengths is not None:
        most = onnx.size(values, 1 if batch_first else 0)
        lengths = onnx.cast(onnx.op("Clip", onnx.cast(lengths, onnx.INT64), 0, most), np.dtype(np.int32))
    steps = onnx.transpose(values, (1, 0, 2)) if batch_first else values  # ONNX Runtime has no other layout
    inputs = steps, *weights[:2], np.concatenate(weights[2:], 1) if weights[2:] else None, lengths, *first
    outputs, *last = onnx.ops(kind.partition("_")[0], [onnx.FLOAT32] * (1 + len(first)), *inputs, **attributes)
    if lengths is not None and hidden is not None:  # ONNX Runtime gives an empty row zeros for its states
        ran = onnx.reshape(onnx.op("Greater", lengths, 0, dtype=onnx.BOOL), (-1, 1))
        last = [onnx.op("Where", ran, *states, dtype=onnx.FLOAT32) for states in zip(last, first, strict=True)]
    side_by_side = onnx.transpose(outputs, (2, 0, 1, 3) if batch_first else (0, 2, 1, 3))
    return onnx.reshape(side_by_side, (0, 0, len(both) * width)), *last


def _in_onnx_order(kind: str, by_direction: tuple[Any, ...]) -> np.ndarray:
    """ONNX has an LSTM's gates as input, output, forget, candidate, and a GRU's as update, reset, candidate."""
    if not all(isinstance(weight, np.ndarray) for weight in by_direction):
        raise onnx.Untranslatable("a recurrent layer whose weights are computed")
    order, stacked = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}.get(kind, [0]), np.stack(by_direction)
    return stacked.reshape(len(stacked), len(order), -1)[:, order].reshape(stacked.shape)


class _Layers(Converted):
    stands_in_for: ClassVar = {"reverse": ("ReverseV2",), "reverse_sequence": ("ReverseSequence",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        inner = rnns._DynamicRNNTanh, rnns._DynamicRNNRelu, rnns._DynamicGRUCPUGPU, rnns._DynamicLSTMCPUGPU
        methods = "_stacked_dynamic_rnn", "_stacked_bi_dynamic_rnn"
        is_stock = all(getattr(type(cell), name) is getattr(rnns._RNNBase, name) for name in methods)
        return {"kernel_kind": _KINDS[inner.index(type(cell.rnn))]} if is_stock and type(cell.rnn) in inner else None

    def construct(self, x: Tensor, hx: Any = None, seq_length: Tensor | None = None) -> Any:  # type: ignore[override]
        if not self._kernel_suits(x, hx, seq_length):
            return self.stock_construct(x, hx, seq_length)
        directions = 2 if self.bidirectional else 1
        first = hx if self.is_lstm and hx is not None else (hx, None)
        hiddens: Tensors = ()
        cells: Tensors = ()
        for layer in range(self.num_layers):
            at = layer * directions
            found = recur(
                self._dropped(x) if layer and self.dropout != 0 else x,
                self.kernel_kind,
                self.batch_first,
                self.training,
                self._weights_at(at),
                self._weights_at(at + 1) if self.bidirectional else None,
                None if first[0] is None else first[0][at : at + directions],
                None if first[1] is None else first[1][at : at + directions],
                seq_length,
            )
            x, hiddens, cells = found[0], hiddens + found[1:2], cells + found[2:]
        return x, (_concat(hiddens), _concat(cells)) if self.is_lstm else _concat(hiddens)

    def _dropped(self, x: Tensor) -> Tensor:
        """The stock code drops with the steps first, and a key gives the same mask here."""
        if self.batch_first and self.dropout_op.training:
            return self.dropout_op(x.swapaxes(0, 1)).swapaxes(0, 1)
        return self.dropout_op(x)

    def _weights_at(self, at: int) -> Weights:
        if self.has_bias:
            return self.w_ih_list[at], self.w_hh_list[at], self.b_ih_list[at], self.b_hh_list[at]
        return self.w_ih_list[at], self.w_hh_list[at], None, None

    def _kernel_suits(self, x: Any, hx: Any, lengths: Any) -> bool:
        """The stock code has the messages for most wrong arguments."""
        if not (_is_floats(x, 3) and (writing_onnx() or (fused("recurrent") and is_float32(x)))):
            return False
        if lengths is not None and not (lengths.ndim == 1 and lengths.dtype in (int32, int64)):
            return False
        if hx is None:
            return True
        count = self.num_layers * (2 if self.bidirectional else 1)
        if not self.is_lstm:
            return _is_floats(hx, 3) and hx.shape[0] == count
        return _is_pair(hx, 3) and hx[0].shape[0] == count and hx[1].shape[0] == count


def _is_floats(value: Any, rank: int) -> bool:
    return isinstance(value, Tensor) and value.dtype == float32 and value.ndim == rank


def _is_pair(states: Any, rank: int) -> bool:
    return (
        isinstance(states, tuple) and len(states) == 2 and _is_floats(states[0], rank) and _is_floats(states[1], rank)
    )


@operation(
    "recurrent", fallback=_fallback, onnx=_onnx, shapes=_shapes, cells=dict.fromkeys((nn.LSTM, nn.GRU, nn.RNN), _Layers)
)
def recur(
    values: Tensor,
    kind: str,
    batch_first: bool,
    training: bool,
    forward: Weights,
    reverse: Weights | None,
    hidden: Tensor | None,
    cell: Tensor | None,
    lengths: Tensor | None,
) -> Tensors:
    """Runs one recurrent layer, and returns its outputs, its last hidden states, and an LSTM's last cells.

    The values are (rows, steps, inputs) or (steps, rows, inputs), and states (directions, rows, width). Beyond a row's
    length its outputs are zeros, and the reverse direction starts within it. Without `training` the gates are not kept,
    and a gradient computes them again.
    """
    ahead = _direction(values, kind, forward)
    behind = (_given(None),) * 3 if reverse is None else _direction(values, kind, reverse)
    found = operator(_variant(batch_first, training))(
        ahead[0],
        behind[0],
        ahead[1],
        behind[1],
        ahead[2],
        behind[2],
        _given(hidden),
        _given(cell),
        constant(((0,),), "int32") if lengths is None else ops.cast(lengths, int32),
        _settings(kind, batch_first, lengths is not None),
    )
    return (found[0], found[1], found[2]) if kind == "LSTM" else (found[0], found[1])


def _direction(values: Tensor, kind: str, weights: Weights) -> Tensors:
    """Returns what the kernel takes of one direction: the product with the inputs, the state's weight, and a bias."""
    if kind == "GRU" or weights[2] is None:
        return dense(values, weights[0], weights[2]), weights[1], _given(weights[3])
    return dense(values, weights[0], None), weights[1], _add(weights[2], weights[3])  # so their gradient is summed once


def _once_sizes(inputs: Shape, from_state: Shape, hidden: Shape, cell: Shape, _: Shape) -> tuple[Shape, ...]:
    if cell not in (hidden, _ABSENT):
        raise ValueError(f"The two states of an LSTMCell must have one shape, but have {hidden} and {cell}.")
    return hidden, cell, (hidden[0], 2 * hidden[1] + inputs[1])


def _once_gradient_sizes(saved: Shape, _: Shape, hidden: Shape, cell: Shape) -> tuple[Shape, ...]:
    gates = saved[0], saved[1] - 2 * hidden[1]
    return gates, gates, hidden, cell


def _once_back(
    inputs: Tensor, from_state: Tensor, hidden: Tensor, cell: Tensor, settings: Tensor, out: Tensors, dout: Tensors
) -> Gradients:
    found = operator("recur_once_back")(out[2], settings, dout[0], dout[1])
    return found[0], found[1], found[2], found[3], None


define("recur_once", _once_sizes, _once_back, "BG BG BH")
define("recur_once_back", _once_gradient_sizes)


def _once_fallback(values: Tensor, kind: str, weights: Weights, state: Any) -> Any:
    if kind == "LSTM":
        return rnn_cells._lstm_cell(values, state, *weights)
    if kind == "GRU":
        return rnn_cells._gru_cell(values, state, *weights)
    return (rnn_cells._rnn_tanh_cell if kind == "RNN_TANH" else rnn_cells._rnn_relu_cell)(values, state, *weights)


def _once_suits(values: Tensor, kind: str, weights: Weights, state: Any) -> bool:
    """The stock cells also broadcast one row over the others."""
    rows = values.shape[0]
    if kind == "LSTM":
        return is_float32(values) and state[0].shape[0] == rows and state[1].shape[0] == rows
    return is_float32(values) and state.shape[0] == rows


class _Step(Converted):
    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {
            "kernel_kind": "LSTM" if isinstance(cell, nn.LSTMCell) else "GRU" if isinstance(cell, nn.GRUCell) else ""
        }

    def construct(self, x: Tensor, hx: Any) -> Any:  # type: ignore[override]
        if not (_is_floats(x, 2) and (_is_pair(hx, 2) if self.kernel_kind == "LSTM" else _is_floats(hx, 2))):
            return self.stock_construct(x, hx)
        kind = self.kernel_kind or ("RNN_TANH" if self.nonlinearity == "tanh" else "RNN_RELU")
        return recur_once(x, kind, (self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh), hx)


@operation(
    "recurrent",
    fallback=_once_fallback,
    suits=_once_suits,
    cells=dict.fromkeys((nn.LSTMCell, nn.GRUCell, nn.RNNCell), _Step),
)
def recur_once(values: Tensor, kind: str, weights: Weights, state: Any) -> Any:
    """Returns the state after one step on (rows, inputs). That of an LSTM is its hidden state and its cell."""
    hidden, cell = state if kind == "LSTM" else (state, _given(None))
    gates = dense(values, weights[0], weights[2]), dense(hidden, weights[1], weights[3])
    found = operator("recur_once")(gates[0], gates[1], hidden, cell, _settings(kind, False, False))
    return (found[0], found[1]) if kind == "LSTM" else found[0]
