"""DeepFM's kernel."""

from mindspore import Tensor, ops

from zoo_core.kernels.operators import Shape, define, operator
from zoo_core.kernels.tokens import Gradients, Tensors


def mix_fields(vectors: Tensor, ids: Tensor, values: Tensor, weight: Tensor, bias: Tensor) -> Tensors:
    """A dense layer over each row's joined vectors times their values, and the sum of their products in pairs.

    `vectors`, (B F, E), must be the rows `ids`, (B, F), of one table. The values get no gradient.
    """
    return operator("mix_fields")(vectors, ids, values, weight, bias)


def _back(
    vectors: Tensor, ids: Tensor, values: Tensor, weight: Tensor, bias: Tensor, out: Tensors, dout: Tensors
) -> Gradients:
    found = operator("mix_fields_back")(vectors, ids, values, weight, dout[0], dout[1])
    return found[0], ops.zeros_like(ids), ops.zeros_like(values), found[1], operator("dense_to_bias")(dout[0])


def _shapes(vectors: Shape, ids: Shape, values: Shape, weight: Shape, bias: Shape) -> tuple[Shape, Shape]:
    if weight[1] != ids[1] * vectors[1]:
        raise ValueError(f"This network takes {weight[1] // vectors[1]} fields, not {ids[1]}.")
    return (ids[0], weight[0]), ids[:1]


define("mix_fields", _shapes, _back, "NE #BF BF OI O")
define("mix_fields_back", lambda vectors, ids, values, weight, *_: (vectors, weight))
