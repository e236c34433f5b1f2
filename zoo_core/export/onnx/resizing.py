"""MindSpore's operators that resize, sample, pad and rearrange maps."""

from functools import partial
from typing import Any

import numpy as np

from zoo_core.export.onnx.indexing import END, slice_axis
from zoo_core.export.onnx.operators import to_tuple, translates
from zoo_core.export.onnx.windows import per_axis, starts_then_ends
from zoo_core.ops.onnx import (
    BOOL,
    FLOAT32,
    INT64,
    Operand,
    Tensor,
    Value,
    cast,
    integers,
    known,
    op,
    rank,
    reshape,
    size,
    sizes,
    transpose,
)

_CORNERS, _CENTRES = 1, 2  # the numbers of ResizeLinear1D for its modes
_NEIGHBOURS, _CUBIC_STEPS = np.array([[-1], [0], [1], [2]], FLOAT32), 1024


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
    return _interpolated(features, wanted, corners, centres, scales, mode="linear")


@translates("ResizeBicubic")
def _cubic(features: Tensor, wanted: Any, corners: bool, centres: bool) -> Tensor:
    """Sums four gathers along each axis. MindSpore rounds each position to 1/1024, which ONNX's Resize cannot do."""
    result = features
    for axis in (2, 3):
        length = cast(size(features, axis), FLOAT32)
        count = cast(op("Gather", integers(wanted), np.array(axis - 2)), FLOAT32)
        ends = cast(op("Greater", count, 1, dtype=BOOL), FLOAT32) if corners else 0
        step = op("Sub", length, ends) / op("Sub", count, ends)
        sources = (op("Range", 0, count, 1) + 0.5 * centres) * step - 0.5 * centres
        places = op("Floor", sources) + _NEIGHBOURS
        offsets = cast(op("Round", (sources - op("Floor", sources)) * _CUBIC_STEPS), INT64)
        weights = op("Gather", _cubic_weights(-0.5 if centres else -0.75), offsets, axis=1)
        inside = op("Min", op("Max", places, 0), op("Sub", length, 1))
        if centres:  # a neighbour outside the map then counts for nothing
            weights = weights * cast(op("Equal", inside, places, dtype=BOOL), FLOAT32)
            weights = weights / op("ReduceSum", weights, (0,))
        weights = op("Unsqueeze", weights, (2,)) if axis == 2 else weights
        taken = op("Gather", result, cast(inside, INT64), axis=axis) * cast(weights, features.dtype)
        result = op("ReduceSum", taken, (axis,), keepdims=False)
    return result


def _cubic_weights(a: float) -> np.ndarray:
    """Returns Keys' kernel for each neighbour and each offset."""
    x = np.abs(np.linspace(0, 1, _CUBIC_STEPS + 1) - _NEIGHBOURS)
    return np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a).astype(
        FLOAT32
    )


def _interpolated(features: Tensor, wanted: Any, corners: bool, centres: bool, scales: Any, *, mode: str) -> Value:
    target = (np.array(scales, FLOAT32),) if wanted is None else (None, integers(wanted))
    coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    axes = list(range(2, rank(features)))
    return op("Resize", features, None, *target, axes=axes, mode=mode, coordinate_transformation_mode=coordinates)


# On a CPU, the first version of this operator ignores `centres`.
translates("ResizeNearestNeighbor")(lambda features, wanted, corners=False, *_: _nearest(features, wanted, corners))
translates("UpsampleNearest1D UpsampleNearest2D UpsampleNearest3D")(
    lambda features, wanted, scales=None: _nearest(features, wanted, scales=scales)
)
translates("UpsampleLinear1D UpsampleBilinear2D UpsampleTrilinear3D")(
    lambda features, wanted, scales=None, corners=False: _linear(features, wanted, corners, centres=True, scales=scales)
)
translates("UpsampleBicubic2D")(
    lambda features, wanted, scales, corners: _interpolated(features, wanted, corners, True, scales, mode="cubic")
)
translates("ResizeLinear1D")(lambda x, wanted, mode: _linear(x, wanted, mode == _CORNERS, mode == _CENTRES))


@translates("GridSampler2D")
def _sample(features: Tensor, grid: Tensor, mode: int, outside: int, corners: bool) -> Value:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return op("GridSample", features, grid, mode=modes[mode], padding_mode=paddings[outside], align_corners=corners)


@translates("AffineGrid")
def _grid(matrices: Tensor, shape: Any, *, align_corners: bool) -> Value:
    return op("AffineGrid", matrices, integers(shape), align_corners=align_corners)


translates("Pad")(lambda value, *, paddings: op("Pad", value, starts_then_ends(known(np.array(paddings)))))


@translates("MirrorPad")
def _mirror(value: Tensor, pads: Any, *, mode: str) -> Tensor:
    pads = known(pads)
    if mode == "REFLECT":
        return op("Pad", value, starts_then_ends(pads), mode="reflect")
    for axis, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True)):
        if before or after:  # this mode repeats the edge, and ONNX has none that does
            mirrored = slice_axis(value, axis, -1, -END, -1)
            start = slice_axis(mirrored, axis, -before or END, END)
            value = op("Concat", start, value, slice_axis(mirrored, axis, 0, after), axis=axis)
    return value


def _pad_from_the_end(mode: str, value: Tensor, pairs: Any, filling: Operand | None = None) -> Value:
    """The pairs begin with the last axis."""
    pairs = _numbers(pairs)
    axes = [-1 - place for place in range(len(pairs) // 2)]
    filling = reshape(cast(filling, value.dtype), ()) if filling is not None and mode == "constant" else None
    result = op("Pad", value, starts_then_ends(pairs), filling, axes, mode=mode)
    if value.shape is not None:  # MindSpore loses every size where one is free
        shape = list(value.shape)
        for axis, before, after in zip(axes, pairs[::2], pairs[1::2], strict=True):
            is_free = shape[axis] is None or isinstance(before, Value) or isinstance(after, Value)
            shape[axis] = None if is_free else shape[axis] + before + after
        result.shape = tuple(shape)
    return result


def _numbers(values: Any) -> tuple[Any, ...]:
    if isinstance(values, Value):
        return to_tuple(values)
    return values if isinstance(values, tuple) else known(values)


@translates("PadV3")
def _pad(value: Tensor, pads: Any, filling: Operand | None = None, *, mode: str, paddings_contiguous: bool) -> Value:
    pads = _numbers(pads)
    if not paddings_contiguous:
        pads = tuple(each for start in range(len(pads) // 2) for each in pads[start :: len(pads) // 2])
    return _pad_from_the_end({"circular": "wrap"}.get(mode, mode), value, pads, filling)


translates("ConstantPadND")(partial(_pad_from_the_end, "constant"))
translates("ReflectionPad1D ReflectionPad2D ReflectionPad3D")(partial(_pad_from_the_end, "reflect"))
translates("ReplicationPad1D ReplicationPad2D ReplicationPad3D")(partial(_pad_from_the_end, "edge"))
translates("DepthToSpace")(lambda features, *, block_size: op("DepthToSpace", features, blocksize=block_size))
translates("SpaceToDepth")(lambda features, *, block_size: op("SpaceToDepth", features, blocksize=block_size))
translates("PixelShuffle")(lambda features, factor: op("DepthToSpace", features, blocksize=factor, mode="CRD"))


@translates("ChannelShuffle")
def _shuffle(features: Tensor, *, group: int) -> Value:
    (channels,) = known(size(features, 1))
    return op("Gather", features, np.arange(channels).reshape(group, -1).T.ravel(), axis=1)


@translates("SpaceToBatchND")
def _to_batch(features: Tensor, *, block_shape: Any, paddings: Any) -> Value:
    count = len(paddings)
    blocks, axes = per_axis(block_shape, count), list(range(-count, 0))
    padded = op("Pad", features, starts_then_ends(known(paddings)), None, axes)
    result = op("Concat", *(op("Slice", padded, at, [END] * count, axes, blocks) for at in np.ndindex(*blocks)), axis=0)
    if features.shape is not None:  # MindSpore loses the rank where any size is free
        result.shape = (None, *features.shape[1:-count], *[None] * count)
    return result


@translates("BatchToSpaceND")
def _from_batch(features: Tensor, *, block_shape: Any, crops: Any) -> Value:
    count, shape = len(crops), sizes(features)
    blocks, kept = per_axis(block_shape, count), len(shape) - count
    apart = reshape(features, (*blocks, -1, *shape[1:]))
    order = [*range(count, count + kept), *(axis for n in range(count) for axis in (count + kept + n, n))]
    lengths = (length * block for length, block in zip(shape[kept:], blocks, strict=True))
    joined = reshape(transpose(apart, order), (-1, *shape[1:kept], *lengths))
    starts, ends = [before for before, _ in crops], [-after or END for _, after in crops]
    return op("Slice", joined, starts, ends, list(range(-count, 0)))
