"""Finds what the head of any network reads: the input of the last dense layer that it calls."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from mindspore import Tensor, mint, nn

from zoo_core.ops.layers.dense import DenseLayer
from zoo_core.runtime.compiled import CellRunner, Compiled, cell_runner, cells_run_by, to_tensors


class _WithHeadInput(nn.Cell):
    """Gives a cell's outputs and that input. It needs Python, and so is never compiled."""

    def __init__(self, cell: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.cell = cell

    def construct(self, *inputs: Any) -> tuple[Any, Tensor | None]:
        last: list[Tensor | None] = [None]

        def noting(usual: Callable[..., Any], values: Tensor, *more: Any) -> Any:
            last[0] = values
            return usual(values, *more)

        cells = (cell for _, cell in self.cell.cells_and_names())
        layers = [cell for cell in cells if isinstance(cell, DenseLayer | nn.Dense | mint.nn.Linear)]
        try:
            for layer in layers:
                object.__setattr__(layer, "construct", partial(noting, layer.construct))
            return self.cell(*inputs), last[0]
        finally:
            for layer in layers:
                object.__delattr__(layer, "construct")


class HeadInputs:
    """Stands before whatever runs the cells. It keeps its wrappers, so that an executor finds their steps once."""

    def __init__(self) -> None:
        self._wrappers: dict[nn.Cell, Compiled] = {}
        self._usual: CellRunner | None = None
        self._found: list[np.ndarray | None] = []

    @contextmanager
    def noted(self) -> Iterator[list[np.ndarray | None]]:
        """Yields a list that gets an entry for each call of a Compiled: None if that calls no dense layer."""
        self._usual, self._found = cell_runner(), []
        with cells_run_by(self):
            yield self._found

    def run(self, cell: nn.Cell, inputs: tuple[Any, ...]) -> Any:
        if cell not in self._wrappers:
            self._wrappers[cell] = Compiled(_WithHeadInput(cell), as_graph=False)
        with cells_run_by(self._usual):
            outputs, found = self._wrappers[cell](*inputs)
        self._found.append(found)
        return outputs

    def kernel(self, kernel: Any, inputs: Sequence[Any]) -> Any:
        with cells_run_by(self._usual):
            return kernel(*to_tensors(inputs))
