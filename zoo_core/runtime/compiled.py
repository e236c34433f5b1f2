"""How zoo runs cells on MindSpore: compiled graphs, with numpy in and out."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar
from itertools import count
from typing import Any, Protocol

import mindspore
import numpy as np
from mindspore import Tensor, nn
from mindspore.graph.api import _pynative_executor

from zoo_core.base import machine
from zoo_core.base.context import setting
from zoo_core.runtime.cell_errors import explain_compile_error
from zoo_core.runtime.device import on_cpu
from zoo_core.runtime.graph_cache import compile_cached
from zoo_core.runtime.graph_keys import shapes_of
from zoo_core.runtime.lock import engine_lock
from zoo_core.runtime.onednn import avoid_reference_convolutions
from zoo_core.runtime.overloads import fresh_overloads
from zoo_core.runtime.parameters import name_uniquely

_EAGER: ContextVar[bool] = ContextVar("eager", default=False)
_GRAPH_LIMIT: ContextVar[int | None] = ContextVar("graph_limit", default=None)
_CALLS: ContextVar[list[Any] | None] = ContextVar("calls", default=None)
_BATCHES_BETWEEN_TRIMS = 100
_batches = count(1)
_RUNNER: ContextVar["CellRunner | None"] = ContextVar("runner", default=None)
_DICT, _NONE = "zoo:dict", "zoo:none"
Surrounding = Callable[[nn.Cell], AbstractContextManager[object]]
_AROUND_COMPILING: list[Surrounding] = []


class CellRunner(Protocol):
    """Takes the place of compiled graphs."""

    def run(self, cell: Any, inputs: tuple[Any, ...]) -> Any:
        """It may return tensors or numpy arrays."""

    def kernel(self, kernel: Any, inputs: Sequence[Any]) -> Any:
        """Runs a kernel that eager code calls."""


def cells_run_by(runner: CellRunner | None) -> AbstractContextManager[object]:
    return setting(_RUNNER, runner)


def cell_runner() -> CellRunner | None:
    return _RUNNER.get()


def around_compiling(context: Surrounding) -> Surrounding:
    """Registers a context that each graph is compiled in. It gets the graph's cell."""
    _AROUND_COMPILING.append(context)
    return context


def is_eager() -> bool:
    return _EAGER.get()


def recorded_calls() -> AbstractContextManager[list[tuple[nn.Cell, tuple[Any, ...], Any]]]:
    """Yields a list that gets the cell, the inputs and the outputs of each call of a Compiled."""
    return setting(_CALLS, [])


def eager(enabled: bool = True) -> AbstractContextManager[object]:
    """Run cells operator by operator, which is quicker than compiling them for a batch or two."""
    return setting(_EAGER, enabled or _EAGER.get())


def graph_limit(limit: int | None) -> AbstractContextManager[object]:
    """A Compiled that has this many graphs runs a new shape operator by operator: MindSpore never frees a graph."""
    return setting(_GRAPH_LIMIT, limit)


def trim_operator_cache() -> None:
    """Call it after each batch of inference. MindSpore keeps each eager operator for every shape that it has seen."""
    if next(_batches) % _BATCHES_BETWEEN_TRIMS == 0 and not _pynative_executor.grad_flag():
        _pynative_executor.clear_res()


class Compiled:
    """A cell as a compiled graph. It takes and returns numpy arrays, alone or in dicts and tuples.

    Without `as_graph` it runs operator by operator, which suits shapes that keep changing. In a loaded model on a CPU,
    the executor runs either.
    """

    def __init__(self, cell: nn.Cell, *, as_graph: bool = True) -> None:
        avoid_reference_convolutions()
        self._cell, self._as_graph = cell, as_graph
        self._graphs: dict[Any, nn.Cell] = {}

    @engine_lock()
    def __call__(self, *inputs: Any) -> Any:
        outputs = _to_numpy(self._run(inputs, any_outputs=True))
        if self._as_graph and (calls := _CALLS.get()) is not None:
            calls.append((self._cell, inputs, outputs))
        return outputs

    @engine_lock()
    def tensors(self, *inputs: Any) -> Any:
        """Calls the cell and leaves its outputs on the device. They must be tensors, alone or in tuples."""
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
            graph = _PlainOutputs(self._cell) if any_outputs else self._cell
            name_uniquely(graph)
            try:
                _compile(graph, tensors, arguments)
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


def _compile(graph: nn.Cell, tensors: list[Any], arguments: list[Any]) -> None:
    with fresh_overloads(), ExitStack() as stack:
        for context in _AROUND_COMPILING:
            stack.enter_context(context(graph))
        compile_cached(graph, tensors, arguments)


class Staged(dict[str, np.ndarray]):
    """Arrays whose copies are on the device already."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(arrays)
        device, tensors = mindspore.get_context("device_target"), to_tensors(dict(arrays))
        self.tensors = tensors if on_cpu() else {name: tensor.move_to(device) for name, tensor in tensors.items()}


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
    """Also gives back the dicts and None that `_PlainOutputs` carried."""
    if isinstance(value, str) and value == _NONE:
        return None
    if isinstance(value, tuple) and value and isinstance(value[0], str) and value[0] == _DICT:
        return dict(zip(value[1], _to_numpy(value[2]), strict=True))
    if isinstance(value, Mapping):
        return {name: _to_numpy(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(_to_numpy(item) for item in value)
    if not isinstance(value, Tensor):
        return value
    return (value.float() if value.dtype == mindspore.bfloat16 else value).asnumpy().copy()


class _PlainOutputs(nn.Cell):
    """Carries dicts and None out of a graph, as tuples and texts.

    MindSpore would build them in Python and compile the graph again while it runs, which no kernel survives.
    """

    def __init__(self, cell: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.cell = cell

    def construct(self, *inputs: Any) -> Any:
        return _plain(self.cell(*inputs))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return _DICT, tuple(value.keys()), _plain(tuple(value.values()))
    if isinstance(value, (tuple, list)):
        items: tuple[Any, ...] = ()
        for item in value:
            items += (_plain(item),)
        return items
    return _NONE if value is None else value
