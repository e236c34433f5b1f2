"""MindSpore's operators that pick, place and sort elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo_core.export.onnx.mindir import Type
from zoo_core.export.onnx.operators import compare, select, to_tuple, translates
from zoo_core.ops.onnx import (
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
    tensor,
    transpose,
)

END = np.iinfo(np.int64).max
_REDUCTIONS = ("none", "add", "mul", "none")  # by MindSpore's numbers for them

translates("GatherD")(lambda value, axis, places: op("GatherElements", value, places, axis=known(axis)[0]))
translates("GatherNd")(lambda value, places: op("GatherND", value, cast(places, INT64)))
translates("TensorScatterUpdate")(lambda value, places, new: op("ScatterND", value, cast(places, INT64), new))
translates("MaskedSelect")(lambda value, mask: op("Compress", value, reshape(op("Expand", mask, sizes(value)), (-1,))))
translates("NonZero")(lambda value: op("Transpose", op("NonZero", value, dtype=INT64)))


@translates("Gather")
def _gather(value: Tensor, places: Operand, axis: Any = 0, batch_axes: int = 0) -> Value:
    if batch_axes and batch_axes != known(axis)[0] % rank(value):
        raise Untranslatable("axes between batch_dims and its axis")
    if batch_axes:
        return op("GatherND", value, op("Unsqueeze", cast(places, INT64), (-1,)), batch_dims=batch_axes)
    return op("Gather", value, tensor(places), axis=known(axis)[0])


translates("IndexSelect SelectExtView")(lambda value, axis, places: _gather(value, places, axis))
translates("EmbeddingLookup")(lambda table, ids, offset: _gather(table, op("Sub", ids, offset)))


@translates("Embedding")
def _embedding(ids: Tensor, table: Tensor, padding: Any = None, largest_norm: float | None = None, *_: Any) -> Value:
    if largest_norm is not None:
        raise Untranslatable("max_norm")
    return _gather(table, ids)


@translates("Slice")
def _slice(value: Tensor, starts: Sequence[Operand], counts: Sequence[Operand]) -> Value:
    to_the_end, ends = compare("Less", integers(counts), 0), op("Add", integers(starts), integers(counts))
    return op("Slice", value, integers(starts), op("Where", to_the_end, np.array(END), ends, dtype=INT64))


@translates("SliceExt SliceExtView")
def slice_axis(value: Tensor, axis: int, start: Operand, end: Operand, step: Operand = 1) -> Value:
    return op("Slice", value, (start,), (end,), (axis,), (step,))


@translates("Narrow NarrowView")
def _narrow(value: Tensor, axis: int, start: Operand, count: Operand) -> Value:
    return slice_axis(value, axis, start, op("Add", cast(start, INT64), cast(count, INT64)))


@translates("StridedSlice")
def _strided_slice(value: Tensor, starts: Any, ends: Any, steps: Any, *masks: int) -> Tensor:
    """Each mask has a bit for each entry of the index: no start, no end, `...`, None, and a single place."""
    starts, ends = (bounds if isinstance(bounds, tuple) else to_tuple(bounds) for bounds in (starts, ends))
    flags = [[bool(mask >> place & 1) for mask in masks] for place in range(len(starts))]
    taken = sum(not (ellipsis or new) for _, _, ellipsis, new, _ in flags)
    cuts, dropped, added = [], [], []
    axis = result_axis = 0
    for start, end, step, (no_start, no_end, ellipsis, new, single) in zip(
        starts, ends, known(steps), flags, strict=True
    ):
        if ellipsis:
            axis, result_axis = axis + rank(value) - taken, result_axis + rank(value) - taken
        elif new:
            added.append(result_axis)
            result_axis += 1
        elif single:
            dropped.append((axis, start))
            axis += 1
        else:
            if not (no_start and no_end and step == 1):
                first, last = (0, END) if step > 0 else (-1, -END)
                cuts.append((first if no_start else start, last if no_end else end, axis, step))
            axis, result_axis = axis + 1, result_axis + 1
    if cuts:
        value = op("Slice", value, *zip(*cuts, strict=True))
    for axis, place in reversed(dropped):
        value = op("Gather", value, cast(place, INT64), axis=axis)
    return op("Unsqueeze", value, added) if added else value


@translates("ReverseV2")
def _reverse(value: Tensor, axes: Any) -> Value:
    count = len(known(axes))
    return op("Slice", value, [-1] * count, [-END] * count, known(axes), [-1] * count)


@translates("Roll")
def _roll(value: Tensor, shifts: Any, axes: Any) -> Tensor:
    for shift, axis in zip(known(shifts), known(axes), strict=True):
        cut = op("Mod", np.array(-shift), cast(size(value, axis), INT64))
        shape = value.shape
        value = op("Concat", slice_axis(value, axis, cut, END), slice_axis(value, axis, 0, cut), axis=axis)
        value.shape = shape
    return value


@translates("ReverseSequence")
def _reverse_within(value: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int) -> Tensor:
    """ONNX's operator wants those two axes first."""
    order = [seq_dim, batch_dim, *(axis for axis in range(rank(value)) if axis not in (seq_dim, batch_dim))]
    result = op("ReverseSequence", transpose(value, order), cast(lengths, INT64), time_axis=0, batch_axis=1)
    return transpose(result, np.argsort(order).tolist())


@translates("Diagonal DiagonalView")
def _diagonal(value: Tensor, offset: int, rows: int, columns: int) -> Value:
    rows, columns = rows % rank(value), columns % rank(value)
    starts = max(-offset, 0), max(offset, 0)
    room = (op("Sub", cast(size(value, axis), INT64), n) for axis, n in zip((rows, columns), starts, strict=True))
    width = cast(size(value, columns), INT64)
    places = op("Range", 0, op("Min", *room), 1) * op("Add", width, 1) + (op("Mul", width, starts[0]) + starts[1])
    others = [axis for axis in range(rank(value)) if axis not in (rows, columns)]
    flat = reshape(transpose(value, [*others, rows, columns]), (*(size(value, axis) for axis in others), -1))
    return op("Gather", flat, places, axis=-1)


@translates("MatrixBandPart")
def _band(value: Tensor, below: Any, above: Any) -> Tensor:
    below, above = known((below, above))
    value = op("Trilu", value, np.array(-below), upper=True) if below >= 0 else value
    return op("Trilu", value, np.array(above), upper=False) if above >= 0 else value


@translates("Scatter ScatterValue")
def _scatter(value: Tensor, axis: int, places: Tensor, new: Operand, reduction: int = 0) -> Value:
    shape = op("Shape", places, dtype=INT64)
    if (new := cast(new, value.dtype)).shape == ():
        new = op("Expand", new, shape)
    new = op("Slice", new, shape * 0, shape)  # it may be larger than the places
    return op("ScatterElements", value, places, new, axis=axis, reduction=_REDUCTIONS[reduction])


translates("ScatterAddExt")(lambda value, axis, places, new: _scatter(value, axis, places, new, 1))
translates("TensorScatterElements")(lambda value, places, new, axis, how: _scatter(value, axis, places, new, how))


@translates("TensorScatterAdd")
def _add_at(value: Tensor, places: Tensor, new: Tensor) -> Value:
    return op("ScatterND", value, cast(places, INT64), new, reduction="add")


@translates("ScatterNd")
def _sums_at(places: Tensor, new: Tensor, shape: Any) -> Value:
    return _add_at(op("Expand", np.zeros((), new.dtype), integers(shape)), places, new)


@translates("UnsortedSegmentSum")
def _segment_sums(values: Tensor, segments: Tensor, count: Operand) -> Value:
    """What has a negative segment goes into a further one, which is cut off."""
    count = cast(count, INT64)
    places = select(compare("Less", segments, 0), count, segments, out=Type(INT64, None))
    shape = (op("Add", count, 1), *sizes(values)[rank(segments) :])
    return slice_axis(_sums_at(op("Unsqueeze", places, (-1,)), values, shape), 0, 0, count)


@translates("TopK TopkExt")
def _top(value: Tensor, count: Operand, axis: int = -1, largest: bool = True, *_: Any) -> tuple[Value, ...]:
    return ops("TopK", [value.dtype, INT64], value, (count,), axis=axis, largest=largest)


@translates("SortExt")
def _sort(value: Tensor, axis: int, descending: bool, *_: Any) -> tuple[Value, ...]:
    return _top(value, size(value, axis), axis, descending)


translates("Sort")(lambda value, *, axis, descending: _sort(value, axis, descending))
translates("ArgSort")(lambda *inputs: _sort(*inputs)[1])


@translates("Median")
def _median(value: Tensor, *, axis: int, keep_dims: bool, global_median: bool, ignore_nan: bool) -> tuple[Value, ...]:
    """Takes the lower of two middle values."""
    if global_median or ignore_nan:
        raise Untranslatable("global_median or ignore_nan")
    middle = op("Sub", cast(size(value, axis), INT64), 1) / 2
    return tuple(
        op("Gather", each, (middle,) if keep_dims else middle, axis=axis) for each in _sort(value, axis, False)
    )


@translates("SearchSorted")
def _places_among(edges: Tensor, values: Tensor, sorter: Tensor | None, _: Any, right: bool) -> Value:
    """Counts the edges before each value, for which their order does not matter."""
    edges = op("Unsqueeze", edges, (-2,)) if rank(edges) > 1 else edges
    before = compare("LessOrEqual" if right else "Less", edges, op("Unsqueeze", values, (-1,)))
    return op("ReduceSum", cast(before, INT64), (-1,), keepdims=False)
