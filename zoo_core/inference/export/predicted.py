"""What `predict` answers for a few rows, and what the steps of an export's description make of a graph's output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from zoo_core.api.task import Graph, Task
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
    """Those of the rows that are known as inputs of this graph."""
    names = list(graph.example(1, np.random.default_rng(0)))
    found = []
    for row, answer in enumerate(answers):
        inputs = graph.inputs_of(rows, row) if graph.inputs_of else _inputs_in_infer(task, graph, names, rows, row)
        if inputs is None and not graph.inputs_of:
            break
        if inputs is not None and all(values.shape[:1] == (1,) for values in inputs.values()):
            found.append(Predicted(inputs, answer))
    return found


def _inputs_in_infer(task: Task, graph: Graph, names: Sequence[str], rows: Rows, row: int) -> Inputs | None:
    """What the graph's cell gets first, if `infer` runs that very cell."""
    chosen = np.array([row])
    with eager(), recorded_calls() as calls:
        task.infer(rows, task.batcher(rows, [chosen], training=False)(chosen, 0)[0])
    given = next((inputs for cell, inputs, _ in calls if cell is graph.cell), ())
    are_arrays = len(given) == len(names) and all(isinstance(values, np.ndarray) for values in given)
    return dict(zip(names, given, strict=True)) if are_arrays else None


def answer_by(steps: Sequence[Mapping[str, Any]], output: np.ndarray) -> Answer | None:
    """From the first output for one row. None unless all the steps are those of `export_steps`."""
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
            case "vector":
                return {"prediction": values.tolist()}
            case name if name != "mean_of_rows":
                return None
    return None


def distance(exported: Answer, predicted: Answer) -> float:
    """Between their probabilities if both have them, or else their predictions, as a share of the largest above 1."""
    if "probabilities" not in exported:
        ours, theirs = np.ravel(exported["prediction"]), np.ravel(predicted["prediction"])
    elif isinstance(by_name := predicted.get("probabilities"), Mapping):
        ours = np.array(list(exported["probabilities"].values()))
        theirs = np.array([by_name.get(name, np.inf) for name in exported["probabilities"]])
    else:
        return 0.0 if exported["prediction"] == predicted["prediction"] else np.inf
    if ours.shape != theirs.shape or theirs.dtype.kind not in "fiu":
        return np.inf
    return float(np.abs(ours - theirs).max() / np.abs(ours).max(initial=1))
