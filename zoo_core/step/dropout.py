"""Dropout whose masks are a function of a key, so that a resumed run draws the same ones.

Drawing a random number for each element is slow on a CPU. So a mask is put together from pieces of 64 elements, each
picked at random from a fixed table of random pieces.
"""

from functools import cache

import numpy as np
from mindspore import Parameter, Tensor, int64, nn, ops

from zoo_core.data.keys import generator
from zoo_core.engine import Unsaved, assign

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
        self.p = p
        self.keyed = False

    def construct(self, values: Tensor, salt: int = 0) -> Tensor:
        if not self.training or self.p == 0:
            return values
        if not self.keyed:
            return ops.dropout(values, self.p)
        size = values.size
        first = (self.site * 41_475_557 + salt * 27_797_391) % _PRIME
        mask = _gather(self.table, self.key(ops.arange(first, first + (size + _PIECE - 1) // _PIECE)), 0)
        if size % _PIECE != 0:
            mask = mask.reshape(-1)[:size]
        return _mul(values, ops.cast(mask.reshape(values.shape), values.dtype))


class DropoutKey(Unsaved):
    """The key that all dropout layers inside `cell` share. It hashes a counter to a piece of the table."""

    def __init__(self, cell: nn.Cell) -> None:
        super().__init__()
        self.multiplier = Parameter(Tensor(1, int64), name="dropout_multiplier", requires_grad=False)
        self.offset = Parameter(Tensor(0, int64), name="dropout_offset", requires_grad=False)
        self.prime, self.table_pieces = Tensor(_PRIME, int64), Tensor(_TABLE_PIECES, int64)
        layers = [inner for _, inner in cell.cells_and_names() if isinstance(inner, Dropout) and inner.p > 0]
        for site, layer in enumerate(layers):
            layer.key, layer.site, layer.table, layer.keyed = self, site, _table(layer.p), True

    def set(self, key: int) -> None:
        multiplier, offset = generator(key).integers(1, _PRIME, size=2)
        assign(self.multiplier, multiplier)
        assign(self.offset, offset)

    def construct(self, counter: Tensor) -> Tensor:
        mixed = _mod(_add(_mul(counter, self.multiplier), self.offset), self.prime)
        return _mod(_mod(_mul(mixed, mixed), self.prime), self.table_pieces)


@cache
def _table(p: float) -> Tensor:
    """Every column keeps the same number of elements, so that each element's expected value is exactly its input."""
    kept = max(round((1 - p) * _TABLE_PIECES), 1)
    column = np.where(np.arange(_TABLE_PIECES) < kept, _TABLE_PIECES / kept, 0).astype(np.float32)
    return Tensor(generator(0).permuted(np.repeat(column[:, None], _PIECE, axis=1), axis=0))
