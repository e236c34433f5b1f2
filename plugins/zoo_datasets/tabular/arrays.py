"""Inputs of one shape with a class or a number each."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from zoo_core import MissingLabels, UserError, column_name, generator, say
from zoo_datasets.formats.tables import Npz
from zoo_datasets.tables.amounts import amount_options
from zoo_datasets.tables.cells import Cells
from zoo_datasets.tables.classes import ClassData
from zoo_datasets.tables.columns import LABEL_NAMES, SAMPLE, Columns, refuse_overlap
from zoo_datasets.tables.dataset import TableData, ask_all, named_columns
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
            return self._recognise_points(self.read(files, labels=True), files[0])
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
            spelled = self.label if column_name(self.label) == label else label
            return options | {"label": spelled, "columns": tuple(inputs)}

    def _recognise_points(self, points: Iterable[Point], origin: object) -> dict[str, Any]:
        """The options that the targets of the first points settle."""
        columns = Columns((Row(point.where, {"y": point.target}) for point in islice(points, SAMPLE)), origin)
        found = self._task_options(columns, "y")
        ask_all(origin, columns.questions)
        return found

    def _task_options(self, columns: Columns, label: str) -> dict[str, Any]:
        given = next((task for task, name in self.task_names.items() if name == self.task), "")
        target, options = self._recognise_target(columns, label, given)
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
                cells = Cells.of_rows([Row.of(f"input {number}", given)], None)
                yield from self._points(replace(cells, notation=self.notation), [None])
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
        table, label = self.table([path], labels=labels), column_name(self.label)
        if not labels:
            yield from (point for cells in table for point in self._points(cells, repeat(None)))
            return
        first, has_classes = list(islice(table, 1)), self.task != "regress"
        label = label or next((name for cells in first for name in LABEL_NAMES if name in cells.columns), "")
        for targets, cells in self._labelled_cells(chain(first, table), label, path, classes=has_classes):
            yield from self._points(cells, (str(each).strip() for each in targets) if has_classes else targets.tolist())

    def _points(self, cells: Cells, targets: Iterable[Any]) -> Iterator[Point]:
        columns = self.columns or [name for name in cells.columns if name not in (*LABEL_NAMES, "id")]
        if absent := [name for name in columns if name not in cells.columns]:
            raise UserError(f"{cells.where(0)} has no column '{absent[0]}'. It has: {', '.join(cells.columns)}.")
        inputs: Iterable[np.ndarray]
        if len(columns) == 1 and as_list(cells.values(columns[0])[0]) is not None:
            inputs = (_array_in(row, columns[0]) for row in cells.rows())
        else:
            inputs = np.ascontiguousarray(cells.numbers(columns), np.float32)
        for row, values, target in zip(cells.rows(), inputs, targets, strict=False):
            yield Point(row.where, values, target, row)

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


def _array_in(row: Row, column: str) -> np.ndarray:
    with suppress(ValueError, TypeError):
        if (listed := as_list(row.cells.get(column))) is not None:
            return np.array(listed, np.float32)
    raise UserError(f"{row.where}: '{column}' is not an array of numbers. Mend that row.")


def _usual_inputs(columns: Columns, label: str, *, classes: bool) -> list[str]:
    others = [name for name in columns.names if name != label]
    roles = {name: role_of(columns, name, lambda column: column.kind == "nested") for name in others}
    inputs = [name for name, role in roles.items() if role in INPUTS]
    roles |= leaks(columns, columns[label], inputs, inputs, classes=classes)
    say_what_is_left_out(roles, "data.columns")
    return [name for name, role in roles.items() if role in INPUTS]
