"""The training loop."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict

from zoo_core.bars import row_progress
from zoo_core.console import say
from zoo_core.data.keys import key_of
from zoo_core.errors import Interrupted, UserError
from zoo_core.folders import json_safe
from zoo_core.runs.checkpoints import Checkpoint
from zoo_core.runs.folder import RunFolder
from zoo_core.step.step import TrainStep
from zoo_core.task import Batch
from zoo_core.training.callbacks import Callback, TrainState
from zoo_core.training.job import Job
from zoo_core.training.plan import Stretch
from zoo_core.training.progress import Progress
from zoo_core.training.running import Running
from zoo_core.training.signals import Signals
from zoo_core.training.state import restore, snapshot


class Loop:
    def __init__(self, job: Job, run: RunFolder, start: Checkpoint | None, callbacks: Sequence[Callback]) -> None:
        self._job, self._run, self._start, self._callbacks = job, run, start, callbacks
        self._options = job.config.train
        self._signals = Signals()
        self.progress = Progress(**start.manifest["progress"]) if start else Progress()
        step = start.step if start else 0
        self.state = TrainState(run=run.path, network=job.task.network, step=step, total_steps=job.plan[-1].end)

    @property
    def out_of_patience(self) -> bool:
        return 0 < self._options.patience <= self.progress.evaluations_since_best

    def run(self, stop_after: int | None) -> None:
        self._stop_after = stop_after
        self._run.rewind_log(self.state.step, evaluated=self.progress.metrics is not None)
        with self._signals.deferred():
            try:
                self._tell("on_start")
                for stretch in self._job.plan:
                    if self.state.step <= stretch.end:
                        self._train(stretch)
                    if self._done():
                        break
            except FloatingPointError as error:
                raise UserError(
                    f"Training stopped at step {self._attempted}: {error}. Nothing was saved from this step. "
                    "Lower --lr, lengthen the warm-up or clip the gradients, and check the data for extreme values."
                ) from error
            finally:
                self._tell("on_end")

    def _train(self, stretch: Stretch) -> None:
        step, self._running = self._job.step_for(stretch.phase), Running(stretch.phase.running)
        self._attempted, first = self.state.step, self.state.step
        try:
            if self._start is not None:
                restore(step, self._running, self._start)
                self._start = None
                self._after_update(step, stretch)  # an evaluation may have been interrupted
            with closing(self._job.feed.ahead(range(first, stretch.end))) as feed:
                while self.state.step < stretch.end and not self._done():
                    began = time.perf_counter()
                    self._update(step, stretch, next(feed))
                    if self.state.step > first + 1:  # the first update compiles
                        self.progress.timed_examples += self._options.global_batch
                        self.progress.timed_seconds += time.perf_counter() - began
                        self.state.examples_per_second = self.progress.examples_per_second
                    self._tell("on_step")
                    self._after_update(step, stretch)
        except Interrupted:
            self._save(step)
            raise

    def _update(self, step: TrainStep, stretch: Stretch, batches: Sequence[Batch]) -> None:
        state, per_epoch = self.state, self._job.updates_per_epoch
        self._attempted = state.step + 1
        lr = self._job.config.schedule.rate(
            stretch.lr, state.step - stretch.start, stretch.end - stretch.start, per_epoch
        )
        update = step(batches, lr, key_of(self._options.seed, "dropout", state.step))
        state.step += 1
        state.loss, state.lr, state.phase = update.loss, lr, stretch.phase.name
        state.epoch = (state.step - stretch.start) / per_epoch
        self.progress.metrics = self.progress.score = None
        self._running.add(update.outputs if update.applied else [])
        every, epoch_ends = self._options.eval_every or self._options.log_every, self._epoch_ends(stretch)
        due = epoch_ends or state.step == stretch.end or (every and state.step % every == 0)
        state.running = self._running.metrics() if due else {}
        if epoch_ends:
            self._running.clear()
        line = {"step": state.step, "epoch": round(state.epoch, 4), "loss": update.loss, "lr": lr, **update.reports}
        extras = {"phase": state.phase, "skipped": not update.applied, "terms": len(update.terms) > 1 and update.terms}
        extras["running"] = state.running
        self._run.log(line | {name: value for name, value in extras.items() if value})

    def _after_update(self, step: TrainStep, stretch: Stretch) -> None:
        self._signals.check()
        at, every = self.state.step, self._options.save_every
        best = self._evaluation_is_due(stretch) and self._evaluate(step, stretch)
        if best or self._done() or at == stretch.end or (every and at % every == 0):
            self._save(step)
        self._signals.check()

    def _done(self) -> bool:
        asked = self.state.stopping or (self._stop_after is not None and self.state.step >= self._stop_after)
        return asked or self.out_of_patience

    def _evaluation_is_due(self, stretch: Stretch) -> bool:
        if self._job.scorer is None or self.progress.metrics is not None:
            return False
        at, every = self.state.step, self._options.eval_every
        if at == self.state.total_steps:
            return True
        return self._epoch_ends(stretch) if every is None else every > 0 and at % every == 0

    def _epoch_ends(self, stretch: Stretch) -> bool:
        seen = (self.state.step - stretch.start) * self._options.global_batch
        return seen // self._job.feed.size > (seen - self._options.global_batch) // self._job.feed.size

    def _evaluate(self, step: TrainStep, stretch: Stretch) -> bool:
        """Returns whether these are the best weights so far."""
        assert self._job.scorer is not None
        with step.evaluating(), row_progress("Evaluating", self._job.scorer.total_rows) as advance:

            def on_rows(rows: int) -> None:
                advance(rows)
                self._signals.check()

            metrics = self._job.scorer(on_rows).metrics
        self.progress.metrics = json_safe(metrics)
        self._run.log({"step": self.state.step, "split": self._job.splits.scored[0].name, "metrics": metrics})
        competes = self._job.splits.may_choose and stretch is self._job.plan[-1]
        best = competes and self.progress.compete(metrics, self._job.best_by)
        self._tell("on_evaluation", metrics)
        if self.out_of_patience:
            say(f"Stopping early: {self._job.best_by} has not improved in {self._options.patience} evaluations.")
        return best

    def _save(self, step: TrainStep) -> None:
        checkpoint = self._run.checkpoints.save(self.state.step, snapshot(step, self._running), asdict(self.progress))
        self._run.checkpoints.prune(self._options.keep)
        self._tell("on_checkpoint", checkpoint.folder)

    def _tell(self, event: str, *details: object) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self.state, *details)
