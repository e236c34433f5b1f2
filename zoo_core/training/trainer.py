"""The training loop, with its evaluations, its log and its checkpoints. Every worker runs it in step."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from zoo_core.api.callback import Callback, TrainState
from zoo_core.api.task import Batch
from zoo_core.base.cache import cache_folder
from zoo_core.base.console import say
from zoo_core.base.errors import Interrupted, UserError
from zoo_core.base.files import json_safe
from zoo_core.base.progress import row_progress
from zoo_core.base.rng import key_of
from zoo_core.inference.scoring import Scores
from zoo_core.runs.checkpoints import Checkpoint
from zoo_core.runs.folder import RunFolder
from zoo_core.runtime.collectives import ALONE, Workers
from zoo_core.runtime.lock import engine_unlocked
from zoo_core.runtime.parameters import set_training
from zoo_core.training.early_stopping import BestWeights, checked_steps
from zoo_core.training.job import Job, PlannedPhase
from zoo_core.training.signals import Signals
from zoo_core.training.state import Progress, Record, RunningMetrics, restore, snapshot
from zoo_core.training.step.shared_state import merge_carried
from zoo_core.training.step.step import StepResult


class AllInterrupted(Interrupted):
    """Every worker raises it, at the same step."""


class Trainer:
    """Trains a job. Only rank 0 has a run, a checkpoint to resume from, and callbacks."""

    def __init__(
        self,
        job: Job,
        group: Workers = ALONE,
        *,
        run: RunFolder | None = None,
        checkpoint: Checkpoint | None = None,
        callbacks: Sequence[Callback] = (),
        stop_after: int | None = None,
    ) -> None:
        self._job, self._options, self._group, self._stop_after = job, job.config.train, group, stop_after
        self._run, self._checkpoint, self._callbacks = run, checkpoint, callbacks
        self._signals, self._asked_to_stop = Signals(), False
        start = (checkpoint.step, Progress(**checkpoint.manifest["progress"])) if checkpoint else (0, Progress())
        self._resumed, step, self.progress = group.from_first((checkpoint is not None, *start))
        folder = run.path if run else Path()
        self.state = TrainState(run=folder, network=job.task.network, step=step, total_steps=job.total_steps)
        self.scores: dict[int, Scores] = {}
        """By step, the evaluations that may be the final one, whose intervals then need no second pass."""

    @property
    def finished(self) -> bool:
        return self.state.step == self.state.total_steps or self._out_of_patience or self.progress.converged

    def train(self) -> None:
        ahead = [planned for planned in self._job.plan if self.state.step <= planned.updates.stop]
        with self._signals.deferred(), self._job.computing():
            if self._run:
                self._run.rewind_log(self.state.step, evaluated=self.progress.metrics is not None)
            try:
                self._notify("on_start")
                for number, planned in enumerate(ahead):
                    self._train_phase(planned, resumed=self._resumed and number == 0)
                    if self._should_stop():
                        break
                self.state.finished = self.finished
            finally:
                self._notify("on_end")

    def _train_phase(self, planned: PlannedPhase, *, resumed: bool) -> None:
        updates = range(self.state.step, planned.updates.stop)
        self._begin_phase(planned, len(updates), resumed=resumed)
        try:
            self._heed_requests()
            if resumed or self._should_stop():  # an evaluation may have been interrupted, or a callback have said stop
                self._evaluate_and_save()
            with closing(self._job.loader.ahead(updates)) as batches:
                while self.state.step in updates and not self._should_stop():
                    self._update(batches, compiles=self.state.step == updates.start)
                    if self.state.step in self._checked_steps:
                        self._check_held_out_rows()
                    self._evaluate_and_save()
        except Interrupted:
            self._save()
            raise

    def _begin_phase(self, planned: PlannedPhase, updates: int, *, resumed: bool) -> None:
        """Gives every worker the weights and the state that the phase goes on from."""
        job, phase = self._job, planned.phase
        self._planned, self._running = planned, RunningMetrics(phase.running)
        self._records: list[Record] = [self._running]
        self._checked_steps = checked_steps(planned.updates) if phase.early_stopping else set()
        if phase.early_stopping:
            self._best = BestWeights(phase.early_stopping, job.task.network, planned.updates)
            self._records.append(self._best)
        if phase.initialize and self._group.rank == 0 and not resumed:
            phase.initialize(job.rows)
        self._step = job.step_for(planned, self._group)
        if phase.begin:
            phase.begin(job.rows, updates / job.updates_per_epoch, cache_folder("scratch"))
        if resumed and self._checkpoint:
            restore(self._step, self._records, self._checkpoint, job.lora)
        self._group.broadcast([*self._step.network.values(), *self._step.state.values()])

    def _update(self, batches: Iterator[Sequence[Batch]], *, compiles: bool) -> None:
        """Makes one update, or with `train.sink` several that are all launched before the host waits for any."""
        began, state, launched = time.perf_counter(), self.state, {}
        together = self._updates_together(1 if compiles else self._options.updates_ahead)
        for at in together:
            key = key_of(self._options.seed, "dropout", at)
            with _diverging_at(at + 1):
                launched[at] = self._step.launch(next(batches), self._rate(at), key, wait=len(together) == 1)
        for at, result in launched.items():
            with _diverging_at(at + 1):
                update = result()
            if at == together[-1] and not compiles:
                self.progress.timed_examples += len(together) * self._options.global_batch
                self.progress.timed_seconds += time.perf_counter() - began
            state.step, state.loss, state.lr = at + 1, update.loss, self._rate(at)
            self.progress.metrics = self.progress.score = None
            self._report(update)

    def _report(self, update: StepResult) -> None:
        state, phase = self.state, self._planned.phase
        state.phase, state.examples_per_second = phase.name, self.progress.examples_per_second
        state.epoch = (state.step - self._planned.updates.start) / self._job.updates_per_epoch
        state.running = self._running_metrics(update) if phase.running else {}
        line = {"step": state.step, "epoch": round(state.epoch, 4), "loss": state.loss, "lr": state.lr}
        terms = update.terms if len(update.terms) > 1 else {}
        extras = {"phase": state.phase, "skipped": not update.applied, "terms": terms, "running": state.running}
        self._log({**line, **update.reports, **{name: value for name, value in extras.items() if value}})
        self._notify("on_step")

    def _running_metrics(self, update: StepResult) -> dict[str, float]:
        for outputs in self._group.gather(update.outputs) if update.applied else ():
            self._running.add(outputs)
        at, every = self.state.step, self._options.eval_every or self._options.log_every
        due = _is_multiple(at, every) or self._ends_epoch(at) or at == self._planned.updates.stop
        metrics = self._running.metrics() if due else {}
        if self._ends_epoch(at):
            self._running.clear()
        return metrics

    def _check_held_out_rows(self) -> None:
        """Rank 0 keeps the best weights, and when training is over, gives them to every worker."""
        step, is_first = self.state.step, self._group.rank == 0
        if is_first:
            with self._step.evaluating():
                self._log({"step": step, "held_out_losses": self._best.check(self._job.rows, step)})
        self.progress.converged = self._group.from_first(is_first and self._best.is_over(step))
        if self.finished:
            self._best.put_back()
            self._group.broadcast(list(self._step.network.values()))
            if self.progress.converged:
                say(f"Stopping early, at step {step:,}: the loss on held-out training rows no longer falls.")
            steps = sorted(set(self._best.steps.values()))
            say(f"The weights are those of step{'s' if len(steps) > 1 else ''} {', '.join(map(str, steps))}.")

    def _evaluate_and_save(self) -> None:
        self._heed_requests()
        may_be_best = False
        if self.progress.metrics is None and (self._evaluates_at(self.state.step) or self.finished):
            self._calibrate()
        if self._evaluates_at(self.state.step) and self.progress.metrics is None:
            may_be_best = self._evaluate()
            self._heed_requests()
        if may_be_best or self._saves_at(self.state.step) or self._should_stop():
            self._save()
            self._heed_requests()

    def _calibrate(self) -> None:
        job = self._job
        if len(job.loader.held_back) or self._planned.phase.early_stopping:
            with self._step.evaluating():
                set_training(job.task.network, False)
                job.task.calibrate(job.rows, job.loader.held_back)

    def _evaluate(self) -> bool:
        """Returns whether these may be the best weights so far."""
        job, progress, alone = self._job, self.progress, self._group.size == 1
        assert job.scorer is not None

        def on_rows(rows: int) -> None:
            advance(rows)
            if alone:  # several workers could not agree on where to leave off
                self._signals.check()

        try:
            with self._step.evaluating(), row_progress("Evaluating", job.scorer.total_rows) as advance:
                scores = job.scorer(on_rows, self._group)
        except Exception:
            if alone:  # several workers save together, and the others may not have failed
                self._save()
            raise
        progress.metrics, progress.one_answer = json_safe(scores.metrics), scores.one_answer
        self._log({"step": self.state.step, "split": job.splits.scored[0].name, "metrics": scores.metrics})
        competes = self._planned is job.plan[-1] and job.splits.may_choose
        best = competes and progress.compete(scores.metrics[job.best_by], greater_is_better=job.greater_is_better)
        if best or not competes:
            earlier = self._run.checkpoints.best() if self._run and competes else None  # it may win a tie
            self.scores = {step: each for step, each in self.scores.items() if earlier and step == earlier.step}
            self.scores[self.state.step] = scores
        self._notify("on_evaluation", scores.metrics)
        if self._out_of_patience:
            say(f"Stopping early: {job.best_by} has not improved in {self._options.patience} evaluations.")
        return best

    def _save(self) -> None:
        merge_carried(self._step.carried, self._options.global_batch, self._group)
        if self._run:
            with self._step.evaluating():
                probes = self._job.probes.files()
            with _diverging_at(self.state.step):
                files = snapshot(self._step, self._records, self._job.lora) | probes
            checkpoint = self._run.checkpoints.save(self.state.step, files, asdict(self.progress))
            self._run.checkpoints.prune(self._options.keep)
            self._notify("on_checkpoint", checkpoint.folder)

    # What is due once `at` updates are made. It depends on the options alone, so every worker agrees.

    def _rate(self, at: int) -> float:
        updates, schedule = self._planned.updates, self._job.config.schedule
        return schedule.rate(self._planned.lr, at - updates.start, len(updates), self._job.updates_per_epoch)

    def _ends_epoch(self, at: int) -> bool:
        batch, size = self._options.global_batch, self._job.loader.size
        seen = (at - self._planned.updates.start) * batch
        return seen // size > (seen - batch) // size

    def _evaluates_at(self, at: int) -> bool:
        if self._job.scorer is None or not at:
            return False
        every = self._options.eval_every
        is_last = at == self._job.total_steps or self.progress.converged
        return is_last or (self._ends_epoch(at) if every is None else _is_multiple(at, every))

    def _saves_at(self, at: int) -> bool:
        return at == self._planned.updates.stop or _is_multiple(at, self._options.save_every)

    def _updates_together(self, most: int) -> range:
        """The next updates, at least one, between which nothing needs the weights."""
        first, end = self.state.step, self.state.step + 1
        pauses = {self._stop_after, *self._checked_steps}
        while end - first < most and not (self._evaluates_at(end) or self._saves_at(end) or end in pauses):
            end += 1
        return range(first, end)

    # Stopping, and telling others.

    @property
    def _out_of_patience(self) -> bool:
        return 0 < self._options.patience <= self.progress.evaluations_since_best

    def _should_stop(self) -> bool:
        far_enough = self._stop_after is not None and self.state.step >= self._stop_after
        return self._asked_to_stop or far_enough or self._out_of_patience or self.progress.converged

    def _heed_requests(self) -> None:
        """A signal or a callback on any worker stops them all, at the same step."""
        received = self._signals.received or 0
        stopping, signalled, signals = self._group.total([self.state.stopping, bool(received), received])
        self._asked_to_stop = bool(stopping)
        if signalled:
            raise AllInterrupted(received or round(signals / signalled))

    def _log(self, line: Mapping[str, object]) -> None:
        if self._run:
            self._run.log(line)

    def _notify(self, event: str, *details: object) -> None:
        with engine_unlocked():  # a callback may wait for another thread's call
            for callback in self._callbacks:
                getattr(callback, event)(self.state, *details)


def _is_multiple(at: int, every: int) -> bool:
    return every > 0 and at % every == 0


@contextmanager
def _diverging_at(step: int) -> Iterator[None]:
    try:
        yield
    except FloatingPointError as error:
        raise UserError(
            f"Training stopped at step {step}: {error}. Nothing was saved from this step. "
            "Lower --lr, lengthen the warm-up or clip the gradients, and check the data for extreme values."
        ) from error
