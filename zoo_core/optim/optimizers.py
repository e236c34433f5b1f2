"""The built-in optimizers."""

import math
from collections.abc import Mapping

from mindspore import Parameter, Tensor, nn, ops
from mindspore.ops.auto_generate import InplaceMul

from zoo_core.api.parts import Optimizer
from zoo_core.config.fields import BelowOne, NotNegative, Positive
from zoo_core.ops.update import Update
from zoo_core.optim.tensor_math import add, assign, div, mul, sqrt, squared_norm, sub
from zoo_core.runtime.compiled import is_eager
from zoo_core.runtime.device import on_cpu

Scalars = Mapping[str, Tensor]
Slots = tuple[Parameter, ...]


class _Moments(Optimizer):
    beta1: BelowOne = 0.9
    """Decay of the gradient's running mean."""
    beta2: BelowOne = 0.999
    """Decay of its running square."""
    eps: Positive = 1e-8
    """Added to the root of the running square."""

    def slots(self) -> Mapping[str, float]:
        return {"mean": 0.0, "square": 0.0}


class Adam(_Moments):
    """Adam with bias correction; weight decay is added to the gradient."""

    def scalars(self, lr: float, count: int) -> Mapping[str, float]:
        # Folding the corrections into the rate and eps gives the paper's formula from MindSpore's kernel.
        mean_correction, root_correction = self._corrections(count)
        return {
            "rate": lr * root_correction / mean_correction,
            "eps": self.eps * root_correction,
            "beta1": self.beta1,
            "beta2": self.beta2,
            "weight_decay": self.weight_decay,
            "shrink": 1 - lr * self.weight_decay,
            "zero": 0.0,
        }

    def _corrections(self, count: int) -> tuple[float, float]:
        return 1 - self.beta1**count, math.sqrt(1 - self.beta2**count)

    def build(self) -> nn.Cell:
        return _AdamRule(decoupled=False)


class AdamW(Adam):
    """Adam with bias correction and decoupled weight decay, as in PyTorch."""

    weight_decay: NotNegative = 0.01

    def build(self) -> nn.Cell:
        return _AdamRule(decoupled=True)


class AdamWeightDecay(AdamW):
    """BERT's Adam: decoupled weight decay and no bias correction."""

    eps: Positive = 1e-6

    def _corrections(self, count: int) -> tuple[float, float]:
        return 1.0, 1.0


class _AdamRule(nn.Cell):
    """All three Adams run on the plain Adam kernel: on a CPU the AdamWeightDecay kernel is six times slower."""

    def __init__(self, *, decoupled: bool) -> None:
        super().__init__()
        self.decoupled = decoupled
        self.adam = ops.Adam()
        self.in_place = on_cpu() and not is_eager()  # it saves a pass over the weights, but only there has a kernel
        self.multiply_in_place = InplaceMul()

    def construct(self, scalars: Scalars, decays: bool, weight: Parameter, gradient: Tensor, slots: Slots) -> Tensor:
        if decays:
            if not self.decoupled:
                gradient = add(gradient, mul(weight, scalars["weight_decay"]))
            elif self.in_place:
                self.multiply_in_place(weight, scalars["shrink"])
            else:
                assign(weight, mul(weight, scalars["shrink"]))
        no_correction = scalars["zero"]
        rate, beta1, beta2, eps = scalars["rate"], scalars["beta1"], scalars["beta2"], scalars["eps"]
        self.adam(weight, slots[0], slots[1], no_correction, no_correction, rate, beta1, beta2, eps, gradient)
        return no_correction

    def fused_update(self, scalars: Mapping[str, float]) -> Update:
        numbers = tuple(scalars[name] for name in ("rate", "eps", "beta1", "beta2"))
        if self.decoupled:
            return Update("update", "adam", numbers, 0, scalars["shrink"])
        return Update("update", "adam", numbers, scalars["weight_decay"])


class Lamb(_Moments):
    """Adam whose step for each tensor is scaled to that tensor's norm, for large batches."""

    eps: Positive = 1e-6

    def scalars(self, lr: float, count: int) -> Mapping[str, float]:
        return {
            "lr": lr,
            "eps": self.eps,
            "mean_rate": 1 - self.beta1,
            "square_rate": 1 - self.beta2,
            "mean_boost": 1 / (1 - self.beta1**count),
            "square_boost": 1 / (1 - self.beta2**count),
            "weight_decay": self.weight_decay,
            "zero": 0.0,
            "one": 1.0,
        }

    def build(self) -> nn.Cell:
        return _LambRule()


class _LambRule(nn.Cell):
    """Built from ordinary operators, because MindSpore's Lamb has no CPU kernel."""

    def __init__(self) -> None:
        super().__init__()
        self.select, self.greater = ops.Select(), ops.Greater()

    def construct(self, scalars: Scalars, decays: bool, weight: Parameter, gradient: Tensor, slots: Slots) -> Tensor:
        mean = add(slots[0], mul(sub(gradient, slots[0]), scalars["mean_rate"]))
        square = add(slots[1], mul(sub(mul(gradient, gradient), slots[1]), scalars["square_rate"]))
        step = div(mul(mean, scalars["mean_boost"]), add(sqrt(mul(square, scalars["square_boost"])), scalars["eps"]))
        if decays:
            step = add(step, mul(weight, scalars["weight_decay"]))
        weight_norm, step_norm = sqrt(squared_norm(weight)), sqrt(squared_norm(step))
        neither_is_zero = self.greater(mul(weight_norm, step_norm), scalars["zero"])
        trust = self.select(neither_is_zero, div(weight_norm, step_norm), scalars["one"])
        assign(slots[0], mean)
        assign(slots[1], square)
        assign(weight, sub(weight, mul(step, mul(trust, scalars["lr"]))))
        return trust


class Momentum(Optimizer):
    """Gradient descent with momentum; weight decay is added to the gradient."""

    momentum: BelowOne = 0.9
    """Share of the velocity that each update keeps."""
    nesterov: bool = False
    """Step from where the velocity is about to lead."""

    def slots(self) -> Mapping[str, float]:
        return {"velocity": 0.0}

    def scalars(self, lr: float, count: int) -> Mapping[str, float]:
        return {**super().scalars(lr, count), "momentum": self.momentum}

    def build(self) -> nn.Cell:
        return _MomentumRule(self.nesterov)


class _MomentumRule(nn.Cell):
    def __init__(self, nesterov: bool) -> None:
        super().__init__()
        self.nesterov = nesterov
        self.apply_momentum = ops.ApplyMomentum()

    def construct(self, scalars: Scalars, decays: bool, weight: Parameter, gradient: Tensor, slots: Slots) -> Tensor:
        if decays:
            gradient = add(gradient, mul(weight, scalars["weight_decay"]))
        if self.nesterov:  # the CPU kernel ignores its own Nesterov switch
            velocity = add(mul(slots[0], scalars["momentum"]), gradient)
            assign(slots[0], velocity)
            assign(weight, sub(weight, mul(add(gradient, mul(velocity, scalars["momentum"])), scalars["lr"])))
        else:
            self.apply_momentum(weight, slots[0], scalars["lr"], gradient, scalars["momentum"])
        return scalars["lr"]

    def fused_update(self, scalars: Mapping[str, float]) -> Update:
        return Update(
            "update", "momentum", (scalars["lr"], scalars["momentum"], self.nesterov), scalars["weight_decay"]
        )


class Adagrad(Optimizer):
    """Divides each gradient by the root of the sum of its past squares; weight decay is added to the gradient."""

    accumulator: Positive = 0.1
    """Start value of the sum of squares."""

    def slots(self) -> Mapping[str, float]:
        return {"squares": self.accumulator}

    def build(self) -> nn.Cell:
        return _AdagradRule()


class _AdagradRule(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.apply_adagrad = ops.ApplyAdagrad()

    def construct(self, scalars: Scalars, decays: bool, weight: Parameter, gradient: Tensor, slots: Slots) -> Tensor:
        if decays:
            gradient = add(gradient, mul(weight, scalars["weight_decay"]))
        self.apply_adagrad(weight, slots[0], scalars["lr"], gradient)
        return scalars["lr"]

    def fused_update(self, scalars: Mapping[str, float]) -> Update:
        return Update("update", "adagrad", (scalars["lr"],), scalars["weight_decay"])
