"""DeepFM's kernel."""

from mindspore import Tensor, ops

from zoo_core.kernels.operators import define, operator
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


define("mix_fields", lambda vectors, ids, values, weight, bias: ((ids[0], weight[0]), ids[:1]), _back)
define("mix_fields_back", lambda vectors, ids, values, weight, *_: (vectors, weight))
