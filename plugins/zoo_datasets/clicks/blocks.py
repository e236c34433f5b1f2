"""Many rows at once, as arrays, since an object for each of 45 million rows would be too slow."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from zoo_core import UserError
from zoo_datasets.numerals import how_to_write, parse_number

_LABELS: dict[object, int] = {0: 0, "false": 0, 1: 1, "true": 1}
Where = Callable[[int], str]
"""The file and the line of a row of a block."""


@dataclass(frozen=True)
class Block:
    numbers: np.ndarray
    """(rows, numeric columns), NaN where missing. For encoded records, the value of every field."""
    categories: np.ndarray
    """(rows, categorical columns) of text. For encoded records, the id of every field."""
    labels: np.ndarray | None
    where: str = ""
    """The file and the record, for encoded records."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __getitem__(self, mask: np.ndarray) -> "Block":
        labels = None if self.labels is None else self.labels[mask]
        return replace(self, numbers=self.numbers[mask], categories=self.categories[mask], labels=labels)

    @property
    def is_encoded(self) -> bool:
        return self.categories.dtype != object


def parse_label(cell: str) -> int:
    """-1 if it is neither 0 nor 1."""
    return _LABELS.get(cell.strip().lower(), _LABELS.get(parse_number(cell), -1))


def parse_labels(cells: np.ndarray, where: Where) -> np.ndarray:
    known = {cell: parse_label(cell) for cell in set(cells)}
    labels = np.fromiter(map(known.__getitem__, cells), np.int8, len(cells))
    for row in np.flatnonzero(labels < 0)[:1]:
        raise UserError(f"{where(row)}: the label is '{cells[row]}', but it must be 0 or 1. Mend or remove that row.")
    return labels


def parse_numbers(cells: np.ndarray, name: str, where: Where, *, decimal_comma: bool) -> np.ndarray:
    """Each distinct spelling is parsed once."""
    known = {cell: parse_number(cell, decimal_comma=decimal_comma) for cell in set(cells)}
    if None in known.values():
        row = next(row for row, cell in enumerate(cells) if known[cell] is None)
        raise UserError(
            f"{where(row)}: '{name}' is '{cells[row]}', which is not a plain, finite number. "
            f"{how_to_write(cells[row])} If the column holds categories, train with --set data.categorical={name}."
        )
    return np.fromiter(map(known.__getitem__, cells), np.float64, len(cells))
