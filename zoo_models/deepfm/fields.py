"""DeepFM's kernel. Shapes: B rows, F fields, E the width of an embedding."""

from collections.abc import Sequence
from typing import ClassVar

from mindspore import Tensor, ops

from zoo_core import kernels

Shape = Sequence[int]
Tensors = tuple[Tensor, ...]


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


mix_fields = Fields.define("mix_fields", _shapes, _gradient, "NE #BF BF OI O")
"""A dense layer over each row's joined vectors times their values, and the sum of their products in pairs.

`vectors`, (B F, E), must be the rows `ids`, (B, F), of one table. The values get no gradient.
"""
_back = Fields.define("mix_fields_back", lambda vectors, ids, values, weight, *_: (vectors, weight, weight[:1]))
