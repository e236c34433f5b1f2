"""Layer normalisation over the last axes, as many as the scale has."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np
from mindspore import Tensor, mint, nn, ops

from zoo_core.ops import onnx
from zoo_core.ops.converted import Converted
from zoo_core.ops.layers.dropout import DropoutMask, apply_mask, refuse_in_onnx
from zoo_core.ops.library import fused
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, Shape, Tensors, constant, define
from zoo_core.runtime.device import on_cpu

_add, _sub, _mul, _add_bias, _reshape = ops.Add(), ops.Sub(), ops.Mul(), ops.BiasAdd(), ops.Reshape()
_outer, _mean, _rsqrt = ops.MatMul(), ops.ReduceMean(keep_dims=True), ops.Rsqrt()


def _leading(x: Shape, scale: Shape, shift: Shape) -> Shape:
    """Returns the axes that are not normalised."""
    if not tuple(x[-len(scale) :]) == tuple(scale) == tuple(shift):
        raise ValueError(f"The kernel layer_norm has a scale {scale} and a shift {shift}, which do not end {x}.")
    return x[: -len(scale)]


def _outputs(x: Shape, scale: Shape, shift: Shape, *_: Shape) -> tuple[Shape, ...]:
    return x, x, (math.prod(_leading(x, scale, shift)),)


def _outputs_of_sum(x: Shape, scale: Shape, shift: Shape, eps: Shape, change: Shape, *_: Shape) -> tuple[Shape, ...]:
    if tuple(change) != tuple(x):
        raise ValueError(f"The kernel add_layer_norm cannot add a change {change} to values {x}.")
    return _outputs(x, scale, shift)


def _outputs_with_moments(x: Shape, scale: Shape, shift: Shape, eps: Shape) -> tuple[Shape, ...]:
    moments = (*_leading(x, scale, shift), *[1] * len(scale))
    return x, moments, moments


def _back(x: Tensor, scale: Tensor, shift: Tensor, eps: Tensor, out: Tensors, dout: Tensors) -> Gradients:
    found = _norm_back(dout[0], out[1], out[2], scale)
    return found[0], found[1], found[2], None


def _back_of_sum(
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
    found = _add_norm_back(dout[0], out[1], out[2], scale, key, layer)
    return found[0], found[1], found[2], None, found[3], ops.zeros_like(key), None


_norm = define("layer_norm", _outputs, _back, "* * *", predicts="layer_norm_alone")
_add_norm = define("add_layer_norm", _outputs_of_sum, _back_of_sum, "* * * 1 *", predicts="add_layer_norm_alone")
_with_moments = define("layer_norm_with_moments", _outputs_with_moments, takes="* * *")
_norm_back = define("layer_norm_back", lambda dy, unit, inverse, scale: (dy, scale, scale))
_add_norm_back = define("add_layer_norm_back", lambda dy, unit, inverse, scale, *_: (dy, scale, scale, dy))


@ops.constexpr
@cache
def _filled(shape: tuple[int, ...], value: float) -> Tensor:
    return Tensor(np.full(shape, value, np.float32))


def _fallback(values: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    if values.ndim == 2 and scale.ndim == 1:
        return _of_rows(values, scale, shift, eps)
    rows = _of_rows(_reshape(values, (-1, scale.size)), _reshape(scale, (-1,)), _reshape(shift, (-1,)), eps)
    return _reshape(rows, values.shape)


def _of_rows(values: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    """This is composed by hand, since on a CPU the stock operator's gradient is four times slower.

    A value for each row is spread over the row by an outer product. Broadcasting is twice as slow there, and each
    operator that does it keeps 16 bytes of indices for every element.
    """
    ones = _filled((1, scale.shape[0]), 1.0)
    if values.dtype != ones.dtype:
        ones, scale, shift = ones.astype(values.dtype), scale.astype(values.dtype), shift.astype(values.dtype)
    centred = _sub(values, _outer(_mean(values, -1), ones))
    inverse_deviation = _rsqrt(_add(_mean(_mul(centred, centred), -1), eps))
    return _add_bias(_mul(centred, _outer(inverse_deviation, _reshape(scale, (1, -1)))), shift)


def _in_onnx(values: onnx.Tensor, scale: onnx.Tensor, shift: onnx.Tensor, eps: float) -> onnx.Value:
    return onnx.op("LayerNormalization", values, scale, shift, axis=-onnx.rank(scale), epsilon=float(eps))


def _kernel_covers(values: Tensor, scale: Tensor, first_axis: int) -> bool:
    """Tells whether the kernel can normalise from this axis on."""
    return fused("layer-norm") and is_float32(values) and first_axis in (-scale.ndim, values.ndim - scale.ndim)


class _LayerNorm(Converted):
    stands_in_for: ClassVar = {"layer_norm": ("LayerNorm",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        stock = cell.layer_norm
        if stock.begin_norm_axis != stock.begin_params_axis:
            return None
        return {"first_axis": stock.begin_norm_axis, "kernel_epsilon": stock.epsilon}

    @staticmethod
    def follow_attributes(cell: Any) -> None:
        cell.layer_norm = ops.LayerNorm(cell.begin_norm_axis, cell.begin_params_axis, cell.epsilon)

    def kernel_takes(self, x: Tensor) -> bool:
        return _kernel_covers(x, self.gamma, self.first_axis)

    def with_kernel(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.gamma, self.beta, self.kernel_epsilon)


class _MintLayerNorm(Converted):
    """Its stock code fails on a CPU, so there the fallback takes its place too."""

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {} if on_cpu() else None

    def kernel_takes(self, x: Tensor) -> bool:
        return True

    def with_kernel(self, x: Tensor) -> Tensor:
        scale = _filled(self.normalized_shape, 1.0) if self.weight is None else self.weight
        return layer_norm(x, scale, _filled(self.normalized_shape, 0.0) if self.bias is None else self.bias, self.eps)


def _primitive(values: Tensor, scale: Tensor, shift: Tensor, axis: int, scale_axis: int, eps: float, **_: Any) -> Any:
    """The operator returns each row's mean and variance too."""
    covered = _kernel_covers(values, scale, axis) and _kernel_covers(values, scale, scale_axis)
    if not (covered and is_float32(scale) and is_float32(shift)):
        return NotImplemented
    return _with_moments(values, scale, shift, constant((eps,)))


def _mint_primitive(
    values: Tensor, shape: Sequence[int], scale: Tensor | None, shift: Tensor | None, eps: float, /, **_: Any
) -> Any:
    """The operator returns each row's mean and 1 over its deviation too."""
    scale = _filled(tuple(shape), 1.0) if scale is None else scale
    shift = _filled(tuple(shape), 0.0) if shift is None else shift
    if (found := _primitive(values, scale, shift, -len(shape), -len(shape), eps)) is NotImplemented:
        return NotImplemented
    return found[0], found[1], _rsqrt(_add(found[2], eps))


@operation(
    "layer-norm",
    fallback=_fallback,
    onnx=_in_onnx,
    cells={nn.LayerNorm: _LayerNorm, mint.nn.LayerNorm: _MintLayerNorm},
    primitives={"LayerNorm": _primitive, "LayerNormExt": _mint_primitive},
)
def layer_norm(values: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    """LayerNorm over the last axes of the values, which have the shape of `scale`. Its group is `layer-norm`."""
    return _norm(values, scale, shift, constant((eps,)))[0]


def _fallback_of_sum(
    values: Tensor, scale: Tensor, shift: Tensor, eps: float, change: Tensor, dropout: DropoutMask
) -> Tensor:
    return _fallback(_add(values, apply_mask(change, dropout)), scale, shift, eps)


def _sum_in_onnx(
    values: onnx.Tensor,
    scale: onnx.Tensor,
    shift: onnx.Tensor,
    eps: float,
    change: onnx.Tensor,
    dropout: tuple[onnx.Tensor, onnx.Tensor],
) -> onnx.Value:
    refuse_in_onnx(dropout)
    return _in_onnx(onnx.op("Add", values, change), scale, shift, eps)


@operation("layer-norm", fallback=_fallback_of_sum, onnx=_sum_in_onnx)
def add_layer_norm(
    values: Tensor, scale: Tensor, shift: Tensor, eps: float, change: Tensor, dropout: DropoutMask
) -> Tensor:
    """LayerNorm of the values plus a change that passes through dropout. Its group is `layer-norm`."""
    return _add_norm(values, scale, shift, constant((eps,)), change, dropout[0], dropout[1])[0]
