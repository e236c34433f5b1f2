"""Which member holds a training row out. Rows that belong together share a fold, as they share a side of a split."""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from zoo_core import column_name, text_files
from zoo_datasets import Block, Table

FOLDS = 8
_PERIODS = 8 * FOLDS
_LARGEST_SHARE = 0.4


@dataclass(frozen=True)
class Folds:
    """But for `rows`, a row's fold follows from its cells. So a run that trains on still holds the same rows out."""

    FILE: ClassVar[str] = "folds.json"

    by: Literal["time", "column", "inputs", "rows"]
    """`time` and `column` go by `data.split_by`: by periods of its dates, or by its cells."""
    period: float = 0.0

    @classmethod
    def learn(cls, table: Table, read: Callable[[], Iterable[Block]], *, has_few_inputs: bool) -> "Folds":
        """The first way that leaves no fold too large. Where few inputs are possible, new rows will repeat them too."""
        for folds in _by_split(table, read):
            counts = sum(np.bincount(folds.of(table, block), minlength=FOLDS) for block in read())
            if np.max(counts) <= _LARGEST_SHARE * np.sum(counts):
                return folds
        return cls("rows" if has_few_inputs else "inputs")

    @classmethod
    def load(cls, folder: Path) -> "Folds":
        return cls(**text_files.read_json(folder / cls.FILE))

    def save(self, folder: Path) -> None:
        (folder / self.FILE).write_text(json.dumps(asdict(self)), encoding="utf-8")

    def of(self, table: Table, block: Block) -> np.ndarray:
        """Each row's fold, from 0."""
        assert block.source is not None
        if self.by == "time":
            folds = np.nan_to_num(_times(table, block)) // self.period % FOLDS
        elif self.by == "rows":
            lines = _lines(block.source.places)  # so that it does not matter which other rows are in the block
            folds = (lines + _spread(lines // np.uint64(FOLDS))) % np.uint64(FOLDS)
        else:
            cells = block.source.texts(column_name(table.split_by)) if self.by == "column" else table.identities(block)
            hashes = np.array([zlib.crc32(cell.strip().encode(errors="replace")) for cell in cells or ()], np.uint64)
            folds = _spread(hashes) % np.uint64(FOLDS)  # a CRC is linear
        return folds.astype(np.uint8)


def _spread(numbers: np.ndarray) -> np.ndarray:
    return numbers * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)


def _lines(places: np.ndarray) -> np.ndarray:
    """A place is a number, or a text whose last number counts the rows."""
    if places.dtype == object:
        places = np.array([int(re.findall(r"\d+", f"0 {place}")[-1]) for place in places])
    return places.astype(np.uint64)


def _by_split(table: Table, read: Callable[[], Iterable[Block]]) -> Iterator[Folds]:
    if table.split == "time" and column_name(table.split_by) in table.dates:
        each = (_times(table, block) for block in read())
        ends = np.array([(np.fmin.reduce(times), np.fmax.reduce(times)) for times in each])
        if (span := np.fmax.reduce(ends[:, 1]) - np.fmin.reduce(ends[:, 0])) > 0:
            yield Folds("time", float(span) / _PERIODS)
    if table.split_by:
        yield Folds("column")


def _times(table: Table, block: Block) -> np.ndarray:
    return table.moments_in(block)[:, table.dates.index(column_name(table.split_by)), 0]
