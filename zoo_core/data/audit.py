"""Warnings about splits that would make a score mislead."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from zoo_core.console import warn
from zoo_core.data.labels import Labels
from zoo_core.data.rows import Rows
from zoo_core.errors import a_few

_TARGETS = ("target", "targets")
_ROWS_AT_ONCE = 2**16


def audit(train: Rows, scored: Mapping[str, Rows], assets: Path) -> None:
    for name, rows in scored.items():
        if list(rows) == list(train) and (shared := count_shared(rows, train)):
            warn(f"{shared:,} of the {len(rows):,} {name} rows also stand in train, which flatters the score.")
    labels = Labels.find(assets)
    for name, rows in {"train": train, **scored}.items():
        for column in (rows[own] for own in _TARGETS if own in rows):
            if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind == "i":
                _check_classes(name, column, labels)


def _check_classes(split: str, targets: np.ndarray, labels: Labels | None) -> None:
    if labels is None:  # clicks need no names for their classes
        if targets.min() == targets.max():
            warn(f"Every {split} row has the label {targets[0]}.")
    elif len(absent := np.flatnonzero(np.bincount(targets, minlength=len(labels)) == 0)):
        warn(f"{split} has no row with the label {a_few(labels.names[number] for number in absent)}.")


def count_shared(rows: Rows, others: Rows) -> int:
    """How many rows have the encoded inputs of one of the others."""
    distinct, counts = np.unique(np.concatenate(list(_hashes(rows))), return_counts=True)
    found = np.zeros(len(distinct), bool)
    for hashes in _hashes(others):
        places = np.minimum(np.searchsorted(distinct, hashes), len(distinct) - 1)
        found[places[distinct[places] == hashes]] = True
    return int(counts[found].sum())


def _hashes(rows: Rows) -> Iterator[np.ndarray]:
    """They are compared only within this process, so Python's own hash will do."""
    inputs = [rows[name] for name in rows if name not in _TARGETS]
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        chosen = range(start, min(start + _ROWS_AT_ONCE, len(rows)))
        yield np.array([hash(tuple(column[row].tobytes() for column in inputs)) for row in chosen], np.int64)
