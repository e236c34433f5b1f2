"""Weights that a loaded model holds in the form in which it multiplies them."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from mindspore import Tensor, float32

from zoo_core.ops.library import call
from zoo_core.ops.operators import define, operator
from zoo_core.ops.precision import bfloat16_bits, products

_VALUES_IN_WORD = {"float32": 1, "bfloat16": 2, "int8": 4}  # in the order of Precision in words.h
LINE = 64
"""The bytes in a line of the cache."""
_NO_BIAS = np.empty(0, np.float32)

define("prepacked_dense", lambda x, panels, columns, *_: (*x[:-1], columns[1]))


class PreparedWeight:
    """The base of a matrix that a loaded model holds in a form of its own, such as a compressed one.

    If a `PackedFormat` unpacks one for a dense layer or an embedding table, it takes the place of that parameter. The
    model turns it back into float32 only when something else needs the weight, such as an export.
    """

    dtype = float32
    shape: tuple[int, int]
    """Its outputs and its inputs."""
    precision: str
    """The precision of its products, which the model reports as its own."""

    def product(self, values: Tensor, bias: Tensor | None = None) -> Tensor:
        """Computes a dense layer, (..., inputs) -> (..., outputs), with a kernel. That may take numpy arrays too."""
        raise NotImplementedError

    def rows(self, ids: np.ndarray) -> np.ndarray:
        """Returns the rows with these numbers in float32. The numbers lie inside the matrix."""
        raise NotImplementedError

    def asnumpy(self) -> np.ndarray:
        """Returns the whole matrix in float32."""
        return self.rows(np.arange(self.shape[0]))


def aligned_memory(size: int) -> np.ndarray:
    memory = np.empty(size + LINE, np.uint8)
    return memory[-memory.ctypes.data % LINE :][:size]


class _LargePages:
    """Hands out parts of large arrays, for which numpy asks the system for large pages. Weights stream a fifth faster
    from those. An array is freed with the last of its parts. Hold the engine's lock around this.
    """

    _SIZE = 2**25

    def __init__(self) -> None:
        self._array: Callable[[], np.ndarray | None] = lambda: None
        self._used = 0

    def take(self, size: int) -> np.ndarray:
        if size > self._SIZE // 4:
            return aligned_memory(size)
        if (array := self._array()) is None or self._used + size > self._SIZE:
            array = np.empty(self._SIZE, np.uint8)
            self._array, self._used = weakref.ref(array), -array.ctypes.data % LINE
        first = self._used
        self._used += size + -size % LINE
        return array[first : first + size]


_large_pages = _LargePages()


def empty_panels(outputs: int, words: int) -> np.ndarray:
    """Returns zeros in the layout of prepacked.h, (panels, words, outputs in a panel), as aligned uint32."""
    width = products().panel
    count = -(-outputs // width)
    panels = _large_pages.take(4 * count * words * width).view(np.uint32).reshape(count, words, width)
    panels.fill(0)
    return panels


class PrepackedWeight(PreparedWeight):
    """A matrix in float32, bfloat16 or int8, laid out for c/prepacked.c."""

    def __init__(self, weight: np.ndarray, precision: str) -> None:
        self.precision = precision
        outputs, inputs = weight.shape
        self.shape = outputs, inputs
        self._columns = np.zeros((2, outputs), np.float32)  # each output's scale, and its sum of codes
        self._kind = np.array([list(_VALUES_IN_WORD).index(precision)], np.int32)
        padding = -inputs % (products().rotated if precision == "int8" else _VALUES_IN_WORD[precision])
        self._panels = empty_panels(outputs, (inputs + padding) // _VALUES_IN_WORD[precision])
        if precision == "int8":
            call("pack_int8", np.ascontiguousarray(weight, np.float32), self._panels, self._columns)
            return
        for number, panel in enumerate(self._panels):  # a panel at a time stays in the cache
            rows = weight[number * panel.shape[1] : (number + 1) * panel.shape[1]]
            rows = np.pad(rows, ((0, 0), (0, padding))) if padding else np.ascontiguousarray(rows)
            panel[:, : len(rows)] = (rows if precision == "float32" else bfloat16_bits(rows)).view(np.uint32).T

    def rows(self, ids: np.ndarray) -> np.ndarray:
        if self.precision == "int8":
            rows = np.empty((len(ids), self.shape[1]), np.float32)
            call("int8_rows", np.ascontiguousarray(ids, np.int32), self._panels, self._columns, rows)
            return rows
        panel, lane = np.divmod(ids, self._panels.shape[2])
        words = np.ascontiguousarray(self._panels[panel, :, lane])
        if self.precision == "float32":
            return words.view(np.float32)
        return (words.view(np.uint16)[:, : self.shape[1]].astype(np.uint32) << 16).view(np.float32)

    def product(self, values: Tensor, bias: Tensor | None = None) -> Tensor:
        return operator("prepacked_dense")(*self.arguments(values, _NO_BIAS if bias is None else bias))

    def arguments(self, values: Any, bias: Any = _NO_BIAS) -> tuple[Any, ...]:
        """Returns the inputs of the kernel `prepacked_dense`."""
        return values, self._panels, self._columns, self._kind, bias
