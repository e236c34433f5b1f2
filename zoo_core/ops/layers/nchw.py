"""The kernels that take feature maps as `mindspore.nn` lays them out: (N, C, H, W), with a plane for each channel."""

from collections.abc import Callable
from functools import cache
from typing import Any

from mindspore import Tensor, ops

from zoo_core.ops.layers.nhwc import batch_norm_gradient, convolution_gradient
from zoo_core.ops.operators import Gradients, Shape, constant, define, operator

Pair = tuple[int, int]
Geometry = tuple[Pair, Pair, Pair, tuple[int, int, int, int] | None, bool]
"""A window's size, stride and dilation; the padding at the top, bottom, left and right, or None for as much as gives
an output for every stride; and whether the size of the output is rounded up.
"""
LARGEST, MEAN, PADDED_MEAN = range(3)  # as in c/nchw_windows.c


@ops.constexpr
@cache
def _placed(geometry: Geometry, shape: Shape) -> tuple[Tensor, int, int]:
    """Returns the `Window` of c/nchw.h, and the height and the width of the output."""
    kernel, stride, dilation, padding, rounds_up = geometry
    before, sizes = [], []
    for axis, size in enumerate(shape[2:]):
        reach, step = (kernel[axis] - 1) * dilation[axis] + 1, stride[axis]
        if padding is None:
            count = -(-size // step)
            first = max((count - 1) * step + reach - size, 0) // 2
        else:
            first, last = padding[2 * axis : 2 * axis + 2]
            count = (size + first + last - reach + (step - 1 if rounds_up else 0)) // step + 1
            if rounds_up and (count - 1) * step >= size + first:  # the last window would begin in the padding
                count -= 1
        if count < 1:
            raise ValueError(f"A window of {kernel} does not fit into feature maps of {tuple(shape[2:])}.")
        before.append(first)
        sizes.append(count)
    return constant((*kernel, *stride, *dilation, *before), "int32"), sizes[0], sizes[1]


@ops.constexpr
@cache
def _sized(function: str, height: int, width: int, groups: int) -> Callable[..., Any]:
    """An operator knows only the shapes of its inputs, so there is one for each size of output."""

    def convolved(x: Shape, weight: Shape, *_: Shape) -> Shape:
        if x[1] != weight[1] * groups:
            raise ValueError(f"A convolution for {weight[1] * groups} channels cannot take feature maps of {tuple(x)}.")
        return x[0], weight[0], height, width

    name = f"{function}/{height}x{width}x{groups}"
    if function == "nchw_pool":
        define(name, lambda x, *_: (x[0], x[1], height, width), _pool_back, "NCHW")
    else:
        gradient: Any = _convolution_back if function == "nchw_convolution" else _convolution_with_bias_back
        define(name, convolved, gradient, "NCHW OIKL")
    return operator(name)


def convolve(features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, groups: int) -> Tensor:
    window, height, width = _placed(geometry, features.shape)
    if bias is None:
        return _sized("nchw_convolution", height, width, groups)(features, weight, window)
    return _sized("nchw_convolution_with_bias", height, width, groups)(features, weight, window, bias)


_convolution_back = convolution_gradient("nchw_convolution")


def _convolution_with_bias_back(
    x: Tensor, weight: Tensor, window: Tensor, bias: Tensor, y: Tensor, dy: Tensor
) -> Gradients:
    found = _convolution_back(x, weight, window, y, dy)
    return found[0], found[1], None, operator("nchw_convolution_to_bias")(dy)


define("nchw_convolution_to_bias", lambda dy: (dy[1],))


def pool(features: Tensor, geometry: Geometry, kind: int) -> Tensor:
    window, height, width = _placed(geometry, features.shape)
    return _sized("nchw_pool", height, width, 1)(features, window, constant((kind,), "int32"))


def _pool_back(x: Tensor, window: Tensor, kind: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return operator("nchw_pool_back")(x, window, kind, dy), None, None


define("nchw_pool_back", lambda x, *_: x)


def batch_norm(
    features: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, settings: tuple[float, ...]
) -> Tensor:
    """Normalises (N, C, ...). `settings` are eps, the share by which the moving statistics move, and whether to
    measure the batch. If so, `mean` and `variance` are updated in place.
    """
    return operator("nchw_norm")(features, scale, shift, constant(settings), mean, variance)[0]


def _normalised(x: Shape, scale: Shape, *_: Shape) -> tuple[Shape, Shape]:
    if x[1] != scale[0]:
        raise ValueError(f"A batch norm for {scale[0]} channels cannot take feature maps of {tuple(x)}.")
    return x, (2, x[1])


define("nchw_norm", _normalised, batch_norm_gradient("nchw_norm_back"), "* C C 3 C C")
