"""Workbooks and Parquet files as lines of text, so that every reader of tables takes them."""

import csv
import datetime
import io
import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from zoo_core.console import say
from zoo_core.data.archives import check_zip
from zoo_core.errors import UserError
from zoo_core.folders import json_safe

_ROWS_AT_ONCE = 100_000


def _workbook_lines(path: Path) -> Iterator[str]:
    """Tab-separated, and quoted as in CSV."""
    import openpyxl

    check_zip(path)
    with warnings.catch_warnings(action="ignore"):  # about styles
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    try:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        filled = [sheet for sheet in sheets if any(any(row) for row in sheet.iter_rows(max_row=100, values_only=True))]
        if len(filled) > 1:
            first = f"Only the first is read, '{filled[0].title}': to read another, move it to the front."
            say(f"{path.name} has {len(filled)} sheets. {first}", once=True)
        for sheet in filled[:1]:
            width = sheet.max_column or 0
            sheet.reset_dimensions()  # some programs state a wrong size, and rows beyond it would be lost
            for row in sheet.iter_rows(values_only=True):
                cells, width = list(map(_spelled, row)), max(width, len(row))
                csv.writer(line := io.StringIO(), delimiter="\t").writerow(cells + [""] * (width - len(cells)))
                yield from line.getvalue().removesuffix("\r\n").split("\n")
    finally:
        book.close()


def _spelled(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    return "" if value is None else str(value)


def _parquet_lines(path: Path) -> Iterator[str]:
    """A JSON object for each row."""
    import polars

    try:
        table = polars.scan_parquet(path, glob=False).drop(polars.selectors.starts_with("__index_level_"))
        for start in range(0, table.select(polars.len()).collect().item(), _ROWS_AT_ONCE):
            rows = table.slice(start, _ROWS_AT_ONCE).collect().iter_rows(named=True)
            yield from (json.dumps(json_safe(row), default=_spelled) for row in rows)
    except polars.exceptions.PanicException as error:  # it is no Exception
        raise ValueError(error) from error


READERS: Mapping[str, Callable[[Path], Iterator[str]]] = {".xlsx": _workbook_lines, ".parquet": _parquet_lines}


def lines_of(path: Path) -> Iterator[str]:
    try:
        yield from READERS[path.suffix.lower()](path)
    except (UserError, MemoryError, ImportError):
        raise
    except Exception as error:  # each library has its own ways to fail on a damaged file
        raise UserError(f"Cannot read {path} ({error}). Save it again, or as CSV.") from error
