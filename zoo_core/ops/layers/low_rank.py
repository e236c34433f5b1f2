"""A frozen dense layer with LoRA's low-rank update, as one step of a graph in each direction."""

from mindspore import Tensor, ops

from zoo_core.ops.layers.dense import _fallback as _dense_fallback
from zoo_core.ops.layers.dense import _outputs, _to_bias
from zoo_core.ops.operation import operation
from zoo_core.ops.operators import Gradients, Shape, Tensors, define

_add, _mul = ops.Add(), ops.Mul()


def _output_and_projection(x: Shape, weight: Shape, down: Shape, *_: Shape) -> tuple[Shape, Shape]:
    return _outputs(x, weight), _outputs(x, down)


def _back(x: Tensor, weight: Tensor, down: Tensor, up: Tensor, scale: Tensor, y: Tensors, dy: Tensors) -> Gradients:
    dx, ddown, dup = _gradients(dy[0], x, weight, down, up, scale, y[1])
    return dx, None, ddown, dup, None


def _with_bias_back(
    x: Tensor, weight: Tensor, down: Tensor, up: Tensor, scale: Tensor, bias: Tensor, y: Tensors, dy: Tensors
) -> Gradients:
    dx, ddown, dup = _gradients(dy[0], x, weight, down, up, scale, y[1])
    return dx, None, ddown, dup, None, _to_bias(dy[0])


_without_bias = define("low_rank_dense", _output_and_projection, _back, "*I OI RI OR 1")
_with_bias = define("low_rank_dense_with_bias", _output_and_projection, _with_bias_back, "*I OI RI OR 1 O")
_gradients = define("low_rank_dense_back", lambda dy, x, weight, down, up, *_: (x, down, up))


def stock_low_rank_dense(
    values: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, scale: Tensor
) -> Tensor:
    low = _mul(_dense_fallback(values, down, None), ops.cast(scale, values.dtype))
    return _add(_dense_fallback(values, ops.stop_gradient(weight), bias), _dense_fallback(low, up, None))


@operation("dense", fallback=stock_low_rank_dense)
def low_rank_dense(
    values: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, scale: Tensor
) -> Tensor:
    """Computes a dense layer with the matrix `weight + scale * up @ down`. `weight` is a Parameter with no gradient."""
    if bias is None:
        return _without_bias(values, weight, down, up, scale)[0]
    return _with_bias(values, weight, down, up, scale, bias)[0]
