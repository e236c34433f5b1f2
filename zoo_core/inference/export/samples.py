"""Inputs of a graph with the outputs that its cell gives for them: what an exported file is held to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mindspore import Tensor

from zoo_core.api.task import Graph
from zoo_core.base.rng import generator
from zoo_core.runtime.compiled import Compiled, eager

Shapes = dict[str, list[int | str | None]]
"""By the name of an input or output. A text names a free axis, and None is one that has no name."""
Run = Callable[[Mapping[str, np.ndarray]], Sequence[np.ndarray]]
BATCH = "batch"
_CHECKED_BATCHES = (3, 1)


class Differs(Exception):
    pass


@dataclass(frozen=True)
class Sample:
    inputs: Mapping[str, np.ndarray]
    outputs: Mapping[str, np.ndarray]


class Samples:
    """A batch size of None is free. So is the length if `other` is given, which is the same graph at another length."""

    def __init__(self, graph: Graph, batch_size: int | None, other: Graph | None) -> None:
        self.graph, self.batch_size = graph, batch_size
        self._all = [
            _sample(graph, own.example(batch_size or size, generator("fresh", size)))
            for own, size in zip((graph, other or graph), _CHECKED_BATCHES, strict=True)
        ]
        self.first = self._all[0]
        self.inputs: Shapes = {name: [batch_size or BATCH, *own.shape[1:]] for name, own in self.first.inputs.items()}
        if other:
            self._name_lengths()
        self.outputs: Shapes = {name: self._shape_of(name) for name in graph.outputs}

    def tensors(self, batch_size: int | None = None) -> list[Tensor]:
        """What to trace the cell with, perhaps at a fixed batch size after all."""
        traced = []
        for shape, own in zip(self.inputs.values(), self.first.inputs.values(), strict=True):
            sizes: list[Any] = [
                size if isinstance(size, int) else None for size in [batch_size or shape[0], *shape[1:]]
            ]
            example = Tensor(own if None in sizes else own[: sizes[0]])
            traced.append(Tensor(shape=sizes, dtype=example.dtype) if None in sizes else example)
        return traced

    def compare(self, run: Run, tolerance: float) -> float:
        """The largest difference. `tolerance` is a share of an output's largest value, if that is above 1."""
        largest = 0.0
        for sample in self._all:
            for (name, expected), found in zip(sample.outputs.items(), run(sample.inputs), strict=True):
                same_shape, expected = found.shape == expected.shape, expected.astype(np.float64)
                difference = float(np.abs(found - expected).max(initial=0)) if same_shape else np.inf
                if not difference <= tolerance * np.abs(expected).max(initial=1):
                    raise Differs(f"The exported graph's {name} differs from the network's by {difference:.2g}")
                largest = max(largest, difference)
        return largest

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
        seen = list(zip(*(sample.outputs[output].shape for sample in self._all), strict=True))
        if any(len(set(sizes)) == 1 for sizes in named):  # a free axis that did not vary tells nothing
            return [self.batch_size or BATCH, *[None] * (len(seen) - 1)]
        return [sizes[0] if len(set(sizes)) == 1 else named.get(sizes) for sizes in seen]


def _sample(graph: Graph, inputs: Mapping[str, np.ndarray]) -> Sample:
    with eager():
        outputs = as_tuple(Compiled(graph.cell)(*inputs.values()))
    return Sample(inputs, dict(zip(graph.outputs, outputs, strict=True)))


def as_tuple(outputs: Any) -> Sequence[Any]:
    return outputs if isinstance(outputs, tuple | list) else (outputs,)
