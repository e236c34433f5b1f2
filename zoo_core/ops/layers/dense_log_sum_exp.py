"""The denominator of a softmax over a dense layer's outputs, for training, without the matrix of those outputs."""

from mindspore import Tensor, float32, ops

from zoo_core.ops.layers.dense import dense
from zoo_core.ops.layers.log_sum_exp import log_sum_exp
from zoo_core.ops.operation import operation
from zoo_core.ops.operators import Gradients, Tensors, define

_mul, _reshape = ops.Mul(), ops.Reshape()


def _back(x: Tensor, weight: Tensor, bias: Tensor, outputs: Tensors, gradients: Tensors) -> Gradients:
    found = _to_weight(x, weight, bias, outputs[0], gradients[0])
    return _mul(outputs[1], _reshape(gradients[0], (-1, 1))), found[0], found[1]


_total_and_means = define("dense_log_sum_exp", lambda x, *_: (x[:1], x), _back, "TI OI O")
_to_weight = define("dense_log_sum_exp_to_weight", lambda x, weight, bias, *_: (weight, bias))


def _fallback(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return log_sum_exp(dense(values, weight, bias))


@operation("log-sum-exp", fallback=_fallback)
def dense_log_sum_exp(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Returns the `log_sum_exp` of `dense`: (T, inputs) and (outputs, inputs) -> (T,). Its group is `log-sum-exp`.

    It never holds all outputs. That costs no arithmetic if the weight is frozen, and a third more if it trains.
    """
    return _total_and_means(values, weight, ops.zeros((weight.shape[0],), float32) if bias is None else bias)[0]
