"""Attention over packed rows."""

from mindspore import Tensor, ops

from zoo_core.ops.layers.activation import DropoutMask
from zoo_core.ops.operators import Gradients, Shape, define, operator


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, dropout: DropoutMask) -> Tensor:
    """Attention within each sequence of packed rows. Its group is `attention`.

    The queries and the result are (R rows, Q tokens, H heads, D), and the keys and values (R, K, H, D). The mask,
    (R, Q + K, 2), has the sequence id and the position of each query and then of each key. A query sees the keys of its
    own sequence up to its own position. A third column of the mask may give the first position that it sees.
    """
    return operator("attention")(queries, keys, values, mask, dropout[0], dropout[1])


def _attention_back(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, key: Tensor, layer: Tensor, y: Tensor, dy: Tensor
) -> Gradients:
    found = operator("attention_back")(queries, keys, values, mask, key, layer, dy)
    return found[0], found[1], found[2], ops.zeros_like(mask), ops.zeros_like(key), None


def _attended(queries: Shape, keys: Shape, mask: Shape) -> Shape:
    if mask[1] != queries[1] + keys[1] or mask[2] not in (2, 3):
        raise ValueError(f"A mask of the shape {mask} does not fit {queries[1]} queries and {keys[1]} keys.")
    return queries[0], queries[2], queries[1], keys[1]


def _mixed(queries: Shape, keys: Shape, values: Shape, mask: Shape, *_: Shape) -> Shape:
    _attended(queries, keys, mask)
    return queries


define("attention", _mixed, _attention_back, "RQHD RKHD RKHD #RSM")
define("attention_back", lambda queries, keys, *_: (queries, keys, keys))


def attention_scores(queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
    """Returns the scores that `attend` takes the softmax of, (R, H, Q, K), with 0 between different sequences."""
    return operator("attention_scores")(queries, keys, mask)


def _scores_back(queries: Tensor, keys: Tensor, mask: Tensor, scores: Tensor, dscores: Tensor) -> Gradients:
    found = operator("attention_scores_back")(queries, keys, mask, dscores)
    return found[0], found[1], ops.zeros_like(mask)


define("attention_scores", _attended, _scores_back, "RQHD RKHD #RSM")
define("attention_scores_back", lambda queries, keys, *_: (queries, keys))
