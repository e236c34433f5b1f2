"""Finds the dates and amounts among columns that a text file held. A column that would lose anything stays text."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple, get_args

from zoo_core.data import dates
from zoo_core.data.dataset import Dataset

Reader = Callable[[str], Any]
"""Gives the value of a text, and raises ValueError if it has none."""
_SAMPLE = 200


class Value(NamedTuple):
    """What a cell means, and how it was spelled."""

    value: Any
    text: str


def readers_of(rows: Callable[[], Iterable[Mapping[str, Any]]], dataset: Dataset) -> dict[str, Reader]:
    """A reader for each column whose texts are all dates or all amounts, in just one way. `rows` is called twice."""
    first: dict[str, list[str]] = {}
    shapes: dict[str, dict[str, str]] = {}
    for name, text in _texts(rows()):
        if len(first.setdefault(name, [])) < _SAMPLE:
            first[name].append(text)
        if len(shapes.setdefault(name, {})) < _SAMPLE:  # one 1,549.05 anywhere shows what 2,090 means
            shapes[name].setdefault(re.sub("[1-9]", "0", text), text)
    fitting = {name: _candidates([*shapes[name].values(), *first[name]], dataset) for name in first}
    differing: dict[str, set[tuple[Reader, Reader]]] = {name: set() for name in first}
    for name, text in _texts(rows()):
        values = {}
        for reader in fitting[name]:
            with suppress(ValueError):
                values[reader] = reader(text)
        fitting[name] = list(values)
        differing[name].update(pair for pair in combinations(values, 2) if values[pair[0]] != values[pair[1]])
    return {
        name: found[0]
        for name, found in fitting.items()
        if found and differing[name].isdisjoint(combinations(found, 2))
    }


def _texts(rows: Iterable[Mapping[str, Any]]) -> Iterable[tuple[str, str]]:
    return ((name, cell) for row in rows for name, cell in row.items() if type(cell) is str and cell.strip())


def _candidates(sample: Sequence[str], dataset: Dataset) -> list[Reader]:
    if dates.orders(text for text in sample if re.search(r"\d", text)):
        return [partial(_date, order=order) for order in get_args(dates.Order)]
    return [reader] if (reader := dataset.amount_reader(sample)) else []


def _date(text: str, order: dates.Order) -> date | None:
    """`dates.parse` fills in a missing day or year, and drops the name of a zone. Neither would be the cell's value."""
    if text.strip().lower() in ("-", "na", "n/a", "nan", "nat", "null", "none"):
        return None
    if not (moment := dates.parse(text, order)):
        raise ValueError(text)
    day = re.sub(r"\d+:\d\d(:[\d.]+)?", " ", text)
    numbers = Counter(int(digits) % 100 for digits in re.findall(r"\d+", day))
    needed = [moment.year % 100, moment.day, *([] if re.search("[A-Za-z]{3}", day) else [moment.month])]
    has_zone = re.search(r":\d\d\s*([ap]m\s+)?(?![ap]m)[a-z]{2,}", text.lower())
    if Counter(needed) - numbers or (has_zone and not moment.tzinfo) or re.search(r"\.\d{6}0*[1-9]", text):
        raise ValueError(text)
    return moment if re.search("[:时時]", text) else moment.date()
