"""Any file of rows with named columns: JSON lines, a JSON array, CSV, TSV, TFRecord or MindRecord."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from zoo_core import Dataset, UserError, say, text_files
from zoo_datasets import records
from zoo_datasets.delimited import Cells, guess_delimiter, read_cells
from zoo_datasets.headers import column_name, filled, guessed_header, named_header
from zoo_datasets.numerals import (
    how_to_write,
    is_missing,
    is_number,
    may_have_decimal_commas,
    parse_number,
    without_thousands,
)
from zoo_datasets.roles import LABEL_NAMES
from zoo_datasets.stray_rows import Policy, Strays

_SAMPLE = 200
_TAB_SPELLINGS = ("tab", "\\t")
BINARY_TABLES = r"\.xlsx|\.parquet"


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
                f"{how_to_write(self.text(column))}"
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
    decimal: str = ""
    stray_rows: Policy = "refuse"
    guesses_header: bool = True
    """Whether a first row without a known name is a header if it does not look like data."""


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
    decimal: Literal["", "point", "comma"] = ""
    """The decimal mark of a table. Unset, a number such as 1,250 is an error unless the file shows what it means."""
    stray_rows: Policy = "refuse"
    """What to do with a row that looks like a total, a row of units or a further header."""

    def __post_init__(self) -> None:
        if len(self.delimiter) > 1 and self.delimiter not in _TAB_SPELLINGS:
            raise ValueError(f"the delimiter is one character or `tab`, not '{self.delimiter}'.")

    def rows_of(self, files: Sequence[Path], names: Collection[str] = LABEL_NAMES) -> Iterator[Row]:
        """The rows of some tables. `names` holds column names, in lower case, that mark a row as the header."""
        return read_rows(files, self.dialect(names))

    def dialect(self, names: Collection[str], schema: str = "") -> Dialect:
        delimiter = "\t" if self.delimiter in _TAB_SPELLINGS else self.delimiter
        return Dialect(delimiter, self.header, self.quotes, names, schema, self.decimal, self.stray_rows)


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
    read, strays = partial(read_cells, path, delimiter, dialect.quotes), Strays(path, dialect.stray_rows)
    rest = read()
    top = list(islice(rest, _SAMPLE))
    if not top:
        return Delimited((), iter(()), False)
    header, top = _split_off_header(top, dialect, strays)
    first_line, first = header or top[0]
    names = [column_name(cell if header else "") or str(number) for number, cell in enumerate(first, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{path}, line {first_line}: two columns are called '{repeated[0]}'. Rename one.")
    if header:  # a separator at the end of each line makes no column
        grid = [first, *(cells for _, cells in top)]
        del names[max(column for cells in grid for column, cell in enumerate(cells, 1) if cell.strip()) :]

    def of_one_width() -> Iterator[Cells]:
        width = len(names)
        examples = strays.between(chain(top, rest), first if header else (), top)
        for line, cells in strays.above_totals(examples, top, read):
            if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
                raise UserError(
                    f"{path}, line {line}: {len(cells)} fields, but line {first_line} has {width}. Mend the row (put "
                    f"a field that holds {delimiter!r} in double quotes), or name the separator with --set "
                    "data.delimiter=X."
                )
            if dialect.decimal:
                cells = [without_thousands(cell, "." if dialect.decimal == "comma" else ",") for cell in cells]
            yield line, cells if len(cells) == width else cells[:width]

    guess = may_have_decimal_commas(
        zip_longest(*(cells for _, cells in top), fillvalue=""), semicolons=delimiter == ";"
    )
    return Delimited(names, of_one_width(), decimal_comma=dialect.decimal == "comma" if dialect.decimal else guess)


def _split_off_header(top: list[Cells], dialect: Dialect, strays: Strays) -> tuple[Cells | None, list[Cells]]:
    """The header, if there is one, and the rows of `top` from the first example on."""
    grid = [cells for _, cells in top]
    place = None if dialect.header is False else named_header(grid, dialect.names)
    if place and any(filled(cells) >= filled(grid[place]) for cells in grid[:place]):
        kind = f"a heading above the header on line {top[place][0]}"
        place = place if all(strays.drops(row, kind) for row in top[:place]) else None
    if place is None and dialect.header is not False and dialect.guesses_header:
        place = guessed_header(grid)
    if place is None and dialect.header:
        place = 0
    if place is None:
        return None, strays.below_titles(top)
    if place:
        say(f"{strays.path.name}: line {top[place][0]} is the header, and what stands above it is left out.", once=True)
    return top[place], strays.below_units(top[place + 1 :], dialect.names)
