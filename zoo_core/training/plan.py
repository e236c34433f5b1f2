"""How the updates of a run are shared among its phases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from zoo_core.errors import UserError
from zoo_core.settings import TrainOptions
from zoo_core.task import Phase
from zoo_core.training.feed import Feed


@dataclass(frozen=True)
class Stretch:
    """A phase, and the updates `start` to `end - 1` that belong to it."""

    phase: Phase
    start: int
    end: int
    lr: float


def plan(phases: Sequence[Phase], options: TrainOptions, feed: Feed) -> list[Stretch]:
    if options.steps and options.steps < len(phases):
        raise UserError(f"This recipe has {len(phases)} phases, so --steps must be at least {len(phases)}.")
    stretches: list[Stretch] = []
    for number, phase in enumerate(phases, 1):
        start = stretches[-1].end if stretches else 0
        examples = (options.epochs or phase.epochs) * feed.size
        if options.budget:
            examples = min(examples, math.ceil(options.budget / feed.cost))
        by_epochs = start + math.ceil(examples / options.global_batch)
        end = options.steps * number // len(phases) if options.steps else by_epochs
        stretches.append(Stretch(phase, start, end, options.lr or phase.lr))
    return stretches
