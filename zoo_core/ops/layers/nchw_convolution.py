"""Any convolution of images (N, C, H, W) or of lines (N, C, W), for the cells and operators of MindSpore."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

from mindspore import Tensor, nn, ops

from zoo_core.ops.layers.convolution import convolution_gradients
from zoo_core.ops.layers.windows import (
    Geometry,
    OnFeatureMaps,
    as_images,
    geometry_of,
    ranked_like,
    slid,
    stock_padding,
    window_of,
)
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Shape, define, operator

to_bias = define("nchw_convolution_to_bias", lambda dy: (dy[1],))
_GRADIENTS = convolution_gradients("nchw_convolution", to_bias)


@ops.constexpr
@cache
def _convolution_kernel(geometry: Geometry, groups: int, has_bias: bool) -> Callable[..., Any]:
    """An operator knows only the shapes of its inputs, so there is one for each geometry."""

    def shapes(x: Shape, weight: Shape, *_: Shape) -> Shape:
        if x[1] != weight[1] * groups:
            raise ValueError(f"A convolution for {weight[1] * groups} channels cannot take feature maps of {tuple(x)}.")
        if tuple(weight[2:]) != geometry[0] or weight[0] % groups:
            raise ValueError(f"A convolution of {geometry[0]} in {groups} groups cannot take a weight of {weight}.")
        return slid(x, weight[0], geometry)

    name = f"nchw_convolution{'_with_bias' if has_bias else ''}/{geometry}x{groups}"
    define(name, shapes, _GRADIENTS[has_bias], "* OIKL #S O")
    return operator(name)


@ops.constexpr
@cache
def _stock_convolution(outputs: int, geometry: Geometry, groups: int) -> ops.Primitive:
    kernel, stride, dilation, _, _ = geometry
    return ops.Conv2D(outputs, kernel, 1, *stock_padding(geometry), stride, dilation, groups)


def _fallback(features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, groups: int) -> Tensor:
    images = _stock_convolution(weight.shape[0], geometry, groups)(as_images(features), weight)
    return ranked_like(images if bias is None else ops.bias_add(images, bias), features)


def stock_geometry(stock: ops.Primitive) -> Geometry:
    given = stock.attrs
    return geometry_of(given["kernel_size"], given["stride"], given["dilation"], given["pad_mode"], given["pad"], False)


class _Convolution(OnFeatureMaps):
    stands_in_for: ClassVar = {"conv2d": ("Conv2D",), "bias_add": ("BiasAdd",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        stock, rank = cell.conv2d, 3 if isinstance(cell, nn.Conv1d) else 4
        found = {"geometry": stock_geometry(stock), "kernel_groups": stock.attrs["group"], "kernel_ranks": (rank,)}
        return found if stock.attrs["data_format"] == "NCHW" else None

    @staticmethod
    def follow_attributes(cell: Any) -> None:
        padding = cell.padding if cell.pad_mode.lower() == "pad" else 0
        cell.conv2d = ops.Conv2D(
            cell.out_channels, cell.kernel_size, 1, cell.pad_mode, padding, cell.stride, cell.dilation, cell.group
        )

    def with_kernel(self, x: Tensor) -> Tensor:
        return convolution(x, self.weight, self.bias if self.has_bias else None, self.geometry, self.kernel_groups)


def _conv2d(
    x: Tensor,
    weight: Tensor,
    *,
    out_channel: int,
    kernel_size: Any,
    stride: Any,
    dilation: Any,
    pad_mode: str,
    pad: Any,
    group: int,
    **_: Any,
) -> Any:
    if not (is_float32(x) and is_float32(weight) and x.ndim == 4 and weight.shape[0] == out_channel):
        return NotImplemented
    return convolution(x, weight, None, geometry_of(kernel_size, stride, dilation, pad_mode, pad, False), group)


@operation(
    "convolution",
    fallback=_fallback,
    cells={nn.Conv1d: _Convolution, nn.Conv2d: _Convolution},
    primitives={"Conv2D": _conv2d},
    in_graphs=True,
)
def convolution(features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, groups: int) -> Tensor:
    """The weight is (outputs, inputs / groups, KH, KW)."""
    if bias is None:
        return _convolution_kernel(geometry, groups, False)(features, weight, window_of(geometry))
    return _convolution_kernel(geometry, groups, True)(features, weight, window_of(geometry), bias)
