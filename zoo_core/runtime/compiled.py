"""How zoo runs cells on MindSpore: compiled graphs, with numpy in and out."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, nn
from mindspore.graph.api import _pynative_executor

from zoo_core.base import machine
from zoo_core.runtime.cell_errors import explain_compile_error
from zoo_core.runtime.device import on_cpu
from zoo_core.runtime.graph_cache import compile_cached
from zoo_core.runtime.graph_keys import shapes_of
from zoo_core.runtime.graph_outputs import PlainOutputs, restored
from zoo_core.runtime.lock import engine_lock
from zoo_core.runtime.onednn import avoid_reference_convolutions
from zoo_core.runtime.parameters import name_uniquely
from zoo_core.runtime.runner import cell_runner

_EAGER: ContextVar[bool] = ContextVar("eager", default=False)
_GRAPH_LIMIT: ContextVar[int | None] = ContextVar("graph_limit", default=None)
_CALLS: ContextVar[list[Any] | None] = ContextVar("calls", default=None)
_BATCHES_BETWEEN_TRIMS = 100
_batches = count(1)


def is_eager() -> bool:
    return _EAGER.get()


@contextmanager
def recorded_calls() -> Iterator[list[tuple[nn.Cell, tuple[Any, ...], Any]]]:
    """Yields a list that gets the cell, the inputs and the outputs of each call of a Compiled."""
    calls: list[tuple[nn.Cell, tuple[Any, ...], Any]] = []
    token = _CALLS.set(calls)
    try:
        yield calls
    finally:
        _CALLS.reset(token)


@contextmanager
def eager(enabled: bool = True) -> Iterator[None]:
    """Run cells operator by operator, which is quicker than compiling them for a batch or two."""
    token = _EAGER.set(enabled or _EAGER.get())
    try:
        yield
    finally:
        _EAGER.reset(token)


@contextmanager
def graph_limit(limit: int | None) -> Iterator[None]:
    """A Compiled that has this many graphs runs a new shape operator by operator: MindSpore never frees a graph."""
    token = _GRAPH_LIMIT.set(limit)
    try:
        yield
    finally:
        _GRAPH_LIMIT.reset(token)


def trim_operator_cache() -> None:
    """Call it after each batch of inference. MindSpore keeps each eager operator for every shape that it has seen."""
    if next(_batches) % _BATCHES_BETWEEN_TRIMS == 0 and not _pynative_executor.grad_flag():
        _pynative_executor.clear_res()


class Compiled:
    """A cell as a compiled graph. It takes and returns numpy arrays, alone or in dicts and tuples.

    Without `as_graph` it runs operator by operator, which suits shapes that keep changing. In a loaded model on a CPU,
    either is replayed from a trace.
    """

    def __init__(self, cell: nn.Cell, *, as_graph: bool = True) -> None:
        avoid_reference_convolutions()
        self._cell, self._as_graph = cell, as_graph
        self._graphs: dict[Any, nn.Cell] = {}

    @engine_lock()
    def __call__(self, *inputs: Any) -> Any:
        outputs = _to_numpy(restored(self._run(inputs, any_outputs=True)))
        if self._as_graph and (calls := _CALLS.get()) is not None:
            calls.append((self._cell, inputs, outputs))
        return outputs

    @engine_lock()
    def tensors(self, *inputs: Any) -> Any:
        """The same call, with the outputs left on the device. They must be tensors, alone or in tuples."""
        return self._run(inputs, any_outputs=False)

    def _run(self, inputs: tuple[Any, ...], *, any_outputs: bool) -> Any:
        if runner := cell_runner():
            outputs = runner.run(self._cell, inputs)
            return outputs if any_outputs else to_tensors(outputs)
        tensors = [to_tensors(value) for value in inputs]
        if _EAGER.get() or not self._as_graph:
            return self._eagerly(tensors)
        signature = shapes_of(tensors), self._cell.training, any_outputs
        # A plain tuple or dict would count as a constant, and compile again on each call.
        arguments = [value if isinstance(value, Tensor) else mindspore.mutable(value) for value in tensors]
        if signature not in self._graphs:
            if (limit := _GRAPH_LIMIT.get()) is not None and len(self._graphs) >= limit:
                return self._eagerly(tensors)
            graph = PlainOutputs(self._cell) if any_outputs else self._cell
            name_uniquely(graph)
            try:
                compile_cached(graph, tensors, arguments)
            except Exception as error:
                explain_compile_error(error, self._cell, lambda: self._eagerly(tensors))
                raise
            machine.return_free_memory()  # the compiler leaves a hundred MB or more
            self._graphs[signature] = graph
        # Not `mindspore.jit`: it waits for the graph by spinning, which takes a whole core from the computation.
        return self._graphs[signature].compile_and_run(*arguments)

    def _eagerly(self, tensors: list[Any]) -> Any:
        was_recording = _pynative_executor.grad_flag()
        try:
            return self._cell(*tensors)
        except Exception:
            if _pynative_executor.grad_flag() and not was_recording:  # half a gradient breaks later operators
                _pynative_executor.clear_res()
            raise


class Staged(dict[str, np.ndarray]):
    """Arrays whose copies are on the device already."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(arrays)
        device, tensors = mindspore.get_context("device_target"), to_tensors(dict(arrays))
        self.tensors = tensors if on_cpu() else {name: own.move_to(device) for name, own in tensors.items()}


def to_tensors(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Staged):
        return value.tensors
    if isinstance(value, Mapping):
        return {name: to_tensors(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(to_tensors(item) for item in value)
    return Tensor(np.asarray(value))


def _to_numpy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _to_numpy(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(_to_numpy(item) for item in value)
    if not isinstance(value, Tensor):
        return value
    return (value.float() if value.dtype == mindspore.bfloat16 else value).asnumpy().copy()
