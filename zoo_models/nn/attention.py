"""Attention over packed rows, in which several examples stand side by side and must not see each other.

Shapes: R rows, Q queries and K keys in a row, H heads, G heads of keys, D the width of a head.
"""

from collections.abc import Callable
from typing import TypeAlias

from mindspore import Tensor, float32, int32, nn, ops

from zoo_core import Dropout, kernels
from zoo_models.nn.layers import Dense, add, gather, mul, reshape, transpose, truncated_normal
from zoo_models.nn.slots import attend_to_slots

KeysValues = tuple[Tensor, Tensor]
"""Each is (R, K, G, D)."""
Mask: TypeAlias = Tensor
"""Who sees whom. For stock operators, what is added to the scores, (R, H, Q, K). For the fused kernel, the sequence id
and the order of each query and key, (R, Q + K, 2). In a CachedDecoder, each hypothesis's list of slots, (N, K), and the
cache then stands in for the keys and values."""

_HIDDEN = -1e9  # BERT's -10000 would let a token with a very large score be seen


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


def causal_mask(owners: Tensor, positions: Tensor, heads: int, keys: tuple[Tensor, Tensor] | None = None) -> Mask:
    """Returns the mask with which a token sees those of its own example up to its own position.

    `keys` has the owners and the positions of the keys, if those are not the tokens themselves.
    """
    key_owners, key_positions = (owners, positions) if keys is None else keys
    if kernels.fused("attention"):
        side = ops.stack((ops.cast(owners, int32), ops.cast(positions, int32)), 2)
        if keys is None:
            return ops.concat((side, side), 1)
        return ops.concat((side, ops.stack((ops.cast(key_owners, int32), ops.cast(key_positions, int32)), 2)), 1)
    seen = ops.logical_and(
        ops.equal(owners[:, :, None], key_owners[:, None, :]), positions[:, :, None] >= key_positions[:, None, :]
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


def lists_slots(mask: Mask | None) -> bool:
    return mask is not None and mask.ndim == 2


def rows_of(mask: Mask | None, rows: int | None) -> int:
    """Returns the number of rows that the tokens stand in. `rows` counts only without a mask."""
    if mask is not None:
        return 1 if lists_slots(mask) else mask.shape[0]
    if rows is None:
        raise ValueError("Attention without a mask needs the number of `rows`.")
    return rows


class Attention(nn.Cell):
    """Multi-head attention with its four dense layers, `query`, `key`, `value` and `output`.

    With `reach`, learned vectors for relative positions are added to the keys and values, as in NEZHA. `head_norm`
    makes `query_norm` and `key_norm` from the width of a head. `LayerSizes` describes the other options.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        dropout: float,
        reach: int = 0,
        dense: Callable[[int, int], Dense] = Dense,
        *,
        query_dense: Callable[[int, int], Dense] | None = None,
        output_dense: Callable[[int, int], Dense] | None = None,
        key_heads: int | None = None,
        head_width: int | None = None,
        head_norm: Callable[[int], nn.Cell] | None = None,
        scale: float | None = None,
    ) -> None:
        super().__init__()
        self.heads, self.key_heads, self.reach = heads, key_heads or heads, reach
        if heads % self.key_heads or (width % heads and not head_width):
            raise ValueError(
                f"{heads} heads must divide the width, {width}, and share {self.key_heads} of keys evenly."
            )
        self.head_width, self.scale = head_width or width // heads, scale
        self.key_head_of = tuple(head * self.key_heads // heads for head in range(heads))
        self.query = (query_dense or dense)(width, heads * self.head_width)
        self.key, self.value = (dense(width, self.key_heads * self.head_width) for _ in range(2))
        self.output = (output_dense or dense)(heads * self.head_width, width)
        self.query_norm, self.key_norm = (head_norm(self.head_width) if head_norm else None for _ in range(2))
        if reach:
            self.relative = truncated_normal((2 * reach + 1, self.head_width))
        self.factor = Tensor(scale or self.head_width**-0.5, float32)
        self.match, self.mix = ops.BatchMatMul(transpose_b=True), ops.BatchMatMul()
        self.softmax, self.dropout = ops.Softmax(), Dropout(dropout)

    def construct(
        self,
        asking: Tensor,
        context: KeysValues,
        mask: Mask | None,
        offsets: Tensor | None = None,
        scored: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """(R Q, width) -> the output, (R Q, width), and if `scored` the scores, (R, H, Q, K), of which only those
        within an example mean anything. Without a mask, a query sees every key of its row.
        """
        rows = context[0].shape[0] if mask is None else rows_of(mask, None)
        return self.attend(self.queries(asking, rows), context, mask, offsets, scored)

    def attend(
        self,
        queries: Tensor,
        context: KeysValues,
        mask: Mask | None,
        offsets: Tensor | None = None,
        scored: bool = False,
        bias: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Attend from queries that are already projected, (R, Q, H, D), for a layer that changes them first.

        `bias` is added to the scores before the softmax, as by `kernels.attend`.
        """
        scores = None
        if mask is not None and mask.ndim == 4:
            mixed, scores = self._step_by_step(queries, context, mask, offsets, bias)
        elif offsets is not None:
            raise ValueError("Learned offsets need a mask that was made with `stock`.")
        elif lists_slots(mask):
            mixed = attend_to_slots(queries, context, mask, bias, self.scale or self.head_width**-0.5)
        else:
            dropout = kernels.dropout_mask(self.dropout)
            mixed = kernels.attend(queries, context[0], context[1], mask, dropout, bias, self.scale)
            if scored:
                scores = kernels.attention_scores(queries, context[0], mask, self.scale)
        return self.output(reshape(mixed, (-1, self.heads * self.head_width))), scores

    def _step_by_step(
        self, queries: Tensor, context: KeysValues, mask: Mask, offsets: Tensor | None, bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Attends on stock operators, whose weights learned offsets need, and whose products a quantiser replaces."""
        scaled = mul(queries, self.factor)
        scores = self.match(_swap(scaled), self._for_each_head(context[0]))
        if offsets is not None:
            by_distance = ops.matmul(scaled, self.relative.T)  # (R, Q, H, distances)
            scores = add(scores, _swap(ops.matmul(by_distance, offsets.swapaxes(2, 3))))
        weights = self.dropout(self.softmax(add(scores, mask if bias is None else add(mask, bias))))
        mixed = _swap(self.mix(weights, self._for_each_head(context[1])))  # (R, Q, H, D)
        if self.reach:
            mixed = add(mixed, ops.matmul(ops.matmul(_swap(weights), offsets), self.relative))
        return mixed, scores

    def _for_each_head(self, values: Tensor) -> Tensor:
        """(R, K, G, D) -> (R, H, K, D)."""
        if self.key_heads == self.heads:
            return _swap(values)
        return gather(_swap(values), kernels.constant(self.key_head_of, "int32"), 1)

    def queries(self, asking: Tensor, rows: int) -> Tensor:
        """Project hidden states, (R Q, width), to the queries that `attend` takes."""
        return self.by_head(self._normed(self.query_norm, self.query(asking)), rows)

    def keys_values(self, context: Tensor, rows: int) -> KeysValues:
        """Project hidden states, (R K, width), to the keys and values that `construct` takes as `context`."""
        shape = rows, -1, self.key_heads, self.head_width
        return reshape(self._normed(self.key_norm, self.key(context)), shape), reshape(self.value(context), shape)

    def by_head(self, values: Tensor, rows: int) -> Tensor:
        """Reshape (R W, width) to (R, W, heads, width of a head)."""
        return reshape(values, (rows, -1, self.heads, self.head_width))

    def _normed(self, norm: nn.Cell | None, values: Tensor) -> Tensor:
        return values if norm is None else norm(reshape(values, (-1, self.head_width)))


def _swap(values: Tensor) -> Tensor:
    """Exchanges the axes of heads and of tokens."""
    return transpose(values, (0, 2, 1, 3))
