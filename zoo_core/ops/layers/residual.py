"""Residual sums and a gate, each with its dropout in the same pass."""

from typing import Any

from mindspore import Tensor, ops

from zoo_core.ops.layers.dropout import DropoutMask, apply_mask
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, Shape, define

_add, _mul = ops.Add(), ops.Mul()


def _same_shape(values: Shape, other: Shape, *_: Shape) -> Shape:
    if tuple(values) != tuple(other):
        raise ValueError(f"Both tensors must have one shape, but they have {values} and {other}.")
    return values


def _sum_back(values: Tensor, change: Tensor, key: Tensor, layer: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    # Not `apply_mask`: in a gradient, MindSpore compiles a whole record again for each use.
    return dy, dy if layer.shape[0] == 1 else _to_change(dy, key, layer), ops.zeros_like(key), None


def _scaled_back(
    values: Tensor, change: Tensor, gains: Tensor, key: Tensor, layer: Tensor, y: Tensor, dy: Tensor
) -> Gradients:
    found = _to_change_and_gains(change, gains, key, layer, dy)
    return dy, found[0], found[1], ops.zeros_like(key), None


def _gated_back(values: Tensor, gates: Tensor, key: Tensor, layer: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    found = _to_factors(values, gates, key, layer, dy)
    return found[0], found[1], ops.zeros_like(key), None


_sum = define("add_dropped", _same_shape, _sum_back, "* *")
_to_change = define("drop/change", lambda dy, *_: dy)
_scaled = define("add_scaled", _same_shape, _scaled_back, "*W *W W")
_to_change_and_gains = define("add_scaled_back", lambda change, gains, *_: (change, gains))
_gated = define("apply_gates", _same_shape, _gated_back, "* *")
_to_factors = define("apply_gates_back", lambda values, *_: (values, values))


def _suits(values: Tensor, other: Tensor, *_: Any) -> bool:
    return is_float32(values) and is_float32(other)


def _stock_sum(values: Tensor, change: Tensor, dropout: DropoutMask) -> Tensor:
    return _add(values, apply_mask(change, dropout))


def _stock_scaled(values: Tensor, change: Tensor, gains: Tensor, dropout: DropoutMask) -> Tensor:
    return _add(values, apply_mask(_mul(change, ops.cast(gains, change.dtype)), dropout))


def _stock_gated(values: Tensor, gates: Tensor, dropout: DropoutMask) -> Tensor:
    return apply_mask(_mul(values, gates), dropout)


@operation("activation", fallback=_stock_sum, suits=_suits)
def add_dropped(values: Tensor, change: Tensor, dropout: DropoutMask) -> Tensor:
    """Returns the values plus a change of the same shape that passes through dropout. Its group is `activation`."""
    return _sum(values, change, dropout[0], dropout[1])


@operation("activation", fallback=_stock_scaled, suits=_suits)
def add_scaled(values: Tensor, change: Tensor, gains: Tensor, dropout: DropoutMask) -> Tensor:
    """`add_dropped` with a gain for each column of the change, as in LayerScale. Its group is `activation`."""
    return _scaled(values, change, gains, dropout[0], dropout[1])


@operation("activation", fallback=_stock_gated, suits=_suits)
def apply_gates(values: Tensor, gates: Tensor, dropout: DropoutMask) -> Tensor:
    """Multiplies the values by gates of the same shape, and then applies dropout. Its group is `activation`."""
    return _gated(values, gates, dropout[0], dropout[1])
