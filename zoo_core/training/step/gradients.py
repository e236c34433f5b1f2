"""The graph that takes one micro-batch to its loss terms and their gradients."""

from collections.abc import Mapping, Sequence

import mindspore
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from zoo_core.api.hooks import StepHooks, Tensors
from zoo_core.optim import tensor_math
from zoo_core.optim.tensor_math import mul


def observed_by(loss: nn.Cell) -> tuple[str, ...]:
    return tuple(getattr(loss, "observed", ()))


class Gradients(nn.Cell):
    def __init__(
        self, loss: nn.Cell, weights: Mapping[str, Parameter], hooks: Sequence[StepHooks], *, half: str | None
    ) -> None:
        super().__init__(auto_prefix=False)
        mixed = mindspore.amp.auto_mixed_precision(loss, "auto", getattr(mindspore, half)) if half else loss
        self.objective = _Objective(mixed, hooks)
        for path, parameter in weights.items():
            parameter.name = path
        self.weights = ParameterTuple(weights.values())
        self.differentiate = mindspore.value_and_grad(self.objective, None, self.weights, has_aux=True)

    def construct(self, arrays: Mapping[str, Tensor], shares: Mapping[str, Tensor]) -> tuple[Tensors, Tensors]:
        outputs, gradients = self.differentiate(arrays, shares)
        return outputs[1:], gradients


class _Objective(nn.Cell):
    def __init__(self, loss: nn.Cell, hooks: Sequence[StepHooks]) -> None:
        super().__init__(auto_prefix=False)
        self.loss, self.observed = loss, observed_by(loss)
        self.hooks = nn.CellList(list(hooks), auto_prefix=False)

    def construct(self, arrays: Mapping[str, Tensor], shares: Mapping[str, Tensor]) -> Tensors:
        sums = self.loss(arrays)
        terms: Tensors = ()
        for name in shares.keys():  # noqa: SIM118 (the compiler needs it)
            terms += (mul(ops.cast(sums[name], mindspore.float32), shares[name]),)
        objective = tensor_math.sum_of(terms)
        for hooks in self.hooks:
            objective = hooks.scale_loss(objective)
        for name in self.observed:
            terms += (sums[name],)
        return (objective,) + terms  # noqa: RUF005
