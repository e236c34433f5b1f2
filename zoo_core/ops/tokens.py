"""The kernels of Transformer layers."""

from mindspore import Tensor, ops

from zoo_core.ops.operators import Gradient, Shape, constant, define, operator

DropoutMask = tuple[Tensor, Tensor]
"""What `dropout_mask` gives."""
Gradients = tuple[Tensor | None, ...]
Tensors = tuple[Tensor, ...]


def dense(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Computes a dense layer: (T, inputs) and (outputs, inputs) -> (T, outputs). Its group is `dense`."""
    if bias is None:
        return operator("dense")(values, weight)
    return operator("dense_with_bias")(values, weight, bias)


def _dense_back(x: Tensor, weight: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return operator("dense_to_input")(dy, weight), operator("dense_to_weight")(dy, x)


def _dense_with_bias_back(x: Tensor, weight: Tensor, bias: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return operator("dense_to_input")(dy, weight), operator("dense_to_weight")(dy, x), operator("dense_to_bias")(dy)


define("dense", lambda x, weight: (x[0], weight[0]), _dense_back, "TI OI")
define("dense_with_bias", lambda x, weight, bias: (x[0], weight[0]), _dense_with_bias_back, "TI OI O")
define("dense_to_input", lambda dy, weight: (dy[0], weight[1]))
define("dense_to_weight", lambda dy, x: (dy[1], x[1]))
define("dense_to_bias", lambda dy: (dy[1],))


def activate(name: str, values: Tensor, dropout: DropoutMask) -> Tensor:
    """Applies an activation and then dropout to values of any shape. Its group is `activation`.

    `name` is identity, relu, tanh, gelu, gelu_tanh, sigmoid, hard_sigmoid, silu or hard_swish.
    """
    return operator("apply_" + name)(values, dropout[0], dropout[1])


def _activation_back(name: str) -> Gradient:
    def back(x: Tensor, key: Tensor, layer: Tensor, y: Tensor, dy: Tensor) -> Gradients:
        return operator(name)(x, key, layer, dy), ops.zeros_like(key), None

    return back


for _name in ("identity", "relu", "tanh", "gelu", "gelu_tanh", "sigmoid", "hard_sigmoid", "silu", "hard_swish"):
    define(f"apply_{_name}", lambda x, *_: x, _activation_back(f"apply_{_name}_back"), "*")
    define(f"apply_{_name}_back", lambda x, *_: x)


def layer_norm(values: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    """LayerNorm of each row of (T, width). Its group is `layer-norm`."""
    return operator("layer_norm")(values, scale, shift, constant((eps,)))[0]


def add_layer_norm(
    values: Tensor, scale: Tensor, shift: Tensor, eps: float, change: Tensor, dropout: DropoutMask
) -> Tensor:
    """LayerNorm of the values plus a change that passes through dropout. Its group is `layer-norm`."""
    return operator("add_layer_norm")(values, scale, shift, constant((eps,)), change, dropout[0], dropout[1])[0]


def _layer_norm_back(x: Tensor, scale: Tensor, shift: Tensor, eps: Tensor, out: Tensors, dout: Tensors) -> Gradients:
    found = operator("layer_norm_back")(dout[0], out[1], out[2], scale)
    return found[0], found[1], found[2], None


def _add_layer_norm_back(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    eps: Tensor,
    change: Tensor,
    key: Tensor,
    layer: Tensor,
    out: Tensors,
    dout: Tensors,
) -> Gradients:
    found = operator("add_layer_norm_back")(dout[0], out[1], out[2], scale, key, layer)
    return found[0], found[1], found[2], None, found[3], ops.zeros_like(key), None


define("layer_norm", lambda x, *_: (x, x, x[:-1]), _layer_norm_back, "TW W W")
define("add_layer_norm", lambda x, *_: (x, x, x[:-1]), _add_layer_norm_back, "TW W W 1 TW")
define("layer_norm_back", lambda dy, *_: (dy, dy[-1:], dy[-1:]))
define("add_layer_norm_back", lambda dy, *_: (dy, dy[-1:], dy[-1:], dy))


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


def log_sum_exp(logits: Tensor) -> Tensor:
    """Returns the log of the softmax's denominator: (T, classes) -> (T,). Its group is `log-sum-exp`."""
    return operator("log_sum_exp")(logits)


def _log_sum_exp_back(logits: Tensor, total: Tensor, dtotal: Tensor) -> Gradients:
    return (operator("log_sum_exp_back")(logits, total, dtotal),)


define("log_sum_exp", lambda logits: logits[:1], _log_sum_exp_back, "TW")
define("log_sum_exp_back", lambda logits, *_: logits)
