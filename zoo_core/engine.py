"""How zoo runs cells on MindSpore: compiled graphs, numpy in and out, and the choice of device."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import mindspore
import numpy as np
from mindspore import Parameter, Tensor, nn

from zoo_core import machine
from zoo_core.errors import UserError
from zoo_core.graphs.cache import compile_cached
from zoo_core.graphs.keys import shapes_of
from zoo_core.graphs.outputs import PlainOutputs, restored

_EAGER: ContextVar[bool] = ContextVar("eager", default=False)
_CALLS: ContextVar[list[Any] | None] = ContextVar("calls", default=None)
_DEVICES = {"cpu": "CPU", "gpu": "GPU", "ascend": "Ascend"}
# The compiler nests one call for each pass of a loop, and its default of 1,000 is too few for a deep network.
_CALL_DEPTH = 10_000


def use_device(device: str) -> None:
    """`device` may end in an id, as `gpu:1` does. Without one, MindSpore takes DEVICE_ID."""
    kind, _, number = device.partition(":")
    if mindspore.get_context("device_target") != _DEVICES[kind] or number:
        try:
            mindspore.set_device(_DEVICES[kind], int(number) if number else None)
        except (RuntimeError, ValueError) as error:
            raise UserError(
                f"This MindSpore cannot use the device '{device}' here. "
                "Install its build for that device, or use --device cpu."
            ) from error
    mindspore.set_recursion_limit(_CALL_DEPTH)
    if kind == "cpu":  # else eager operators pass through queues whose threads spin, and crawl on few cores
        mindspore.runtime.launch_blocking()
        _keep_to_quota()


@cache
def _keep_to_quota() -> None:
    """More threads than a container's limit allows would spend it on spinning."""
    if machine.core_quota() < machine.cores():
        with suppress(RuntimeError):  # the program has chosen a number, or used MindSpore, already
            mindspore.device_context.cpu.op_tuning.threads_num(machine.core_quota())


def use_fusion(enabled: bool) -> None:
    if not on_cpu():
        mindspore.set_context(jit_config={"jit_level": "O1" if enabled else "O0"})


def on_cpu() -> bool:
    return mindspore.get_context("device_target") == "CPU"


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


class Compiled:
    """A cell as a compiled graph. It takes and returns numpy arrays, alone or in dicts and tuples."""

    def __init__(self, cell: nn.Cell) -> None:
        self._cell = cell
        self._graphs: dict[Any, nn.Cell] = {}

    def __call__(self, *inputs: Any) -> Any:
        outputs = _to_numpy(restored(self._run(inputs, any_outputs=True)))
        if (calls := _CALLS.get()) is not None:
            calls.append((self._cell, inputs, outputs))
        return outputs

    def tensors(self, *inputs: Any) -> Any:
        """The same call, with the outputs left on the device. They must be tensors, alone or in tuples."""
        return self._run(inputs, any_outputs=False)

    def _run(self, inputs: tuple[Any, ...], *, any_outputs: bool) -> Any:
        tensors = [_to_tensors(value) for value in inputs]
        if _EAGER.get():
            return self._cell(*tensors)
        signature = shapes_of(tensors), self._cell.training, any_outputs
        # A plain tuple or dict would count as a constant, and compile again on each call.
        arguments = [value if isinstance(value, Tensor) else mindspore.mutable(value) for value in tensors]
        if signature not in self._graphs:
            graph = PlainOutputs(self._cell) if any_outputs else self._cell
            name_uniquely(graph)
            compile_cached(graph, tensors, arguments)
            machine.return_free_memory()  # the compiler leaves a hundred MB or more
            self._graphs[signature] = graph
        # Not `mindspore.jit`: it waits for the graph by spinning, which takes a whole core from the computation.
        return self._graphs[signature].compile_and_run(*arguments)


class Staged(dict[str, np.ndarray]):
    """Arrays whose copies are on the device already."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(arrays)
        device, tensors = mindspore.get_context("device_target"), _to_tensors(dict(arrays))
        self.tensors = tensors if on_cpu() else {name: own.move_to(device) for name, own in tensors.items()}


class Unsaved(nn.Cell):
    """A cell whose parameters belong in no checkpoint."""


class Frozen(Unsaved):
    """Holds a cell, such as a teacher, that is never trained, never saved and never in training mode."""

    def __init__(self, cell: nn.Cell) -> None:
        super().__init__()
        self.cell = cell
        for parameter in cell.get_parameters():
            parameter.requires_grad = False

    def construct(self, *inputs: Any) -> Any:
        return mindspore.ops.stop_gradient(self.cell(*inputs))


def set_training(cell: nn.Cell, training: bool) -> None:
    cell.set_train(training)
    for _, inner in cell.cells_and_names():
        if isinstance(inner, Frozen):
            inner.set_train(False)


def parameters_of(cell: nn.Cell) -> dict[str, Parameter]:
    """Parameters by their path in the cell, less the unsaved ones. `Parameter.name` is no use: wrapping changes it."""
    unsaved = {
        id(p) for _, inner in cell.cells_and_names() if isinstance(inner, Unsaved) for p in inner.get_parameters()
    }
    return {path: parameter for path, parameter in cell.parameters_and_names() if id(parameter) not in unsaved}


def arrays_of(parameters: Mapping[str, Parameter]) -> dict[str, np.ndarray]:
    """On a CPU these are views, not copies."""
    return {path: parameter.asnumpy() for path, parameter in parameters.items()}


def assign(parameter: Parameter, values: np.ndarray) -> None:
    parameter.set_data(Tensor(np.asarray(values), parameter.dtype))


def name_uniquely(cell: nn.Cell) -> None:
    taken: set[str] = set()
    for _, parameter in cell.parameters_and_names():
        if parameter.name in taken:
            parameter.name = f"{parameter.name}#{len(taken)}"
        taken.add(parameter.name)


def _to_tensors(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Staged):
        return value.tensors
    if isinstance(value, Mapping):
        return {name: _to_tensors(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(_to_tensors(item) for item in value)
    return Tensor(np.asarray(value))


def _to_numpy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _to_numpy(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(_to_numpy(item) for item in value)
    return value.asnumpy().copy() if isinstance(value, Tensor) else value
