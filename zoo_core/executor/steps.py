"""What a recording finds: a list of steps over numbered values."""

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np


@dataclass(frozen=True, slots=True)
class Value:
    """An input of the network, or an output of a step."""

    number: int


@dataclass(eq=False)
class Constant:
    """An array that no input decides. Equal constants are one object."""

    array: np.ndarray
    owner: object = None
    """What it was found in, which is kept so that no other tensor gets that address."""

    @property
    def is_state(self) -> bool:
        """Whether a kernel may write into it, as decoding does into its cache."""
        return isinstance(self.owner, np.ndarray) or getattr(self.owner, "param_info", None) is not None


@dataclass(frozen=True)
class Step:
    kind: Literal["kernel", "reshape", "python"]
    name: Hashable
    """A kernel's group and C function, or an operator with its attributes."""
    inputs: tuple[Any, ...]
    """Values, constants and plain arguments, alone or in tuples."""
    outputs: tuple[int, ...]
    function: Callable[..., Any] = field(compare=False)
    """It maps the inputs to the outputs. That of a kernel maps only their shapes."""


@dataclass(frozen=True)
class Trace:
    """Two calls with equal traces did the same, though perhaps on other sizes."""

    sizes_read: Mapping[tuple[int, int], int]
    """By value and axis, the sizes that the network's code looked at."""
    types: Sequence[tuple[np.dtype, int]]
    """The type and the rank of each value. The inputs come first."""
    steps: Sequence[Step]
    outputs: Any

    def needed_steps(self) -> list[Step]:
        """Leaves out those whose results nothing uses, such as the places of a pooling's maxima."""
        needed = {*map(Value, (number for number, _ in self.sizes_read)), *values_in(self.outputs)}
        found = []
        for step in reversed(self.steps):
            may_write = step.kind == "kernel" and any(
                isinstance(each, Constant) and each.is_state for each in step.inputs
            )
            if may_write or not needed.isdisjoint(map(Value, step.outputs)):
                found.append(step)
                needed.update(values_in(step.inputs))
        return found[::-1]


class Constants:
    """Gives each array one `Constant`, for as long as some trace holds that."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()

    def at(self, place: Hashable, owner: object, array: Callable[[], np.ndarray]) -> Constant:
        """For one that is the same only if it lies in the same place, as a weight does."""
        return self._known.get(place) or self._known.setdefault(place, Constant(contiguous(array()), owner))

    def equal_to(self, array: np.ndarray) -> Constant:
        """For one that the network makes afresh in each call."""
        array = contiguous(array)
        key = array.dtype, array.shape, zlib.crc32(array.reshape(-1).view(np.uint8).data)
        if (known := self._known.get(key)) is None or known.array.tobytes() != array.tobytes():
            known = self._known[key] = Constant(array.copy())
        return known


def contiguous(values: Any) -> np.ndarray:
    return np.asarray(values, order="C")


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Applies a function to the leaves of nested tuples, lists and dicts."""
    if isinstance(tree, tuple | list):
        return tuple([mapped(function, item) for item in tree])
    if isinstance(tree, dict):
        return {name: mapped(function, item) for name, item in tree.items()}
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Value)]


def several(outputs: Any) -> tuple[Any, ...]:
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)
