"""The base of the data sets whose rows have one class, a number, or several labels."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from zoo_core import Labels, UserError, column_name, say
from zoo_datasets.tables.classes import ClassData
from zoo_datasets.tables.columns import Columns
from zoo_datasets.tables.dataset import shortened
from zoo_datasets.tables.joined import flags_in, listed_in, split_cell
from zoo_datasets.tables.label_lists import listed_labels
from zoo_datasets.tables.rows import Row, is_blank, scalar
from zoo_datasets.tables.targets import AMOUNTS, CLASSES, SEVERAL


class TargetData(ClassData):
    """A data set that reads each way in which a table may give a row its class, its number or its labels."""

    task_names: ClassVar[Mapping[str, str]] = {**ClassData.task_names, SEVERAL: SEVERAL}

    task: str = ""
    """What the labels are. Unset, it is recognised."""
    label_columns: tuple[str, ...] = ()
    """For multi-label data with a column of 0 and 1 for each label: those columns."""
    label_separator: str = ""
    """What joins several labels in one cell. Unset, it is recognised."""
    label_flags: bool = False
    """Whether a cell holds a 0 or a 1 for each label, as in [0, 1, 1]. Unset, it is recognised."""
    label_names: tuple[str, ...] = ()
    """Names for labels or tags that are numbers, from 0 on. For tags and multi-label data, labels.txt may give them."""

    def __post_init__(self) -> None:
        if (self.label_columns or self.label_separator) and self.task and self.target_kind != SEVERAL:
            raise ValueError(f"data.label_columns and data.label_separator are for multi-label, not {self.task}.")
        super().__post_init__()

    @property
    def target_kind(self) -> str:
        """The kind of the task, such as `classification`, `regression` or `multi-label`."""
        return self.task or CLASSES

    def all_labels(self) -> tuple[str, ...]:
        """The labels in the order of their list or their columns, once they are recognised. Empty if it has neither."""
        return tuple(dict.fromkeys(filter(None, map(self.label_in, self.label_names or self.label_columns))))

    def learn_labels(self, seen: Iterable[Iterable[Any]], origin: str) -> Labels:
        """The labels of multi-label data, from those of each training row."""
        if listed := self.all_labels():
            say(f"{len(listed)} labels: {Labels(listed)}.")
            return Labels(listed)
        return self.learn_classes((label for labels in seen for label in labels), origin)

    def flag_names(self, columns: Columns) -> Sequence[str]:
        """The columns of flags that the options name, which data.label may list too."""
        is_list = "," in self.label and column_name(self.label) not in columns
        return self.label_columns or (split_cell(self.label, ",") if is_list else ())

    def recognise_labels(self, columns: Columns, label: str, kind: str, path: Path) -> dict[str, Any]:
        """The options that the column `label` settles, with `task`. `kind` is the task that the user named, if any."""
        labels = columns[label]
        numbers = (str(item).strip().isdigit() for value in labels.values for item in split_cell(value, ","))
        could_be_joined = all(numbers) and any("," in text for text in labels.texts)
        has_names = bool(self.label_names) or (could_be_joined and bool(listed_labels(path, self.encoding)))
        target, found = self._recognise_target(columns, label, kind, has_names=has_names)
        found["task"] = target.task
        if target.flags:
            numbered = tuple(map(str, range(target.flags)))
            found |= {"label_flags": True, "label_names": listed_labels(path, self.encoding) or numbered}
        elif target.task == SEVERAL:
            found["label_separator"] = separator = self.label_separator or target.separator
            if all(Labels.key(item).isdigit() for value in labels.values for item in split_cell(value, separator)):
                found["label_names"] = listed_labels(path, self.encoding)
        return found

    def cell_of(self, row: Row, column: str) -> Any:
        """What a row has for its label, or None. Where there may be several, an empty list is not a missing one."""
        if self.target_kind == AMOUNTS:
            return self.amount_in(row, column)
        if self.label_columns:
            return self._flagged(row, {name: row.text(column_name(name)) for name in self.label_columns})
        cell, has_several = row.cells.get(column), self.target_kind == SEVERAL
        if is_blank(cell):
            return [] if has_several and self.unlabelled == "keep" else None
        # No list of labels has the same one twice, so a longer one of zeros and ones is flags in any file.
        flags = flags_in(cell) if self.label_flags or (has_several and len(listed_in(cell) or ()) > 2) else None
        if self.label_flags and len(flags or ()) != len(self.label_names):
            raise UserError(
                f"{row.where}: {shortened(cell)} is not a 0 or a 1 for each of the {len(self.label_names)} labels. "
                "Mend that row. If the file names its labels instead, add --set data.label_flags=false."
            )
        if flags:
            cell = [str(number) for number, flag in enumerate(flags) if flag]
        if has_several:
            return split_cell(scalar(cell), self.label_separator or ",")
        if self.target_kind == CLASSES and (listed := listed_in(cell)) is not None and len(listed) < 2:
            cell = listed[0] if listed else None
        return self.label_in(cell)

    def _flagged(self, row: Row, flags: Mapping[str, str]) -> list[str] | None:
        empty = "0" if self.unlabelled == "keep" else ""
        keys = {name: Labels.key(flag).lower() or empty for name, flag in flags.items()}
        if set(keys.values()) <= {"", "-1"}:  # Jigsaw marks the rows that it does not score with -1
            return None
        if wrong := [name for name, key in keys.items() if key not in Labels.TRUTHS]:
            remedy = "" if keys[wrong[0]] else ", or add --set data.unlabelled=keep if an empty cell means 0"
            raise UserError(
                f"{row.where}: the label '{wrong[0]}' is '{flags[wrong[0]]}', not 0 or 1. Mend that row{remedy}."
            )
        return [name for name, key in keys.items() if Labels.TRUTHS[key]]

    def target_in(self, value: Any, row: Row) -> Any:
        """The class, the number or the tuple of labels in what `cell_of` gave."""
        if self.target_kind == AMOUNTS:
            return value
        if self.target_kind == SEVERAL:
            named = (self.label_in(self._one_label(part, row)) for part in value)
            return tuple(dict.fromkeys(label for label in named if label is not None))
        if len(listed_in(value) or ()) > 1:
            raise UserError(
                f"{row.where}: this row has the labels {value}. Give it one, or train with --set data.task=multi-label."
            )
        return self._one_label(value, row)

    def _one_label(self, label: Any, row: Row) -> Any:
        if not isinstance(label, str | int | float):
            raise UserError(f"{row.where}: the label {label!r} is not one class. Give each row one label.")
        if not (self.label_names and (key := Labels.key(label)).isascii() and key.isdigit()):
            return label
        if int(key) >= len(self.label_names):
            raise UserError(
                f"{row.where}: the label {key} is not among the {len(self.label_names)} that are named, from 0 on. "
                "Mend the row, or list all the names with --set data.label_names=A,B,..."
            )
        return self.label_names[int(key)]
