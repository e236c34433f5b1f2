"""Writes rows as CSV, TSV, a workbook or Parquet. In each of them, a user's text stays text."""

import codecs
import csv
import json
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any

from zoo_core.base import text_files
from zoo_core.base.binary_tables import Typed
from zoo_core.base.cache import cache_folder, scratch_folder
from zoo_core.base.errors import UserError
from zoo_core.base.files import json_safe
from zoo_core.cli.kept_types import Reader, Value, readers_of
from zoo_core.data.splits import Split

TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
_WITH_TYPES = (".xlsx", ".parquet")
_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS, _MOST_DIGITS = 2**20, 2**14, 2**15 - 1, 15  # Excel's
_CELLS_AT_ONCE = 200_000
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_FRAMED = re.compile(r"(?P<before>\D*?)(?P<digits>[.,]?\d(?:[\d.,'’\s]*\d)?(?:[eE][+-]?\d+)?)(?P<after>.*)", re.DOTALL)
Cells = Callable[[], Iterator[Sequence[Any]]]
"""Gives the rows, each time that it is called."""


def write_table(rows: Iterable[Sequence[Mapping[str, Any]]], out: Path, source: Split | None = None) -> None:
    """Each row comes as the model's cells and the cells that it repeats of `source`, which stand after them."""
    # The header must cover keys that only some rows have, so the rows wait in a file until all are seen.
    answered: dict[str, Any] = {}
    kept: dict[str, Any] = {}
    count, suffix = 0, out.suffix.lower()
    with tempfile.TemporaryFile(dir=cache_folder("scratch")) as waiting:
        for answer, cells in rows:
            answered.update(answer)
            kept.update(cells)
            count += 1
            pickle.dump((answer, cells), waiting)

        def again() -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
            waiting.seek(0)
            return (pickle.load(waiting) for _ in range(count))

        names, readers = list(answered | kept), {}
        if suffix in _WITH_TYPES and source and not any(file.suffix.lower() in _WITH_TYPES for file in source.files):
            readers = readers_of(lambda: (cells | {"id": None} for _, cells in again()), source.dataset)

        def table() -> Iterator[Sequence[Any]]:
            for row in (answer | cells for answer, cells in again()):
                yield [_typed(row.get(name), readers.get(name)) for name in names]

        if suffix in _WITH_TYPES:
            (_write_workbook if suffix == ".xlsx" else _write_parquet)(names, table, out)
        else:
            encoding = "utf-8-sig" if source and _is_from_spreadsheet(source) else "utf-8"
            with out.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
                writer = csv.writer(file, delimiter="," if suffix == ".csv" else "\t")
                writer.writerows(map(_harmless, row) for row in chain([names], table()))


def _is_from_spreadsheet(source: Split) -> bool:
    """Excel takes a file for UTF-8 only by its byte-order mark, which other programs may take for part of a name."""
    marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
    for path in filter(Path.is_file, source.files):
        with text_files.open_bytes(path) as file:
            if path.suffix.lower() == ".xlsx" or file.read(4).startswith(marks):
                return True
    return codecs.lookup(getattr(source.dataset, "encoding", "") or "utf-8").name != "utf-8"


def _typed(cell: Any, reader: Reader | None) -> Any:
    if isinstance(cell, Typed):
        return Value(cell.value, str(cell))
    return Value(reader(cell), cell) if reader and isinstance(cell, str) and cell.strip() else cell


def _kind(value: Any) -> str:
    if isinstance(value, Value):
        return _kind(value.value)
    if isinstance(value, list):
        return f"list of {' and '.join(sorted({_kind(each) for each in value}))}" if value else "empty list"
    if isinstance(value, int) and abs(value) >= 2**63:
        return "huge"
    if isinstance(value, datetime) and value.tzinfo:
        return f"datetime in {getattr(value.tzinfo, 'key', 'UTC')}"
    if isinstance(value, Decimal):
        return f"decimal to {max(-int(value.as_tuple().exponent), 0)}"
    return "" if value is None else "str" if isinstance(value, str) else type(value).__name__


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    value = value.text if isinstance(value, Value) else value
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _harmless(value: Any) -> str:
    """A text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if not isinstance(value, str | Value):
        return _as_text(value)
    value = _as_text(value)
    is_formula = re.match(r"[\t\r]|\s*[=+\-@]", value) and not re.fullmatch(r"[+-]?\d+(\.\d+)?", value)
    return f"'{value}" if is_formula else value


def _write_workbook(names: Sequence[str], rows: Cells, out: Path) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell_of(value: Any) -> Any:
        if isinstance(value, Value) and (shown := _number_format(*value)):
            has_zone = getattr(value.value, "tzinfo", None)
            cell = WriteOnlyCell(sheet, value.value.replace(tzinfo=None) if has_zone else value.value)
            cell.number_format = shown
            return cell
        if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**_MOST_DIGITS):
            return json_safe(value)
        text = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", _as_text(value))
        if len(text) > _MOST_CHARACTERS:
            raise _too_large(f"{_MOST_CHARACTERS:,} characters in a cell")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # openpyxl would make a formula of `=1+1`, and an error of `#N/A`
        return cell

    try:
        for number, row in enumerate(chain([names], rows()), 1):
            if number > _MOST_ROWS or len(row) > _MOST_COLUMNS:
                raise _too_large(f"{_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns")
            sheet.append(list(map(cell_of, row)))
    except UserError:
        sheet.close()
        raise
    book.save(out)


def _number_format(value: Any, text: str) -> str:
    """How a workbook shows a value with its unit or its zone. It is empty for one that a workbook cannot hold."""
    if isinstance(value, date):
        zone = value.strftime(' "%z"') if getattr(value, "tzinfo", None) else ""
        has_clock = isinstance(value, datetime) and (zone or value.time() != time())
        return "" if value.year < 1900 else f"yyyy-mm-dd{' hh:mm:ss' if has_clock else ''}{zone}"
    if not isinstance(value, int | float | Decimal):
        return {"time": "hh:mm:ss", "timedelta": "[h]:mm:ss"}.get(type(value).__name__, "")
    if isinstance(value, Decimal) and Decimal(f"{value:.{_MOST_DIGITS}g}") != value:
        return ""
    before, after = _unit_around(text)
    if not (before or after):
        return "General"
    decimals = "" if isinstance(value, int) else ".00##########"
    return f'"{before}"#,##0{decimals}"{after}"'.replace('""', "")


def _unit_around(text: str) -> tuple[str, str]:
    found = _FRAMED.fullmatch(text.strip())
    before, after = (re.sub(r'[-+−()"\x00-\x1f]', "", found[side]) if found else "" for side in ("before", "after"))
    return before, after


def _too_large(limit: str) -> UserError:
    return UserError(f"A workbook holds at most {limit}, and these predictions need more. Write .parquet or .csv.")


def _write_parquet(names: Sequence[str], rows: Cells, out: Path) -> None:
    """A column keeps its type if it has one. Any other column is text, with JSON for what is not."""
    import polars

    kinds: list[set[str]] = [set() for _ in names]
    units: dict[str, str] = {}
    for row in rows():
        for name, found, cell in zip(names, kinds, row, strict=True):
            found.add("" if isinstance(cell, str) and not cell.strip() else _kind(cell))
            if isinstance(cell, Value) and isinstance(cell.value, int | float) and not units.get(name):
                units[name] = "".join(_unit_around(cell.text)).strip()
    types = [_parquet_type(found - {""}) for found in kinds]

    def stored(cell: Any, kind: Any) -> Any:
        if kind is None:
            return None if cell is None else _as_text(cell).encode(errors="replace").decode()
        value = cell.value if isinstance(cell, Value) else None if isinstance(cell, str) else json_safe(cell)
        if kind == polars.List(polars.String):
            return value and [each.encode(errors="replace").decode() for each in value]
        return datetime.combine(value, time()) if kind == polars.Datetime and type(value) is date else value

    def frame(batch: Sequence[Sequence[Any]]) -> Any:
        return polars.DataFrame(
            polars.Series(name, [stored(row[place], kind) for row in batch], kind or polars.String)
            for place, (name, kind) in enumerate(zip(names, types, strict=True))
        )

    with scratch_folder() as scratch:
        remaining, parts = rows(), list[Path]()
        while (batch := list(islice(remaining, _CELLS_AT_ONCE // (len(names) + 1) + 1))) or not parts:
            parts.append(scratch / f"{len(parts)}.parquet")
            frame(batch).write_parquet(parts[-1])
        about = {"units": json.dumps({name: unit for name, unit in units.items() if unit}, ensure_ascii=False)}
        polars.scan_parquet(parts, glob=False).sink_parquet(out, metadata=about if any(units.values()) else None)


def _parquet_type(kinds: set[str]) -> Any:
    """The type that holds values of all these kinds, or None for text."""
    import polars

    simple = {"str": polars.String(), "int": polars.Int64(), "float": polars.Float64(), "bool": polars.Boolean()}
    types = simple | {f"list of {name}": polars.List(dtype) for name, dtype in simple.items()} | {"str": None}
    types |= {
        "date": polars.Date(),
        "datetime": polars.Datetime(),
        "time": polars.Time(),
        "timedelta": polars.Duration(),
    }
    if kinds in ({"int", "float"}, {"date", "datetime"}):
        kinds = kinds - {"int", "date"}
    elif all(kind.startswith(("list", "empty")) for kind in kinds):
        kinds = kinds - {"empty list"}
    if len(kinds) != 1:
        return None
    (kind,) = kinds
    if kind.startswith("datetime in "):
        return polars.Datetime(time_zone=kind.split()[-1])
    return polars.Decimal(38, int(kind.split()[-1])) if kind.startswith("decimal to ") else types.get(kind)
