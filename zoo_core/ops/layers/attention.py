"""Attention. Shapes: R rows, Q queries and K keys in a row, H heads of D values, and G heads of keys."""

from typing import Any

import numpy as np
from mindspore import Tensor, float32, int32, ops

from zoo_core.ops.layers.dropout import DropoutMask, apply_mask
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, Shape, constant, define

_HIDDEN = -10000.0  # its exponential is exactly 0, and float16 holds it
_match, _mix, _softmax = ops.BatchMatMul(transpose_b=True), ops.BatchMatMul(), ops.Softmax()
_add, _mul, _transpose = ops.Add(), ops.Mul(), ops.Transpose()


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    dropout: DropoutMask,
    bias: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    """Attention within each row, or within each sequence of packed rows. Its group is `attention`.

    The queries and the result are (R rows, Q tokens, H heads, D), and the keys and values (R, K, G, D). G divides H,
    and neighbouring heads share their keys.

    Without a mask, a query sees every key of its row. The mask, (R, Q + K, 2), has the sequence id and the position of
    each query and then of each key. A query sees the keys of its own sequence up to its own position. A third column
    of the mask may give the first position that it sees. Sequence 0 is padding, and gets zeros.

    The products of queries and keys are multiplied by `scale`, which is 1 / sqrt(D) by default. Then `bias` is added:
    (R, H, Q, K), where R, H and Q may each be 1. It gets a gradient. -inf hides a key, but a query must see one.
    """
    return _attend(queries, keys, values, mask, dropout, bias, scale)


def attention_scores(queries: Tensor, keys: Tensor, mask: Tensor | None, scale: float | None = None) -> Tensor:
    """Returns the scores that `attend` takes the softmax of, (R, H, Q, K), with 0 between different sequences."""
    return _attention_scores(queries, keys, mask, scale)


@ops.constexpr
def _scale(scale: float | None, depth: int) -> Tensor:
    if scale is not None and not scale > 0:
        raise ValueError(f"The scale of attention must be above 0, but is {scale}.")
    return constant((float(1 / np.sqrt(np.float32(depth)) if scale is None else scale),))


def _scores_shape(queries: Shape, keys: Shape, mask: Shape) -> Shape:
    if queries[2] % keys[2]:
        raise ValueError(f"{queries[2]} heads of queries cannot share {keys[2]} heads of keys evenly.")
    if tuple(mask) not in [(1,), *((queries[0], queries[1] + keys[1], columns) for columns in (2, 3))]:
        raise ValueError(f"A mask of the shape {mask} does not fit {queries[1]} queries and {keys[1]} keys.")
    return queries[0], queries[2], queries[1], keys[1]


def _mixed_shape(queries: Shape, keys: Shape, values: Shape, mask: Shape, *_: Shape) -> Shape:
    _scores_shape(queries, keys, mask)
    return queries


def _biased_shape(queries: Shape, keys: Shape, values: Shape, mask: Shape, bias: Shape, *_: Shape) -> Shape:
    scores = _scores_shape(queries, keys, mask)
    if any(size not in (1, wanted) for size, wanted in zip(bias, scores, strict=True)):
        raise ValueError(f"A bias of the shape {bias} does not fit scores of the shape {scores}.")
    return queries


def _back(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: Tensor, key: Tensor, layer: Tensor, y: Tensor, dy: Tensor
) -> Gradients:
    found = _to_inputs(q, k, v, mask, scale, key, layer, dy)
    return found[0], found[1], found[2], ops.zeros_like(mask), None, ops.zeros_like(key), None


def _biased_back(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor,
    bias: Tensor,
    scale: Tensor,
    key: Tensor,
    layer: Tensor,
    y: Tensor,
    dy: Tensor,
) -> Gradients:
    found = _to_inputs_and_scores(q, k, v, mask, bias, scale, key, layer, dy)
    dbias = found[3] if found[3].shape == bias.shape else _to_bias(found[3], bias)
    return found[0], found[1], found[2], ops.zeros_like(mask), dbias, None, ops.zeros_like(key), None


def _scores_back(queries: Tensor, keys: Tensor, mask: Tensor, scale: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    found = _scores_to_inputs(queries, keys, mask, scale, dy)
    return found[0], found[1], ops.zeros_like(mask), None


_plain = define("attention", _mixed_shape, _back, "RQHD RKGD RKGD #*")
_to_inputs = define("attention_back", lambda queries, keys, *_: (queries, keys, keys))
_biased = define("biased_attention", _biased_shape, _biased_back, "RQHD RKGD RKGD #* rhqK")
_to_inputs_and_scores = define("biased_attention_back", lambda q, k, v, mask, *_: (q, k, k, _scores_shape(q, k, mask)))
_to_bias = define("attention_to_bias", lambda dscores, bias: bias)
_scores = define("attention_scores", lambda q, k, mask, _: _scores_shape(q, k, mask), _scores_back, "RQHD RKGD #*")
_scores_to_inputs = define("attention_scores_back", lambda queries, keys, *_: (queries, keys))


def _by_head(values: Tensor, heads: int) -> Tensor:
    """(R, K, G, D) -> (R, H, K, D)."""
    swapped, groups = _transpose(values, (0, 2, 1, 3)), values.shape[2]
    return swapped if groups == heads else ops.gather(swapped, _key_heads(heads, groups), 1)


@ops.constexpr
def _key_heads(heads: int, groups: int) -> Tensor:
    return constant(tuple(head * groups // heads for head in range(heads)), "int32")


def _all_scores(queries: Tensor, keys: Tensor, scale: float | None) -> Tensor:
    heads, depth = queries.shape[2], queries.shape[3]
    scaled = _mul(queries, ops.cast(_scale(scale, depth), queries.dtype))
    return _match(_by_head(scaled, heads), _by_head(keys, heads))


def _column(mask: Tensor, queries: Tensor, column: int) -> tuple[Tensor, Tensor]:
    """Returns a column of the mask for the queries, (R, 1, Q, 1), and for the keys, (R, 1, 1, K)."""
    both, count = mask[:, :, column], queries.shape[1]
    return both[:, :count][:, None, :, None], both[:, count:][:, None, None, :]


def _same_sequence(mask: Tensor, queries: Tensor) -> Tensor:
    ids = _column(mask, queries, 0)
    return ops.logical_and(ops.equal(ids[0], ids[1]), ids[0] > 0)


def _stock_scores(queries: Tensor, keys: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    scores = _all_scores(queries, keys, scale)
    return scores if mask is None else _mul(scores, ops.cast(_same_sequence(mask, queries), scores.dtype))


def _stock_attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    dropout: DropoutMask,
    bias: Tensor | None,
    scale: float | None,
) -> Tensor:
    scores = _all_scores(queries, keys, scale)
    if bias is not None:
        scores = _add(scores, ops.cast(bias, scores.dtype))
    if mask is None:
        weights = _softmax(scores)
    else:
        same, positions = _same_sequence(mask, queries), _column(mask, queries, 1)
        seen = ops.logical_and(same, positions[1] <= positions[0])
        if mask.shape[2] == 3:
            seen = ops.logical_and(seen, positions[1] >= _column(mask, queries, 2)[0])
        weights = _softmax(_add(scores, (1 - ops.cast(seen, scores.dtype)) * _HIDDEN))
        weights = _mul(weights, ops.cast(same, scores.dtype))  # zeros for padding
    return _transpose(_mix(apply_mask(weights, dropout), _by_head(values, queries.shape[2])), (0, 2, 1, 3))


def _suits(queries: Tensor, keys: Tensor, *_: Any) -> bool:
    return is_float32(queries) and is_float32(keys)


def _for_kernel(mask: Tensor | None) -> Tensor:
    if mask is None:
        return constant((0,), "int32")
    return mask if mask.dtype == int32 else ops.cast(mask, int32)


@operation("attention", fallback=_stock_attend, suits=_suits)
def _attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    dropout: DropoutMask,
    bias: Tensor | None,
    scale: float | None,
) -> Tensor:
    factor = _scale(scale, queries.shape[3])
    if bias is None:
        return _plain(queries, keys, values, _for_kernel(mask), factor, dropout[0], dropout[1])
    bias = bias if bias.dtype == float32 else ops.cast(bias, float32)
    return _biased(queries, keys, values, _for_kernel(mask), bias, factor, dropout[0], dropout[1])


@operation("attention", fallback=_stock_scores, suits=_suits)
def _attention_scores(queries: Tensor, keys: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    return _scores(queries, keys, _for_kernel(mask), _scale(scale, queries.shape[3]))
