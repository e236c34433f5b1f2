"""Activations, with the dropout that follows them."""

from mindspore import Tensor, ops

from zoo_core.ops.operators import Gradient, Gradients, define, operator

DropoutMask = tuple[Tensor, Tensor]
"""What `dropout_mask` gives."""


def activate(name: str, values: Tensor, dropout: DropoutMask) -> Tensor:
    """Applies an activation and then dropout to values of any shape. Its group is `activation`.

    `name` is identity, relu, tanh, gelu, gelu_tanh, sigmoid, hard_sigmoid, silu or hard_swish.
    """
    return operator("apply_" + name)(values, dropout[0], dropout[1])


def _activation_back(name: str) -> Gradient:
    def back(x: Tensor, key: Tensor, layer: Tensor, y: Tensor, dy: Tensor) -> Gradients:
        return operator(name)(x, key, layer, dy), ops.zeros_like(key), None

    return back


for _name in ("identity", "relu", "tanh", "gelu", "gelu_tanh", "sigmoid", "hard_sigmoid", "silu", "hard_swish"):
    define(f"apply_{_name}", lambda x, *_: x, _activation_back(f"apply_{_name}_back"), "*")
    define(f"apply_{_name}_back", lambda x, *_: x)
