"""Examples -> rows on disk."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from zoo_core.console import say
from zoo_core.data.caching import code_stamp
from zoo_core.data.rows import Rows, write_rows
from zoo_core.data.splits import Split
from zoo_core.errors import UserError
from zoo_core.folders import sha256
from zoo_core.options import values_of
from zoo_core.recipe import Setup
from zoo_core.task import Task


def encode(task: Task, chunks: Iterable[Any], scratch: Path, *, labels: bool) -> Rows:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    write_rows(folder, (task.encode(chunk, labels=labels) for chunk in chunks))
    return Rows(folder)


def encode_split(task: Task, split: Split, scratch: Path) -> Rows:
    return _announced(task, split, encode(task, split.chunks("Encoding"), scratch, labels=split.labels))


def encode_once(task: Task, split: Split, setup: Setup) -> Rows:
    """For the splits of a training run, which come again with each resume and each further run on that data."""

    def fill(folder: Path) -> None:
        write_rows(folder, (task.encode(chunk, labels=True) for chunk in split.chunks("Encoding")))

    assets = {path.name: sha256(path) for path in setup.assets.iterdir() if path.is_file()}
    model = setup.config.model
    folder = setup.cached(split, fill, "rows", assets, values_of(model), code_stamp(task, model))
    return _announced(task, split, Rows(folder))


def _announced(task: Task, split: Split, rows: Rows) -> Rows:
    if not len(rows):
        remedy = "Give more rows, or use --no-eval." if split.part == "held out" else "Check the file."
        raise UserError(f"There are no examples in {split.origin}. {remedy}")
    say(" ".join([f"{split.name}: {len(rows):,} rows from {split.origin}.", *task.describe(rows)]))
    return rows
