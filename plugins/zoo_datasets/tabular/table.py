"""Anyone's table of features, with any classes or a number to predict."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from zoo_core import Labels, UserError, say
from zoo_datasets.tables.cells import Cells
from zoo_datasets.tables.columns import Column, Columns
from zoo_datasets.tables.joined import any_separator
from zoo_datasets.tables.numerals import is_missing
from zoo_datasets.tables.roles import role_of
from zoo_datasets.tables.rows import as_json, as_list
from zoo_datasets.tabular.blocks import Block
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
    """What joins the values of such a cell. Unset, it is recognised for each column."""
    separators: tuple[str, ...] = ()
    """What joins them in each of the `multi_valued` columns, which zoo finds."""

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

    def separator_of(self, name: str) -> str | None:
        """What joins the values of a categorical column. It is None if a cell has just one."""
        if name not in self.multi_valued:
            return None
        return self.separator or dict(zip(self.multi_valued, self.separators, strict=False)).get(name, "|")

    def column_role(self, columns: Columns, name: str) -> str:
        if name in (columns.named("multi_valued", given) for given in self.multi_valued):
            return "categorical"
        return role_of(columns, name, self.has_several_values)

    def has_several_values(self, column: Column) -> bool:
        if column.kind == "nested":  # a list of fractions is a vector, and no set of categories
            return not any(
                isinstance(item, float) and item % 1 for cell in column.values for item in as_list(cell) or ()
            )
        return any(self.separator in text for text in column.texts) if self.separator else bool(column.separator)

    def further_options(
        self, columns: Columns, categorical: Sequence[str], dictated: Mapping[str, Any]
    ) -> dict[str, Any]:
        several = [columns.named("multi_valued", name) for name in self.multi_valued]
        if other := [name for name in several if name not in categorical]:
            raise UserError(f"data.multi_valued names '{other[0]}', which is not read as categories. Leave it out.")
        several = several or [name for name in dictated.get("multi_valued", ()) if name in categorical]
        several = several or [name for name in categorical if self.has_several_values(columns[name])]
        if several:
            say(f"Several values in a cell: {', '.join(several)}.")
        separators = (columns[name].separator or any_separator(columns[name].texts) or "|" for name in several)
        return {"multi_valued": tuple(several), "separators": tuple(separators)}

    def target_options(self, columns: Columns, labels: Column) -> dict[str, Any]:
        target, options = self.recognise_target(columns, labels.name, self.task)
        say(f"Task: {target.task}.")
        return options | {"task": target.task if target.task in self.task_names else ""}

    @property
    def has_classes(self) -> bool:
        return self.task != "regression"

    def parse_labels(self, labels: np.ndarray, source: Cells) -> np.ndarray:
        known = {cell: as_json(cell) for cell in set(labels)}
        for row in (row for row, cell in enumerate(labels) if isinstance(known[cell], list | dict)):
            raise UserError(f"{source.where(row)}: the label {labels[row]} is not one class. Give each row one label.")
        return np.fromiter(map(known.__getitem__, labels), object, len(labels))
