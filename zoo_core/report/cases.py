"""A run's answers on the rows that it is scored on, beside the truth."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo_core.api.task import Task
from zoo_core.data.seeding import seeded_reading
from zoo_core.data.splits import Split
from zoo_core.inference.model import LoadedRun
from zoo_core.inference.predictor import outputs_for

LEAST_CHANCE = 0.1
"""Where a row has any number of labels, nearly all are unlikely, and would hide how reliable the others are."""


class Source(NamedTuple):
    """A row as the user's file has it."""

    place: str
    cells: Mapping[str, Any]


def reviewed(run: LoadedRun, scratch: Path) -> tuple[list[dict[str, Any]], Split | None]:
    """Each case has its `position` in the split. There are none if the task has no `review`."""
    task = run.task
    if type(task).review is Task.review:
        return [], None
    run.check_code()
    with run.computing():
        split = run.scored_splits(scratch)[0]
        rows = run.scored_rows(split, scratch)
        pairs = enumerate(outputs_for(task, split, rows, run.config.train.eval_batch_size))
        cases = ((row, task.review(rows, row, example, output)) for row, (example, output) in pairs)
        with seeded_reading(run.config.train.seed):  # the examples must come in the order of their rows
            return list(_condensed(case | {"position": row} for row, case in cases if case)), split


def sources(split: Split, seed: int, positions: Collection[int]) -> dict[int, Source]:
    """Reads the few rows that are listed again, since the cells of all rows may not fit in memory."""
    found, wanted, first = {}, set(positions), 0
    folder = os.path.commonpath([file.absolute().parent for file in split.files]) + os.sep if split.files else ""
    numbers = cache(lambda: _rows_in_files(split))  # for a plugin's examples that do not say where they are
    with seeded_reading(seed):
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


def _rows_in_files(split: Split) -> np.ndarray:
    """Counted from 1. Rows that are held out are spread over the training files."""
    whole = split if split.part == "all" else replace(split, name="train", part="all")
    return split.among(np.arange(sum(map(len, whole.chunks())))) + 1


def _condensed(cases: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The first case names all the classes. The others keep only the probabilities that the report looks at."""
    for number, case in enumerate(cases):
        if number and len(every := case.get("probabilities", ())) > 2:
            if isinstance(case["truth"], list):
                kept = [name for name, chance in every.items() if chance >= LEAST_CHANCE or name in case["truth"]]
            else:
                kept = [max(every, key=every.__getitem__), case["truth"]]
            case["probabilities"] = {name: every[name] for name in kept}
        yield case
