"""Runs the cells of a loaded model: by a program where one is known to be right, and else whole, in Python.

A program is the steps that two recordings of a cell agree on. It runs for other values than it was found on only once
a recording on other values has agreed too, and for another size of an axis only once that axis has had two sizes.
"""

import gc
import zlib
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from mindspore import Parameter, nn

from zoo_core.executor.attributes import Attributes
from zoo_core.executor.interception import intercepted_by, not_intercepted
from zoo_core.executor.interpreter import Interpreter
from zoo_core.executor.kernel_runs import Arena, DoesNotFit, Shape, Sizes, fits
from zoo_core.executor.program import Program
from zoo_core.executor.recording import Recording, Slow
from zoo_core.executor.steps import Constants, Trace, contiguous, leaves
from zoo_core.executor.weights import PrepackedWeights
from zoo_core.ops.operators import Operator
from zoo_core.ops.precision import products_in
from zoo_core.runtime.compiled import cells_run_by

_MOST_TRACES = 128  # of one cell; only one that reads its inputs' sizes needs several
_ATTEMPTS = 4  # a cell may keep something from its first calls, and then be steady


@dataclass(eq=False)
class _Candidate:
    form: Hashable
    """How the inputs were nested, with their types."""
    trace: Trace
    sizes: list[Sizes]
    checksum: int | None
    """Of the inputs, for as long as all its recordings have had the same."""
    program: Program | None = None

    def takes(self, form: Hashable, arrays: Sequence[np.ndarray]) -> bool:
        if form != self.form or not all(map(fits, (array.shape for array in arrays), self.sizes)):
            return False
        return self.checksum is None or self.checksum == _checksum(arrays)


@dataclass
class _Findings:
    """What is known of one cell."""

    attributes: Attributes | None = None
    candidates: list[_Candidate] = field(default_factory=list)
    """The last one used comes first."""
    version: int = 0
    """Of the weights, when the candidates were found."""
    failures: int = 0
    obstacle: Slow | None = None


class Executor:
    def __init__(self, weights: PrepackedWeights) -> None:
        self.weights = weights
        self._interpreter, self._constants, self._arena = Interpreter(weights), Constants(), Arena()
        self._findings: WeakKeyDictionary[nn.Cell, _Findings] = WeakKeyDictionary()
        self.stock_operators: set[Slow] = set()
        """Those that programs leave to MindSpore."""
        self.reads_of_sizes: set[str | None] = set()
        """The lines that read a size which then changed, so that a cell was recorded again."""

    @property
    def obstacles(self) -> list[Slow]:
        """Why cells run in Python."""
        return [found.obstacle for found in self._findings.values() if found.obstacle]

    @contextmanager
    def active(self) -> Iterator[None]:
        """Hold the engine's lock around this."""
        with cells_run_by(self), products_in(self.weights.precision), intercepted_by(self._interpreter):
            yield

    def restore(self) -> None:
        """Gives the network its parameters back. Programs hold the packed weights, and so go with them."""
        self.weights.restore()
        self._findings.clear()

    def run(self, cell: nn.Cell, inputs: tuple[Any, ...]) -> Any:
        """Runs a cell for `Compiled`. It returns numpy arrays or tensors."""
        found = self._findings.get(cell) or self._findings.setdefault(cell, _Findings())
        if found.failures >= _ATTEMPTS:
            return self._interpreter.run(cell, inputs)
        if found.version != self.weights.version or (found.attributes and found.attributes.first_changed()):
            found.candidates, found.version = [], self.weights.version
        arrays: list[np.ndarray] = []
        form = _form(inputs, arrays)
        for candidate in found.candidates:
            if candidate.program and candidate.takes(form, arrays):
                with suppress(DoesNotFit):
                    outputs = not_intercepted(candidate.program, arrays)
                    _put_first(candidate, found.candidates)
                    return outputs
        return self._record(cell, found, inputs, form, arrays)

    def kernel(self, kernel: Operator, inputs: Sequence[Any]) -> Any:
        return self._interpreter.kernel(kernel, inputs)

    def _record(self, cell: nn.Cell, found: _Findings, inputs: Any, form: Hashable, arrays: list[np.ndarray]) -> Any:
        recording, before = Recording(self.weights, self._constants), Attributes(cell)
        trace, outputs = recording.of_call(cell, inputs)
        if trace is None:
            before.restore()
            outputs = self._interpreter.run(cell, inputs)
        obstacle = recording.obstacle or _state_of(recording, before)
        if trace and not obstacle:
            for earlier in found.candidates[:1]:
                before_read = earlier.trace.sizes_read
                changed = [key for key, size in trace.sizes_read.items() if before_read.get(key, size) != size]
                self.reads_of_sizes.update(recording.lines_of_reads[key] for key in changed[:1])
            new = _Candidate(form, trace, [*recording.shapes], _checksum(arrays))
            obstacle = self._compare(found.candidates, new, recording.shapes, arrays, outputs)
        if obstacle:
            found.candidates, found.failures, found.obstacle = [], found.failures + 1, obstacle
        elif any(candidate.program for candidate in found.candidates):
            found.obstacle = None
        found.attributes = Attributes(cell)
        self.stock_operators |= recording.stock_operators
        return outputs

    def _compare(
        self, candidates: list[_Candidate], new: _Candidate, shapes: list[Shape], arrays: list[np.ndarray], outputs: Any
    ) -> Slow | None:
        """Adds what a recording found to what earlier ones did, or returns what is wrong with it."""
        alike = [each for each in candidates if each.form == new.form]
        same = next((each for each in alike if each.trace == new.trace), None)
        if same is None:
            if any(each.sizes[: len(arrays)] == new.sizes[: len(arrays)] for each in alike):
                return Slow("its steps differ between calls with the same shapes")
            candidates.insert(0, new)
            del candidates[_MOST_TRACES:]
            return None
        if same.sizes != new.sizes and any(0 in shape for shape in (*same.sizes, *shapes)):
            return None  # the network may have asked whether a tensor is empty
        same.sizes = [
            tuple(a if a == b else None for a, b in zip(old, shape, strict=True))
            for old, shape in zip(same.sizes, shapes, strict=True)
        ]
        same.checksum = same.checksum if same.checksum == new.checksum else None
        same.program = Program(same.trace, same.sizes, shapes, self._arena)
        _put_first(same, candidates)
        with suppress(DoesNotFit):
            again = leaves(not_intercepted(same.program, arrays))
            if all(map(_are_identical, again, leaves(outputs))):
                return None
        return Slow("it gives other outputs for the same inputs")


def _put_first(candidate: _Candidate, candidates: list[_Candidate]) -> None:
    if candidates and candidates[0] is not candidate:
        candidates.remove(candidate)
        candidates.insert(0, candidate)


def _form(inputs: Any, arrays: list[np.ndarray]) -> Hashable:
    """Returns how the inputs are nested, and adds them to `arrays`."""
    if isinstance(inputs, tuple | list):
        return tuple([_form(item, arrays) for item in inputs])
    if isinstance(inputs, dict):
        return dict, *[(name, _form(item, arrays)) for name, item in inputs.items()]
    if type(inputs) is not np.ndarray and isinstance(inputs, Parameter):
        return id(inputs)
    arrays.append(contiguous(inputs))
    return arrays[-1].dtype


def _checksum(arrays: Sequence[np.ndarray]) -> int:
    return hash(tuple((array.shape, zlib.crc32(array.reshape(-1).view(np.uint8).data)) for array in arrays))


def _are_identical(one: Any, other: Any) -> bool:
    if not isinstance(one, np.ndarray):
        return True  # it is part of the trace
    return one.dtype == other.dtype and np.array_equal(one, other, equal_nan=one.dtype.kind == "f")


def _state_of(recording: Recording, before: Attributes) -> Slow | None:
    """Returns what the call has left behind, which a program would not."""
    if before.has_hooks:
        return Slow("a cell has a hook")
    if changed := before.first_changed():
        return Slow(f"it changes the attribute {changed}")
    if recording.has_live_tensors:
        gc.collect()
    return Slow("it keeps a tensor after the call") if recording.has_live_tensors else None
