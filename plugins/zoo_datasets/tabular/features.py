"""Turns each field of a row into an id and a value, by what the training rows alone have shown."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from itertools import accumulate, chain, pairwise, repeat
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypedDict

import numpy as np

from zoo_core import UserError, export_steps
from zoo_datasets.tables.joined import split_cell
from zoo_datasets.tables.numerals import MISSING
from zoo_datasets.tabular.blocks import Block
from zoo_datasets.tabular.categories import (
    SHORT_TRUTHS,
    TRUTHS,
    UNKNOWN,
    Categories,
    canonical,
    fingerprints,
    with_one_spelling_of_truth,
)
from zoo_datasets.tabular.counting import CategoryCounter, EvenSample
from zoo_datasets.tabular.table import Table

_MOST_SLOTS, _MOST_DEVIATIONS = 64, 5
_RULE = (
    "Each of the `fields` gets an id and a value from its `column`. Unless this says otherwise, they are `unknown_id` "
    "and 1. A number is missing if it is null, or one of `missing` in lower case. With `edges`, any other number has "
    "the id `first_id` plus the count of edges below it, in float64: a number on an edge belongs to the lower bucket. "
    "With `scale`, the value is the number over the scale, clamped to -1 and 1. With `mean`, it is the number less the "
    "mean, over the `deviation`, clamped to `most_deviations` either way. Both are 0 if it is missing. `categories` "
    "is the number of a list under that key in `file`. A category is stripped of white space, put into Unicode's NFC, "
    "and loses the `.0` of a whole number; null is the empty text. If the list has it, its id is `first_id` plus its "
    "place, from 0. With `slot`, the cell is a list of categories, or a text that `separator` joins them in. Sort the "
    "distinct ids of those that are known, and take the one at the place `slot`, from 0, if there is one."
)
_FITTING_RULE = (
    " A category that the list lacks is the one there with the same form, or if none has, with the same meaning, "
    "unless several have. The form is in NFKC and case-folded, with one space for each run of white space. A form in "
    "`missing` means the empty text, one in `truths` what that maps it to, a decimal number its value (an exponent has "
    "a sign and two digits), and any other itself. Then `short_truths` maps meanings too, if each one in the list is "
    "empty, true, false or a key of it."
)


class Seen(TypedDict):
    """What the training rows had, besides the categories with an id."""

    ranges: list[tuple[float, float, bool]]
    """For each numeric column, its lowest and highest number, and whether any was missing."""
    rare: list[list[int] | None]
    """For each categorical column, the fingerprints of its values with no id, or None if they are too many."""
    novelty: list[float]
    """For each categorical column, the share of its values that no other row has."""


class Encoded(NamedTuple):
    ids: np.ndarray
    values: np.ndarray
    """Those of the first fields. The others have the value 1."""
    unknown: np.ndarray
    """(rows, columns): whether a cell has a category that training never saw, or a number far from any that it saw."""
    known: np.ndarray
    """(rows, columns): whether a cell speaks for its column, which a missing value and a 0 do not."""
    truncated: np.ndarray
    """For each row, whether a cell has more known categories than slots."""


@dataclass(frozen=True)
class _Fields:
    """The fields are the numbers as values, then the numbers in buckets, and then the slots of the categories.

    Field f has the id f for a value, a missing number, an unknown category or an empty slot. The ids that follow go
    to each numeric column's buckets, and then to each categorical column's categories.
    """

    FILE: ClassVar[str]

    rows: int
    edges: Sequence[Sequence[float]] | None = None
    """For each numeric column, where its buckets meet, or None without buckets. An edge is in the lower bucket."""
    categories: Sequence[Sequence[str]] = ()
    """For each categorical column, those with an id of their own."""
    separators: Sequence[str | None] = ()
    """For each categorical column, what joins its values, or None if a cell has one."""
    slots: Sequence[int] = ()
    """For each categorical column, its fields. The known values of a cell fill them in the order of their ids."""
    seen: Seen | None = None
    """Without it, a rare spelling cannot be told from a new one, so categories match only as they are spelled."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "separators", self.separators or [None] * len(self.categories))
        object.__setattr__(self, "slots", self.slots or [1] * len(self.categories))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Reads what `save` wrote into a run's assets."""
        return cls(**json.loads((folder / cls.FILE).read_text(encoding="utf-8")))

    def save(self, folder: Path) -> None:
        """Writes what was learned into a run's assets."""
        stored = {each.name: getattr(self, each.name) for each in fields(self)}
        (folder / self.FILE).write_text(json.dumps(stored), encoding="utf-8")

    @property
    def vocab_size(self) -> int:
        """The number of ids."""
        return self._starts[-1]

    def encode(self, block: Block, vocab_size: int) -> tuple[np.ndarray, np.ndarray]:
        """The id of every field, and the values of the first ones. The other fields have the value 1."""
        return self.read(block)[:2]

    def read(self, block: Block) -> Encoded:
        """What `encode` gives for raw rows, and which of their cells training never saw."""
        values, numeric = np.nan_to_num(self._values(block.numbers)).astype(np.float32), block.numbers.shape[1]
        ids = np.tile(np.arange(self._starts[0], dtype=np.int32), (len(block), 1))
        unknown, known = np.zeros((2, numeric + len(self.categories), len(block)), bool).transpose(0, 2, 1)
        encoded, place = Encoded(ids, values, unknown, known, np.zeros(len(block), bool)), values.shape[1]
        for edges, start, numbers in zip(self.edges or (), self._starts, block.numbers.T, strict=False):
            ids[:, place] = np.where(np.isnan(numbers), place, start + np.searchsorted(edges, numbers))
            place += 1
        if self.seen and numeric:
            lowest, highest, had_missing = np.array(self.seen["ranges"]).T
            reach = np.where(highest > lowest, highest - lowest, np.inf)
            smallest = np.where(lowest > 0, lowest / 10, lowest - reach)  # or dollars for cents would never be far
            is_far = (block.numbers > highest + reach) | (block.numbers < np.fmax(lowest - reach, smallest))
            unknown[:, :numeric] = is_far | (np.isnan(block.numbers) & (had_missing == 0))
            known[:, :numeric] = ~is_far & (np.abs(block.numbers) > 0)
        for column, cells in enumerate(map(np.ndarray.tolist, block.categories.T)):
            if (separator := self.separators[column]) is None:
                found, unknown[:, numeric + column], known[:, numeric + column] = self._look_up(column, cells)
                ids[:, place] = np.where(found < 0, place, found)
            else:
                self._fill_slots(encoded, column, place, [_parts(cell, separator) for cell in cells])
            place += self.slots[column]
        return encoded

    def export_steps(self, columns: Sequence[str]) -> list[dict[str, Any]]:
        """Describes `encode` for an export. `columns` names the numeric and then the categorical columns."""
        numeric, starts = len(columns) - len(self.categories), iter(self._starts)
        found = [{"column": column} | about for column, about in zip(columns, self._value_steps(), strict=False)]
        for column, edges in zip(columns, self.edges or (), strict=False):
            found.append({"column": column, "first_id": next(starts), "edges": list(edges)})
        for place, (column, separator) in enumerate(zip(columns[numeric:], self.separators, strict=True)):
            about = {"column": column, "first_id": next(starts), "categories": place}
            slots = [about | {"separator": separator, "slot": slot} for slot in range(self.slots[place])]
            found += [about] if separator is None else slots
        values = {"file": self.FILE, "missing": list(MISSING), "most_deviations": _MOST_DEVIATIONS}
        values |= {"truths": TRUTHS, "short_truths": SHORT_TRUTHS} if self.seen else {}
        values["fields"] = [about | {"unknown_id": number} for number, about in enumerate(found)]
        return [export_steps.step("fields", _RULE + (_FITTING_RULE if self.seen else ""), **values)]

    def of_columns(self) -> list[list[int]]:
        """For each numeric and then each categorical column, the numbers of its fields."""
        values, buckets = len(self._value_steps()), len(self.edges or ())
        of_numbers = [list(range(n, values + buckets, max(values, buckets))) for n in range(max(values, buckets))]
        ends = accumulate(self.slots, initial=values + buckets)
        return of_numbers + [list(range(start, end)) for start, end in pairwise(ends)]

    def with_values(self, fields: Iterable[int]) -> list[int]:
        """Those of the fields that `encode` gives a value for."""
        count = len(self._value_steps())
        return [field for field in fields if field < count]

    @property
    def ids_of_categories(self) -> list[range]:
        """For each categorical column, the ids of its `categories`."""
        return [range(start, end) for start, end in pairwise(self._starts[len(self.edges or ()) :])]

    def _values(self, numbers: np.ndarray) -> np.ndarray:
        """The values of the first fields. They are clamped, so that one large number cannot swamp all other fields."""
        raise NotImplementedError

    def _value_steps(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    @cached_property
    def _starts(self) -> list[int]:
        """The first id of each column's buckets or categories, and the end of the last."""
        buckets = [len(edges) + 1 for edges in self.edges or ()]
        count = len(self._value_steps()) + len(buckets) + sum(self.slots)
        return list(accumulate([count, *buckets, *map(len, self.categories)]))

    @cached_property
    def _columns(self) -> list[Categories]:
        starts, rare = self._starts[len(self.edges or ()) :], self.seen["rare"] if self.seen else repeat(())
        return list(map(partial(Categories, exact=not self.seen), self.categories, starts, rare))

    def _look_up(self, column: int, cells: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each cell's id or a number below 0, whether it is unknown, and whether it is known."""
        ids = self._columns[column].ids_of(cells)
        return ids, ids == UNKNOWN, (ids >= 0) & ~np.isin(ids, self._columns[column].blank_ids)

    def _fill_slots(self, encoded: Encoded, column: int, first: int, cells: list[list[str]]) -> None:
        ids, unknown, known = self._look_up(column, list(chain.from_iterable(cells)))
        rows, place = np.repeat(np.arange(len(cells)), list(map(len, cells))), column - len(self.categories)
        encoded.unknown[rows[unknown], place] = encoded.known[rows[known], place] = True
        rows, ids = np.unique([rows[ids >= 0], ids[ids >= 0]], axis=1)
        slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
        fits = slots < self.slots[column]
        encoded.ids[rows[fits], first + slots[fits]] = ids[fits]
        encoded.truncated[rows[~fits]] = True


@dataclass(frozen=True, kw_only=True)
class Features(_Fields):
    """The fields of clicks: one for each column, with its number scaled or in a bucket, or with its category."""

    FILE = "features.json"

    fields: int
    clicks: int
    scales: Sequence[float] = ()
    """For each numeric column, its largest magnitude."""
    largest_id: int | None = None
    """The largest id of data that comes already encoded, and None for any other."""

    @classmethod
    def learn(cls, blocks: Iterable[Block], *, min_count: int, buckets: int, scratch: Path) -> "Features":
        """A `min_count` of 0 grows with the root of the rows: 2 for thousands, and about 100 for all of Criteo."""
        first, blocks = _with_first(blocks)
        width, totals = first.categories.shape[1], Counter[str]()

        def counted() -> Iterator[Block]:
            for block in blocks:
                assert block.labels is not None
                totals.update(rows=len(block), clicks=int(block.labels.sum()))
                yield block

        if first.is_encoded:
            largest_id = max(int(block.categories.max()) for block in counted())
            return cls(totals["rows"], fields=width, clicks=totals["clicks"], largest_id=largest_id)
        learned, numbers = _learn(counted(), [None] * width, min_count, scratch)
        scales = [max(-lowest, highest) or 1.0 for lowest, highest, _ in learned["seen"]["ranges"]]
        edges = [_click_edges(column, buckets) for column in numbers] if buckets else None
        return cls(**learned, edges=edges, fields=len(scales) + width, clicks=totals["clicks"], scales=scales)

    @property
    def vocab_size(self) -> int:
        """The number of ids."""
        return self.largest_id + 1 if self.largest_id is not None else super().vocab_size

    def encode(self, block: Block, vocab_size: int) -> tuple[np.ndarray, np.ndarray]:
        """The id of every field, and the values of the first ones. The other fields have the value 1."""
        if not block.is_encoded:
            return super().encode(block, vocab_size)
        if self.largest_id is None:
            raise UserError(
                f"{block.where} is already encoded, but this model has ids of its own. Give it the raw rows."
            )
        ids = block.categories
        if ids.shape[1] != self.fields or ids.min() < 0 or ids.max() >= vocab_size:
            raise UserError(
                f"{block.where} has {ids.shape[1]} fields and ids from {ids.min()} to {ids.max()}, but the model has "
                f"{self.fields} fields and {vocab_size:,} ids. Encode all data alike, or train with a larger "
                "model.vocab_size."
            )
        return ids.astype(np.int32), block.numbers.astype(np.float32)

    def export_steps(self, columns: Sequence[str]) -> list[dict[str, Any]]:
        """Describes `encode` for an export. `columns` names the fields. Encoded records need no step."""
        return super().export_steps(columns) if self.largest_id is None else []

    def _values(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers / self.scales).clip(-1, 1) if self.edges is None else numbers[:, :0]

    def _value_steps(self) -> list[dict[str, Any]]:
        return [{"scale": scale} for scale in self.scales if self.edges is None]


@dataclass(frozen=True, kw_only=True)
class TableFields(_Fields):
    """A table's fields: each number standardised, each number's bucket, and a slot for each category of a cell."""

    FILE = "fields.json"

    means: Sequence[float]
    deviations: Sequence[float]

    @classmethod
    def learn(
        cls, blocks: Iterable[Block], data: Table, *, min_count: int, buckets: int, scratch: Path
    ) -> "TableFields":
        """A `min_count` or `buckets` of 0 is chosen by the number of rows."""
        separators = list(map(data.separator_of, data.categorical))
        learned, numbers = _learn(_with_first(blocks)[1], separators, min_count, scratch)
        buckets = buckets or int(np.clip(learned["rows"] ** 0.5 / 3, 3, 100))
        return cls(
            **learned,
            edges=[_table_edges(column, buckets) for column in numbers],
            means=[float(column.mean()) if len(column) else 0.0 for column in numbers],
            deviations=[float(column.std()) if len(column) and np.ptp(column) else 1.0 for column in numbers],
        )

    @property
    def fields(self) -> int:
        """How many ids a row has."""
        return self._starts[0]

    def _values(self, numbers: np.ndarray) -> np.ndarray:
        return ((numbers - self.means) / self.deviations).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)

    def _value_steps(self) -> list[dict[str, Any]]:
        return [{"mean": mean, "deviation": spread} for mean, spread in zip(self.means, self.deviations, strict=True)]


def _with_first(blocks: Iterable[Block]) -> tuple[Block, Iterator[Block]]:
    blocks = filter(len, blocks)
    if (first := next(blocks, None)) is None:
        raise UserError("There are no rows to train on. Check the data.")
    return first, chain([first], blocks)


def _learn(
    blocks: Iterable[Block], separators: Sequence[str | None], min_count: int, scratch: Path
) -> tuple[dict[str, Any], list[np.ndarray]]:
    """What all fields have, by name, and a sample of each numeric column without its missing numbers."""
    rows, sample, slots = 0, EvenSample(), [1] * len(separators)
    lowest, highest, missing = np.array(np.nan), np.array(np.nan), np.array(False)
    with CategoryCounter(scratch) as counter:
        for block in blocks:
            rows, missing = rows + len(block), missing | np.isnan(block.numbers).any(0)
            lowest = np.fmin(lowest, np.fmin.reduce(block.numbers))
            highest = np.fmax(highest, np.fmax.reduce(block.numbers))
            sample.add(block.numbers)
            columns = block.categories.T.tolist()
            for number, separator in enumerate(separators):
                if separator is not None:
                    lists = [_parts(cell, separator) for cell in columns[number]]
                    slots[number] = min(max([slots[number], *map(len, lists)]), _MOST_SLOTS)
                    columns[number] = list(chain.from_iterable(lists))
            counter.add(map(canonical, columns))
        min_count = min_count or max(round(rows**0.5 / 60), 2)
        totals = counter.totals(len(slots), min_count)
    ranges = zip(np.nan_to_num(lowest).tolist(), np.nan_to_num(highest).tolist(), missing.tolist(), strict=True)
    categories, seen = [], Seen(ranges=list(ranges), rare=[], novelty=[])
    for found, has_more in totals:
        counts = found if has_more else with_one_spelling_of_truth(found)
        categories.append(sorted(name for name, count in counts.items() if count >= min_count))
        seen["rare"].append(None if has_more else fingerprints([n for n, count in counts.items() if count < min_count]))
        seen["novelty"].append(list(counts.values()).count(1) / max(sum(counts.values()) - counts.get("", 0), 1))
    learned = {"rows": rows, "categories": categories, "separators": separators, "slots": slots, "seen": seen}
    return learned, [column[~np.isnan(column)] for column in sample.values.T]


def _click_edges(numbers: np.ndarray, buckets: int) -> list[float]:
    shares = np.arange(1, buckets) / buckets
    return np.unique(np.quantile(numbers, shares, method="lower")).tolist() if len(numbers) else []


def _parts(cell: str, separator: str) -> list[str]:
    return list(dict.fromkeys(canonical(list(map(str, split_cell(cell, separator))))))


def _table_edges(numbers: np.ndarray, buckets: int) -> list[float]:
    """Quantiles, apart from any value that would fill a bucket by itself, as 0 does in a column of gains."""
    values, counts = np.unique(numbers, return_counts=True)
    if len(values) <= buckets:
        return values[:-1].tolist()
    is_common = counts > len(numbers) / buckets
    rest = np.repeat(values[~is_common], counts[~is_common])
    quantiles = np.quantile(rest, np.arange(1, buckets) / buckets, method="lower")
    around = values[is_common | np.roll(is_common, -1)]
    return [edge for edge in np.unique([*quantiles, *around]).tolist() if edge < values[-1]]
