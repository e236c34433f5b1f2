"""The convolution of zoo's own image networks, whose feature maps have their channels last on the kernels."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from mindspore import Tensor, ops

from zoo_core.ops.layers.dense import dense
from zoo_core.ops.operation import operation
from zoo_core.ops.operators import Gradient, Gradients, Shape, constant, define, operator

_reshape = ops.Reshape()


def always(*arguments: Any) -> bool:
    """Suits an operation whose fallback has another layout, and so cannot take over from the kernel for one call."""
    return True


def convolution_gradients(function: str, to_bias: Callable[..., Tensor]) -> tuple[Gradient, Gradient]:
    """Defines the kernels that go back through any convolution. Returns its gradient without a bias, and with one."""
    to_input = define(f"{function}_to_input", lambda x, *_: x)
    to_weight = define(f"{function}_to_weight", lambda x, weight, *_: weight)

    def back(x: Tensor, weight: Tensor, window: Tensor, y: Tensor, dy: Tensor) -> Gradients:
        return to_input(x, weight, window, dy), to_weight(x, weight, window, dy), None

    def with_bias_back(x: Tensor, weight: Tensor, window: Tensor, bias: Tensor, y: Tensor, dy: Tensor) -> Gradients:
        return to_input(x, weight, window, dy), to_weight(x, weight, window, dy), None, to_bias(dy)

    return back, with_bias_back


def _convolved(step: int, x: Shape, weight: Shape, *_: Shape) -> Shape:
    if weight[1] != x[3] and tuple(weight) != (x[3], 1, 3, 3):
        raise ValueError(f"A convolution with a weight of {weight} cannot take {x[3]} channels.")
    return x[0], -(-x[1] // step), -(-x[2] // step), weight[0]


_GRADIENTS = convolution_gradients("convolution", define("convolution_to_bias", lambda dy: (dy[3],)))


@ops.constexpr
@cache
def _channels_last_kernel(stride: int, has_bias: bool) -> Callable[..., Any]:
    name = f"convolution{'_with_bias' if has_bias else ''}/{stride}"
    define(name, partial(_convolved, stride), _GRADIENTS[has_bias], "NHWC OIKK #1 O")
    return operator(name)


@ops.constexpr
@cache
def _stock_centred_convolution(weight: Shape, stride: int, groups: int) -> ops.Primitive:
    """The padding is explicit: at a stride of 2, `same` pads one side only and shifts the map."""
    outputs, _, side, _ = weight
    return ops.Conv2D(outputs, side, 1, "pad", side // 2, stride, group=groups)


def _fallback(features: Tensor, weight: Tensor, stride: int, bias: Tensor | None = None) -> Tensor:
    groups = weight.shape[0] if weight.shape[1] == 1 and features.shape[1] > 1 else 1
    features = _stock_centred_convolution(weight.shape, stride, groups)(features, weight)
    return features if bias is None else ops.bias_add(features, bias)


@operation("convolution", fallback=_fallback, suits=always)
def convolve(features: Tensor, weight: Tensor, stride: int, bias: Tensor | None = None) -> Tensor:
    """Convolves feature maps (N, H, W, C), padded by K // 2. Its group is `convolution`.

    The weight is (outputs, inputs, K, K), or (channels, 1, 3, 3) for a depthwise convolution. Where the group is not
    `fused`, the maps are MindSpore's (N, C, H, W), so that no device has to transpose them between layers.
    """
    if stride == 1 and weight.shape[2:] == (1, 1) and features.ndim == 4 and features.shape[0] == 1:
        # A loaded model then has the weight prepacked, which pays only for a single image.
        return dense(features, _reshape(weight, weight.shape[:2]), bias)
    if bias is None:
        return _channels_last_kernel(stride, False)(features, weight, constant((stride,), "int32"))
    return _channels_last_kernel(stride, True)(features, weight, constant((stride,), "int32"), bias)
