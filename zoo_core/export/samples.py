"""Inputs of a graph with what `predict` computes for them, on zoo's kernels: what an exported file is held to."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import numpy as np
from mindspore import Tensor

from zoo_core.api.task import Graph
from zoo_core.base.errors import UserError
from zoo_core.base.rng import generator
from zoo_core.export.failures import AnswersDiffer, Differs
from zoo_core.export.predicted import Answer, Predicted, answer_by, distance
from zoo_core.ops.library import stock_operators
from zoo_core.runtime.compiled import Compiled, eager

Shapes = dict[str, list[int | str | None]]
"""The shape of each input or output. A text names a free axis, and None is one that has no name."""
Run = Callable[[Mapping[str, np.ndarray]], Sequence[np.ndarray]]
BATCH = "batch"
_CHECKED_BATCHES, _ROWS_AT_ONCE = (3, 1), 8
_TOLERANCE = 1e-4  # of an output's largest value, if that is above 1
_ANSWER_TOLERANCE = 1e-2  # the outputs agree already, so this has only to tell another function from rounding
_LEAST_SIGNAL = 0.1


@dataclass(frozen=True)
class RoundingCost:
    """What rounding the weights costs."""

    largest_difference: float
    relative_error: float
    """The root mean square of the differences, over that of the outputs' deviations from their mean."""
    rows: int
    """How many rows of the run's data or its probes were tried. With none, the inputs were random."""
    changed_labels: int | None


@dataclass(frozen=True)
class Sample:
    inputs: Mapping[str, np.ndarray]
    outputs: Mapping[str, np.ndarray]
    answers: Sequence[Answer | None] = ()
    """The answers of `predict`, if the inputs begin with real rows."""


class Samples:
    """A batch size of None is free. So is the length if `other` is given, which is the same graph at another length."""

    def __init__(
        self, graph: Graph, batch_size: int | None, other: Graph | None, real: Sequence[Predicted], format: str
    ) -> None:
        self.graph, self.batch_size = graph, batch_size
        # Attention's kernel skips padding and its fallback does not, so their meaningless outputs there differ. And
        # MindSpore's own formats run its tanh, which is off by 1e-4.
        self._stock_groups = ["attention"] if format == "onnx" else ["attention", "activation"]
        self._all = [
            self._sample(source.example(batch_size or size, generator("fresh", size)))
            for source, size in zip((graph, other or graph), _CHECKED_BATCHES, strict=True)
        ]
        self.first = self._all[0]
        self.inputs: Shapes = {
            name: [batch_size or BATCH, *array.shape[1:]] for name, array in self.first.inputs.items()
        }
        if other:
            self._name_lengths()
        self.outputs: Shapes = {name: self._shape_of(name) for name in graph.outputs}
        self._real = self._batched([row for row in real if self._takes(row.inputs)])

    def tensors(self, batch_size: int | None = None) -> list[Tensor]:
        """Returns what to trace the cell with, perhaps at a fixed batch size after all."""
        traced = []
        for shape, array in zip(self.inputs.values(), self.first.inputs.values(), strict=True):
            sizes = fixed_sizes([batch_size or shape[0], *shape[1:]])
            if None in sizes:
                traced.append(Tensor(shape=sizes, dtype=Tensor(array).dtype))
            else:
                traced.append(Tensor(array[: sizes[0]]))
        return traced

    def compare(self, run: Run) -> float:
        """Returns the largest difference, if the file is right."""
        largest = 0.0
        for sample in (*self._all, *self._real):
            outputs = run(sample.inputs)
            for (name, expected), found in zip(sample.outputs.items(), outputs, strict=True):
                same_shape, expected = found.shape == expected.shape, expected.astype(np.float64)
                difference = float(np.abs(found - expected).max(initial=0)) if same_shape else np.inf
                if not difference <= _TOLERANCE * np.abs(expected).max(initial=1):
                    raise Differs(f"The exported graph's {name} differs from the network's by {difference:.2g}")
                largest = max(largest, difference)
            for exported, predicted in self._answers(sample, outputs[0]):
                if not distance(exported, predicted) <= _ANSWER_TOLERANCE:
                    got, wanted = str(exported)[:150], str(predicted)[:150]
                    raise AnswersDiffer(f"By its steps the export answers {got}, where `predict` answers {wanted}")
        return largest

    def rounding_cost(self, run: Run) -> RoundingCost:
        """Measures a file with rounded weights, on real rows where it can, since random ones have outliers."""
        rows = sum(len(sample.answers) for sample in self._real)
        samples = self._real or self._all
        results = [run(sample.inputs) for sample in samples]
        largest = error = 0.0
        for place, name in enumerate(self.outputs):
            expected = _as_table([sample.outputs[name] for sample in samples])
            differences = _as_table([outputs[place] for outputs in results]) - expected
            # What all inputs share says nothing of any, unless that is nearly all that there is.
            signal = max(
                _root_mean_square(expected - expected.mean(axis=0)), _LEAST_SIGNAL * _root_mean_square(expected)
            )
            largest = max(largest, float(np.abs(differences).max()))
            error = float(np.maximum(error, _root_mean_square(differences) / (signal or 1)))
        answers = []
        for sample, outputs in zip(samples, results, strict=True):
            answers += self._answers(sample, outputs[0])
        changed = [got["prediction"] != wanted["prediction"] for got, wanted in answers if "probabilities" in got]
        return RoundingCost(largest, error, rows, sum(changed) if changed else None)

    def _sample(self, inputs: Mapping[str, np.ndarray]) -> Sample:
        with eager(), stock_operators(self._stock_groups):
            outputs = as_tuple(Compiled(self.graph.cell)(*inputs.values()))
        return Sample(inputs, dict(zip(self.graph.outputs, outputs, strict=True)))

    def _answers(self, sample: Sample, output: np.ndarray) -> list[tuple[Answer, Answer]]:
        """Pairs each answer of the export with that of `predict`."""
        pairs = zip(output, sample.answers, strict=False) if sample.answers else ()
        both = [(answer_by(self.graph.postprocessing, row), predicted) for row, predicted in pairs]
        return [(exported, predicted) for exported, predicted in both if exported and predicted]

    def _takes(self, inputs: Mapping[str, np.ndarray]) -> bool:
        return all(_fits(inputs[name].shape, shape) for name, shape in self.inputs.items())

    def _batched(self, rows: Sequence[Predicted]) -> list[Sample]:
        """Rows of one shape go together. A fixed batch is filled by repeating them."""
        by_shape = defaultdict(list)
        for row in rows:
            by_shape[tuple(values.shape for values in row.inputs.values())].append(row)
        most = self.batch_size or _ROWS_AT_ONCE
        samples = []
        groups = [alike[start : start + most] for alike in by_shape.values() for start in range(0, len(alike), most)]
        for group in groups:
            filled = list(islice(cycle(group), self.batch_size or len(group)))
            inputs = {name: np.concatenate([row.inputs[name] for row in filled]) for name in self.inputs}
            samples.append(replace(self._sample(inputs), answers=[row.answer for row in group]))
        return samples

    def _name_lengths(self) -> None:
        """A runtime may rely on axes of one name being equal, so they share one only where the inputs are alike."""
        free = self.graph.free_axes
        alike = len({(self.first.inputs[name].shape, tuple(axes)) for name, axes in free.items()}) == 1
        for name, axes in free.items():
            for axis in axes:
                stem = "length" if alike else f"{name}_length"
                self.inputs[name][axis] = stem if len(axes) == 1 else f"{stem}_{axis}"

    def _shape_of(self, output: str) -> list[int | str | None]:
        named = {
            tuple(sample.inputs[name].shape[axis] for sample in self._all): size
            for name, shape in self.inputs.items()
            for axis, size in enumerate(shape)
            if isinstance(size, str)
        }
        shapes = [sample.outputs[output].shape for sample in self._all]
        if len(set(map(len, shapes))) > 1:
            raise UserError(
                f"The output {output} has the shape {' or '.join(map(str, shapes))}, but a file needs one number of "
                "axes. Name the axis wherever the network calls `squeeze`."
            )
        seen = list(zip(*shapes, strict=True))
        if any(len(set(sizes)) == 1 for sizes in named):  # a free axis that did not vary tells nothing
            return [self.batch_size or BATCH, *[None] * (len(seen) - 1)]
        return [sizes[0] if len(set(sizes)) == 1 else named.get(sizes) for sizes in seen]


def fixed_sizes(shape: Sequence[int | str | None]) -> list[Any]:
    """Returns the shape with None for each free axis."""
    return [size if isinstance(size, int) else None for size in shape]


def _fits(shape: Sequence[int], wanted: Sequence[int | str | None]) -> bool:
    pairs = zip(shape[1:], wanted[1:], strict=False)
    return len(shape) == len(wanted) and all(isinstance(want, str) or want == size for size, want in pairs)


def _as_table(outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Joins outputs into a table, with a column for each place of the last axis if that has one size."""
    widths = {output.shape[-1] if output.ndim > 1 else 1 for output in outputs}
    return np.concatenate([output.ravel() for output in outputs], dtype=np.float64).reshape(-1, math.gcd(*widths))


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def as_tuple(outputs: Any) -> Sequence[Any]:
    return outputs if isinstance(outputs, tuple | list) else (outputs,)
