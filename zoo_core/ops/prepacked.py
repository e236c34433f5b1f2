"""Weights that a loaded model holds in the form in which it multiplies them."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, float32, nn

from zoo_core.base import machine
from zoo_core.ops.operators import define, operator
from zoo_core.ops.precision import bfloat16_bits, products
from zoo_core.ops.program import aligned_memory
from zoo_core.ops.table import EmbeddingTable
from zoo_core.ops.tracing import on_host
from zoo_core.runtime.parameters import parameters_of

_VALUES_IN_WORD = {"float32": 1, "bfloat16": 2, "int8": 4}  # in the order of Precision in words.h
_LARGE = 2**15  # values; a smaller weight costs little memory, and is more often read by other operators too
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
        """Computes a dense layer, (T, inputs) -> (T, outputs), with a kernel. That may take numpy arrays too."""
        raise NotImplementedError

    def rows(self, ids: np.ndarray) -> np.ndarray:
        """Returns the rows with these numbers in float32. The numbers lie inside the matrix."""
        raise NotImplementedError

    def asnumpy(self) -> np.ndarray:
        """Returns the whole matrix in float32."""
        return self.rows(np.arange(self.shape[0]))


def empty_panels(outputs: int, words: int) -> np.ndarray:
    """Returns zeros in the layout of prepacked.h, (panels, words, outputs in a panel), as aligned uint32."""
    width = products().panel
    count = -(-outputs // width)
    panels = aligned_memory(4 * count * words * width).view(np.uint32).reshape(count, words, width)
    panels.fill(0)
    return panels


class PrepackedWeight(PreparedWeight):
    """A matrix in float32, bfloat16 or int8, laid out for c/prepacked.c. Stock operators refuse it."""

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


def _look_up(table: PreparedWeight, ids: np.ndarray) -> np.ndarray:
    if ids.size and not 0 <= ids.min() <= ids.max() < table.shape[0]:
        raise IndexError(f"An id lies outside a table of {table.shape[0]:,} rows.")
    return table.rows(ids)


class PrepackedWeights:
    """Packs each weight of a network when a dense layer first uses it.

    The packed form takes the place of a large parameter, so that the weight is held once. A table that is also an
    output layer keeps its parameter, for looking rows up.
    """

    def __init__(self, network: nn.Cell, precision: str) -> None:
        self._network, self.precision = network, precision
        self.replaces = True
        """Whether the parameters may be taken out of the network."""
        self._beside: dict[int, PreparedWeight] = {}
        self._replaced: list[tuple[list[tuple[nn.Cell, str]], PreparedWeight, str, bool]] = []
        self._places = self._find_places()
        self._packed_values = self._returned = 0
        cells = [cell for _, cell in network.cells_and_names() if not isinstance(cell, EmbeddingTable)]
        self._all_values = sum(weight.size for cell in cells for weight in cell.get_parameters(expand=False))

    def are_few(self) -> bool:
        """Tells whether less than half of the weights outside tables have been packed."""
        return 2 * self._packed_values < self._all_values

    def _find_places(self) -> dict[int, list[tuple[nn.Cell, str]]]:
        places = defaultdict(list)
        for _, cell in self._network.cells_and_names():
            for name, parameter in cell._params.items():
                places[id(parameter)].append((cell, name))
        return dict(places)

    def of(self, weight: Any) -> PreparedWeight | None:
        """Returns the packed form of a weight, or None if it is computed, and so may differ from call to call."""
        if isinstance(weight, PreparedWeight):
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
        only_in_dense_layers = all(name == "weight" and not isinstance(cell, EmbeddingTable) for cell, name in places)
        if self.replaces and only_in_dense_layers and weight.size >= _LARGE:
            self._replace(weight, packed)
        else:
            self._beside[id(weight)] = packed
        return packed

    def adopt(self, weights: Mapping[str, PreparedWeight]) -> None:
        """Puts weights in the places of the parameters with their paths, which are still blank."""
        parameters = parameters_of(self._network)
        for path, weight in weights.items():
            self._replace(parameters[path], weight)
            self._packed_values += parameters[path].size

    def return_memory(self) -> None:
        """Gives the system the memory of the parameters that have been replaced since the last call."""
        if self._returned != len(self._replaced):
            self._returned = len(self._replaced)
            machine.return_free_memory()

    def _replace(self, weight: Parameter, packed: PreparedWeight) -> None:
        places = self._places.pop(id(weight))
        for cell, name in places:
            cell._params[name], cell.__dict__[name] = None, packed  # its place keeps the order of the parameters
            if isinstance(cell, EmbeddingTable):
                cell.look_up = partial(on_host, partial(_look_up, packed))
        weight.param_info.obj = None  # or this circle would keep its memory until Python next collects garbage
        self._replaced.append((places, packed, weight.name, weight.requires_grad))

    def restore(self) -> bool:
        """Gives the network its parameters back for good, and forgets what was packed. Returns whether any was gone."""
        any_gone, self.replaces = bool(self._replaced), False
        while self._replaced:
            places, packed, parameter_name, trained = self._replaced.pop()
            weight = Parameter(Tensor.from_numpy(packed.asnumpy()), parameter_name, trained)
            for cell, name in places:
                del cell.__dict__[name]
                cell._params[name] = weight
                cell.__dict__.pop("look_up", None)
        self._beside, self._places = {}, self._find_places()
        return any_gone
