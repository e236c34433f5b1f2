"""The kinds of part that a plugin registers. A part is a class of options with a method that builds the real thing."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from zoo_core.config import registry
from zoo_core.config.fields import CountOrZero, NotNegative, Options, Share

if TYPE_CHECKING:
    import numpy as np
    from mindspore import Parameter, nn

    from zoo_core.api.hooks import StepHooks
    from zoo_core.api.outcomes import Outcomes
    from zoo_core.weights.sources import Weights


Preset = Mapping[str, Any]
"""Options by dotted key, such as `{"train.lr": 1e-3, "model.layers": 2}`."""


class Model(Options):
    """A network and its sizes. A recipe takes any model that derives from the class that it names."""

    _kind: ClassVar[str] = "model"

    training_options: ClassVar[tuple[str, ...]] = ("dropout", "init")
    """The options that only matter in training, which start weights therefore leave open."""

    def build(self, **shapes: Any) -> nn.Cell:
        """Make the network. `shapes` holds what the data decides, such as the number of classes."""
        raise NotImplementedError

    @staticmethod
    def named(name: str) -> type[Model]:
        """The registered model of this name, such as that of a teacher's run."""
        return registry.find("model", name, [registry.OUR_PACKAGE]).load()


class Optimizer(Options):
    """A rule that updates one weight tensor from its gradient."""

    _kind: ClassVar[str] = "optimizer"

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
        """A cell whose `construct(scalars, decays, weight, gradient, slots)` updates the weight and slots in place.

        If it has the method `fused_update`, which returns a `kernels.Update`, a CPU runs that kernel instead.
        """
        raise NotImplementedError


class WrapCell(Options):
    """Behaviour added to the training step: hooks of its own, other wrap-cells by name, or both."""

    _kind: ClassVar[str] = "wrap-cell"

    includes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Wrap-cells that this one turns on, with their options. Each can still be tuned or turned off by its name."""
    order: ClassVar[int] = 50
    """Hooks run from low to high. Loss scales are 10 and clipping is 30."""

    def build(self, weights: Mapping[str, Parameter]) -> StepHooks | None:
        """Make the hooks. `weights` holds the trained parameters by path, in the order of the gradients."""
        return None


class Schedule(Options):
    """A linear warm-up to the peak rate, then the decay that a subclass gives in `decayed`.

    A rate must depend on the arguments alone, so that a resumed run needs no state.
    """

    _kind: ClassVar[str] = "schedule"

    warmup: Share = 0.0
    """Share of all updates over which the rate rises to its peak."""
    warmup_steps: CountOrZero = 0
    """The warm-up as a number of updates. Above 0, it replaces `warmup`."""
    start_lr: NotNegative = 0.0
    """Rate of the first update of the warm-up."""

    def rate(self, peak: float, update: int, total: int, per_epoch: float) -> float:
        """The rate of update number `update`, counted from 0, out of `total`."""
        warmup = self._warmup_updates(total)
        if update < warmup:
            return self.start_lr + (peak - self.start_lr) * update / warmup
        return self.decayed(peak, update, warmup, total, per_epoch)

    def _warmup_updates(self, total: int) -> int:
        return self.warmup_steps or int(self.warmup * total + 1e-9)

    def decayed(self, peak: float, update: int, warmup: int, total: int, per_epoch: float) -> float:
        """The rate once the `warmup` updates are over. An epoch has `per_epoch` updates."""
        return peak


class Metric(Options):
    """One number from a model's predictions and the truth, over all the rows of a split."""

    _kind: ClassVar[str] = "metric"

    greater_is_better: ClassVar[bool]
    """Every metric says so, since it may pick the best checkpoint."""
    takes: ClassVar[tuple[str, ...]] = ("classes",)
    """The kinds of `Outcomes` that it can be computed from."""

    def compute(self, outcomes: Outcomes) -> float:
        """NaN where it is undefined. Raise ValueError, with the reason, for outcomes that it does not suit."""
        raise NotImplementedError

    def signature(self, outcomes: Outcomes) -> str:
        """The settings that it uses on these outcomes, if scores cannot be compared without them. They are reported."""
        return ""


class Adapter(Options):
    """How one kind of checkpoint from another library becomes a model of zoo's, and for export the reverse.

    Its methods get the model's options as they stand. Weights on the hub are downloaded when their `tensors` are first
    read, so go by their files, such as `config.json`, where those tell enough.
    """

    _kind: ClassVar[str] = "adapter"

    model_kind: ClassVar[type[Model]] = Model
    """The models that it can load weights into."""
    model_type: ClassVar[str] = ""
    """The `model_type` in Hugging Face's config.json that it reads, if it goes by that."""
    last_resort: ClassVar[bool] = False
    """Whether it is taken only for weights that no other adapter recognises."""

    @classmethod
    def installed(cls) -> list[Self]:
        """The registered adapters that derive from this class, with their default options."""
        return [adapter() for adapter in registry.working("adapter").values() if issubclass(adapter, cls)]

    def recognises(self, weights: Weights) -> bool:
        """Whether they are of its kind."""
        raise NotImplementedError

    def options(self, weights: Weights, model: Model) -> Preset:
        """What the weights dictate, by dotted key: their sizes, and `model.name` if they need another model."""
        return {}

    def defaults(self, weights: Weights, model: Model) -> Preset:
        """What they were most likely trained with, such as a preprocessing, which the user may overrule."""
        return {}

    def to_ours(self, weights: Weights, model: Model) -> Mapping[str, np.ndarray]:
        """The tensors by their paths in the network. Leave an unknown name as it is, for the loader to report."""
        raise NotImplementedError

    def to_theirs(self, tensors: Mapping[str, np.ndarray], model: Model) -> Mapping[str, np.ndarray]:
        """The reverse of `to_ours`, where a format of export needs it."""
        raise NotImplementedError

    def write_sample(self, folder: Path) -> None:
        """Write a tiny checkpoint of its kind, for `zoo check`."""
        raise NotImplementedError
