"""MindSpore's layers as ONNX nodes: activations, dense layers, norms and the LSTM."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from zoo_core.export.onnx.operators import OPERATORS, product, translates
from zoo_core.ops.layers.activation import ONNX_FORMS
from zoo_core.ops.onnx import (
    INT64,
    Tensor,
    Untranslatable,
    Value,
    cast,
    known,
    op,
    ops,
    rank,
    reshape,
    sizes,
)

translates("ReLU InplaceReLU")(partial(op, "Relu"))
translates("Mish MishExt")(partial(op, "Mish"))
translates("SeLU SeLUExt")(partial(op, "Selu"))
translates("HSwish")(partial(op, "HardSwish"))
for _kind in ("Sigmoid", "Softplus", "Softsign"):
    translates(_kind)(partial(op, _kind))

OPERATORS |= {
    "ReLU6": lambda value: op("Clip", value, 0, 6),
    "GeLU": ONNX_FORMS["gelu_tanh"],
    "GeluExt": lambda value, approximate=0: ONNX_FORMS["gelu_tanh" if approximate else "gelu"](value),
    "FastGeLU": ONNX_FORMS["gelu_sigmoid"],
    "SiLU": ONNX_FORMS["silu"],
    "HSigmoid": ONNX_FORMS["hard_sigmoid"],
    "Elu": lambda value, alpha: op("Elu", value, alpha=float(alpha)),
    "EluExt": lambda value, alpha: op("Elu", value, alpha=float(alpha)),
    "CeLU": lambda value, alpha: op("Celu", value, alpha=float(alpha)),
    "LeakyReLUExt": lambda value, slope: op("LeakyRelu", value, alpha=float(slope)),
    "PReLU": lambda value, slopes: op("PRelu", value, by_channel(slopes, value)),
    "Softmax": lambda value, axis: op("Softmax", value, axis=known(axis)[0]),
    "LogSoftmax": lambda value, axis: op("LogSoftmax", value, axis=known(axis)[0]),
    "LogSoftmaxExt": lambda value, axis, _, *, out: op("LogSoftmax", cast(value, out.dtype), axis=axis),
    "Generator": lambda *_: (None, None, None),  # `mint`'s dropout asks it for a seed even out of training
}


@translates("GLU")
def _gated(value: Tensor, axis: int) -> Value:
    signal, gate = ops("Split", [value.dtype] * 2, value, axis=axis, num_outputs=2)
    return signal * op("Sigmoid", gate)


@translates("FuncDropoutExt")
def _dropout(value: Tensor, p: float, training: bool, *_: Any) -> Tensor:
    if training and p:
        raise Untranslatable("random numbers")
    return value


def by_channel(values: Tensor, features: Tensor) -> Tensor:
    return reshape(values, (-1, *[1] * (rank(features) - 2)))


@translates("BiasAdd")
def _add_bias(value: Tensor, bias: Tensor, layout: int = 0) -> Value:
    return op("Add", value, bias if layout == 1 else by_channel(bias, value))


@translates("Dense")
def _dense(value: Tensor, weight: Tensor, bias: Tensor | None = None) -> Value:
    result = product(value, weight, transpose_second=True)
    return result if bias is None else result + bias


@translates("LayerNorm")
def _layer_norm(value: Tensor, weight: Tensor, bias: Tensor, axis: int, weight_axis: int, eps: float) -> tuple[Value]:
    if axis % rank(value) == weight_axis % rank(value):
        return (op("LayerNormalization", value, weight, bias, axis=axis, epsilon=eps),)
    ones = op("Expand", np.ones((), value.dtype), sizes(value)[axis:])
    return (op("LayerNormalization", value, ones, axis=axis, epsilon=eps) * weight + bias,)


@translates("LayerNormExt")
def _layer_norm_over(value: Tensor, shape: Sequence[int], weight: Tensor, bias: Tensor, eps: float) -> tuple[Value]:
    return _layer_norm(value, weight, bias, -len(shape), -len(shape), eps)


@translates("BatchNorm")
def _batch_norm(
    features: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, training: bool, eps: float, *_: Any
) -> tuple[Value]:
    if training:
        raise Untranslatable("the statistics of its batch")
    return (op("BatchNormalization", features, weight, bias, mean, variance, epsilon=eps),)


@translates("BatchNormExt")
def _mint_batch_norm(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, training: bool, _: float, eps: float
) -> tuple[Value]:
    return _batch_norm(x, weight, bias, mean, variance, training, eps)


@translates("InstanceNorm")
def _instance_norm(features: Tensor, weight: Tensor, bias: Tensor, *_: Tensor, epsilon: float) -> tuple[Value]:
    return (op("InstanceNormalization", features, weight, bias, epsilon=epsilon),)


@translates("RmsNorm")
def _rms_norm(value: Tensor, weight: Tensor, eps: float) -> tuple[Value]:
    mean_square = op("ReduceMean", op("Mul", value, value), list(range(-rank(weight), 0)))
    return (op("Div", value, op("Sqrt", mean_square + eps)) * weight,)


@translates("GroupNorm")
def _group_norm(features: Tensor, groups: int, weight: Tensor, bias: Tensor, eps: float) -> tuple[Value]:
    ones = np.ones(groups, features.dtype)
    normal = op("InstanceNormalization", reshape(features, (0, groups, -1)), ones, 0 * ones, epsilon=eps)
    restored = reshape(normal, op("Shape", features, dtype=INT64))
    return (op("Mul", restored, by_channel(weight, features)) + by_channel(bias, features),)


@translates("LRN")
def _response_norm(features: Tensor, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Value:
    width = 2 * depth_radius + 1
    return op("LRN", features, size=width, bias=float(bias), alpha=float(alpha * width), beta=float(beta))


@translates("LSTM")
def _lstm(
    steps: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weights: Tensor,
    *,
    input_size: int,
    hidden_size: int,
    num_layers: int,
    bidirectional: bool,
    has_bias: bool,
) -> tuple[Value, ...]:
    """`nn.LSTM` calls it for one layer and one direction at a time, with all their weights in one vector."""
    if num_layers > 1 or bidirectional:
        raise Untranslatable("several layers or directions")
    widths = [input_size, hidden_size, 1] if has_bias else [input_size, hidden_size]
    parts = ops(
        "Split", [steps.dtype] * len(widths), reshape(weights, (-1,)), [4 * hidden_size * width for width in widths]
    )
    # The gates stand as input, forget, candidate, output, and in ONNX as input, output, forget, candidate.
    gates = [op("Gather", reshape(part, (4, -1)), (0, 3, 1, 2)) for part in parts]
    matrices = [reshape(gate, (1, 4 * hidden_size, -1)) for gate in gates[:2]]
    bias = op("Pad", reshape(gates[2], (1, -1)), (0, 0, 0, 4 * hidden_size)) if has_bias else None
    outputs, *state = ops(
        "LSTM", [steps.dtype] * 3, steps, *matrices, bias, None, hidden, cell, hidden_size=hidden_size
    )
    return op("Squeeze", outputs, (1,)), *state
