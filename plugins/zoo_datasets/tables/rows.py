"""A row of a table, and the values that its cells hold."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from zoo_core import UserError, binary_tables, column_name
from zoo_datasets.tables.numerals import Notation, holds_no_amount, is_number

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = re.compile(rf"{_QUOTED}|-?\d+")
_FLAT_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED}|-?\d+(?!\d))[,\s]*)*\]")


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a table. Its methods raise errors that name the line."""

    where: str
    """The file and the line, for errors."""
    cells: dict[str, Any]
    """The values by lower-case name. The columns of a file with no header are called 1, 2 and so on."""
    notation: Notation = field(default=Notation(), compare=False, repr=False)
    spellings: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """Each column's name as the file has it."""

    @classmethod
    def of(cls, where: str, cells: Mapping[Any, Any]) -> "Row":
        """Makes a row from cells under their names as the file has them."""
        names, spellings = _names(tuple(cells))
        if len(spellings) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise UserError(f"{where}: two columns are called '{twice}'. Rename one.")
        return cls(where, dict(zip(names, cells.values(), strict=True)), spellings=spellings)

    def text(self, column: str) -> str:
        """A cell without the white space around it. It is empty if the value is missing."""
        if column not in self.cells:
            raise UserError(f"{self.where} has no column '{column}'. It has: {', '.join(self.cells)}.")
        value = scalar(self.cells[column])
        return "" if value is None else str(value).strip()

    def is_number(self, column: str) -> bool:
        """Whether the cell is meant as a number, or is missing."""
        return holds_no_amount(self.text(column)) or is_number(self.text(column))

    def number(self, column: str) -> float:
        """The amount in a cell, or NaN if it is missing."""
        self.text(column)  # refuses a column that the row lacks
        return self.amount(column, scalar(self.cells[column]))

    def amount(self, column: str, cell: Any) -> float:
        """Reads a value, such as a label that was renamed, as the amounts of a column are read."""
        try:
            return self.notation.number(column, cell)
        except ValueError as error:
            raise UserError(f"{self.where}: {error}") from None


@lru_cache(maxsize=64)
def _names(given: tuple[Any, ...]) -> tuple[list[str], dict[str, str]]:
    names = list(map(column_name, given))
    return names, dict(zip(names, map(str, given), strict=True))


def scalar(value: Any) -> Any:
    """Unwraps an array of one number, which is how a record stores it."""
    return value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def as_list(cell: Any) -> list[Any] | None:
    """The list in a cell, also where a CSV file spells it as JSON, Python or NumPy would. Otherwise None."""
    cell = cell.value if isinstance(cell, binary_tables.Typed) else cell
    if isinstance(cell, list | tuple):
        return list(cell)
    if not (isinstance(cell, str) and (text := cell.strip()).startswith("[") and text.endswith("]")):
        return None
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
        with suppress(ValueError):
            return json.loads(text)
        if _FLAT_LIST.fullmatch(text):  # item by item, since Python would join NumPy's ['a' 'b'] into one
            return [ast.literal_eval(item) for item in _ITEM.findall(text)]
        return found if isinstance(found := ast.literal_eval(text), list) else None
    return None


def as_object(cell: Any) -> dict[Any, Any] | None:
    """The object in a cell, also where a CSV file spells it as JSON or Python would. Otherwise None."""
    cell = as_json(cell)
    if isinstance(cell, str) and re.match(r"""\s*\{\s*['"]""", cell):
        plain = re.sub(r"array\((\[.*?\]),\s*dtype=\w+\)|array\((\[[\d, -]*\])\)", r"\1\2", cell, flags=re.DOTALL)
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return found if isinstance(found := parse(plain), dict) else None
    return cell if isinstance(cell, dict) else None


def as_json(cell: Any) -> Any:
    """A cell as a prediction repeats it. A date stays `Typed`, which is a text to JSON."""
    if isinstance(cell, binary_tables.Typed):
        return cell.value if isinstance(cell.value, int | float | list | dict) else cell
    if isinstance(cell, np.ndarray | np.generic):
        return scalar(cell) if cell.size == 1 else cell.tolist()
    if isinstance(cell, dict):
        return {name: as_json(each) for name, each in cell.items()}
    return None if isinstance(cell, bytes) else cell


def spellings_of(rows: Sequence[Row]) -> dict[str, str]:
    """The lower-case name of each column that any of the rows has, with its name in the file."""
    return {name: row.spellings.get(name, name) for row in rows for name in row.cells}


def by_column(rows: Sequence[Any]) -> dict[str, Sequence[Any]]:
    """The cells of some rows, under the file's names for their columns. It is empty unless every item is a Row."""
    if not all(isinstance(row, Row) for row in rows):
        return {}
    return {spelled: [as_json(row.cells.get(name)) for row in rows] for name, spelled in spellings_of(rows).items()}
