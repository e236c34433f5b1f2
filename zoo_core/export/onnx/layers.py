"""MindSpore's layers as ONNX nodes: activations, norms, convolutions, pooling, padding and the LSTM."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from zoo_core.export.onnx.operators import OPERATORS, product, translates
from zoo_core.ops.onnx import (
    BOOL,
    FLOAT32,
    INT64,
    Operand,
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


def exact_gelu(x: Tensor) -> Value:
    """Builds GELU in the form that runtimes recognise."""
    return op("Mul", x, op("Erf", op("Div", x, math.sqrt(2))) + 1) * 0.5


def tanh_gelu(x: Tensor) -> Value:
    return op("Gelu", x, approximate="tanh")


translates("ReLU InplaceReLU")(partial(op, "Relu"))
translates("Mish MishExt")(partial(op, "Mish"))
translates("SeLU SeLUExt")(partial(op, "Selu"))
translates("HSwish")(partial(op, "HardSwish"))
for _kind in ("Sigmoid", "Softplus", "Softsign"):
    translates(_kind)(partial(op, _kind))

OPERATORS |= {
    "ReLU6": lambda value: op("Clip", value, 0, 6),
    "GeLU": tanh_gelu,
    "GeluExt": lambda value, approximate=0: tanh_gelu(value) if approximate else exact_gelu(value),
    "FastGeLU": lambda value: op("Sigmoid", op("Mul", value, 1.702)) * value,
    "SiLU": lambda value: op("Mul", value, op("Sigmoid", value)),
    "HSigmoid": lambda value: op("HardSigmoid", value, alpha=1 / 6, beta=0.5),
    "Elu": lambda value, alpha: op("Elu", value, alpha=float(alpha)),
    "EluExt": lambda value, alpha: op("Elu", value, alpha=float(alpha)),
    "CeLU": lambda value, alpha: op("Celu", value, alpha=float(alpha)),
    "LeakyReLUExt": lambda value, slope: op("LeakyRelu", value, alpha=float(slope)),
    "PReLU": lambda value, slopes: op("PRelu", value, _by_channel(slopes, value)),
    "Softmax": lambda value, axis: op("Softmax", value, axis=known(axis)[0]),
    "LogSoftmax": lambda value, axis: op("LogSoftmax", value, axis=known(axis)[0]),
}


def _by_channel(values: Tensor, features: Tensor) -> Tensor:
    return reshape(values, (-1, *[1] * (rank(features) - 2)))


@translates("BiasAdd")
def _add_bias(value: Tensor, bias: Tensor, layout: int = 0) -> Value:
    return op("Add", value, bias if layout == 1 else _by_channel(bias, value))


@translates("Dense")
def _dense(value: Tensor, weight: Tensor, bias: Tensor | None = None) -> Value:
    result = product(value, weight, transpose_second=True)
    return result if bias is None else result + bias


@translates("LayerNorm")
def _layer_norm(value: Tensor, weight: Tensor, bias: Tensor, axis: int, weight_axis: int, eps: float) -> tuple[Value]:
    if axis % rank(value) == weight_axis % rank(value):
        return (op("LayerNormalization", value, weight, bias, axis=axis, epsilon=eps),)
    ones = op("Expand", np.ones((), value.dtype), sizes(value)[axis:])
    return (op("LayerNormalization", value, ones, axis=axis, epsilon=eps) * weight + bias,)


@translates("LayerNormExt")
def _layer_norm_over(value: Tensor, shape: Sequence[int], weight: Tensor, bias: Tensor, eps: float) -> tuple[Value]:
    return _layer_norm(value, weight, bias, -len(shape), -len(shape), eps)


@translates("BatchNorm")
def _batch_norm(
    features: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, training: bool, eps: float, *_: Any
) -> tuple[Value]:
    if training:
        raise Untranslatable("the statistics of its batch")
    return (op("BatchNormalization", features, weight, bias, mean, variance, epsilon=eps),)


@translates("GroupNorm")
def _group_norm(features: Tensor, groups: int, weight: Tensor, bias: Tensor, eps: float) -> tuple[Value]:
    ones = np.ones(groups, features.dtype)
    normal = op("InstanceNormalization", reshape(features, (0, groups, -1)), ones, 0 * ones, epsilon=eps)
    restored = reshape(normal, op("Shape", features, dtype=INT64))
    return (op("Mul", restored, _by_channel(weight, features)) + _by_channel(bias, features),)


@translates("LRN")
def _response_norm(features: Tensor, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Value:
    width = 2 * depth_radius + 1
    return op("LRN", features, size=width, bias=float(bias), alpha=float(alpha * width), beta=float(beta))


def _last(values: Any, count: int) -> list[int]:
    """Operators give a window's sizes as one number, for each axis of the map, or for the batch and channels too."""
    return list((known(values) * count)[-count:])


def _starts_then_ends(pairs: Sequence[Any]) -> list[Any]:
    return [*pairs[::2], *pairs[1::2]]


def _window(
    features: Tensor, count: int, kernel: Any, strides: Any, mode: int | str, pads: Any = 0, dilations: Any = 1
) -> tuple[Tensor, dict[str, Any]]:
    """ONNX's input and attributes for a window that slides over the last `count` axes."""
    kernel, strides, dilations = (_last(given, count) for given in (kernel, strides, dilations))
    window = {"kernel_shape": kernel, "strides": strides} | ({"dilations": dilations} if max(dilations) > 1 else {})
    mode = _PAD_MODES[mode] if isinstance(mode, int) else mode.lower()
    if mode != "same":
        return features, window | {"pads": _starts_then_ends(_last(0 if mode == "valid" else pads, 2 * count))}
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


@translates("Conv2DTranspose Conv2DBackpropInput")
def _convolve_transposed(
    features: Tensor,
    weight: Tensor,
    shape: Sequence[Operand],
    *,
    kernel_size: Any,
    stride: Any,
    dilation: Any,
    pad_mode: str,
    pad: Any,
    group: int,
) -> Value:
    """Computes the whole result, pads it where the stride leaves a gap at its end, and cuts it to `shape`."""
    kernel, strides, dilations = (_last(given, 2) for given in (kernel_size, stride, dilation))
    whole = op(
        "ConvTranspose", features, weight, group=group, strides=strides, dilations=dilations, kernel_shape=kernel
    )
    starts = _last(pad, 4)[::2]
    if pad_mode.lower() == "same":
        starts = [max((k - 1) * d + 1 - s, 0) // 2 for k, s, d in zip(kernel, strides, dilations, strict=True)]
    filled = op("Pad", whole, [0] * 6 + strides)
    return op("Slice", filled, starts, op("Add", integers(shape[2:]), integers(starts)), (2, 3))


@translates("MaxPool")
def _max_pool(features: Tensor, *, kernel_size: Any, strides: Any, pad_mode: str) -> Value:
    features, window = _window(features, 2, kernel_size, strides, pad_mode)
    return op("MaxPool", features, **window)


@translates("AvgPool")
def _average_pool(features: Tensor, kernel: Any, strides: Any, mode: int, layout: int) -> Value:
    features, window = _window(features, 2, kernel, strides, mode)
    return op("AveragePool", features, **window)


def _pool_3d(kind: str, features: Tensor, window: dict[str, Any], **attributes: Any) -> Value:
    """Cells that pad a flat map pool it with a depth of 1. Runtimes are much faster without that axis."""
    flat = features.shape is not None and features.shape[2] == 1 and window["kernel_shape"][0] == 1 and "pads" in window
    if flat:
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
    features, window = _window(features, 3, ksize, strides, "pad", tuple(np.repeat(_last(pads, 3), 2)), dilation)
    return (_pool_3d("MaxPool", features, window, ceil_mode=ceil_mode),)


@translates("MaxPool3D")
def _max_pool_3d(
    features: Tensor, *, kernel_size: Any, strides: Any, pad_mode: str, pad_list: Any, ceil_mode: int
) -> Value:
    return _pool_3d("MaxPool", *_window(features, 3, kernel_size, strides, pad_mode, pad_list), ceil_mode=ceil_mode)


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
    if divisor_override:
        raise Untranslatable("divisor_override")
    features, window = _window(features, 3, kernel_size, strides, pad_mode, pad)
    return _pool_3d("AveragePool", features, window, ceil_mode=ceil_mode, count_include_pad=count_include_pad)


def _adaptive_pool(kind: str, features: Tensor, wanted: Any) -> Tensor:
    """Pools one axis after the other, since windows may overlap and differ in size."""
    wanted = _last(wanted, 2)
    if wanted == [1, 1]:
        return op(f"Reduce{kind}", features, (-2, -1))
    for axis, length, count in zip((-2, -1), known(sizes(features)[-2:]), wanted, strict=True):
        if count not in (-1, length):
            cuts = [(place * length // count, math.ceil((place + 1) * length / count)) for place in range(count)]
            parts = [op(f"Reduce{kind}", op("Slice", features, (a,), (b,), (axis,)), (axis,)) for a, b in cuts]
            features = op("Concat", *parts, axis=axis)
    return features


translates("AdaptiveAvgPool2D")(lambda features, *, output_size: _adaptive_pool("Mean", features, output_size))
translates("AdaptiveAvgPool2DExt")(partial(_adaptive_pool, "Mean"))
translates("AdaptiveMaxPool2D")(lambda features, wanted: (_adaptive_pool("Max", features, wanted),))


@translates("ResizeNearestNeighborV2")
def _nearest(features: Tensor, wanted: Any, corners: bool = False, centres: bool = False, scales: Any = None) -> Tensor:
    """Gathers the pixels that MindSpore takes. ONNX's Resize divides where it multiplies, and so rounds to others."""
    result, zero, one = features, np.array(0, FLOAT32), np.array(1, FLOAT32)
    for place, axis in enumerate(range(2, rank(features))):
        length = cast(size(features, axis), FLOAT32)
        count: Tensor
        if wanted is None:
            scale = np.array(scales[place], FLOAT32)
            count = op("Floor", op("Mul", length, scale))
            times = op("Div", count, length)  # once or twice the size counts as exactly that
            is_exact = op("Or", *(op("Equal", times, whole, dtype=BOOL) for whole in (1, 2)))
            step = op("Where", is_exact, op("Reciprocal", times), np.array(one / scale), dtype=FLOAT32)
        else:
            count = cast(op("Gather", integers(wanted), np.array(place)), FLOAT32)
            ends = float(corners)
            step = op("Div", op("Sub", length, ends), op("Max", op("Sub", count, ends), one))
        sources = (op("Range", zero, count, one) + 0.5 * centres) * step + 0.5 * corners
        result = op("Gather", result, cast(op("Min", op("Floor", sources), op("Sub", length, one)), INT64), axis=axis)
    return result


@translates("ResizeBilinearV2")
def _linear(features: Tensor, wanted: Any, corners: bool = False, centres: bool = False, scales: Any = None) -> Value:
    target = (np.array(scales, FLOAT32),) if wanted is None else (None, integers(wanted))
    coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    axes = list(range(2, rank(features)))
    return op("Resize", features, None, *target, axes=axes, mode="linear", coordinate_transformation_mode=coordinates)


# On a CPU, the first version of this operator ignores `centres`.
translates("ResizeNearestNeighbor")(lambda features, wanted, corners=False, *_: _nearest(features, wanted, corners))
translates("UpsampleNearest1D UpsampleNearest2D UpsampleNearest3D")(
    lambda features, wanted, scales=None: _nearest(features, wanted, scales=scales)
)
translates("UpsampleLinear1D UpsampleBilinear2D UpsampleTrilinear3D")(
    lambda features, wanted, scales=None, corners=False: _linear(features, wanted, corners, centres=True, scales=scales)
)


translates("Pad")(lambda value, *, paddings: op("Pad", value, _starts_then_ends(known(np.array(paddings)))))


@translates("MirrorPad")
def _mirror(value: Tensor, pads: Any, *, mode: str) -> Value:
    if mode != "REFLECT":
        raise Untranslatable(f"the mode {mode}")
    return op("Pad", value, _starts_then_ends(known(pads)), mode="reflect")


@translates("PadV3")
def _pad(value: Tensor, pads: Any, filling: Operand | None = None, *, mode: str, paddings_contiguous: bool) -> Value:
    """Translates PadV3, whose pairs begin with the last axis."""
    pads = known(pads)
    axes = [-1 - place for place in range(len(pads) // 2)]
    pads = _starts_then_ends(pads) if paddings_contiguous else pads
    filling = reshape(cast(filling, value.dtype), ()) if filling is not None and mode == "constant" else None
    result = op("Pad", value, pads, filling, axes, mode={"circular": "wrap"}.get(mode, mode))
    if value.shape is not None:  # MindSpore loses every size where one is free
        more = {axis % rank(value): pads[n] + pads[n + len(axes)] for n, axis in enumerate(axes)}
        result.shape = tuple(length and length + more.get(axis, 0) for axis, length in enumerate(value.shape))
    return result


translates("DepthToSpace")(lambda features, *, block_size: op("DepthToSpace", features, blocksize=block_size))
translates("SpaceToDepth")(lambda features, *, block_size: op("SpaceToDepth", features, blocksize=block_size))


@translates("LSTM")
def _lstm(
    steps: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weights: Tensor,
    *,
    input_size: int,
    hidden_size: int,
    num_layers: int,
    bidirectional: bool,
    has_bias: bool,
) -> tuple[Value, ...]:
    """`nn.LSTM` calls it for one layer and one direction at a time, with all their weights in one vector."""
    if num_layers > 1 or bidirectional:
        raise Untranslatable("several layers or directions")
    widths = [input_size, hidden_size, 1] if has_bias else [input_size, hidden_size]
    parts = ops(
        "Split", [steps.dtype] * len(widths), reshape(weights, (-1,)), [4 * hidden_size * width for width in widths]
    )
    # The gates stand as input, forget, candidate, output, and in ONNX as input, output, forget, candidate.
    gates = [op("Gather", reshape(part, (4, -1)), (0, 3, 1, 2)) for part in parts]
    matrices = [reshape(gate, (1, 4 * hidden_size, -1)) for gate in gates[:2]]
    bias = op("Pad", reshape(gates[2], (1, -1)), (0, 0, 0, 4 * hidden_size)) if has_bias else None
    outputs, *state = ops(
        "LSTM", [steps.dtype] * 3, steps, *matrices, bias, None, hidden, cell, hidden_size=hidden_size
    )
    return op("Squeeze", outputs, (1,)), *state
