"""Dropout whose masks are a function of a key, so that a resumed run draws the same ones.

Drawing a random number for each element is slow on a CPU. So a mask is put together from pieces of 64 elements, each
picked at random from a fixed table of random pieces.
"""

from functools import cache
from typing import Any, ClassVar

import numpy as np
from mindspore import Parameter, Tensor, int64, nn, ops

from zoo_core.base.rng import generator
from zoo_core.ops import onnx
from zoo_core.ops.converted import Converted
from zoo_core.ops.operation import operation
from zoo_core.ops.operators import Gradients, constant, define
from zoo_core.runtime.parameters import Unsaved, assign

# ops/c/dropout.h draws the same masks from the same numbers.
_PIECE = 64
_TABLE_PIECES = 8192
_PRIME = 2**26 - 5  # on a CPU the remainder is taken in float64, so every product must stay below 2^53
_add, _mul, _mod, _gather = ops.Add(), ops.Mul(), ops.FloorMod(), ops.Gather()

DropoutMask = tuple[Tensor, Tensor]
"""What `dropout_mask` gives: the key, and the layer's first counter, its count of kept pieces and its table of bits."""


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
        return drop(values, dropout_mask(self, salt))


class KeyedPerCall:
    """Marks a converted dropout cell. Its author may call it many times, so each call draws a mask of its own."""

    share: float
    key: Any  # a DropoutKey, or None outside zoo's runner


def dropout_mask(dropout: Dropout | None, salt: int = 0) -> DropoutMask:
    """Returns the two tensors from which a kernel draws this layer's mask itself, with `dropout_of` in dropout.h."""
    if dropout is None or not dropout.training or dropout.p == 0:
        return constant((0,), "int64"), constant((0,), "int64")
    key = ops.randint(1, _PRIME, (2,), dtype=int64) if dropout.key is None else dropout.key.numbers
    return key, _layer_numbers(dropout.p, dropout.site, salt)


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

    def next_key(self) -> Tensor:
        """Moves the stream's key on, as Lehmer's generator does. In a graph, nothing that it returns is a constant."""
        key = _mod(_mul(self.stream, constant((48_271, 69_621), "int64")), constant((_PRIME,), "int64"))
        ops.assign(self.stream, key)
        return key

    def drop_afresh(self, values: Tensor, p: float) -> Tensor:
        return drop(values, (self.next_key(), _layer_numbers(p, 0, 0)))


@cache
def _kept(count: int) -> np.ndarray:
    """Every column keeps the same number of elements, so that each element's expected value is exactly its input."""
    column = np.arange(_TABLE_PIECES) < count
    return generator(0).permuted(np.repeat(column[:, None], _PIECE, axis=1), axis=0)


@ops.constexpr
@cache
def _layer_numbers(p: float, site: int, salt: int) -> Tensor:
    first, count = (site * 41_475_557 + salt * 27_797_391) % _PRIME, max(round((1 - p) * _TABLE_PIECES), 1)
    bits = np.packbits(_kept(count), axis=1, bitorder="little").view("<i8").ravel()
    return Tensor(np.append([first, count], bits))


@cache
def _factors(count: int) -> Tensor:
    return Tensor(_kept(count) * np.float32(_TABLE_PIECES / count))


@ops.constexpr
def _unpacked(layer: Tensor) -> tuple[int, Tensor]:
    """Returns a layer's first counter and its table as factors, since stock operators are slow at taking bits apart."""
    first, count = layer.asnumpy()[:2].tolist()
    return first, _factors(count)


def _fallback(values: Tensor, dropout: DropoutMask) -> Tensor:
    size, (multiplier, offset), (first, table) = values.size, ops.split(dropout[0], 1), _unpacked(dropout[1])
    counters, prime = ops.arange(first, first + (size + _PIECE - 1) // _PIECE), constant((_PRIME,), "int64")
    mixed = _mod(_add(_mul(counters, multiplier), offset), prime)
    mask = _gather(table, _mod(_mod(_mul(mixed, mixed), prime), constant((_TABLE_PIECES,), "int64")), 0)
    if size % _PIECE != 0:
        mask = mask.reshape(-1)[:size]
    return _mul(values, ops.cast(mask.reshape(values.shape), values.dtype))


def _back(x: Tensor, key: Tensor, layer: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return _drop_gradient(dy, key, layer), ops.zeros_like(key), None


_drop = define("drop", lambda x, *_: x, _back, "*")
_drop_gradient = define("drop/back", lambda dy, *_: dy)


class _StockDropout(Converted, KeyedPerCall):
    stands_in_for: ClassVar = {"dropout": ("Dropout",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {"share": round(1 - cell.dropout.keep_prob, 12), "key": None}

    @staticmethod
    def follow_attributes(cell: Any) -> None:
        cell.dropout = ops.Dropout(cell.keep_prob if cell.p is None else 1.0 - cell.p)

    def kernel_takes(self, x: Tensor) -> bool:
        return self.training and self.key is not None and self.keep_prob != 1 and self.p != 0

    def with_kernel(self, x: Tensor) -> Tensor:
        return self.key.drop_afresh(x, self.share)


class _ChannelDropout(Converted, KeyedPerCall):
    stands_in_for: ClassVar = {"dropout2d": ("Dropout2D",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        if isinstance(cell, nn.Dropout1d):
            share, axes = cell.prob, 1
        else:
            share, axes = 0 if cell.keep_prob == 1 else 1 - cell.dropout2d.keep_prob, 2
        return {"share": share, "channel_axes": axes, "key": None} if share < 1 else None

    def kernel_takes(self, x: Tensor) -> bool:
        return self.training and self.key is not None

    def with_kernel(self, x: Tensor) -> Tensor:
        shape = x.shape[: x.ndim - self.channel_axes] + (1,) * self.channel_axes
        return x * self.key.drop_afresh(ops.ones(shape, x.dtype), self.share)


@operation(
    "activation",
    fallback=_fallback,
    cells={nn.Dropout: _StockDropout, nn.Dropout1d: _ChannelDropout, nn.Dropout2d: _ChannelDropout},
)
def drop(values: Tensor, dropout: DropoutMask) -> Tensor:
    """Multiplies values of any shape by a mask that is turned on. Its group is `activation`."""
    return _drop(values, dropout[0], dropout[1])


def apply_mask(values: Tensor, dropout: DropoutMask) -> Tensor:
    """Does in a fallback what a kernel does with `dropped`. The mask may be turned off."""
    return values if dropout[1].size == 1 else drop(values, dropout)


def refuse_in_onnx(dropout: tuple[onnx.Tensor, onnx.Tensor]) -> None:
    """An ONNX form leaves the mask out, which is right only if it is turned off."""
    if dropout[1].shape != (1,):
        raise onnx.Untranslatable("dropout that is still in training mode")
