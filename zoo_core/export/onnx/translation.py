"""Runs a MindIR program on values that record ONNX nodes, with its branches and loops."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np

from zoo_core.export.onnx import functions, indexing, layers, resizing, shapes, windows  # noqa: F401 (they add to OPERATORS)
from zoo_core.export.onnx.mindir import ORDER, Function, Instruction, Module, Type
from zoo_core.export.onnx.operators import OPERATORS
from zoo_core.ops.onnx import BOOL, INT64, Body, Untranslatable, Value, cast, ops, tensor
from zoo_core.ops.operation import MARKER, OPERATIONS

Rewrite = Callable[[Value], Value]
_LOOP_HEAD = re.compile(r"[\d_]*↵")  # how MindSpore names the function that tests a loop's condition


def translate(program: Module, inputs: Sequence[Value], rewrite: Rewrite | None) -> Body:
    """`rewrite` may replace the result of each operator."""
    body = Body(inputs)
    results = _Translator(program, rewrite or (lambda value: value)).call(program.main, inputs)
    body.outputs = [tensor(result) for result in _leaves(results)]
    return body


@dataclass(frozen=True)
class _Partial:
    function: Function
    arguments: Sequence[Any]


@dataclass(frozen=True)
class _Switch:
    condition: Any
    then: Any
    otherwise: Any


@dataclass(frozen=True)
class _Again:
    """What the body of a loop gives: the arguments of its next turn."""

    arguments: tuple[Any, ...]


class UntranslatableStep(Untranslatable):
    def __init__(self, what: str, step: Instruction) -> None:
        super().__init__(what)
        self.scope = step.scope


class _Raises(UntranslatableStep):
    pass


class _Translator:
    def __init__(self, program: Module, rewrite: Rewrite) -> None:
        # Names are unique in a program, and a function may use those of the one around it.
        self._values, self._rewrite = dict(program.constants), rewrite
        self._open_loops: set[str] = set()

    def call(self, callee: Any, arguments: Sequence[Any] = ()) -> Any:
        if isinstance(callee, _Partial):
            return self.call(callee.function, [*callee.arguments, *arguments])
        if isinstance(callee, _Switch):
            return self._branch(callee, arguments)
        if callee.name in self._open_loops:
            return _Again(tuple(arguments))
        if _LOOP_HEAD.match(callee.name) and callee.steps and callee.steps[-1].calls:
            return self._loop(callee, tuple(arguments))
        self._run(callee, arguments, callee.steps)
        return self._values[callee.output]

    def _run(self, function: Function, arguments: Sequence[Any], steps: Sequence[Instruction]) -> None:
        self._values |= zip(function.inputs, arguments, strict=True)
        for step in steps:
            inputs = [self._values[name] for name in step.inputs]
            result = self.call(self._values[step.operator], inputs) if step.calls else self._apply(step, inputs)
            self._values[step.name] = self._finished(result, step.type)

    def _apply(self, step: Instruction, inputs: list[Any]) -> Any:
        match step.operator:
            case "UpdateState":
                return ORDER
            case "MakeTuple" | "make_list":
                return tuple(inputs)
            case "Partial":
                return _Partial(inputs[0], inputs[1:])
            case "Switch":
                return _Switch(*inputs)
            case "raise" | "JoinedStr":
                raise _Raises("a `raise` that is always reached", step)
        if step.operator == MARKER:
            operation = OPERATIONS[step.attributes["operation"]]
            what, function = f"the operation {operation.name}", operation.onnx
        else:
            what, function = f"the operator {step.operator}", OPERATORS.get(step.operator)
        if function is None:
            raise UntranslatableStep(what, step)
        offered = {**step.attributes, "out": step.type}
        keywords = {name: offered[name] for name in inspect.getfullargspec(function).kwonlyargs if name in offered}
        try:
            return function(*(each for each in inputs if each is not ORDER), **keywords)
        except Untranslatable as error:
            raise UntranslatableStep(f"{what} with {error}", step) from error

    def _finished(self, result: Any, type: Any) -> Any:
        """Gives a result the type that MindSpore has inferred for it."""
        if isinstance(result, tuple) and isinstance(type, tuple):
            return tuple(map(self._finished, result, chain(type, repeat(None))))
        if not (isinstance(result, Value) and isinstance(type, Type)):
            return result
        if result.shape is None:
            result.shape = type.shape
            result = self._rewrite(result)
            result.shape = type.shape
        return cast(result, type.dtype)

    def _branch(self, switch: _Switch, arguments: Sequence[Any]) -> Any:
        if not isinstance(switch.condition, Value):
            return self.call(switch.then if switch.condition else switch.otherwise, arguments)
        bodies, results = [], []
        for callee, other in ((switch.then, switch.otherwise), (switch.otherwise, switch.then)):
            bodies.append(Body())
            try:
                results.append(self.call(callee, arguments))
            except _Raises:  # the cell checks its inputs here, which ONNX cannot do
                return self.call(other, arguments)
        if any(isinstance(result, _Again) for result in results):
            raise Untranslatable("a loop with `break` or `continue`")
        for body, result in zip(bodies, results, strict=True):
            body.outputs = [tensor(leaf) for leaf in _leaves(result)]
        dtypes = [output.dtype for output in bodies[0].outputs]
        outputs = ops("If", dtypes, cast(switch.condition, BOOL), then_branch=bodies[0], else_branch=bodies[1])
        return _rebuilt(results[0], iter(outputs))

    def _loop(self, head: Function, start: tuple[Any, ...]) -> Any:
        """A loop is a function that chooses between its body, which calls it again, and all that follows the loop."""

        def choice(arguments: Sequence[Any]) -> _Switch:
            self._run(head, arguments, head.steps[:-1])
            if not isinstance(switch := self._values[head.steps[-1].operator], _Switch):
                raise Untranslatable("a loop whose condition has several parts")
            return switch

        def turn(state: Mapping[int, Any]) -> list[Any]:
            self._open_loops.add(head.name)
            again = self.call(choice(with_state(state)).then)
            self._open_loops.remove(head.name)
            if not isinstance(again, _Again):
                raise Untranslatable("a loop with `break` or `continue`")
            return list(_leaves(again.arguments))

        def with_state(state: Mapping[int, Any]) -> tuple[Any, ...]:
            return _rebuilt(start, (state.get(place, leaf) for place, leaf in enumerate(first)))

        def unknown(leaf: Any) -> Value:
            start_value = tensor(leaf)
            return Value(start_value.dtype, None if start_value.shape is None else (None,) * len(start_value.shape))

        # A trial turn shows what changes. The rest, weights above all, stays outside the loop's state.
        first = list(_leaves(start))
        trial = {place: unknown(leaf) for place, leaf in enumerate(first)}
        state = {place: unknown(first[place]) for place, leaf in enumerate(turn(trial)) if leaf is not trial[place]}
        enters = cast(choice(start).condition, BOOL)
        body = Body([Value(INT64, ()), Value(BOOL, ()), *state.values()])
        after = turn(state)
        changed = {place: cast(after[place], carried.dtype) for place, carried in state.items()}
        body.outputs = [cast(choice(with_state(changed)).condition, BOOL), *changed.values()]
        dtypes = [carried.dtype for carried in state.values()]
        last = ops("Loop", dtypes, None, enters, *(tensor(first[place]) for place in state), body=body)
        for value, carried in zip(last, state.values(), strict=True):
            value.shape = carried.shape
        return self.call(choice(with_state(dict(zip(state, last, strict=True)))).otherwise)


def _leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, tuple):
        for branch in tree:
            yield from _leaves(branch)
    elif isinstance(tree, Value | np.ndarray | int | float):
        yield tree


def _rebuilt(tree: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(tree, tuple):
        return tuple(_rebuilt(branch, leaves) for branch in tree)
    return next(leaves) if isinstance(tree, Value | np.ndarray | int | float) else tree
