"""Any file of rows with named columns: JSON lines, a JSON array, CSV, TSV, TFRecord or MindRecord."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from zoo_core import Dataset, UserError, text_files
from zoo_datasets import records
from zoo_datasets.delimited import guess_delimiter, read_cells
from zoo_datasets.numerals import is_missing, is_number, parse_number

_SAMPLE = 200
_TAB_SPELLINGS = ("tab", "\\t")
BINARY_TABLES = r"\.xlsx|\.parquet"
LABEL_NAMES = ("label", "labels", "target", "class", "click", "y")
Cells = tuple[int, list[str]]
"""The line on which a row begins, and its fields."""


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a table. Its methods raise errors that name the line."""

    where: str
    """The file and the line, for errors."""
    cells: dict[str, Any]
    """By lower-case name. The columns of a file with no header are called 1, 2 and so on."""
    decimal_comma: bool = False

    def text(self, column: str) -> str:
        if column not in self.cells:
            raise UserError(f"{self.where} has no column '{column}'. It has: {', '.join(self.cells)}.")
        value = scalar(self.cells[column])
        return "" if value is None else str(value).strip()

    def is_number(self, column: str) -> bool:
        """Whether the cell is meant as a number, or is missing."""
        return is_missing(self.text(column)) or is_number(self.text(column))

    def number(self, column: str) -> float:
        """NaN if it is missing."""
        number = parse_number(self.text(column), decimal_comma=self.decimal_comma)
        if number is None:
            raise UserError(
                f"{self.where}: the column {column} has '{self.text(column)}', which is not a plain number. "
                "Write it like -1234.5."
            )
        return number


@dataclass(frozen=True)
class Dialect:
    """What is known about a delimited file. Whatever is left unset is recognised from the file."""

    delimiter: str = ""
    header: bool | None = None
    quotes: bool | None = None
    names: Collection[str] = ()
    """Column names that mark a row as the header."""
    schema: str = ""
    """The schema file of TFRecords."""


@dataclass(frozen=True)
class Delimited:
    names: Sequence[str]
    rows: Iterator[Cells]
    decimal_comma: bool


class TableData(Dataset):
    """A data set that reads tables."""

    suffixes: ClassVar[Sequence[str]] = (r"\.csv", r"\.(tsv|txt)", r"\.jsonl?", BINARY_TABLES)

    delimiter: str = ""
    """Between the fields of a table; `tab` for a tab. Unset, it is recognised."""
    header: bool | None = None
    """Whether a table's first row names its columns. Unset, it is recognised."""
    quotes: bool | None = None
    """Whether a double quote encloses a field. Unset, it does in CSV, and in TSV only on clear signs."""

    def __post_init__(self) -> None:
        if len(self.delimiter) > 1 and self.delimiter not in _TAB_SPELLINGS:
            raise ValueError(f"the delimiter is one character or `tab`, not '{self.delimiter}'.")

    def rows_of(self, files: Sequence[Path], names: Collection[str] = LABEL_NAMES) -> Iterator[Row]:
        """The rows of some tables. `names` holds column names, in lower case, that mark a row as the header."""
        return read_rows(files, self.dialect(names))

    def dialect(self, names: Collection[str], schema: str = "") -> Dialect:
        delimiter = "\t" if self.delimiter in _TAB_SPELLINGS else self.delimiter
        return Dialect(delimiter, self.header, self.quotes, names, schema)


def column_name(name: object) -> str:
    return " ".join(str(name).lower().split())


def scalar(value: Any) -> Any:
    """A record stores one number as an array of one."""
    return value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value


def is_json(path: Path) -> bool:
    return ".json" in path.name.lower() or bool(re.match(r'\s*\[?\s*\{\s*"', text_files.first_line(path)))


def read_rows(files: Sequence[Path], dialect: Dialect) -> Iterator[Row]:
    if records.is_record_file(files[0]):
        for where, record in records.read_records(files, dialect.schema):
            yield Row(where, {column_name(name): value for name, value in record.items()})
        return
    for path in files:
        yield from _json_rows(path) if is_json(path) else _delimited_rows(path, dialect)


def _json_rows(path: Path) -> Iterator[Row]:
    lines = ((number, line) for number, line in enumerate(text_files.read_lines(path), 1) if line.strip())
    first = list(islice(lines, 1))
    objects: Iterator[tuple[str, Any]]
    if first and first[0][1].lstrip().startswith("["):
        objects = ((f"{path}, item {number}", item) for number, item in enumerate(text_files.read_json(path), 1))
    else:
        objects = ((f"{path}, line {n}", text_files.parse_json(line, path, n)) for n, line in chain(first, lines))
    for where, item in objects:
        if not isinstance(item, dict):
            raise UserError(f'{where}: expected an object, such as {{"text": "...", "label": "..."}}. Mend that row.')
        yield Row(where, {column_name(name): value for name, value in item.items()})


def _delimited_rows(path: Path, dialect: Dialect) -> Iterator[Row]:
    table = open_delimited(path, dialect)
    for line, cells in table.rows:
        yield Row(f"{path}, line {line}", dict(zip(table.names, cells, strict=True)), table.decimal_comma)


def open_delimited(path: Path, dialect: Dialect) -> Delimited:
    delimiter = dialect.delimiter or guess_delimiter(path)
    rows = read_cells(path, delimiter, dialect.quotes)
    top = list(islice(rows, _SAMPLE))
    top = top[_title_rows([cells for _, cells in top], dialect.names) :]
    if not top:
        return Delimited((), iter(()), False)
    has_header = _has_header([cells for _, cells in top], dialect.names) if dialect.header is None else dialect.header
    first_line, first = top.pop(0) if has_header else top[0]
    names = [column_name(cell if has_header else "") or str(number) for number, cell in enumerate(first, 1)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{path}, line {first_line}: two columns are called '{repeated[0]}'. Rename one.")

    has_commas = any("," in cell and is_number(cell) for _, cells in top for cell in cells)
    # A separator at the end of each line makes no column.
    while (
        has_header
        and len(names) > 1
        and not any("".join(cells[len(names) - 1 :]).strip() for cells in [first, *(own for _, own in top)])
    ):
        names.pop()

    def of_one_width() -> Iterator[Cells]:
        width = len(names)
        for line, cells in chain(top, rows):
            if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
                raise UserError(
                    f"{path}, line {line}: {len(cells)} fields, but line {first_line} has {width}. Mend the row (put "
                    f"a field that holds {delimiter!r} in double quotes), or name the separator with --set "
                    "data.delimiter=X."
                )
            yield line, cells if len(cells) == width else cells[:width]

    return Delimited(names, of_one_width(), decimal_comma=delimiter == ";" and has_commas)


def _title_rows(top: Sequence[Sequence[str]], names: Collection[str]) -> int:
    """How many rows of one cell stand above a header that is recognised by its names."""
    for number, cells in enumerate(top[:10]):
        if sum(bool(cell.strip()) for cell in cells) > 1:
            return number if _has_known_name(cells, names, top[number + 1 :]) else 0
    return 0


def _has_known_name(cells: Sequence[str], names: Collection[str], below: Sequence[Sequence[str]]) -> bool:
    """A known name marks a header, unless its column goes on to use it as a value."""
    return any(column_name(cell) in names and not _recurs(cell, column, below) for column, cell in enumerate(cells))


def _recurs(cell: str, column: int, below: Sequence[Sequence[str]]) -> bool:
    return any(cells[column : column + 1] == [cell] for cells in below)


def _has_header(top: Sequence[Sequence[str]], names: Collection[str]) -> bool:
    first, below = top[0], top[1:]
    numbered = len(first) > 1 and list(first) == [str(number) for number in range(len(first))]  # as pandas writes it
    if numbered or _has_known_name(first, names, below) or sum(column_name(cell) in names for cell in first) > 1:
        return True
    looks_like_data = any(
        is_number(cell) or len(cell) > 40 or _recurs(cell, column, below) for column, cell in enumerate(first)
    )
    return len(first) > 1 and not looks_like_data
