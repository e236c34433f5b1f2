"""Activations that pass what is above 0, and take a setting or a weight for what is below: ReLU, ELU and PReLU."""

import math
from typing import Any, ClassVar

from mindspore import Tensor, mint, nn, ops

from zoo_core.ops.layers.activation import ActivationCell, WithoutCpuOperator, runs_kernel
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, Shape, constant, define


def _rectify_back(x: Tensor, settings: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return _rectify_to_input(y, settings, dy), None


_rectify = define("rectify", lambda x, settings: x, _rectify_back, "* 2")
_rectify_to_input = define("rectify_back", lambda y, *_: y)


def _rectify_fallback(values: Tensor, leak: float, ceiling: float) -> Tensor:
    if leak == 0 and ceiling == 6:
        return ops.relu6(values)
    rectified = ops.relu(values) if leak == 0 else ops.leaky_relu(values, leak)
    return rectified if ceiling == math.inf else ops.minimum(rectified, ceiling)


class _Relu(ActivationCell):
    stands_in_for: ClassVar = {"relu": ("ReLU",)}

    def with_kernel(self, x: Tensor) -> Tensor:
        return rectify(x, 0.0, math.inf)


class _Relu6(ActivationCell):
    stands_in_for: ClassVar = {"relu6": ("ReLU6",)}

    def with_kernel(self, x: Tensor) -> Tensor:
        return rectify(x, 0.0, 6.0)


class _MintRelu6(WithoutCpuOperator, _Relu6):
    pass


class _LeakyRelu(ActivationCell):
    def kernel_takes(self, x: Tensor) -> bool:
        return runs_kernel(x) and self.alpha >= 0

    def with_kernel(self, x: Tensor) -> Tensor:
        return rectify(x, self.alpha, math.inf)


def _rectify_primitive(values: Tensor, leak: float, ceiling: float) -> Any:
    return rectify(values, leak, ceiling) if runs_kernel(values) and leak >= 0 and ceiling > 0 else NotImplemented


@operation(
    "activation",
    fallback=_rectify_fallback,
    cells={nn.ReLU: _Relu, nn.ReLU6: _Relu6, mint.nn.ReLU6: _MintRelu6, nn.LeakyReLU: _LeakyRelu},
    primitives={
        "ReLU": lambda x, **_: _rectify_primitive(x, 0.0, math.inf),
        "ReLU6": lambda x, **_: _rectify_primitive(x, 0.0, 6.0),
        "LeakyReLUExt": lambda x, leak, **_: _rectify_primitive(x, leak, math.inf),
        "Hardtanh": lambda x, low, high, **_: _rectify_primitive(x, 0.0, high) if low == 0 else NotImplemented,
    },
)
def rectify(values: Tensor, leak: float, ceiling: float) -> Tensor:
    """ReLU with a slope below 0, which must not be negative, and a largest output. Its group is `activation`."""
    return _rectify(values, constant((leak, ceiling)))


def _elu_back(x: Tensor, alpha: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return _elu_to_input(x, alpha, dy), None


_elu = define("elu", lambda x, alpha: x, _elu_back, "* 1")
_elu_to_input = define("elu_back", lambda x, *_: x)


def _elu_fallback(values: Tensor, alpha: float) -> Tensor:
    """The stock operator takes no alpha but 1."""
    plain = ops.elu(values)
    return plain if alpha == 1 else ops.select(values > 0, values, plain * alpha)


class _Elu(WithoutCpuOperator):
    stands_in_for: ClassVar = {"elu": ("Elu",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {"kernel_alpha": cell.elu.alpha}

    def with_kernel(self, x: Tensor) -> Tensor:
        return elu(x, self.kernel_alpha)


class _MintElu(WithoutCpuOperator):
    def with_kernel(self, x: Tensor) -> Tensor:
        return elu(x, self.alpha)


def _elu_primitive(values: Tensor, alpha: float, /, **_: Any) -> Any:
    return elu(values, alpha) if runs_kernel(values) else NotImplemented


@operation(
    "activation",
    fallback=_elu_fallback,
    cells={nn.ELU: _Elu, mint.nn.ELU: _MintElu},
    primitives={"Elu": _elu_primitive, "EluExt": _elu_primitive},
)
def elu(values: Tensor, alpha: float) -> Tensor:
    """Returns x above 0, and alpha (exp(x) - 1) below. Its group is `activation`."""
    return _elu(values, constant((alpha,)))


def _sloped(x: Shape, slopes: Shape) -> Shape:
    if slopes[0] != 1 and tuple(x[1:2]) != tuple(slopes):
        raise ValueError(f"The kernel prelu has {slopes[0]} slopes, which is not the second axis of {x}.")
    return x


def _prelu_back(x: Tensor, slopes: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    found = _prelu_to_both(x, slopes, dy)
    return found[0], found[1]


_prelu = define("prelu", _sloped, _prelu_back, "* C")
_prelu_to_both = define("prelu_back", lambda x, slopes, dy: (x, slopes))


def _prelu_suits(values: Tensor, slopes: Tensor) -> bool:
    return is_float32(values) and is_float32(slopes) and slopes.ndim == 1


def _prelu_fallback(values: Tensor, slopes: Tensor) -> Tensor:
    return ops.prelu(values, ops.cast(slopes, values.dtype))


class _Prelu(ActivationCell):
    stands_in_for: ClassVar = {"prelu": ("PReLU",)}

    def with_kernel(self, x: Tensor) -> Tensor:
        return prelu(x, self.w)


class _MintPrelu(ActivationCell):
    def with_kernel(self, x: Tensor) -> Tensor:
        return prelu(x, self.weight)


def _prelu_primitive(values: Tensor, slopes: Tensor, **_: Any) -> Any:
    return prelu(values, slopes) if runs_kernel(values) and _prelu_suits(values, slopes) else NotImplemented


@operation(
    "activation",
    fallback=_prelu_fallback,
    suits=_prelu_suits,
    cells={nn.PReLU: _Prelu, mint.nn.PReLU: _MintPrelu},
    primitives={"PReLU": _prelu_primitive},
)
def prelu(values: Tensor, slopes: Tensor) -> Tensor:
    """ReLU with learned slopes below 0: one, or one for each place on the second axis. Its group is `activation`."""
    return _prelu(values, slopes)
