"""A projected and clipped LSTM, which MindSpore lacks. Shapes: 2 directions, T steps, B lanes, H cell, P projection."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from mindspore import Parameter, Tensor, float32, mutable, nn, ops

from zoo_core import kernels
from zoo_models.nn.layers import add, mul, reshape, sub, uniform

State = tuple[Tensor, Tensor]
"""The cell, (2, B, H), and the last output, (2, B, P)."""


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


class Clip(nn.Cell):
    """Clamps to ±limit, through ReLU6: on a CPU the gradients of maximum and minimum are far slower."""

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.limit = limit
        self.shrink, self.grow = Tensor(3 / (limit or 1), float32), Tensor(limit / 3, float32)
        self.three = Tensor(3, float32)

    def construct(self, values: Tensor) -> Tensor:
        if self.limit == 0:
            return values
        if self.limit == 3:
            return sub(ops.relu6(add(values, self.three)), self.three)
        return mul(sub(ops.relu6(add(mul(values, self.shrink), self.three)), self.three), self.grow)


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
        self.forget_bias = Tensor(np.tile(np.repeat(np.array([0, 0, 1, 0], np.float32), cell), 2))
        self.clip_cell, self.clip_output = Clip(cell_clip), Clip(projection_clip)
        self.clips = float(cell_clip) or math.inf, float(projection_clip) or math.inf
        self.product, self.sigmoid, self.tanh = ops.BatchMatMul(), ops.Sigmoid(), ops.Tanh()
        self.gates, self.by_step, self.stack = ops.Split(2, 4), ops.Unstack(1), ops.Stack(1)

    def construct(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        """(2, T, B, P) -> the same."""
        if kernels.fused("lstm"):
            weights = self.input_weight, self.state_weight, self.bias, self.projection
            every_output, every_cell, _, _ = _lstm(inputs, *weights, state[0], state[1], kernels.constant(self.clips))
            return every_output, (every_cell[:, -1], every_output[:, -1])
        _, steps, lanes, width = inputs.shape
        # The bias is one more row of the weights, read by a column of ones: broadcasting it is slow on a CPU.
        flat = ops.concat((reshape(inputs, (2, -1, width)), ops.ones((2, steps * lanes, 1), float32)), 2)
        weight = ops.concat((self.input_weight, reshape(add(self.bias, self.forget_bias), (2, 1, -1))), 1)
        from_inputs = reshape(self.product(flat, weight), (2, steps, lanes, 4 * self.projection.shape[1]))
        if not ops.isconstant(steps):  # an export with a free length needs a loop that is not unrolled
            # The outputs push the inputs out: MindSpore would compile for ever if a shape grew with each turn.
            so_far, done = inputs, mutable(0)
            while done < steps:
                state = self.step(from_inputs[:, done], state)
                so_far, done = ops.concat((so_far[:, 1:], ops.expand_dims(state[1], 1)), 1), done + 1
            return so_far, state
        outputs: tuple[Tensor, ...] = ()
        for from_input in self.by_step(from_inputs):
            state = self.step(from_input, state)
            outputs += (state[1],)
        return self.stack(outputs), state

    def step(self, from_input: Tensor, state: State) -> State:
        cell, output = state
        let_in, candidate, keep, let_out = self.gates(add(from_input, self.product(output, self.state_weight)))
        cell = self.clip_cell(add(mul(self.sigmoid(keep), cell), mul(self.sigmoid(let_in), self.tanh(candidate))))
        return cell, self.clip_output(self.product(mul(self.sigmoid(let_out), self.tanh(cell)), self.projection))
