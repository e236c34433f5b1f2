"""Which tenth of the training rows is held out. No way depends on the seed, so that runs can be compared."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from math import isfinite
from typing import Any

import numpy as np

from zoo_core.base.console import say
from zoo_core.base.errors import UserError, a_few
from zoo_core.base.rng import mix
from zoo_core.data.formats import FileDataset
from zoo_core.data.labels import Labels

_YEAR_FIRST = re.compile(r"(\d{4})[-/.年](\d\d?)(?:[-/.月](\d\d?)日?)?(?:[T ]+(\d\d?):(.*))?")


def one_in_ten(rows: np.ndarray) -> np.ndarray:
    """One row of every ten. Of two rows, the second is chosen."""
    block, place = np.divmod(rows.astype(np.uint64), np.uint64(10))
    return place == (mix(block) + np.uint64(1)) % np.uint64(10)


def held_out(dataset: FileDataset, chunks: Iterable[Any], origin: str) -> np.ndarray:
    """For each example, whether `data.split` holds it out."""
    if dataset.split == "classes":
        return _by_class(_numbered((_classes(dataset, chunk) for chunk in chunks), _hashed_label))
    name, is_time = dataset.split_by, dataset.split == "time"
    columns = (_column(dataset, chunk, origin) for chunk in chunks)
    keys = _numbered(columns, partial(_moment, column=name, origin=origin) if is_time else _hashed_label)
    if len(np.unique(keys)) < 2:
        raise UserError(
            f"{origin}: the column '{name}' does not hold two different {dataset.split}s. "
            "Name another with --set data.split_by=COLUMN."
        )
    return _by_time(keys, name) if is_time else _by_group(keys, name)


def _classes(dataset: FileDataset, chunk: Any) -> Sequence[Any]:
    if (classes := dataset.classes_of(chunk)) is None:
        raise UserError("data.split=classes needs one class for each row, and this data has none. Leave it out.")
    return classes


def _column(dataset: FileDataset, chunk: Any, origin: str) -> Sequence[Any]:
    columns = dataset.columns_of(chunk)
    if (name := dataset.column_called(dataset.split_by, columns)) is None:
        raise UserError(
            f"{origin} has no column '{dataset.split_by}' (data.split_by). It has {a_few(columns, 30) or 'no columns'}."
        )
    return columns[name]


def _numbered(columns: Iterable[Sequence[Any]], number: Callable[[str], float]) -> np.ndarray:
    parts = [np.empty(0)]
    for column in columns:
        spelled = ["" if value is None else str(value).strip() for value in column]
        known = {value: number(value) for value in dict.fromkeys(spelled)}
        parts.append(np.fromiter(map(known.__getitem__, spelled), np.float64, len(spelled)))
    return np.concatenate(parts)


def _hashed_label(value: str) -> float:
    return int.from_bytes(hashlib.blake2b(Labels.key(value).encode(errors="replace"), digest_size=6).digest())


def _moment(text: str, column: str, origin: str) -> float:
    with suppress(ValueError):
        if isfinite(number := float(text)):
            return number
    iso = text
    if parts := _YEAR_FIRST.fullmatch(text):
        clock = f"T{int(parts[4]):02}:{parts[5]}" if parts[4] else ""
        iso = f"{parts[1]}-{int(parts[2]):02}-{int(parts[3] or 1):02}{clock}"
    try:
        moment = datetime.fromisoformat(iso.removesuffix(" UTC"))
    except ValueError:
        raise UserError(
            f"{origin}: the column '{column}' (data.split_by) has '{text}', whose place in time is not certain. "
            "Give each row a number, or a date with the year first, such as 2024-12-31 18:30."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _by_class(classes: np.ndarray) -> np.ndarray:
    """A tenth of the rows sorted by class is a tenth of each class. A class's only row stays in training."""
    held = np.empty(len(classes), bool)
    held[np.argsort(classes, kind="stable")] = one_in_ten(np.arange(len(classes)))
    _, inverse, counts = np.unique(classes, return_inverse=True, return_counts=True)
    spared = held & (counts[inverse] > 1)
    return spared if spared.any() else held


def _by_time(times: np.ndarray, column: str) -> np.ndarray:
    """Rows of one moment stay together."""
    moments, counts = np.unique(times, return_counts=True)
    from_here_on = np.cumsum(counts[::-1])[::-1][1:]
    held = times >= moments[1 + np.abs(from_here_on - len(times) / 10).argmin()]
    say(f"The {held.sum():,} latest rows by '{column}' are held out.", once=True)
    return held


def _by_group(groups: np.ndarray, column: str) -> np.ndarray:
    """Whole groups, in the order of their hashes, but none that would take the total far past a tenth."""
    names, counts = np.unique(groups, return_counts=True)
    chosen, room = [], len(groups) / 10
    for name, count in zip(names.tolist(), counts.tolist(), strict=True):
        if count < 2 * room:
            chosen.append(name)
            room -= count
    chosen = chosen or [names[counts.argmin()]]
    say(f"{len(chosen):,} of the {len(names):,} groups in '{column}' are held out.", once=True)
    return np.isin(groups, chosen)
