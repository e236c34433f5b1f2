"""Layer normalisation."""

from mindspore import Tensor, ops

from zoo_core.ops.layers.activation import DropoutMask
from zoo_core.ops.operators import Gradients, Tensors, constant, define, operator


def layer_norm(values: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    """LayerNorm of each row of (T, width). Its group is `layer-norm`."""
    return operator("layer_norm")(values, scale, shift, constant((eps,)))[0]


def add_layer_norm(
    values: Tensor, scale: Tensor, shift: Tensor, eps: float, change: Tensor, dropout: DropoutMask
) -> Tensor:
    """LayerNorm of the values plus a change that passes through dropout. Its group is `layer-norm`."""
    return operator("add_layer_norm")(values, scale, shift, constant((eps,)), change, dropout[0], dropout[1])[0]


def _layer_norm_back(x: Tensor, scale: Tensor, shift: Tensor, eps: Tensor, out: Tensors, dout: Tensors) -> Gradients:
    found = operator("layer_norm_back")(dout[0], out[1], out[2], scale)
    return found[0], found[1], found[2], None


def _add_layer_norm_back(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    eps: Tensor,
    change: Tensor,
    key: Tensor,
    layer: Tensor,
    out: Tensors,
    dout: Tensors,
) -> Gradients:
    found = operator("add_layer_norm_back")(dout[0], out[1], out[2], scale, key, layer)
    return found[0], found[1], found[2], None, found[3], ops.zeros_like(key), None


define("layer_norm", lambda x, *_: (x, x, x[:-1]), _layer_norm_back, "TW W W")
define("add_layer_norm", lambda x, *_: (x, x, x[:-1]), _add_layer_norm_back, "TW W W 1 TW")
define("layer_norm_back", lambda dy, *_: (dy, dy[-1:], dy[-1:]))
define("add_layer_norm_back", lambda dy, *_: (dy, dy[-1:], dy[-1:], dy))
