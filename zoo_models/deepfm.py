"""DeepFM. Shapes: B rows, F fields, E the width of an embedding."""

from functools import partial
from itertools import pairwise
from typing import Annotated, Any

import mindspore
import numpy as np
from annotated_types import Ge, Lt
from mindspore import Tensor, float16, float32, nn, ops

from zoo_core import Dropout, Model
from zoo_models.layers import Dense, Embedding, Relu, mul, normal, reshape

_START = 0.01


class DeepFm(Model):
    """DeepFM: a factorisation machine and a tower of dense layers over the same embeddings."""

    vocab_size: Annotated[int, Ge(1)] = 184_965
    """Rows of the two tables. Unset, as many as the training data needs, unless that comes already encoded."""
    embedding: Annotated[int, Ge(1)] = 80
    """Width of each feature's vector."""
    tower: tuple[Annotated[int, Ge(1)], ...] = (1024, 512, 256, 128)
    """Widths of the hidden dense layers."""
    dropout: Annotated[float, Ge(0), Lt(1)] = 0.0
    """Before each dense layer."""
    half_tower: bool | None = None
    """Run the tower in float16. Unset, it does on GPU and Ascend; on a CPU that is slower."""

    def build(self, **shapes: Any) -> nn.Cell:
        return DeepFmNetwork(self, shapes["fields"])


class DeepFmNetwork(nn.Cell):
    def __init__(self, sizes: DeepFm, fields: int) -> None:
        super().__init__()
        start = partial(normal, deviation=_START)
        self.linear = Embedding(sizes.vocab_size, 1, start, sparse=True)
        self.embeddings = Embedding(sizes.vocab_size, sizes.embedding, start, sparse=True)
        layers = []
        for inputs, outputs in pairwise((fields * sizes.embedding, *sizes.tower, 1)):
            layers += [Dropout(sizes.dropout), Dense(inputs, outputs, start), Relu()]
        self.tower = nn.SequentialCell(layers[:-1])  # no ReLU at the end: the tower must be able to subtract
        on_accelerator = mindspore.get_context("device_target") != "CPU"
        self.tower_type = float16 if (on_accelerator if sizes.half_tower is None else sizes.half_tower) else float32
        self.outer, self.ones = ops.MatMul(), Tensor(np.ones((1, sizes.embedding), np.float32))

    def construct(self, ids: Tensor, values: Tensor) -> Tensor:
        """(B, F) and (B, F) -> one logit a row."""
        rows, fields = ids.shape
        ids, values = reshape(ids, (-1,)), reshape(values, (-1, 1))
        first_order = reshape(mul(self.linear(ids), values), (rows, fields)).sum(1)
        # The outer product stands in for broadcasting, which is slow on a CPU.
        vectors = mul(self.embeddings(ids), self.outer(values, self.ones))  # (B F, E)
        total, joined = reshape(vectors, (rows, fields, -1)).sum(1), reshape(vectors, (rows, -1))
        second_order = (mul(total, total).sum(1) - mul(joined, joined).sum(1)) * 0.5
        deep = ops.cast(self.tower(ops.cast(joined, self.tower_type)), float32)
        return first_order + second_order + reshape(deep, (-1,))
