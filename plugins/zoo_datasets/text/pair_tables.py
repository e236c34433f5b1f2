"""The base of the data sets whose rows hold a text to read and a text to write."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import ClassVar

from zoo_core import binary_tables, column_name, text_files
from zoo_datasets.formats.tables import Csv, Workbook
from zoo_datasets.tables.columns import Columns
from zoo_datasets.tables.dataset import TableData
from zoo_datasets.tables.grids import Dialect
from zoo_datasets.tables.headers import TOP, CellRows
from zoo_datasets.tables.rows import Row


class PairTables(TableData):
    """A data set that reads tables of free text, in which a short example looks much like a header."""

    takes: ClassVar[Sequence[str]] = ("rows", "lines")
    delimiters_in_text: ClassVar[str] = "\t"

    def dialect(self, names: Collection[str]) -> Dialect:
        return replace(super().dialect(names), holds_sentences=True)

    def _text_rows(self, path: Path, labels: bool = True) -> Iterator[Row]:
        """The rows of a table, with a column for each language where Hugging Face nests them in one cell."""
        format, _ = self.format_of(path, labels=labels)
        top: list[list[str]] = []
        if isinstance(format, Workbook):
            rows = binary_tables.sheet_rows(path, self.dialect(()).sheet, self.header_names)
            top = [cells for _, cells in islice(rows, TOP)]
        elif isinstance(format, Csv):
            separator = re.escape(self.dialect(()).delimiter) or "[\t,;|]"
            top = [re.split(separator, line) for line in text_files.first_lines(path, TOP, self.encoding)]
        cells = [[cell.strip('" ') for cell in row if cell.strip('" ')] for row in top]
        return map(unnested, self.rows_of([path], self._names_of_header(cells, path), labels=labels))

    def _names_of_header(self, top: CellRows, path: Path) -> set[str]:
        """The cells of each of the first rows that has a known name among short ones, or only language codes."""
        found, known = set[str](), set(self.header_names)
        for cells in top:
            names = list(map(column_name, cells))
            is_named = bool(known & set(names)) and all(len(name.split()) < 3 for name in names)
            are_codes = len(set(cells)) > 1 and all(re.fullmatch("[a-z]{2}", cell) for cell in cells)
            found.update(names if is_named or are_codes else ())
        return found


def unnested(row: Row) -> Row:
    """Hugging Face's data sets have the languages in one cell."""
    if not isinstance(nested := row.cells.get("translation"), dict):
        return row
    return Row.of(row.where, {name: cell for name, cell in row.cells.items() if name != "translation"} | nested)


def sentence_columns(columns: Columns, taken: Collection[str] = (), least: int = 2) -> list[str]:
    """The columns, less scores, ids, one of a few values such as the domain, and credits such as Tatoeba's."""
    words = [column for column in columns.content(taken) if column.kind in ("prose", "word")]
    varied = [column for column in words if len(column.distinct) > len(column.values) / 10 or column.kind == "prose"]
    no_credits = [column for column in varied if not _is_credit(column.texts)]
    prose = [column for column in no_credits if column.kind == "prose"]
    tiers = prose, no_credits, varied
    return [column.name for column in next((tier for tier in tiers if len(tier) >= least), words)]


def _is_credit(texts: Sequence[str]) -> bool:
    return all(re.match(r"CC[- ]?(BY|0)|https?://|\(c\)|©", text) for text in texts)
