"""The 95% interval of any score, from its values on seeded resamples of the rows."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo_core.api.outcomes import Outcomes
from zoo_core.base.rng import generator
from zoo_core.data.rows import Ragged

_MOST_RESAMPLES, _FEWEST_RESAMPLES = 1000, 400
_WORK = 4_000_000
"""Rows in all the resamples together, where a row takes only arithmetic on arrays."""
_FEWEST_DRAWN, _OF_A_CLASS, _MOST_GROWTH = 200, 20, 10
_PATIENCE, _FEWEST_IF_SLOW = 30.0, 30  # seconds, and resamples
_PAIRED_RESAMPLES, _PAIRED_UNITS = 400, 5000
Z = 1.96


@dataclass(frozen=True)
class Draw:
    """Some of the scored rows, by their numbers, which may repeat."""

    rows: np.ndarray
    made_right: Iterable[int] = ()
    made_wrong: Iterable[int] = ()
    """The places in `rows` that stand for a right and a wrong answer that the split happens to lack."""
    rng: np.random.Generator | None = None


@dataclass(frozen=True)
class Statistic:
    """Metrics that are computed together, from any draw."""

    names: Sequence[str]
    compute: Callable[[Draw], Mapping[str, float]]
    cost: float
    """Of a row, as a multiple of arithmetic on arrays. It is stated and not timed, so that intervals repeat exactly."""


class Bootstrap:
    def __init__(self, rows: np.ndarray, groups: np.ndarray | None = None, rare_share: float = 1.0) -> None:
        """Rows with equal `groups` are drawn together. `rare_share` is that of a class that every resample needs."""
        self._rows, self._rare_share = rows, rare_share
        self._members: Ragged | None = None
        self.units = len(rows)
        if groups is not None:
            # In the order of their first rows, so that the draws do not depend on what the groups are called.
            _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
            ends = np.cumsum(np.bincount(numbers)[np.argsort(firsts)])
            self._members, self.units = Ragged(rows[np.argsort(firsts[numbers], kind="stable")], ends), len(firsts)

    def intervals(self, statistic: Statistic, values: Mapping[str, float]) -> dict[str, list[float]]:
        """`values` are those of all the rows. Both ends are NaN where nothing can be said."""
        count, size = self._plan(statistic.cost)
        found: list[Mapping[str, float]] = []
        rng, deadline = generator("bootstrap"), time.monotonic() + _PATIENCE
        while len(found) < count and (len(found) < _FEWEST_IF_SLOW or time.monotonic() < deadline):
            found.append(statistic.compute(self._draw(size, rng)))
        # The spread of a score shrinks with the root of the rows, so smaller resamples tell that of whole ones.
        scale = None if size == self.units and len(found) == count else math.sqrt(size / self.units)
        return {
            name: _interval(value, np.array([each.get(name, math.nan) for each in found], float), scale)
            for name, value in values.items()
        }

    def deviations(self, statistic: Statistic, values: Mapping[str, float]) -> dict[str, list[float]]:
        """How far each resample is from `values`. The draws depend on the rows alone, so two models' can be paired."""
        size, rng = min(self.units, _PAIRED_UNITS), generator("paired")
        draws = (rng.integers(self.units, size=size) for _ in range(_PAIRED_RESAMPLES))
        members = self._members
        found = [statistic.compute(Draw(members.take(each).values if members else self._rows[each])) for each in draws]
        scale = math.sqrt(size / self.units)
        return {name: [(each.get(name, math.nan) - value) * scale for each in found] for name, value in values.items()}

    def _plan(self, cost: float) -> tuple[int, int]:
        """How many resamples there are, and how many units each draws."""
        rows, work = len(self._rows), _WORK / cost
        usual = max(work / _FEWEST_RESAMPLES, _FEWEST_DRAWN)
        drawn = min(max(usual, _OF_A_CLASS / self._rare_share), _MOST_GROWTH * usual, rows)
        count = int(np.clip(work / drawn, _FEWEST_RESAMPLES, _MOST_RESAMPLES))
        return count, max(round(self.units * drawn / rows), 1)

    def _draw(self, size: int, rng: np.random.Generator) -> Draw:
        """A right and a wrong unit join the real ones, as in Laplace's rule, or 20 of 20 would seem a certain 100%."""
        units = rng.integers(self.units + 2, size=size)
        right, wrong = units == self.units, units == self.units + 1
        for place in np.flatnonzero(units >= self.units):
            units[place] = rng.integers(self.units)
        if self._members is None:
            return Draw(self._rows[units], right.nonzero()[0], wrong.nonzero()[0], rng)
        members = self._members.take(units)
        sizes = np.diff(members.ends, prepend=0)
        return Draw(members.values, np.repeat(right, sizes).nonzero()[0], np.repeat(wrong, sizes).nonzero()[0], rng)


def _interval(value: float, resampled: np.ndarray, scale: float | None) -> list[float]:
    """The percentiles, or with a `scale`, the value plus and minus 1.96 standard errors."""
    defined = resampled[np.isfinite(resampled)]
    if not math.isfinite(value) or len(defined) < len(resampled) / 4:
        return [math.nan, math.nan]
    low, lower_quartile, upper_quartile, high = np.quantile(defined, [0.025, 0.25, 0.75, 0.975])
    # Resampling shifts some scores, such as a mean over many rare classes. Then only their spread is of use.
    if scale or not np.isclose(np.clip(value, lower_quartile, upper_quartile), value):
        reach = Z * defined.std(ddof=1) * (scale or 1)
        floor = 0 if min(value, defined.min()) >= 0 else -math.inf
        ceiling = 1 if max(value, defined.max()) <= 1 else math.inf
        low, high = max(value - reach, floor), min(value + reach, ceiling)
    return [float(min(low, value)), float(max(high, value))]


def never_certain(interval: list[float], units: int, *, rising: bool) -> list[float]:
    """Where all resamples agree on a `rising` score, up to about three in `units` new rows may still be unlike them."""
    low, high = interval
    if not math.isclose(low, high):
        return interval
    if rising and low >= 0:
        unseen = 1 - 0.05 ** (1 / units)
        return [low * (1 - unseen), high + unseen * max(1 - high, 0)]
    return interval if units > 1 else [math.nan, math.nan]


def drawing_from(outcomes: Outcomes) -> Callable[[Draw], Outcomes]:
    """Returns a function that gives the outcomes of a draw. The rows that it makes right or wrong keep their losses."""
    answers = _possible_answers(outcomes)

    def drawn(draw: Draw) -> Outcomes:
        sample = outcomes.taken(draw.rows)
        if draw.rng is None or len(answers) < 2:
            return sample
        for places, is_wrong in ((draw.made_right, False), (draw.made_wrong, True)):
            for place in places:
                true = draw.rng.integers(len(answers))
                shift = draw.rng.integers(1, len(answers)) if is_wrong else 0
                _answer(sample, place, answers[true], answers[(true + shift) % len(answers)])
        return sample

    return drawn


def _possible_answers(outcomes: Outcomes) -> np.ndarray:
    """Each class counts alike, so that a rare one is not taken for certain. A number is neither right nor wrong."""
    if outcomes.truth.ndim > 1 or outcomes.predicted.shape != outcomes.truth.shape:
        return np.empty(0)
    if outcomes.kind == "classes":
        return np.arange(2) if outcomes.positive is not None else np.unique(outcomes.truth)
    return outcomes.truth if outcomes.kind in ("texts", "entities", "labels") else np.empty(0)


def _answer(sample: Outcomes, place: int, truth: Any, predicted: Any) -> None:
    if sample.kind == "classes" and sample.logits is not None:
        logits, was, now = sample.logits[place], int(sample.predicted[place]), int(predicted)
        logits[was], logits[now] = logits[now], logits[was]
    if sample.kind == "texts" and isinstance(predicted, tuple):
        predicted = predicted[0]  # one of several references
    sample.truth[place], sample.predicted[place] = truth, predicted
