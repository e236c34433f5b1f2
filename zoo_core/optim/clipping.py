"""Wrap-cells that limit gradients. The three kinds are not interchangeable."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from mindspore import Parameter, Tensor, float32, ops

from zoo_core.api.hooks import Rescaling, Squares, StepHooks, Tensors
from zoo_core.api.parts import WrapCell
from zoo_core.config.fields import Positive
from zoo_core.optim.tensor_math import div, each, maximum, minimum, scaled, sqrt, squared_norm, sum_of


class _Clip(WrapCell):
    order: ClassVar[int] = 30

    limit: Positive = 1.0
    """The largest norm, or value, that is let through."""


class ClipPerTensor(_Clip):
    """Scales each gradient tensor down to a norm of at most `limit`."""

    def build(self, weights: Mapping[str, Parameter]) -> StepHooks:
        return _PerTensor(self.limit)


class ClipGlobalNorm(_Clip):
    """Scales all gradients down together, to a joint norm of at most `limit`."""

    def build(self, weights: Mapping[str, Parameter]) -> StepHooks:
        return _GlobalNorm(self.limit)


class ClipValue(_Clip):
    """Clamps each element of the gradients to between -limit and limit."""

    def build(self, weights: Mapping[str, Parameter]) -> StepHooks:
        return _Value(self.limit)


class _Limited(Rescaling):
    def __init__(self, limit: float) -> None:
        super().__init__()
        self.norm, self.limit = limit, Tensor(limit, float32)

    def shrink(self, squared: Tensor) -> Tensor:
        return div(self.limit, maximum(sqrt(squared), self.limit))


class _PerTensor(_Limited):
    def transform(self, gradients: Tensors) -> Tensors:
        return each(self.clip, gradients)

    def factors(self, squares: Squares) -> np.ndarray:
        return self.norm / np.maximum(np.sqrt(squares()), self.norm)

    def clip(self, gradient: Tensor) -> Tensor:
        return scaled(self.shrink(squared_norm(gradient)), gradient)


class _GlobalNorm(_Limited):
    def transform(self, gradients: Tensors) -> Tensors:
        return each(ops.partial(scaled, self.shrink(sum_of(each(squared_norm, gradients)))), gradients)

    def factors(self, squares: Squares) -> float:
        return self.norm / np.maximum(np.sqrt(squares().sum()), self.norm)


class _Value(StepHooks):
    def __init__(self, limit: float) -> None:
        super().__init__()
        self.limit, self.floor = Tensor(limit, float32), Tensor(-limit, float32)

    def transform(self, gradients: Tensors) -> Tensors:
        return each(self.clip, gradients)

    def clip(self, gradient: Tensor) -> Tensor:
        return maximum(minimum(gradient, self.limit), self.floor)
