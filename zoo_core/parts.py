"""The kinds of part that a plugin registers. A part is a class of options with a method that builds the real thing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from zoo_core.options import NotNegative, Options

if TYPE_CHECKING:
    from mindspore import Parameter, nn

    from zoo_core.step.hooks import StepHooks


class Model(Options):
    """A network and its sizes. A recipe takes any model that derives from the class that it names."""

    def build(self, **shapes: Any) -> nn.Cell:
        """Make the network. `shapes` holds what the data decides, such as the number of classes."""
        raise NotImplementedError


class Optimizer(Options):
    """A rule that updates one weight tensor from its gradient."""

    weight_decay: NotNegative = 0.0
    """Strength of weight decay."""
    decay_all: bool = False
    """Decay biases and the scales of norm layers too, not only matrices and kernels."""

    def slots(self) -> Mapping[str, float]:
        """The name and start value of each tensor of state that is kept for each weight."""
        return {}

    def scalars(self, lr: float, count: int) -> Mapping[str, float]:
        """The numbers that the rule needs for update number `count`, counted from 1."""
        return {"lr": lr, "weight_decay": self.weight_decay}

    def build(self) -> nn.Cell:
        """A cell whose `construct(scalars, decays, weight, gradient, slots)` updates the weight and slots in place."""
        raise NotImplementedError


class WrapCell(Options):
    """Behaviour added to the training step: hooks of its own, other wrap-cells by name, or both."""

    includes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Wrap-cells that this one turns on, with their options. Each can still be tuned or turned off by its name."""
    order: ClassVar[int] = 50
    """Hooks run from low to high. Loss scales are 10 and clipping is 30."""

    def build(self, weights: Mapping[str, Parameter]) -> StepHooks | None:
        """Make the hooks. `weights` holds the trained parameters by path, in the order of the gradients."""
        return None


Preset = Mapping[str, Any]
"""Options by dotted key, such as `{"train.lr": 1e-3, "model.layers": 2}`."""
