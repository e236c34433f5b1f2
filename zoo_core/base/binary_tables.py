"""The rows of workbooks and Parquet files, with the types that their cells have there."""

import datetime
import html
import json
import math
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, repeat
from pathlib import Path
from typing import Any

from zoo_core.base.archives import check_zip
from zoo_core.base.console import say
from zoo_core.base.errors import UserError, a_few

__all__ = ["Sheet", "Typed", "as_cell", "parquet_columns", "parquet_rows", "parquet_schema", "sheet_rows"]

_ROWS_AT_ONCE, _CELLS_AT_ONCE, _TOP, _LINES_OF_NOTES = 20_000, 2_000_000, 200, 20
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_FORMULA = re.compile(
    rb"""c\s+r=["'](?P<cell>(?P<column>[A-Z]+)\d+)(?P<about>[^<>]*)>\s*<(\w+:)?f\b[^<>]*?(/>|>(?P<text>[^<]*)<[^<>]*>)"""
    rb"\s*(<(\w+:)?v\b[^<>]*>(?P<value>[^<]*))?"
)
_Rows = Iterator[tuple[int, list[str]]]


class Typed(str):
    """A cell that is not text, such as a number or a date. It reads as its usual spelling, and keeps its `value`."""

    value: Any

    def __new__(cls, value: Any) -> "Typed":
        is_moment = isinstance(value, datetime.datetime)
        cell = super().__new__(cls, value.isoformat().removesuffix("T00:00:00") if is_moment else value)
        cell.value = value
        return cell


def as_cell(value: Any) -> str:
    """A value as the cell of a table: a text as it is, None as an empty text, and anything else as `Typed`."""
    if value is None:
        return ""
    return value if isinstance(value, str) else Typed(value)


@dataclass(frozen=True)
class Sheet:
    """Which sheet of a workbook to read, and how."""

    name: str = ""
    """Its name, or its number from 1 among the visible sheets that have values. Unset, it is the only table."""
    fills_merged: bool = True
    """Whether a merged cell's value stands in all of its range."""
    checks_formulas: bool = True
    """Whether a formula whose result the file does not hold is an error."""


def sheet_rows(path: Path, sheet: Sheet | None = None, names: Collection[str] = ()) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each row that has a value, in one sheet of a workbook. All are equally wide.

    `names` are columns, in lower case, that tell the table from sheets of notes. Several tables are an error.
    """
    import openpyxl

    sheet = sheet or Sheet()
    with _reading(path):
        check_zip(path)
        with warnings.catch_warnings(action="ignore"):  # about styles
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        try:
            stated = {each.title: each.max_column for each in book.worksheets}
            for each in book.worksheets:
                each.reset_dimensions()  # some programs state a wrong size, and rows beyond it would be lost
            if title := _title(path, book, sheet.name, names):
                if sheet.checks_formulas:
                    _check_formulas(path, book[title])
                width = _width(book[title], stated[title])
                rows = (
                    (number, [*map(as_cell, row), *repeat("", width - len(row))])
                    for number, row in _filled_rows(book[title])
                )
                yield from _with_merged(rows, book[title]) if sheet.fills_merged else rows
        finally:
            book.close()


def _title(path: Path, book: Any, wanted: str, names: Collection[str]) -> str:
    """The sheet to read. It is empty if none has values."""
    if named := [sheet.title for sheet in book.worksheets if sheet.title.lower().split() == wanted.lower().split()]:
        return named[0]
    filled = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible" and any(_filled_rows(sheet))]
    titles = [sheet.title for sheet in filled]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(titles):
        return titles[int(wanted) - 1]
    if not wanted and len(titles) < 2:
        return "".join(titles)
    if not wanted and (table := _only_table({sheet.title: _top(sheet) for sheet in filled}, names)):
        notes = a_few(title for title in titles if title != table)
        say(
            f"{path.name}: the sheet '{table}' is read, and not the notes in {notes}. data.sheet changes that.",
            once=True,
        )
        return table
    fault = f"has no sheet '{wanted}'. It has" if wanted else "has several sheets that may hold the rows:"
    raise UserError(f"{path} {fault} {a_few(titles, 30)}. Say which to read with --set data.sheet=NAME.")


def _top(sheet: Any) -> list[set[str]]:
    rows = (row for _, row in islice(_filled_rows(sheet), _TOP))
    return [{" ".join(as_cell(value).lower().split()) for value in row if value is not None} for row in rows]


def _only_table(tops: Mapping[str, list[set[str]]], names: Collection[str]) -> str | None:
    """The sheet beside which all others are notes: short, and headed by nothing that the table has or needs."""
    heads = {title: top[0] | next((row for row in top if len(row) > 1), set()) for title, top in tops.items()}
    table = max(tops, key=lambda title: (not heads[title].isdisjoint(names), sum(map(len, tops[title]))))
    most = _LINES_OF_NOTES + len(heads[table])  # they may explain each column
    if heads[table].isdisjoint(names):
        most = min(most, len(tops[table]) // 2)
    known = set(names).union(*tops[table])
    are_notes = (
        len(tops[title]) <= min(most, _TOP - 1) and not heads[title] & known for title in tops.keys() - {table}
    )
    return table if all(are_notes) else None


def _in_source(sheet: Any, pattern: re.Pattern[bytes]) -> Iterator[re.Match[bytes]]:
    """Searches a sheet's XML. openpyxl shows merged cells, or formulas with their results, only of a loaded sheet."""
    with sheet._get_source() as source:
        rest = b""
        while block := source.read(2**20):
            whole_rows, _, rest = (rest + block).rpartition(b"row>")
            yield from pattern.finditer(whole_rows)
        yield from pattern.finditer(rest)


def _check_formulas(path: Path, sheet: Any) -> None:
    """A library that writes a formula stores no result for it, or 0 for each one and a request to compute them all."""
    archive = sheet.parent._archive
    about = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("/workbook.xml"))
    all_zero = bool(re.search(rb"fullCalcOnLoad=.(1|true)", about))
    first: dict[bytes, re.Match[bytes]] = {}
    empty: dict[bytes, re.Match[bytes]] = {}
    for found in _in_source(sheet, _FORMULA):
        first.setdefault(found["column"], found)
        all_zero &= found["value"] == b"0"
        if not found["value"] and not (found["value"] is not None and b"str" in found["about"]):  # which is ""
            empty.setdefault(found["column"], found)
    if faulty := first if all_zero else empty:
        shown = (html.unescape((b"%s =%s" % (each["cell"], each["text"] or b"")).decode()) for each in faulty.values())
        raise UserError(
            f"{path}, sheet '{sheet.title}' has formulas that were never computed, such as {a_few(shown)}. Open it in "
            "a spreadsheet program and save it. If those cells do not matter, add --set data.formulas=stored."
        )


def _with_merged(rows: _Rows, sheet: Any) -> _Rows:
    """Fills the range of each merged cell. A title, or a heading over several columns, stays one cell."""
    from openpyxl.utils import range_boundaries

    by_top: dict[int, list[tuple[int, int, int]]] = {}
    for found in _in_source(sheet, _MERGED):
        left, top, right, bottom = range_boundaries(found[1].decode())
        by_top.setdefault(top, []).append((left - 1, right, bottom))
    if not by_top:
        yield from rows
    filling: list[tuple[range, int, str]] = []
    is_above_header = True
    for number, cells in rows:
        filling = [merged for merged in filling if merged[1] >= number]
        starting = [(range(left, right), end) for left, right, end in by_top.get(number, ()) if left < len(cells)]
        is_alone = not filling and len(cells) - cells.count("") == 1
        is_heading = is_above_header and any(len(columns) > 1 for columns, _ in starting)
        is_above_header &= is_alone or is_heading
        if is_heading or is_alone:
            starting = [(columns, end) for columns, end in starting if len(columns) == 1]
        filling += [(columns, end, cells[columns[0]]) for columns, end in starting]
        for columns, end, value in filling:
            for column in columns[: len(cells) - columns[0]]:
                cells[column] = "" if is_heading and end > number else value  # a name belongs in a header's last row
        yield number, cells


def _width(sheet: Any, stated: int | None) -> int:
    """The stated width counts cells that are only formatted, so it holds only if one of the first rows reaches it."""
    widest = 0
    for number, row in _filled_rows(sheet):
        widest = max(widest, len(row))
        if widest == stated and number <= 100:
            break
    return widest


def _filled_rows(sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Each row that has a value, with its number, up to its last value."""
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if values := len(row) - row.count(None):
            # From the left, since a formatted cell may stand 16,000 places to the right.
            *_, last = islice((place for place, value in enumerate(row) if value is not None), values)
            yield number, row[: last + 1]


def parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    """Gives each row as a dict. NaN is None, and a value that JSON has no type for, other than bytes, is `Typed`."""
    for columns in parquet_columns(path):
        yield from (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def parquet_columns(path: Path) -> Iterator[dict[str, Any]]:
    """Gives batches of those rows by column: a series of polars for plain texts and numbers, or else a list."""
    import polars

    def cells_of(column: polars.Series) -> Any:
        if column.dtype.is_float():
            return column.set(~column.is_finite(), None)
        is_plain = column.dtype.is_integer() or column.dtype in (polars.String, polars.Boolean)
        return column if is_plain else list(map(_cell, column.to_list()))

    with _reading(path):
        table = polars.scan_parquet(path, glob=False).drop(polars.selectors.starts_with("__index_level_"))
        size = max(min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // max(len(table.collect_schema()), 1)), 1)
        for start in range(0, table.select(polars.len()).collect().item(), size):
            yield {column.name: cells_of(column) for column in table.slice(start, size).collect()}


def parquet_schema(path: Path) -> tuple[list[str], dict[str, Any]]:
    """The names of the columns, and the features that Hugging Face's datasets describes them with, if it wrote them."""
    import polars

    with _reading(path), path.open("rb") as file:
        about = json.loads(polars.read_parquet_metadata(file).get("huggingface", "{}"))
        return polars.scan_parquet(path, glob=False).collect_schema().names(), about.get("info", {}).get("features", {})


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _cell(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_cell, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int | bytes) else Typed(value)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError, ImportError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # each library fails in its own ways, and a panic of polars is no Exception
        raise UserError(f"Cannot read {path} ({error}). Save it again, or as CSV.") from error
