"""Puts the weights that wrap-cells supply (quantised, averaged) into the network for a while."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn

from zoo_core.api.hooks import StepHooks, Tensors, overrides
from zoo_core.optim.tensor_math import after, assign, each
from zoo_core.runtime.compiled import Compiled


class WeightSwap:
    def __init__(self, weights: Mapping[str, Parameter], hooks: Sequence[StepHooks]) -> None:
        for_forward = [hook for hook in hooks if overrides(hook, "forward_weights")]
        for_evaluation = [hook for hook in hooks if overrides(hook, "forward_weights", "evaluation_weights")]
        self._supply: dict[bool, Compiled] = {}
        if not for_evaluation:
            return
        trained = list(weights.values())
        true = [Parameter(np.zeros(w.shape, np.float32), f"true/{path}", False) for path, w in weights.items()]
        self._put_aside, self._put_back = Compiled(_Copy(trained, true)), Compiled(_Copy(true, trained))
        self._supply[True] = Compiled(_Copy(true, trained, for_evaluation, evaluation=True))
        if for_forward:
            self._supply[False] = Compiled(_Copy(true, trained, for_forward))

    @contextmanager
    def __call__(self, *, evaluation: bool) -> Iterator[None]:
        if evaluation not in self._supply:
            yield
            return
        self._put_aside()
        try:
            self._supply[evaluation]()
            yield
        finally:
            self._put_back()


class _Copy(nn.Cell):
    def __init__(
        self,
        sources: Sequence[Parameter],
        targets: Sequence[Parameter],
        hooks: Sequence[StepHooks] = (),
        *,
        evaluation: bool = False,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.sources, self.targets = ParameterTuple(sources), ParameterTuple(targets)
        self.hooks, self.evaluation = nn.CellList(list(hooks), auto_prefix=False), evaluation

    def construct(self) -> Tensor:
        values: Tensors = self.sources
        for hooks in self.hooks:
            values = hooks.evaluation_weights(values) if self.evaluation else hooks.forward_weights(values)
        return after(each(assign, self.targets, values))
