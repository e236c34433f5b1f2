"""What each column of a table of features is used as. Every use needs evidence, and so does leaving one out."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice

import numpy as np

from zoo_core import Labels, say, shell_option, warn
from zoo_datasets.tables.columns import Column, Columns, is_prose
from zoo_datasets.tables.numerals import framed_number, is_missing, is_number
from zoo_datasets.tables.rows import is_blank

INPUTS = NUMERIC, CATEGORICAL = "numeric", "categorical"
HARDLY_REPEAT = "values that hardly repeat"
CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_FEWEST_TO_TELL, _FEWEST_FOR_A_LEAK, _ROWS_FOR_REPEATS = 20, 40, 200_000


def role_of(columns: Columns, name: str, has_several_values: Callable[[Column], bool] = lambda column: False) -> str:
    """`NUMERIC`, `CATEGORICAL`, or else why the column is left out."""
    column = columns[name]
    if name in columns.aside:
        return "the split"
    if column.kind == "row number" or _is_serial(column, columns.total):
        return "row numbers"
    if column.kind == "date":
        return "dates"
    if column.kind == "empty":
        is_filled = columns.total > columns.count and any(any(cells.texts(name)) for cells in columns.table())
        return "nearly empty" if is_filled else "empty"
    if column.kind == "number" and not _holds_codes(column):
        return NUMERIC
    is_evident = len(column.values) < _FEWEST_TO_TELL or len(column.distinct) <= max(len(column.values) / 10, 10)
    if has_several_values(column) or is_evident:
        return CATEGORICAL
    return _role_of_words(columns, column)


def _is_serial(column: Column, total: int) -> bool:
    """Whole numbers that lie so close together, and yet never repeat, were dealt out to the rows one by one."""
    if not (column.is_plain and column.is_always_new and all(map(str.isdigit, column.texts))):
        return False
    numbers = column.numbers[~np.isnan(column.numbers)]
    least, span, steps = numbers.min(), np.ptp(numbers), np.diff(numbers)
    if 10 <= least < 1000 or 1500 <= least <= least + span <= 2100:  # sizes or years, one of each
        return False
    is_sorted = (steps > 0).all() or (steps < 0).all()
    return bool(len(numbers) ** 2 > 10 * span or (is_sorted and span < max(20 * total, least / 4)))


def _holds_codes(column: Column) -> bool:
    """Numbers are codes by their column's name, or by their leading zeros."""
    are_few = len(column.distinct) <= min(len(column.values) / 10, _FEWEST_TO_TELL)
    if are_few and any(re.search(r"\d", text) and not is_number(text) for text in column.distinct):
        return True  # a scale such as 0, 1, 2 and 3+
    if column.name.endswith("index"):  # of air quality, or of a user
        is_run = np.nanmin(column.numbers) <= 1 and np.nanmax(column.numbers) <= 1.2 * len(column.distinct)
        return bool(is_run) and not column.has_fractions
    if re.fullmatch(r"c\d+", column.name):  # as click logs call their categories
        return not (column.has_fractions or len(column.distinct) > max(len(column.values) / 2, _FEWEST_TO_TELL))
    is_padded = any(text[0] == "0" and text[:4].isdigit() and len(text) > 3 for text in column.distinct)
    return column.is_id or column.name.endswith(("zip", "code")) or (is_padded and not column.has_fractions)


def _role_of_words(columns: Columns, column: Column) -> str:
    """Categories are values that recur. The sample of a large table shows too few repeats, so more rows are counted."""
    texts = (text for cells in columns.table() for text in cells.texts(column.name))
    counts = Counter(map(hash, filter(None, islice(texts, _ROWS_FOR_REPEATS))))
    once = sum(count == 1 for count in counts.values())
    is_mostly_new = once > 0.8 * len(counts) and once >= _FEWEST_TO_TELL
    if is_mostly_new and sum(map(is_prose, column.distinct)) > len(column.distinct) / 2:
        return "free text"
    if len(counts) > max(_FEWEST_TO_TELL, counts.total() / 10) and not column.is_id and column.kind != "number":
        if all(map(CLOCK.fullmatch, column.distinct)):
            return "times"
        if _are_measurements(column.distinct, after_letters=is_mostly_new and once < counts.total()):
            roles = [NUMERIC, CATEGORICAL, "ignore"] if _has_one_frame(column) else [CATEGORICAL, "ignore"]
            options = " or ".join(shell_option(f"data.{role}", [column.name]) for role in roles)
            columns.doubt(
                f"'{column.name}' has {len(counts):,} values such as '{column.texts[0]}', which may be measurements. "
                f"Write them as plain numbers, or add {options}."
            )
    # The rest of a larger table, or of a column of ids, may still repeat them.
    is_all_there_is = columns.total <= columns.count and not column.is_id
    return HARDLY_REPEAT if once > (0.8 if is_all_there_is else 0.998) * counts.total() else CATEGORICAL


def _are_measurements(texts: Collection[str], *, after_letters: bool) -> bool:
    """As in `5'11"` or `1h 30m`: a few frames, around numbers whose widths differ. A code has a fixed width."""
    shapes = Counter(re.sub(r"\d+([.,]\d+)*", "0", text) for text in texts if not is_missing(text))
    start = r"\w{0,3}\W*0" if after_letters else r"\W*0"
    usual = sum(count for shape, count in shapes.most_common(5) if re.match(start, shape) and shape != "0")
    widths = {len(digits) for text in texts for digits in re.findall(r"\d+", text)[-1:]}
    return usual > 0.9 * shapes.total() and len(widths) > 1


def _has_one_frame(column: Column) -> bool:
    frames = {found and found.unit for found in (framed_number(text) for text in column.texts if not is_missing(text))}
    return len(frames) == 1 and None not in frames


def leaks(
    columns: Columns, label: Column, names: Sequence[str], inputs: Sequence[str], *, classes: bool
) -> dict[str, str]:
    """Those of `names` that are the label in another form, unless no other `inputs` would be left.

    A column that only decides the label, by a threshold say, is no leak.
    """
    rows = [row for row, cell in enumerate(label.cells) if not is_blank(cell)]
    if len(rows) < _FEWEST_FOR_A_LEAK:
        return {}
    found = []
    keys = [Labels.key(label.cells[row]) for row in rows] if classes else []
    for column in (columns[name] for name in names):
        if not classes:
            is_leak = column.kind == "number" and rise_together(column.numbers, label.numbers)
        else:
            texts = ["" if column.cells[row] is None else str(column.cells[row]).strip() for row in rows]
            is_leak = _pair_off(texts, keys) or _pair_off(list(map(bool, texts)), keys)
        # A fact that is true or false may well decide a label, unless its name shows that it is the label.
        if (
            is_leak
            and column.keys == {"true", "false"}
            and not label.keys <= column.keys
            and label.name[:5] not in column.name
        ):
            warn(
                f"'{column.name}' alone decides the label. If it is not known when a prediction is needed, leave it "
                f"out with {shell_option('data.ignore', [column.name])}."
            )
        elif is_leak:
            found.append(column.name)
    return dict.fromkeys(found, "the label in another form") if len(found) < len(inputs) else {}


def _pair_off(values: Sequence[object], labels: Sequence[str]) -> bool:
    """Whether each class has one value of its own, but for a slip in a hundred of its rows."""
    sizes = Counter(labels)
    if not 2 <= len(sizes) <= len(set(values)) <= min(len(sizes) + len(labels) / 100, len(labels) / 4):
        return False
    pairs, uses = Counter(zip(values, labels, strict=True)), Counter(values)
    paired = {label for (value, label), count in pairs.items() if count >= 0.99 * max(sizes[label], uses[value])}
    return len(paired) == len(sizes) and sorted(sizes.values())[-2] >= 5


def rise_together(numbers: np.ndarray, targets: np.ndarray) -> bool:
    """Whether they put the rows in the same order, as a price does with its tax or its logarithm."""
    from scipy.stats import spearmanr

    known = ~np.isnan(numbers + targets)
    if known.sum() < _FEWEST_FOR_A_LEAK or not (np.ptp(numbers[known]) and np.ptp(targets[known])):
        return False
    return abs(spearmanr(numbers[known], targets[known]).statistic) > 0.9999


def say_what_is_left_out(roles: Mapping[str, str], keeping: str, inputs: Sequence[str] = INPUTS) -> None:
    if reasons := {name: role for name, role in roles.items() if role not in inputs}:
        listed = ", ".join(f"{name} ({reason})" for name, reason in islice(reasons.items(), 30))
        say(f"Left out: {listed}{' and more' * (len(reasons) > 30)}. {keeping} names a column to keep.")
