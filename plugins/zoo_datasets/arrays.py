"""Inputs of one shape with a class or a number each."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from zoo_core import MissingLabels, UserError, say
from zoo_datasets.headers import column_name
from zoo_datasets.numerals import numbers_among
from zoo_datasets.roles import LABEL_NAMES, is_row_number, named_labels
from zoo_datasets.tables import Row, TableData

_SAMPLE, _MOST_CLASSES = 2000, 20


@dataclass(frozen=True, slots=True)
class Point:
    where: str
    """The file and the line, for errors."""
    inputs: np.ndarray
    target: Any = None


class Arrays(TableData):
    """An .npz file with the arrays x and y, or a table of numbers with a column for the label."""

    suffixes: ClassVar[Sequence[str]] = (r"\.npz", *TableData.suffixes)

    task: Literal["", "classify", "regress"] = ""
    """Unset, it regresses on fractions or on more than 20 different numbers."""
    label: str = ""
    """The table's column to predict. Unset, the one with a usual name, else the only one with few values."""
    columns: tuple[str, ...] = ()
    """The table's columns to predict from. Unset, all the others but one that numbers the rows."""

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        found: dict[str, Any] = {}
        if files[0].suffix == ".npz":
            targets = [point.target for point in islice(self.read(files, labels=True), _SAMPLE)]
        else:
            rows = list(islice(self._rows(files), _SAMPLE))
            if not rows:
                raise UserError(f"There are no examples in {files[0]}. Check the file.")
            content = [name for name in rows[0].cells if not is_row_number(name, [row.text(name) for row in rows])]
            label = column_name(self.label) or _label_of(rows, content, files[0])
            others = [name for name in content if name != label]
            found = {"label": label, "columns": tuple(map(column_name, self.columns or others))}
            targets = [row.text(label) for row in rows]
            say(f"Predicting the column {label} from {', '.join(found['columns'])}.")
        numbers = set(numbers_among(targets))
        continuous = len(numbers) > _MOST_CLASSES or not all(number.is_integer() for number in numbers)
        return found | {"task": self.task or ("regress" if continuous else "classify")}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Point]:
        for path in files:
            if path.suffix == ".npz":
                yield from _stored_points(path, labels)
            else:
                yield from (self._point_of(row, labels) for row in self._rows([path]))

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Point]:
        for number, given in enumerate(inputs, 1):
            try:
                with np.errstate(over="raise"):
                    values = np.array(given.replace(",", " ").split() if isinstance(given, str) else given, np.float32)
            except (ValueError, FloatingPointError):
                raise UserError(f"input {number}: {given!r} is not numbers. Write them as '0.5, 2'.") from None
            yield Point(f"input {number}", values)

    def _rows(self, files: Sequence[Path]) -> Iterator[Row]:
        named = [name for name in map(column_name, (self.label, *self.columns)) if name and not name.isdigit()]
        return self.rows_of(files, (*LABEL_NAMES, *named))

    def _point_of(self, row: Row, labels: bool) -> Point:
        columns = self.columns or [name for name in row.cells if name not in (*LABEL_NAMES, "id")]
        inputs = np.array([row.number(name) for name in columns], np.float32)
        if not labels:
            return Point(row.where, inputs)
        if self.label not in row.cells or not row.text(self.label):
            raise MissingLabels(row.where)
        return Point(row.where, inputs, row.number(self.label) if self.task == "regress" else row.text(self.label))


def _label_of(rows: Sequence[Row], columns: Sequence[str], path: Path) -> str:
    most = min(_MOST_CLASSES, len(rows) // 2)
    few = [name for name in columns if 1 < len({row.text(name) for row in rows}) <= most]
    in_words = [name for name in few if not any(row.is_number(name) for row in rows if row.text(name))]
    names = named_labels(columns)[:1] or in_words or few  # an input cannot be words
    if len(names) != 1:
        raise UserError(
            f"Which column of {path} is the label? Name one of {', '.join(rows[0].cells)}: --set data.label=NAME."
        )
    return names[0]


def _stored_points(path: Path, labels: bool) -> Iterator[Point]:
    try:
        with np.load(path, allow_pickle=False) as file:
            inputs, targets = file["x"].astype(np.float32), file["y"] if labels and "y" in file else None
    except (KeyError, ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(
            f"Cannot read {path} ({error}). Write it with numpy.savez(FILE, x=inputs, y=targets)."
        ) from error
    if labels and targets is None:
        raise MissingLabels(path)
    if targets is not None and not targets.size == len(targets) == len(inputs):
        raise UserError(f"{path}: x has {len(inputs):,} rows, and y the shape {targets.shape}. Give one target a row.")
    for number, own in enumerate(inputs):
        yield Point(
            f"{path}, row {number + 1}", np.atleast_1d(own), None if targets is None else targets[number].item()
        )
