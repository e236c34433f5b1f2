"""Notes the steps of a network while it runs once, on real tensors, and notices what a list of steps would miss.

Each tensor that depends on an input carries a tag. Python can learn of such a tensor only through the attributes that
are watched here, so a network that leaves those alone takes the same steps for any values and any sizes.
"""

import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, nn
from mindspore.graph.api import _JitExecutor

from zoo_core.base.context import replaced
from zoo_core.executor import array_operators
from zoo_core.executor.interception import VIEWS, Operator, not_intercepted
from zoo_core.executor.interpreter import Interpreter, array_of, as_method, bounds_in, on_arrays, tensor_of
from zoo_core.executor.steps import Constant, Constants, Step, Trace, Value, leaves, mapped, several
from zoo_core.executor.watched_shape import WatchedShape
from zoo_core.executor.weights import PrepackedWeights, original, place_of, standing_for
from zoo_core.runtime.cell_errors import authors_frame
from zoo_core.runtime.compiled import to_tensors

_TAG = "zoo.value"
_MADE = "made"  # the tag of a tensor that this call made from constants
_READS = ("asnumpy", "_item", "_tolist", "get_bytes", "to_dlpack", "__repr__", "__str__", "__getstate__")
_WRITES = ("assign_value_cpp", "_update_data", "set_", "set_dtype")
_SIZES = ("size", "nbytes", "strides")
_READ_SIZES = frozenset({"Size", "Shape", "TensorShape", "DynamicShape"})
_READ_TYPES = frozenset({"typeof", "DType", "Rank", "IsInstance"})


@dataclass(frozen=True)
class Slow:
    """Something that keeps a network off the fast path."""

    what: str
    where: str | None = None


@dataclass(eq=False)
class _Tag:
    recording: object
    value: Value


class _Abandoned(BaseException):
    """The network is about to write into a tensor, which the copies that stand for its views would not follow."""


class Recording(Interpreter):
    def __init__(self, weights: PrepackedWeights, constants: Constants) -> None:
        super().__init__(weights)
        self._constants, self._token = constants, object()
        self._steps: list[Step] = []
        self._types: list[tuple[np.dtype, int]] = []
        self._sizes_read: dict[tuple[int, int], int] = {}
        self._tags: weakref.WeakSet[_Tag] = weakref.WeakSet()
        self._unused_scalars: set[Value] = set()
        self._has_copied_views = False
        self.shapes: list[tuple[int, ...]] = []
        self.obstacle: Slow | None = None
        """Why the steps cannot take the network's place, if they cannot."""
        self.lines_of_reads: dict[tuple[int, int], str | None] = {}
        self.stock_operators: set[Slow] = set()

    def _tagged(self, tensor: Tensor) -> Tensor:
        """Makes the tensor the next value."""
        tag = _Tag(self._token, Value(len(self.shapes)))
        tensor._set_user_data(_TAG, tag)
        self._tags.add(tag)
        self.shapes.append(tensor._shape)
        if (dtype := array_operators.DTYPES.get(tensor.dtype)) is None:
            self.saw_obstacle(f"it computes in {tensor.dtype}")
        self._types.append((dtype or np.dtype(object), len(tensor._shape)))
        return tensor

    def of_call(self, cell: nn.Cell, inputs: Any) -> tuple[Trace | None, Any]:
        """Calls the cell, and returns its trace and its outputs. Those are arrays, unless there is an obstacle.

        It returns neither if it had to stop the cell before its first write in place.
        """
        inputs = mapped(
            lambda leaf: leaf if isinstance(leaf, Parameter) else self._tagged(to_tensors(np.array(leaf))), inputs
        )
        try:
            with self._watching():
                outputs = self.call(cell, inputs)
        except _Abandoned:
            return None, None
        found = mapped(self._operand, outputs)
        if not all(isinstance(leaf, Value | Constant | int | float | str | None) for leaf in leaves(found)):
            self.obstacle = self.obstacle or Slow("it returns an object that is no tensor")
        if self._unused_scalars:  # MindSpore turns a tensor with no axes into a number unseen, where it wants one
            self.obstacle = self.obstacle or Slow("it uses a tensor as a number")
        if not self.obstacle:
            outputs = mapped(lambda leaf: leaf.asnumpy().copy() if isinstance(leaf, Tensor) else leaf, outputs)
        return Trace(self._sizes_read, self._types, self._steps, found), outputs

    @property
    def has_live_tensors(self) -> bool:
        return bool(self._tags)

    def _value(self, leaf: Any) -> Value | None:
        tag = leaf._get_user_data(_TAG) if isinstance(leaf, Tensor) else None
        return tag.value if isinstance(tag, _Tag) and tag.recording is self._token else None

    def _depends(self, inputs: Any) -> bool:
        return any(map(self._value, leaves(inputs)))

    def _operand(self, leaf: Any) -> Any:
        if value := self._value(leaf):
            self._unused_scalars.discard(value)
            return value
        if isinstance(leaf, np.ndarray):
            return self._constants.at((leaf.ctypes.data, leaf.shape, leaf.strides, leaf.dtype), leaf, lambda: leaf)
        if not isinstance(leaf := original(leaf), Tensor):
            return leaf
        if leaf.dtype not in array_operators.DTYPES:
            return self.saw_obstacle(f"it computes in {leaf.dtype}")
        if leaf._get_user_data(_TAG) == _MADE or (not leaf._shape and leaf.param_info is None):
            return self._constants.equal_to(array_of(leaf))
        # One that came about in a way that is not watched lies elsewhere each time, so no two traces are equal.
        return self._constants.at(place_of(leaf), leaf, partial(not_intercepted, array_of, leaf))

    def _add(self, kind: Any, name: Hashable, function: Callable[..., Any], inputs: Any, outputs: Any) -> None:
        if self.obstacle:
            return
        operands, first = mapped(self._operand, tuple(inputs)), len(self.shapes)
        for tensor in several(outputs):
            if not self._tagged(tensor)._shape:
                self._unused_scalars.add(Value(len(self.shapes) - 1))
                if self._types[-1][0].kind == "i":  # it may become a size, unseen
                    self.saw_obstacle("it computes a single integer from its inputs")
        self._steps.append(Step(kind, name, operands, tuple(range(first, len(self.shapes))), function))

    def saw_kernel(self, name: Hashable, shapes_of: Callable[..., Any], inputs: Sequence[Any], outputs: Any) -> None:
        self._add("kernel", name, shapes_of, inputs, outputs)

    def saw_numpy(self, name: Hashable, function: Callable[..., Any], inputs: Sequence[Any], outputs: Any) -> None:
        if not self._depends(inputs):
            mapped(_made, outputs)
        else:
            is_reshape = name in array_operators.RESHAPES and not self._depends(inputs[1:])
            self._add("reshape" if is_reshape else "python", name, function, inputs, outputs)

    def saw_view(self, name: str, function: Callable[..., Any], inputs: Sequence[Any], outputs: Any) -> Any:
        if self.obstacle:
            return outputs
        is_weight = not self._depends(inputs) and inputs[0]._get_user_data(_TAG) != _MADE
        outputs = mapped(partial(self._compact, inputs[0], is_weight=is_weight), outputs)
        if not is_weight:  # a view of a weight is known by its place
            self.saw_numpy(name, function, inputs, outputs)
        return outputs

    def _compact(self, source: Tensor, view: Tensor, *, is_weight: bool) -> Tensor:
        """MindSpore copies a view before it reports an operator on it, and the copy has no tag."""
        array = not_intercepted(array_of, view)
        self._has_copied_views |= not np.may_share_memory(array, not_intercepted(array_of, source))
        return standing_for(view, tensor_of(array)) if is_weight else tensor_of(array)

    def saw_write(self, tensor: Any) -> None:
        super().saw_write(tensor)
        if self._has_copied_views:
            raise _Abandoned

    def by_mindspore(self, operator: Operator, inputs: Sequence[Any]) -> Any:
        if self.obstacle:
            return operator.on_mindspore(*inputs)
        # MindSpore's cache of operators holds on to tensors, which would count as kept by the network.
        outputs = mapped(_untagged, operator.on_mindspore(*mapped(_untagged, inputs)))
        self._has_copied_views |= operator.name in VIEWS
        if operator.name in _READ_SIZES:
            self._pin_all(inputs[0])
            mapped(_made, outputs)
        elif several(outputs) and all(isinstance(each, Tensor) for each in several(outputs)):
            # Even on constants it is a step, since it may be random.
            self.stock_operators.add(Slow(operator.name, authors_frame()))
            name = operator.name, repr(operator.attributes)
            self._add("python", name, partial(on_arrays, operator), inputs, outputs)
        elif operator.name not in _READ_TYPES and self._depends(inputs):
            self.saw_obstacle(f"{operator.name} reads a tensor's values")
        return outputs

    def saw_obstacle(self, reason: str) -> None:
        self.obstacle = self.obstacle or Slow(reason, authors_frame())

    def _pin(self, value: Value, axes: Sequence[int]) -> None:
        for axis in axes:
            if (value.number, axis) not in self._sizes_read:
                self._sizes_read[value.number, axis] = self.shapes[value.number][axis]
                self.lines_of_reads[value.number, axis] = authors_frame()

    def _pin_all(self, tensor: Tensor) -> None:
        if value := self._value(tensor):
            self._pin(value, range(len(tensor._shape)))

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Watches what MindSpore does not report as an operator. Hold the engine's lock around this."""
        watchers: dict[str, Callable[..., Any]] = {
            "__init__": self._make,
            "numel": self._measure,
            "stride": self._measure,
        }
        watchers |= dict.fromkeys(_READS, self._read)
        watchers |= dict.fromkeys(_WRITES, self._write)
        with ExitStack() as stack:
            for name, watcher in watchers.items():
                stack.enter_context(replaced(Tensor, name, as_method(watcher, getattr(Tensor, name))))
            for name in _SIZES:
                stack.enter_context(
                    replaced(Tensor, name, property(partial(self._measure, getattr(Tensor, name).fget)))
                )
            from_numpy = Tensor.from_numpy
            stack.enter_context(replaced(Tensor, "from_numpy", staticmethod(lambda array: _made(from_numpy(array)))))
            stack.enter_context(replaced(Tensor, "shape", Tensor.shape.getter(self._shape)))
            for owner, name in ((_JitExecutor, "__call__"), (nn.Cell, "compile_and_run")):
                stack.enter_context(replaced(owner, name, as_method(self._compile, getattr(owner, name))))
            yield

    def _read(self, usual: Callable[..., Any], tensor: Tensor, *arguments: Any, **named: Any) -> Any:
        if self._value(tensor):
            self.saw_obstacle("it reads a tensor's values in Python")
        return usual(tensor, *arguments, **named)

    def _write(self, usual: Callable[..., Any], tensor: Tensor, *arguments: Any, **named: Any) -> Any:
        self.saw_write(tensor)
        return usual(original(tensor), *map(original, arguments), **named)

    def _compile(self, usual: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        self.saw_obstacle("it calls a compiled graph")
        return not_intercepted(usual, *arguments, **named)

    def _measure(self, usual: Callable[..., Any], tensor: Tensor, *arguments: Any) -> Any:
        self._pin_all(tensor)
        return usual(tensor, *arguments)

    def _shape(self, tensor: Tensor) -> tuple[int, ...]:
        value = self._value(tensor)
        return WatchedShape(tensor._shape, partial(self._pin, value)) if value else tensor._shape

    def _make(self, usual: Callable[..., Any], tensor: Tensor, *arguments: Any, **named: Any) -> None:
        usual(tensor, *arguments, **named)
        source = arguments[0] if arguments else named.get("input_data")
        if not isinstance(source, Tensor):  # a copy of a tensor has its tag
            _made(tensor)

    def _index(self, usual: Callable[..., Any], tensor: Tensor, index: Any) -> Tensor:
        if self._depends(bounds_in(index)):
            self.saw_obstacle("it uses a tensor as a number")
        return super()._index(usual, tensor, index)


def _untagged(leaf: Any) -> Any:
    return tensor_of(array_of(leaf)) if isinstance(leaf, Tensor) and leaf.dtype in array_operators.DTYPES else leaf


def _made(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        leaf._set_user_data(_TAG, _MADE)
    return leaf
