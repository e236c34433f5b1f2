"""What a column's name and cells say about its use, in any kind of table."""

import re
from collections.abc import Collection, Sequence

LABEL_NAMES = ("label", "labels", "target", "class", "click", "y")
_ROW_NUMBER = re.compile(r"id|idx|index|row|unnamed: \d+")
_DAY = r"\d{4}\s?[-/.年]\s?\d\d?\s?[-/.月]\s?\d\d?日?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
_DAY_IN_WORDS = r"\d\d?[- ][a-z]{3,9}[- ]\d\d(\d\d)?|[a-z]{3,9}\.? \d\d?, \d{4}"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?( ?(z|utc|gmt))?( ?[+-]\d\d?:?(\d\d)?)?"
_MOMENT = re.compile(rf"({_DAY}|{_DAY_IN_WORDS})([t, ]+{_CLOCK})?", re.IGNORECASE)


def named_labels(columns: Sequence[str], usual: Sequence[str] = LABEL_NAMES) -> list[str]:
    """The columns with a label's usual name. A `y` between an `x` and further columns is a coordinate."""
    coordinate = "y" in columns[:-1] and "x" in columns[: columns.index("y")]
    return [name for name in usual if name in columns and not (name == "y" and coordinate)]


def counts_rows(cells: Sequence[str]) -> bool:
    return len(cells) > 2 and any(list(cells) == [str(n + first) for n in range(len(cells))] for first in (0, 1))


def is_row_number(name: str, cells: Sequence[str]) -> bool:
    """Also the nameless first column that pandas writes. In sorted data, it would give the label away."""
    return bool(_ROW_NUMBER.fullmatch(name)) or (name == "1" and counts_rows(cells))


def are_dates(cells: Collection[str]) -> bool:
    return all(map(_MOMENT.fullmatch, cells))
