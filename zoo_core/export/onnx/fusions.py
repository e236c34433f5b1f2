"""Recognises what stock twins compose by hand, and puts it in the form that runtimes have fast kernels for."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from zoo_core.export.onnx.layers import exact_gelu, tanh_gelu
from zoo_core.ops.onnx import Tensor, Value, op

Found = dict[str, Any]

# A pattern is an operator with the patterns of its inputs, a name for any tensor, or the value of a constant.
_LAST_AXIS = -1
_CENTRED = ("Sub", "x", ("Mul", ("ReduceMean", "x", _LAST_AXIS), 1.0))
_VARIANCE = ("ReduceMean", ("Mul", _CENTRED, _CENTRED), _LAST_AXIS)
_LAYER_NORM = ("Mul", _CENTRED, ("Mul", ("Reciprocal", ("Sqrt", ("Add", _VARIANCE, "eps"))), "weight"))
_HALF = ("Mul", "x", 0.5)
_GELU = ("Add", _HALF, ("Mul", _HALF, ("Erf", ("Mul", "x", math.sqrt(0.5)))))
_SLOPE = 2 * math.sqrt(2 / math.pi)
_TANH_GELU = ("Mul", "x", ("Sigmoid", ("Mul", "x", ("Add", _SLOPE, ("Mul", ("Mul", "x", "x"), 0.044715 * _SLOPE)))))


def _layer_norm(x: Tensor, eps: Tensor, weight: Tensor) -> Value | None:
    if not (isinstance(eps, np.ndarray) and eps.size == 1 and isinstance(weight, np.ndarray)):
        return None
    if not x.shape or weight.shape != (1, x.shape[-1]):
        return None
    return op("LayerNormalization", x, weight[0], epsilon=eps.item())


def _norm_with_bias(norm: Tensor, bias: Tensor) -> Value | None:
    node = norm.node if isinstance(norm, Value) else None
    if not (node and node.kind == "LayerNormalization" and len(node.inputs) == 2 and isinstance(bias, np.ndarray)):
        return None
    same_shape = node.inputs[1] is not None and node.inputs[1].shape == bias.shape
    return op(node.kind, *node.inputs, bias, **node.attributes) if same_shape else None


_FUSIONS: list[tuple[Any, Callable[..., Value | None]]] = [
    (_LAYER_NORM, _layer_norm),
    (("Add", "norm", "bias"), _norm_with_bias),
    (_GELU, exact_gelu),
    (_TANH_GELU, tanh_gelu),
]


def fuse(value: Value) -> Value:
    for pattern, replace in _FUSIONS:
        for found in _matches(pattern, value, {}):
            if (replacement := replace(**found)) is not None:
                return replacement
    return value


def _matches(pattern: Any, value: Any, found: Found) -> Iterator[Found]:
    if isinstance(pattern, str):
        if found.get(pattern, value) is value:
            yield found | {pattern: value}
    elif not isinstance(pattern, tuple):
        if isinstance(value, np.ndarray) and value.size == max(value.shape, default=1) and np.allclose(value, pattern):
            yield found
    elif isinstance(value, Value) and (node := value.node) and node.kind == pattern[0]:
        if len(node.inputs) != len(pattern) - 1 or not node.attributes.get("keepdims", True):
            return
        for inputs in (node.inputs, node.inputs[::-1]) if node.kind in ("Add", "Mul") else (node.inputs,):
            for first in _matches(pattern[1], inputs[0], found):
                yield from _matches(pattern[2], inputs[1], first) if len(inputs) > 1 else (first,)
