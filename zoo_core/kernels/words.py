"""ELMo's kernels."""

from mindspore import Tensor, ops

from zoo_core.kernels.operators import Shape, constant, define, operator
from zoo_core.kernels.tokens import Gradients, Tensors


def largest_response(responses: Tensor, words: Tensor) -> Tensor:
    """(window, characters, filters) and (U, C) int32 -> the largest sum over each word's windows, (U, filters)."""
    return operator("largest_response")(responses, words)[0]


def _largest_response_back(responses: Tensor, words: Tensor, out: Tensors, dout: Tensors) -> Gradients:
    return operator("largest_response_back")(responses, words, out[1], dout[0]), ops.zeros_like(words)


define("largest_response", lambda responses, words: ((words[0], responses[2]),) * 2, _largest_response_back, "KVF #UC")
define("largest_response_back", lambda responses, *_: responses)


def lstm(inputs: Tensor, weights: Tensors, state: Tensors, clips: tuple[float, float]) -> tuple[Tensor, Tensor]:
    """The output and the cell at each step. `weights`: of the input, of the state, the bias, the projection."""
    found = operator("lstm")(
        inputs, weights[0], weights[1], weights[2], weights[3], state[0], state[1], constant(clips)
    )
    return found[0], found[1]


def _lstm_shapes(inputs: Shape, input_weight: Shape, *_: Shape) -> tuple[Shape, ...]:
    cells = (*inputs[:3], input_weight[2] // 4)
    return inputs, cells, (*inputs[:3], input_weight[2]), cells


def _lstm_back(
    inputs: Tensor, input_weight: Tensor, state_weight: Tensor, bias: Tensor, projection: Tensor,
    cell: Tensor, output: Tensor, clips: Tensor, out: Tensors, dout: Tensors,
) -> Gradients:  # fmt: skip
    given = inputs, input_weight, state_weight, bias, projection, cell, output, clips
    return operator("lstm_back")(*given, out[0], out[1], out[2], out[3], dout[0], dout[1]) + (None,)  # noqa: RUF005


define("lstm", _lstm_shapes, _lstm_back, "2TBP 2PG 2PG * 2HP 2BH 2BP")
define("lstm_back", lambda *shapes: shapes[:7])
