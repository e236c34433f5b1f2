"""Writes rows as CSV, TSV, a workbook or Parquet. In each of them, a user's text stays text."""

import csv
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from zoo_core.base.cache import cache_folder, scratch_folder
from zoo_core.base.errors import UserError
from zoo_core.base.files import json_safe

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS, _MOST_DIGITS = 2**20, 2**14, 2**15 - 1, 15  # Excel's
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
Kinds = Mapping[str, set[str]]
"""For each column, the kinds of value that it holds."""
Cells = Iterator[Sequence[Any]]


def write_table(rows: Iterable[Sequence[Mapping[str, Any]]], out: Path) -> None:
    """Each row comes as groups of cells. All the columns of a group stand before those of the next."""
    # The header must cover keys that only some rows have, so the rows wait in a file until all are seen.
    groups: dict[int, dict[str, set[str]]] = {}
    with tempfile.TemporaryFile("w+", encoding="utf-8", dir=cache_folder("scratch")) as waiting:
        for row in rows:
            for number, cells in enumerate(row):
                for name, value in cells.items():
                    groups.setdefault(number, {}).setdefault(name, set()).add(_kind(value))
            waiting.write(json.dumps({name: value for cells in row for name, value in cells.items()}) + "\n")
        waiting.seek(0)
        kinds = {name: found - {""} for group in groups.values() for name, found in group.items()}
        TABLES[out.suffix.lower()](kinds, ([row.get(name) for name in kinds] for row in map(json.loads, waiting)), out)


def _kind(value: Any) -> str:
    if isinstance(value, list):
        return f"list of {' and '.join(sorted({_kind(each) for each in value}))}" if value else "empty list"
    if isinstance(value, int) and abs(value) >= 2**63:
        return "huge"
    return "" if value is None else type(value).__name__


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _write_delimited(kinds: Kinds, rows: Cells, out: Path, delimiter: str) -> None:
    with out.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(map(_harmless, row) for row in chain([list(kinds)], rows))


def _harmless(value: Any) -> str:
    """A text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if not isinstance(value, str):
        return _as_text(value)
    is_formula = re.match(r"[\t\r]|\s*[=+\-@]", value) and not re.fullmatch(r"[+-]?\d+(\.\d+)?", value)
    return f"'{value}" if is_formula else value


def _write_workbook(kinds: Kinds, rows: Cells, out: Path) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell_of(value: Any) -> Any:
        if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**_MOST_DIGITS):
            return json_safe(value)
        text = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", _as_text(value))
        if len(text) > _MOST_CHARACTERS:
            raise _too_large(f"{_MOST_CHARACTERS:,} characters in a cell")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # openpyxl would make a formula of `=1+1`, and an error of `#N/A`
        return cell

    try:
        for number, row in enumerate(chain([list(kinds)], rows), 1):
            if number > _MOST_ROWS or len(row) > _MOST_COLUMNS:
                raise _too_large(f"{_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns")
            sheet.append(list(map(cell_of, row)))
    except UserError:
        sheet.close()
        raise
    book.save(out)


def _too_large(limit: str) -> UserError:
    return UserError(f"A workbook holds at most {limit}, and these predictions need more. Write .parquet or .csv.")


def _write_parquet(kinds: Kinds, rows: Cells, out: Path) -> None:
    """A column keeps its type if it has one. Any other column is text, with JSON for what is not."""
    import polars

    simple = {"str": polars.String(), "int": polars.Int64(), "float": polars.Float64(), "bool": polars.Boolean()}
    types = simple | {f"list of {name}": polars.List(dtype) for name, dtype in simple.items()}

    def type_of(found: set[str]) -> Any:
        found = {"float"} if found == {"int", "float"} else found
        found = found - {"empty list"} if all(kind.startswith(("list", "empty")) for kind in found) else found
        return types.get(next(iter(found))) if len(found) == 1 else None

    schema = {name: type_of(found) for name, found in kinds.items()}
    with scratch_folder() as scratch:
        with (lines := scratch / "rows.jsonl").open("w", encoding="utf-8", errors="replace") as file:
            for row in rows:
                cells = zip(schema.items(), row, strict=True)
                typed = {name: value if kind or value is None else _as_text(value) for (name, kind), value in cells}
                file.write(json.dumps(json_safe(typed), ensure_ascii=False) + "\n")
        known = {name: kind or polars.String() for name, kind in schema.items()}
        with lines.open("rb") as source:
            polars.scan_ndjson(source, schema=known).sink_parquet(out)


TABLES: Mapping[str, Callable[[Kinds, Cells, Path], None]] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".xlsx": _write_workbook,
    ".parquet": _write_parquet,
}
