"""Weights that a loaded model holds in the form in which it multiplies them."""

from typing import Any

import numpy as np
from mindspore import Tensor, float32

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


def empty_panels(outputs: int, words: int) -> np.ndarray:
    """Returns zeros in the layout of prepacked.h, (panels, words, outputs in a panel), as aligned uint32."""
    width = products().panel
    count = -(-outputs // width)
    panels = aligned_memory(4 * count * words * width).view(np.uint32).reshape(count, words, width)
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
        padding = -inputs % (16 if precision == "int8" else _VALUES_IN_WORD[precision])
        self._panels = empty_panels(outputs, (inputs + padding) // _VALUES_IN_WORD[precision])
        for number, panel in enumerate(self._panels):  # a panel at a time stays in the cache
            rows = slice(number * panel.shape[1], (number + 1) * panel.shape[1])
            words = self._words(np.pad(weight[rows], ((0, 0), (0, padding))) if padding else weight[rows], rows)
            panel[:, : len(words)] = words.view(np.uint32).T

    def _words(self, values: np.ndarray, rows: slice) -> np.ndarray:
        if self.precision == "float32":
            return np.ascontiguousarray(values)
        if self.precision == "bfloat16":
            return bfloat16_bits(values)
        scales = _int8_scales(values)
        codes = np.rint(values / scales[:, None]).astype(np.int8)
        self._columns[:, rows] = scales, codes.sum(axis=1, dtype=np.int32)
        return codes

    def rows(self, ids: np.ndarray) -> np.ndarray:
        panel, lane = np.divmod(ids, self._panels.shape[2])
        words = np.ascontiguousarray(self._panels[panel, :, lane])
        if self.precision == "float32":
            return words.view(np.float32)
        if self.precision == "bfloat16":
            return (words.view(np.uint16)[:, : self.shape[1]].astype(np.uint32) << 16).view(np.float32)
        return words.view(np.int8)[:, : self.shape[1]] * self._columns[0, ids, None]

    def product(self, values: Tensor, bias: Tensor | None = None) -> Tensor:
        return operator("prepacked_dense")(*self.arguments(values, _NO_BIAS if bias is None else bias))

    def arguments(self, values: Any, bias: Any = _NO_BIAS) -> tuple[Any, ...]:
        """Returns the inputs of the kernel `prepacked_dense`."""
        return values, self._panels, self._columns, self._kind, bias


def _int8_scales(values: np.ndarray) -> np.ndarray:
    """Returns each output's scale. Weights that share a 16-bit sum must total 128 at most, as 129 * 255 overflows."""
    scales, words = np.abs(values).max(axis=1) / 127, products().narrow_words
    if not words:
        return np.maximum(scales, 1e-30)
    for side in (np.maximum(values, 0), np.maximum(-values, 0)):
        pairs = (side[:, ::2] + side[:, 1::2]).reshape(len(values), -1, words, 2)
        sums = sum(pairs[:, :, word] for word in range(words))
        scales = np.maximum(scales, np.max(sums, axis=(1, 2)) / (128 - words))  # rounding adds up to 1 for each word
    return np.maximum(scales, 1e-30)
