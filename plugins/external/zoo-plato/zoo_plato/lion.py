"""The Lion optimizer (Chen et al., 2023)."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from annotated_types import Ge, Lt
from mindspore import Parameter, Tensor, nn, ops

from zoo_core import Optimizer, kernels


class Lion(Optimizer):
    """Steps by the sign of a running mean, with decoupled weight decay. It wants a third to a tenth of Adam's rate."""

    beta1: Annotated[float, Ge(0), Lt(1)] = 0.9
    """Share of the running mean in the step's direction."""
    beta2: Annotated[float, Ge(0), Lt(1)] = 0.99
    """Decay of the running mean."""

    def slots(self) -> Mapping[str, float]:
        return {"mean": 0.0}

    def scalars(self, lr: float, count: int) -> Mapping[str, float]:
        return {"lr": lr, "shrink": 1 - lr * self.weight_decay, "now": 1 - self.beta1, "kept": 1 - self.beta2}

    def build(self) -> nn.Cell:
        return _Rule()


class LionKernel(kernels.Group):
    """Lion's rule in the fused update."""

    name: ClassVar[str] = "lion"
    sources: ClassVar[tuple[str, ...]] = ("lion.c",)


class _Rule(nn.Cell):
    def fused_update(self, scalars: Mapping[str, float]) -> kernels.Update:
        settings = scalars["lr"], scalars["now"], scalars["kept"]
        return kernels.Update(LionKernel.name, "lion", settings, shrink=scalars["shrink"])

    def construct(
        self, scalars: Mapping[str, Tensor], decays: bool, weight: Parameter, gradient: Tensor, slots: tuple[Parameter]
    ) -> Tensor:
        news = gradient - slots[0]
        step = ops.sign(slots[0] + news * scalars["now"]) * scalars["lr"]
        ops.assign(weight, (weight * scalars["shrink"] if decays else weight) - step)
        return ops.assign(slots[0], slots[0] + news * scalars["kept"])
