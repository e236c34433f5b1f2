"""Many rows at once, as arrays, since an object for each of 45 million rows would be too slow."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zoo_core import UserError
from zoo_datasets.tables.grids import place_in
from zoo_datasets.tables.numerals import how_to_write, parse_number


@dataclass(frozen=True)
class Cells:
    """The rows of a block as the file has them."""

    path: Path | None
    spellings: Mapping[str, str]
    """Each column's lower-case name, and its name in the file."""
    values: np.ndarray
    """The texts of the cells, as (rows, columns)."""
    places: np.ndarray
    """Each row's line, or its whole place."""

    def column(self, name: str) -> np.ndarray:
        return self.values[:, list(self.spellings).index(name)]

    def where(self, row: int) -> str:
        return place_in(self.path, self.places[row])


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

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator["BlockRow"]:
        return (BlockRow(self, row) for row in range(len(self)))

    def __getitem__(self, mask: np.ndarray) -> "Block":
        labels = None if self.labels is None else self.labels[mask]
        source = self.source and replace(self.source, values=self.source.values[mask], places=self.source.places[mask])
        return replace(self, numbers=self.numbers[mask], categories=self.categories[mask], labels=labels, source=source)

    @property
    def is_encoded(self) -> bool:
        """Whether it comes from records that already hold ids and values."""
        return self.categories.dtype != object

    def place_of(self, row: int) -> str:
        """The file and the line of a row, for errors."""
        return self.source.where(row) if self.source else self.where


class BlockRow(NamedTuple):
    """One example of a block."""

    block: Block
    row: int

    @property
    def where(self) -> str:
        """The file and the line."""
        return self.block.place_of(self.row)


def parse_numbers(cells: np.ndarray, name: str, source: Cells, *, decimal_comma: bool, remedy: str) -> np.ndarray:
    """The numbers in a column. Each distinct spelling is parsed once."""
    known = {cell: parse_number(cell, decimal_comma=decimal_comma) for cell in set(cells)}
    if None in known.values():
        row = next(row for row, cell in enumerate(cells) if known[cell] is None)
        raise UserError(
            f"{source.where(row)}: '{name}' is '{cells[row]}', which is not a plain, finite number. "
            f"{how_to_write(cells[row])} {remedy}"
        )
    return np.fromiter(map(known.__getitem__, cells), np.float64, len(cells))
