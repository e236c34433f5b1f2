"""`tcn-binary`, and its train-step cell."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge, Gt

from zoo_core import Dataset, Labels, Model, Phase, Recipe, Setup, Splits, UserError, WrapCell, generator
from zoo_tcn.data import Sequences
from zoo_tcn.network import Tcn
from zoo_tcn.task import SequenceTask, StepFeatures, StepLoss, running_metrics

_SAMPLE = {"schedule.name": "cosine", "model.dropout": 0.05, "model.head_dropout": 0.1, "train.lr": 0.02}
_FROM_START = (
    "model.blocks",
    "model.stacks",
    "model.kernel",
    "model.weight_norm",
    "model.embedding",
    "model.head",
    "data.numeric",
    "data.categorical",
    "data.static",
)


class TcnStep(WrapCell):
    """The sequence classifier's step: gradients clipped to a global norm of 10."""

    includes: ClassVar[Mapping[str, Mapping[str, Any]]] = {"clip-global-norm": {"limit": 10.0}}


class TcnBinary(Recipe):
    """Train a temporal convolutional network to classify each step of a sequence into two classes."""

    model_kind: ClassVar[type[Model]] = Tcn
    data_kind: ClassVar[type[Dataset]] = Sequences
    loss: ClassVar[str] = "log loss at every real step"
    real_data: ClassVar[str] = "YOUR_LONG_TABLE.csv"
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "tcn",
        "data.name": "sequences",
        "optimizer.name": "adam",
        "schedule.name": "step",
        "schedule.every_epochs": 5,
        "schedule.factor": 0.5,
        "wrap_cells.tcn-step": True,
        "train.epochs": 30,
        "train.lr": 2e-4,
        "train.seed": 12345,
        "train.eval_every": 200,
        "train.patience": 5,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": _SAMPLE | {"model.blocks": (16, 16), "train.steps": 300, "train.eval_every": 50},
        "tiny": _SAMPLE | {"model.blocks": (8,), "model.head": (8,), "train.steps": 40, "train.eval_every": 15},
        "cpu": {"schedule.name": "cosine", "schedule.warmup": 0.05, "model.head_dropout": 0.2, "train.lr": 3e-3},
    }

    min_length: Annotated[int, Ge(1)] = 1
    """Steps before this one count in neither the loss nor the metrics."""
    pos_weight: Annotated[float, Gt(0)] = 1.0
    """Weight of the positive class in the loss."""
    all_steps: bool = False
    """Predict every step, under `steps`, besides the last."""

    def write_sample(self, folder: Path) -> None:
        """Writes the readings of machines, which are at risk after running hot for a few steps."""
        for split, count in (("train", 300), ("valid", 40)):
            rng, lines = generator("readings", split), ["entity,time,heat,noise,kind,target"]
            for machine in range(count):
                steps, kind = rng.integers(8, 20), rng.choice(["pump", "fan"])
                heat, noise = rng.normal(size=(2, steps))
                at_risk = np.convolve(heat, np.ones(3))[:steps] > (0.5 if kind == "pump" else 1.5)
                for t in range(steps):
                    lines.append(f"{split}-{machine},{t},{heat[t]:.3f},{noise[t]:.3f},{kind},{int(at_risk[t])}")
            (folder / f"{split}.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if setup.start is not None:
            StepFeatures.load(setup.follow_run(_FROM_START, StepFeatures.FILE).parent).save(setup.assets)
        if data is None:
            raise UserError("The labels come from the data. Add --data.")
        whole = list(data.whole_train)  # once, since reading a long table groups and sorts all of it
        train = data.train.among(whole)
        labels = Labels.learn((label for series in whole for label in series.labels), data.train.origin)
        if len(labels) != 2:
            raise UserError(
                f"{data.train.origin} has the labels {labels}, and this recipe takes two. Check data.label."
            )
        labels.save(setup.assets)
        if setup.start is None:
            StepFeatures.learn(train).save(setup.assets)
        if setup.config.preset == "cpu":
            setup.prefer(_suited_to([len(series.numbers) for series in train], setup.config.value("data.layout")))

    def task(self, setup: Setup) -> SequenceTask:
        return SequenceTask(setup, self.min_length, self.all_steps)

    def phases(self, setup: Setup, task: SequenceTask) -> Sequence[Phase]:
        return [Phase(StepLoss(task.network, self.pos_weight), running=running_metrics)]


def _suited_to(lengths: Sequence[int], layout: str) -> dict[str, Any]:
    """Little data needs many passes. The label of a whole series cannot be told from its first steps."""
    epochs = min(max(10, 20_000 // max(len(lengths), 1)), 200)
    options = {"train.epochs": epochs, "train.budget": 50_000_000}
    return options | ({"recipe.min_length": max(min(lengths, default=1) * 3 // 4, 1)} if layout == "ucr" else {})
