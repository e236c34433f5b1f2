"""Puts the weights that wrap-cells supply (quantised, averaged) into the network for a while."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from mindspore import Parameter, ParameterTuple, Tensor, float32, nn, ops

from zoo_core.engine import Compiled
from zoo_core.step.hooks import StepHooks, Tensors, overrides
from zoo_core.step.tensor_math import after, assign, each, scaled


class WeightSwap:
    def __init__(self, weights: Mapping[str, Parameter], hooks: Sequence[StepHooks], *, evaluation: bool) -> None:
        points = ("forward_weights", "evaluation_weights") if evaluation else ("forward_weights",)
        suppliers = [each_hooks for each_hooks in hooks if overrides(each_hooks, *points)]
        self._needed = bool(suppliers)
        if self._needed:
            self._read = Compiled(_Read(weights, suppliers, evaluation))
            self._write = Compiled(_Write(weights))

    @contextmanager
    def __call__(self) -> Iterator[None]:
        if not self._needed:
            yield
            return
        true, supplied = self._read.tensors()
        self._write(supplied)
        del supplied
        try:
            yield
        finally:
            self._write(true)


class _Read(nn.Cell):
    def __init__(self, weights: Mapping[str, Parameter], hooks: Sequence[StepHooks], evaluation: bool) -> None:
        super().__init__(auto_prefix=False)
        self.weights = ParameterTuple(weights.values())
        self.hooks = nn.CellList(list(hooks), auto_prefix=False)
        self.evaluation = evaluation
        self.one = Tensor(1, float32)

    def construct(self) -> tuple[Tensors, Tensors]:
        true = supplied = each(ops.partial(scaled, self.one), self.weights)  # copies
        for hooks in self.hooks:
            supplied = hooks.evaluation_weights(supplied) if self.evaluation else hooks.forward_weights(supplied)
        return true, supplied


class _Write(nn.Cell):
    def __init__(self, weights: Mapping[str, Parameter]) -> None:
        super().__init__(auto_prefix=False)
        self.weights = ParameterTuple(weights.values())

    def construct(self, values: Tensors) -> Tensor:
        return after(each(assign, self.weights, values))
