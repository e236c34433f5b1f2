"""A convolution of volumes (N, C, D, H, W), as one of images whose channels are the slices under a window."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

from mindspore import Tensor, nn, ops

from zoo_core.ops.layers.nchw_convolution import convolution
from zoo_core.ops.layers.windows import Geometry, OnFeatureMaps, geometry_of, stock_padding, windows_along
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, Shape, constant, define, operator

Volume = tuple[Geometry, Geometry]
"""The geometry of the depth, which stands in the place of the height, and that of the height and the width."""

_reshape = ops.Reshape()
_unfolded_back = define("unfold_depth_back", lambda x, *_: x)
_stacked_back = define("stack_slices_back", lambda images, dy: images)


def _unfold_back(x: Tensor, depth: Tensor, images: Tensor, dimages: Tensor) -> Gradients:
    return _unfolded_back(x, depth, dimages), None


def _stack_back(images: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return (_stacked_back(images, dy),)


@ops.constexpr
@cache
def _unfolding_kernel(depth: Geometry) -> Callable[..., Any]:
    def shapes(x: Shape, _: Shape) -> Shape:
        if (slices := windows_along(depth, 0, x[2])) < 1:
            raise ValueError(f"A window with a depth of {depth[0][0]} does not fit into volumes of {tuple(x[2:])}.")
        return x[0] * slices, x[1] * depth[0][0], x[3], x[4]

    define(name := f"unfold_depth/{depth}", shapes, _unfold_back, "NCDHW")
    return operator(name)


@ops.constexpr
@cache
def _stacking_kernel(count: int) -> Callable[..., Any]:
    define(name := f"stack_slices/{count}", lambda y: (count, y[1], y[0] // count, y[2], y[3]), _stack_back, "NCHW")
    return operator(name)


@ops.constexpr
def _depth_of(depth: Geometry) -> Tensor:
    """Returns the `Depth` of volume_convolution.c."""
    kernel, stride, dilation, padding, _ = depth
    return constant((kernel[0], stride[0], dilation[0], -1 if padding is None else padding[0]), "int32")


@ops.constexpr
def _volume_of(kernel: Any, stride: Any, dilation: Any, mode: str, padding: Any) -> Volume:
    depth = geometry_of((kernel[-3], 1), (stride[-3], 1), (dilation[-3], 1), mode, (*padding[:2], 0, 0), False)
    return depth, geometry_of(kernel, stride, dilation, mode, padding, False)


@ops.constexpr
@cache
def _stock_volume_convolution(outputs: int, volume: Volume) -> ops.Primitive:
    depth, plane = volume
    kernel, stride, dilation = ((a[0], *b) for a, b in zip(depth[:3], plane[:3], strict=True))
    mode, padding = stock_padding(plane)
    return ops.Conv3D(outputs, kernel, 1, mode, stock_padding(depth)[1][:2] + padding, stride, dilation)


def _fallback(features: Tensor, weight: Tensor, bias: Tensor | None, volume: Volume, groups: int) -> Tensor:
    inputs, outputs = weight.shape[1], weight.shape[0] // groups
    stock, parts = _stock_volume_convolution(outputs, volume), []
    for group in range(groups):
        its_features = features[:, group * inputs : (group + 1) * inputs]
        parts.append(stock(its_features, weight[group * outputs : (group + 1) * outputs]))
    return ops.cat(parts, 1) if bias is None else ops.cat(parts, 1) + _reshape(bias, (-1, 1, 1, 1))


class _VolumeConvolution(OnFeatureMaps):
    stands_in_for: ClassVar = {"conv3d": ("Conv3D",), "bias_add": ("BiasAdd",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        given = cell.conv3d.attrs
        volume = _volume_of(*(given[name] for name in ("kernel_size", "strides", "dilations", "pad_mode", "pad")))
        return {"volume": volume, "kernel_ranks": (5,)} if given["groups"] == 1 else None

    def with_kernel(self, x: Tensor) -> Tensor:
        return volume_convolution(x, self.weight, self.bias if self.has_bias else None, self.volume, self.group)


def _conv3d(
    x: Tensor,
    weight: Tensor,
    *,
    kernel_size: Any,
    strides: Any,
    dilations: Any,
    pad_mode: str,
    pad: Any,
    groups: int,
    **_: Any,
) -> Any:
    if not (is_float32(x) and is_float32(weight) and x.ndim == 5 and weight.shape[2:] == tuple(kernel_size)):
        return NotImplemented
    return volume_convolution(x, weight, None, _volume_of(kernel_size, strides, dilations, pad_mode, pad), groups)


@operation(
    "convolution",
    fallback=_fallback,
    cells={nn.Conv3d: _VolumeConvolution},
    primitives={"Conv3D": _conv3d},
    in_graphs=True,
)
def volume_convolution(features: Tensor, weight: Tensor, bias: Tensor | None, volume: Volume, groups: int) -> Tensor:
    """The weight is (outputs, inputs / groups, KD, KH, KW)."""
    images = _unfolding_kernel(volume[0])(features, _depth_of(volume[0]))
    flat = _reshape(weight, (weight.shape[0], -1, weight.shape[3], weight.shape[4]))
    return _stacking_kernel(features.shape[0])(convolution(images, flat, bias, volume[1], groups))
