"""Computes each operator and kernel of eager code in the quickest way that zoo has."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from mindspore import Tensor, nn
from mindspore.graph.api import _pynative_executor

from zoo_core.base.context import replaced
from zoo_core.executor import array_operators
from zoo_core.executor.interception import (
    VIEWS,
    Interceptor,
    Operator,
    intercepted_again,
    intercepted_by,
    not_intercepted,
)
from zoo_core.executor.steps import contiguous, leaves, mapped, several
from zoo_core.executor.weights import PrepackedWeights, original, replaced_by
from zoo_core.ops import operators
from zoo_core.ops.library import call, fused
from zoo_core.ops.operation import BY_PRIMITIVE
from zoo_core.runtime.compiled import cells_run_by, to_tensors

# Taken before a recording watches them: what zoo reads of a tensor is no read by the network.
_asnumpy, _from_numpy = Tensor.asnumpy, Tensor.from_numpy


def array_of(value: Any) -> Any:
    return contiguous(_asnumpy(value)) if isinstance(value, Tensor) else value


def _shape_of(value: Any) -> tuple[int, ...]:
    if weight := replaced_by(value):
        return weight.prepared.shape
    return value._shape if isinstance(value, Tensor) else value.shape


def tensor_of(value: Any) -> Any:
    return _from_numpy(value) if isinstance(value, np.ndarray) else value


class Interpreter(Interceptor):
    """Tries an operation's record, then numpy, and then MindSpore. The `saw_` methods are for a recording."""

    def __init__(self, weights: PrepackedWeights) -> None:
        self.weights = weights
        self._standing_in: set[str] = set()

    def run(self, cell: nn.Cell, inputs: tuple[Any, ...]) -> Any:
        """Runs a cell for `Compiled`."""
        return self.call(cell, to_tensors(inputs))

    def call(self, cell: nn.Cell, inputs: Sequence[Any]) -> Any:
        """Runs a cell. MindSpore does not report its indexing, which leaks for lists and tensors."""
        reading, writing = as_method(self._index, Tensor.__getitem__), as_method(self._assign, Tensor.__setitem__)
        with (
            cells_run_by(self),
            intercepted_by(self),
            replaced(Tensor, "__getitem__", reading),
            replaced(Tensor, "__setitem__", writing),
        ):
            return cell(*inputs)

    def _index(self, usual: Callable[..., Any], tensor: Tensor, index: Any) -> Tensor:
        tensor, parts = original(tensor), mapped(original, index if isinstance(index, tuple) else (index,))
        if tensor.dtype not in array_operators.DTYPES or any(isinstance(bound, Tensor) for bound in bounds_in(index)):
            return usual(tensor, index)
        if _is_basic(parts):
            return self.saw_view("index", array_operators.index, (tensor, parts), not_intercepted(usual, tensor, index))
        return self.in_numpy("index", array_operators.index, (tensor, parts))

    def _assign(self, usual: Callable[..., Any], tensor: Tensor, index: Any, values: Any) -> None:
        self.saw_write(tensor)
        tensor, values, parts = mapped(original, (tensor, values, index if isinstance(index, tuple) else (index,)))
        if _is_basic(parts) or tensor.dtype not in array_operators.DTYPES:
            usual(tensor, index, values)
        else:
            changed = array_of(tensor).copy()
            changed[mapped(array_of, parts)] = mapped(array_of, values)
            usual(tensor, ..., tensor_of(changed))

    def operator(self, operator: Operator, inputs: Sequence[Any]) -> Any:
        name, is_learning = operator.name, _pynative_executor.requires_grad()
        if not is_learning and name == "StopGradient":
            return inputs[0]
        if not is_learning and (outputs := self._by_record(operator, inputs)) is not NotImplemented:
            return outputs
        if name == "Gather" and not any(inputs[2:]) and (table := self.weights.table(inputs[0])):
            return self.in_numpy(table.look_up, table.look_up, inputs[1:2])
        if operator.has_effects:
            self.saw_write(inputs[0])
        elif is_learning:
            self.saw_obstacle("it takes a gradient")
        inputs = mapped(original, inputs)
        if is_learning or operator.has_effects:
            return operator.on_mindspore(*inputs)
        tensors = [leaf for leaf in leaves(inputs) if isinstance(leaf, Tensor)]
        if name in array_operators.FUNCTIONS and all(tensor.dtype in array_operators.DTYPES for tensor in tensors):
            attributes = _named_by(array_operators.FUNCTIONS[name], operator)
            function = partial(array_operators.FUNCTIONS[name], **attributes)
            if name in VIEWS:
                return self.saw_view(name, function, inputs, operator.on_mindspore(*inputs))
            label = (name, *attributes.items()) if attributes else name
            if (outputs := self.in_numpy(label, function, inputs)) is not NotImplemented:
                return outputs
        return self.by_mindspore(operator, inputs)

    def by_mindspore(self, operator: Operator, inputs: Sequence[Any]) -> Any:
        return operator.on_mindspore(*inputs)

    def _by_record(self, operator: Operator, inputs: Sequence[Any]) -> Any:
        name, record = operator.name, BY_PRIMITIVE.get(operator.name)
        if record is None or name in self._standing_in or not fused(record.group):
            return NotImplemented
        self._standing_in.add(name)  # the record's fallback may call this very operator
        try:
            with intercepted_again(self):
                return record.primitives[name](*inputs, **_named_by(record.primitives[name], operator, len(inputs)))
        finally:
            self._standing_in.remove(name)

    def in_numpy(self, name: Hashable, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        arrays = mapped(array_of, inputs)
        with np.errstate(all="ignore"):
            if (results := function(*arrays)) is NotImplemented:
                return results
        # MindSpore gives these operators memory of their own, which a later write in place relies on.
        outputs = mapped(lambda each: _from_numpy(np.require(each, None, ["C", "O"])), results)
        self.saw_numpy(name, function, inputs, outputs)
        return outputs

    def kernel(self, kernel: operators.Operator, inputs: Sequence[Any]) -> Any:
        shapes = map(_shape_of, inputs)
        shapes_of = partial(kernel.output_shapes, tuple(each.dtype for each in inputs))
        results = shapes_of(*shapes)
        if kernel.is_dense and (packed := self.weights.of(inputs[1])):
            return packed.product(inputs[0], *inputs[2:])
        if kernel.is_look_up and (table := self.weights.table(inputs[1])):
            return self.in_numpy(table.look_up, table.look_up, inputs[:1])
        inputs = list(map(original, inputs))
        arrays = [np.empty(shape, np.float32) for shape in (results[:1] if kernel.predicts else results)]
        function = kernel.predicts or kernel.function
        call(function, *(contiguous(array_of(each)) for each in inputs), *arrays, group=kernel.group)
        outputs = tuple(map(_from_numpy, arrays))
        self.saw_kernel((kernel.group, function), shapes_of, inputs, outputs)
        return outputs if len(results) > 1 else outputs[0]

    def saw_write(self, tensor: Any) -> None:
        self.saw_obstacle("it writes into a tensor")
        self.weights.will_change(tensor)

    def saw_kernel(self, name: Hashable, shapes_of: Callable[..., Any], inputs: Sequence[Any], outputs: Any) -> None:
        pass

    def saw_numpy(self, name: Hashable, function: Callable[..., Any], inputs: Sequence[Any], outputs: Any) -> None:
        pass

    def saw_view(self, name: str, function: Callable[..., Any], inputs: Sequence[Any], outputs: Any) -> Any:
        return outputs

    def saw_obstacle(self, reason: str) -> None:
        pass


def as_method(function: Callable[..., Any], usual: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a method to put in the place of `usual`, which `function` gets as its first argument."""
    return lambda *arguments, **named: function(usual, *arguments, **named)


def bounds_in(index: Any) -> list[Any]:
    return [bound for part in leaves(index) if isinstance(part, slice) for bound in (part.start, part.stop, part.step)]


def _is_basic(parts: Sequence[Any]) -> bool:
    """Tells whether an index gives a view."""
    return all(part is None or part is ... or type(part) in (int, slice) for part in parts)


def on_arrays(operator: Operator, *inputs: Any) -> tuple[np.ndarray, ...]:
    """Runs one of MindSpore's operators as a step of a program."""
    return tuple(map(array_of, several(operator.on_mindspore(*mapped(tensor_of, inputs)))))


def _named_by(function: Callable[..., Any], operator: Operator, given: int | None = None) -> dict[str, Any]:
    """Returns the operator's attributes that the function has keywords for."""
    attributes = operator.attributes
    return {name: attributes[name] for name in _keywords(function, given) if name in attributes} if attributes else {}


@cache
def _keywords(function: Callable[..., Any], given: int | None) -> list[str]:
    """Those after the first `given` parameters, and those that are only keywords."""
    parameters = inspect.signature(function).parameters.values() if inspect.isfunction(function) else ()
    return [
        each.name
        for at, each in enumerate(parameters)
        if each.kind is each.KEYWORD_ONLY
        or (each.kind is each.POSITIONAL_OR_KEYWORD and given is not None and at >= given)
    ]
