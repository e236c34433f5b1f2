"""Examples -> encoded rows."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.api.task import Task
from zoo_core.base.console import WARNING, say
from zoo_core.base.errors import UserError, offering_options_of
from zoo_core.data.identities import noting_identities
from zoo_core.data.rows import Rows, write_rows
from zoo_core.data.splits import Split


def encode(task: Task, chunks: Iterable[Any], scratch: Path | None, *, labels: bool) -> Rows:
    """Encodes chunks of examples into rows, which stay in memory if there is no `scratch` folder."""
    if scratch is None:
        return Rows.of(task.encode(chunk, labels=labels) for chunk in chunks)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    write_rows(folder, (task.encode(chunk, labels=labels) for chunk in chunks))
    return Rows(folder)


def write_split(task: Task, split: Split, folder: Path) -> None:
    """Writes a split's encoded rows. Labelled ones get the identities by which repeats of training rows are found."""
    chunks = split.chunks("Encoding")
    if split.labels:
        chunks = noting_identities(split.dataset, chunks, folder)
    write_rows(folder, (task.encode(chunk, labels=split.labels) for chunk in chunks))


def encode_split(task: Task, split: Split, scratch: Path) -> Rows:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with offering_options_of(split.dataset):
        write_split(task, split, folder)
        return announced(task, split, Rows(folder))


def announced(task: Task, split: Split, rows: Rows) -> Rows:
    if not len(rows):
        remedy = "Give more rows, or use --no-eval." if split.part == "held out" else "Check the file."
        raise UserError(f"There are no examples in {split.origin}. {remedy}")
    notes = task.describe(rows)
    warnings = [note for note in notes if note.startswith(WARNING)]
    say(" ".join([f"{split.name}: {len(rows):,} rows from {split.origin}.", *(n for n in notes if n not in warnings)]))
    for warning in warnings:
        say(f"{warning} (This is about {split.origin}.)")
    return rows


def first_examples(split: Split, count: int) -> Any:
    """Returns the first examples of a split as one chunk."""
    chunk = next(split.chunks())
    return chunk[:count] if isinstance(chunk, list) else chunk[np.arange(len(chunk)) < count]
