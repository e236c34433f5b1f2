"""CSV and TSV, as programs and spreadsheets write them."""

import csv
import re
from collections.abc import Iterator

from zoo_core import DataFile, UserError, text_files
from zoo_datasets.tables.numerals import is_number

_DELIMITERS = "\t;,|"
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?')
NumberedRow = tuple[int, list[str]]
"""The line on which a row begins, and its fields."""


def guess_delimiter(lines: list[str], name: str, otherwise: str = ",") -> str:
    """The delimiter that splits the first lines most evenly. A file called .tsv is split at tabs if it has any."""
    _allow_long_fields()
    if lines and (declared := _SEPARATOR_LINE.fullmatch(lines[0])):
        return declared[1]
    evenness = {delimiter: _evenness(lines, delimiter) for delimiter in _DELIMITERS}
    best = max(evenness, key=evenness.__getitem__)
    if ".tsv" in name and (any("\t" in line for line in lines) or evenness[best] < 2):
        return "\t"
    return best if evenness[best] > 0.8 else otherwise


def delimiter_of_numbers(lines: list[str]) -> str:
    """Gives MovieLens's `::` or a space, if that alone makes even rows of mostly numbers, or else an empty text."""
    if not any(usual in line for line in lines for usual in _DELIMITERS):
        for delimiter in ("::", " "):
            rows = [line.split(delimiter.strip() or None) for line in lines]
            cells = [cell for row in rows[1:] for cell in row]
            if len({*map(len, rows)}) == 1 < len(rows[0]) and sum(map(is_number, cells)) > len(cells) / 2:
                return delimiter
    return ""


def _evenness(lines: list[str], delimiter: str) -> float:
    """The share of rows that have the usual number of cells, plus 1 if the first row has; 0 if that number is 1."""
    rows = (line.split("\t") for line in lines) if delimiter == "\t" else csv.reader(lines, delimiter=delimiter)
    widths = [len(row) for row in rows]
    usual = max(widths, key=widths.count, default=1)
    return 0 if usual == 1 else widths.count(usual) / len(widths) + (widths[0] == usual)


def read_cells(file: DataFile, delimiter: str, quotes: bool | None) -> Iterator[NumberedRow]:
    """Every row, with no cells for an empty line. `quotes` says whether a double quote is special, if that is known."""
    if quotes is None:
        quotes = _tsv_is_quoted(file) if delimiter == "\t" else len(delimiter) == 1
    elif quotes and len(delimiter) > 1:
        raise UserError(f"Quotes cannot enclose fields that '{delimiter}' separates. Leave data.quotes out.")
    rows = _quoted_rows(file, delimiter) if quotes else _plain_rows(file, delimiter)
    return (row for row in rows if row[0] > 1 or not _SEPARATOR_LINE.fullmatch(delimiter.join(row[1])))


def _plain_rows(file: DataFile, delimiter: str) -> Iterator[NumberedRow]:
    return ((number, line.split(delimiter) if line else []) for number, line in enumerate(file.lines(), 1))


def _quoted_rows(file: DataFile, delimiter: str) -> Iterator[NumberedRow]:
    _allow_long_fields()
    lines = file.lines(universal_newlines=True)
    ended = (f"{line.rstrip(' ') if delimiter == ' ' else line}\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, strict=True, skipinitialspace=delimiter in ",; ")
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{file.path}, line {start}: a quoted field is not closed properly ({error}). "
            "Double each quote inside a quoted field, or add --set data.quotes=false if quotes are ordinary text."
        ) from error


def _tsv_is_quoted(file: DataFile) -> bool:
    """In GLUE a quote is ordinary text, but spreadsheets quote as in CSV. Only clear signs of the second count."""
    with text_files.open_bytes(file.path) as raw:  # far quicker than lines, and Criteo has no quote
        if not any(b'"' in block for block in iter(lambda: raw.read(2**20), b"")):
            return False
    widths, well_formed, clear_sign = set(), True, False
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            widths.add(line.count("\t"))
        for cell in line.split("\t") if '"' in line else ():
            if '"' in cell:
                well_formed &= bool(_QUOTED.fullmatch(cell))
                clear_sign |= number == 1 or '""' in cell[1:-1]
    if len(widths) <= 1:
        return well_formed and clear_sign
    try:  # the lines differ in width: line breaks or tabs inside quotes would explain that
        return len({len(cells) for _, cells in _quoted_rows(file, "\t") if any(map(str.strip, cells))}) == 1
    except UserError:
        return False


def _allow_long_fields() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), 64 * text_files.MAX_LINE))
