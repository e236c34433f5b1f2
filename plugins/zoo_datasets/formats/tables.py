"""The general formats of tables, which hold rows of any columns."""

import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from zoo_core import DataFile, Format, UserError, binary_tables, column_name, text_files
from zoo_datasets.formats import records
from zoo_datasets.tables.cells import MOST_ROWS, Cells, cells_of_columns, cells_of_rows, rows_in
from zoo_datasets.tables.delimited import NumberedRow, delimiter_of_numbers, guess_delimiter, read_cells
from zoo_datasets.tables.grids import Dialect, table_of_grid
from zoo_datasets.tables.rows import Row

SAMPLE_ROWS = [{"text": "a fine film", "label": "good"}, {"text": "a dull one", "label": "bad"}]


class TableFormat(Format):
    """A format that also takes a data set's knowledge of the table, such as the names that mark its header.

    It overrides `rows` or `table`, and gets the other.
    """

    rank: ClassVar[int] = -1

    def read(self, file: DataFile) -> Iterator[Row]:
        return self.rows(file, dialect_of(file))

    def rows(self, file: DataFile, dialect: Dialect) -> Iterator[Row]:
        return rows_in(self.table(file, dialect))

    def table(self, file: DataFile, dialect: Dialect) -> Iterator[Cells]:
        return cells_of_rows(self.rows(file, dialect), file.path)


def dialect_of(file: DataFile) -> Dialect:
    data: Any = file.data
    return data.dialect(data.header_names) if hasattr(data, "dialect") else Dialect()


class Csv(TableFormat):
    """A table in text, with commas, tabs, semicolons or bars between its fields."""

    rank: ClassVar[int] = -2

    def recognises(self, file: DataFile) -> bool:
        dialect = dialect_of(file)
        if file.path.is_file() and re.search(r"\.[ct]sv", file.name):
            return True
        if not (lines := list(islice(filter(str.strip, file.head), 50))):
            return False
        if dialect.delimiter or "lines" not in file.data.takes:
            return True
        # Where it could also be a text on each line, commas alone tell only if there must be labels somewhere.
        allowed = getattr(file.data, "delimiters_in_text", "")
        if "\t" in allowed and sum("\t" in line for line in lines) > len(lines) / 2:
            return True
        first = re.split(f"[{allowed}]", lines[0]) if allowed else []
        is_header = len(first) > 1 and all(len(name.split()) < 3 for name in first)
        if is_header and any(column_name(name.strip('"')) in dialect.names for name in first):
            return True
        delimiter = guess_delimiter(lines, file.name, otherwise="")
        return file.labels and bool(delimiter) and delimiter in allowed

    def table(self, file: DataFile, dialect: Dialect) -> Iterator[Cells]:
        lines = text_files.first_lines(file.path, 50, file.data.encoding)
        has_tabs = dialect.holds_sentences and sum("\t" in line for line in lines) > len(lines) / 2
        delimiter = dialect.delimiter or ("\t" if has_tabs else guess_delimiter(lines, file.name))
        if not (dialect.delimiter or "lines" in file.data.takes):
            delimiter = delimiter_of_numbers(lines) or delimiter
        read = partial(read_cells, file, delimiter, dialect.quotes)
        return table_of_grid(file.path, read, dialect, delimiter=delimiter, keeps_empty=not file.labels)

    def write_sample(self, folder: Path) -> Path:
        return write_lines(folder / "sample.csv", ["text,label", *(",".join(row.values()) for row in SAMPLE_ROWS)])


class Workbook(TableFormat):
    """One sheet of an .xlsx workbook."""

    def recognises(self, file: DataFile) -> bool:
        return file.path.suffix.lower() == ".xlsx"

    def table(self, file: DataFile, dialect: Dialect) -> Iterator[Cells]:
        def read() -> Iterator[NumberedRow]:
            last = 0
            for number, cells in binary_tables.sheet_rows(file.path, dialect.sheet, dialect.names):
                yield from ((gap, [""]) for gap in range(last + 1, number) if last and not file.labels)
                yield number, cells
                last = number

        return table_of_grid(file.path, read, dialect, delimiter="", keeps_empty=not file.labels)

    def write_sample(self, folder: Path) -> Path:
        import openpyxl

        book = openpyxl.Workbook()
        for cells in (SAMPLE_ROWS[0], *(row.values() for row in SAMPLE_ROWS)):
            book.active.append(list(cells))
        book.save(folder / "sample.xlsx")
        return folder / "sample.xlsx"


class Json(TableFormat):
    """An object for each row: one on each line, or all in one array."""

    def recognises(self, file: DataFile) -> bool:
        is_named = file.path.is_file() and bool(re.search(r"\.(nd)?json", file.name))
        return is_named or bool(re.match(r'\s*\[?\s*\{\s*"', file.start))

    def rows(self, file: DataFile, dialect: Dialect) -> Iterator[Row]:
        return (Row.of(where, item) for where, item in json_objects(file))

    def write_sample(self, folder: Path) -> Path:
        return write_json_lines(folder / "sample.jsonl", SAMPLE_ROWS)


def json_objects(file: DataFile) -> Iterator[tuple[str, dict[str, Any]]]:
    """Where each object of JSON lines or of one array stands, and the object."""
    path = file.path
    if file.start.lstrip().startswith("["):
        array = enumerate(text_files.read_json_items(path, file.data.encoding), 1)
        items = ((f"{path}, item {number}", item) for number, item in array)
    else:
        lines = enumerate(file.lines(), 1)
        items = ((f"{path}, line {n}", text_files.parse_json(line, path, n)) for n, line in lines if line.strip())
    for where, item in items:
        if not isinstance(item, dict):
            raise UserError(f'{where}: expected an object, such as {{"text": "...", "label": "..."}}. Mend that row.')
        yield where, item


def first_objects(file: DataFile, count: int = 200) -> Iterator[dict[str, Any]]:
    """The start of a JSON table, for a format that is known by its keys. A fault is left for the reader to report."""
    if Json().recognises(file):
        with suppress(UserError):
            yield from (item for _, item in islice(json_objects(file), count))


class Parquet(TableFormat):
    """A Parquet file."""

    def recognises(self, file: DataFile) -> bool:
        return file.path.suffix.lower() == ".parquet"

    def table(self, file: DataFile, dialect: Dialect) -> Iterator[Cells]:
        return cells_of_columns(binary_tables.parquet_columns(file.path), file.path)

    def write_sample(self, folder: Path) -> Path:
        import polars

        polars.DataFrame(SAMPLE_ROWS).write_parquet(folder / "sample.parquet")
        return folder / "sample.parquet"


class Npz(TableFormat):
    """NumPy's .npz with the inputs in x and the labels in y. As a table, it has the columns 1, 2 and so on."""

    def recognises(self, file: DataFile) -> bool:
        return file.path.suffix.lower() == ".npz"

    def arrays(self, path: Path) -> tuple[np.ndarray, np.ndarray | None]:
        try:
            with np.load(path, allow_pickle=False) as file:
                inputs, targets = np.atleast_1d(file["x"]), np.atleast_1d(file["y"]) if "y" in file else None
                inputs = inputs if inputs.dtype.kind in "biuf" else inputs.astype(np.float32)
        except (KeyError, ValueError, OSError, EOFError, NotImplementedError, zipfile.BadZipFile) as error:
            raise UserError(
                f"Cannot read {path} ({error}). Write it with numpy.savez(FILE, x=inputs, y=targets)."
            ) from error
        if targets is not None and not targets.size == len(targets) == len(inputs):
            raise UserError(
                f"{path}: x has {len(inputs):,} rows, and y the shape {targets.shape}. Give one target a row."
            )
        return inputs, None if targets is None else targets.ravel()

    def table(self, file: DataFile, dialect: Dialect) -> Iterator[Cells]:
        import polars

        inputs, targets = self.arrays(file.path)
        if inputs.ndim > 2:
            raise UserError(f"{file.path}: x has the shape {inputs.shape}, and a table has two axes. Flatten each row.")
        columns = {str(number): column for number, column in enumerate(np.atleast_2d(inputs.T), 1)}
        columns |= {} if targets is None else {"label": targets}
        parts = (slice(start, start + MOST_ROWS) for start in range(0, len(inputs), MOST_ROWS))
        table = ({name: polars.Series(column[part]) for name, column in columns.items()} for part in parts)
        return cells_of_columns(table, file.path)

    def write_sample(self, folder: Path) -> Path:
        np.savez(folder / "sample.npz", x=np.eye(2), y=[0, 1])
        return folder / "sample.npz"


class Records(TableFormat):
    """TFRecord, compressed or not, or MindRecord with its index beside it."""

    def recognises(self, file: DataFile) -> bool:
        return file.path.is_file() and records.is_record_file(file.path)

    def rows(self, file: DataFile, dialect: Dialect) -> Iterator[Row]:
        return (Row.of(where, record) for where, record in records.read_records([file.path], dialect.schema))

    def side_files(self, file: DataFile) -> Sequence[Path]:
        schema = dialect_of(file).schema or records.schema_beside(file.path)
        return [Path(schema)] if schema else []

    def write_sample(self, folder: Path) -> Path:
        from mindspore.mindrecord import FileWriter

        writer = FileWriter(str(path := folder / "sample.mindrecord"))
        writer.add_schema({name: {"type": "string"} for name in SAMPLE_ROWS[0]})
        writer.write_raw_data(SAMPLE_ROWS)
        writer.commit()
        return path


def table_format_of(file: DataFile) -> TableFormat:
    """The general format that reads a file, for a format that is a table with certain columns."""
    return next((table for table in (Json(), Parquet(), Workbook()) if table.recognises(file)), Csv())


def write_lines(path: Path, lines: Sequence[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_json_lines(path: Path, rows: Sequence[Any]) -> Path:
    return write_lines(path, list(map(json.dumps, rows)))
