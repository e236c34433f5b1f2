"""What the export of an annotation tool holds besides finished examples."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from zoo_core import UserError, say
from zoo_datasets.tables.columns import Columns
from zoo_datasets.tables.rows import Row
from zoo_datasets.text.examples import TextExample

_VERDICTS = {"accept", "reject", "ignore"}
_SHORTEST_GAP, _BY_CHANCE = 10, 1e-6
BOOKKEEPING = ("annotator", "annotation_id", "lead_time", "created_at", "updated_at", "agreement")
"""What Label Studio adds to each row."""


def is_label_studios(columns: Columns) -> bool:
    """Whether a table is its CSV export, which has a row for each annotation and sorts its columns by name."""
    return all(name in columns for name in ("id", "annotator", "annotation_id", "lead_time"))


def agreed(rows: Iterable[Row], label: str) -> Iterator[Row]:
    """One row for each of Label Studio's tasks."""
    for task, same in groupby(rows, key=lambda row: row.text("id") or row.where):
        first, *others = same
        if any(other.cells.get(label) != first.cells.get(label) for other in others):
            raise differing(first.where, task, len(others) + 1)
        yield first


def differing(where: str, task: object, count: int) -> UserError:
    return UserError(f"{where}: its {count} annotations differ (task {task}). Keep one of them, and export again.")


def accepted(rows: Iterable[Row], columns: Columns) -> Iterator[Row]:
    """Leaves out the rows that Prodigy marks as wrong or as passed over."""
    is_prodigy, count = columns["answer"].distinct <= _VERDICTS, 0
    for row in rows:
        if is_prodigy and str(row.cells.get("answer")) in _VERDICTS - {"accept"}:
            count += 1
        else:
            yield row
    if count:
        say(
            f"{columns.file}: left out {count:,} rows whose answer is 'reject' or 'ignore', as Prodigy marks wrong "
            "annotations. --set data.annotations=all keeps them.",
            once=True,
        )


def annotated(examples: Iterable[TextExample], path: Path, *, skip: bool) -> Iterator[TextExample]:
    """An export spells a text that nobody has read like one with nothing to mark. Only a long run gives such away."""
    count = empty = run = longest = 0
    last = ""
    for example in examples:
        count, empty, run = count + 1, empty + (not example.label), 0 if example.label else run + 1
        if run > longest:
            longest, last = run, example.where
        if example.label or not skip:
            yield example
    usual_share = (empty - longest + 1) / (count - longest + 2)
    is_gap = max(_SHORTEST_GAP, count / 20) <= longest < count and count * math.pow(usual_share, longest) < _BY_CHANCE
    if skip and empty:
        say(f"{path.name}: left out {empty:,} texts in which nothing is marked.", once=True)
    elif is_gap:
        raise UserError(
            f"{last}: nothing is marked in the {longest:,} texts up to here, so perhaps nobody has annotated them. "
            "Add --set data.unannotated=skip to leave out all texts with no mark, or data.unannotated=keep if they "
            "have nothing to mark."
        )
