"""One training of a trial, on one fold. It writes nothing."""

import gc
import math
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from zoo_core.api.callback import Callback, TrainState
from zoo_core.api.config import Config
from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import muted
from zoo_core.base.files import digest
from zoo_core.config.layers import Layer
from zoo_core.inference.assessment import Resampled, resampled
from zoo_core.runs.folder import RunFolder
from zoo_core.training.display import Inset
from zoo_core.training.job import Job
from zoo_core.training.train import set_up_new
from zoo_core.training.trainer import Trainer
from zoo_core.tuning.space import defaults_of

FOLDS = 5
_SECONDS_TO_FORECAST = 2.0


@dataclass(frozen=True)
class Fit:
    status: str
    """`complete`, `stopped early` or `too slow`."""
    score: Resampled | None
    """Only a complete fit has one."""
    seconds: float
    """What it took or would have taken, without compiling, which is done once."""
    rows: str
    """Tells which rows it was scored on."""
    n: int
    metric: str
    config: Config
    defaults: Mapping[str, Any]


class _Referee(Callback):
    def __init__(
        self, job: Job, began: float, has_time: Callable[[float], bool], goes_on: Callable[[float], bool] | None
    ) -> None:
        self._job, self._began, self._has_time, self._goes_on = job, began, has_time, goes_on
        self.status, self.compiling, self.forecast = "complete", 0.0, 0.0
        self._first_step: float | None = None

    def on_start(self, state: TrainState) -> None:
        self._started = time.monotonic()

    def on_step(self, state: TrainState) -> None:
        now = time.monotonic()
        if self._first_step is None:
            self._first_step = now
            if not self._job.plan[0].phase.initialize:  # else it is mostly that, which each fit does
                self.compiling = now - self._started
        running = now - self._first_step
        ahead = running / (state.step - 1) * (state.total_steps - state.step) if running > _SECONDS_TO_FORECAST else 0
        self.forecast = now - self._began + ahead
        if state.step < state.total_steps and not self._has_time(self.forecast):
            self.status = "too slow"
            state.stop()

    def on_evaluation(self, state: TrainState, metrics: Mapping[str, float]) -> None:
        is_halfway = state.step == self._job.config.train.eval_every and state.step < state.total_steps
        score = metrics[self._job.best_by] * (1 if self._job.greater_is_better else -1)
        if self._goes_on and is_halfway and not self._goes_on(score):
            self.status = "stopped early"
            state.stop()


def fit(
    recipe: str,
    layers: list[Layer],
    title: str,
    has_time: Callable[[float], bool],
    goes_on: Callable[[float], bool] | None = None,
    *,
    speaks: bool = False,
) -> Fit:
    """`has_time` is asked with the seconds that this seems to take, and `goes_on` with its score when half is done.

    That score is turned so that more is better. Only a fit that `speaks` tells how the data was read.
    """
    gc.collect()  # the last network has circles
    began, progress = time.monotonic(), Inset(title)
    with scratch_folder() as scratch:
        with nullcontext() if speaks else muted():
            job = set_up_new(RunFolder(scratch / "run"), recipe, layers, scratch, nested=True)
        if goes_on:
            job = replace(job, config=job.config.changed({"train.eval_every": math.ceil(job.total_steps / 2)}))
        referee, split, score = _Referee(job, began, has_time, goes_on), job.splits.scored[0], None
        with muted():
            (trainer := Trainer(job, callbacks=[progress, referee])).train()
            if trainer.finished:
                scores, referee.status = trainer.scores[trainer.state.step], "complete"
                with job.computing():
                    found = resampled(
                        scores.splits[split.name], {job.best_by: scores.metrics[job.best_by]}, split.groups
                    )
                score = found[job.best_by]._replace(rising=job.greater_is_better)
        assert job.scorer is not None
        seconds = time.monotonic() - began if score else referee.forecast
        rows = digest(split.identity, job.scorer.n)
    defaults = defaults_of(job)
    return Fit(
        referee.status, score, seconds - referee.compiling, rows, job.scorer.n, job.best_by, job.config, defaults
    )
