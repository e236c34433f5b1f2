"""A transposed convolution of images (N, C, H, W) or of lines (N, C, W)."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

from mindspore import Tensor, nn, ops

from zoo_core.ops.layers.convolution import convolution_gradients
from zoo_core.ops.layers.nchw_convolution import stock_geometry, to_bias
from zoo_core.ops.layers.padding import pad
from zoo_core.ops.layers.windows import (
    Geometry,
    OnFeatureMaps,
    Pair,
    as_images,
    geometry_of,
    pair,
    ranked_like,
    reach,
    sides_of,
    stock_padding,
    window_of,
    with_sides,
)
from zoo_core.ops.operation import operation
from zoo_core.ops.operators import Shape, constant, define, operator

_GRADIENTS = convolution_gradients("transposed_convolution", to_bias)


@ops.constexpr
def _beyond_strides(geometry: Geometry) -> Pair:
    """Returns by how much each side of the result is longer than that of the input times the stride."""
    _, stride, _, padding, _ = geometry
    if padding is None:
        return 0, 0
    down, across = (reach(geometry, axis) - stride[axis] - sum(padding[2 * axis : 2 * axis + 2]) for axis in (0, 1))
    return down, across


@ops.constexpr
@cache
def _transposed_kernel(geometry: Geometry, groups: int, has_bias: bool) -> Callable[..., Any]:
    def shapes(x: Shape, weight: Shape, _: Shape, bias: Shape | None = None) -> Shape:
        outputs = weight[1] * groups
        if x[1] != weight[0]:
            raise ValueError(f"A convolution for {weight[0]} channels cannot take feature maps of {tuple(x)}.")
        if tuple(weight[2:]) != geometry[0] or weight[0] % groups or (bias and tuple(bias) != (outputs,)):
            raise ValueError(f"A convolution of {geometry[0]} in {groups} groups cannot take {weight} and {bias}.")
        along = zip(sides_of(x), geometry[1], _beyond_strides(geometry), strict=True)
        return with_sides(x, outputs, geometry, [size * stride + more for size, stride, more in along])

    name = f"transposed_convolution{'_with_bias' if has_bias else ''}/{geometry}x{groups}"
    define(name, shapes, _GRADIENTS[has_bias], "* IOKL #S B")
    return operator(name)


@ops.constexpr
@cache
def _stock_transposed(inputs: int, geometry: Geometry, groups: int) -> ops.Primitive:
    kernel, stride, dilation, _, _ = geometry
    return ops.Conv2DTranspose(inputs, kernel, *stock_padding(geometry), None, 1, stride, dilation, groups)


def _fallback(features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, groups: int) -> Tensor:
    images, stride, more = as_images(features), geometry[1], _beyond_strides(geometry)
    count, _, height, width = images.shape
    shape = count, weight.shape[1] * groups, height * stride[0] + more[0], width * stride[1] + more[1]
    images = _stock_transposed(weight.shape[0], geometry, groups)(images, weight, shape)
    return ranked_like(images if bias is None else ops.bias_add(images, bias), features)


def _stated_geometry(cell: Any) -> Geometry:
    """The stock cell works the size of its result out from these attributes, and all else from its operator's."""
    mode = "valid" if cell.is_valid else "same" if cell.is_same else "pad"
    if isinstance(cell, nn.Conv1dTranspose):
        padding = cell.padding
    else:
        padding = cell.padding_top, cell.padding_bottom, cell.padding_left, cell.padding_right
    return geometry_of(cell.kernel_size, cell.stride, cell.dilation, mode, padding, False)


class _Transposed(OnFeatureMaps):
    stands_in_for: ClassVar = {
        "conv2d_transpose": ("Conv2DTranspose", "Conv2DBackpropInput"),
        "bias_add": ("BiasAdd",),
    }

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        geometry, zeros = stock_geometry(cell.conv2d_transpose), pair(getattr(cell, "output_padding", 0))
        kernel, stride, dilation, _, _ = geometry
        limits = [max(each) if cell.is_pad else 1 for each in zip(stride, dilation, strict=True)]
        if geometry != _stated_geometry(cell) or not all(0 <= a < b for a, b in zip(zeros, limits, strict=True)):
            return None
        if cell.is_valid:  # its result reaches to the end of the last stride, even where no window does
            bottom, right = (min(reach(geometry, axis) - stride[axis], 0) for axis in (0, 1))
            geometry = kernel, stride, dilation, (0, bottom, 0, right), False
        return {
            "geometry": geometry,
            "kernel_groups": cell.conv2d_transpose.attrs["group"],
            "kernel_ranks": (3 if isinstance(cell, nn.Conv1dTranspose) else 4,),
            "zeros_after": (0, zeros[1], 0, zeros[0]) if any(zeros) else (),
        }

    def with_kernel(self, x: Tensor) -> Tensor:
        bias = self.bias if self.has_bias else None
        y = transposed_convolution(x, self.weight, bias, self.geometry, self.kernel_groups)
        # MindSpore's `output_padding` appends zeros, where PyTorch's computes further pixels.
        return pad(y, self.zeros_after, "constant", constant((0.0,))) if self.zeros_after else y


@operation("convolution", fallback=_fallback, cells={nn.Conv1dTranspose: _Transposed, nn.Conv2dTranspose: _Transposed})
def transposed_convolution(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, groups: int
) -> Tensor:
    """The weight is (inputs, outputs / groups, KH, KW), and the padding is cut off the result."""
    if bias is None:
        return _transposed_kernel(geometry, groups, False)(features, weight, window_of(geometry))
    return _transposed_kernel(geometry, groups, True)(features, weight, window_of(geometry), bias)
