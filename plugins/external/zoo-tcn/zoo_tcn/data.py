"""Sequences with targets of two classes: long tables, and the files of the UCR archive."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal
from unicodedata import normalize

import numpy as np

from zoo_core import DataFile, MissingLabels, UserError, binary_tables, say
from zoo_datasets import Columns, Row, TableData

_USUAL = {
    "entity": ("entity", "entity_id", "id", "user", "user_id", "customer", "customer_id", "patient", "patient_id"),
    "time": ("time", "timestamp", "date", "datetime", "t", "step", "day", "hour", "month"),
    "label": ("target", "label", "class", "y"),
}


@dataclass(frozen=True)
class Series:
    """Shapes: T steps. The columns stand in the order of the options."""

    where: Sequence[str]
    """The file and the line of each step, for errors."""
    numbers: np.ndarray
    """(T, numeric), NaN where one is missing."""
    categories: Sequence[Sequence[str]] = ()
    """(T, categorical)."""
    labels: Sequence[str] = ()
    """One for each step, or one for the whole series."""
    names: Sequence[Mapping[str, str]] = ()
    """For each step, the cells that predictions repeat."""


class Sequences(TableData):
    """A long table with a row for each entity and time; or UCR files, with a label and a series on each line."""

    layout: Literal["", "long", "ucr"] = ""
    """Unset, a file that begins with a row of numbers is UCR's."""
    entity: str = ""
    """The column that says whose row it is. Unset, one with a usual name, such as entity or id."""
    time: str = ""
    """The column to sort each entity's rows by: numbers or ISO dates. Unset, one with a usual name."""
    time_format: str = ""
    """For dates that are not ISO's, as `strptime` takes it: %d/%m/%Y, say."""
    label: str = ""
    """The column with the target. Unset, one with a usual name."""
    numeric: tuple[str, ...] = ()
    """Columns of numbers. If this and `categorical` are unset, all other columns are sorted into the two."""
    categorical: tuple[str, ...] = ()
    """Columns whose values are embedded."""
    static: tuple[str, ...] = ()
    """Those of both kinds that do not change over time. They go straight to the head."""
    identifiers: tuple[str, ...] = ()
    """Columns that are no features, and that predictions repeat."""

    @property
    def header_names(self) -> Collection[str]:
        named = [name.lower() for name in (self.entity, self.time, self.label) if name and not name.isdigit()]
        return [*named, *(name for names in _USUAL.values() for name in names)]

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        if self.layout == "ucr" or (not (self.layout or self.entity) and self._begins_with_numbers(files[0])):
            return {"layout": "ucr", "numeric": ("value",)}
        columns = Columns(self.rows_of(files), files[0]).need_rows()
        found: dict[str, Any] = {role: self._column(role, columns) for role in _USUAL}
        for kind in ("numeric", "categorical", "static", "identifiers"):
            found[kind] = tuple(columns.named(kind, name) for name in getattr(self, kind))
        if not (self.numeric or self.categorical):
            taken = [*(found[role] for role in _USUAL), *found["identifiers"]]
            others = [name for name in columns.names if name not in taken]
            # One stray word in a column of numbers is an error at its line, not a reason to embed every number.
            found["numeric"] = tuple(name for name in others if columns[name].share_of_numbers > 0.9)
            found["categorical"] = tuple(name for name in others if name not in found["numeric"])
        features = {*found["numeric"], *found["categorical"]}
        if not features > set(found["static"]):
            raise UserError(f"data.static must name some, not all, of the features: {', '.join(sorted(features))}.")
        told = {role: names if isinstance(names, str) else ", ".join(names) for role, names in found.items() if names}
        say("; ".join(f"{role}: {names}" for role, names in told.items()) + ".")
        return found | {"layout": "long"}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Series]:
        """A long table is grouped in memory. Entities come in the order of their first rows."""
        if self.layout == "ucr":
            yield from (series for path in files for series in map(_labelled, self._ucr_rows(path)))
            return
        by_entity: dict[str, list[Row]] = {}
        for row in self.rows_of(files):
            if not row.text(self.entity):
                raise UserError(
                    f"{row.where}: {self.entity} is empty, so the row belongs to no one. Mend or remove it."
                )
            by_entity.setdefault(row.text(self.entity), []).append(row)
        yield from (self._series(sorted(rows, key=self._moment), labels) for rows in by_entity.values())

    @property
    def input_kind(self) -> Literal["numbers", "row"]:
        return "numbers" if self.layout == "ucr" else "row"

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Series]:
        """Each is a series of numbers, or for a long table the rows of one entity, as a list of dicts."""
        for number, given in enumerate(inputs, 1):
            if self.layout == "ucr":
                line = given if isinstance(given, str) else ";".join(map(str, given))
                yield _values(_row_of(line, f"input {number}"), ())
            elif isinstance(given, list) and given and all(isinstance(row, Mapping) for row in given):
                rows = [Row.of(f"input {number}, row {step}", cells) for step, cells in enumerate(given, 1)]
                if len({row.text(self.entity) for row in rows}) > 1:
                    raise UserError(f"input {number} has rows of more than one {self.entity}. Give each its own input.")
                yield self._series(sorted(rows, key=self._moment), labels=False)
            else:
                raise UserError(
                    "This model was trained on a long table, and predicts from one. Give it with --data, or give each "
                    "input as a list of one entity's rows."
                )

    def _begins_with_numbers(self, path: Path) -> bool:
        if path.suffix.lower() == ".xlsx":
            _, cells = next(binary_tables.sheet_rows(path, self.dialect(()).sheet, self.header_names), (0, []))
            line = ";".join(cells)
        else:
            line = DataFile(path, self).start.lstrip().partition("\n")[0]
        first = _row_of(line.replace('"', ""), "")
        return len(first.cells) > 1 and all(map(first.is_number, first.cells))

    def _ucr_rows(self, path: Path) -> Iterator[Row]:
        """The archive's older files have runs of spaces, which no table has."""
        file = DataFile(path, self)
        if not file.start or re.search('[\t;"]', file.start):
            return replace(self, header=bool(self.header)).rows_of([path])
        lines = enumerate(file.lines(), 1)
        return (_row_of(line, f"{path}, line {number}") for number, line in lines if line.strip(", "))

    def _column(self, role: str, columns: Columns) -> str:
        usual = (name for name in _USUAL[role] if name in columns)
        if not (name := columns.named(role, getattr(self, role)) or next(usual, "")):
            raise columns.ask(role, f"no column is evidently the {role} (a series on each line needs data.layout=ucr)")
        return name

    def _moment(self, row: Row) -> float:
        text = row.text(self.time)
        if not self.time_format and row.is_number(self.time) and np.isfinite(number := row.number(self.time)):
            return number
        try:
            moment = datetime.strptime(text, self.time_format) if self.time_format else datetime.fromisoformat(text)
        except ValueError:
            raise UserError(
                f"{row.where}: the time '{text}' is not {self.time_format or 'a number or a date such as 2024-12-31'}. "
                "Mend it, or give its form, as in --set data.time_format=%d/%m/%Y."
            ) from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def _series(self, rows: Sequence[Row], labels: bool) -> Series:
        if labels and (bare := [row for row in rows if self.label not in row.cells or not row.text(self.label)]):
            raise MissingLabels(bare[0].where)
        return Series(
            where=[row.where for row in rows],
            numbers=np.array([[row.number(name) for name in self.numeric] for row in rows]),
            categories=[[normalize("NFC", row.text(name)) for name in self.categorical] for row in rows],
            labels=[row.text(self.label) for row in rows] if labels else (),
            names=[{name: row.text(name) for name in (self.entity, self.time, *self.identifiers)} for row in rows],
        )


def _row_of(line: str, where: str) -> Row:
    """A comma parts two numbers, unless something else does so in this line."""
    parts_otherwise = re.search(r";|\d\s+[-+\d]", line)
    fields = re.split(r"\s*;\s*|,?\s+" if parts_otherwise else r"\s*,\s*|\s+", line.strip())
    return Row(where, {str(number): field for number, field in enumerate(fields, 1)})


def _labelled(row: Row) -> Series:
    first, *others = row.cells
    return _values(replace(row, cells={name: row.cells[name] for name in others}), [f"{row.number(first):g}"])


def _values(row: Row, labels: Sequence[str]) -> Series:
    """The archive fills a short series up with NaN."""
    values = np.array([row.number(column) for column in row.cells])
    if not np.isfinite(values).any():
        raise UserError(f"{row.where} has no values. Give the series as numbers with commas or spaces between them.")
    values = values[: np.flatnonzero(np.isfinite(values))[-1] + 1]
    return Series([row.where] * len(values), values[:, None], [()] * len(values), labels)
