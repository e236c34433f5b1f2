"""CSV and TSV, as programs and spreadsheets write them."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from zoo_core import UserError, text_files

_DELIMITERS = "\t;,|"
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?')
Cells = tuple[int, list[str]]
"""The line on which a row begins, and its fields."""


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() == ".xlsx"


def guess_delimiter(path: Path) -> str:
    """The one that splits the first lines most evenly. A file called .tsv is split at tabs if it has any."""
    if is_workbook(path):
        return "\t"
    _allow_long_fields()
    lines = text_files.first_lines(path, 50)
    if lines and (declared := _SEPARATOR_LINE.fullmatch(lines[0])):
        return declared[1]

    evenness = {delimiter: _evenness(lines, delimiter) for delimiter in _DELIMITERS}
    best = max(evenness, key=evenness.__getitem__)
    if ".tsv" in path.name.lower() and (any("\t" in line for line in lines) or evenness[best] < 2):
        return "\t"
    return best if evenness[best] > 0.8 else ","


def _evenness(lines: list[str], delimiter: str) -> float:
    """The share of rows that have the usual number of cells, plus 1 if the first row has; 0 if that number is 1."""
    rows = (line.split("\t") for line in lines) if delimiter == "\t" else csv.reader(lines, delimiter=delimiter)
    widths = [len(row) for row in rows]
    usual = max(widths, key=widths.count, default=1)
    return 0 if usual == 1 else widths.count(usual) / len(widths) + (widths[0] == usual)


def read_cells(path: Path, delimiter: str, quotes: bool | None) -> Iterator[Cells]:
    """The line on which each row begins, and its cells. `quotes` says whether a double quote is special, if known."""
    if quotes is None:
        quotes = delimiter != "\t" or is_workbook(path) or _tsv_is_quoted(path)
    rows = _quoted_rows(path, delimiter) if quotes else _plain_rows(path, delimiter)
    for line, cells in rows:
        if any(map(str.strip, cells)) and not (line == 1 and _SEPARATOR_LINE.fullmatch(delimiter.join(cells))):
            yield line, cells


def _plain_rows(path: Path, delimiter: str) -> Iterator[Cells]:
    return ((number, line.split(delimiter)) for number, line in enumerate(text_files.read_lines(path), 1))


def _quoted_rows(path: Path, delimiter: str) -> Iterator[Cells]:
    _allow_long_fields()
    lines = (line + "\n" for line in text_files.read_lines(path))
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter in ",;")
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {start}: a quoted field is not closed properly ({error}). "
            "Double each quote inside a quoted field, or add --set data.quotes=false if quotes are ordinary text."
        ) from error


def _tsv_is_quoted(path: Path) -> bool:
    """In GLUE a quote is ordinary text, but spreadsheets quote as in CSV. Only clear signs of the second count."""
    with text_files.open_bytes(path) as file:  # far quicker than lines, and large files such as Criteo have no quote
        if not any(b'"' in block for block in iter(lambda: file.read(2**20), b"")):
            return False
    widths, well_formed, clear_sign = set(), True, False
    for number, line in enumerate(text_files.read_lines(path), 1):
        if line.strip():
            widths.add(line.count("\t"))
        for cell in line.split("\t") if '"' in line else ():
            if '"' in cell:
                well_formed &= bool(_QUOTED.fullmatch(cell))
                clear_sign |= number == 1 or '""' in cell[1:-1]
    if len(widths) <= 1:
        return well_formed and clear_sign
    try:  # the lines differ in width: line breaks or tabs inside quotes would explain that
        return len({len(cells) for _, cells in _quoted_rows(path, "\t") if any(map(str.strip, cells))}) == 1
    except UserError:
        return False


def _allow_long_fields() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), 64 * text_files.MAX_LINE))
