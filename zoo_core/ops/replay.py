"""Runs a loaded network without MindSpore's runtime, whose cost for each operator is most of a small request.

A cell is traced once for each shape of its inputs, and then replayed. If it cannot be traced, it runs operator by
operator, and the cells inside it are tried in turn.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, nn

from zoo_core.ops.operators import Operator, kernels_run_by
from zoo_core.ops.precision import products_in
from zoo_core.ops.prepacked import PrepackedWeights
from zoo_core.ops.program import Plan, Program, aligned_memory
from zoo_core.ops.tracing import Symbol, TracedStep, Untraceable, as_input, tracing
from zoo_core.runtime.compiled import cells_run_by, to_tensors

_MOST_PROGRAMS = 512
_LEAST_MEMORY = 2**25
_FEWEST_KERNELS = 4  # in a cell inside another: for fewer, copying its tensors costs more than replaying saves


@dataclass(frozen=True)
class _Replay:
    program: Program
    outputs: Any
    """The outputs as the cell returns them, with symbols for the arrays."""

    def __call__(self, arrays: Sequence[np.ndarray], wrap: Callable[[np.ndarray], Any]) -> Any:
        outputs = iter(self.program(arrays))
        return _mapped(lambda leaf: wrap(next(outputs)) if isinstance(leaf, Symbol) else leaf, self.outputs)


class Replayer:
    """Inside `active`, the network's weights must not change."""

    def __init__(self, weights: PrepackedWeights) -> None:
        self.weights = weights
        self._replays: OrderedDict[Hashable, _Replay] = OrderedDict()
        self._memory = aligned_memory(0)
        self._verified: set[nn.Cell] = set()
        self._arrays: dict[int, tuple[Parameter, np.ndarray]] = {}
        self._small: set[nn.Cell] = set()
        self.untraceable: dict[nn.Cell, str] = {}
        """The cells that run operator by operator, with the reason."""

    @contextmanager
    def active(self) -> Iterator[None]:
        with cells_run_by(self), kernels_run_by(self._kernel), products_in(self.weights.precision):
            yield

    def restore(self) -> bool:
        """Gives the network its parameters back. Programs point at the weights, and so go with them."""
        self._replays.clear()
        self._arrays.clear()
        return self.weights.restore()

    def _kernel(self, operator: Operator, inputs: Sequence[Any]) -> Any:
        shapes, name = operator.output_shapes(inputs), operator.function
        if name in ("dense", "dense_with_bias") and not operator.group and (packed := self.weights.of(inputs[1])):
            return packed.product(inputs[0], *inputs[2:])
        if self._is_pointwise(operator, inputs) and (packed := self.weights.of(inputs[1])):
            return packed.product(inputs[0])
        inputs = list(map(self._as_input, inputs))
        steps = next((each.steps for each in inputs if isinstance(each, Symbol)), None)
        if steps is None:
            return operator.compute(name, inputs, shapes)
        outputs = [Symbol(steps, shape, np.float32) for shape in shapes]
        if name in ("layer_norm", "add_layer_norm") and not operator.group:
            outputs[1].storage = outputs[0]  # only a gradient needs it, and the kernel writes it before the result
        steps.append(TracedStep((operator.group, name), inputs, outputs))
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    def _is_pointwise(self, operator: Operator, inputs: Sequence[Any]) -> bool:
        """A 1 x 1 convolution is a dense layer over the pixels. Packing it pays only for a single image."""
        if operator.group or operator.function != "convolution":
            return False
        return (inputs[0].shape[0], *inputs[1].shape[2:], self._as_input(inputs[2]).item()) == (1, 1, 1, 1)

    def _as_input(self, value: Any) -> Any:
        if not isinstance(value, Parameter):
            return as_input(value)
        if id(value) not in self._arrays:  # asking MindSpore for the array takes longer than a small kernel does
            self._arrays[id(value)] = value, as_input(value)
        return self._arrays[id(value)][1]

    def run(self, cell: nn.Cell, inputs: tuple[Any, ...]) -> Any:
        """Runs a cell for `Compiled`, on its numpy arrays. A replay returns such arrays too."""
        inputs = _mapped(lambda leaf: leaf if isinstance(leaf, Tensor) else np.asarray(leaf), inputs)
        if replay := self._replay_of(cell, cell, inputs, lambda: cell(*to_tensors(inputs)), 0):
            return replay(_arrays_in(inputs), lambda array: array)
        with self._replaying_inside(cell):
            return cell(*to_tensors(inputs))

    def _inner(self, cell: nn.Cell, construct: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
        def call(positional: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
            return construct(*positional, **keywords)

        both = inputs, named
        with _constructing(cell, construct):
            if replay := self._replay_of(cell, call, both, partial(call, *both), _FEWEST_KERNELS):
                return replay(_arrays_in(both), Tensor.from_numpy)
            with self._replaying_inside(cell):
                return call(*both)

    @contextmanager
    def _replaying_inside(self, cell: nn.Cell) -> Iterator[None]:
        with ExitStack() as stack:
            inner_cells = _inner_cells(cell) if cell in self.untraceable else ()
            for inner in inner_cells:
                if inner not in self._small and "construct" not in vars(inner):
                    stack.enter_context(_constructing(inner, partial(self._inner, inner, inner.construct)))
            yield

    def _replay_of(
        self, cell: nn.Cell, function: Callable[..., Any], inputs: Any, as_usual: Callable[[], Any], fewest: int
    ) -> _Replay | None:
        if cell in self.untraceable or cell in self._small:
            return None
        try:
            key = cell, cell.training, _signature(inputs)
            if key not in self._replays:
                plan, outputs = _trace(function, inputs)
        except Exception as error:  # whatever is a true fault comes again when the cell runs as usual
            self.untraceable[cell] = f"{type(error).__name__}: {error}"
            return None
        if key in self._replays:
            self._replays.move_to_end(key)
            return self._replays[key]
        if sum(not callable(step.function) for step in plan.steps) < fewest:
            self._small.add(cell)
            return None
        if plan.size > len(self._memory):
            self._replays.clear()
            self._memory = aligned_memory(max(2 * plan.size, _LEAST_MEMORY))  # what is never touched costs nothing
        replay = _Replay(Program(plan, self._memory), outputs)
        # A cell may take another way for a symbol without failing, as when it asks whether it is a Tensor.
        if cell not in self._verified:
            if not _are_equal(replay(_arrays_in(inputs), Tensor.from_numpy), as_usual()):
                self.untraceable[cell] = "its replay gives other values"
                return None
            self._verified.add(cell)
        self._replays[key] = replay
        if len(self._replays) > _MOST_PROGRAMS:
            self._replays.popitem(last=False)
        return replay


def _trace(function: Callable[..., Any], inputs: Any) -> tuple[Plan, Any]:
    with tracing() as steps:
        symbols = _mapped(lambda leaf: _symbol(steps, as_input(leaf)) if _is_data(leaf) else leaf, inputs)
        outputs = function(*symbols)
    if not all(isinstance(leaf, Symbol | None | int | float | str) for leaf in _leaves(outputs)):
        raise Untraceable("an output that does not depend on the inputs")
    plan = Plan(_symbols_in(symbols), steps, _symbols_in(outputs))
    return plan, _mapped(lambda leaf: _symbol([], leaf) if isinstance(leaf, Symbol) else leaf, outputs)


def _symbols_in(value: Any) -> list[Symbol]:
    return [leaf for leaf in _leaves(value) if isinstance(leaf, Symbol)]


def _symbol(steps: list[TracedStep], like: Any) -> Symbol:
    return Symbol(steps, like.shape, like.numpy_dtype if isinstance(like, Symbol) else like.dtype)


def _signature(value: Any) -> Hashable:
    if _is_data(value):
        return value.shape, value.dtype
    if isinstance(value, dict):
        return tuple((name, _signature(item)) for name, item in value.items())
    if isinstance(value, tuple | list):
        return type(value), *map(_signature, value)
    if isinstance(value, Parameter | nn.Cell):
        return id(value)
    if not isinstance(value, None | int | float | str):
        raise Untraceable(f"an argument of the type {type(value).__name__}")
    return value


def _is_data(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (isinstance(value, Tensor) and not isinstance(value, Parameter))


def _arrays_in(inputs: Any) -> list[np.ndarray]:
    return [as_input(leaf) for leaf in _leaves(inputs) if _is_data(leaf)]


def _are_equal(replayed: Any, usual: Any) -> bool:
    pairs = zip(_arrays_in(replayed), _arrays_in(usual), strict=True)
    return _signature(replayed) == _signature(usual) and all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def _leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, value)
    return found


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple | list):
        items = [_mapped(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, Mapping):
        return {name: _mapped(function, item) for name, item in value.items()}
    return function(value)


def _inner_cells(cell: nn.Cell) -> Iterator[nn.Cell]:
    for inner in cell._cells.values():
        if isinstance(inner, nn.CellList):
            yield from _inner_cells(inner)
        elif inner is not None:
            yield inner


@contextmanager
def _constructing(cell: nn.Cell, construct: Callable[..., Any]) -> Iterator[None]:
    before = vars(cell).get("construct")
    vars(cell)["construct"] = construct
    try:
        yield
    finally:
        if before:
            vars(cell)["construct"] = before
        else:
            del vars(cell)["construct"]
