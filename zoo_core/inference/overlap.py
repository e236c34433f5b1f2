"""Finds the scored rows whose inputs were trained on. For each split, the answer is a mask of its rows."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from zoo_core.api.task import Task
from zoo_core.base.console import muted, say, warn
from zoo_core.base.progress import row_progress
from zoo_core.data.caching import code_stamp
from zoo_core.data.identities import encoded_hashes, has_identities, noting_identities, raw_hashes
from zoo_core.data.rows import Rows
from zoo_core.data.splits import Split

_MOST_READ_AGAIN = 2**28  # bytes
_HASHES = "hashes"

Trained = Callable[[bool], Iterable[np.ndarray]]
"""Gives the hashes of the training rows in parts: of their raw inputs, or if told False, of the encoded ones."""


def overlaps_with(train: Rows, splits: Sequence[Split], scored: Mapping[str, Rows]) -> dict[str, np.ndarray]:
    def trained(raw: bool) -> Iterator[np.ndarray]:
        return raw_hashes(train.folder) if raw else encoded_hashes(train)

    alike = [split for split in splits if list(scored[split.name]) == list(train) and _may_overlap(split)]
    return {split.name: _overlap(split, scored[split.name], trained, has_identities(train)) for split in alike}


def overlaps_with_files(
    task: Task, train: Split, key: object, splits: Sequence[Split], scored: Mapping[str, Rows]
) -> dict[str, np.ndarray]:
    """A run keeps nothing of its training rows, so they are read again. `key` is what else shapes their encoding."""
    if sum(map(_size, train.files)) > _MOST_READ_AGAIN:
        say("The training data is too large to read again, so these rows are not checked for any that stand in it.")
        return {}

    def trained(raw: bool) -> Iterator[np.ndarray]:
        def fill(folder: Path) -> None:
            with (folder / _HASHES).open("wb") as file:
                for chunk in noting_identities(train.dataset, train.chunks(), folder):
                    if not raw:
                        rows = Rows.of([task.encode(chunk, labels=True)])
                        file.writelines(part.tobytes() for part in encoded_hashes(rows))
                    advance(len(chunk))

        with row_progress("Comparing with train", None) as advance, muted():
            folder = train.cached(fill, ["inputs", None if raw else [key, code_stamp(task)]])
        return raw_hashes(folder) if raw else raw_hashes(folder, _HASHES)

    return {split.name: _overlap(split, scored[split.name], trained, True) for split in filter(_may_overlap, splits)}


def _may_overlap(split: Split) -> bool:
    """Where zoo keeps copies on one side, rows agree across its hold-out only by chance, as new rows will."""
    return not (split.part == "held out" and split.dataset.group_repeats)


def _size(path: Path) -> int:
    inside = (Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names)
    return sum(file.stat().st_size for file in (path, *inside) if file.is_file())


def _overlap(split: Split, rows: Rows, trained: Trained, may_be_raw: bool) -> np.ndarray:
    raw = may_be_raw and has_identities(rows)
    hashes = np.concatenate(list(raw_hashes(rows.folder) if raw else encoded_hashes(rows)))
    distinct, inputs = np.unique(hashes, return_inverse=True)
    found = np.zeros(len(distinct), bool)
    for part in trained(raw):
        places = np.minimum(np.searchsorted(distinct, part), len(distinct) - 1)
        found[places[distinct[places] == part]] = True
    shared = found[inputs]
    if shared.any():
        warn(
            f"{shared.sum():,} of the {len(shared):,} {split.name} rows also stand in train, which flatters the score."
        )
    # Where an example is not one row, there is no telling which rows to leave out.
    return shared if len(shared) == len(rows) else np.zeros(len(rows), bool)
