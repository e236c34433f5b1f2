"""The kernels of Transformer layers. The C sources give the order of each one's tensors."""

from mindspore import Tensor, ops

from zoo_core.kernels.operators import Gradient, Shape, constant, define, operator

Draw = tuple[Tensor, Tensor]
"""What `step.dropout.draw` gives."""
Gradients = tuple[Tensor | None, ...]
Tensors = tuple[Tensor, ...]


def dense(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """(T, inputs) and (outputs, inputs) -> (T, outputs)."""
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


def activate(name: str, values: Tensor, dropout: Draw) -> Tensor:
    """An activation, and then dropout."""
    return operator(name)(values, dropout[0], dropout[1])


def _activation_back(name: str) -> Gradient:
    def back(x: Tensor, key: Tensor, layer: Tensor, y: Tensor, dy: Tensor) -> Gradients:
        return operator(name)(x, key, layer, dy), ops.zeros_like(key), None

    return back


for _name in ("identity", "relu", "tanh", "gelu", "gelu_tanh"):
    define(f"apply_{_name}", lambda x, *_: x, _activation_back(f"apply_{_name}_back"), "*")
    define(f"apply_{_name}_back", lambda x, *_: x)


def layer_norm(values: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    return operator("layer_norm")(values, scale, shift, constant((eps,)))[0]


def add_layer_norm(values: Tensor, scale: Tensor, shift: Tensor, eps: float, change: Tensor, dropout: Draw) -> Tensor:
    """LayerNorm of the values plus a change that passes through dropout."""
    return operator("add_layer_norm")(values, scale, shift, constant((eps,)), change, dropout[0], dropout[1])[0]


def _layer_norm_back(x: Tensor, scale: Tensor, shift: Tensor, eps: Tensor, out: Tensors, dout: Tensors) -> Gradients:
    found = operator("layer_norm_back")(dout[0], out[1], out[2], scale)
    return found[0], found[1], found[2], None


def _add_layer_norm_back(
    x: Tensor, scale: Tensor, shift: Tensor, eps: Tensor, change: Tensor, key: Tensor, layer: Tensor,
    out: Tensors, dout: Tensors,
) -> Gradients:  # fmt: skip
    found = operator("add_layer_norm_back")(dout[0], out[1], out[2], scale, key, layer)
    return found[0], found[1], found[2], None, found[3], ops.zeros_like(key), None


define("layer_norm", lambda x, *_: (x, x, x[:-1]), _layer_norm_back, "TW W W")
define("add_layer_norm", lambda x, *_: (x, x, x[:-1]), _add_layer_norm_back, "TW W W 1 TW")
define("layer_norm_back", lambda dy, *_: (dy, dy[-1:], dy[-1:]))
define("add_layer_norm_back", lambda dy, *_: (dy, dy[-1:], dy[-1:], dy))


def attend(queries: Tensor, keys: Tensor, values: Tensor, sight: Tensor, dropout: Draw) -> Tensor:
    """(R, Q, H, D), twice (R, K, H, D), and each token's owner and order, (R, Q + K, 2) -> (R, Q, H, D)."""
    return operator("attention")(queries, keys, values, sight, dropout[0], dropout[1])


def _attention_back(
    queries: Tensor, keys: Tensor, values: Tensor, sight: Tensor, key: Tensor, layer: Tensor, y: Tensor, dy: Tensor
) -> Gradients:
    found = operator("attention_back")(queries, keys, values, sight, key, layer, dy)
    return found[0], found[1], found[2], ops.zeros_like(sight), ops.zeros_like(key), None


def _attended(queries: Shape, keys: Shape, sight: Shape) -> Shape:
    if sight[1] != queries[1] + keys[1]:
        raise ValueError(f"A mask for {sight[1]} tokens in a row does not fit {queries[1]} queries and {keys[1]} keys.")
    return queries[0], queries[2], queries[1], keys[1]


def _mixed(queries: Shape, keys: Shape, values: Shape, sight: Shape, *_: Shape) -> Shape:
    _attended(queries, keys, sight)
    return queries


define("attention", _mixed, _attention_back, "RQHD RKHD RKHD #RS2")
define("attention_back", lambda queries, keys, *_: (queries, keys, keys))


def attention_scores(queries: Tensor, keys: Tensor, sight: Tensor) -> Tensor:
    """What `attend` takes the softmax of, (R, H, Q, K), in any order within an example and 0 between examples."""
    return operator("attention_scores")(queries, keys, sight)


def _scores_back(queries: Tensor, keys: Tensor, sight: Tensor, scores: Tensor, dscores: Tensor) -> Gradients:
    found = operator("attention_scores_back")(queries, keys, sight, dscores)
    return found[0], found[1], ops.zeros_like(sight)


define("attention_scores", _attended, _scores_back, "RQHD RKHD #RS2")
define("attention_scores_back", lambda queries, keys, *_: (queries, keys))


def log_sum_exp(logits: Tensor) -> Tensor:
    return operator("log_sum_exp")(logits)


def _log_sum_exp_back(logits: Tensor, total: Tensor, dtotal: Tensor) -> Gradients:
    return (operator("log_sum_exp_back")(logits, total, dtotal),)


define("log_sum_exp", lambda logits: logits[:1], _log_sum_exp_back, "TW")
define("log_sum_exp_back", lambda logits, *_: logits)
