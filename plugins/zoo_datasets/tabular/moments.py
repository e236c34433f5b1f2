"""The cells of a column of dates or of times of day, as numbers."""

import re
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import cast

import numpy as np

from zoo_core import UserError, dates, shell_option
from zoo_datasets.tables.cells import Cells
from zoo_datasets.tables.numerals import rules_for
from zoo_datasets.tables.roles import CLOCK

COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])(?:\.0)?")


def _in_full(text: str) -> str:
    """A time of day falls on the first day of 1970, and 20241231 gets its hyphens."""
    if CLOCK.fullmatch(text):
        return f"1970-01-01 {text}"
    return "-".join(found.groups()) if (found := COMPACT_DATE.fullmatch(text)) else text


def _is_dated(text: str) -> bool:
    """A mark for a missing date has no digit, or as in 0000-00-00, only zeros."""
    return bool(CLOCK.fullmatch(text) or re.search(r"[^\D0]", text))


def orders_of(texts: Collection[str]) -> tuple[str, ...]:
    """The orders in which the texts are dates, as `dates.orders` gives them. A few may be dates in no order."""
    dated = [_in_full(text) for text in texts if _is_dated(text)]
    if orders := dates.orders(dated):
        return orders
    possible = [text for text in dated if dates.orders([text])]
    return dates.orders(possible) if len(possible) >= 0.9 * len(dated) else ()


def _parsed(text: str, order: str) -> datetime | None:
    return dates.parse(_in_full(text), cast(dates.Order, order))


def seconds_of(cells: Iterable[object], order: str) -> np.ndarray:
    """The seconds since 1970, and NaN for any cell that is no date."""
    moments = (_parsed(str(cell).strip(), order) for cell in cells)
    return np.array([dates.seconds(moment) if moment else np.nan for moment in moments])


def moments_of(cells: Cells, name: str, order: str) -> np.ndarray:
    """(rows, 2): the seconds since 1970 in UTC and on the cell's own clock. They are NaN where it is missing."""
    texts, marks = cells.texts(name), {mark.lower() for mark in rules_for(name, cells.notation.missing)}
    known: dict[str, tuple[float, float]] = {}
    for spelled in dict.fromkeys(texts):
        text = spelled.strip()
        if text.lower() not in marks and (moment := _parsed(text, order)):
            known[spelled] = dates.seconds(moment), dates.seconds(moment.replace(tzinfo=None))
        elif text.lower() in marks or not _is_dated(text):
            known[spelled] = np.nan, np.nan
        else:
            option = shell_option("data.missing", [*cells.notation.missing, f"{name}={text[:60]}"])
            first = "" if order == "year" else f" with the {order} first"
            raise UserError(
                f"{cells.where(texts.index(spelled))}: '{name}' holds dates{first}, and '{text[:60]}' is none. "
                f"Write it as in 2024-12-31, or if it marks a missing date, add {option}."
            )
    return np.array([known[text] for text in texts]).reshape(-1, 2)
