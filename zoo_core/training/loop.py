"""The training loop. Every worker runs it in step. The calendar says what is due, and the journal records it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from zoo_core.bars import row_progress
from zoo_core.cluster.group import Group
from zoo_core.data.keys import key_of
from zoo_core.errors import Interrupted, UserError
from zoo_core.step.step import TrainStep
from zoo_core.task import Batch
from zoo_core.training.calendar import Calendar
from zoo_core.training.job import Job
from zoo_core.training.journal import Journal
from zoo_core.training.signals import Signals


class Loop:
    def __init__(self, job: Job, group: Group, journal: Journal, stop_after: int | None) -> None:
        self.journal, self._job, self._group, self._stop_after = journal, job, group, stop_after
        self._state, self._signals, self._asked_to_stop = journal.state, Signals(), False

    def run(self) -> None:
        ahead = [stretch for stretch in self._job.plan if self._state.step <= stretch.end]
        with self._signals.deferred(), self._job.computing(), self.journal.opened():
            for number, stretch in enumerate(ahead):
                self._train(Calendar(self._job, stretch, self._stop_after), self.journal.resumed and number == 0)
                if self._done():
                    break

    def _train(self, calendar: Calendar, resumed: bool) -> None:
        phase, updates = calendar.stretch.phase, range(self._state.step, calendar.stretch.end)
        step = self._job.begin(phase, len(updates), self._group)
        self.journal.begin(phase, step, resumed=resumed)
        try:
            self._heed_requests()
            if resumed or self._done():  # an evaluation may have been interrupted, or a callback have said stop
                self._evaluate_and_save(step, calendar)
            with closing(self._job.feed.ahead(updates)) as feed:
                while self._state.step in updates and not self._done():
                    self._update(step, calendar, feed, compiles=self._state.step == updates.start)
                    self._evaluate_and_save(step, calendar)
        except Interrupted:
            self._save(step)
            raise

    def _update(self, step: TrainStep, calendar: Calendar, feed: Iterator[Sequence[Batch]], *, compiles: bool) -> None:
        """One update; or with `train.sink`, several that are all started before the host waits for any."""
        began, options, started = time.perf_counter(), self._job.config.train, {}
        burst = calendar.burst(self._state.step, 1 if compiles else options.updates_ahead)
        for at in burst:
            key = key_of(options.seed, "dropout", at)
            with _diverging_at(at + 1):
                started[at] = step.start(next(feed), calendar.rate(at), key, wait=len(burst) == 1)
        for at, result in started.items():
            with _diverging_at(at + 1):
                update = result()
            if at == burst[-1] and not compiles:
                self.journal.add_time(len(burst), time.perf_counter() - began)
            self.journal.add_update(update, calendar)

    def _evaluate_and_save(self, step: TrainStep, calendar: Calendar) -> None:
        self._heed_requests()
        at, best = self._state.step, False
        if calendar.evaluates(at) and self.journal.progress.metrics is None:
            try:
                scores = self._scores(step)
            except Exception:
                if self._group.size == 1:  # several workers save together, and the others may not have failed
                    self._save(step)
                raise
            best = self.journal.add_evaluation(scores, last_phase=calendar.stretch is self._job.plan[-1])
            self._heed_requests()
        if best or calendar.saves(at) or self._done():
            self._save(step)
            self._heed_requests()

    def _scores(self, step: TrainStep) -> Mapping[str, float]:
        assert self._job.scorer is not None
        with step.evaluating(), row_progress("Evaluating", self._job.scorer.total_rows) as advance:

            def on_rows(rows: int) -> None:
                advance(rows)
                if self._group.size == 1:  # several workers could not agree on where to leave off
                    self._signals.check()

            return self._job.scorer(on_rows, self._group).metrics

    def _save(self, step: TrainStep) -> None:
        with _diverging_at(self._state.step):
            self.journal.save(step)

    def _heed_requests(self) -> None:
        """A signal or a callback on any worker stops them all, at the same step."""
        own = self._signals.received or 0
        stopping, signalled, signals = self._group.total([self._state.stopping, bool(own), own])
        self._asked_to_stop = bool(stopping)
        if signalled:
            raise Interrupted(own or round(signals / signalled))

    def _done(self) -> bool:
        far_enough = self._stop_after is not None and self._state.step >= self._stop_after
        return self._asked_to_stop or far_enough or self.journal.out_of_patience


@contextmanager
def _diverging_at(step: int) -> Iterator[None]:
    try:
        yield
    except FloatingPointError as error:
        raise UserError(
            f"Training stopped at step {step}: {error}. Nothing was saved from this step. "
            "Lower --lr, lengthen the warm-up or clip the gradients, and check the data for extreme values."
        ) from error
