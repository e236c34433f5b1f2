"""Dropout whose masks are a function of a key, so that a resumed run draws the same ones.

Drawing a random number for each element is slow on a CPU. So a mask is put together from pieces of 64 elements, each
picked at random from a fixed table of random pieces.
"""

from functools import cache

import numpy as np
from mindspore import Parameter, Tensor, float32, int64, nn, ops

from zoo_core.data.keys import generator
from zoo_core.engine import Unsaved, assign
from zoo_core.kernels.library import fused
from zoo_core.kernels.operators import constant
from zoo_core.kernels.tokens import Draw, activate

# kernels/c/dropout.h draws the same masks from the same numbers.
_PIECE = 64
_TABLE_PIECES = 8192
_PRIME = 2**26 - 5  # on a CPU the remainder is taken in float64, so every product must stay below 2^53
_add, _mul, _mod, _gather = ops.Add(), ops.Mul(), ops.FloorMod(), ops.Gather()


class Dropout(nn.Cell):
    """Zeroes a share `p` of its input while training. Use it in place of `nn.Dropout`, which cannot be replayed.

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
            return activate("apply_identity", values, draw(self, salt))
        size, first = values.size, _first_counter(self.site, salt)
        mask = _gather(_table(self.p), self.key(ops.arange(first, first + (size + _PIECE - 1) // _PIECE)), 0)
        if size % _PIECE != 0:
            mask = mask.reshape(-1)[:size]
        return _mul(values, ops.cast(mask.reshape(values.shape), values.dtype))


def draw(dropout: Dropout | None, salt: int = 0) -> Draw:
    """For a kernel that applies a layer's mask itself."""
    if dropout is None or not dropout.training or dropout.p == 0:
        return constant((0,), "int64"), constant((0,), "int64")
    key = ops.randint(1, _PRIME, (2,), dtype=int64) if dropout.key is None else dropout.key.numbers
    return key, _for_kernels(dropout.p, dropout.site, salt)


class DropoutKey(Unsaved):
    """The key that all dropout layers inside `cell` share. It hashes a counter to a piece of the table."""

    def __init__(self, cell: nn.Cell) -> None:
        super().__init__()
        self.numbers = Parameter(Tensor([1, 0], int64), name="dropout_key", requires_grad=False)
        self.prime, self.table_pieces = Tensor(_PRIME, int64), Tensor(_TABLE_PIECES, int64)
        layers = [inner for _, inner in cell.cells_and_names() if isinstance(inner, Dropout) and inner.p > 0]
        for site, layer in enumerate(layers):
            layer.key, layer.site = self, site

    def set(self, key: int) -> None:
        assign(self.numbers, generator(key).integers(1, _PRIME, size=2))

    def construct(self, counter: Tensor) -> Tensor:
        multiplier, offset = ops.split(self.numbers, 1)
        mixed = _mod(_add(_mul(counter, multiplier), offset), self.prime)
        return _mod(_mod(_mul(mixed, mixed), self.prime), self.table_pieces)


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
