"""Attention over packed rows, in which several examples stand side by side and must not see each other.

Shapes: R rows, Q queries and K keys in a row, H heads, D the width of a head.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from mindspore import Tensor, float32, int32, nn, ops

from zoo_core import Dropout, kernels
from zoo_models.nn.layers import Dense, add, gather, mul, reshape, transpose, truncated_normal

KeysValues = tuple[Tensor, Tensor]
"""Each is (R, K, H, D)."""
Mask: TypeAlias = Tensor
"""Who sees whom. For stock operators, what is added to the scores, (R, H, Q, K). For the fused kernel, the sequence id
and the order of each query and key, (R, Q + K, 2)."""

_HIDDEN = -10000.0  # as published; its exponential is exactly 0 in float32


def same_example(query_sequences: Tensor, key_sequences: Tensor, heads: int) -> Tensor:
    """(R, Q) and (R, K) numbers of examples -> (R, H, Q, K), 1 where both tokens belong to the same one."""
    same = ops.cast(ops.equal(query_sequences[:, None, :, None], key_sequences[:, None, None, :]), float32)
    return ops.tile(same, (1, heads, 1, 1))  # once, so that no layer has to broadcast


def packed_mask(query_owners: Tensor, key_owners: Tensor, heads: int, stock: bool = False) -> Mask:
    """Returns the mask with which a token sees only those of its own example.

    The owners are sequence ids, which count from 1. What padding, with the id 0, gets is undefined.
    `stock` keeps the layers that get this mask off the fused kernel.
    """
    if stock or not kernels.fused("attention"):
        return (1 - same_example(query_owners, key_owners, heads)) * _HIDDEN
    ids = ops.concat((ops.cast(query_owners, int32), ops.cast(key_owners, int32)), 1)
    return ops.stack((ids, ops.zeros_like(ids)), 2)


def causal_mask(owners: Tensor, positions: Tensor, heads: int) -> Mask:
    """Returns the mask with which a token sees those of its own example up to its own position."""
    if kernels.fused("attention"):
        side = ops.stack((ops.cast(owners, int32), ops.cast(positions, int32)), 2)
        return ops.concat((side, side), 1)
    seen = ops.logical_and(
        ops.equal(owners[:, :, None], owners[:, None, :]), positions[:, :, None] >= positions[:, None, :]
    )
    return ops.tile(((1 - ops.cast(seen, float32)) * _HIDDEN)[:, None], (1, heads, 1, 1))


def local_mask(sequences: Tensor, positions: Tensor, heads: int, reach: int, stock: bool = False) -> Mask:
    """Returns the mask with which a token sees those of its own sequence that are at most `reach` positions away.

    `sequences` holds the sequence ids. `stock` is as for `packed_mask`.
    """
    if not stock and kernels.fused("attention"):
        sequences, positions = ops.cast(sequences, int32), ops.cast(positions, int32)
        queries = ops.stack((sequences, positions + reach, positions - reach), 2)
        return ops.concat((queries, ops.stack((sequences, positions, positions), 2)), 1)
    near = ops.abs(ops.cast(positions[:, :, None] - positions[:, None, :], float32)) <= reach
    seen = ops.logical_and(ops.equal(sequences[:, :, None], sequences[:, None, :]), near)
    return ops.tile(((1 - ops.cast(seen, float32)) * _HIDDEN)[:, None], (1, heads, 1, 1))


def attention_cost(hidden: int) -> int | None:
    """Returns what `Packer.fit` takes as `hidden`. The kernel keeps to each example, so wide rows are free."""
    return None if kernels.fused("attention") else hidden


def relative_offsets(query_positions: Tensor, key_positions: Tensor, reach: int) -> Tensor:
    """(R, Q) and (R, K) -> one-hot (R, Q, K, 2 reach + 1) of each key's clipped distance from each query."""
    distance = ops.clamp(key_positions[:, None, :] - query_positions[:, :, None], -reach, reach)
    return ops.one_hot(distance + reach, 2 * reach + 1, Tensor(1, float32), Tensor(0, float32))


class Rotary(nn.Cell):
    """Rotary positions: each value in a head's first half turns with its partner in the second half."""

    def __init__(self, heads: int, head_width: int, positions: int, base: float) -> None:
        super().__init__()
        rates = 1 / np.float32(base) ** (np.arange(0, head_width, 2, dtype=np.float32) / head_width)
        angles = np.arange(positions, dtype=np.float32)[:, None] * rates
        self.cosines = Tensor(np.concatenate([np.cos(angles), np.cos(angles)], axis=1))
        self.sines = Tensor(np.concatenate([-np.sin(angles), np.sin(angles)], axis=1))
        self.heads, self.halves = heads, ops.Split(3, 2)

    def angles(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """(R, W) -> what `construct` takes. Every layer can use the same, and none has to broadcast."""
        by_head = ops.stack((positions,) * self.heads, 2)
        return gather(self.cosines, by_head, 0), gather(self.sines, by_head, 0)

    def construct(self, values: Tensor, angles: tuple[Tensor, Tensor]) -> Tensor:
        """Turns queries or keys, (R, W, H, D)."""
        first, second = self.halves(values)
        return add(mul(values, angles[0]), mul(ops.concat((second, first), 3), angles[1]))


class Attention(nn.Cell):
    """Multi-head attention with its four dense layers, `query`, `key`, `value` and `output`.

    With `reach`, learned vectors for relative positions are added to the keys and values, as in NEZHA.
    """

    def __init__(
        self, width: int, heads: int, dropout: float, reach: int = 0, dense: Callable[[int, int], Dense] = Dense
    ) -> None:
        super().__init__()
        self.heads, self.head_width, self.reach = heads, width // heads, reach
        self.query, self.key, self.value, self.output = (dense(width, width) for _ in range(4))
        if reach:
            self.relative = truncated_normal((2 * reach + 1, self.head_width))
        self.scale = Tensor(self.head_width**-0.5, float32)
        self.match, self.mix = ops.BatchMatMul(transpose_b=True), ops.BatchMatMul()
        self.softmax, self.dropout = ops.Softmax(), Dropout(dropout)

    def construct(
        self, asking: Tensor, context: KeysValues, mask: Mask, offsets: Tensor | None = None, scored: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """(R Q, width) -> the output, (R Q, width), and if `scored` the scores, (R, H, Q, K), of which only those
        within an example mean anything.
        """
        return self.attend(self.by_head(self.query(asking), mask.shape[0]), context, mask, offsets, scored)

    def attend(
        self, queries: Tensor, context: KeysValues, mask: Mask, offsets: Tensor | None = None, scored: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """Attend from queries that are already projected, (R, Q, H, D), for a layer that changes them first."""
        scores = None
        if mask.ndim == 3:
            assert offsets is None, "relative positions need a stock mask"
            mixed = kernels.attend(queries, context[0], context[1], mask, kernels.dropout_mask(self.dropout))
            if scored:
                scores = kernels.attention_scores(queries, context[0], mask)
        else:
            scores = self._scores(queries, context[0], offsets)
            weights = self.dropout(self.softmax(add(scores, mask)))
            mixed = _swap(self.mix(weights, _swap(context[1])))  # (R, Q, H, D)
            if self.reach:
                mixed = add(mixed, ops.matmul(ops.matmul(_swap(weights), offsets), self.relative))
        return self.output(reshape(mixed, (-1, self.heads * self.head_width))), scores

    def _scores(self, queries: Tensor, keys: Tensor, offsets: Tensor | None) -> Tensor:
        queries = mul(queries, self.scale)
        scores = self.match(_swap(queries), _swap(keys))
        if offsets is None:
            return scores
        by_distance = ops.matmul(queries, self.relative.T)  # (R, Q, H, distances)
        return add(scores, _swap(ops.matmul(by_distance, offsets.swapaxes(2, 3))))

    def keys_values(self, context: Tensor, rows: int) -> KeysValues:
        """Project hidden states, (R K, width), to the keys and values that `construct` takes as `context`."""
        return self.by_head(self.key(context), rows), self.by_head(self.value(context), rows)

    def by_head(self, values: Tensor, rows: int) -> Tensor:
        """Reshape (R W, width) to (R, W, heads, width of a head)."""
        return reshape(values, (rows, -1, self.heads, self.head_width))


def _swap(values: Tensor) -> Tensor:
    """Exchanges the axes of heads and of tokens."""
    return transpose(values, (0, 2, 1, 3))
