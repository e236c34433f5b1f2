"""Many rows at once, as arrays, since an object for each of 45 million rows would be too slow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from zoo_datasets.tables.cells import Cells


@dataclass(frozen=True)
class Block:
    """Rows of a table, column by column."""

    numbers: np.ndarray
    """(rows, numeric columns), NaN where missing. For encoded records, the value of every field."""
    categories: np.ndarray
    """(rows, categorical columns) of text. For encoded records, the id of every field."""
    labels: np.ndarray | None
    """0 or 1 for clicks. For any other table, numbers, or classes as the data spells them."""
    where: str = ""
    """The file and the record, for encoded records."""
    source: Cells | None = field(default=None, compare=False, repr=False)
    texts: np.ndarray | None = None
    """(rows, columns of dates and then of free text), as they are spelled, if the table has such columns."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator["BlockRow"]:
        return (BlockRow(self, row) for row in range(len(self)))

    def __getitem__(self, mask: np.ndarray) -> "Block":
        labels = None if self.labels is None else self.labels[mask]
        source = None if self.source is None else self.source[mask]
        texts = None if self.texts is None else self.texts[mask]
        numbers, categories = self.numbers[mask], self.categories[mask]
        return replace(self, numbers=numbers, categories=categories, labels=labels, source=source, texts=texts)

    def varied(self, row: int, columns: Sequence[str], changes: Sequence[tuple[str, Any]]) -> "Block":
        """A copy of one row for each change, which gives a column another value. `columns` names them in order."""
        one, count = self[np.arange(len(self)) == row], len(changes)
        assert one.source is not None
        arrays = {name: getattr(one, name) for name in ("numbers", "categories", "texts")}
        arrays = {name: np.repeat(array, count, axis=0) for name, array in arrays.items() if array is not None}
        views = dict(zip(columns, (column for array in arrays.values() for column in array.T), strict=True))
        cells = {name: one.source.values(name) * count for name in columns}
        for place, (name, value) in enumerate(changes):
            views[name][place] = cells[name][place] = value
        source = replace(one.source, columns=cells, places=np.repeat(one.source.places, count), chosen=None)
        return replace(one, labels=None, source=source, **arrays)

    @property
    def is_encoded(self) -> bool:
        """Whether it comes from records that already hold ids and values."""
        return self.categories.dtype != object

    def place_of(self, row: int) -> str:
        """The file and the line of a row, for errors."""
        return self.source.where(row) if self.source is not None else self.where


class BlockRow(NamedTuple):
    """One example of a block."""

    block: Block
    row: int

    @property
    def where(self) -> str:
        """The file and the line."""
        return self.block.place_of(self.row)
