"""The steps of a trace with their memory planned, so that a run of kernels is one call from Python."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from zoo_core.ops.library import KernelCalls
from zoo_core.ops.tracing import Symbol, TracedStep

_LINE = 64


class Plan:
    """Places each symbol in a block of `size` bytes. Memory is used again once no later step reads it."""

    def __init__(self, inputs: Sequence[Symbol], steps: Sequence[TracedStep], outputs: Sequence[Symbol]) -> None:
        self.inputs, self.steps, self.outputs = inputs, steps, outputs
        self.size, self._offsets = 0, dict[int, int]()
        stages = [_stored(inputs), *(_stored([*step.inputs, *step.outputs]) for step in steps), _stored(outputs)]
        last_use = {key: number for number, stage in enumerate(stages) for key in stage}
        free: dict[int, list[int]] = defaultdict(list)
        for number, stage in enumerate(stages):
            for key, size in stage.items():
                if key not in self._offsets:
                    self._offsets[key] = free[size].pop() if free[size] else self._grow(size)
            for key, size in stage.items():
                if last_use[key] == number:
                    free[size].append(self._offsets[key])

    def _grow(self, size: int) -> int:
        offset = self.size
        self.size += size + -size % _LINE
        return offset

    def array(self, value: Symbol | np.ndarray, memory: np.ndarray) -> np.ndarray:
        if not isinstance(value, Symbol):
            return value
        return np.ndarray(value.shape, value.numpy_dtype, memory, self._offsets[id(value.storage)])


def _stored(values: Sequence[Symbol | np.ndarray]) -> dict[int, int]:
    return {id(each.storage): each.size * each.numpy_dtype.itemsize for each in values if isinstance(each, Symbol)}


def aligned_memory(size: int) -> np.ndarray:
    memory = np.empty(size + _LINE, np.uint8)
    return memory[-memory.ctypes.data % _LINE :][:size]


class Program:
    """Programs can share their memory, since each copies its inputs in and its outputs out."""

    def __init__(self, plan: Plan, memory: np.ndarray) -> None:
        array = partial(plan.array, memory=memory)
        self._inputs, self._outputs = list(map(array, plan.inputs)), list(map(array, plan.outputs))
        self._parts: list[Callable[[], object]] = []
        for in_python, steps in groupby(plan.steps, lambda step: callable(step.function)):
            bound = [(step.function, [*map(array, step.inputs), *map(array, step.outputs)]) for step in steps]
            self._parts += [_in_numpy(*each) for each in bound] if in_python else [KernelCalls(bound)]  # type: ignore[arg-type]

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        for place, values in zip(self._inputs, inputs, strict=True):
            place[...] = values
        with np.errstate(all="ignore"):
            for part in self._parts:
                part()
        return [output.copy() for output in self._outputs]


def _in_numpy(function: Callable[..., np.ndarray], arrays: list[np.ndarray]) -> Callable[[], object]:
    *inputs, output = arrays
    if isinstance(function, np.ufunc):
        return partial(function, *inputs, out=output)
    return lambda: np.copyto(output, function(*inputs))
