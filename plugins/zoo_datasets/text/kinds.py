"""Which task the cells of a label column make: classes, several labels a row, numbers or entities."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo_core import UserError
from zoo_datasets.tables.columns import SEPARATORS, Column, Columns
from zoo_datasets.tables.numerals import numbers_among
from zoo_datasets.tables.rows import as_list
from zoo_datasets.text.spans import TAG, holds_spans
from zoo_datasets.text.tasks import CLASSIFICATION, MULTI_LABEL, REGRESSION, TAGGING

_JOINED_NUMBERS = re.compile(r"(0|[1-9]\d*)(\s*[,;| ]\s*(0|[1-9]\d*))*")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([, ]\d{3})+")
_USUAL_DECIMALS = {"0", "5", "25", "50", "75"}


def kind_of(labels: Column, columns: Columns, *, has_names: bool) -> str:
    """`has_names` says that a list names the numbers in the column."""
    values, where = labels.values, f"{columns.file}: '{labels.name}'"
    if any(isinstance(value, np.ndarray) for value in values):
        raise UserError(f"{columns.file}: each record has many labels. For tagging, give spans or BIO columns as text.")
    if any(map(holds_spans, values)):
        return TAGGING
    if lists := [items for items in map(as_list, values) if items is not None]:
        return MULTI_LABEL if any(len(items) > 1 for items in lists) else CLASSIFICATION
    spelled = set(labels.texts)
    if "O" in spelled and len(spelled) > 1 and all(map(TAG.fullmatch, spelled)):
        raise UserError(
            f"{where} holds tags. To tag, put an empty line between sentences, or give each sentence's id in the first "
            "column. To classify each row alone, add --set data.task=classification."
        )
    if labels.separator or _are_joined_numbers(labels, columns, has_names=has_names):
        return MULTI_LABEL
    numbers = numbers_among(values)
    if not numbers or len(numbers) < 0.9 * len(values):  # a few words among numbers are faults, and are reported
        return CLASSIFICATION
    if not all(number.is_integer() for number in numbers):
        return REGRESSION
    if len(set(numbers)) > max(20, len(numbers) / 2):
        raise UserError(
            f"{where} holds {len(set(numbers))} different whole numbers, which may be classes or amounts. "
            "Say which with --set data.task=classification or --set data.task=regression."
        )
    return CLASSIFICATION


def _are_joined_numbers(labels: Column, columns: Columns, *, has_names: bool) -> bool:
    """`0,17` is two labels in GoEmotions, and a fraction in much of Europe."""
    texts = labels.texts
    if columns.decimal_comma or not all(map(_JOINED_NUMBERS.fullmatch, texts)):
        return False
    joined = [text for text in texts if not (text.isdigit() or _THOUSANDS.fullmatch(text))]
    if not joined:
        return False
    if has_names or not all(re.fullmatch(r"\d+,\d+", text) for text in joined):
        return True
    pairs = [text.split(",") for text in joined]
    are_fractions = any(one == other for one, other in pairs) or {other for _, other in pairs} <= _USUAL_DECIMALS
    if are_fractions or len(joined) > 0.7 * len(texts):
        return False
    raise UserError(
        f"{columns.file}: '{labels.name}' has values such as {joined[0]}, which may be two labels or one number. "
        "Say which with --set data.task=multi-label or --set data.task=regression."
    )


def separator_of(labels: Column) -> str:
    """What joins the labels of a row, once it is known that there may be several."""
    cells = [value for value in labels.values if isinstance(value, str) and as_list(value) is None]
    if labels.separator or not cells:
        return labels.separator
    used = [separator for separator in SEPARATORS if any(separator in cell for cell in cells)]
    are_numbers = all(map(_JOINED_NUMBERS.fullmatch, labels.texts))
    return used[0] if used else " " if are_numbers and any(" " in text for text in labels.texts) else ","


def are_flags(lists: Sequence[Any]) -> bool:
    """Whether each cell is a list with a 0 or a 1 for every label, rather than a list of labels."""
    rows = [as_list(cell) for cell in lists]
    widths = {len(row) if row is not None else 0 for row in rows}
    return len(widths) == 1 and min(widths) > 2 and all(item in (0, 1) for row in rows for item in row or ())
