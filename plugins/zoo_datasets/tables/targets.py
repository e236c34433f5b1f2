"""The one decision on what a column of labels means: classes, amounts, or several labels for each row."""

import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from zoo_core import Labels
from zoo_datasets.tables.columns import Column
from zoo_datasets.tables.joined import any_separator, flags_in, listed_in, separator_of, split_cell
from zoo_datasets.tables.numerals import is_number

CLASSES, AMOUNTS, SEVERAL = "classification", "regression", "multi-label"
MOST_CLASSES_BY_ITSELF = 20
_NAMES_CLASSES = re.compile("class|categor|code|intent|topic|类别|分类")
_NAMES_ANY_TARGET = re.compile(r".*(label|target|标签).*|y|\d+")
_JOINED_NUMBERS = re.compile(r"(0|[1-9]\d*)(\s*[,;| ，]\s*(0|[1-9]\d*))*")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([, ]\d{3})+")
_USUAL_DECIMALS = {"0", "5", "25", "50", "75"}


@dataclass(frozen=True)
class Target:
    """What the cells of a column of labels mean."""

    task: str
    """`classification`, `regression` or `multi-label`."""
    separator: str = ""
    """What joins the labels of a row."""
    flags: int = 0
    """How many flags each cell holds, if it has a 0 or a 1 for every label. For classes, just one of them is 1."""
    rival: str = ""
    """Another task that the column may be for. Only the user can tell which it is."""
    doubt: str = ""
    """Why it may be either, in words that follow the column's name."""


def target_of(labels: Column, task: str = "", *, decimal_comma: bool = False, has_names: bool = False) -> Target:
    """Decides the task, unless the user has named it. `has_names` says that a list names the numbers in the column."""
    if task == AMOUNTS:
        return Target(task)
    flags, are_digits = _flags_of(labels), all(map(str.isdigit, labels.distinct))
    is_one_hot = all(sum(row) == 1 for row in flags)
    if flags and is_one_hot and not are_digits:
        return Target(task or CLASSES, flags=len(flags[0]))
    if task == CLASSES:
        return Target(task)
    if flags and (task or not are_digits):
        return Target(SEVERAL, flags=len(flags[0]))
    if flags and not is_one_hot and len(flags[0]) > 2:
        return Target(SEVERAL, "", len(flags[0]), CLASSES, f"has values such as {labels.texts[0]}, which may be flags")
    plain = {str(value).strip() for value in labels.values if listed_in(value) is None}
    separator, is_sure = separator_of(plain)
    if task == SEVERAL:
        return Target(task, separator or any_separator(plain))
    if lists := [items for items in map(listed_in, labels.values) if items is not None]:
        has_several = any(len(items) > 1 for items in lists)
        return Target(SEVERAL, separator or any_separator(plain)) if has_several else Target(CLASSES)
    if not decimal_comma and (joined := _joined_numbers(labels, has_names)):
        return joined
    is_joined = separator.strip(".,' ")  # a number may hold these marks
    if (labels.kind == "number" or labels.share_of_numbers >= 0.9) and not is_joined:
        return _of_numbers(labels)
    if separator and not is_sure:
        example = min(text for text in plain if len(split_cell(text, separator)) > 1)
        return Target(SEVERAL, separator, 0, CLASSES, f"has values such as {example!r}, which may be several labels")
    return Target(SEVERAL, separator) if separator else Target(CLASSES)


def _flags_of(labels: Column) -> list[list[bool]]:
    """The different rows of flags, if the cells hold equally many. A few that do not are reported at their lines."""
    cells = dict(zip(labels.texts, labels.values, strict=True))
    found = {text: flags for text, cell in cells.items() if (flags := flags_in(cell))}
    widths = Counter(len(found[text]) for text in labels.texts if text in found)
    rows = [flags for flags in found.values() if widths[len(flags)] >= 0.95 * len(labels.texts)]
    # In 0,0 and 1,0 the comma is a decimal one.
    return rows if sum(len(set(column)) > 1 for column in zip(*rows, strict=True)) > 1 else []


def _joined_numbers(labels: Column, has_names: bool) -> Target | None:
    """`0,17` is two labels in GoEmotions, and a fraction in much of Europe."""
    texts = labels.texts
    joined = [text for text in texts if not (text.isdigit() or _THOUSANDS.fullmatch(text))]
    if not joined or not all(map(_JOINED_NUMBERS.fullmatch, texts)):
        return None
    if has_names or not all(re.fullmatch(r"\d+,\d+", text) for text in joined):
        return Target(SEVERAL, any_separator(joined))
    pairs = [text.split(",") for text in joined]
    are_fractions = any(one == other for one, other in pairs) or {other for _, other in pairs} <= _USUAL_DECIMALS
    if are_fractions or len(joined) > 0.7 * len(texts):
        return None
    return Target(SEVERAL, ",", 0, AMOUNTS, f"has values such as {joined[0]}, which may be two labels or one number")


def _of_numbers(labels: Column) -> Target:
    counts = Counter(number for number in labels.numbers.tolist() if not math.isnan(number))
    rows_of_each, is_named = counts.total() / max(len(counts), 1), labels.is_id or _NAMES_CLASSES.search(labels.name)
    if not all(number.is_integer() for number in counts):
        is_respelled = len(set(map(Labels.key, labels.distinct))) < len(labels.distinct)  # as 250 and 250.0 are
        are_sections = len(counts) < sum(map(is_number, labels.keys)) and not is_respelled  # as 1.1 and 1.10 are
        if rows_of_each >= 10 and (is_named or are_sections or (is_respelled and min(counts) > 10)):
            return Target(CLASSES, rival=AMOUNTS, doubt="repeats a few fractions, which may be codes or amounts")
        return Target(AMOUNTS)
    low, high = int(min(counts, default=0)), int(max(counts, default=0))
    filled, is_any_target = len(counts) / (high - low + 1), _NAMES_ANY_TARGET.fullmatch(labels.name)
    repeats = rows_of_each >= 2 or (rows_of_each > 1 and filled >= 0.7)
    if len(counts) < 10 or (repeats and (len(counts) <= MOST_CLASSES_BY_ITSELF or is_named)):
        return Target(CLASSES)
    is_numbering = (low in (0, 1) and filled == 1) or (is_any_target and filled >= 0.7)
    if is_numbering and is_any_target and rows_of_each >= 2 and not _is_smooth(counts, low, high):
        return Target(CLASSES)
    # Codes are equally long and lie far apart. Amounts that do are round.
    is_sparse = filled < 0.3 and len(str(low)) == len(str(high)) and math.gcd(*map(int, counts)) == 1
    is_padded = any(re.match(r"0\d", text) for text in labels.distinct)
    if is_numbering or is_named or is_padded or (rows_of_each >= 10 and (is_sparse or "label" in labels.name)):
        doubt = f"holds {len(counts):,} different whole numbers, which may be classes or amounts"
        return Target(CLASSES, rival=AMOUNTS, doubt=doubt)
    return Target(AMOUNTS)


def _is_smooth(counts: Counter[float], low: int, high: int) -> bool:
    """Neighbouring amounts are about equally frequent, while the number of a class says nothing about its size."""
    sizes = np.sqrt([counts[number] for number in range(low, high + 1)])
    return bool(np.ptp(sizes) > 1 and np.mean(np.diff(sizes) ** 2) < sizes.var() * 0.8)
