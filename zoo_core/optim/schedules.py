"""The built-in learning-rate schedules."""

import math

from zoo_core.api.parts import Schedule
from zoo_core.config.fields import BelowOne, Count, CountOrZero, NotNegative, Positive


class Constant(Schedule):
    """The peak rate throughout."""


class Polynomial(Schedule):
    """Falls from the peak to `end_lr` as a power of the share of updates left."""

    power: Positive = 1.0
    """1 is a straight line."""
    end_lr: NotNegative = 0.0
    """Rate at the end."""
    decay_from_zero: bool = False
    """Count the decay from update 0, as Google's BERT and ModelZoo do, so that the warm-up ends below the peak."""

    def decayed(self, peak: float, update: int, warmup: int, total: int, per_epoch: float) -> float:
        done = _progress(update, 0 if self.decay_from_zero else warmup, total)
        return (peak - self.end_lr) * (1 - done) ** self.power + self.end_lr


class Cosine(Schedule):
    """Falls from the peak to `end_lr` along half a cosine."""

    end_lr: NotNegative = 0.0
    """Rate at the end."""

    def decayed(self, peak: float, update: int, warmup: int, total: int, per_epoch: float) -> float:
        return (peak - self.end_lr) * (1 + math.cos(math.pi * _progress(update, warmup, total))) / 2 + self.end_lr


class InverseSqrt(Schedule):
    """The Transformer's schedule: falls with the square root of the update's number, counted from 1."""

    decay_start: CountOrZero = 0
    """The peak is held until this update, if that is after the warm-up."""
    end_lr: NotNegative = 0.0
    """The rate never decays below this."""

    def rate(self, peak: float, update: int, total: int, per_epoch: float) -> float:
        return super().rate(peak, update + 1, total, per_epoch)

    def decayed(self, peak: float, update: int, warmup: int, total: int, per_epoch: float) -> float:
        warmup = max(warmup, 1)
        held = max(self.decay_start - warmup, 0)
        return max(peak * math.sqrt(warmup / max(update - held, warmup)), self.end_lr)


class Stepwise(Schedule):
    """Multiplies the rate by `factor` at regular intervals."""

    every_epochs: Count = 1
    """Epochs between two drops."""
    every_steps: CountOrZero = 0
    """Updates between two drops. Above 0, it replaces `every_epochs`."""
    factor: BelowOne = 0.5
    """What each drop multiplies the rate by."""

    def decayed(self, peak: float, update: int, warmup: int, total: int, per_epoch: float) -> float:
        return peak * self.factor ** int(update / (self.every_steps or self.every_epochs * per_epoch))


def _progress(update: int, start: int, total: int) -> float:
    return min((update - start) / max(total - start, 1), 1.0)
