"""Weights of dense layers, laid out once for c/prepacked.c, in float32, bfloat16, int8 or two bits."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, float32, nn

from zoo_core.base import machine
from zoo_core.base.ternary import TernaryMatrix
from zoo_core.ops.precision import bfloat16_bits, products
from zoo_core.ops.program import aligned_memory
from zoo_core.ops.table import Table
from zoo_core.ops.tracing import on_host
from zoo_core.runtime.parameters import parameters_of

_VALUES_IN_WORD = {"float32": 1, "bfloat16": 2, "int8": 4, "ternary": 16}  # in the order of Precision in words.h
_SHIFTS = np.array([0, 2, 4, 6], np.uint8)[:, None]
_LARGE = 2**15  # values; a smaller weight costs little memory, and is more often read by other operators too
_NO_BIAS = np.empty(0, np.float32)


class PrepackedWeight:
    """A matrix (outputs, inputs) as panels (outputs / panel, words, panel). Stock operators refuse it."""

    dtype = float32

    def __init__(self, weight: np.ndarray | TernaryMatrix, precision: str) -> None:
        self.precision = "ternary" if isinstance(weight, TernaryMatrix) else precision
        self.shape = outputs, inputs = weight.shape
        self._columns = np.zeros((2, outputs), np.float32)  # each output's scale, and its sum of codes
        self._kind = np.array([list(_VALUES_IN_WORD).index(self.precision)], np.int32)
        each, panel = _VALUES_IN_WORD[self.precision], products().panel
        depth = inputs + -inputs % (16 if each >= 4 else each)
        self._panels = _aligned((-(-outputs // panel), depth // each, panel))
        for number, first in enumerate(range(0, outputs, panel)):  # a panel at a time stays in the cache
            own = slice(first, first + panel)
            values = weight.signs(own) if isinstance(weight, TernaryMatrix) else weight[own]
            words = self._words(np.pad(values, ((0, 0), (0, depth - inputs))) if depth > inputs else values, own)
            self._panels[number, :, : len(words)] = words.view(np.uint32).T
        if isinstance(weight, TernaryMatrix):
            self._columns[0] = weight.scales.ravel()

    def _words(self, values: np.ndarray, own: slice) -> np.ndarray:
        if self.precision == "float32":
            return np.ascontiguousarray(values)
        if self.precision == "bfloat16":
            return bfloat16_bits(values)
        if self.precision == "int8":
            self._columns[0, own] = scales = _int8_scales(values)
            values = np.rint(values / scales[:, None]).astype(np.int8)
        self._columns[1, own] = values.sum(axis=1, dtype=np.int32)
        if self.precision == "int8":
            return values
        codes = (values + 1).astype(np.uint8).reshape(len(values), -1, 4, 4)
        return np.bitwise_or.reduce(codes << _SHIFTS, axis=2).reshape(len(values), -1)

    def rows(self, chosen: np.ndarray) -> np.ndarray:
        """Some rows of the matrix as it is held, in float32."""
        if chosen.size and not 0 <= chosen.min() <= chosen.max() < self.shape[0]:
            raise IndexError(f"An id lies outside a table of {self.shape[0]:,} rows.")
        panel, lane = np.divmod(chosen, self._panels.shape[2])
        words = np.ascontiguousarray(self._panels[panel, :, lane])
        if self.precision == "float32":
            return words.view(np.float32)
        if self.precision == "bfloat16":
            return (words.view(np.uint16)[:, : self.shape[1]].astype(np.uint32) << 16).view(np.float32)
        codes = words.view(np.int8)
        if self.precision == "ternary":
            codes = (words.view(np.uint8).reshape(len(words), -1, 1, 4) >> _SHIFTS & 3).view(np.int8) - 1
        return codes.reshape(len(words), -1)[:, : self.shape[1]] * self._columns[0, chosen, None]

    def asnumpy(self) -> np.ndarray:
        return self.rows(np.arange(self.shape[0]))

    def arguments(self, values: Any, bias: Any = _NO_BIAS) -> tuple[Any, ...]:
        """The inputs of the kernel `prepacked_dense`."""
        return values, self._panels, self._columns, self._kind, bias


def _int8_scales(values: np.ndarray) -> np.ndarray:
    """One for each output. Weights that share a sum in 16 bits must come to at most 128, since 129 * 255 overflows."""
    scales, words = np.abs(values).max(axis=1) / 127, products().narrow_words
    for side in (np.maximum(values, 0), np.maximum(-values, 0)) if words else ():
        pairs = (side[:, ::2] + side[:, 1::2]).reshape(len(values), -1, words, 2)
        sums = sum(pairs[:, :, word] for word in range(words))
        scales = np.maximum(scales, np.max(sums, axis=(1, 2)) / (128 - words))  # rounding adds up to 1 for each word
    return np.maximum(scales, 1e-30)


def _aligned(shape: tuple[int, int, int]) -> np.ndarray:
    words = aligned_memory(4 * math.prod(shape)).view(np.uint32).reshape(shape)
    words.fill(0)
    return words


class PrepackedWeights:
    """Packs each weight of a network when a dense layer first uses it.

    The packed form takes the place of a large parameter, so that the weight is held once. A table that is also an
    output layer keeps its parameter, for looking rows up.
    """

    def __init__(self, network: nn.Cell, precision: str) -> None:
        self._network, self.precision = network, precision
        self.replaces = True
        """Whether the parameters may be taken out of the network."""
        self._beside: dict[int, PrepackedWeight] = {}
        self._replaced: list[tuple[list[tuple[nn.Cell, str]], PrepackedWeight, str, bool]] = []
        self._places = self._find_places()
        self._packed_values = self._returned = 0
        cells = [cell for _, cell in network.cells_and_names() if not isinstance(cell, Table)]
        self._all_values = sum(weight.size for cell in cells for weight in cell.get_parameters(expand=False))

    def are_few(self) -> bool:
        """Whether less than half of the weights outside tables have been packed."""
        return 2 * self._packed_values < self._all_values

    def _find_places(self) -> dict[int, list[tuple[nn.Cell, str]]]:
        places = defaultdict(list)
        for _, cell in self._network.cells_and_names():
            for name, parameter in cell._params.items():
                places[id(parameter)].append((cell, name))
        return dict(places)

    def of(self, weight: Any) -> PrepackedWeight | None:
        """None for a weight that is computed, and so may differ from call to call."""
        if isinstance(weight, PrepackedWeight):
            return weight
        if not isinstance(weight, Parameter) or id(weight) not in self._places:
            return None
        if id(weight) in self._beside:
            return self._beside[id(weight)]
        if weight.ndim == 4:  # of a 1 x 1 convolution, whose rows are too short for int8 to gain
            precision = self.precision.replace("int8", "float32")
            return self._beside.setdefault(id(weight), PrepackedWeight(weight.asnumpy()[:, :, 0, 0], precision))
        packed = PrepackedWeight(weight.asnumpy(), self.precision)
        self._packed_values += weight.size
        places = self._places[id(weight)]
        is_own = all(name == "weight" and not isinstance(cell, Table) for cell, name in places)
        if self.replaces and is_own and weight.size >= _LARGE:
            self._replace(weight, packed)
        else:
            self._beside[id(weight)] = packed
        return packed

    def load_ternary(self, matrices: Mapping[str, TernaryMatrix]) -> None:
        """Of parameters that are still blank."""
        parameters = parameters_of(self._network)
        for path in matrices:
            self._replace(parameters[path], PrepackedWeight(matrices[path], "int8"))
            self._packed_values += parameters[path].size

    def return_memory(self) -> None:
        """That of the parameters that have been replaced since the last call."""
        if self._returned != len(self._replaced):
            self._returned = len(self._replaced)
            machine.return_free_memory()

    def _replace(self, weight: Parameter, packed: PrepackedWeight) -> None:
        places = self._places.pop(id(weight))
        for cell, name in places:
            cell._params[name], cell.__dict__[name] = None, packed  # its place keeps the order of the parameters
            if isinstance(cell, Table):
                cell.look_up = partial(on_host, packed.rows)
        weight.param_info.obj = None  # or this circle would keep its memory until Python next collects garbage
        self._replaced.append((places, packed, weight.name, weight.requires_grad))

    def restore(self) -> bool:
        """Gives the network its parameters back for good, and forgets what was packed. Returns whether any was gone."""
        any_gone, self.replaces = bool(self._replaced), False
        while self._replaced:
            places, packed, own_name, trained = self._replaced.pop()
            weight = Parameter(Tensor.from_numpy(packed.asnumpy()), own_name, trained)
            for cell, name in places:
                del cell.__dict__[name]
                cell._params[name] = weight
                cell.__dict__.pop("look_up", None)
        self._beside, self._places = {}, self._find_places()
        return any_gone
