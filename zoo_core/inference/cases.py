"""A task's answers on labelled rows, beside the truth, and where those rows stand in the user's files."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from zoo_core.api.task import Task
from zoo_core.data.rows import Rows
from zoo_core.data.seeding import seeded_reading
from zoo_core.data.splits import Split, row_numbers
from zoo_core.inference.scoring import Watch

Case = dict[str, Any]
"""What `Task.review` gives, with the row's `position` in its split."""


class Source(NamedTuple):
    """A row as the user's file has it."""

    place: str
    cells: Mapping[str, Any]


def reviews(task: Task) -> bool:
    return type(task).review is not Task.review


def reviewer(task: Task, examples: Iterable[Any], rows: Rows, on_case: Callable[[Case], object]) -> Watch | None:
    """What turns a scorer's outputs into cases. Score under `seeded_reading`, so that examples and rows agree."""
    remaining = iter(examples)

    def watch(row: int, output: Any) -> None:
        if case := task.review(rows, row, next(remaining), output):
            on_case(case | {"position": row})

    return watch if reviews(task) else None


def sources(split: Split, positions: Collection[int]) -> dict[int, Source]:
    """Reads the rows that are listed again, since the cells of all rows may not fit in memory."""
    found, wanted, first = {}, set(positions), 0
    folder = os.path.commonpath([file.absolute().parent for file in split.files]) + os.sep if split.files else ""
    numbers = cache(lambda: row_numbers(split))  # for a plugin's examples that do not say where they are
    with seeded_reading(split.seed):
        for chunk in split.chunks():
            if here := {at: example for at, example in enumerate(chunk) if first + at in wanted}:
                columns = dict(split.dataset.columns_of(chunk))
                for at, example in here.items():
                    place = (
                        where.removeprefix(folder) if isinstance(where := getattr(example, "where", ""), str) else ""
                    )
                    cells = {name: column[at] for name, column in columns.items()}
                    found[first + at] = Source(place or f"row {numbers()[first + at]}", cells)
            if len(found) == len(wanted):
                break
            first += len(chunk)
    return found
