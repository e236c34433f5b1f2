"""Examples -> rows on disk. Training rows are kept in the cache, under a key of all that shapes them."""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from zoo_core.console import say, stderr
from zoo_core.data.rows import Columns, Rows, write_rows
from zoo_core.data.splits import Split
from zoo_core.errors import UserError
from zoo_core.folders import cached_folder, digest, sha256
from zoo_core.options import values_of
from zoo_core.recipe import Setup
from zoo_core.task import Task

_CHUNK = 2048


def encode(task: Task, examples: Iterable[Any], scratch: Path, *, labels: bool) -> Rows:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    write_rows(folder, _chunks(task, examples, labels))
    return Rows(folder)


def encode_split(task: Task, split: Split, scratch: Path) -> Rows:
    return _announced(task, split, encode(task, split, scratch, labels=split.labels))


def encode_training_split(task: Task, split: Split, setup: Setup) -> Rows:
    config = setup.config
    data_options = {
        name: value for name, value in values_of(config.data).items() if name not in ("path", "train", "dev")
    }
    assets = {path.name: sha256(path) for path in setup.assets.iterdir() if path.is_file()}
    code = _code_stamp(config.recipe, config.data, task)
    key = digest(split.fingerprint, data_options, values_of(config.recipe), values_of(config.model), assets, code)
    folder = cached_folder("encoded", key, lambda folder: write_rows(folder, _chunks(task, split, True)))
    return _announced(task, split, Rows(folder))


def _chunks(task: Task, examples: Iterable[Any], labels: bool) -> Iterator[Columns]:
    remaining, count = iter(examples), 0
    with stderr().status("Encoding") as status:
        while chunk := list(islice(remaining, _CHUNK)):
            yield task.encode(chunk, labels=labels)
            count += len(chunk)
            status.update(f"Encoding: {count:,} examples")


def _announced(task: Task, split: Split, rows: Rows) -> Rows:
    if not len(rows):
        remedy = "Give more rows, or use --no-eval." if split.part == "held out" else "Check the file."
        raise UserError(f"There are no examples in {split.origin}. {remedy}")
    say(" ".join([f"{split.name}: {len(rows):,} rows from {split.origin}.", *task.describe(rows)]))
    return rows


def _code_stamp(*parts: object) -> list[Any]:
    """Changes when a package behind one of the parts is edited or upgraded, so that no stale rows are served."""
    names = sorted({f"{base.__module__}.{base.__qualname__}" for part in parts for base in type(part).__mro__[:-1]})
    stamps: list[Any] = [names]
    for package in sorted({name.partition(".")[0] for name in names}):
        location = getattr(sys.modules.get(package), "__file__", None)
        if location:
            top = Path(location)
            sources = sorted(top.parent.rglob("*.py")) if top.name == "__init__.py" else [top]
            stamps += [sha256(source) for source in sources]
    return stamps
