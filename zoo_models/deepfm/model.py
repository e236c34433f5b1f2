"""DeepFM. Shapes: B rows, F fields, E the width of an embedding, C outputs."""

from functools import partial
from itertools import pairwise
from typing import Annotated, Any

from annotated_types import Ge, Lt
from mindspore import Tensor, float16, float32, nn, ops

from zoo_core import Dropout, Model, kernels
from zoo_models.deepfm.fields import joined_and_paired, mix_fields, times_values
from zoo_models.nn.layers import Dense, Embedding, Relu, mul, normal, reshape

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
    """Train the tower in float16. Unset, it does on GPU and Ascend; on a CPU that is slower."""

    def build(self, **shapes: Any) -> nn.Cell:
        """Builds a network for rows of so many `fields`. It gives one number a row, or several `outputs`."""
        outputs = shapes.get("outputs", 1)
        return (DeepFmNetwork if outputs == 1 else ManyOutputs)(self, shapes["fields"], outputs)


class DeepFmNetwork(nn.Cell):
    def __init__(self, sizes: DeepFm, fields: int, outputs: int = 1) -> None:
        super().__init__()
        start = partial(normal, deviation=_START)
        self.linear = Embedding(sizes.vocab_size, outputs, start, sparse=True)
        self.embeddings = Embedding(sizes.vocab_size, sizes.embedding, start, sparse=True)
        layers = []
        for before, after in pairwise((fields * sizes.embedding, *sizes.tower, outputs)):
            layers += [Dropout(sizes.dropout), Dense(before, after, start), Relu()]
        self.tower = nn.CellList(layers[:-1])  # no ReLU at the end: the tower must be able to subtract
        half = not kernels.on_cpu() if sizes.half_tower is None else sizes.half_tower
        self.tower_type = float16 if half else float32

    def construct(self, ids: Tensor, values: Tensor) -> Tensor:
        """(B, F) and (B, F) -> one logit a row."""
        values = ops.stop_gradient(values)
        first_order = mul(reshape(self.linear(ids), ids.shape), values).sum(1)
        vectors, dropout, first = self.embeddings(ids), self.tower[0], self.tower[1]
        tower_type = self.tower_type if self.training else float32  # so that an export scores as the run does
        if tower_type == float32 and not (self.training and dropout.p > 0):
            hidden, second_order = mix_fields(vectors, ids, values, first.weight, first.bias)
        else:
            joined, second_order = joined_and_paired(vectors, values)
            hidden = first(dropout(ops.cast(joined, tower_type)))
        for number in range(2, len(self.tower)):
            hidden = self.tower[number](hidden)
        return first_order + second_order + reshape(ops.cast(hidden, float32), (-1,))


class ManyOutputs(DeepFmNetwork):
    """A softmax would cancel one shared second-order term, so each output weighs that term's E parts in its own way."""

    def __init__(self, sizes: DeepFm, fields: int, outputs: int) -> None:
        super().__init__(sizes, fields, outputs)
        self.pairs = Dense(sizes.embedding, outputs, partial(normal, deviation=1.0), bias=False)

    def construct(self, ids: Tensor, values: Tensor) -> Tensor:
        """(B, F) and (B, F) -> (B, C)."""
        rows, fields = ids.shape
        values = ops.stop_gradient(values)
        first_order = reshape(times_values(self.linear(ids), values), (rows, fields, -1)).sum(1)
        vectors = reshape(times_values(self.embeddings(ids), values), (rows, fields, -1))
        total = vectors.sum(1)
        second_order = self.pairs((mul(total, total) - mul(vectors, vectors).sum(1)) * 0.5)
        hidden = ops.cast(reshape(vectors, (rows, -1)), self.tower_type if self.training else float32)
        for layer in self.tower:
            hidden = layer(hidden)
        return first_order + second_order + ops.cast(hidden, float32)
