"""How far final scores can be believed: their intervals, and what they are without rows that were trained on."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from zoo_core.api.outcomes import Outcomes
from zoo_core.base.console import muted
from zoo_core.data.splits import Split
from zoo_core.inference.bootstrap import Bootstrap, Draw, never_certain
from zoo_core.inference.scoring import ScoredSplit, Scores


def assess(scores: Scores, splits: Sequence[Split], overlaps: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Returns the `intervals` and `without_overlap` of a result. `overlaps` marks the rows that were trained on."""
    intervals: dict[str, list[float]] = {}
    without: dict[str, Any] = {"n": None, "metrics": {}, "intervals": {}}
    with muted(), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):  # they would be of resamples
        for source in splits:
            split, groups = scores.splits[source.name], source.groups
            rows, values = np.arange(split.n), {name: scores.metrics[name + split.suffix] for name in split.names}
            ranges = _intervals(split, values, rows, groups)
            intervals |= _suffixed(ranges, split)
            if source.name in overlaps and overlaps[source.name].any():
                rows = rows[~overlaps[source.name]]
                values = _values(split, rows) if len(rows) else {}
                ranges = _intervals(split, values, rows, groups) if len(rows) else {}
            without["n"] = len(rows) if without["n"] is None else without["n"]
            without["metrics"] |= _suffixed(values, split)
            without["intervals"] |= _suffixed(ranges, split)
    return {"intervals": intervals, "without_overlap": without if any(map(np.any, overlaps.values())) else None}


def _values(split: ScoredSplit, rows: np.ndarray) -> dict[str, float]:
    found = {name: value for part in split.statistics() for name, value in _tried(part.compute, Draw(rows)).items()}
    return {name: found.get(name, math.nan) for name in split.names}


def _intervals(
    split: ScoredSplit, values: Mapping[str, float], rows: np.ndarray, groups: np.ndarray
) -> dict[str, list[float]]:
    is_grouped = len(groups) == split.n and 1 < len(np.unique(groups[rows])) < len(rows)  # one group shows no spread
    bootstrap = Bootstrap(rows, groups[rows] if is_grouped else None, _rare_share(split.outcomes))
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
