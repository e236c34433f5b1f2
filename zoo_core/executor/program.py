"""Runs a trace on other inputs, with no MindSpore and no code of the network in between."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from zoo_core.executor.kernel_runs import Arena, DoesNotFit, KernelRun, Sizes, fits
from zoo_core.executor.steps import Constant, Step, Trace, Value, contiguous, leaves, mapped, several, values_in


class Program:
    """`sizes` has the shape that each value must have, with None for an axis that may have any size above 0."""

    def __init__(self, trace: Trace, sizes: Sequence[Sizes], shapes: Sequence[tuple[int, ...]], arena: Arena) -> None:
        """`shapes` are those of some call."""
        self._outputs, self._count, all_steps = trace.outputs, len(sizes), trace.needed_steps()
        last_use = {number: at for at, step in enumerate(all_steps) for number in step.outputs}
        for at, operands in enumerate([*(step.inputs for step in all_steps), trace.outputs]):
            last_use.update((value.number, at) for value in values_in(operands))
        outputs = leaves(trace.outputs)
        of_kernels = {Value(number) for step in all_steps if step.kind == "kernel" for number in step.outputs}
        # An output may be an input, a constant or another output, unless each is a kernel's own.
        self._must_copy = len(of_kernels.intersection(outputs)) < len(outputs)
        self._parts: list[tuple[KernelRun | _PythonStep, list[int]]] = []
        end = 0
        for in_python, group in groupby(all_steps, lambda step: step.kind == "python"):
            steps = list(group)
            is_run = not in_python and any(step.kind == "kernel" for step in steps)
            for part in [steps] if is_run else [[step] for step in steps]:
                start, end = end, end + len(part)
                needed = {number for step in part for number in step.outputs if last_use[number] >= end}
                runner = KernelRun(part, needed, sizes, shapes, arena) if is_run else _PythonStep(part[0], sizes)
                self._parts.append((runner, [number for number in runner.held if start <= last_use[number] < end]))

    def __call__(self, inputs: Sequence[np.ndarray]) -> Any:
        """Returns the network's outputs. If some value does not get its sizes, it raises DoesNotFit."""
        values: list[Any] = [*inputs, *[None] * (self._count - len(inputs))]
        with np.errstate(all="ignore"):
            for part, finished in self._parts:
                part(values)
                for number in finished:
                    values[number] = None
        outputs = mapped(lambda leaf: _filled(leaf, values), self._outputs)
        return mapped(_copied, outputs) if self._must_copy else outputs


class _PythonStep:
    def __init__(self, step: Step, sizes: Sequence[Sizes]) -> None:
        self._function, self._outputs = step.function, step.outputs
        self._sizes = [sizes[number] for number in step.outputs]
        self._fitting: list[Sizes | None] = [None] * len(step.outputs)  # the last shapes, which need no second look
        self._inputs = list(mapped(lambda leaf: leaf.array if isinstance(leaf, Constant) else leaf, step.inputs))
        self._variable = [(at, each) for at, each in enumerate(step.inputs) if values_in(each)]
        self.held = {*step.outputs, *(value.number for value in values_in(step.inputs))}

    def __call__(self, values: list[Any]) -> None:
        inputs = self._inputs.copy()
        for at, each in self._variable:
            inputs[at] = (
                values[each.number] if type(each) is Value else mapped(lambda leaf: _filled(leaf, values), each)
            )
        try:
            results = several(self._function(*inputs))
        except ValueError as error:  # numpy's error for sizes; the network's own code will give a better one, or cope
            raise DoesNotFit from error
        if len(results) != len(self._outputs):
            raise DoesNotFit
        for at, result in enumerate(results):
            values[self._outputs[at]] = result = contiguous(result)
            if result.shape != self._fitting[at]:
                if not fits(result.shape, self._sizes[at]):
                    raise DoesNotFit
                self._fitting[at] = result.shape


def _filled(leaf: Any, values: Sequence[Any]) -> Any:
    return values[leaf.number] if isinstance(leaf, Value) else leaf.array if isinstance(leaf, Constant) else leaf


def _copied(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
