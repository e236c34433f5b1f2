"""Rotary positions."""

from mindspore import Tensor, ops

from zoo_core.ops.operation import operation
from zoo_core.ops.operators import Gradients, Shape, define

_add, _mul, _halves = ops.Add(), ops.Mul(), ops.Split(3, 2)


def _rotated_shape(values: Shape, cosines: Shape, sines: Shape) -> Shape:
    if values[3] % 2 or cosines[2] not in (1, values[2]):
        raise ValueError(f"Angles of the shape {cosines} cannot turn {values}, whose last axis must also be even.")
    return values


def _back(values: Tensor, cosines: Tensor, sines: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return _to_values(dy, cosines, sines), ops.zeros_like(cosines), ops.zeros_like(sines)


_rotate = define("rotate_halves", _rotated_shape, _back, "RWHD RWhD RWhD")
_to_values = define("rotate_halves_back", _rotated_shape)


def _fallback(values: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    first, second = _halves(values)
    kept, taken = (
        _mul(values, ops.stop_gradient(cosines)),
        _mul(ops.concat((second, first), 3), ops.stop_gradient(sines)),
    )
    return _add(kept, taken)


@operation("attention", fallback=_fallback)
def rotate(values: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """Turns each value in a head's first half with its partner in the second half. Its group is `attention`.

    The values are (R rows, W tokens, H heads, D). The cosines and sines are (R, W, 1, D) or (R, W, H, D), and get no
    gradient. Both halves have the same angles, and the sines of the first half are negated.
    """
    return _rotate(values, cosines, sines)
