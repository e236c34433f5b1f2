"""A cell's parameters by their paths, and cells whose parameters are left out."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import mindspore
import numpy as np
from mindspore import Parameter, Tensor, nn

from zoo_core.base.context import setting

_BLANK: ContextVar[bool] = ContextVar("blank", default=False)


class Unsaved(nn.Cell):
    """A cell whose parameters belong in no checkpoint."""


class Frozen(Unsaved):
    """Holds a cell, such as a teacher, that is never trained, never saved and never in training mode."""

    def __init__(self, cell: nn.Cell) -> None:
        super().__init__()
        self.cell = cell
        for parameter in cell.get_parameters():
            parameter.requires_grad = False

    def construct(self, *inputs: Any) -> Any:
        return mindspore.ops.stop_gradient(self.cell(*inputs))


def set_training(cell: nn.Cell, training: bool) -> None:
    cell.set_train(training)
    for _, inner in cell.cells_and_names():
        if isinstance(inner, Frozen):
            inner.set_train(False)


def parameters_of(cell: nn.Cell) -> dict[str, Parameter]:
    """Returns the saved parameters by their paths in the cell. `Parameter.name` is no use: wrapping changes it."""
    unsaved = {
        id(p) for _, inner in cell.cells_and_names() if isinstance(inner, Unsaved) for p in inner.get_parameters()
    }
    return {path: parameter for path, parameter in cell.parameters_and_names() if id(parameter) not in unsaved}


def arrays_of(parameters: Mapping[str, Parameter]) -> dict[str, np.ndarray]:
    """Returns the parameters as arrays, which on a CPU are views and not copies."""
    return {path: parameter.asnumpy() for path, parameter in parameters.items()}


def assign(parameter: Parameter, values: np.ndarray) -> None:
    parameter.set_data(Tensor(np.asarray(values), parameter.dtype))


def name_uniquely(cell: nn.Cell) -> None:
    taken: set[str] = set()
    for _, parameter in cell.parameters_and_names():
        if parameter.name in taken:
            parameter.name = f"{parameter.name}#{len(taken)}"
        taken.add(parameter.name)


def blank_weights() -> AbstractContextManager[object]:
    """Skips the start values of a network that is loaded next. Drawing BERT-base's takes two seconds."""
    return setting(_BLANK, True)


def weights_are_blank() -> bool:
    """Tells whether the network that is being built is loaded next, so that a layer need not draw start values."""
    return _BLANK.get()
