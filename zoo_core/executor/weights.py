"""Which weights of a loaded network are packed, and what stands in for those whose parameters are gone."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, mint, nn

from zoo_core.base import machine
from zoo_core.executor.interception import not_intercepted
from zoo_core.executor.steps import leaves
from zoo_core.ops.prepacked import PrepackedWeight, PreparedWeight
from zoo_core.ops.table import EmbeddingTable
from zoo_core.runtime.parameters import parameters_of

Place = tuple[Hashable, ...]
_LARGE = 2**15  # values; a smaller weight costs little memory, and is more often read by other operators too
_WORD_TABLE = 8192, 64  # the fewest rows and columns; a smaller table, as of positions, is not worth rounding
_TAG = "zoo.stand-in"


def place_of(tensor: Tensor) -> Place:
    """Two tensors with the same place are the same view of the same memory. It starts with that memory's address."""
    return _address(tensor), tensor.storage_offset(), tensor._shape, tuple(tensor.stride()), tensor.dtype


def _address(tensor: Tensor) -> int:
    if tensor.has_init:  # it has no memory yet
        tensor.init_data()
    return tensor._data_ptr() - tensor.storage_offset() * tensor.itemsize


class Replaced:
    """A weight that is held only in a prepared form, until something other than a product or a look-up needs it."""

    def __init__(self, prepared: PreparedWeight) -> None:
        self.prepared, self.is_current = prepared, True

    @cached_property
    def whole(self) -> Tensor:
        return not_intercepted(Tensor.from_numpy, self.prepared.asnumpy())

    def look_up(self, ids: np.ndarray) -> np.ndarray:
        rows, width = self.prepared.shape
        if ids.size and not 0 <= ids.min() <= ids.max() < rows:
            raise IndexError(f"An id lies outside a table of {rows:,} rows.")
        return self.prepared.rows(ids.reshape(-1)).reshape(*ids.shape, width)


class _StandIn(Tensor):
    """It tells the shape of a weight, and holds one number. Operators are given the weight in its place."""

    @property
    def shape(self) -> tuple[int, int]:
        return self._get_user_data(_TAG).prepared.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def asnumpy(self) -> np.ndarray:
        return original(self).asnumpy()

    def __getitem__(self, index: Any) -> Tensor:
        return original(self)[index]


def standing_for(source: Replaced | Tensor, tensor: Tensor) -> Tensor:
    tensor._set_user_data(_TAG, source)  # an operator sees only the tensor inside, and not its class
    return tensor


def replaced_by(value: Any) -> Replaced | None:
    source = value._get_user_data(_TAG) if isinstance(value, Tensor) else None
    return source if isinstance(source, Replaced) else None


def original(value: Any) -> Any:
    """Returns what a tensor stands for, if anything, and else the value itself."""
    source = value._get_user_data(_TAG) if isinstance(value, Tensor) else None
    return value if source is None else source.whole if isinstance(source, Replaced) else source


def _is_table(holders: list[tuple[nn.Cell, str]]) -> bool:
    return any(isinstance(cell, EmbeddingTable | nn.Embedding | mint.nn.Embedding) for cell, _ in holders)


class PrepackedWeights:
    """Packs each weight of a network when a product first uses it.

    A stand-in takes the place of a large parameter, so that the weight is held once. A table that is also an output
    layer keeps its parameter, for looking rows up, unless it is a word table in int8.
    """

    def __init__(self, network: nn.Cell, precision: str) -> None:
        self._network, self.precision = network, precision
        self.version = 0
        """It rises whenever a weight changes, or its place."""
        self._replaces = True
        self._packed: dict[Place, PreparedWeight] = {}
        self._replaced: list[tuple[list[tuple[nn.Cell, str]], Replaced, str, bool]] = []
        self._holders: dict[int, list[tuple[nn.Cell, str]]] | None = None
        self._packed_values = self._returned = 0
        cells = [cell for _, cell in network.cells_and_names() if not isinstance(cell, EmbeddingTable)]
        self._all_values = sum(weight.size for cell in cells for weight in cell.get_parameters(expand=False))

    def are_few(self) -> bool:
        """Tells whether less than half of the weights outside tables have been packed."""
        return 2 * self._packed_values < self._all_values

    def _holders_of(self, address: Any) -> list[tuple[nn.Cell, str]]:
        if self._holders is None:
            self._holders = defaultdict(list)
            for _, cell in self._network.cells_and_names():
                for name, parameter in cell._params.items():
                    if parameter is not None:
                        self._holders[_address(parameter)].append((cell, name))
        return self._holders.get(address, [])

    def of(self, weight: Any) -> PreparedWeight | None:
        """Returns the packed form of a parameter or of a view of one. Any other matrix may differ in the next call."""
        if replaced := self.table(weight):
            return replaced.prepared
        if replaced_by(weight):
            return None
        weight = original(weight)
        if not isinstance(weight, Tensor) or not (holders := self._holders_of((place := place_of(weight))[0])):
            return None
        if place in self._packed:
            return self._packed[place]
        parameter = holders[0][0]._params[holders[0][1]]
        if parameter.size % weight.size:  # a slice that follows the input's length would be packed without end
            return None
        # The rows of a 1 x 1 convolution are too short for int8 to gain.
        precision = self.precision if parameter.ndim == 2 else self.precision.replace("int8", "float32")
        packed = PrepackedWeight(not_intercepted(weight.asnumpy), precision)
        self._packed_values += weight.size if parameter.ndim == 2 else 0
        is_large = place == place_of(parameter) and weight.size >= _LARGE
        if is_large and not _is_table(holders) and self._may_replace(parameter):
            self._replace(parameter, packed)
        else:
            self._packed[place] = packed
        return packed

    def table(self, weight: Any) -> Replaced | None:
        """Returns what to look a matrix's rows up in, if not itself. In int8, a word table is packed on first use."""
        if replaced := replaced_by(weight):
            return replaced if replaced.is_current else None
        if self.precision != "int8" or not isinstance(weight, Parameter) or weight.ndim != 2:
            return None
        is_large = all(size >= least for size, least in zip(weight._shape, _WORD_TABLE, strict=True))
        if not (is_large and _is_table(self._holders_of(_address(weight))) and self._may_replace(weight)):
            return None
        return self._replace(weight, PrepackedWeight(not_intercepted(weight.asnumpy), "int8"))

    def _may_replace(self, weight: Parameter) -> bool:
        return self._replaces and _address(weight) not in self._in_collections

    @cached_property
    def _in_collections(self) -> set[int]:
        """The addresses of parameters that a cell holds in a tuple, a list or a dict too, as nn.LSTM does."""
        held = [
            value
            for _, cell in self._network.cells_and_names()
            for name, value in vars(cell).items()
            if name != "_params" and isinstance(value, tuple | list | dict)
        ]
        return {_address(leaf) for leaf in leaves(held) if isinstance(leaf, Parameter)}

    def adopt(self, weights: Mapping[str, PreparedWeight]) -> None:
        """Puts weights in the places of the parameters with their paths, which are still blank."""
        parameters = parameters_of(self._network) if weights else {}
        for path, weight in weights.items():
            self._replace(parameters[path], weight)
            self._packed_values += parameters[path].size

    def return_memory(self) -> None:
        """Gives the system the memory of the parameters that have been replaced since the last call."""
        if self._returned != len(self._replaced):
            self._returned = len(self._replaced)
            machine.return_free_memory()

    def _replace(self, weight: Parameter, packed: PreparedWeight) -> Replaced:
        address, replaced = _address(weight), Replaced(packed)
        holders, stand_in = self._holders_of(address), standing_for(replaced, _StandIn([[math.nan]]))
        self._replaced.append((list(holders), replaced, weight.name, weight.requires_grad))
        for cell, name in holders:
            cell._params[name], cell.__dict__[name] = None, stand_in  # its place keeps the order of the parameters
        holders.clear()
        weight.param_info.obj = None  # or this circle would keep its memory until Python next collects garbage
        return replaced

    def will_change(self, tensor: Any) -> None:
        """Drops what was made from a tensor, if it is one of the network's weights."""
        if replaced := replaced_by(tensor):
            replaced.is_current = False
            self._forget()
        elif isinstance(tensor, Tensor) and self._holders_of(address := _address(original(tensor))):
            self._forget([place for place in self._packed if place[0] == address])

    def _forget(self, places: Collection[Place] = ()) -> None:
        for place in places:
            del self._packed[place]
        self._holders = None
        self.version += 1

    def restore(self) -> None:
        """Gives the network its parameters back for good."""
        self._replaces = False
        while self._replaced:
            holders, replaced, parameter_name, trained = self._replaced.pop()
            weight = Parameter(replaced.whole, parameter_name, trained)
            for cell, name in holders:
                del cell.__dict__[name]
                cell._params[name] = weight
        self._forget(list(self._packed))
