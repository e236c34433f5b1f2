"""The largest value or the mean of each window of images (N, C, H, W) or of lines (N, C, W)."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

from mindspore import Tensor, int32, int64, nn, ops

from zoo_core.ops.layers.windows import (
    NO_PADDING,
    Geometry,
    OnFeatureMaps,
    Padding,
    as_images,
    geometry_of,
    pair,
    ranked_like,
    slid,
    stock_padding,
    window_of,
)
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, Tensors, constant, define, operator

LARGEST, MEAN, PADDED_MEAN = range(3)  # as in nchw_pooling.c
_LOW_PLACES = 4096
_INT32 = 3  # as `argmax_type` has it

_pooled_back = define("nchw_pool_back", lambda x, *_: x)


def _pool_back(x: Tensor, window: Tensor, kind: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return _pooled_back(x, window, kind, dy), None, None


def _places_back(x: Tensor, window: Tensor, places: Tensors, dplaces: Tensors) -> Gradients:
    return ops.zeros_like(x), None


@ops.constexpr
@cache
def _pooling_kernel(geometry: Geometry) -> Callable[..., Any]:
    define(name := f"nchw_pool/{geometry}", lambda x, *_: slid(x, x[1], geometry), _pool_back, "*")
    return operator(name)


@ops.constexpr
@cache
def _places_kernel(geometry: Geometry) -> Callable[..., Any]:
    define(name := f"nchw_pool_places/{geometry}", lambda x, _: (slid(x, x[1], geometry),) * 2, _places_back, "NCHW")
    return operator(name)


@ops.constexpr
@cache
def _stock_pooling(geometry: Geometry, kind: int) -> ops.Primitive:
    """Only the operators for volumes take a padding."""
    (kernel, stride, dilation, _, rounds_up), (mode, padding) = geometry, stock_padding(geometry)
    if mode == "same":
        return (ops.MaxPool if kind == LARGEST else ops.AvgPool)(kernel, stride, mode)
    if kind == LARGEST:
        return ops.MaxPool3DWithArgmax((1, *kernel), (1, *stride), (0, *padding[::2]), (1, *dilation), rounds_up)
    return ops.AvgPool3D((1, *kernel), (1, *stride), mode, (0, 0, *padding), rounds_up, kind == PADDED_MEAN)


def _fallback(features: Tensor, geometry: Geometry, kind: int) -> Tensor:
    images, stock = as_images(features), _stock_pooling(geometry, kind)
    if geometry[3] is None:
        return ranked_like(stock(images), features)
    volumes = stock(ops.expand_dims(images, 2))
    return ranked_like(ops.squeeze(volumes[0] if kind == LARGEST else volumes, 2), features)


@ops.constexpr
def _on_both_sides(pads: Any) -> Padding:
    down, across = pair(pads)
    return down, down, across, across


class _Pool(OnFeatureMaps):
    stands_in_for: ClassVar = {"max_pool": ("MaxPool", "MaxPool3DWithArgmax"), "avg_pool": ("AvgPool", "AvgPool3D")}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        largest = hasattr(cell, "max_pool")
        given = (cell.max_pool if largest else cell.avg_pool).attrs
        if largest:
            padding, kind = _on_both_sides(given.get("pads", 0)), LARGEST
        else:
            padding, kind = given.get("pad_list", NO_PADDING), PADDED_MEAN if given.get("count_include_pad") else MEAN
        rounds_up = given.get("ceil_mode")
        if getattr(cell, "return_indices", False) or given.get("divisor_override") or (rounds_up and not largest):
            return None
        kernel, mode = given.get("kernel_size") or given["ksize"], given.get("pad_mode", "pad")
        geometry = geometry_of(kernel, given["strides"], given.get("dilation", 1), mode, padding, rounds_up)
        return {"geometry": geometry, "kind": kind, "kernel_ranks": (3 if _is_for_lines(cell) else 4,)}

    @staticmethod
    def follow_attributes(cell: Any) -> None:
        name = "max_pool" if hasattr(cell, "max_pool") else "avg_pool"
        setattr(cell, name, _rebuilt(cell, getattr(cell, name)))

    def with_kernel(self, x: Tensor) -> Tensor:
        return pool(x, self.geometry, self.kind)


class _AveragePool1d(_Pool):
    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        """The stock cell pools a short input by its own attributes, and as if its mode were `valid`."""
        if (found := _Pool.settings(cell)) is None:
            return None
        kernel, stride, _, padding, _ = found["geometry"]
        agrees = (kernel[1], stride[1]) == (pair(cell.kernel_size)[1], pair(cell.stride)[1])
        return found if agrees and padding is not None else None


def _is_for_lines(cell: nn.Cell) -> bool:
    return isinstance(cell, nn.MaxPool1d | nn.AvgPool1d)


def _rebuilt(cell: Any, built: Any) -> ops.Primitive:
    """A pooling cell keeps only its window, its stride and its mode as attributes."""

    def sizes(given: int | tuple[int, ...], axes: int) -> tuple[int, ...]:
        stated = (given,) * (1 if _is_for_lines(cell) else 2) if isinstance(given, int) else given
        return (1, 1, *stated)[-axes:]

    if built.name in ("MaxPool", "AvgPool"):
        return type(built)(sizes(cell.kernel_size, 2), sizes(cell.stride, 2), cell.pad_mode)
    kernel, stride = sizes(cell.kernel_size, 3), sizes(cell.stride, 3)
    if built.name == "MaxPool3DWithArgmax":
        return type(built)(kernel, stride, built.pads, built.dilation, built.ceil_mode)
    return type(built)(
        kernel, stride, cell.pad_mode, built.pad, built.ceil_mode, built.count_include_pad, built.divisor_override
    )


def _max_pool(x: Tensor, *, kernel_size: Any, strides: Any, pad_mode: str, **_: Any) -> Any:
    if not is_float32(x) or x.ndim != 4:
        return NotImplemented
    return pool(x, geometry_of(kernel_size, strides, 1, pad_mode, NO_PADDING, False), LARGEST)


def _max_pool_with_places(
    x: Tensor, *, kernel_size: Any, strides: Any, pads: Any, dilation: Any, ceil_mode: bool, argmax_type: int, **_: Any
) -> Any:
    """`ops.max_pool2d` calls this operator. The places have their own kernel, as they are seldom read."""
    if not is_float32(x) or x.ndim != 4:
        return NotImplemented
    geometry = geometry_of(kernel_size, strides, dilation, "pad", _on_both_sides(pads), ceil_mode)
    high, low = _places_kernel(geometry)(x, window_of(geometry))
    dtype = int32 if argmax_type == _INT32 else int64
    return pool(x, geometry, LARGEST), ops.stop_gradient(ops.cast(high, dtype) * _LOW_PLACES + ops.cast(low, dtype))


def _average_pool(x: Tensor, window: Any, step: Any, mode: int, layout: int, **_: Any) -> Any:
    if not is_float32(x) or x.ndim != 4 or layout != 0:
        return NotImplemented
    return pool(x, geometry_of(window, step, 1, mode, NO_PADDING, False), MEAN)


def _average_pool_of_volumes(
    x: Tensor,
    *,
    kernel_size: Any,
    strides: Any,
    pad_mode: str,
    pad_list: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int,
    **_: Any,
) -> Any:
    """`ops.avg_pool2d` calls this operator, on volumes with a depth of 1."""
    is_flat = x.ndim == 5 and kernel_size[-3] == 1 and pad_list[0] + pad_list[1] == 0 and x.shape[2] == 1
    if not (is_float32(x) and is_flat and pad_mode == "PAD") or ceil_mode or divisor_override:
        return NotImplemented
    geometry = geometry_of(kernel_size, strides, 1, pad_mode, pad_list, False)
    return pool(x, geometry, PADDED_MEAN if count_include_pad else MEAN)


@operation(
    "convolution",
    fallback=_fallback,
    cells={nn.MaxPool1d: _Pool, nn.MaxPool2d: _Pool, nn.AvgPool1d: _AveragePool1d, nn.AvgPool2d: _Pool},
    primitives={
        "MaxPool": _max_pool,
        "MaxPoolWithArgmaxV2": _max_pool_with_places,
        "AvgPool": _average_pool,
        "AvgPool3D": _average_pool_of_volumes,
    },
    in_graphs=True,
)
def pool(features: Tensor, geometry: Geometry, kind: int) -> Tensor:
    """MEAN divides by the values that lie inside the map, and PADDED_MEAN by the size of the window."""
    return _pooling_kernel(geometry)(features, window_of(geometry), constant((kind,), "int32"))
