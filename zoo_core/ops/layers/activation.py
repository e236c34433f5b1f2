"""Activations that have no settings, with the dropout that follows them."""

import math
from collections.abc import Callable
from typing import Any

from mindspore import Tensor, mint, nn, ops

from zoo_core.ops import onnx
from zoo_core.ops.converted import Converted
from zoo_core.ops.layers.dropout import DropoutMask, apply_mask, dropout_mask, refuse_in_onnx
from zoo_core.ops.library import fused
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradient, Gradients, define, operator
from zoo_core.runtime.device import on_cpu

_add, _mul, _erf, _sigmoid = ops.Add(), ops.Mul(), ops.Erf(), ops.Sigmoid()
_ROOT_HALF, _LINEAR = math.sqrt(0.5), 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _identity(values: Any) -> Any:
    return values


def _gelu(values: Tensor) -> Tensor:
    half = _mul(values, 0.5)
    return _add(half, _mul(half, _erf(_mul(values, _ROOT_HALF))))


def _gelu_tanh(values: Tensor) -> Tensor:
    """On a CPU the stock operator is slower than this."""
    return _mul(values, _sigmoid(_mul(values, _add(_mul(_mul(values, values), _CUBIC), _LINEAR))))


_STOCK: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": _identity,
    "relu": ops.ReLU(),
    "tanh": ops.Tanh(),
    "erf": _erf,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "gelu_sigmoid": ops.FastGeLU(),
    "sigmoid": _sigmoid,
    "hard_sigmoid": ops.HSigmoid(),
    "silu": ops.silu,
    "hard_swish": ops.HSwish(),
}
ONNX_FORMS: dict[str, Callable[[onnx.Tensor], onnx.Tensor]] = {
    "identity": _identity,
    "relu": lambda x: onnx.op("Relu", x),
    "tanh": lambda x: onnx.op("Tanh", x),
    "erf": lambda x: onnx.op("Erf", x),
    # Runtimes recognise this form, and fuse it with the bias before it.
    "gelu": lambda x: onnx.op("Mul", x, onnx.op("Erf", onnx.op("Div", x, math.sqrt(2))) + 1) * 0.5,
    "gelu_tanh": lambda x: onnx.op("Gelu", x, approximate="tanh"),
    "gelu_sigmoid": lambda x: onnx.op("Sigmoid", onnx.op("Mul", x, 1.702)) * x,
    "sigmoid": lambda x: onnx.op("Sigmoid", x),
    "hard_sigmoid": lambda x: onnx.op("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    "silu": lambda x: onnx.op("Sigmoid", x) * x,
    "hard_swish": lambda x: onnx.op("HardSwish", x),
}


def _back_by(function: str) -> Gradient:
    def back(x: Tensor, key: Tensor, layer: Tensor, y: Tensor, dy: Tensor) -> Gradients:
        return operator(function)(x, key, layer, dy), ops.zeros_like(key), None

    return back


for _name in _STOCK:
    define(f"apply_{_name}", lambda x, *_: x, _back_by(f"apply_{_name}_back"), "*")
    define(f"apply_{_name}_back", lambda x, *_: x)


def _suits(name: str, values: Tensor, dropout: DropoutMask) -> bool:
    return is_float32(values)


def _fallback(name: str, values: Tensor, dropout: DropoutMask) -> Tensor:
    return apply_mask(_STOCK[name](values), dropout)


def _in_onnx(name: str, values: onnx.Tensor, dropout: tuple[onnx.Tensor, onnx.Tensor]) -> onnx.Tensor:
    refuse_in_onnx(dropout)
    return ONNX_FORMS[name](values)


def runs_kernel(values: Tensor) -> bool:
    """Tells whether the kernels of the group `activation` are in use, and can take a tensor."""
    return fused("activation") and is_float32(values)


class ActivationCell(Converted):
    """A cell with one input, whose kernel is in the group `activation`."""

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return None if getattr(cell, "inplace", False) else {}

    def kernel_takes(self, x: Tensor) -> bool:
        return runs_kernel(x)


class WithoutCpuOperator(ActivationCell):
    """A cell whose stock code fails on a CPU, so that there the operation's fallback takes its place too."""

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return ActivationCell.settings(cell) if on_cpu() else None

    def kernel_takes(self, x: Tensor) -> bool:
        return True


class _Named(ActivationCell):
    kernel_name: str

    def with_kernel(self, x: Tensor) -> Tensor:
        return activate(self.kernel_name, x, dropout_mask(None))


def _cell(name: str, **stands_in_for: str) -> type[Converted]:
    held = {attribute: (primitive,) for attribute, primitive in stands_in_for.items()}
    return type(_Named.__name__, (_Named,), {"kernel_name": name, "stands_in_for": held})


class _Gelu(ActivationCell):
    def with_kernel(self, x: Tensor) -> Tensor:
        return activate("gelu_tanh" if self.approximate == "tanh" else "gelu", x, dropout_mask(None))


class _MintGelu(WithoutCpuOperator, _Gelu):
    def kernel_takes(self, x: Tensor) -> bool:
        return self.approximate in ("none", "tanh")


def _primitive(name: str) -> Callable[..., Any]:
    return lambda x, **_: activate(name, x, dropout_mask(None)) if runs_kernel(x) else NotImplemented


def _gelu_primitive(values: Tensor, approximate: int | str, /, **_: Any) -> Any:
    return _primitive("gelu" if approximate in (0, "none") else "gelu_tanh")(values)


@operation(
    "activation",
    fallback=_fallback,
    suits=_suits,
    onnx=_in_onnx,
    shapes=lambda name, values, dropout: values,
    cells={
        nn.GELU: _Gelu,
        mint.nn.GELU: _MintGelu,
        nn.FastGelu: _cell("gelu_sigmoid", fast_gelu="FastGeLU"),
        nn.Tanh: _cell("tanh", tanh="Tanh"),
        mint.nn.Tanh: _cell("tanh"),
        nn.Sigmoid: _cell("sigmoid", sigmoid="Sigmoid"),
        mint.nn.Sigmoid: _cell("sigmoid"),
        nn.SiLU: _cell("silu"),
        mint.nn.SiLU: _cell("silu"),
        nn.HSigmoid: _cell("hard_sigmoid", hsigmoid="HSigmoid"),
        nn.HSwish: _cell("hard_swish", hswish="HSwish"),
    },
    primitives={
        "Tanh": _primitive("tanh"),
        "Erf": _primitive("erf"),  # `ops.gelu` composes the exact GELU from it
        "GeLU": _primitive("gelu_tanh"),
        "GeluExt": _gelu_primitive,
        "FastGeLU": _primitive("gelu_sigmoid"),
        "Sigmoid": _primitive("sigmoid"),
        "SiLU": _primitive("silu"),
        "HSigmoid": _primitive("hard_sigmoid"),
        "HSwish": _primitive("hard_swish"),
    },
)
def activate(name: str, values: Tensor, dropout: DropoutMask) -> Tensor:
    """Applies an activation and then dropout to values of any shape. Its group is `activation`.

    `name` is identity, relu, tanh, erf, gelu, gelu_tanh, gelu_sigmoid, sigmoid, hard_sigmoid, silu or hard_swish.
    """
    return operator("apply_" + name)(values, dropout[0], dropout[1])
