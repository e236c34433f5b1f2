"""What the training file settles about its amounts: their units, their missing marks and the decimal mark."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from zoo_core import Labels, column_name, say, shell_option
from zoo_datasets.tables.cells import bits_among
from zoo_datasets.tables.columns import MOST_TOKENS, Column, Columns
from zoo_datasets.tables.numerals import (
    TWO_WAYS,
    Notation,
    amount_in,
    framed_number,
    holds_no_amount,
    is_currency,
    rules_for,
)

AS_CATEGORIES = "If the column holds categories, train with --set data.categorical=NAME."
AS_CLASSES = "If the labels are classes, add --set data.task=classification."
_MOST_ODD_CELLS, _BATCHES_FOR_SENTINELS = 1000, 50


def amount_options(columns: Columns, names: Sequence[str], remedy: str = "") -> dict[str, Any]:
    """The `data` options with which these columns, and those of earlier calls, are read as amounts.

    What only the user can settle becomes a question that ends with `remedy`.
    """
    notation = columns.notation
    for name in names:
        notation = notation if columns[name].is_plain else _with_unit(notation, columns[name])
    for name, odd in _odd_cells(columns, names, notation).items():
        bits = bits_among(columns[name].numbers)
        odd = {text: place for text, place in odd.items() if text.strip().lower() not in bits}
        notation = _with_missing_marks(notation, name, odd) if columns[name].kind == "number" else notation
        for text, place in odd.items():
            try:
                notation.number(name, text)
            except ValueError as error:
                columns.doubt(f"{place}: {error} {remedy.replace('NAME', name)}".strip())
                break
    # A single row to predict on cannot show what 1,250 means, so the run keeps what the file has shown.
    marks = {notation.mark(name) for name in names if _needs_mark(columns[name])}
    decimal = notation.decimal or (marks.pop() if marks in ({"point"}, {"comma"}) else "")
    columns.notation = notation
    found = {"units": tuple(notation.units), "missing": tuple(notation.missing), "decimal": decimal}
    return {name: value for name, value in found.items() if value}


def target_options(columns: Columns, name: str) -> dict[str, Any]:
    """The same for the column of the label."""
    options = amount_options(columns, [name], AS_CLASSES)
    if not columns.questions:
        _ask_about_sentinel(columns, name, columns.notation)
    return options


def _with_unit(notation: Notation, column: Column) -> Notation:
    """Beside `1.2k` or `40%`, a bare number may be on another scale. Beside `$5` it has only lost its sign."""
    units = Counter(
        found.unit for found in map(framed_number, column.texts) if found and (found.unit or found.value(""))
    )
    usual = next((unit for unit, _ in units.most_common() if unit), "")
    if not usual or rules_for(column.name, notation.units) or (units[""] and not any(map(is_currency, usual))):
        return notation
    return replace(notation, units=(*notation.units, f"{column.name}={usual}"))


def _odd_cells(columns: Columns, names: Sequence[str], notation: Notation) -> dict[str, dict[str, str]]:
    """For each column, a text of each shape that is no plain number, with its place. All the rows are searched."""
    odd: dict[str, dict[str, str]] = {name: {} for name in names}
    shapes: set[tuple[str, str]] = set()
    for cells in columns.table():
        cells = replace(cells, notation=replace(notation, marks=cells.notation.marks))
        for name, numbers in zip(names, cells.plain_numbers(names), strict=True):
            if len(odd[name]) < _MOST_ODD_CELLS and len(rows := np.flatnonzero(np.isnan(numbers))):
                values = cells.values(name)
                texts = {values[row]: row for row in rows[::-1].tolist() if type(values[row]) is str}
                for text, row in reversed(texts.items()):
                    if (shape := (name, re.sub(r"\d", "0", text))) not in shapes:
                        shapes.add(shape)
                        odd[name][text] = cells.where(row)
    return {name: texts for name, texts in odd.items() if texts}


def _with_missing_marks(notation: Notation, name: str, odd: dict[str, str]) -> Notation:
    """A few words among many numbers say that there is no number, in whatever language."""
    words = {text.strip().lower() for text in odd if not (re.search(r"\d", text) or amount_in(text))}
    words = {word for word in words if not holds_no_amount(word)}
    new = sorted(words - {mark.lower() for mark in rules_for(name, notation.missing)})
    if not new or len(new) > MOST_TOKENS:
        return notation
    say(f"In '{name}', {' and '.join(map(repr, new))} is read as a missing value.")
    rules = (f"{name}={word}" if word in Labels.TRUTHS else word for word in new)  # elsewhere, `no` may be a 0
    return replace(notation, missing=(*notation.missing, *rules))


def _needs_mark(column: Column) -> bool:
    marked = (found.digits for text in column.texts if (found := amount_in(text))) if not column.is_plain else ()
    return any(re.fullmatch(TWO_WAYS, digits) for digits in marked)


def _ask_about_sentinel(columns: Columns, name: str, notation: Notation) -> None:
    """Instruments and surveys write -9999 or -1 for no value: one number, again and again, apart from all others."""
    if any(column_name(rule.rpartition("=")[0]) == name for rule in notation.missing):
        return
    table = islice(columns.table(), _BATCHES_FOR_SENTINELS)
    numbers = np.concatenate([replace(cells, notation=notation).numbers([name])[:, 0] for cells in table])
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) <= 20:
        return
    low, high = values[2], values[-3]
    for value, count in zip(values[[0, -1]], counts[[0, -1]], strict=True):
        gap, is_nines = max(low - value, value - high) / (high - low), bool(re.fullmatch(r"-?9{3,}", f"{value:.0f}"))
        is_far = gap > 1 if is_nines else gap > 5 and count > 1
        is_lone_negative = value < 0 <= values[1] and count > max(counts[1], 2)
        if value and value.is_integer() and (is_far or is_lone_negative):
            rules = (f"{name}={value:.0f}", f"{name}=")
            as_mark, as_value = (shell_option("data.missing", [*notation.missing, rule]) for rule in rules)
            columns.doubt(
                f"'{name}' is {value:.0f} in {count:,} rows, apart from all its other values. If that marks a missing "
                f"one, add {as_mark} --set data.unlabelled=skip. If it is a value, add {as_value}."
            )
