"""Anyone's table of features, with any classes or a number to predict."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from zoo_core import Labels, UserError, say
from zoo_datasets.tables.columns import SEPARATORS, Column, Columns
from zoo_datasets.tables.dataset import ask_all
from zoo_datasets.tables.numerals import is_missing
from zoo_datasets.tables.rows import as_json
from zoo_datasets.tabular.blocks import Block, Cells, parse_numbers
from zoo_datasets.tabular.dataset import FeatureRows


class Table(FeatureRows):
    """Rows of numbers and categories, each with a class or a number to predict.

    CSV, TSV, JSON, Parquet or a workbook; libsvm or libffm; arrays.
    """

    may_be_random: ClassVar[bool] = False

    task: Literal["", "classification", "regression"] = ""
    """Unset, words and a few whole numbers are classes, and other numbers are amounts."""
    multi_valued: tuple[str, ...] = ()
    """Columns whose cells hold several categories, as lists or as in Action|Comedy. Unset, they are recognised."""
    separator: str = ""
    """What joins the values of such a cell. Unset, it is a bar, a comma or a semicolon, whichever each column has."""

    def label_in(self, cell: Any) -> Any:
        """In a table of features, NA and ? are no labels either, although None may be a class."""
        label = super().label_in(cell)
        if not (isinstance(label, str) and is_missing(label)):
            return label
        is_mark = self.task == "regression" or (label.strip() in ("?", "NA") and self.odd_labels != "keep")
        return None if is_mark else label

    def learn_labels(self, blocks: Iterable[Block], origin: str) -> Labels:
        """The classes of these rows. Of two, the positive one is last."""
        seen = (label for block in blocks if block.labels is not None for label in block.labels)
        labels = self.learn_classes(seen, origin)
        ordered = self.positive_last(labels)
        return Labels([labels.values[labels.index(name, origin)] for name in ordered]) if ordered else labels

    def separators_of(self, first: np.ndarray) -> list[str | None]:
        """What joins the values of each categorical column, by its `first` cells. It is None if a cell has just one."""
        found: list[str | None] = []
        for name, cells in zip(self.categorical, first.T, strict=True):
            column = Column(name, name, cells)
            used = (mark for mark in SEPARATORS if any(mark in text and text[0] != "[" for text in column.texts))
            found.append(self.separator or column.separator or next(used, "|") if name in self.multi_valued else None)
        return found

    def column_role(self, columns: Columns, name: str) -> str:
        column = columns[name]
        if name in (columns.named("multi_valued", given) for given in self.multi_valued):
            return "categorical"
        is_mostly_new = len(column.distinct) > max(len(column.values) / 2, 20)
        if column.kind == "empty" or (column.counts_rows and columns.count >= 20):
            return "ignore"
        if column.kind == "date" and is_mostly_new:
            say(
                f"'{name}' holds dates, which are left out. To score on the latest rows, add --set data.split=time "
                f"--set data.split_by={name}."
            )
            return "ignore"
        return super().column_role(columns, name)

    def has_several_values(self, column: Column) -> bool:
        is_joined = any(self.separator in text for text in column.texts) if self.separator else bool(column.separator)
        return column.kind == "nested" or is_joined or column.name in map(str.lower, self.multi_valued)

    def further_options(self, columns: Columns, labels: Column, found: Mapping[str, Any]) -> dict[str, Any]:
        several = [columns.named("multi_valued", name) for name in self.multi_valued]
        if other := [name for name in several if name not in found["categorical"]]:
            raise UserError(f"data.multi_valued names '{other[0]}', which is not read as categories. Leave it out.")
        dictated = [name for name in found["multi_valued"] or () if name in found["categorical"]]
        several = several or dictated or [n for n in found["categorical"] if self.has_several_values(columns[n])]
        if several:
            say(f"Several values in a cell: {', '.join(several)}.")
        target, options = self.recognise_target(columns, labels.name, self.task)
        ask_all(columns.file, columns.questions)
        say(f"Task: {target.task}.")
        return options | {"task": target.task, "multi_valued": tuple(several)}

    @property
    def has_classes(self) -> bool:
        return self.task != "regression"

    def parse_labels(self, labels: np.ndarray, source: Cells, decimal_comma: bool) -> np.ndarray:
        if not self.has_classes:
            remedy = "If the labels are classes, add --set data.task=classification."
            return parse_numbers(labels, "the label", source, decimal_comma=decimal_comma, remedy=remedy)
        known = {cell: as_json(cell) for cell in set(labels)}
        for row in (row for row, cell in enumerate(labels) if isinstance(known[cell], list | dict)):
            raise UserError(f"{source.where(row)}: the label {labels[row]} is not one class. Give each row one label.")
        return np.fromiter(map(known.__getitem__, labels), object, len(labels))
