"""Attention over packed rows, in which several examples stand side by side and must not see each other.

Shapes: R rows, Q queries and K keys in a row, H heads, D the width of a head.
"""

from collections.abc import Callable

from mindspore import Tensor, float32, nn, ops

from zoo_core import Dropout
from zoo_models.layers import Dense, add, mul, reshape, transpose, truncated_normal

KeysValues = tuple[Tensor, Tensor]
"""Each is (R, H, K, D)."""

_HIDDEN = -10000.0  # as published; its exponential is exactly 0 in float32


def same_example(query_owners: Tensor, key_owners: Tensor, heads: int) -> Tensor:
    """(R, Q) and (R, K) numbers of examples -> (R, H, Q, K), 1 where both tokens belong to the same one."""
    same = ops.cast(ops.equal(query_owners[:, None, :, None], key_owners[:, None, None, :]), float32)
    return ops.tile(same, (1, heads, 1, 1))  # once, so that no layer has to broadcast


def mask_bias(query_owners: Tensor, key_owners: Tensor, heads: int) -> Tensor:
    """What is added to attention scores, (R, H, Q, K), so that a token sees only those of its own example."""
    return (1 - same_example(query_owners, key_owners, heads)) * _HIDDEN


def causal_bias(owners: Tensor, positions: Tensor, heads: int) -> Tensor:
    """A token sees those of its own example whose position is at most its own."""
    seen = ops.logical_and(
        ops.equal(owners[:, :, None], owners[:, None, :]), positions[:, :, None] >= positions[:, None, :]
    )
    return ops.tile(((1 - ops.cast(seen, float32)) * _HIDDEN)[:, None], (1, heads, 1, 1))


def relative_offsets(query_positions: Tensor, key_positions: Tensor, reach: int) -> Tensor:
    """(R, Q) and (R, K) -> one-hot (R, Q, K, 2 reach + 1) of each key's clipped distance from each query."""
    distance = ops.clamp(key_positions[:, None, :] - query_positions[:, :, None], -reach, reach)
    return ops.one_hot(distance + reach, 2 * reach + 1, Tensor(1, float32), Tensor(0, float32))


class Attention(nn.Cell):
    """With `reach`, learned vectors for relative positions are added to the keys and values, as in NEZHA."""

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

    def construct(self, asking: Tensor, context: Tensor, bias: Tensor, offsets: Tensor | None) -> tuple[Tensor, Tensor]:
        """(R Q, width) and (R K, width) -> the output, (R Q, width), and the unmasked scores, (R, H, Q, K)."""
        return self.attend(asking, self.keys_values(context, bias.shape[0]), bias, offsets)

    def keys_values(self, context: Tensor, rows: int) -> KeysValues:
        return self.by_head(self.key(context), rows), self.by_head(self.value(context), rows)

    def attend(
        self, asking: Tensor, context: KeysValues, bias: Tensor, offsets: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        query = self.by_head(mul(self.query(asking), self.scale), bias.shape[0])  # (R, H, Q, D)
        scores = self.match(query, context[0])
        if self.reach:
            by_distance = ops.matmul(_swap(query), self.relative.T)  # (R, Q, H, distances)
            scores = add(scores, _swap(ops.matmul(by_distance, offsets.swapaxes(2, 3))))  # type: ignore[union-attr]
        weights = self.dropout(self.softmax(add(scores, bias)))
        mixed = _swap(self.mix(weights, context[1]))  # (R, Q, H, D)
        if self.reach:
            mixed = add(mixed, ops.matmul(ops.matmul(_swap(weights), offsets), self.relative))
        return self.output(reshape(mixed, (-1, self.heads * self.head_width))), scores

    def by_head(self, values: Tensor, rows: int) -> Tensor:
        return _swap(reshape(values, (rows, -1, self.heads, self.head_width)))


def _swap(values: Tensor) -> Tensor:
    """Exchanges the axes of heads and of tokens."""
    return transpose(values, (0, 2, 1, 3))
