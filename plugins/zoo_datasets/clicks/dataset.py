"""The data set of the click recipes."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from zoo_core import MissingLabels, UserError, say
from zoo_datasets import records
from zoo_datasets.clicks.blocks import Block, parse_label, parse_labels, parse_numbers
from zoo_datasets.headers import column_name
from zoo_datasets.numerals import is_missing, is_number, parse_number
from zoo_datasets.roles import LABEL_NAMES, is_row_number, named_labels
from zoo_datasets.tables import (
    BINARY_TABLES,
    TableData,
    is_json,
    open_delimited,
    read_rows,
    scalar,
)

CRITEO = (*(f"i{n}" for n in range(1, 14)), *(f"c{n}" for n in range(1, 27)))
ENCODED = ("feat_ids", "feat_vals")
_LABEL_NAMES = (*LABEL_NAMES, "clicked", "is_click")
_CODE = re.compile(r"c\d+|.*[ _]id|.*(zip|code)")
_SAMPLE = 5000


@dataclass(frozen=True)
class _Table:
    names: Sequence[str]
    rows: Iterator[tuple[Any, Sequence[str]]]
    """Each row's line, or its whole place, and its cells."""
    path: Path | None = None
    decimal_comma: bool = False

    def where(self, place: Any) -> str:
        return f"{self.path}, line {place}" if isinstance(place, int) else place


class Clicks(TableData):
    """Rows of numbers and categories with a label of 0 or 1.

    Criteo's raw file or a CSV of it; your own CSV, TSV or JSON lines; ModelZoo's encoded MindRecord or TFRecord.
    """

    suffixes: ClassVar[Sequence[str]] = (r"\.(txt|tsv|csv)", r"\.jsonl?", BINARY_TABLES, *records.SUFFIXES)
    chunk_size: ClassVar[int] = 20_000

    label: str = ""
    """The column of the label. Columns without a header are called 1, 2 and so on."""
    numeric: tuple[str, ...] = ()
    """Columns to read as amounts. Those not named here or below are recognised."""
    categorical: tuple[str, ...] = ()
    """Columns to read as categories, even if they hold numbers."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out."""

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        if _is_encoded(files):
            return {}
        table = self._open(files[0])
        sample = [cells for _, cells in islice(table.rows, _SAMPLE)]
        if not sample:
            raise UserError(f"{files[0]} has no rows. Give a file with examples in it.")
        values = {name: [cells[column] for cells in sample] for column, name in enumerate(table.names)}
        roles = {
            name: role
            for role in ("numeric", "categorical", "ignore")
            for name in map(column_name, getattr(self, role))
        }
        if unknown := [name for name in (*roles, column_name(self.label)) if name and name not in values]:
            raise UserError(f"{files[0]} has no column '{unknown[0]}'. It has {', '.join(values)}.")
        label = column_name(self.label) or _label_of({n: v for n, v in values.items() if n not in roles}, files[0])
        roles = {name: roles.get(name) or _role_of(name, values[name], table.names) for name in values if name != label}
        found = {
            role: tuple(name for name in roles if roles[name] == role) for role in ("numeric", "categorical", "ignore")
        }
        if not found["numeric"] + found["categorical"]:
            raise UserError(f"{files[0]} has no column to learn from besides '{label}'. Check its separator.")
        listed = (f"{role.capitalize()}: {', '.join(names)}." for role, names in found.items() if names)
        say(" ".join([f"Label: {label}.", *listed]))
        return {"label": label, **found}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Block]:
        if _is_encoded(files):
            return (_encoded_block(features, where, labels) for where, features in records.read_records(files))
        return (block for path in files for block in self._blocks(self._open(path), labels))

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Block]:
        """Each is a dict by column, or a line of the numeric and then the categorical columns, as in TSV or CSV."""
        names = (*self.numeric, *self.categorical)
        rows = ((f"input {n}", _cells_of_input(given, names, f"input {n}")) for n, given in enumerate(inputs, 1))
        return self._blocks(_Table(names, rows), False)

    def in_chunks(self, examples: Iterable[Any]) -> Iterator[Block]:
        return iter(examples)

    def _open(self, path: Path) -> _Table:
        dialect = self.dialect(
            {*_LABEL_NAMES, "id", *CRITEO, *(n for n in (*self.numeric, *self.categorical) if not n.isdigit())}
        )
        if records.is_record_file(path) or is_json(path):
            rows = read_rows([path], dialect)
            top = list(islice(rows, _SAMPLE))
            names = list(dict.fromkeys(name for row in top for name in row.cells))
            return _Table(
                names,
                ((row.where, [_spelled(row.cells.get(name)) for name in names]) for row in chain(top, rows)),
                path,
            )
        table = open_delimited(path, dialect)
        top_rows = list(islice(table.rows, 100))
        criteo = _criteo_names(table.names, [cells for _, cells in top_rows])
        return _Table(criteo or table.names, chain(top_rows, table.rows), path, table.decimal_comma)

    def _blocks(self, table: _Table, labels: bool) -> Iterator[Block]:
        if not self.numeric + self.categorical:
            raise UserError(
                "This model was trained on encoded records, so it reads only records that are encoded alike."
            )
        if table.names and (absent := [n for n in (*self.numeric, *self.categorical) if n not in table.names]):
            raise UserError(
                f"{table.path} lacks the column '{absent[0]}', which this model reads. It has {', '.join(table.names)}."
            )
        label = next((name for name in (self.label, *_LABEL_NAMES) if name in table.names), None)
        if table.names and labels and (label is None or label in (*self.numeric, *self.categorical)):
            raise MissingLabels(table.path)
        while rows := list(islice(table.rows, self.chunk_size)):
            yield self._block(table, rows, label if labels else None)

    def _block(self, table: _Table, rows: Sequence[tuple[Any, Sequence[str]]], label: str | None) -> Block:
        def where(row: int) -> str:
            return table.where(rows[row][0])

        cells = np.array([each for _, each in rows], object)
        numbers = np.empty((len(rows), len(self.numeric)))
        for column, name in enumerate(self.numeric):
            numbers[:, column] = parse_numbers(
                cells[:, table.names.index(name)], name, where, decimal_comma=table.decimal_comma
            )
        categories = cells[:, [table.names.index(name) for name in self.categorical]]
        return Block(numbers, categories, parse_labels(cells[:, table.names.index(label)], where) if label else None)


def _criteo_names(names: Sequence[str], sample: Sequence[Sequence[str]]) -> list[str] | None:
    """For Criteo's layout with no header or with numbered names, with or without a label and a row number."""
    may_end_in_separator = len(names) > 39 and not any(cells[-1].strip() for cells in sample)
    if may_end_in_separator and all(re.fullmatch("[0-9a-f]{8}", cells[-27]) for cells in sample):
        return _criteo_names(names[:-1], [cells[:-1] for cells in sample])
    if not 39 <= len(names) <= 41 or not all(re.fullmatch(r"(_c|col_?)?\d+", name) for name in names):
        return None
    hashed = all(re.fullmatch("[0-9a-f]{8}|", cell.strip()) for cells in sample for cell in cells[-26:])
    if not hashed and len(names) == 41:
        return None
    if len(names) == 40 and sum(parse_label(cells[0]) >= 0 for cells in sample) <= len(sample) / 2:
        return ["id", *CRITEO] if hashed else None
    return [*("id", "label")[41 - len(names) :], *CRITEO] if hashed or _ends_in_text(sample) else None


def _ends_in_text(sample: Sequence[Sequence[str]]) -> bool:
    def has_text(column: int) -> bool:
        return any(parse_number(cells[column], decimal_comma=False) is None for cells in sample)

    return has_text(-26) and sum(map(has_text, range(-39, -26))) <= 1


def _label_of(values: Mapping[str, Sequence[str]], file: Path) -> str:
    named = named_labels(list(values), _LABEL_NAMES)
    binary = [name for name, cells in values.items() if set(map(parse_label, set(cells))) == {0, 1}]
    candidates = named[:1] if "label" in named else named or [name for name in binary if name not in CRITEO]
    if not candidates:
        raise MissingLabels(f"{file} (no column holds only 0 and 1; --set data.label=NAME names the label's)")
    if len(candidates) > 1:
        raise UserError(f"{file}: the label could be {' or '.join(candidates)}. Say which with --set data.label=NAME.")
    return candidates[0]


def _role_of(name: str, cells: Sequence[str], names: Sequence[str]) -> str:
    if is_row_number(name, cells):
        return "ignore"
    if name in CRITEO and set(CRITEO) <= set(names):
        return "numeric" if name.startswith("i") else "categorical"
    numbers = [is_number(cell) or is_missing(cell) for cell in cells if cell.strip()]
    is_numeric = numbers.count(False) < 0.05 * len(numbers)  # a few words among numbers are faults, and are reported
    return "numeric" if is_numeric and not _CODE.fullmatch(name) else "categorical"


def _spelled(value: Any) -> str:
    return "" if value is None else str(scalar(value))


def _cells_of_input(given: Any, names: Sequence[str], where: str) -> list[str]:
    if isinstance(given, Mapping):
        by_name = {column_name(name): value for name, value in given.items()}
        cells = [_spelled(by_name[name]) for name in names if name in by_name]
    else:
        cells = given.split("\t") if "\t" in str(given) else next(csv.reader([str(given).replace("\n", " ")]), [])
    if len(cells) != len(names):
        raise UserError(
            f"{where} has {len(cells)} of the {len(names)} fields that this model reads: {', '.join(names)}."
        )
    return cells


def _is_encoded(files: Sequence[Path]) -> bool:
    first = islice(records.read_records(files), 1) if records.is_record_file(files[0]) else ()
    return any(ENCODED[0] in features for _, features in first)


def _encoded_block(features: Mapping[str, Any], where: str, labels: bool) -> Block:
    if labels and "label" not in features:
        raise MissingLabels(where)
    ids, values = (np.ravel(features.get(name, ())) for name in ENCODED)
    truth = np.ravel(features["label"]) if "label" in features else None
    rows = len(truth) if truth is not None else max(len(ids) // len(CRITEO), 1)
    sound = len(ids) == len(values) and rows and len(ids) and len(ids) % rows == 0 and ids.dtype.kind in "iu"
    if not (sound and np.isfinite(values).all() and (not labels or np.isin(features["label"], (0, 1)).all())):
        raise UserError(
            f"{where}: feat_ids and feat_vals must hold as many ids and finite values for each label, "
            "and each label must be 0 or 1. Write the records again."
        )
    return Block(
        values.reshape(rows, -1),
        ids.reshape(rows, -1),
        truth.astype(np.int8) if labels and truth is not None else None,
        where,
    )
