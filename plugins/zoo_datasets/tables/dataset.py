"""The bases of the data sets that read tables: any table, and one with a label for each row."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from zoo_core import DataFile, FileDataset, Format, Labels, MissingLabels, UserError, binary_tables, column_name, say
from zoo_datasets.formats import records
from zoo_datasets.formats.tables import Records, TableFormat
from zoo_datasets.tables.amounts import AS_CLASSES
from zoo_datasets.tables.cells import Cells, cells_of_rows, rows_in
from zoo_datasets.tables.columns import LABEL_NAMES, Columns, is_id_name
from zoo_datasets.tables.grids import Dialect
from zoo_datasets.tables.kept import amount_reader
from zoo_datasets.tables.numerals import Notation
from zoo_datasets.tables.rows import Row, by_column, is_blank, scalar
from zoo_datasets.tables.stray_rows import Policy

BINARY_TABLES = r"\.xlsx|\.parquet"
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_ARROW, _HIDDEN, _MOST_HIDDEN = "->", "-1", 100_000

T = TypeVar("T")


class TableData(FileDataset):
    """A data set that reads tables."""

    suffixes: ClassVar[Sequence[str]] = (r"\.csv", r"\.(tsv|txt)", r"\.jsonl?", BINARY_TABLES)
    delimiters_in_text: ClassVar[str] = "\t;,|"
    """The delimiters that make a table of a file whose suffix does not say so, if it also takes `lines`."""

    delimiter: str = ""
    """What parts the fields of a table: one or more characters, `tab` or `space`. Unset, it is recognised."""
    header: bool | None = None
    """Whether a table's first row names its columns. Unset, it is recognised."""
    quotes: bool | None = None
    """Whether a double quote encloses a field. Unset, it does in CSV, and in TSV only on clear signs."""
    decimal: Literal["", "point", "comma"] = ""
    """The decimal mark of a table. Unset, a number such as 1,250 is an error unless the file shows what it means."""
    units: tuple[str, ...] = ()
    """The unit of a column's amounts, as COLUMN=UNIT, or several with their factors, as in size=kg,size=g*0.001."""
    missing: tuple[str, ...] = ()
    """Further marks for a missing amount, each as MARK or COLUMN=MARK. Words among numbers are recognised as such."""
    stray_rows: Policy = "refuse"
    """What to do with a row that looks like a total, a row of units or a further header."""
    sheet: str = ""
    """The sheet of a workbook, by its name or its number from 1. Unset, it is the only one that holds a table."""
    merged_cells: Literal["", "first"] = ""
    """With `first`, a merged cell's value stands only in its first cell. Unset, it fills the range."""
    formulas: Literal["", "stored"] = ""
    """With `stored`, a formula that was never computed is read as it is stored: empty, or 0. Unset, zoo asks."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for rule in self.units:
            if not re.fullmatch(r"[^*]*(\*\d*\.?\d+(e-?\d+)?)?", rule.rpartition("=")[2]):
                raise ValueError(f"data.units has '{rule}'. A factor is a number, as in 'data.units=size=g*0.001'.")

    @property
    def header_names(self) -> Collection[str]:
        """Column names, in lower case, that mark a row as the header."""
        return LABEL_NAMES

    def rows_of(
        self, files: Sequence[Path], names: Collection[str] | None = None, *, labels: bool = True
    ) -> Iterator[Row]:
        """The rows of some tables. `names` replaces `header_names`. Without `labels`, empty rows are kept."""
        if files and isinstance(self.format_of(files[0], labels=labels)[0], Records):
            found = records.read_records(files, self.dialect(()).schema)  # a schema counts the rows of all the files
            return (Row.of(where, record) for where, record in found)
        return rows_in(self.table(files, names, labels=labels))

    def table(
        self, files: Sequence[Path], names: Collection[str] | None = None, *, labels: bool = True
    ) -> Iterator[Cells]:
        """The same rows in batches, by column. A command parses a file once, however often it asks for them."""
        for path in files:
            format, file = self.format_of(path, labels=labels)
            if isinstance(format, TableFormat):
                dialect = self.dialect(self.header_names if names is None else names)
                # Once the columns are recognised, their names mark the same header as before.
                parse, options = partial(format.table, file, dialect), replace(dialect, names=tuple(names or ()))
                parsed = file.parsed_once(parse, (type(format), options))
            else:
                parsed = file.parsed_once(partial(_table_of, format, file), self._parse_key(format))
            for cells in parsed:
                yield replace(cells, notation=replace(self.notation, marks=cells.notation.marks))

    def _parse_key(self, format: Format) -> object:
        """The `key` for `DataFile.parsed_once`. It covers every option but those that are settled after the columns."""
        later = ("split", "split_by", "classes", "max_length")
        return type(format), [getattr(self, option.name) for option in fields(self) if option.name not in later]

    @property
    def notation(self) -> Notation:
        """How the options say that amounts are written."""
        return Notation(self.decimal, self.units, self.missing)

    @contextmanager
    def profile(self, files: Sequence[Path]) -> Iterator[Columns]:
        """The columns of the training files, for `recognise`. One error at the end lists every doubt about them."""
        columns = Columns.of_table(partial(self.table, files), files[0], aside=[self.split_by]).need_rows()
        try:
            yield columns
        except UserError as error:
            if not columns.questions:
                raise
            columns.doubt(str(error))
        ask_all(columns.file, columns.questions)

    def dialect(self, names: Collection[str]) -> Dialect:
        """What the options say about a table, for its format. `names` are those that mark its header."""
        delimiter = _SPELLED.get(self.delimiter, self.delimiter)
        schema = getattr(self, "schema", "")
        sheet = binary_tables.Sheet(self.sheet, not self.merged_cells, not self.formulas)
        return Dialect(delimiter, self.header, self.quotes, names, schema, self.stray_rows, sheet=sheet)

    def unfit_options(self, files: Sequence[Path], *, labels: bool) -> set[str]:
        unfit = {name for name in ("sheet", "merged_cells", "formulas") if getattr(self, name)}
        with suppress(UserError):  # reading the file reports it
            for cells in islice(self.table(files, labels=labels), 1 if self.decimal else 0):
                if {shown for shown, _ in cells.notation.marks.values()} - {"", self.decimal}:
                    unfit.add("decimal")
        return super().unfit_options(files, labels=labels) | unfit

    def columns_of(self, examples: Any) -> Mapping[str, Sequence[Any]]:
        """The cells of the `row` of each example, if it has one."""
        return by_column([getattr(example, "row", None) for example in examples])

    def amount_reader(self, texts: Sequence[str]) -> Callable[[str], float | None] | None:
        return amount_reader(texts, self.decimal)

    def id_column(self, names: Sequence[str]) -> str | None:
        ids = [name for name in names if is_id_name(name)]
        return super().id_column(names) or (ids[0] if len(ids) == 1 else None)

    def _not_given(self, found: Mapping[str, Any]) -> dict[str, Any]:
        """What `recognise` has found, less what the user has given, which stays as it was spelled."""
        extended = ("units", "missing", "rename_labels")  # what is found for these includes what was given
        return {option: value for option, value in found.items() if option in extended or not getattr(self, option)}


class LabelledData(TableData):
    """A data set with a label for each row, which may be missing or need another name."""

    label: str = ""
    """The column of the label. Columns without a header are called 1, 2 and so on."""
    unlabelled: Literal["refuse", "skip", "keep"] = "refuse"
    """What to do with a row that has no label. `skip` leaves it out. For multi-label, `keep` says that none fits."""
    rename_labels: tuple[str, ...] = ()
    """Labels to read as others, each as OLD->NEW. With nothing after the arrow, OLD means that a row has no label."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for rule in self.rename_labels:
            if _ARROW not in rule or not rule.partition(_ARROW)[0].strip():
                raise ValueError(
                    f"data.rename_labels has '{rule}'. "
                    "Write it in quotes, as in --set 'data.rename_labels=Y->yes,N->no'."
                )

    @property
    def header_names(self) -> Collection[str]:
        return {*LABEL_NAMES, *named_columns(self.label, self.split_by)}

    @cached_property
    def _new_label_names(self) -> dict[str, str]:
        """What `rename_labels` makes of each label, by its `Labels.key`. An empty name stands for no label."""
        pairs = (rule.partition(_ARROW)[::2] for rule in self.rename_labels)
        return {Labels.key(old): new.strip() for old, new in pairs}

    def label_in(self, cell: Any) -> Any:
        """The label that a cell holds, under its new name if it has one. None if it holds none."""
        value = scalar(cell)
        if self._new_label_names and isinstance(value, str | int | float):
            value = self._new_label_names.get(Labels.key(value), value)
        return None if is_blank(value) or (isinstance(value, float) and math.isnan(value)) else value

    def amount_in(self, row: Row, column: str) -> float | None:
        """The label of a row as a number, or None if it has none."""
        label = self.label_in(row.cells.get(column))
        return None if label is None or math.isnan(number := row.amount(column, label)) else number

    def labelled(
        self, rows: Iterable[tuple[Any, Any, T]], path: Path | None, *, classes: bool, remedy: str = ""
    ) -> Iterator[tuple[Any, T]]:
        """Takes a place, a `label_in` and an item for each row, and gives the label and item of those with a label.

        A file in which all `classes` are -1 has none: that is how benchmarks hide the labels of their test rows.
        """
        rows, has_label = iter(rows), False
        first: list[tuple[Any, Any, T]] = []
        for row in rows:
            has_label = row[1] is not None and not (classes and str(row[1]).strip() == _HIDDEN)
            first.append(row)
            if has_label or len(first) > _MOST_HIDDEN:
                break
        if first and not has_label and len(first) <= _MOST_HIDDEN:
            raise MissingLabels(path if first[0][1] is None else f"{path} (every row has -1 in place of a label)")
        skipped = 0
        for place, label, item in chain(first, rows):
            if label is not None:
                yield label, item
            elif self.unlabelled == "skip":
                skipped += 1
            else:
                raise UserError(
                    f"{place}: the label is missing. "
                    f"Fill it in, or add --set data.unlabelled=skip to leave such rows out. {remedy}".strip()
                )
        if skipped:
            say(f"{path and path.name}: left out {skipped:,} rows that have no label.", once=True)

    def _labelled_cells(
        self, table: Iterable[Cells], column: str, path: Path | None, *, classes: bool
    ) -> Iterator[tuple[np.ndarray, Cells]]:
        """As `labelled`, for batches of rows. It gives their labels in an array: as they are spelled, or as amounts."""

        def parts() -> Iterator[tuple[str, Any, Any]]:
            for cells in table:
                labels = self._labels_in(cells, column, classes=classes)
                is_missing = np.equal(labels, np.array(None)) if classes else np.isnan(labels)
                yield from ((cells.where(row), None, None) for row in np.flatnonzero(is_missing))
                if len(labels := labels[~is_missing]):
                    shown = next((label for label in labels if label != _HIDDEN), _HIDDEN)
                    yield "", shown, (labels, cells[~is_missing] if is_missing.any() else cells)

        return (batch for _, batch in self.labelled(parts(), path, classes=classes))

    def _labels_in(self, cells: Cells, column: str, *, classes: bool) -> np.ndarray:
        if classes or self.rename_labels:
            texts = cells.texts(column)
            known = {text: self.label_in(text) for text in set(texts)}
            labels = list(map(known.__getitem__, texts))
            if classes:
                return np.fromiter(labels, object, len(labels))
            cells = replace(cells, columns={column: labels}, chosen=None)
        return cells.numbers([column], AS_CLASSES)[:, 0]


def ask_all(file: object, questions: Sequence[str]) -> None:
    """A question about one row begins with its place."""
    questions = [question.removeprefix(f"{file}: ") for question in questions]
    if len(questions) > 1:
        raise UserError("\n- ".join([f"{file} leaves {len(questions)} questions open:", *questions]))
    if questions:
        raise UserError(questions[0] if questions[0].startswith(f"{file},") else f"{file}: {questions[0]}")


def _table_of(format: Format, file: DataFile) -> Iterator[Cells]:
    return cells_of_rows(format.read(file), file.path)


def named_columns(*names: str) -> set[str]:
    """The columns that options give by their names in a header, rather than by their numbers."""
    return {column_name(name) for name in names if name and not name.strip().isdigit()}


def shortened(text: object, most: int = 100) -> str:
    spelled = str(text)
    return spelled if len(spelled) <= most else f"{spelled[: most - 3]}..."
