"""The rows of workbooks and Parquet files, with the types that their cells have there."""

import datetime
import json
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, repeat
from pathlib import Path
from typing import Any

from zoo_core.base.archives import check_zip
from zoo_core.base.console import say
from zoo_core.base.errors import UserError

__all__ = ["Typed", "as_cell", "parquet_rows", "parquet_schema", "sheet_rows"]

_ROWS_AT_ONCE = 20_000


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


def sheet_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each row that has a value, in the first sheet that has any. All are equally wide."""
    import openpyxl

    with _reading(path):
        check_zip(path)
        with warnings.catch_warnings(action="ignore"):  # about styles
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        try:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            stated = {sheet: sheet.max_column for sheet in sheets}
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs state a wrong size, and rows beyond it would be lost
            filled = [sheet for sheet in sheets if any(_filled_rows(sheet))]
            if len(filled) > 1:
                first = f"Only the first is read, '{filled[0].title}': to read another, move it to the front."
                say(f"{path.name} has {len(filled)} sheets. {first}", once=True)
            for sheet in filled[:1]:
                width = _width(sheet, stated[sheet])
                for number, row in _filled_rows(sheet):
                    cells = [as_cell(value) for value in row]
                    yield number, [*cells, *repeat("", width - len(row))]
        finally:
            book.close()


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
    import polars

    with _reading(path):
        table = polars.scan_parquet(path, glob=False).drop(polars.selectors.starts_with("__index_level_"))
        for start in range(0, table.select(polars.len()).collect().item(), _ROWS_AT_ONCE):
            yield from map(_cell, table.slice(start, _ROWS_AT_ONCE).collect().iter_rows(named=True))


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
