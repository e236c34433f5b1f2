"""An exponential moving average of the weights."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from annotated_types import Gt, Lt
from mindspore import Parameter, ParameterTuple, Tensor, float32, nn, ops

from zoo_core import Compiled, StepHooks, WrapCell

Tensors = tuple[Tensor, ...]


class Ema(WrapCell):
    """Keeps a moving average of the weights, which evaluation, checkpoints, prediction and export then use."""

    order: ClassVar[int] = 5  # before a quantiser, which must round the average

    decay: Annotated[float, Gt(0), Lt(1)] = 0.999
    """Share of the average that an update keeps. After n updates it is at most (1 + n) / (10 + n)."""

    def build(self, weights: Mapping[str, Parameter]) -> StepHooks:
        return _Average(weights, self.decay)


class _Follow(nn.Cell):
    def __init__(self, weights: Mapping[str, Parameter], decay: float) -> None:
        super().__init__(auto_prefix=False)
        self.weights, self.decay = ParameterTuple(weights.values()), Tensor(decay, float32)
        self.averages = ParameterTuple(
            Parameter(Tensor(weight.asnumpy().copy()), name=f"average/{path}", requires_grad=False)
            for path, weight in weights.items()
        )
        self.updates = Parameter(Tensor(0, float32), name="averaged_updates", requires_grad=False)

    def construct(self) -> Tensor:
        count = self.updates + 1
        share = 1 - ops.minimum(self.decay, (1 + count) / (10 + count))
        for number in range(len(self.weights)):
            average = self.averages[number]
            ops.assign(average, average + (self.weights[number] - average) * share)
        return ops.assign(self.updates, count)


class _Average(StepHooks):
    def __init__(self, weights: Mapping[str, Parameter], decay: float) -> None:
        super().__init__(auto_prefix=False)
        self.follow = _Follow(weights, decay)
        self.update = Compiled(self.follow)

    def after_update(self, applied: bool) -> None:
        if applied:
            self.update()

    def evaluation_weights(self, weights: Tensors) -> Tensors:
        return self.follow.averages
