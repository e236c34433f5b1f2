"""Sequences with targets of two classes: long tables, and the files of the UCR archive."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np

from zoo_core import MissingLabels, UserError, say, text_files
from zoo_datasets import Row, TableData

_USUAL = {
    "entity": ("entity", "entity_id", "id", "user", "user_id", "customer", "customer_id", "patient", "patient_id"),
    "time": ("time", "timestamp", "date", "datetime", "t", "step", "day", "hour", "month"),
    "label": ("target", "label", "class", "y"),
}
_SAMPLE = 2000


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

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        first = text_files.first_line(files[0])
        if self.layout == "ucr" or (
            not self.layout and not self.entity and re.fullmatch(r"([-+\d\s.,eE]|NaN)+", first)
        ):
            return {"layout": "ucr", "numeric": ("value",)}
        rows = list(islice(self._rows(files), _SAMPLE))
        if not rows:
            raise UserError(f"There are no examples in {files[0]}. Check the file.")
        found: dict[str, Any] = {role: self._column(role, rows[0]) for role in _USUAL}
        lists = ("numeric", "categorical", "static", "identifiers")
        found |= {kind: tuple(name.strip().lower() for name in getattr(self, kind)) for kind in lists}
        if not (self.numeric or self.categorical):
            taken = [*(found[role] for role in _USUAL), *found["identifiers"]]
            # One stray word in a column of numbers is an error at its line, not a reason to embed every number.
            share = {
                name: np.mean([row.is_number(name) for row in rows]) for name in rows[0].cells if name not in taken
            }
            found["numeric"] = tuple(name for name in share if share[name] > 0.9)
            found["categorical"] = tuple(name for name in share if share[name] <= 0.9)
        features = {*found["numeric"], *found["categorical"]}
        if not features > set(found["static"]):
            raise UserError(f"data.static must name some, not all, of the features: {', '.join(sorted(features))}.")
        told = {role: names if isinstance(names, str) else ", ".join(names) for role, names in found.items() if names}
        say("; ".join(f"{role}: {names}" for role, names in told.items()) + ".")
        return found | {"layout": "long"}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Series]:
        """A long table is grouped in memory. Entities come in the order of their first rows."""
        if self.layout == "ucr":
            yield from (series for path in files for series in _ucr(path))
            return
        by_entity: dict[str, list[Row]] = {}
        for row in self._rows(files):
            if not row.text(self.entity):
                raise UserError(
                    f"{row.where}: {self.entity} is empty, so the row belongs to no one. Mend or remove it."
                )
            by_entity.setdefault(row.text(self.entity), []).append(row)
        yield from (self._series(sorted(rows, key=self._moment), labels) for rows in by_entity.values())

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Series]:
        if self.layout != "ucr":
            raise UserError("This model was trained on a long table, and predicts from one. Give it with --data.")
        for number, given in enumerate(inputs, 1):
            yield _values(_fields(given) if isinstance(given, str) else list(map(str, given)), f"input {number}", ())

    def _rows(self, files: Sequence[Path]) -> Iterator[Row]:
        named = [name.lower() for name in (self.entity, self.time, self.label) if name and not name.isdigit()]
        return self.rows_of(files, [*named, *(name for names in _USUAL.values() for name in names)])

    def _column(self, role: str, row: Row) -> str:
        name = getattr(self, role).strip().lower() or next((name for name in _USUAL[role] if name in row.cells), "")
        if name not in row.cells:
            raise UserError(
                f"{row.where}: which column is the {role}? Name one of {', '.join(row.cells)}: data.{role}."
            )
        return name

    def _moment(self, row: Row) -> float:
        if row.is_number(self.time) and np.isfinite(number := row.number(self.time)):
            return number
        try:
            moment = datetime.fromisoformat(row.text(self.time))
        except ValueError:
            raise UserError(
                f"{row.where}: the time '{row.text(self.time)}' is no number and no date such as 2024-12-31. Mend it."
            ) from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def _series(self, rows: Sequence[Row], labels: bool) -> Series:
        if labels and (bare := [row for row in rows if self.label not in row.cells or not row.text(self.label)]):
            raise MissingLabels(bare[0].where)
        return Series(
            where=[row.where for row in rows],
            numbers=np.array([[row.number(name) for name in self.numeric] for row in rows]),
            categories=[[row.text(name) for name in self.categorical] for row in rows],
            labels=[row.text(self.label) for row in rows] if labels else (),
            names=[{name: row.text(name) for name in (self.entity, self.time, *self.identifiers)} for row in rows],
        )


def _fields(line: str) -> list[str]:
    return re.split(r"\s*,\s*|\s+", line.strip())


def _ucr(path: Path) -> Iterator[Series]:
    for number, line in enumerate(text_files.read_lines(path), 1):
        if line.strip():
            label, *fields = _fields(line)
            where = f"{path}, line {number}"
            yield _values(fields, where, [f"{Row(where, {'label': label}).number('label'):g}"])


def _values(fields: Sequence[str], where: str, labels: Sequence[str]) -> Series:
    """The archive fills a short series up with NaN."""
    row = Row(where, {str(number): field for number, field in enumerate(fields, 1 + len(labels))})
    values = np.array([row.number(column) for column in row.cells])
    if not np.isfinite(values).any():
        raise UserError(f"{where} has no values. Give the series as numbers with commas or spaces between them.")
    values = values[: np.flatnonzero(np.isfinite(values))[-1] + 1]
    return Series([where] * len(values), values[:, None], [()] * len(values), labels)
