"""The cell that makes a vector of each word from its spelling. Shapes: U words of C characters."""

import math
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import numpy as np
from mindspore import Tensor, int32, nn, ops

from zoo_core import kernels
from zoo_models.elmo.spelling import CHARACTERS
from zoo_models.nn.layers import (
    Dense,
    Embedding,
    add,
    filled,
    gather,
    linear,
    mul,
    normal,
    reshape,
    sub,
    transpose,
    uniform,
)


class Spelling(kernels.Group):
    """ELMo's convolutions over characters, with their maximum."""

    name: ClassVar[str] = "spelling"
    sources: ClassVar[tuple[str, ...]] = ("characters.c",)


def _gradient(responses: Tensor, words: Tensor, out: Sequence[Tensor], dout: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return _back(responses, words, out[1], dout[0]), ops.zeros_like(words)


# (window, characters, filters) and (U, C) -> the largest sum over each word's windows, (U, filters), and its place.
_largest = Spelling.define(
    "largest_response",
    lambda parts, words: ((words[0], parts[2]),) * 2,
    _gradient,
    "KVF #UC",
    predicts="largest_response_alone",
)
_back = Spelling.define("largest_response_back", lambda parts, *_: parts)
_by_rows, _largest_of_rows = ops.MatMul(transpose_b=True), ops.ArgMaxWithValue(1)


def _suits(characters: Tensor, table: Tensor, weight: Tensor, windows: Tensor) -> bool:
    return ops.isconstant(characters.shape) and kernels.is_float32(table)


def _fallback(characters: Tensor, table: Tensor, weight: Tensor, windows: Tensor) -> Tensor:
    words, positions = characters.shape[0], characters.shape[1] - windows.shape[1] + 1
    inputs = gather(table, reshape(gather(characters, windows[:positions], 1), (-1,)), 0)
    responses = _by_rows(weight, reshape(inputs, (words * positions, -1)))
    return reshape(_largest_of_rows(reshape(responses, (-1, positions)))[1], (-1, words)).T


@kernels.operation("spelling", fallback=_fallback, suits=_suits)
def largest_responses(characters: Tensor, table: Tensor, weight: Tensor, windows: Tensor) -> Tensor:
    """Returns each filter's largest response over each word's windows of K characters: (U, C) -> (U, filters).

    `table` has each character's vector, `weight` is (filters, K vectors), and `windows`, (C or more, K), has the places
    in each window.
    """
    # There are far fewer characters than windows, so each one's part is worked out once.
    size, width = windows.shape[1], table.shape[1]
    by_place = reshape(transpose(reshape(weight, (-1, size, width)), (1, 0, 2)), (-1, width))
    parts = reshape(linear(table, by_place), (table.shape[0], size, -1))
    return _largest(transpose(parts, (1, 0, 2)), ops.cast(characters, int32))[0]


def fan_in_normal(shape: tuple[int, ...]) -> Tensor:
    return normal(shape, 1 / math.sqrt(shape[1]))


class Highway(nn.Cell):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.transform = Dense(width, width, fan_in_normal), Dense(width, width, fan_in_normal)
        self.gate.bias = filled(width, -2)

    def construct(self, values: Tensor) -> Tensor:
        return add(values, mul(ops.sigmoid(self.gate(values)), sub(ops.relu(self.transform(values)), values)))


class Convolution(nn.Cell):
    """An unpadded convolution as one matrix product, and the maximum over the positions."""

    def __init__(self, width: int, embedding: int, filters: int, slots: int) -> None:
        super().__init__()
        self.dense = Dense(width * embedding, filters, partial(uniform, bound=0.05))
        self.windows = Tensor(np.arange(slots)[:, None] + np.arange(width))

    def construct(self, characters: Tensor, table: Tensor) -> Tensor:
        return ops.bias_add(largest_responses(characters, table, self.dense.weight, self.windows), self.dense.bias)


class CharacterEncoder(nn.Cell):
    """(U, C) -> (U, projection)."""

    def __init__(
        self,
        embedding: int,
        filters: Sequence[tuple[int, int]],
        activation: str,
        highways: int,
        projection: int,
        slots: int,
    ) -> None:
        super().__init__()
        width = sum(count for _, count in filters)
        self.characters = Embedding(CHARACTERS, embedding, partial(uniform, bound=1.0))
        self.convolutions = nn.CellList([Convolution(size, embedding, count, slots) for size, count in filters])
        self.activation = nn.ReLU() if activation == "relu" else nn.Tanh()
        self.activation.keeps_stock_cells = True  # the values are few
        self.highways = nn.CellList([Highway(width) for _ in range(highways)])
        self.project = Dense(width, projection, fan_in_normal) if width != projection else None

    def construct(self, characters: Tensor) -> Tensor:
        found: tuple[Tensor, ...] = ()
        for convolution in self.convolutions:
            found += (convolution(characters, self.characters.weight),)
        vectors = self.activation(ops.concat(found, 1))
        for highway in self.highways:
            vectors = highway(vectors)
        return vectors if self.project is None else self.project(vectors)
