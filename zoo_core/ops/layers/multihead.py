"""nn.MultiheadAttention and the Transformer layers, put together from the operations for dense layers and attention."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from mindspore import Tensor, bool_, float32, int32, nn, ops, uint8

from zoo_core.base.console import warn
from zoo_core.ops import onnx
from zoo_core.ops.converted import Converted
from zoo_core.ops.layers.activation import activate
from zoo_core.ops.layers.attention import attend, attention_scores
from zoo_core.ops.layers.dense import dense
from zoo_core.ops.layers.dropout import _PRIME, DropoutMask, KeyedPerCall, _layer_numbers, apply_mask, dropout_mask
from zoo_core.ops.layers.residual import add_dropped
from zoo_core.ops.layers.softmax import softmax
from zoo_core.ops.operation import operation
from zoo_core.ops.operators import Shape, Tensors, constant

_add, _reshape, _transpose, _expand, _gather = ops.Add(), ops.Reshape(), ops.Transpose(), ops.ExpandDims(), ops.Gather()
_in_three, _join_tokens, _join_keys = ops.Split(0, 3), ops.Concat(1), ops.Concat(3)


class _Attention(Converted, KeyedPerCall):
    """It runs this code on any device, since the stock code's dropout cannot be replayed."""

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        is_stock = type(cell).__call__ is nn.MultiheadAttention.__call__
        return {"key": None, "q_is_k": False, "k_is_v": False} if is_stock else None

    @property
    def share(self) -> float:  # type: ignore[override]
        return self.dropout

    # The stock one notes which inputs are one tensor, and a graph that is compiled later would believe those notes.
    __call__ = nn.Cell.__call__

    def construct(  # type: ignore[override]
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
    ) -> Tensors:
        if not _are_usual(query, key, value, key_padding_mask, attn_mask):
            return self.stock_construct(
                query, key, value, key_padding_mask, need_weights, attn_mask, average_attn_weights
            )
        queries, keys, values = self._heads(query, key, value)
        bias = _bias_of(key_padding_mask, attn_mask, queries, keys)
        if self.bias_k is not None:
            keys, values, bias = _with_token(keys, values, bias, self.bias_k, self.bias_v)
        if self.add_zero_attn:
            zeros = constant((0.0,) * self.embed_dim)
            keys, values, bias = _with_token(keys, values, bias, zeros, zeros)
        dropout = self._fresh_mask()
        mixed = attend(queries, keys, values, None, dropout, bias)
        if query.ndim == 2:
            mixed = _reshape(mixed, (-1, self.embed_dim))
        elif self._swaps(mixed.shape[0]):
            mixed = _transpose(_reshape(mixed, (mixed.shape[0], -1, self.embed_dim)), (1, 0, 2))
        else:
            mixed = _reshape(
                mixed, (mixed.shape[0], -1, self.embed_dim) if self.batch_first else (-1, 1, self.embed_dim)
            )
        output = dense(mixed, self.out_proj.weight, self.out_proj.bias)
        if not need_weights:
            return (output,)
        # Most callers ask for the weights by default and ignore them, so the output does not go through them.
        scores = attention_scores(queries, keys, None)
        scores = scores if bias is None else _add(scores, ops.cast(bias, scores.dtype))
        weights = apply_mask(softmax(scores, -1, False), dropout)
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights.squeeze(0) if query.ndim == 2 else weights

    def _heads(self, query: Tensor, key: Tensor, value: Tensor) -> Tensors:
        """Returns the queries, the keys and the values, each as (rows, tokens, heads, depth)."""
        if self.in_proj_weight is None:
            weights = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        else:
            weights = _projections(self.in_proj_weight)
        biases = (None, None, None) if self.in_proj_bias is None else _projections(self.in_proj_bias)
        return (
            self._projected(query, weights[0], biases[0]),
            self._projected(key, weights[1], biases[1]),
            self._projected(value, weights[2], biases[2]),
        )

    def _projected(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        rows = 1 if x.ndim == 2 else x.shape[0 if self.batch_first else 1]
        x = _transpose(x, (1, 0, 2)) if self._swaps(rows) else x
        return _reshape(dense(x, weight, bias), (rows, -1, self.num_heads, self.head_dim))

    def _swaps(self, rows: int) -> bool:
        """Tells whether the rows must be moved to the front. A single row lies in the same way in both layouts."""
        return not (self.batch_first or (ops.isconstant(rows) and rows == 1))

    def _fresh_mask(self) -> DropoutMask:
        if not (self.training and self.dropout > 0):
            return dropout_mask(None)
        return self._next_key(), _layer_numbers(self.dropout, 0, 0)

    def _next_key(self) -> Tensor:
        return ops.randint(1, _PRIME, (2,)) if self.key is None else self.key.next_key()


def _are_usual(query: Tensor, key: Tensor, value: Tensor, padding: Tensor | None, mask: Tensor | None) -> bool:
    """The stock code has the messages for the rest."""
    if query.ndim not in (2, 3) or key.ndim != query.ndim or value.ndim != query.ndim:
        return False
    if padding is not None and not (padding.ndim == query.ndim - 1 and _is_mask(padding)):
        return False
    return mask is None or (mask.ndim in (2, 3) and (mask.dtype == uint8 or _is_mask(mask)))


def _is_mask(mask: Tensor) -> bool:
    return mask.dtype == bool_ or ops.is_floating_point(mask)


def _bias_of(padding: Tensor | None, mask: Tensor | None, queries: Tensor, keys: Tensor) -> Tensor | None:
    """Returns what the masks add to the scores, as (rows or 1, heads or 1, queries or 1, keys)."""
    if padding is not None:
        padding = _reshape(padding, (1 if padding.ndim == 1 else padding.shape[0], 1, 1, -1))
    if mask is None:
        return None if padding is None else _additive(padding)
    mask = ops.cast(mask, bool_) if mask.dtype == uint8 else mask
    if mask.ndim == 2:
        mask = _expand(_expand(mask, 0), 0)
    else:
        mask = _reshape(mask, (queries.shape[0], queries.shape[2], queries.shape[1], keys.shape[1]))
    if padding is None:
        return _additive(mask)
    if mask.dtype == bool_:
        return _add(_additive(mask), _additive(ops.cast(padding, bool_)))
    if padding.dtype == bool_:
        _warn_of_mixed_masks()
    return _add(ops.cast(mask, float32), ops.cast(padding, float32))


def _additive(mask: Tensor) -> Tensor:
    return _gather(constant((0.0, -math.inf)), ops.cast(mask, int32), 0) if mask.dtype == bool_ else mask


@ops.constexpr(reuse_result=False)
def _warn_of_mixed_masks() -> None:
    """The converted cell does the same, so that its weights mean what they do in plain MindSpore."""
    warn(
        "nn.MultiheadAttention got a float attn_mask and a bool key_padding_mask. MindSpore then adds 1 to the scores "
        "of the padding, and does not hide it. Make both masks bool, or both float."
    )


def _with_token(keys: Tensor, values: Tensor, bias: Tensor | None, key: Tensor, value: Tensor) -> tuple[Any, ...]:
    """Appends a token that every query sees."""
    shape, times = (1, 1, keys.shape[2], keys.shape[3]), (keys.shape[0], 1, 1, 1)
    return (
        _join_tokens((keys, ops.tile(_reshape(ops.cast(key, keys.dtype), shape), times))),
        _join_tokens((values, ops.tile(_reshape(ops.cast(value, values.dtype), shape), times))),
        None if bias is None else _join_keys((bias, ops.zeros_like(bias[:, :, :, :1]))),
    )


def _relu(values: Tensor) -> Tensor:
    return activate("relu", values, dropout_mask(None))


def _gelu(values: Tensor) -> Tensor:
    return activate("gelu", values, dropout_mask(None))


class _Layer(Converted):
    """Its cells are converted themselves. With kernels for the activation and the sums, it is one run of kernels."""

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        for stock, ours in ((ops.relu, _relu), (ops.gelu, _gelu)):
            if cell.activation is stock:
                return {"activation": ours}
        return None

    def _add_block(self, x: Tensor, norm: nn.Cell, block: Callable[..., Tensor], *others: Any) -> Tensor:
        if self.norm_first:
            return add_dropped(x, block(norm(x), *others), dropout_mask(None))
        return norm(add_dropped(x, block(x, *others), dropout_mask(None)))


class _EncoderLayer(_Layer):
    def construct(  # type: ignore[override]
        self, src: Tensor, src_mask: Tensor | None = None, src_key_padding_mask: Tensor | None = None
    ) -> Tensor:
        x = self._add_block(src, self.norm1, self._sa_block, src_mask, src_key_padding_mask)
        return self._add_block(x, self.norm2, self._ff_block)


class _DecoderLayer(_Layer):
    def construct(  # type: ignore[override]
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
    ) -> Tensor:
        x = self._add_block(tgt, self.norm1, self._sa_block, tgt_mask, tgt_key_padding_mask)
        x = self._add_block(x, self.norm2, self._mha_block, memory, memory_mask, memory_key_padding_mask)
        return self._add_block(x, self.norm3, self._ff_block)


def _thirds(packed: Tensor) -> Tensors:
    return _in_three(packed)


def _shapes(packed: Shape) -> tuple[Shape, ...]:
    return ((packed[0] // 3, *packed[1:]),) * 3


def _in_onnx(packed: onnx.Tensor) -> tuple[onnx.Tensor, ...]:
    """Each part stays a constant, which an export can round."""
    if isinstance(packed, np.ndarray):
        return tuple(np.split(packed, 3))
    return onnx.ops("Split", [packed.dtype] * 3, packed, num_outputs=3)


@operation(
    "attention",
    fallback=_thirds,
    onnx=_in_onnx,
    shapes=_shapes,
    cells={
        nn.MultiheadAttention: _Attention,
        nn.TransformerEncoderLayer: _EncoderLayer,
        nn.TransformerDecoderLayer: _DecoderLayer,
    },
)
def _projections(packed: Tensor) -> Tensors:
    """Splits a packed weight or bias into those of the queries, the keys and the values. A loaded model packs each."""
    return _in_three(packed)
