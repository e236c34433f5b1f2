"""Anyone's table of features, with any classes or a number to predict."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, ClassVar, Literal

import numpy as np

from zoo_core import Labels, UserError, say
from zoo_datasets.tables.cells import Cells
from zoo_datasets.tables.columns import Column, Columns
from zoo_datasets.tables.joined import any_separator
from zoo_datasets.tables.numerals import is_missing, rules_for
from zoo_datasets.tables.roles import CLOCK, HARDLY_REPEAT, INPUTS, rise_together, role_of
from zoo_datasets.tables.rows import as_json, as_list
from zoo_datasets.tabular.blocks import Block
from zoo_datasets.tabular.dataset import FeatureRows
from zoo_datasets.tabular.moments import COMPACT_DATE, moments_of, orders_of, seconds_of

_DATES, _TEXT = "dates", "text"
_SENTENCE = 5  # words
_LOOKED_AT = 20


class Table(FeatureRows):
    """Rows of numbers, categories, dates and texts, each with a class or a number to predict.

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
    dates_and_text: bool = False
    """Read dates and free text too, in place of leaving them out. A recipe sets it for a model that takes them."""
    dates: tuple[str, ...] = ()
    """Columns to read as dates or times of day."""
    date_orders: tuple[str, ...] = ()
    """What comes first in each of them, which zoo finds."""
    text: tuple[str, ...] = ()
    """Columns to read as free text, by their words."""

    @property
    def input_roles(self) -> Sequence[str]:
        return (*INPUTS, _DATES, _TEXT) if self.dates_and_text else INPUTS

    def moments_in(self, block: Block) -> np.ndarray:
        """(rows, `dates`, 2): the seconds since 1970, in UTC and on the cell's own clock, or NaN if missing."""
        moments = np.empty((len(block), len(self.dates), 2))
        for column, (name, order) in enumerate(zip(self.dates, self.date_orders, strict=True)):
            assert block.source is not None
            moments[:, column] = moments_of(block.source, name, order)
        return moments

    def texts_in(self, block: Block, name: str) -> list[str]:
        """The cells of one of the `text` columns."""
        assert block.texts is not None
        return block.texts[:, len(self.dates) + self.text.index(name)].tolist()

    def made_up_inputs(self, examples: Any) -> Sequence[Any]:
        rows = super().made_up_inputs(examples)
        for number, row in enumerate(rows):
            row |= {name: f"2020-0{number + 1}-1{at % 10} 1{number}:30" for at, name in enumerate(self.dates)}
        return rows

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

    def _column_role(self, columns: Columns, name: str) -> str:
        if name in (columns.named("multi_valued", given) for given in self.multi_valued):
            return "categorical"
        column = columns[name]
        if self.dates_and_text and _holds_dates(column):
            return _DATES if orders_of(column.distinct) else _TEXT  # such as months in another language
        role = role_of(columns, name, self.has_several_values)
        if not self.dates_and_text or name in columns.aside:
            return role
        if role == "times":
            return _DATES
        return _TEXT if role == "free text" or self._has_words(column, role) else role

    def _has_words(self, column: Column, role: str) -> bool:
        """Sentences are text although they recur. So are names and addresses, but no ids, which have one form."""
        if column.kind not in ("word", "prose") or column.is_id or self.has_several_values(column):
            return False
        if role == HARDLY_REPEAT:
            # The length of a serial number such as ORD-17 would tell its place in a sorted file.
            is_serial = len({re.sub(r"\d+", "0", text) for text in column.distinct}) == 1
            is_hash = len(set(map(len, column.distinct))) == 1 and not any(" " in text for text in column.distinct)
            return not (is_serial or is_hash)
        words = sum(len(text.split()) for text in column.distinct)
        return len(column.distinct) > max(len(column.values) / 10, 20) and words > _SENTENCE * len(column.distinct)

    def _leaks_of_amounts(self, columns: Columns, labels: Column, roles: Mapping[str, str]) -> dict[str, str]:
        """The end of a trip is its duration, given its start."""
        moments = {}
        for name in (name for name, role in roles.items() if role == _DATES):
            moments[name] = seconds_of(columns[name].cells, orders_of(columns[name].distinct)[0])
        found = {}
        for (one, earlier), (other, later) in combinations(moments.items(), 2):
            if rise_together(later - earlier, labels.numbers):
                end, start = (other, one) if np.nanmean(later - earlier) > 0 else (one, other)
                found[end] = f"with {start}, the label in another form"
        return found

    def has_several_values(self, column: Column) -> bool:
        if column.kind == "nested":  # a list of fractions is a vector, and no set of categories
            return not any(
                isinstance(item, float) and item % 1 for cell in column.values for item in as_list(cell) or ()
            )
        return any(self.separator in text for text in column.texts) if self.separator else bool(column.separator)

    def _further_options(
        self, columns: Columns, roles: Mapping[str, Any], dictated: Mapping[str, Any]
    ) -> dict[str, Any]:
        if (self.dates or self.text) and not self.dates_and_text:
            raise UserError("This model reads no dates and no free text. Leave data.dates and data.text out.")
        orders = tuple(self._order_of(columns, name) for name in roles.get(_DATES, ()))
        return self._separators(columns, roles["categorical"], dictated) | ({"date_orders": orders} if orders else {})

    def _order_of(self, columns: Columns, name: str) -> str:
        marks = {mark.lower() for mark in rules_for(name, self.missing)}
        orders = orders_of(columns[name].distinct - marks)
        if len(orders) > 1 and not self.date_order:
            columns.doubt(
                f"no day in '{name}' is above 12, so '{max(columns[name].texts)}' may begin with the day or the month. "
                "Say which with --set data.date_order=day or month."
            )
        return orders[0] if len(orders) == 1 else self.date_order or "year"

    def _separators(self, columns: Columns, categorical: Sequence[str], dictated: Mapping[str, Any]) -> dict[str, Any]:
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
        target, options = self._recognise_target(columns, labels.name, self.task)
        say(f"Task: {target.task}.")
        return options | {"task": target.task if target.task in self.task_names else ""}

    @property
    def has_classes(self) -> bool:
        return self.task != "regression"

    def _parse_labels(self, labels: np.ndarray, source: Cells) -> np.ndarray:
        known = {cell: as_json(cell) for cell in set(labels)}
        for row in (row for row, cell in enumerate(labels) if isinstance(known[cell], list | dict)):
            raise UserError(f"{source.where(row)}: the label {labels[row]} is not one class. Give each row one label.")
        return np.fromiter(map(known.__getitem__, labels), object, len(labels))


def _holds_dates(column: Column) -> bool:
    """A few cells that are no dates are asked about when they are read."""
    if column.kind == "number":
        return not column.is_id and all(map(COMPACT_DATE.fullmatch, column.distinct))
    if column.kind in ("word", "prose") and not any(map(CLOCK.fullmatch, column.texts[:_LOOKED_AT])):
        dated = sum(bool(orders_of([text])) for text in column.texts[:_LOOKED_AT])
        return dated > _LOOKED_AT / 2 and bool(orders_of(column.distinct))
    return column.kind == "date"
