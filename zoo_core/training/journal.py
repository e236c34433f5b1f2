"""Keeps the account of a run: its state, its log and its checkpoints. Only rank 0 has a run and callbacks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from zoo_core.cluster.group import Group
from zoo_core.cluster.state import merge_lanes
from zoo_core.console import say
from zoo_core.folders import json_safe
from zoo_core.runs.checkpoints import Checkpoint
from zoo_core.runs.folder import RunFolder
from zoo_core.step.step import TrainStep, Update
from zoo_core.task import Phase
from zoo_core.training.calendar import Calendar
from zoo_core.training.callbacks import Callback, TrainState
from zoo_core.training.job import Job
from zoo_core.training.progress import Progress
from zoo_core.training.running import Running
from zoo_core.training.state import restore, snapshot


class Journal:
    def __init__(
        self,
        job: Job,
        group: Group,
        run: RunFolder | None = None,
        start: Checkpoint | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self._job, self._group, self._run, self._start, self._callbacks = job, group, run, start, callbacks
        own = (start.step, Progress(**start.manifest["progress"])) if start else (0, Progress())
        self.resumed, step, self.progress = group.from_first((start is not None, *own))
        folder = run.path if run else Path()
        self.state = TrainState(run=folder, network=job.task.network, step=step, total_steps=job.plan[-1].end)

    @property
    def out_of_patience(self) -> bool:
        return 0 < self._job.config.train.patience <= self.progress.evaluations_since_best

    @contextmanager
    def opened(self) -> Iterator[None]:
        if self._run:
            self._run.rewind_log(self.state.step, evaluated=self.progress.metrics is not None)
        try:
            self._tell("on_start")
            yield
        finally:
            self._tell("on_end")

    def begin(self, phase: Phase, step: TrainStep, *, resumed: bool) -> None:
        """Afterwards, every worker has the weights and the state that the phase goes on from."""
        self._running = Running(phase.running)
        if resumed and self._start:
            restore(step, self._running, self._start)
        self._group.broadcast([*step.network.values(), *step.state.values()])

    def add_time(self, updates: int, seconds: float) -> None:
        self.progress.timed_examples += updates * self._job.config.train.global_batch
        self.progress.timed_seconds += seconds
        self.state.examples_per_second = self.progress.examples_per_second

    def add_update(self, update: Update, calendar: Calendar) -> None:
        state, phase = self.state, calendar.stretch.phase
        state.loss, state.lr, state.phase = update.loss, calendar.rate(state.step), phase.name
        state.step += 1
        state.epoch = calendar.epoch(state.step)
        state.running = self._running_metrics(update, calendar) if phase.running else {}
        self.progress.metrics = self.progress.score = None
        line = {"step": state.step, "epoch": round(state.epoch, 4), "loss": state.loss, "lr": state.lr}
        terms = update.terms if len(update.terms) > 1 else {}
        extras = {"phase": state.phase, "skipped": not update.applied, "terms": terms, "running": state.running}
        self._log({**line, **update.reports, **{name: value for name, value in extras.items() if value}})
        self._tell("on_step")

    def add_evaluation(self, metrics: Mapping[str, float], *, last_phase: bool) -> bool:
        """Returns whether these may be the best weights so far."""
        job = self._job
        self.progress.metrics = json_safe(metrics)
        self._log({"step": self.state.step, "split": job.splits.scored[0].name, "metrics": metrics})
        best = last_phase and job.splits.may_choose and self.progress.compete(metrics, job.best_by)
        self._tell("on_evaluation", metrics)
        if self.out_of_patience:
            say(f"Stopping early: {job.best_by} has not improved in {job.config.train.patience} evaluations.")
        return best

    def save(self, step: TrainStep) -> None:
        merge_lanes(step.carried, self._job.feed.lanes, self._group)
        if self._run:
            files = snapshot(step, self._running)
            checkpoint = self._run.checkpoints.save(self.state.step, files, asdict(self.progress))
            self._run.checkpoints.prune(self._job.config.train.keep)
            self._tell("on_checkpoint", checkpoint.folder)

    def _running_metrics(self, update: Update, calendar: Calendar) -> dict[str, float]:
        for outputs in self._group.gather(update.outputs) if update.applied else ():
            self._running.add(outputs)
        metrics = self._running.metrics() if calendar.reports_running(self.state.step) else {}
        if calendar.ends_epoch(self.state.step):
            self._running.clear()
        return metrics

    def _log(self, line: Mapping[str, object]) -> None:
        if self._run:
            self._run.log(line)

    def _tell(self, event: str, *details: object) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self.state, *details)
