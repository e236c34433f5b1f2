"""The numbers of a row: its amounts, the parts of its dates and the lengths of its texts, and how each is scaled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from zoo_datasets import Block, Table

_DAY = 86_400
_CYCLES = {"time of day": 1, "weekday": 7, "day of month": 31, "month": 365, "day of year": 365}
"""The days after which each part of the calendar comes round."""
_MOST_PAIRED, _MOST_KNOTS = 8, 33

RULE = (
    "Each of `numbers` is a `part` of its `columns`. An `amount` is the cell's number, and a `length` the count of a "
    "text's characters without white space at its ends. A `time` is a date's seconds since 1970 in UTC, which is taken "
    "for a date with no zone, and a time of day alone is on the first day of 1970. A `difference` is the second "
    "column's time less the first's. `date_orders` says what comes first in each column's dates. On the date's own "
    "clock, `time of day` is in seconds, `weekday` is from 0 for Monday, and `day of month`, `month` and `day of year` "
    "are from 0. A missing number is the `median`. Clamp each to the range of its `knots`. Its rank rises evenly from "
    "0 at the first knot to 1 at the last, and linearly between two. With u as the number less the `median`, over the "
    "`scale`, its value is u / sqrt(1 + u * u / 9)."
)

Source = tuple[str, tuple[str, ...]]
"""Which part of which columns a number is."""


def numbers_of(table: Table, block: Block) -> dict[Source, np.ndarray]:
    """Every number that the columns give, with NaN where it is missing."""
    found: dict[Source, np.ndarray] = {("amount", (name,)): block.numbers[:, n] for n, name in enumerate(table.numeric)}
    moments = table.moments_in(block)
    for column, name in enumerate(table.dates):
        found["time", (name,)] = moments[:, column, 0]
        found |= {(part, (name,)): values for part, values in _calendar(moments[:, column, 1])}
    places = range(len(table.dates))
    for one, other in combinations(places, 2) if len(places) <= _MOST_PAIRED else pairwise(places):
        found["difference", (table.dates[one], table.dates[other])] = moments[:, other, 0] - moments[:, one, 0]
    for name in table.text:
        found["length", (name,)] = np.array([len(text.strip()) for text in table.texts_in(block, name)], float)
    return found


def _calendar(seconds: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    days = (np.nan_to_num(seconds) // _DAY).astype(np.int64).astype("datetime64[D]")
    months, years = days.astype("datetime64[M]"), days.astype("datetime64[Y]")
    parts = np.nan_to_num(seconds) % _DAY, (days.astype(np.int64) + 3) % 7, days - months, months - years, days - years
    for part, values in zip(_CYCLES, parts, strict=True):
        yield part, np.where(np.isnan(seconds), np.nan, values.astype(float))


@dataclass(frozen=True)
class Number:
    """What the training rows have shown of one number."""

    part: str
    columns: Sequence[str]
    knots: Sequence[float]
    """Its quantiles, from the lowest to the highest, or all its values if they are few."""
    median: float
    scale: float
    may_be_missing: bool

    @classmethod
    def learn(cls, source: Source, sample: np.ndarray) -> "Number":
        known = sample[~np.isnan(sample)]
        knots = np.unique(known) if len(known) else np.zeros(1)
        if len(knots) <= 2:
            median, scale = knots[0], np.ptp(knots) or 1.0
        else:
            lower, median, upper = np.quantile(known, [0.25, 0.5, 0.75])
            # By the quartiles alone, the rare amounts of a column of mostly zeros would all be clipped alike.
            scale = max(upper - lower, np.clip(known, *np.quantile(known, [0.005, 0.995])).std()) or np.ptp(known)
        if len(knots) > _MOST_KNOTS:
            knots = _quantiles(known)
        return cls(*source, knots.tolist(), float(median), float(scale), len(known) < len(sample))

    @property
    def source(self) -> Source:
        return self.part, tuple(self.columns)

    @property
    def has_rank(self) -> bool:
        """With two values, there is no curve to learn."""
        return len(self.knots) > 2


def _quantiles(known: np.ndarray) -> np.ndarray:
    """The knots that a common value takes up are dealt to the other values, as to the gains in a column of zeros."""
    values, counts = np.unique(known, return_counts=True)
    shares = np.cumsum(np.minimum(counts, max(len(known) // _MOST_KNOTS, 1)))
    return np.unique(values[np.searchsorted(shares, np.linspace(0, shares[-1], _MOST_KNOTS))])


def learn_numbers(sources: Sequence[Source], sample: np.ndarray) -> list[Number]:
    """Those that vary. A part of the calendar is left out if the dates do not go round its cycle.

    It would only repeat the time, and later dates would bring values of it that training never saw.
    """
    numbers = [Number.learn(source, column) for source, column in zip(sources, sample.T, strict=True)]
    spans = {number.columns: np.ptp(number.knots) / _DAY for number in numbers if number.part == "time"}
    return [
        number
        for number in numbers
        if len(number.knots) > 1 or (number.may_be_missing and number.part in ("amount", "time"))
        if number.part not in _CYCLES or spans[number.columns] >= 0.8 * _CYCLES[number.part]
    ]


class Scaling:
    """Turns all the numbers of some rows into the network's inputs."""

    def __init__(self, numbers: Sequence[Number]) -> None:
        self._sources = [number.source for number in numbers]
        self._curves = {
            place: (np.array(number.knots), np.linspace(0, 1, len(number.knots)))
            for place, number in enumerate(numbers)
            if number.has_rank
        }
        self._flagged = [place for place, number in enumerate(numbers) if number.may_be_missing]
        facts = [(number.knots[0], number.knots[-1], number.median, number.scale) for number in numbers]
        self._lowest, self._highest, self._medians, self._scales = np.reshape(facts, (-1, 4)).T

    def __call__(self, found: dict[Source, np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ranks of those that have one, the values of all, and the flags of those that may be missing."""
        raw = np.reshape([found[source] for source in self._sources], (len(self._sources), rows)).T
        filled = np.where(np.isnan(raw), self._medians, raw).clip(self._lowest, self._highest)
        ranks = [np.interp(filled[:, place], *curve) for place, curve in self._curves.items()]
        scaled = (filled - self._medians) / self._scales
        values = scaled / np.sqrt(1 + scaled * scaled / 9)
        return np.reshape(ranks, (len(ranks), rows)).T, values, np.isnan(raw[:, self._flagged])
