"""MindSpore's operators that fill, reshape, join and split tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo_core.export.onnx.mindir import Type
from zoo_core.export.onnx.operators import axes_of, compare, select, translates
from zoo_core.ops.onnx import (
    FLOAT32,
    INT64,
    Operand,
    Tensor,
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
    swap,
    tensor,
    transpose,
)

_XY = 1


def _filled(shape: Any, filling: Operand, *_: Any, out: Type) -> Value:
    return op("Expand", cast(filling, out.dtype), integers((shape,) if isinstance(shape, int) else shape))


translates("FillV2 FillScalar FillTensor")(_filled)
translates("Fill")(lambda _, shape, filling, *, out: _filled(shape, filling, out=out))
translates("FullLike")(lambda like, filling, *_, out: _filled(op("Shape", like, dtype=INT64), filling, out=out))
translates("NewFull")(lambda _, shape, filling, *__, out: _filled(shape, filling, out=out))
translates("NewZeros")(lambda _, shape, *__, out: _filled(shape, 0, out=out))
translates("NewOnes")(lambda _, shape, *__, out: _filled(shape, 1, out=out))
translates("Zeros")(lambda shape, *_, out: _filled(shape, 0, out=out))
translates("Ones")(lambda shape, *_, out: _filled(shape, 1, out=out))
translates("ZerosLike ZerosLikeExt")(lambda like, *_, out: _filled(op("Shape", like, dtype=INT64), 0, out=out))
translates("OnesLike OnesLikeExt")(lambda like, *_, out: _filled(op("Shape", like, dtype=INT64), 1, out=out))
translates("Eye")(lambda rows, columns, *_: op("EyeLike", _filled((rows, columns), 0, out=Type(FLOAT32, None))))
translates("TensorToScalar")(lambda value: value if value.shape == () else reshape(value, ()))
translates("Split")(lambda value, axis, count: ops("Split", [value.dtype] * count, value, axis=axis, num_outputs=count))
translates("Shape")(sizes)
translates("Rank")(rank)
translates("TensorShape DynamicShape")(lambda value: op("Shape", value, dtype=INT64))
translates("Size")(lambda value: op("Size", value, dtype=INT64))
translates("Reshape View")(reshape)
translates("Transpose TransposeView")(lambda value, order: transpose(value, known(order)))
translates("TransposeExtView")(swap)
translates("TExt")(lambda value: swap(value, 0, -1))
translates("ViewAs")(lambda value, like: reshape(value, op("Shape", like, dtype=INT64)))
translates("ExpandAs")(lambda value, like: op("Expand", value, op("Shape", like, dtype=INT64)))
translates("ExpandDims ExpandDimsView")(lambda value, axis: op("Unsqueeze", value, known(axis)))
translates("Flatten")(lambda value: op("Flatten", value))
translates("Triu")(lambda value, diagonal=0: op("Trilu", value, cast(diagonal, INT64), upper=True))
translates("TrilExt")(lambda value, diagonal=0: op("Trilu", value, cast(diagonal, INT64), upper=False))
translates("Tril")(lambda value, *, diagonal: op("Trilu", value, cast(diagonal, INT64), upper=False))


@translates("Range Arange")
def _range(start: Operand, end: Operand, step: Operand, *_: Any, out: Type) -> Value:
    return op("Range", *(cast(each, out.dtype) for each in (start, end, step)))


@translates("OneHot OneHotExt")
def _one_hot(places: Tensor, depth: Operand, on: Operand, off: Operand, axis: int = -1, *, out: Type) -> Value:
    steps = _range(0, depth, 1, out=Type(places.dtype, None))
    later_axes = 0 if axis == -1 else rank(places) - axis
    hit = compare("Equal", op("Unsqueeze", places, (axis,)), reshape(steps, (-1, *[1] * later_axes)))
    return select(hit, on, off, out=out)


@translates("Squeeze")
def _squeeze(value: Tensor, axes: Any = ()) -> Tensor:
    ones = axes_of(axes) or [axis for axis in range(rank(value)) if size(value, axis) == 1]
    if not ones:
        return value
    result = op("Squeeze", value, tuple(ones))
    if value.shape is not None:  # MindSpore loses the rank where any size is free
        result.shape = tuple(
            length for axis, length in enumerate(value.shape) if not {axis, axis - rank(value)} & set(ones)
        )
    return result


@translates("FlattenExt")
def _flatten(value: Tensor, first: int = 0, last: int = -1) -> Tensor:
    return reshape(value, (*sizes(value)[:first], -1, *sizes(value)[last % rank(value) + 1 :]))


@translates("BroadcastTo BroadcastToView DynamicBroadcastTo")
def _broadcast(value: Tensor, shape: Any) -> Value:
    return op("Expand", value, op("Abs", integers(shape)))  # -1 keeps a size, as 1 does in ONNX


@translates("Tile Repeat")
def _tile(value: Tensor, times: tuple[Operand, ...]) -> Value:
    missing = len(times) - rank(value)
    return op("Tile", op("Unsqueeze", value, [*range(missing)]) if missing > 0 else value, (*[1] * -missing, *times))


@translates("Concat")
def _concat(values: Sequence[Tensor], axis: int = 0, *, out: Type) -> Value:
    return op("Concat", *(cast(value, out.dtype) for value in values), axis=axis)


@translates("StackExt")
def _stack(values: Sequence[Operand], axis: int) -> Value:
    return op("Concat", *(op("Unsqueeze", tensor(value), (axis,)) for value in values), axis=axis)


translates("Stack")(lambda values, *, axis: _stack(values, axis))


@translates("UnstackExtView")
def _unstack(value: Tensor, axis: int, *, out: Sequence[Type]) -> tuple[Value, ...]:
    return tuple(op("Gather", value, np.array(place), axis=axis) for place in range(len(out)))


translates("Unstack")(lambda value, *, axis, out: _unstack(value, axis, out=out))


@translates("RepeatInterleaveInt")
def _repeat_each(value: Tensor, times: Operand, axis: int | None = None, *_: Any) -> Value:
    value, axis = (reshape(value, (-1,)), 0) if axis is None else (value, axis)
    times = cast(times, INT64)
    return op("Gather", value, op("Range", 0, op("Mul", times, size(value, axis)), 1) / times, axis=axis)


@translates("LinSpace LinSpaceExt")
def _evenly(start: Operand, end: Operand, count: Operand, *_: Any, out: Type) -> Value:
    start, end, count = (cast(each, out.dtype) for each in (start, end, count))
    return op("Range", 0, count, 1) * (op("Sub", end, start) / op("Max", op("Sub", count, 1), 1)) + start


@translates("Meshgrid")
def _grids(vectors: Sequence[Tensor], indexing: int) -> tuple[Value, ...]:
    axes = list(range(len(vectors)))
    if indexing == _XY:
        axes[:2] = axes[:2][::-1]
    shape = [size(vectors[axis], 0) for axis in axes]
    lined_up = (
        reshape(vector, (-1, *[1] * (len(axes) - 1 - axis))) for vector, axis in zip(vectors, axes, strict=True)
    )
    return tuple(op("Expand", vector, shape) for vector in lined_up)


@translates("SplitTensor SplitWithSize SplitTensorView SplitWithSizeView Chunk ChunkView")
def _split_by_size(value: Tensor, _: Any, axis: int, *, out: Sequence[Type]) -> tuple[Value, ...]:
    parts = [size(Value(part.dtype, part.shape), axis) for part in out]
    return ops("Split", [value.dtype] * len(out), value, known(tuple(parts)), axis=axis)
