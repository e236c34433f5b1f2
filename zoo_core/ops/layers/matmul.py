"""The matrix products that a loaded network calls directly. Training leaves them to MindSpore, which is as fast."""

from functools import cache
from typing import Any

import numpy as np
from mindspore import Tensor, ops

from zoo_core.ops.layers.dense import dense
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Shape, constant, define


@cache
def _kernel(turns_a: bool, turns_b: bool) -> Any:
    def shapes(a: Shape, b: Shape, settings: Shape) -> Shape:
        (rows, inner), (depth, columns) = a[-2:][:: -1 if turns_a else 1], b[-2:][:: -1 if turns_b else 1]
        if inner != depth:
            raise ValueError(f"Matrices of the shapes {a} and {b} cannot be multiplied.")
        return *np.broadcast_shapes(a[:-2], b[:-2]), rows, columns

    return define(f"matmul/{turns_a} {turns_b}", shapes, None, "*AB *CD")


def _fallback(a: Tensor, b: Tensor, turns_a: bool, turns_b: bool) -> Tensor:
    return ops.matmul(a.swapaxes(-1, -2) if turns_a else a, b.swapaxes(-1, -2) if turns_b else b)


def _are_matrices(a: Tensor, b: Tensor, *_: bool) -> bool:
    return is_float32(a) and is_float32(b) and min(a.ndim, b.ndim) > 1


def _multiply(a: Tensor, b: Tensor, turns_a: bool = False, turns_b: bool = False) -> Any:
    if not _are_matrices(a, b):
        return NotImplemented
    if b.ndim == 2 and not turns_a and (turns_b or b.param_info):  # as a dense layer, a weight is packed
        return dense(a, b if turns_b else b.T, None)
    return matmul(a, b, turns_a, turns_b)


def _dense(values: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    suits = is_float32(values) and is_float32(weight) and weight.ndim == 2 and (bias is None or bias.ndim == 1)
    return dense(values, weight, bias) if suits else NotImplemented


@operation(
    "dense",
    fallback=_fallback,
    suits=_are_matrices,
    primitives={"MatMul": _multiply, "BatchMatMul": _multiply, "MatMulExt": _multiply, "Dense": _dense},
)
def matmul(a: Tensor, b: Tensor, turns_a: bool, turns_b: bool) -> Tensor:
    """Multiplies stacks of matrices, of which either side may be transposed first. It has no gradient."""
    while a.ndim != b.ndim:
        a, b = (a.expand_dims(0), b) if a.ndim < b.ndim else (a, b.expand_dims(0))
    return _kernel(turns_a, turns_b)(a, b, constant((a.ndim - 2, turns_a, turns_b), "int32"))
