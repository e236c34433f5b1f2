"""Kernels that follow each other, with the reshapes between them, as one call to C for inputs of any shapes."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from zoo_core.executor.steps import Constant, Step, Value, mapped
from zoo_core.ops.library import KernelCalls
from zoo_core.ops.prepacked import LINE, aligned_memory

Shape = tuple[int, ...]
Sizes = tuple[int | None, ...]
_MOST_LAYOUTS = 256
_LEAST_MEMORY = 2**25
_NOTHING = bytes(8)


class DoesNotFit(Exception):
    """A value would have sizes for which the program has not been shown to be right."""


def fits(shape: Shape, sizes: Sizes) -> bool:
    if len(shape) != len(sizes):
        return False
    for size, wanted in zip(shape, sizes, strict=True):
        if size != wanted and (wanted is not None or not size):
            return False
    return True


class Arena:
    """The memory of the values inside a run. All runs share it."""

    def __init__(self) -> None:
        self._memory, self._address = aligned_memory(0), 0

    def address(self, size: int) -> int:
        if size > len(self._memory):
            self._memory = aligned_memory(max(2 * size, _LEAST_MEMORY))  # what is never touched costs nothing
            self._address = self._memory.ctypes.data
        return self._address


class _Layout(NamedTuple):
    sizes: np.ndarray
    """The shapes of all tensors, in a row."""
    offsets: np.ndarray
    """Of each slot in the arena, and then the end of the last."""
    results: list[Shape]


class KernelRun:
    """Its tensors have numbers of its own: the inputs, the constants, and then what the steps make.

    Each tensor lies in a place. Those are the inputs, the constants, the results that later steps need, and slots in
    the arena, of which each is used again once no later kernel reads it.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        needed: Collection[int],
        sizes: Sequence[Sizes],
        shapes: Sequence[Shape],
        arena: Arena,
    ) -> None:
        made = [Value(number) for step in steps for number in step.outputs]
        reads = [step.inputs if step.kind == "kernel" else step.inputs[:1] for step in steps]
        outside = dict.fromkeys(chain.from_iterable(reads)).keys() - set(made)
        inputs = sorted((each for each in outside if isinstance(each, Value)), key=lambda value: value.number)
        constants = [each for each in outside if isinstance(each, Constant)]
        tensors: list[Any] = [*inputs, *constants, *made]
        number = {tensor: at for at, tensor in enumerate(tensors)}
        self._inputs, self._results = [value.number for value in inputs], sorted(needed)
        self.held = {*self._inputs, *needed}
        self._arena, self._constants = arena, [each.array for each in constants]
        self._rules = _shape_rules(steps, [[number[each] for each in read] for read in reads])

        origin = {tensor: tensor for tensor in tensors}
        for step in steps:
            if step.kind == "reshape":
                origin[Value(step.outputs[0])] = origin[step.inputs[0]]
        kept = list(dict.fromkeys(origin[Value(result)] for result in self._results).keys() - outside)
        place = {tensor: at for at, tensor in enumerate([*inputs, *kept, *constants])}
        self._kept = [number[tensor] for tensor in kept]
        self._sources = [(place[origin[Value(result)]], number[Value(result)]) for result in self._results]
        kernels = [(step, [*step.inputs, *map(Value, step.outputs)]) for step in steps if step.kind == "kernel"]
        slots = _slots([[origin[each] for each in used if origin[each] not in place] for _, used in kernels], shapes)
        self._first_slot = len(place)
        self._in_slots = np.array([[slot, number[tensor]] for tensor, slot in slots.items()], np.intp).reshape(-1, 2).T
        place |= {tensor: self._first_slot + slot for tensor, slot in slots.items()}
        self._addresses = np.zeros(max(place.values()) + 1, np.int64)
        self._addresses[self._first_slot - len(constants) : self._first_slot] = [a.ctypes.data for a in self._constants]
        self._places = np.array([place[origin[each]] for _, used in kernels for each in used], np.intp)

        wanted = [each.array.shape if isinstance(each, Constant) else sizes[each.number] for each in tensors]
        self._ranks = list(map(len, wanted))
        flat = [size for shape in wanted for size in shape]
        self._least = np.array([1 if size is None else size for size in flat], np.int64)
        self._most = np.array([2**62 if size is None else size for size in flat], np.int64)
        self._calls = KernelCalls([(step.name, [number[each] for each in used]) for step, used in kernels], self._ranks)  # type: ignore[misc]
        # A tensor with no axes takes the size of its neighbour, which is enough.
        self._starts = np.minimum(list(accumulate(self._ranks[:-1], initial=0)), max(len(flat) - 1, 0))
        self._layout = lru_cache(_MOST_LAYOUTS)(self._find_layout)

    def __call__(self, values: list[Any]) -> None:
        arrays = [values[number] for number in self._inputs]
        layout = self._layout(*[array.shape for array in arrays])
        arrays += [np.empty(shape, np.float32) for shape in layout.results[: len(self._kept)]]
        self._addresses[: len(arrays)] = [array.ctypes.data for array in arrays]
        self._addresses[self._first_slot :] = layout.offsets[:-1] + self._arena.address(layout.offsets[-1])
        self._calls(self._addresses[self._places], layout.sizes)
        for result, (source, _), shape in zip(
            self._results, self._sources, layout.results[len(self._kept) :], strict=True
        ):
            values[result] = arrays[source].reshape(shape)

    def _find_layout(self, *inputs: Shape) -> _Layout:
        shapes = [*inputs, *(array.shape for array in self._constants)]
        found: dict[Hashable, Sequence[Shape]] = {}  # the layers of a network repeat
        try:
            for rule, shapes_read, function, outputs in self._rules:
                key = rule, shapes_read(shapes)
                if key not in found:
                    found[key] = [tuple(shape) for shape in function(*key[1][1:])[:outputs]]
                shapes += found[key]
        except ValueError as error:
            raise DoesNotFit from error
        if list(map(len, shapes)) != self._ranks:
            raise DoesNotFit
        sizes = np.fromiter(chain.from_iterable(shapes), np.int64, len(self._least))
        if (sizes < self._least).any() or (sizes > self._most).any():
            raise DoesNotFit
        slots, tensors = self._in_slots
        room = np.zeros(len(self._addresses) - self._first_slot + 1, np.int64)
        np.maximum.at(room, slots + 1, np.multiply.reduceat(np.append(sizes, 1), self._starts)[tensors])
        offsets = np.cumsum((4 * room + LINE) // LINE * LINE) - LINE
        return _Layout(sizes, offsets, [shapes[at] for at in chain(self._kept, (at for _, at in self._sources))])


def _shape_rules(steps: Sequence[Step], reads: Sequence[Sequence[int]]) -> list[tuple[int, Any, Any, int]]:
    """For each step: a number that steps with the same rule share, a getter of its inputs, its rule, its outputs."""
    rules, known = [], dict[Hashable, int]()
    for step, read in zip(steps, reads, strict=True):
        if step.kind == "kernel":
            key, function = step.function.func, step.function  # type: ignore[attr-defined]
        else:
            key, function = (step.name, step.inputs[1:]), _reshaped_by(step)
        rules.append((known.setdefault(key, len(known)), itemgetter(read[0], *read), function, len(step.outputs)))
    return rules


def _reshaped_by(step: Step) -> Any:
    rest = mapped(lambda leaf: leaf.array if isinstance(leaf, Constant) else leaf, step.inputs[1:])
    return lambda shape: [step.function(np.ndarray(shape, np.uint8, _NOTHING, 0, (0,) * len(shape)), *rest).shape]


def _slots(uses: Sequence[Sequence[Value]], shapes: Sequence[Shape]) -> dict[Value, int]:
    """Gives each value a slot. Values share one if they had the same size, since they most likely always have."""
    last_use = {value: at for at, used in enumerate(uses) for value in used}
    slots, free, count = dict[Value, int](), defaultdict[int, list[int]](list), 0
    for at, used in enumerate(uses):
        for value in used:
            if value not in slots:
                alike = free[math.prod(shapes[value.number])]
                slots[value], count = (alike.pop(), count) if alike else (count, count + 1)
        for value in dict.fromkeys(used):
            if last_use[value] == at:
                free[math.prod(shapes[value.number])].append(slots[value])
    return slots
