"""MindSpore's operators that slide a window over a map: convolutions and pools."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from zoo_core.export.onnx.indexing import END, slice_axis
from zoo_core.export.onnx.operators import translates
from zoo_core.ops.onnx import (
    INT64,
    Tensor,
    Untranslatable,
    Value,
    cast,
    integers,
    known,
    op,
    ops,
    rank,
    reshape,
    size,
    sizes,
)

_PAD_MODES = ("pad", "same", "valid")  # by the numbers that some operators have for them


def per_axis(values: Any, count: int) -> list[int]:
    """Operators give a window's sizes as one number, for each axis of the map, or for the batch and channels too."""
    return list((known(values) * count)[-count:])


def _on_both_sides(pads: Any, count: int) -> tuple[int, ...]:
    return tuple(np.repeat(per_axis(pads, count), 2).tolist())


def starts_then_ends(pairs: Sequence[Any]) -> list[Any]:
    return [*pairs[::2], *pairs[1::2]]


def _window(
    features: Tensor, count: int, kernel: Any, strides: Any, mode: int | str, pads: Any = 0, dilations: Any = 1
) -> tuple[Tensor, dict[str, Any]]:
    """ONNX's input and attributes for a window that slides over the last `count` axes."""
    kernel, strides, dilations = (per_axis(given, count) for given in (kernel, strides, dilations))
    window = {"kernel_shape": kernel, "strides": strides} | ({"dilations": dilations} if max(dilations) > 1 else {})
    mode = _PAD_MODES[mode] if isinstance(mode, int) else mode.lower()
    if mode != "same":
        return features, window | {"pads": starts_then_ends(per_axis(0 if mode == "valid" else pads, 2 * count))}
    totals, is_free = [], False
    for axis, width, stride, dilation in zip(range(-count, 0), kernel, strides, dilations, strict=True):
        reach, length = (width - 1) * dilation, size(features, axis) if stride > 1 else 1
        if not isinstance(length, Value):
            totals.append(max(reach - (length - 1) % stride, 0))
            continue
        is_free = True
        if stride > reach + 1:  # ONNX Runtime would pad by less than nothing, and so cut the start off too
            last_start = length - 1 - op("Mod", length - 1, stride)
            shape, features = features.shape, op("Slice", features, (0,), (last_start + (reach + 1),), (axis,))
            features.shape = shape
    if is_free:
        return features, window | {"auto_pad": "SAME_UPPER"}
    return features, window | {"pads": [total // 2 for total in totals] + [total - total // 2 for total in totals]}


@translates("Conv2D Conv3D")
def _convolve(
    x: Tensor, weight: Tensor, *, kernel_size: Any, pad_mode: str, pad: Any, group: int, stride: Any, dilation: Any
) -> Value:
    x, window = _window(x, rank(weight) - 2, kernel_size, stride, pad_mode, pad, dilation)
    return op("Conv", x, weight, group=group, **window)


@translates("Conv1DExt Conv2DExt Conv3DExt")
def _mint_convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Value:
    count = rank(weight) - 2
    x, window = _window(x, count, sizes(weight)[2:], stride, "pad", _on_both_sides(padding, count), dilation)
    return op("Conv", x, weight, bias, group=groups, **window)


@translates("Conv1DPadding Conv2DPadding Conv3DPadding")
def _mint_convolve_by_mode(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, mode: int, dilation: Any, groups: int
) -> Value:
    x, window = _window(x, rank(weight) - 2, sizes(weight)[2:], stride, mode, 0, dilation)
    return op("Conv", x, weight, bias, group=groups, **window)


def _transposed(
    features: Tensor,
    weight: Tensor,
    stride: Any,
    dilation: Any,
    group: int,
    before: Sequence[int],
    after: Sequence[int],
) -> Value:
    """Takes `before` and `after` off the whole result. A negative `after` fills the gap that a stride leaves."""
    count = rank(weight) - 2
    return op(
        "ConvTranspose",
        features,
        weight,
        group=group,
        strides=per_axis(stride, count),
        dilations=per_axis(dilation, count),
        pads=[*before, *(max(cut, 0) for cut in after)],
        output_padding=[max(-cut, 0) for cut in after],
    )


def _same_margins(weight: Tensor, stride: Any, dilation: Any) -> tuple[list[int], list[int]]:
    """Returns what a transposed convolution takes off, so that its result is `stride` times its input."""
    kernel = known(sizes(weight)[2:])
    windows = zip(kernel, per_axis(stride, len(kernel)), per_axis(dilation, len(kernel)), strict=True)
    totals = [(width - 1) * gap + 1 - step for width, step, gap in windows]
    return [max(total, 0) // 2 for total in totals], [total - max(total, 0) // 2 for total in totals]


@translates("Conv2DTranspose Conv2DBackpropInput")
def _convolve_transposed(
    x: Tensor, weight: Tensor, shape: Any, *, stride: Any, dilation: Any, pad_mode: str, pad: Any, group: int
) -> Value:
    """The caller gives the shape of the result, so this computes the most that it may ask for, and cuts that."""
    before = _same_margins(weight, stride, dilation)[0] if pad_mode.lower() == "same" else per_axis(pad, 4)[::2]
    most = _transposed(x, weight, stride, dilation, group, before, [1 - step for step in per_axis(stride, 2)])
    return op("Slice", most, (0, 0), op("Gather", integers(shape), (2, 3)), (2, 3))


@translates("Conv3DTranspose")
def _convolve_transposed_3d(
    x: Tensor, weight: Tensor, *, stride: Any, dilation: Any, pad_mode: str, pad: Any, group: int, output_padding: Any
) -> Value:
    if pad_mode.lower() == "same":
        return _transposed(x, weight, stride, dilation, group, *_same_margins(weight, stride, dilation))
    pads = per_axis(pad if pad_mode.lower() == "pad" else 0, 6)
    after = np.subtract(pads[1::2], per_axis(output_padding, 3)).tolist()
    return _transposed(x, weight, stride, dilation, group, pads[::2], after)


@translates("ConvTranspose2D")
def _mint_convolve_transposed(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, more: Any, groups: int, dilation: Any
) -> Value:
    before, more = (per_axis(given, rank(weight) - 2) for given in (padding, more))
    result = _transposed(x, weight, stride, dilation, groups, before, np.subtract(before, more).tolist())
    return result if bias is None else result + reshape(bias, (-1, *[1] * len(before)))


@translates("Convolution")
def _any_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    more: Any,
    groups: int,
) -> Value:
    if transposed:
        return _mint_convolve_transposed(x, weight, bias, stride, padding, more, groups, dilation)
    return _mint_convolve(x, weight, bias, stride, padding, dilation, groups)


translates("ConvolutionStr")(
    lambda x, weight, bias, stride, mode, dilation, _, __, groups: _mint_convolve_by_mode(
        x, weight, bias, stride, mode, dilation, groups
    )
)


@translates("FuncMaxPool2D")
def _mint_max_pool(x: Tensor, kernel: Any, strides: Any, pads: Any, dilation: Any, ceil: bool, places: bool) -> Any:
    both = _max_pool_and_places(x, kernel, strides, pads, dilation, ceil)
    return both if places else both[0]


@translates("MaxPoolWithIndices MaxPoolWithMask")
def _max_pool_and_places(
    features: Tensor, kernel: Any, strides: Any, pads: Any, dilation: Any, ceil: bool, *_: Any
) -> tuple[Value, Value]:
    """The places have a node of their own, since a runtime pools much faster without them."""
    features, window = _window(features, 2, kernel, strides or kernel, "pad", _on_both_sides(pads, 2), dilation)
    places = ops("MaxPool", [features.dtype, INT64], features, **window, ceil_mode=ceil)[1]
    area = op("Mul", cast(size(features, 2), INT64), size(features, 3))  # ONNX counts through the batch and channels
    return op("MaxPool", features, **window, ceil_mode=ceil), op("Mod", places, area)


translates("MaxPoolWithArgmaxV2")(
    lambda features, *, kernel_size, strides, pads, dilation, ceil_mode: _max_pool_and_places(
        features, kernel_size, strides, pads, dilation, ceil_mode
    )
)


@translates("MaxPoolWithArgmax")
def _old_max_pool(features: Tensor, *, kernel_size: Any, strides: Any, pad_mode: str) -> tuple[Value]:
    """On a CPU its `same` pads the start alike for every length, and so differs from that of MaxPool."""
    kernel, strides = np.array(kernel_size[1:3]), np.array(strides[1:3])
    before = np.maximum(kernel - strides, 0) // 2
    pads = np.stack([before, kernel - 1 - before], 1) if pad_mode.lower() == "same" else 0
    features, window = _window(features, 2, kernel, strides, "pad", pads)
    return (op("MaxPool", features, **window),)


@translates("MaxPool")
def _max_pool(features: Tensor, *, kernel_size: Any, strides: Any, pad_mode: str) -> Value:
    features, window = _window(features, 2, kernel_size, strides, pad_mode)
    return op("MaxPool", features, **window)


@translates("AvgPool")
def _average_pool(features: Tensor, kernel: Any, strides: Any, mode: int, layout: int) -> Value:
    features, window = _window(features, 2, kernel, strides, mode)
    return op("AveragePool", features, **window)


def _pool(kind: str, features: Tensor, window: dict[str, Any], **attributes: Any) -> Value:
    """Cells that pad a flat map pool it with a depth of 1. Runtimes are much faster without that axis."""
    is_flat = features.shape is not None and len(features.shape) == 5 and features.shape[2] == 1
    if is_flat and window["kernel_shape"][0] == 1 and "pads" in window:
        pads = window["pads"]
        window = {name: values[1:] for name, values in window.items()} | {"pads": pads[1:3] + pads[4:]}
        result = op("Unsqueeze", op(kind, op("Squeeze", features, (2,)), **window, **attributes), (2,))
        result.shape = (*(features.shape or ())[:3], None, None)
        return result
    return op(kind, features, **window, **attributes)


@translates("MaxPool3DWithArgmax")
def _padded_max_pool(
    features: Tensor, *, ksize: Any, strides: Any, pads: Any, dilation: Any, ceil_mode: bool
) -> tuple[Value]:
    features, window = _window(features, 3, ksize, strides, "pad", _on_both_sides(pads, 3), dilation)
    return (_pool("MaxPool", features, window, ceil_mode=ceil_mode),)


@translates("MaxPool3D")
def _max_pool_3d(
    features: Tensor, *, kernel_size: Any, strides: Any, pad_mode: str, pad_list: Any, ceil_mode: int
) -> Value:
    return _pool("MaxPool", *_window(features, 3, kernel_size, strides, pad_mode, pad_list), ceil_mode=ceil_mode)


@translates("AvgPool3D")
def _average_pool_3d(
    features: Tensor,
    *,
    kernel_size: Any,
    strides: Any,
    pad_mode: str,
    pad: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int,
) -> Value:
    features, window = _window(features, 3, kernel_size, strides, pad_mode, pad)
    return _average(features, window, ceil_mode, count_include_pad, divisor_override)


def _mint_average_pool(
    count: int, x: Tensor, kernel: Any, strides: Any, pads: Any, ceil: bool, with_pads: bool, divisor: int | None = None
) -> Value:
    x, window = _window(x, count, kernel, strides or kernel, "pad", _on_both_sides(pads, count))
    return _average(x, window, ceil, with_pads, divisor)


for _count, _name in enumerate(("AvgPool1D", "AvgPool2D", "AvgPool3DExt"), 1):
    translates(_name)(partial(_mint_average_pool, _count))


def _average(features: Tensor, window: dict[str, Any], ceil: bool, with_pads: bool, divisor: int | None) -> Value:
    if divisor and ceil:
        raise Untranslatable("both divisor_override and ceil_mode")
    means = _pool("AveragePool", features, window, ceil_mode=ceil, count_include_pad=bool(with_pads or divisor))
    return means * (math.prod(window["kernel_shape"]) / divisor) if divisor else means


def _adaptive_pool(kind: str, axes: int, features: Tensor, wanted: Any) -> Tensor:
    """Pools one axis after the other, since windows may overlap and differ in size."""
    wanted, last_axes = per_axis(wanted, axes), list(range(-axes, 0))
    if set(wanted) == {1}:
        return op(f"Reduce{kind}", features, last_axes)
    for axis, length, count in zip(last_axes, sizes(features)[-axes:], wanted, strict=True):
        if count not in (-1, length):
            starts = [_quotient(length * place, count) for place in range(count)]
            ends = [_quotient(length * (place + 1) + (count - 1), count) for place in range(count)]
            windows = (slice_axis(features, axis, *bounds) for bounds in zip(starts, ends, strict=True))
            features = op("Concat", *(op(f"Reduce{kind}", window, (axis,)) for window in windows), axis=axis)
    return features


def _quotient(length: int | Value, count: int) -> int | Value:
    return length / count if isinstance(length, Value) else length // count


translates("AdaptiveAvgPool2D")(lambda features, *, output_size: _adaptive_pool("Mean", 2, features, output_size))
translates("AdaptiveAvgPool3D")(lambda features, *, output_size: _adaptive_pool("Mean", 3, features, output_size))
for _count, _name in enumerate(("AdaptiveAvgPool1D", "AdaptiveAvgPool2DExt", "AdaptiveAvgPool3DExt"), 1):
    translates(_name)(partial(_adaptive_pool, "Mean", _count))
    translates(f"AdaptiveMaxPool{_count}D")(lambda x, wanted, axes=_count: (_adaptive_pool("Max", axes, x, wanted),))


@translates("Im2Col")
def _patches(features: Tensor, *, ksizes: Any, strides: Any, dilations: Any, pads: Any) -> Tensor:
    """Returns (batch, channels, places in a window, windows)."""
    kernel, steps, gaps = (per_axis(given, 2) for given in (ksizes, strides, dilations))
    padded, parts = op("Pad", features, per_axis(pads, 2) * 2, None, (2, 3)), []
    for place in np.ndindex(*kernel):
        ends = [(at + 1 - width) * gap or END for at, width, gap in zip(place, kernel, gaps, strict=True)]
        part = op("Slice", padded, np.multiply(place, gaps), ends, (2, 3), steps)
        parts.append(reshape(part, (0, 0, 1, -1)))
    return op("Concat", *parts, axis=2)


@translates("Im2ColExt")
def _mint_patches(features: Tensor, kernel: Any, dilations: Any, pads: Any, strides: Any) -> Tensor:
    patches = _patches(features, ksizes=kernel, strides=strides, dilations=dilations, pads=pads)
    return reshape(patches, (0, -1, size(patches, 3)))
