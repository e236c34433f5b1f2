"""Wrap-cells that scale the loss up and the gradients back down, so that small float16 gradients survive."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
from annotated_types import Ge, Gt, Le
from mindspore import Parameter, Tensor, float32, int64, nn, ops

from zoo_core.api.hooks import Rescaling, Squares, StepHooks, Tensors
from zoo_core.api.parts import WrapCell
from zoo_core.config.fields import Count
from zoo_core.optim.tensor_math import div, each, mul, scaled, sub, sum_of, total
from zoo_core.runtime.compiled import Compiled
from zoo_core.runtime.parameters import assign

_LARGEST_SCALE = 2.0**64  # a scale that grew to infinity could never be halved again


class FixedLossScale(WrapCell):
    """Multiplies the loss by a constant and divides the gradients by it. Skips nothing."""

    order: ClassVar[int] = 10

    scale: Annotated[float, Ge(1), Le(_LARGEST_SCALE)] = 1024.0
    """The constant."""

    def build(self, weights: Mapping[str, Parameter]) -> StepHooks:
        return _Scale(self.scale)


class DynamicLossScale(WrapCell):
    """A loss scale that skips an update that overflows and shrinks, and grows again while none does."""

    order: ClassVar[int] = 10

    start: Annotated[float, Ge(1), Le(_LARGEST_SCALE)] = 2.0**16
    """The first scale."""
    factor: Annotated[float, Gt(1)] = 2.0
    """What the scale is divided or multiplied by."""
    window: Count = 1000
    """The scale grows after this many updates in a row without an overflow."""

    def build(self, weights: Mapping[str, Parameter]) -> StepHooks:
        return DynamicScale(self)


class _Scale(Rescaling):
    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = Parameter(Tensor(scale, float32), name="loss_scale", requires_grad=False)
        self.one = Tensor(1, float32)

    def scale_loss(self, loss: Tensor) -> Tensor:
        return mul(loss, self.scale)

    def transform(self, gradients: Tensors) -> Tensors:
        return each(ops.partial(scaled, div(self.one, self.scale)), gradients)

    def factors(self, squares: Squares) -> float:
        return 1 / float(self.scale.asnumpy())


class DynamicScale(_Scale):
    def __init__(self, options: DynamicLossScale) -> None:
        super().__init__(options.start)
        self.factor, self.window = options.factor, options.window
        self.clean_updates = Parameter(Tensor(0, int64), name="clean_updates", requires_grad=False)
        self.zero_if_finite = Compiled(_ZeroIfFinite())
        self.overflowed = self.saturated = False

    def accepts(self, gradients: Tensors) -> bool:
        return self._goes_on(finite=bool(self.zero_if_finite(gradients) == 0))

    def accepts_squares(self, squares: Squares) -> bool:
        return self._goes_on(finite=bool(np.isfinite(squares()).all()))

    def _goes_on(self, *, finite: bool) -> bool:
        self.overflowed = self.saturated or not finite
        if self.overflowed and self.scale.asnumpy() <= 1:
            raise FloatingPointError("the gradients overflow even at a loss scale of 1")
        return not self.overflowed

    def after_update(self, applied: bool) -> None:
        scale, clean = float(self.scale.asnumpy()), int(self.clean_updates.asnumpy()) + 1
        if self.overflowed:
            scale, clean = max(scale / self.factor, 1.0), 0
        elif clean >= self.window:
            scale, clean = min(scale * self.factor, _LARGEST_SCALE), 0
        assign(self.scale, np.asarray(scale))
        assign(self.clean_updates, np.asarray(clean))

    def report(self) -> Mapping[str, float]:
        return {"loss_scale": float(self.scale.asnumpy())}


class _ZeroIfFinite(nn.Cell):
    """x - x is NaN for an infinite or NaN x, and summing that is ten times as fast on a CPU as `isfinite`."""

    def construct(self, gradients: Tensors) -> Tensor:
        return sum_of(each(self.one_tensor, gradients))

    def one_tensor(self, gradient: Tensor) -> Tensor:
        return total(sub(gradient, gradient))
