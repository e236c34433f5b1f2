"""Gives the dense layers, convolutions and tables of any network LoRA's factors, with no change to its code.

A layer keeps its object and its frozen matrix `W`, and gains the parameters `A` and `B`. Its class changes, so that it
computes with `W + scale * B @ A`. Code that reads the matrix itself gets that sum too, so that the network is always
the one that merging gives.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, partial
from inspect import isfunction
from typing import Any, NamedTuple

import numpy as np
from mindspore import Parameter, Tensor, mint, nn, ops

from zoo_core.ops.layers.dense import DenseLayer, _Dense, activated
from zoo_core.ops.layers.embedding import embed
from zoo_core.ops.layers.low_rank import low_rank_dense, stock_low_rank_dense
from zoo_core.ops.table import EmbeddingTable
from zoo_core.runtime.parameters import assign, parameters_of

DOWN, UP = "_lora_a", "_lora_b"
"""The path of a factor is that of its matrix with one of these."""
_FROZEN = "_frozen"
_DENSE = {
    DenseLayer: ("weight",),
    nn.Dense: ("weight",),
    mint.nn.Linear: ("weight",),
    nn.MultiheadAttention: ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight"),
}
_TABLES = {EmbeddingTable: ("weight",), nn.Embedding: ("embedding_table",), mint.nn.Embedding: ("weight",)}
_add, _mul, _product, _reshape = ops.Add(), ops.Mul(), ops.MatMul(), ops.Reshape()


class Matrix(NamedTuple):
    """A weight, by the cell that holds it and its name there."""

    cell: nn.Cell
    name: str


def dense_matrices(network: nn.Cell) -> dict[str, Matrix]:
    return _matrices(network, _DENSE)


def convolution_weights(network: nn.Cell) -> dict[str, Matrix]:
    """Each counts as a matrix with a row for each output. Those in groups have rows too short to gain."""
    found = _matrices(network, {nn.Conv2d: ("weight",)})
    return {path: matrix for path, matrix in found.items() if matrix.cell.group == 1}


def embedding_tables(network: nn.Cell) -> dict[str, Matrix]:
    return _matrices(network, _TABLES)


def _matrices(network: nn.Cell, kinds: Mapping[Any, tuple[str, ...]]) -> dict[str, Matrix]:
    """Finds the matrices of these kinds of cell, by their paths. One that another cell holds too is left out."""
    paths = {id(weight): path for path, weight in parameters_of(network).items()}
    held = [
        (cell, name, id(weight))
        for _, cell in network.cells_and_names()
        for name, weight in cell.parameters_and_names(expand=False)
    ]
    holders = Counter(weight for _, _, weight in held)
    return {
        paths[weight]: Matrix(cell, name)
        for cell, name, weight in held
        if weight in paths
        and holders[weight] == 1
        and any(isinstance(cell, kind) and name in names for kind, names in kinds.items())
    }


def matrix_path(path: str) -> str:
    """Returns the path of the matrix that a factor updates, and any other weight's path as it is."""
    return path.removesuffix(DOWN).removesuffix(UP)


def add_factors(matrices: list[tuple[Matrix, np.ndarray]], scale: float) -> None:
    """Freezes each matrix and gives it factors: the `A` that comes with it, (rank, columns), and a `B` of zeros."""
    shared_scale, adapted = Tensor(np.array([scale], np.float32)), dict[nn.Cell, tuple[str, ...]]()
    for (cell, name), down in matrices:
        weight = getattr(cell, name)
        weight.requires_grad = False
        for suffix, values in ((DOWN, down), (UP, np.zeros((weight.shape[0], len(down)), np.float32))):
            setattr(cell, name + suffix, Parameter(Tensor(values), name=weight.name + suffix))
        object.__setattr__(cell, name + _FROZEN, weight)  # as a plain attribute, it gets no second path
        cell.lora_scale = shared_scale
        if isinstance(cell, EmbeddingTable):
            cell.sparse = False
        adapted[cell] = (*adapted.get(cell, ()), name)
    for cell, names in adapted.items():
        object.__setattr__(cell, "__class__", _class_for(cell.__class__, names, _low_rank_methods(cell)))


def _look_up(self: Any, ids: Tensor) -> Tensor:
    ids = _reshape(ids, (-1,))
    update = _product(embed(ids, self.weight_lora_b), _mul(self.weight_lora_a, self.lora_scale))
    return _add(ops.stop_gradient(embed(ids, self.weight_frozen)), update)


def _project(self: Any, values: Tensor) -> Tensor:
    return low_rank_dense(
        values, self.weight_frozen, self.bias, self.weight_lora_a, self.weight_lora_b, self.lora_scale
    )


def _with_kernel(self: Any, x: Tensor) -> Tensor:
    y = low_rank_dense(x, self.weight_frozen, self.bias, self.weight_lora_a, self.weight_lora_b, self.lora_scale)
    return activated(y, self.activation) if self.activation_flag else y


def _stock_linear(self: Any, x: Tensor) -> Tensor:
    return stock_low_rank_dense(
        x, self.weight_frozen, self.bias, self.weight_lora_a, self.weight_lora_b, self.lora_scale
    )


def _stock_dense(self: Any, x: Tensor) -> Tensor:
    y = _stock_linear(self, x)
    return activated(y, self.activation) if self.activation_flag else y


def _low_rank_methods(cell: nn.Cell) -> tuple[tuple[str, Callable[..., Tensor]], ...]:
    """Names the methods that keep the factors apart from the matrix, for a cell whose code is known.

    Any other cell multiplies by their sum. That gives the same result, but its gradient costs as much as a matrix's.
    """
    kind = type(cell)
    if isinstance(cell, DenseLayer):
        return (("project", _project),) if kind.project is DenseLayer.project else ()
    if kind.construct is EmbeddingTable.construct:
        return (("construct", _look_up),)
    if isinstance(cell, _Dense):
        return ("with_kernel", _with_kernel), ("stock_construct", _stock_dense)
    if kind.construct is nn.Dense.construct and _holds_stock_operators(cell):
        return (("construct", _stock_dense),)
    if kind.construct is mint.nn.Linear.construct and isinstance(cell.dense, ops.Dense):
        return (("construct", _stock_linear),)
    return ()


def _holds_stock_operators(cell: Any) -> bool:
    adds_bias = not cell.has_bias or isinstance(cell.bias_add, ops.BiasAdd)
    return adds_bias and isinstance(cell.matmul, ops.MatMul) and _Dense.settings(cell) is not None


@cache
def _class_for(kind: Any, matrices: tuple[str, ...], methods: tuple[tuple[str, Callable[..., Tensor]], ...]) -> type:
    """In a graph, `super()` starts from the cell's own class, so in a subclass of `kind` it would find the method that
    called it, without end. So the subclass repeats the methods of `kind`, over a class with those that they override.
    """
    declared = {name: value for name, value in vars(kind).items() if isfunction(value) and not name.startswith("__")}
    overridden = {name: found for name in declared if isfunction(found := getattr(super(kind, kind), name, None))}
    between = type(f"_Below{kind.__name__}", (kind,), overridden | {"__module__": __name__})
    # The compiler looks for a property in the cell's own class alone.
    properties = {name: value for name, value in vars(kind).items() if isinstance(value, property)}
    members = declared | properties | dict(methods) | {name: _AdaptedMatrix(name) for name in matrices}
    return type(kind.__name__, (between,), members | {"__module__": kind.__module__})


class _AdaptedMatrix(property):
    """Stands in for a matrix, as its sum with the update. A graph compiles `fget`, and Python calls `__get__`."""

    def __init__(self, name: str) -> None:
        frozen, down, up = name + _FROZEN, name + DOWN, name + UP

        def adapted(cell: Any) -> Tensor:
            weight = getattr(cell, frozen)
            update = _product(getattr(cell, up), _mul(getattr(cell, down), cell.lora_scale))
            return _add(weight, ops.cast(_reshape(update, weight.shape), weight.dtype))

        super().__init__(adapted)
        self._name = name

    def __get__(self, cell: Any, owner: type | None = None) -> Any:
        matrix = super().__get__(cell, owner)
        if cell is not None:
            matrix.set_data = partial(self._replace, cell)
        return matrix

    def _replace(self, cell: nn.Cell, values: Tensor) -> None:
        """Serves a task that sets a layer's weight, as by fitting a head. The update starts from zero again."""
        getattr(cell, self._name + _FROZEN).set_data(values)
        up = getattr(cell, self._name + UP)
        assign(up, np.zeros(up.shape, np.float32))
