"""Dates and moments as people write them. Whether the day or the month comes first is a matter of the whole column."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from typing import Literal, get_args

__all__ = ["orders", "parse", "seconds"]

Order = Literal["day", "month", "year"]
"""What comes first in a date such as 03/04/05."""

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|(星期|周).")
_CLOCK = re.compile(
    r"(?P<before>[上下]午)?\s*t?(?<!\d)(?P<hour>\d\d?)[:时時](?P<minute>\d\d?)分?(:?(?P<second>\d\d([.,]\d+)?)秒?)?"
    r"(\s*(?P<half>[ap])\.?m\b\.?)?(\s*(?P<zone>[a-z]{1,4})(?![a-z]))?"
    r"(\s*(?P<sign>[+-])(?P<hours>\d\d?)(:?(?P<minutes>\d\d))?)?"
)
_PARTS = re.compile(r"([0-9]+)(?:st|nd|rd|th)?|([^\W\d_年月日号년월일]+)")
_LONGEST, _EPOCH = 60, datetime(1970, 1, 1)


def parse(value: object, order: Order = "year") -> datetime | None:
    """The moment that a text or a typed cell stands for, or None. It has a zone only if the value gives one.

    `order` counts only where the value leaves it open, which 2024-03-04 and 4 March 2024 do not.
    """
    text = str(value).strip().lower()
    if not 6 <= len(text) <= _LONGEST:
        return None
    try:
        if (text[4] == "-" or text[8:9] == "t") and "w" not in text:
            with suppress(ValueError):
                return datetime.fromisoformat(text.upper())
        if not (clock := _CLOCK.search(text)):
            return _day(text, order, has_clock=False)
        return _at(_day(f"{text[: clock.start()]} {text[clock.end() :]}", order, has_clock=True), clock)
    except (ValueError, OverflowError):
        return None


def orders(values: Iterable[object]) -> tuple[Order, ...]:
    """The orders in which every value is a date: none if they are no dates, and several if that stays open."""
    texts = list(dict.fromkeys(str(value).strip() for value in values))
    if all(re.fullmatch(r"\d\.\d+\.\d\d", text) for text in texts):  # versions, or no values at all
        return ()
    readings: dict[Order, list[datetime]] = {}
    for order in get_args(Order):
        moments = []
        for text in texts:
            if not (moment := parse(text, order)):
                break
            moments.append(moment)
        else:
            readings[order] = moments
    if "year" in readings and all(moments == readings["year"] for moments in readings.values()):
        return ("year",)
    # In 23/01/15 either end could be the year. It is the one that varies less, and mostly the last.
    years = {order: len({moment.year for moment in moments}) for order, moments in readings.items()}
    if "year" in years and years["year"] >= min(years.get("day", 1e9), years.get("month", 1e9)):
        del readings["year"]
    elif "year" in years:
        return ("year",)
    return ("day",) if len(readings) == 2 and readings["day"] == readings["month"] else tuple(readings)


def seconds(moment: datetime) -> float:
    """The seconds since 1970, by which moments with and without a zone can be sorted. No zone is taken as UTC."""
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()


@lru_cache(maxsize=4096)  # many moments share their day
def _day(text: str, order: Order, *, has_clock: bool) -> datetime:
    """Raises ValueError for anything that is no date."""
    text = _WEEKDAY.sub("", text).strip(" ,()")
    parts = _PARTS.findall(text)
    numbers = [number for number, _ in parts if number]
    if words := [word for _, word in parts if word and word not in ("of", "at")]:
        (month,) = (str(n) for n, name in enumerate(_MONTHS, 1) if len(words[0]) > 2 and name.startswith(words[0]))
        if len(words) > 1 or not numbers:
            raise ValueError(text)
        if len(numbers) == 1:  # a month, or a day in a log, which names no year
            numbers = [numbers[0], "2000"] if has_clock and len(numbers[0]) <= 2 else ["1", numbers[0].zfill(3)]
        day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
    elif len(numbers) == 2 and re.fullmatch(r"(19|20)\d\d\s*[-/年]\s*\d\d?月?|\d\d?[-/](19|20)\d\d", text):
        (month, year), day = sorted(numbers, key=len), "1"
    elif not re.fullmatch(r"\d+([-/.])\d+\1\d+\.?|\d+[年년].*|(?=.*\d{4})\d+(\W+|_)\d+\2\d+\.?", text):
        raise ValueError(text)
    elif len(numbers[0]) == 4 or (order == "year" and len(numbers[-1]) < 4) or re.search("[年년]", text):
        year, month, day = numbers
    elif order == "year":
        raise ValueError(text)
    else:
        day, month, year = numbers if order == "day" else (numbers[1], numbers[0], *numbers[2:])
    if len(year) not in (2, 4) or max(len(day), len(month)) > 2:
        raise ValueError(text)
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as in POSIX
    return datetime(century + int(year), int(month), int(day))


def _at(day: datetime, clock: re.Match[str]) -> datetime:
    hour, minute, second = int(clock["hour"]), int(clock["minute"]), float((clock["second"] or "0").replace(",", "."))
    if hour > 24 or minute > 59 or second >= 61:
        raise ValueError(clock[0])
    if half := clock["half"] or clock["before"]:
        hour = hour % 12 + 12 * (half in ("p", "下午"))
    moment = day + timedelta(0, 3600 * hour + 60 * minute + second)
    if not clock["sign"]:  # other names of zones are not unique
        return moment.replace(tzinfo=UTC) if clock["zone"] in ("z", "utc", "gmt") else moment
    offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
    return moment.replace(tzinfo=timezone(-offset if clock["sign"] == "-" else offset))
