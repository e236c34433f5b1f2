"""Many rows at once, as arrays, since an object for each of 45 million rows would be too slow."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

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
