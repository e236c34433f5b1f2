"""Whether the rows of a table run through time, and when each of them is."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from zoo_core.data import dates
from zoo_core.data.dataset import Dataset, spread

_STAMP = re.compile(r"1\d{9}(\d{3})?|(19|20)\d\d[01]\d[0-3]\d")  # Unix time, or 20241231
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?")
_ZERO_DATE = re.compile(r"0+[-/.]0+[-/.]0+(?!\d)")
_FEWEST_MOMENTS, _ENOUGH, _LOOKED_AT, _MOST_ROWS = 5, 50, 5000, 200_000


def is_dated(text: str) -> bool:
    """An empty cell or a mark for a missing value has no digit, apart from the 0000-00-00 of databases."""
    return any(map(str.isdigit, text)) and not _ZERO_DATE.match(text)


def readings(texts: Sequence[str], order: dates.Order | None = None) -> dict[str, np.ndarray]:
    """The time of each text, by each order that the texts allow. One without a date is earlier than all others."""
    dated = list(filter(is_dated, dict.fromkeys(texts)))
    found: dict[str, Mapping[str, float]] = {}
    if all(map(_NUMBER.fullmatch, dated)):
        found[""] = {text: float(text) for text in dated}
    for each in () if found else [order] if order else dates.orders(dated[:: len(dated) // _LOOKED_AT + 1]):
        known = {text: dates.seconds(moment) for text in dated if (moment := dates.parse(text, each))}
        found |= {each: known} if len(known) == len(dated) else {}
    return {each: np.array([known.get(text, -np.inf) for text in texts]) for each, known in found.items()}


def spelled(cells: Iterable[Any]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in cells]


def time_column(dataset: Dataset, chunks: Iterable[Any]) -> str | None:
    """The first column whose dates rise or fall through the rows. It reads no more rows than it needs to tell."""
    columns: dict[str, list[str]] = {}
    labels: list[Any] = []
    for chunk in chunks:
        if not columns:
            columns = {
                name: [] for name, cells in dataset.columns_of(spread(chunk, _ENOUGH)).items() if _are_times(cells)
            }
        if not columns:
            return None
        every = dataset.columns_of(chunk)
        for name, cells in columns.items():
            cells += spelled(every.get(name, ()))
        labels += dataset.classes_of(chunk) or ()
        is_mixed = not labels or sum(a != b for a, b in pairwise(labels)) > _ENOUGH + len(set(labels))
        is_varied = any(len(set(cells)) > _ENOUGH for cells in columns.values())
        if (is_mixed and is_varied) or len(next(iter(columns.values()))) > _MOST_ROWS:
            break
    if labels and sum(a != b for a, b in pairwise(labels)) < len(set(labels)) <= len(labels) / 2:
        return None  # they are sorted by their classes
    for name, cells in columns.items():
        if any(_run_on(times, every) for times in readings(cells).values()):
            return name
    return None


def _are_times(cells: Sequence[Any]) -> bool:
    dated = list(filter(is_dated, spelled(cells)))
    return len(dated) > len(cells) / 2 and (all(map(_STAMP.fullmatch, dated)) or bool(dates.orders(dated)))


def _run_on(times: np.ndarray, last_rows: Mapping[str, Sequence[Any]]) -> bool:
    """Whether times follow the rows, perhaps with a few out of place; or do so for each shop or patient in turn."""
    is_known = np.isfinite(times)
    moments, ranks = np.unique(times[is_known], return_inverse=True)
    if len(moments) < _FEWEST_MOMENTS or len(ranks) < 4 * _FEWEST_MOMENTS:
        return False
    if abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > 0.9:
        return True
    for column in (cells[-20 * _ENOUGH :] for cells in last_rows.values()):
        places = np.flatnonzero(is_known[-len(column) :])
        owners = np.array(spelled(column), object)[places]
        steps = np.sign(np.diff(times[-len(column) :][places]))[owners[1:] == owners[:-1]]
        if len(steps) > 0.75 * len(places) and abs(steps.sum()) > max(0.95 * np.count_nonzero(steps), _ENOUGH / 2):
            return True
    return False
