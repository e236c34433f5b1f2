"""The training loop. Every worker runs it in step; only rank 0 has a run to write and callbacks to tell."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from zoo_core.bars import row_progress
from zoo_core.cluster.group import Group
from zoo_core.cluster.state import merge_lanes
from zoo_core.console import say
from zoo_core.data.keys import key_of
from zoo_core.engine import eager
from zoo_core.errors import Interrupted, UserError
from zoo_core.folders import cache_folder, json_safe
from zoo_core.runs.checkpoints import Checkpoint
from zoo_core.runs.computing import computing
from zoo_core.runs.folder import RunFolder
from zoo_core.step.step import TrainStep, Update
from zoo_core.task import Batch
from zoo_core.training.callbacks import Callback, TrainState
from zoo_core.training.job import Job
from zoo_core.training.plan import Stretch
from zoo_core.training.progress import Progress
from zoo_core.training.running import Running
from zoo_core.training.signals import Signals
from zoo_core.training.state import restore, snapshot


class Loop:
    def __init__(
        self, job: Job, group: Group, run: RunFolder | None, start: Checkpoint | None, callbacks: Sequence[Callback]
    ) -> None:
        self._job, self._group, self._run, self._start, self._callbacks = job, group, run, start, callbacks
        self._options, self._signals = job.config.train, Signals()
        own = (start.step, Progress(**start.manifest["progress"])) if start else (0, Progress())
        self._resumed, step, self.progress = group.from_first((start is not None, *own))
        folder = run.path if run else Path()
        self.state = TrainState(run=folder, network=job.task.network, step=step, total_steps=job.plan[-1].end)

    @property
    def out_of_patience(self) -> bool:
        return 0 < self._options.patience <= self.progress.evaluations_since_best

    def run(self, stop_after: int | None) -> None:
        self._stop_after, self._asked_to_stop = stop_after, False
        if self._run:
            self._run.rewind_log(self.state.step, evaluated=self.progress.metrics is not None)
        with (
            self._signals.deferred(),
            eager(self._options.mode == "pynative"),
            computing(self._job.config, self._job.assets),
        ):
            try:
                self._tell("on_start")
                resumed = self._resumed
                for stretch in self._job.plan:
                    if self.state.step <= stretch.end:
                        self._train(stretch, resumed=resumed)
                        resumed = False
                    if self._done():
                        break
            except FloatingPointError as error:
                raise UserError(
                    f"Training stopped at step {self._attempted}: {error}. Nothing was saved from this step. "
                    "Lower --lr, lengthen the warm-up or clip the gradients, and check the data for extreme values."
                ) from error
            finally:
                self._tell("on_end")

    def _train(self, stretch: Stretch, *, resumed: bool) -> None:
        step, self._running = self._job.step_for(stretch.phase, self._group), Running(stretch.phase.running)
        self._attempted = first = self.state.step
        if stretch.phase.begin:
            epochs = (stretch.end - first) / self._job.updates_per_epoch
            stretch.phase.begin(self._job.rows, epochs, cache_folder("scratch"))
        if resumed and self._start:
            restore(step, self._running, self._start)
        self._group.broadcast([*step.network.values(), *step.state.values()])
        try:
            self._heed_requests()
            if resumed or self._done():  # an evaluation may have been interrupted, or a callback have said stop
                self._after_update(step, stretch)
            with closing(self._job.feed.ahead(range(first, stretch.end))) as feed:
                while self.state.step < stretch.end and not self._done():
                    self._burst(step, stretch, feed, compiles=self.state.step == first)
                    self._after_update(step, stretch)
        except Interrupted:
            self._save(step)
            raise

    def _burst(self, step: TrainStep, stretch: Stretch, feed: Iterator[Sequence[Batch]], *, compiles: bool) -> None:
        """One update; or with `train.sink`, several that are all started before the host waits for any."""
        began, first = time.perf_counter(), self.state.step
        ends = range(first + 1, first + (1 if compiles else self._options.updates_ahead))
        count = next((at for at in ends if self._pauses_at(at, stretch)), max(ends.stop, first + 1)) - first
        started = []
        for at in range(first, first + count):
            self._attempted = at + 1
            length = stretch.end - stretch.start
            lr = self._job.config.schedule.rate(stretch.lr, at - stretch.start, length, self._job.updates_per_epoch)
            key = key_of(self._options.seed, "dropout", at)
            started.append((lr, step.start(next(feed), lr, key, wait=count == 1)))
        for lr, result in started:
            self._attempted = self.state.step + 1
            self._record(result(), lr, stretch)
            if not compiles and self.state.step == first + count:
                self.progress.timed_examples += count * self._options.global_batch
                self.progress.timed_seconds += time.perf_counter() - began
                self.state.examples_per_second = self.progress.examples_per_second
            self._tell("on_step")

    def _pauses_at(self, at: int, stretch: Stretch) -> bool:
        """Whether the weights of this step may be needed."""
        periodic = any(every and at % every == 0 for every in (self._options.save_every, self._options.eval_every))
        return periodic or at in (stretch.end, self._stop_after) or self._epoch_ends(at, stretch)

    def _record(self, update: Update, lr: float, stretch: Stretch) -> None:
        state, per_epoch = self.state, self._job.updates_per_epoch
        state.step += 1
        state.loss, state.lr, state.phase = update.loss, lr, stretch.phase.name
        state.epoch = (state.step - stretch.start) / per_epoch
        state.running = self._running_metrics(update, stretch) if stretch.phase.running else {}
        self.progress.metrics = self.progress.score = None
        line = {"step": state.step, "epoch": round(state.epoch, 4), "loss": update.loss, "lr": lr, **update.reports}
        extras = {"phase": state.phase, "skipped": not update.applied, "terms": len(update.terms) > 1 and update.terms}
        self._log(line | {name: value for name, value in (extras | {"running": state.running}).items() if value})

    def _running_metrics(self, update: Update, stretch: Stretch) -> dict[str, float]:
        for outputs in self._group.gather(update.outputs) if update.applied else ():
            self._running.add(outputs)
        every, epoch_ends = (
            self._options.eval_every or self._options.log_every,
            self._epoch_ends(self.state.step, stretch),
        )
        due = epoch_ends or self.state.step == stretch.end or (every and self.state.step % every == 0)
        metrics = self._running.metrics() if due else {}
        if epoch_ends:
            self._running.clear()
        return metrics

    def _after_update(self, step: TrainStep, stretch: Stretch) -> None:
        self._heed_requests()
        at, every, best = self.state.step, self._options.save_every, False
        if self._evaluation_is_due(stretch):
            best = self._evaluate(step, stretch)
            self._heed_requests()
        if best or self._done() or at == stretch.end or (every and at % every == 0):
            self._save(step)
            self._heed_requests()

    def _heed_requests(self) -> None:
        """A signal or a callback on any worker stops them all, at the same step."""
        requests = self._group.total([self.state.stopping, bool(self._signals.received), self._signals.received or 0])
        self._asked_to_stop = bool(requests[0])
        if requests[1]:
            raise Interrupted(self._signals.received or round(requests[2] / requests[1]))

    def _done(self) -> bool:
        asked = self._asked_to_stop or (self._stop_after is not None and self.state.step >= self._stop_after)
        return asked or self.out_of_patience

    def _evaluation_is_due(self, stretch: Stretch) -> bool:
        if self._job.scorer is None or self.progress.metrics is not None or not self.state.step:
            return False
        at, every = self.state.step, self._options.eval_every
        if at == self.state.total_steps:
            return True
        return self._epoch_ends(at, stretch) if every is None else every > 0 and at % every == 0

    def _epoch_ends(self, at: int, stretch: Stretch) -> bool:
        seen = (at - stretch.start) * self._options.global_batch
        return seen // self._job.feed.size > (seen - self._options.global_batch) // self._job.feed.size

    def _evaluate(self, step: TrainStep, stretch: Stretch) -> bool:
        """Returns whether these are the best weights so far."""
        assert self._job.scorer is not None
        with step.evaluating(), row_progress("Evaluating", self._job.scorer.total_rows) as advance:

            def on_rows(rows: int) -> None:
                advance(rows)
                if self._group.size == 1:  # several workers could not agree on where to leave off
                    self._signals.check()

            metrics = self._job.scorer(on_rows, self._group).metrics
        self.progress.metrics = json_safe(metrics)
        self._log({"step": self.state.step, "split": self._job.splits.scored[0].name, "metrics": metrics})
        competes = self._job.splits.may_choose and stretch is self._job.plan[-1]
        best = competes and self.progress.compete(metrics, self._job.best_by)
        self._tell("on_evaluation", metrics)
        if self.out_of_patience:
            say(f"Stopping early: {self._job.best_by} has not improved in {self._options.patience} evaluations.")
        return best

    def _save(self, step: TrainStep) -> None:
        merge_lanes(step.carried, self._job.feed.lanes, self._group)
        if self._run:
            checkpoint = self._run.checkpoints.save(
                self.state.step, snapshot(step, self._running), asdict(self.progress)
            )
            self._run.checkpoints.prune(self._options.keep)
            self._tell("on_checkpoint", checkpoint.folder)

    def _log(self, line: dict[str, object]) -> None:
        if self._run:
            self._run.log(line)

    def _tell(self, event: str, *details: object) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self.state, *details)
