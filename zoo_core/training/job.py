"""What setting a run up yields, and all that the trainer needs: finished options, the task, the rows and the plan."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from zoo_core.api.config import Config
from zoo_core.api.task import Phase, Task
from zoo_core.base.errors import UserError
from zoo_core.config.settings import TrainOptions
from zoo_core.data.rows import Rows
from zoo_core.data.splits import Splits
from zoo_core.inference.probes import Recorder
from zoo_core.inference.scoring import Scorer
from zoo_core.ops.layers.dropout import DropoutKey
from zoo_core.runs.computing import computing
from zoo_core.runtime.collectives import ALONE, Workers
from zoo_core.runtime.compiled import eager
from zoo_core.runtime.parameters import parameters_of
from zoo_core.training.groups import matched, rates_and_decays
from zoo_core.training.loader import Loader
from zoo_core.training.lora import Lora, rate_with_lora
from zoo_core.training.step.alternating import AlternatingStep
from zoo_core.training.step.step import TrainStep

Step = TrainStep | AlternatingStep


@dataclass(frozen=True)
class PlannedPhase:
    """A phase, with its peak rate and the updates that belong to it, counted from 0."""

    phase: Phase
    updates: range
    lr: float


@dataclass(frozen=True)
class Job:
    config: Config
    assets: Path
    task: Task
    lora: Lora | None
    splits: Splits
    rows: Rows
    loader: Loader
    scorer: Scorer | None
    overlaps: dict[str, np.ndarray]
    """By scored split, which of its rows also stand in train."""
    probes: Recorder
    plan: list[PlannedPhase]
    best_by: str
    greater_is_better: bool
    fingerprints: dict[str, str]
    revisions: dict[str, str]
    """The commit of the start weights and of the teacher, by name, if this job read them from the hub."""
    warnings: list[str]
    """Those about the data and the weights. The ones about the plan come later, and again with each resume."""

    @property
    def total_steps(self) -> int:
        return self.plan[-1].updates.stop

    @property
    def updates_per_epoch(self) -> float:
        return self.loader.size / self.config.train.global_batch

    def step_for(self, planned: PlannedPhase, group: Workers = ALONE) -> Step:
        config, network, phase = self.config, self.task.network, planned.phase
        cells = {name: cell for name, cell in config.wrap_cells.items() if cell is not None}
        groups = rates_and_decays(network, config.train, planned.lr)
        if not isinstance(phase.loss, list | tuple):
            return TrainStep(network, phase.loss, config.optimizer, cells, config.train, group, groups=groups)
        steps, dropout = {}, DropoutKey(*phase.losses)
        for objective in phase.loss:
            chosen = {
                path for pattern in objective.trains for path in matched(pattern, list(groups), f"'{objective.name}'")
            }
            if objective.name in steps or not any(parameters_of(network)[path].requires_grad for path in chosen):
                raise UserError(
                    f"The objective '{objective.name}' needs a name of its objective, and weights that are not frozen."
                )
            steps[objective.name] = TrainStep(
                network,
                objective.loss,
                objective.optimizer or config.optimizer,
                cells,
                config.train,
                group,
                groups=groups,
                only=chosen,
                lr_scale=objective.lr_scale,
                dropout=dropout,
            )
        return AlternatingStep(steps)

    @contextmanager
    def computing(self) -> Iterator[None]:
        with eager(self.config.train.mode == "pynative"), computing(self.config, self.assets):
            yield


def plan(phases: Sequence[Phase], options: TrainOptions, loader: Loader) -> list[PlannedPhase]:
    if options.steps and options.steps < len(phases):
        raise UserError(f"This recipe has {len(phases)} phases, so --steps must be at least {len(phases)}.")
    if any(phase.early_stopping for phase in phases[:-1]):
        raise ValueError("Only the last phase may have early_stopping.")
    planned: list[PlannedPhase] = []
    for number, phase in enumerate(phases, 1):
        first = planned[-1].updates.stop if planned else 0
        examples = (options.epochs or phase.epochs) * loader.size
        if options.budget:
            examples = min(examples, math.ceil(options.budget / loader.cost))
        by_epochs = first + math.ceil(examples / options.global_batch)
        end = options.steps * number // len(phases) if options.steps else by_epochs
        planned.append(PlannedPhase(phase, range(first, end), options.lr or rate_with_lora(phase.lr, options)))
    return planned
