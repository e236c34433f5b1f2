"""A projected and clipped LSTM, which MindSpore lacks. Shapes: 2 directions, T steps, B lanes, H cell, P projection."""

import math
from collections.abc import Sequence
from functools import cache
from typing import ClassVar

import numpy as np
from mindspore import Parameter, Tensor, float32, mutable, nn, ops

from zoo_core import kernels
from zoo_models.nn.layers import add, mul, reshape, sub, uniform

State = tuple[Tensor, Tensor]
"""The cell, (2, B, H), and the last output, (2, B, P)."""
Weights = tuple[Tensor, Tensor, Tensor, Tensor]
"""The input's weight and the state's, (2, P, 4 H), the bias, (8 H,), and the projection, (2, H, P)."""
Clips = tuple[float, float]
"""The limits of the cell and of the output, which may be infinite."""

_product, _sigmoid, _tanh = ops.BatchMatMul(), ops.Sigmoid(), ops.Tanh()
_gates, _by_step, _stack = ops.Split(2, 4), ops.Unstack(1), ops.Stack(1)


class Lstm(kernels.Group):
    """A layer of ELMo's LSTM over all steps."""

    name: ClassVar[str] = "lstm"
    sources: ClassVar[tuple[str, ...]] = ("lstm.c",)


def _shapes(inputs: Sequence[int], input_weight: Sequence[int], *_: Sequence[int]) -> tuple[Sequence[int], ...]:
    cells = (*inputs[:3], input_weight[2] // 4)
    return inputs, cells, (*inputs[:3], input_weight[2]), cells


def _gradient(
    inputs: Tensor,
    input_weight: Tensor,
    state_weight: Tensor,
    bias: Tensor,
    projection: Tensor,
    cell: Tensor,
    output: Tensor,
    clips: Tensor,
    out: Sequence[Tensor],
    dout: Sequence[Tensor],
) -> tuple[Tensor | None, ...]:
    given = inputs, input_weight, state_weight, bias, projection, cell, output, clips
    return _back(*given, out[0], out[1], out[2], out[3], dout[0], dout[1]) + (None,)  # noqa: RUF005


_lstm = Lstm.define("lstm", _shapes, _gradient, "2TBP 2PG 2PG * 2HP 2BH 2BP")
_back = Lstm.define("lstm_back", lambda *shapes: shapes[:7])


def _clipped(values: Tensor, limit: float) -> Tensor:
    """Clamps to ±limit, through ReLU6: on a CPU the gradients of maximum and minimum are far slower."""
    if limit == math.inf:
        return values
    if limit == 3:
        return sub(ops.relu6(add(values, 3.0)), 3.0)
    return mul(sub(ops.relu6(add(mul(values, 3 / limit), 3.0)), 3.0), limit / 3)


@ops.constexpr
@cache
def _forget_bias(cell: int) -> Tensor:
    return Tensor(np.tile(np.repeat(np.array([0, 0, 1, 0], np.float32), cell), 2))


def _step(from_input: Tensor, state: State, state_weight: Tensor, projection: Tensor, clips: Clips) -> State:
    cell, output = state
    let_in, candidate, keep, let_out = _gates(add(from_input, _product(output, state_weight)))
    cell = _clipped(add(mul(_sigmoid(keep), cell), mul(_sigmoid(let_in), _tanh(candidate))), clips[0])
    return cell, _clipped(_product(mul(_sigmoid(let_out), _tanh(cell)), projection), clips[1])


def _fallback(inputs: Tensor, state: State, weights: Weights, clips: Clips) -> tuple[Tensor, State]:
    input_weight, state_weight, bias, projection = weights
    (_, steps, lanes, width), cell = inputs.shape, projection.shape[1]
    # The bias is one more row of the weights, read by a column of ones: broadcasting it is slow on a CPU.
    flat = ops.concat((reshape(inputs, (2, -1, width)), ops.ones((2, steps * lanes, 1), float32)), 2)
    weight = ops.concat((input_weight, reshape(add(bias, _forget_bias(cell)), (2, 1, -1))), 1)
    from_inputs = reshape(_product(flat, weight), (2, steps, lanes, 4 * cell))
    if not ops.isconstant(steps):  # an export with a free length needs a loop that is not unrolled
        # The outputs push the inputs out: MindSpore would compile for ever if a shape grew with each turn.
        so_far, done = inputs, mutable(0)
        while done < steps:
            state = _step(from_inputs[:, done], state, state_weight, projection, clips)
            so_far, done = ops.concat((so_far[:, 1:], ops.expand_dims(state[1], 1)), 1), done + 1
        return so_far, state
    outputs: tuple[Tensor, ...] = ()
    for from_input in _by_step(from_inputs):
        state = _step(from_input, state, state_weight, projection, clips)
        outputs += (state[1],)
    return _stack(outputs), state


@kernels.operation("lstm", fallback=_fallback)
def two_lstms(inputs: Tensor, state: State, weights: Weights, clips: Clips) -> tuple[Tensor, State]:
    """Runs both directions over inputs (2, T, B, P). Returns the outputs, of the same shape, and the last state."""
    every_output, every_cell, _, _ = _lstm(inputs, *weights, state[0], state[1], kernels.constant(clips))
    return every_output, (every_cell[:, -1], every_output[:, -1])


class TwoLstms(nn.Cell):
    """One layer of each direction, side by side. Both read their input from its first step to its last.

    The gates stand in the order input, candidate, forget, output, and the forget gate gets 1 besides its bias.
    """

    def __init__(self, cell: int, projection: int, cell_clip: float, projection_clip: float) -> None:
        super().__init__()
        bound = math.sqrt(6 / (2 * projection + 4 * cell))
        self.input_weight = Parameter(uniform((2, projection, 4 * cell), bound))
        self.state_weight = Parameter(uniform((2, projection, 4 * cell), bound))
        self.bias = Parameter(Tensor(np.zeros(2 * 4 * cell, np.float32)))
        self.projection = Parameter(uniform((2, cell, projection), math.sqrt(6 / (cell + projection))))
        self.clips = float(cell_clip) or math.inf, float(projection_clip) or math.inf

    def construct(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        """(2, T, B, P) -> the same."""
        return two_lstms(inputs, state, (self.input_weight, self.state_weight, self.bias, self.projection), self.clips)
