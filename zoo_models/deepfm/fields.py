"""DeepFM's kernel. Shapes: B rows, F fields, E the width of an embedding."""

from collections.abc import Sequence
from functools import cache
from typing import ClassVar

import numpy as np
from mindspore import Tensor, int32, ops

from zoo_core import kernels
from zoo_models.nn.layers import linear, mul, reshape

Shape = Sequence[int]
Tensors = tuple[Tensor, ...]
_outer = ops.MatMul()


class Fields(kernels.Group):
    """DeepFM's first dense layer and its second-order term."""

    name: ClassVar[str] = "fields"
    sources: ClassVar[tuple[str, ...]] = ("fields.c",)


def _shapes(vectors: Shape, ids: Shape, values: Shape, weight: Shape, bias: Shape) -> tuple[Shape, Shape]:
    if weight[1] != ids[1] * vectors[1]:
        raise ValueError(f"This network takes {weight[1] // vectors[1]} fields, not {ids[1]}.")
    return (ids[0], weight[0]), ids[:1]


def _gradient(
    vectors: Tensor, ids: Tensor, values: Tensor, weight: Tensor, bias: Tensor, out: Tensors, dout: Tensors
) -> Tensors:
    found = _back(vectors, ids, values, weight, dout[0], dout[1])
    return found[0], ops.zeros_like(ids), ops.zeros_like(values), found[1], found[2]


_mix = Fields.define("mix_fields", _shapes, _gradient, "NE #BF BF OI O")
_back = Fields.define("mix_fields_back", lambda vectors, ids, values, weight, *_: (vectors, weight, weight[:1]))


@ops.constexpr
@cache
def _ones(width: int) -> Tensor:
    return Tensor(np.ones((1, width), np.float32))


def times_values(vectors: Tensor, values: Tensor) -> Tensor:
    """Multiplies each of the vectors, (B F, E), by its value. An outer product is faster than broadcasting on a CPU."""
    return mul(vectors, _outer(reshape(values, (-1, 1)), _ones(vectors.shape[1])))


def joined_and_paired(vectors: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Returns what `mix_fields` does, but with the dense layer's input, (B, F E), in place of its output."""
    (rows, fields), vectors = values.shape, times_values(vectors, values)
    total, joined = reshape(vectors, (rows, fields, -1)).sum(1), reshape(vectors, (rows, -1))
    return joined, (mul(total, total).sum(1) - mul(joined, joined).sum(1)) * 0.5


def _fallback(vectors: Tensor, ids: Tensor, values: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    joined, pairs = joined_and_paired(vectors, values)
    return linear(joined, weight, bias), pairs


@kernels.operation("fields", fallback=_fallback)
def mix_fields(vectors: Tensor, ids: Tensor, values: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Returns a dense layer over each row's joined vectors times their values, and the sum of their products in pairs.

    `vectors`, (B F, E), must be the rows `ids`, (B, F), of one table. The values get no gradient.
    """
    return _mix(vectors, ops.cast(ids, int32), values, weight, bias)
