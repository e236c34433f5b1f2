"""How far final scores can be believed: their intervals, the rows that were trained on, and whether two differ."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zoo_core.api.outcomes import Outcomes
from zoo_core.base.console import muted
from zoo_core.data.splits import Split
from zoo_core.inference.bootstrap import Bootstrap, Draw, Z, never_certain
from zoo_core.inference.scoring import ScoredSplit, Scores


class Resampled(NamedTuple):
    """A score, with how far it is off on each of the resamples that any model on the same rows gets."""

    value: float
    deviations: Sequence[float]
    units: int
    """The rows, or the groups of them that are drawn together."""
    rising: bool

    @classmethod
    def mean(cls, parts: Sequence["Resampled"], rows: Sequence[int]) -> "Resampled":
        """The mean of scores on different rows, weighted by how many those are."""
        values = np.array([part.value for part in parts], float)
        deviations = np.average(np.array([part.deviations for part in parts], float), 0, rows)
        units = sum(part.units for part in parts)
        return cls(float(np.average(values, 0, rows)), deviations.tolist(), units, parts[0].rising)

    @property
    def interval(self) -> list[float]:
        reach = Z * _spread(np.array(self.deviations, float))
        return never_certain([self.value - reach, self.value + reach], self.units, rising=self.rising)


class Gain(NamedTuple):
    """By how much one score is better than another on the same rows, with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, one: Resampled, over: Resampled) -> "Gain":
        (first, second), sign = np.array([one.value, over.value], float), 1 if one.rising else -1
        variance = _spread(np.array(one.deviations, float) - np.array(over.deviations, float)) ** 2
        if one.rising and 0 <= first <= 1 and 0 <= second <= 1:
            variance += 2 / one.units**2  # Bonett and Price's row for each side, or four rows to none would decide
        value, reach = float(sign * (first - second)), Z * math.sqrt(variance)
        return cls(value, value - reach, value + reach)


def resampled(split: ScoredSplit, values: Mapping[str, float], groups: np.ndarray) -> dict[str, Resampled]:
    """For each of the metrics whose `values` are given."""
    bootstrap, found = _bootstrap(split, np.arange(split.n), groups), dict[str, list[float]]()
    with _quietly():
        for part in split.statistics():
            if wanted := {name: values[name] for name in part.names if name in values}:
                found |= bootstrap.deviations(replace(part, compute=partial(_tried, part.compute)), wanted)
    return {
        name: Resampled(value, found[name], bootstrap.units, name in split.rising) for name, value in values.items()
    }


def _spread(deviations: np.ndarray) -> float:
    defined = deviations[np.isfinite(deviations)]
    return float(defined.std(ddof=1)) if len(defined) >= len(deviations) / 4 else math.nan


@contextmanager
def _quietly() -> Iterator[None]:
    """Any warning would be about a resample."""
    with muted(), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def assess(scores: Scores, splits: Sequence[Split], overlaps: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Returns the `intervals` and `without_overlap` of a result. `overlaps` marks the rows that were trained on."""
    intervals: dict[str, list[float]] = {}
    without: dict[str, Any] = {"n": None, "metrics": {}, "intervals": {}}
    with _quietly():
        for source in splits:
            split, groups = scores.splits[source.name], source.groups
            rows, values = np.arange(split.n), {name: scores.metrics[name + split.suffix] for name in split.names}
            ranges = intervals_of(split, values, rows, groups)
            intervals |= _suffixed(ranges, split)
            if source.name in overlaps and overlaps[source.name].any():
                rows = rows[~overlaps[source.name]]
                values = _values(split, rows) if len(rows) else {}
                ranges = intervals_of(split, values, rows, groups) if len(rows) else {}
            without["n"] = len(rows) if without["n"] is None else without["n"]
            without["metrics"] |= _suffixed(values, split)
            without["intervals"] |= _suffixed(ranges, split)
    return {"intervals": intervals, "without_overlap": without if any(map(np.any, overlaps.values())) else None}


def _values(split: ScoredSplit, rows: np.ndarray) -> dict[str, float]:
    found = {name: value for part in split.statistics() for name, value in _tried(part.compute, Draw(rows)).items()}
    return {name: found.get(name, math.nan) for name in split.names}


def _bootstrap(split: ScoredSplit, rows: np.ndarray, groups: np.ndarray) -> Bootstrap:
    is_grouped = len(groups) == split.n and 1 < len(np.unique(groups[rows])) < len(rows)  # one group shows no spread
    return Bootstrap(rows, groups[rows] if is_grouped else None, _rare_share(split.outcomes))


@_quietly()
def intervals_of(
    split: ScoredSplit, values: Mapping[str, float], rows: np.ndarray, groups: np.ndarray
) -> dict[str, list[float]]:
    bootstrap = _bootstrap(split, rows, groups)
    found: dict[str, list[float]] = {}
    for part in split.statistics():
        guarded = replace(part, compute=partial(_tried, part.compute))
        found |= bootstrap.intervals(guarded, {name: values[name] for name in part.names})
    return {name: never_certain(found[name], bootstrap.units, rising=name in split.rising) for name in values}


def _tried(compute: Callable[[Draw], Mapping[str, float]], draw: Draw) -> dict[str, float]:
    """A plugin's score may fail in any way on rows that lack a class. It is then undefined, and the run goes on."""
    try:
        return {name: float(value) for name, value in compute(draw).items()}
    except Exception:
        return {}


def _rare_share(outcomes: Outcomes | None) -> float:
    """The share of the rarer of two classes. Of more, the usual class's, since some may have a single row."""
    if outcomes is None or outcomes.kind != "classes":
        return 1.0
    counts = np.unique(outcomes.truth, return_counts=True)[1]
    return float((counts.min() if len(counts) == 2 else np.median(counts)) / counts.sum())


def _suffixed(values: Mapping[str, Any], split: ScoredSplit) -> dict[str, Any]:
    return {name + split.suffix: value for name, value in values.items()}
