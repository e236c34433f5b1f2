"""Dropout whose masks are a function of a key, so that a resumed run draws the same ones.

Drawing a random number for each element is slow on a CPU. So a mask is put together from pieces of 64 elements, each
picked at random from a fixed table of random pieces.
"""

from functools import cache
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, float32, int64, nn, ops

from zoo_core.base.rng import generator
from zoo_core.ops.layers.activation import DropoutMask, activate
from zoo_core.ops.library import fused
from zoo_core.ops.operators import constant
from zoo_core.runtime.parameters import Unsaved, assign

# ops/c/dropout.h draws the same masks from the same numbers.
_PIECE = 64
_TABLE_PIECES = 8192
_PRIME = 2**26 - 5  # on a CPU the remainder is taken in float64, so every product must stay below 2^53
_add, _mul, _mod, _gather = ops.Add(), ops.Mul(), ops.FloorMod(), ops.Gather()


class Dropout(nn.Cell):
    """Zeroes a share `p` of its input while training. Unlike a plain `nn.Dropout`, it can be replayed.

    In zoo's runner the mask is keyed by seed, update, micro-batch and layer. A layer draws one mask for each
    micro-batch, so give each use its own layer or its own `salt`. In any other loop this is ordinary dropout.
    """

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p, self.site = p, 0
        self.key: DropoutKey | None = None

    def construct(self, values: Tensor, salt: int = 0) -> Tensor:
        if not self.training or self.p == 0:
            return values
        if self.key is None:
            return ops.dropout(values, self.p)
        if values.dtype == float32 and fused("activation"):
            return activate("identity", values, dropout_mask(self, salt))
        return _masked(values, self.p, self.key.numbers, _first_counter(self.site, salt))


class KeyedPerCall:
    """Marks a converted dropout cell. Its author may call it many times, so each call draws a mask of its own."""

    share: float
    key: Any  # a DropoutKey, or None outside zoo's runner


def _masked(values: Tensor, p: float, key: Tensor, first: int) -> Tensor:
    size, (multiplier, offset) = values.size, ops.split(key, 1)
    counters, prime = ops.arange(first, first + (size + _PIECE - 1) // _PIECE), constant((_PRIME,), "int64")
    mixed = _mod(_add(_mul(counters, multiplier), offset), prime)
    mask = _gather(_table(p), _mod(_mod(_mul(mixed, mixed), prime), constant((_TABLE_PIECES,), "int64")), 0)
    if size % _PIECE != 0:
        mask = mask.reshape(-1)[:size]
    return _mul(values, ops.cast(mask.reshape(values.shape), values.dtype))


def dropout_mask(dropout: Dropout | None, salt: int = 0) -> DropoutMask:
    """Returns the two tensors from which a kernel draws this layer's mask itself, with `dropout_of` in dropout.h."""
    if dropout is None or not dropout.training or dropout.p == 0:
        return constant((0,), "int64"), constant((0,), "int64")
    key = ops.randint(1, _PRIME, (2,), dtype=int64) if dropout.key is None else dropout.key.numbers
    return key, _for_kernels(dropout.p, dropout.site, salt)


class DropoutKey(Unsaved):
    """The key that all dropout layers inside `cells` share. With it a counter is hashed to a piece of the table."""

    def __init__(self, *cells: nn.Cell) -> None:
        super().__init__()
        self.numbers = Parameter(Tensor([1, 0], int64), name="dropout_key", requires_grad=False)
        every = {id(inner): inner for cell in cells for _, inner in cell.cells_and_names()}.values()
        layers = [inner for inner in every if isinstance(inner, Dropout) and inner.p > 0]
        for site, layer in enumerate(layers):
            layer.key, layer.site = self, site
        converted = [inner for inner in every if isinstance(inner, KeyedPerCall) and inner.share > 0]
        self.stream = (
            Parameter(Tensor([1, 0], int64), name="dropout_stream", requires_grad=False) if converted else None
        )
        for stock_layer in converted:
            stock_layer.key = self

    def set(self, key: int) -> None:
        assign(self.numbers, generator(key).integers(1, _PRIME, size=2))
        if self.stream is not None:
            assign(self.stream, generator(key, "stream").integers(1, _PRIME, size=2))

    def drop_afresh(self, values: Tensor, p: float) -> Tensor:
        """Moves the stream's key on, as Lehmer's generator does, and drops by the new one."""
        key = _mod(_mul(self.stream, constant((48_271, 69_621), "int64")), constant((_PRIME,), "int64"))
        ops.assign(self.stream, key)
        if values.dtype == float32 and ops.isconstant(values.shape) and fused("activation"):
            return activate("identity", values, (key, _for_kernels(p, 0, 0)))
        return _masked(values, p, key, 0)


@ops.constexpr
def _first_counter(site: int, salt: int) -> int:
    return (site * 41_475_557 + salt * 27_797_391) % _PRIME


@cache
def _kept(p: float) -> np.ndarray:
    """Every column keeps the same number of elements, so that each element's expected value is exactly its input."""
    column = np.arange(_TABLE_PIECES) < max(round((1 - p) * _TABLE_PIECES), 1)
    return generator(0).permuted(np.repeat(column[:, None], _PIECE, axis=1), axis=0)


@ops.constexpr
@cache
def _table(p: float) -> Tensor:
    return Tensor(_kept(p) * np.float32(_TABLE_PIECES / _kept(p)[:, 0].sum()))


@ops.constexpr
@cache
def _for_kernels(p: float, site: int, salt: int) -> Tensor:
    bits = np.packbits(_kept(p), axis=1, bitorder="little").view("<i8").ravel()
    return Tensor(np.append([_first_counter(site, salt), _kept(p)[:, 0].sum()], bits))
