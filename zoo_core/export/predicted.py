"""Ties a graph to `predict`: the inputs that it gets in `infer`, and the answers that its outputs should lead to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mindspore import Tensor, nn
from scipy.special import expit, softmax

from zoo_core.api.task import Graph, Task
from zoo_core.base.errors import UserError
from zoo_core.data.rows import Rows
from zoo_core.runtime.compiled import eager, recorded_calls

Answer = Mapping[str, Any]
Inputs = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Predicted:
    """A row as the inputs of a graph, with a batch axis of 1, and the answer of `predict`."""

    inputs: Inputs
    answer: Answer | None


def predicted_rows(task: Task, graph: Graph, rows: Rows, answers: Sequence[Answer | None]) -> list[Predicted]:
    """Returns the rows that are known as inputs of this graph."""
    names = list(graph.example(1, np.random.default_rng(0)))
    found = []
    for row, answer in enumerate(answers):
        inputs = graph.inputs_of(rows, row) if graph.inputs_of else _inputs_in_infer(task, graph, names, rows, row)
        if inputs is None and not graph.inputs_of:
            break
        if inputs is not None and all(values.shape[:1] == (1,) for values in inputs.values()):
            found.append(Predicted(inputs, answer))
    return found


def _calls_in_infer(task: Task, rows: Rows, chosen: np.ndarray) -> list[tuple[nn.Cell, tuple[Any, ...], Any]]:
    with eager(), recorded_calls() as calls:
        task.infer(rows, task.batcher(rows, [chosen], training=False)(chosen, 0)[0])
    return calls


def _inputs_in_infer(task: Task, graph: Graph, names: Sequence[str], rows: Rows, row: int) -> Inputs | None:
    """Returns what the graph's cell gets first, if `infer` runs that very cell."""
    calls = _calls_in_infer(task, rows, np.array([row]))
    given = next((inputs for cell, inputs, _ in calls if cell is graph.cell), ())
    are_arrays = len(given) == len(names) and all(isinstance(values, np.ndarray) for values in given)
    return dict(zip(names, given, strict=True)) if are_arrays else None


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
    """Makes the graph of a task that names none: the cell that its `infer` runs, with the inputs that it gets there."""

    def call_for(rows: Rows, chosen: np.ndarray) -> tuple[nn.Cell, tuple[Any, ...], Any]:
        if not (calls := _calls_in_infer(task, rows, chosen)):
            raise UserError("The task's `infer` runs no zoo_core.Compiled cell to export. Give the task a `graphs`.")
        return calls[0]

    def inputs_for(rows: Rows, chosen: np.ndarray) -> dict[str, np.ndarray]:
        inputs = call_for(rows, chosen)[1]
        named = inputs[0] if isinstance(inputs[0], Mapping) else {f"input_{n}": array for n, array in enumerate(inputs)}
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


def answer_by(steps: Sequence[Mapping[str, Any]], output: np.ndarray) -> Answer | None:
    """Applies the steps to one row's first output. None unless all the steps are those of `export_steps`."""
    values = output.astype(np.float64).ravel()
    for step in steps:
        match step["step"]:
            case "softmax":
                values = softmax(values)
            case "sigmoid":
                values = expit(values)
            case "two_classes":
                values = np.r_[1 - values, values]
            case "best_label":
                probabilities = dict(zip(step["names"], values.tolist(), strict=True))
                return {"prediction": step["labels"][values.argmax()], "probabilities": probabilities}
            case "number":
                return {"prediction": values.item() * step["times"] + step["plus"]}
            case "amount":
                values = values * step["times"] + step["plus"]
                values = values if step["shift"] is None else np.exp(values) - step["shift"]
                least = -np.inf if step["least"] is None else step["least"]
                return {"prediction": values.clip(least, step["most"]).item()}
            case "vector":
                return {"prediction": values.tolist()}
            case name if name != "mean_of_rows":
                return None
    return None


def distance(exported: Answer, predicted: Answer) -> float:
    """Measures how far their probabilities, or else their predictions, differ, relative to the largest above 1."""
    if "probabilities" not in exported:
        got, wanted = np.ravel(exported["prediction"]), np.ravel(predicted["prediction"])
    elif isinstance(by_name := predicted.get("probabilities"), Mapping):
        got = np.array(list(exported["probabilities"].values()))
        wanted = np.array([by_name.get(name, np.inf) for name in exported["probabilities"]])
    else:
        return 0.0 if exported["prediction"] == predicted["prediction"] else np.inf
    if got.shape != wanted.shape or wanted.dtype.kind not in "fiu":
        return np.inf
    return float(np.abs(got - wanted).max() / np.abs(got).max(initial=1))
