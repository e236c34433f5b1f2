"""Inputs of one shape with a class or a number each."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from zoo_core import MissingLabels, UserError, generator, say
from zoo_datasets.formats.tables import Npz
from zoo_datasets.tables.amounts import amount_options
from zoo_datasets.tables.classes import ClassData
from zoo_datasets.tables.columns import LABEL_NAMES, SAMPLE, Columns, refuse_overlap
from zoo_datasets.tables.dataset import TableData, ask_all, named_columns
from zoo_datasets.tables.headers import column_name
from zoo_datasets.tables.roles import INPUTS, leaks, role_of, say_what_is_left_out
from zoo_datasets.tables.rows import Row, as_list
from zoo_datasets.tables.targets import AMOUNTS, CLASSES

_MADE_UP = 8


@dataclass(frozen=True, slots=True)
class Point:
    """An array of inputs, and its target if it has one."""

    where: str
    """The file and the line, for errors."""
    inputs: np.ndarray
    target: Any = None
    row: Row | None = field(default=None, compare=False, repr=False)
    """The row of a table that it comes from."""


class Arrays(ClassData):
    """An .npz file with the arrays x and y, or a table of numbers with a column for the label."""

    may_be_random: ClassVar[bool] = False
    suffixes: ClassVar[Sequence[str]] = (r"\.npz", *TableData.suffixes)
    task_names: ClassVar[Mapping[str, str]] = {CLASSES: "classify", AMOUNTS: "regress"}

    task: Literal["", "classify", "regress"] = ""
    """Unset, it is recognised."""
    columns: tuple[str, ...] = ()
    """The table's columns to predict from. Unset, all the others but those that number or name the rows."""

    @property
    def header_names(self) -> Collection[str]:
        return {*super().header_names, *named_columns(*self.columns)}

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        if isinstance(self.name_format(files[0])[0], Npz):
            if self.label not in ("", "y") or self.columns:
                raise UserError(
                    f"{files[0]} holds the arrays x and y, not columns. Leave data.label and data.columns out."
                )
            return self.recognise_points(self.read(files, labels=True), files[0])
        with self.profile(files) as columns:
            inputs = [columns.named("columns", name) for name in self.columns]
            label = columns.named("label", self.label)
            refuse_overlap({"label": [label], "columns": inputs})
            label = label or columns.usual_label(inputs) or columns.label_among_features(inputs, takes="numbers")
            options = self._task_options(columns, label)
            inputs = inputs or _usual_inputs(columns, label, classes=options["task"] != "regress")
            if not inputs:
                raise UserError(f"{files[0]} has no column to learn from besides '{label}'. Check its separator.")
            say(f"Predicting the column {label} from {', '.join(inputs)}.")
            flat = [name for name in inputs if columns[name].kind != "nested"]
            options |= amount_options(columns, flat, "data.columns names the columns to read.")
            return options | {
                "label": self.label if column_name(self.label) == label else label,
                "columns": tuple(inputs),
            }

    def recognise_points(self, points: Iterable[Point], origin: object) -> dict[str, Any]:
        """The options that the targets of the first points settle."""
        columns = Columns((Row(point.where, {"y": point.target}) for point in islice(points, SAMPLE)), origin)
        found = self._task_options(columns, "y")
        ask_all(origin, columns.questions)
        return found

    def _task_options(self, columns: Columns, label: str) -> dict[str, Any]:
        given = next((task for task, name in self.task_names.items() if name == self.task), "")
        target, options = self.recognise_target(columns, label, given)
        return options | {"task": self.task_names.get(target.task)}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Point]:
        for path in files:
            is_stored = isinstance(self.format_of(path, labels=labels)[0], Npz)
            yield from self._stored_points(path, labels) if is_stored else self._points_of_table(path, labels)

    @property
    def input_kind(self) -> Literal["numbers"]:
        return "numbers"

    @property
    def input_columns(self) -> Sequence[str]:
        return self.columns

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Point]:
        """Each is an array, a list, numbers in a text, or a dict by column."""
        for number, given in enumerate(inputs, 1):
            if isinstance(given, Mapping):
                yield self._point_of(replace(Row.of(f"input {number}", given), notation=self.notation), None)
                continue
            try:
                with np.errstate(over="raise"):
                    values = np.array(given.replace(",", " ").split() if isinstance(given, str) else given, np.float32)
            except (ValueError, TypeError, FloatingPointError):
                raise UserError(f"input {number}: {given!r} is not numbers. Write them as '0.5, 2'.") from None
            yield Point(f"input {number}", values)

    def made_up_inputs(self, examples: Sequence[Point] | None) -> Sequence[Any]:
        if not examples:
            return super().made_up_inputs(examples)
        inputs = np.stack([point.inputs for point in examples])
        drawn = generator("made up").normal(inputs.mean(axis=0), inputs.std(axis=0), (_MADE_UP, *inputs.shape[1:]))
        if (inputs == inputs.round()).all():  # they may be ids
            drawn = drawn.round()
        return list(drawn.clip(inputs.min(), inputs.max()).astype(np.float32))

    def show(self, example: Point) -> str:
        values = ", ".join(f"{value:g}" for value in example.inputs.ravel()[:12].tolist())
        more = ", ..." if example.inputs.size > 12 else ""
        shape = f" of the shape {list(example.inputs.shape)}" if example.inputs.ndim > 1 else ""
        return f"[{values}{more}]{shape} -> {example.target}"

    def classes_of(self, examples: Sequence[Point]) -> Sequence[Any] | None:
        return [point.target for point in examples] if self.task == "classify" else None

    def _points_of_table(self, path: Path, labels: bool) -> Iterator[Point]:
        rows, label = self.rows_of([path], labels=labels), column_name(self.label)
        if not labels:
            yield from (self._point_of(row, None) for row in rows)
            return
        first = list(islice(rows, 1))
        label = label or next((name for row in first for name in LABEL_NAMES if name in row.cells), "")
        has_classes, rows = self.task != "regress", chain(first, rows)
        found = (
            (r.where, self.label_in(r.cells.get(label)) if has_classes else self.amount_in(r, label), r) for r in rows
        )
        for target, row in self.labelled(found, path, classes=has_classes):
            yield self._point_of(row, str(target).strip() if has_classes else target)

    def _point_of(self, row: Row, target: Any) -> Point:
        columns = self.columns or [name for name in row.cells if name not in (*LABEL_NAMES, "id")]
        if len(columns) == 1 and (listed := as_list(row.cells.get(columns[0]))) is not None:
            try:
                return Point(row.where, np.array(listed, np.float32), target, row)
            except (ValueError, TypeError):
                raise UserError(f"{row.where}: '{columns[0]}' is not an array of numbers. Mend that row.") from None
        return Point(row.where, np.array([row.number(name) for name in columns], np.float32), target, row)

    def _stored_points(self, path: Path, labels: bool) -> Iterator[Point]:
        inputs, targets = Npz().arrays(path)
        if labels and targets is None:
            raise MissingLabels(path)
        points = (Point(f"{path}, row {n}", np.atleast_1d(row).astype(np.float32)) for n, row in enumerate(inputs, 1))
        if not labels or targets is None:
            return points
        found = ((point.where, self.label_in(y.item()), point) for point, y in zip(points, targets, strict=True))
        labelled = self.labelled(found, path, classes=self.task != "regress")
        return (Point(point.where, point.inputs, target) for target, point in labelled)


def _usual_inputs(columns: Columns, label: str, *, classes: bool) -> list[str]:
    roles = {
        name: role_of(columns, name, lambda column: column.kind == "nested") for name in columns.names if name != label
    }
    roles |= {
        name: "ids"
        for name in roles
        if columns[name].is_id and columns[name].is_always_new and not columns[name].has_fractions
    }
    inputs = [name for name, role in roles.items() if role in INPUTS]
    roles |= leaks(columns, columns[label], inputs, inputs, classes=classes)
    say_what_is_left_out(roles, "data.columns")
    return [name for name, role in roles.items() if role in INPUTS]
