"""The graph of a task that names none: the cell that its `infer` runs, with the inputs that it gets there."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from mindspore import Tensor, nn

from zoo_core.api.task import Graph, Task
from zoo_core.base.errors import UserError
from zoo_core.data.rows import Rows
from zoo_core.runtime.compiled import eager, recorded_calls


class _Flat(nn.Cell):
    """Takes each tensor of a dict as an argument of its own, and gives those of a dict as a tuple."""

    def __init__(self, cell: nn.Cell, keys: tuple[str, ...]) -> None:
        super().__init__(auto_prefix=False)
        self.cell, self.keys = cell, keys

    def construct(self, *inputs: Tensor) -> Any:
        if self.keys:
            named = {}
            for number in range(len(self.keys)):
                named[self.keys[number]] = inputs[number]
            outputs = self.cell(named)
        else:
            outputs = self.cell(*inputs)
        return tuple(outputs.values()) if isinstance(outputs, dict) else outputs


def traced_graph(task: Task, rows: Rows) -> Graph:
    def call_for(rows: Rows, chosen: np.ndarray) -> tuple[nn.Cell, tuple[Any, ...], Any]:
        with eager(), recorded_calls() as calls:
            task.infer(rows, task.batcher(rows, [chosen], training=False)(chosen, 0)[0])
        if not calls:
            raise UserError("The task's `infer` runs no zoo_core.Compiled cell to export. Give the task a `graphs`.")
        return calls[0]

    def inputs_for(rows: Rows, chosen: np.ndarray) -> dict[str, np.ndarray]:
        inputs = call_for(rows, chosen)[1]
        named = inputs[0] if isinstance(inputs[0], Mapping) else {f"input_{n}": own for n, own in enumerate(inputs)}
        return {name: np.asarray(values) for name, values in named.items()}

    if not len(rows):
        raise UserError("The task has no `graphs`, so its export needs rows of the run's data. Put that data back.")
    cell, inputs, outputs = call_for(rows, np.arange(2) % len(rows))
    count = len(outputs) if isinstance(outputs, tuple | list) else 1
    return Graph(
        cell=_Flat(cell, tuple(inputs[0]) if isinstance(inputs[0], Mapping) else ()),
        example=lambda size, rng: inputs_for(rows, rng.choice(len(rows), size, replace=size > len(rows))),
        inputs_of=lambda others, row: inputs_for(others, np.array([row])),
        outputs=list(outputs) if isinstance(outputs, Mapping) else [f"output_{n}" for n in range(count)],
        about="The inputs are the arrays that the recipe's task makes of its rows.",
    )
