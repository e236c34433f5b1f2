"""What is due after each update of a phase. It depends on the options alone, so every worker agrees."""

from dataclasses import dataclass

from zoo_core.training.job import Job
from zoo_core.training.plan import Stretch


@dataclass(frozen=True)
class Calendar:
    """`at` is the number of updates that the run has made."""

    job: Job
    stretch: Stretch
    stop_after: int | None

    def rate(self, at: int) -> float:
        """Of the next update."""
        own, schedule = self.stretch, self.job.config.schedule
        return schedule.rate(own.lr, at - own.start, own.end - own.start, self.job.updates_per_epoch)

    def epoch(self, at: int) -> float:
        return (at - self.stretch.start) / self.job.updates_per_epoch

    def ends_epoch(self, at: int) -> bool:
        batch, size = self.job.config.train.global_batch, self.job.feed.size
        seen = (at - self.stretch.start) * batch
        return seen // size > (seen - batch) // size

    def evaluates(self, at: int) -> bool:
        every = self.job.config.train.eval_every
        if self.job.scorer is None or not at:
            return False
        return at == self.job.plan[-1].end or (self.ends_epoch(at) if every is None else _is_multiple(at, every))

    def saves(self, at: int) -> bool:
        return at == self.stretch.end or _is_multiple(at, self.job.config.train.save_every)

    def reports_running(self, at: int) -> bool:
        options = self.job.config.train
        periodic = _is_multiple(at, options.eval_every or options.log_every)
        return periodic or self.ends_epoch(at) or at == self.stretch.end

    def burst(self, at: int, most: int) -> range:
        """The next updates, at least one, that can be started together since nothing needs the weights in between."""
        end = at + 1
        while end - at < most and not (self.evaluates(end) or self.saves(end) or end == self.stop_after):
            end += 1
        return range(at, end)


def _is_multiple(at: int, every: int) -> bool:
    return every > 0 and at % every == 0
