"""Turns each field of a row into an id and a value, by what the training rows alone have shown."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate, count, repeat
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from zoo_core import UserError, export_steps, say
from zoo_datasets.tables.columns import SAMPLE
from zoo_datasets.tables.joined import split_cell
from zoo_datasets.tables.numerals import MISSING
from zoo_datasets.tabular.blocks import Block
from zoo_datasets.tabular.counting import CategoryCounter, EvenSample
from zoo_datasets.tabular.table import Table

_MOST_SLOTS, _MOST_DEVIATIONS = 64, 5
_RULE = (
    "Each of the `fields` gets an id and a value from its `column`. Unless this says otherwise, they are `unknown_id` "
    "and 1. A number is missing if it is null, or one of `missing` in lower case. With `edges`, any other number has "
    "the id `first_id` plus the count of edges below it, in float64: a number on an edge belongs to the lower bucket. "
    "With `scale`, the value is the number over the scale, clamped to -1 and 1, and 0 if it is missing. `categories` "
    "is the number of a list under that key in `file`. A category is stripped of white space, put into Unicode's NFC, "
    "and loses the `.0` of a whole number; null is the empty text. If the list has it, its id is `first_id` plus its "
    "place, from 0."
)
_FURTHER_RULE = (
    "With `mean`, the value is the number less the mean, over the `deviation`, clamped to `most_deviations` either "
    "way, and 0 if it is missing. With `slot`, the cell is a list of categories, or a text that `separator` joins them "
    "in. Sort the distinct ids of those that are known, and take the one at the place `slot`, from 0, if there is one."
)


class _Encoding:
    """Field f has the id f for a number that is an amount or is missing, an unknown category or an empty slot.

    The ids that follow go to each numeric column's buckets, and then to each categorical column's categories.
    """

    FILE: ClassVar[str]
    fields: Any
    edges: Any
    categories: Sequence[Sequence[str]]

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Reads what `save` wrote into a run's assets."""
        return cls(**json.loads((folder / cls.FILE).read_text(encoding="utf-8")))

    def save(self: Any, folder: Path) -> None:
        """Writes what was learned into a run's assets."""
        (folder / self.FILE).write_text(json.dumps(asdict(self)), encoding="utf-8")

    @property
    def vocab_size(self) -> int:
        """The number of ids."""
        return self._starts[-1]

    @cached_property
    def _starts(self) -> list[int]:
        """The first id of each column's buckets or categories, and the end of the last."""
        buckets = [len(edges) + 1 for edges in self.edges or ()]
        return list(accumulate([self.fields, *buckets, *map(len, self.categories)]))

    @cached_property
    def _ids(self) -> list[dict[str, int]]:
        starts = self._starts[len(self.edges or ()) : -1]
        return [dict(zip(names, count(start))) for start, names in zip(starts, self.categories, strict=True)]

    def _bucket_ids(self, column: int, numbers: np.ndarray, missing: int) -> np.ndarray:
        return np.where(np.isnan(numbers), missing, self._starts[column] + np.searchsorted(self.edges[column], numbers))

    def _category_ids(self, column: int, cells: list[str], unknown: int) -> np.ndarray:
        return np.fromiter(map(self._ids[column].get, canonical(cells), repeat(unknown)), np.int32, len(cells))


@dataclass(frozen=True)
class Features(_Encoding):
    """The fields of clicks: one for each column, with its number scaled or in a bucket, or with its category."""

    FILE = "features.json"

    fields: int
    rows: int
    clicks: int
    scales: Sequence[float] = ()
    """For each numeric column, its largest magnitude."""
    edges: Sequence[Sequence[float]] | None = None
    """For each numeric column, where its buckets meet. None if numbers are scaled instead."""
    categories: Sequence[Sequence[str]] = ()
    """For each categorical column, those with an id of their own."""
    largest_id: int | None = None
    """The largest id of data that comes already encoded, and None for any other."""

    @classmethod
    def learn(cls, blocks: Iterable[Block], *, min_count: int, buckets: int, scratch: Path) -> "Features":
        """A `min_count` of 0 grows with the root of the rows: 2 for thousands, and about 100 for all of Criteo."""
        rows = clicks = largest_id = 0
        sample, scales, block = EvenSample(), np.zeros(1), None
        with CategoryCounter(scratch) as counter:
            for block in blocks:
                assert block.labels is not None
                rows, clicks = rows + len(block), clicks + int(block.labels.sum())
                if block.is_encoded:
                    largest_id = max(largest_id, int(block.categories.max()))
                else:
                    scales = np.fmax(scales, np.fmax.reduce(np.abs(block.numbers), axis=0))
                    sample.add(block.numbers)
                    counter.add(canonical(column.tolist()) for column in block.categories.T)
            if block is None:
                raise UserError("There are no rows to train on. Check the data.")
            if block.is_encoded:
                return cls(block.categories.shape[1], rows, clicks, largest_id=largest_id)
            categories = counter.frequent(block.categories.shape[1], min_count or _usual_min_count(rows))
        edges = [_click_edges(column, buckets) for column in sample.values.T] if buckets else None
        return cls(
            len(scales) + len(categories), rows, clicks, [scale or 1.0 for scale in scales.tolist()], edges, categories
        )

    @property
    def vocab_size(self) -> int:
        """The number of ids."""
        return self.largest_id + 1 if self.largest_id is not None else super().vocab_size

    def encode(self, block: Block, vocab_size: int) -> tuple[np.ndarray, np.ndarray]:
        """The id of every field, and the values of the first ones. The other fields have the value 1."""
        if block.is_encoded:
            self._check_encoded(block, vocab_size)
            return block.categories.astype(np.int32), block.numbers.astype(np.float32)
        ids = np.tile(np.arange(self.fields, dtype=np.int32), (len(block), 1))
        for column, cells in enumerate(block.categories.T.tolist()):
            field = len(self.scales) + column
            ids[:, field] = self._category_ids(column, cells, unknown=field)
        if self.edges is not None:
            for field, numbers in enumerate(block.numbers.T):
                ids[:, field] = self._bucket_ids(field, numbers, missing=field)
            return ids, np.empty((len(block), 0), np.float32)
        # A value beyond all that training saw is clamped, so that it cannot swamp every other field.
        return ids, np.nan_to_num(block.numbers / self.scales).clip(-1, 1).astype(np.float32)

    def export_steps(self, columns: Sequence[str]) -> list[dict[str, Any]]:
        """Describes `encode` for an export. `columns` names the fields. Encoded records need no step."""
        if self.largest_id is not None:
            return []
        fields = []
        for field, column in enumerate(columns):
            about: dict[str, Any] = {"column": column, "unknown_id": field}
            if (place := field - len(self.scales)) >= 0:
                about |= {"first_id": self._starts[len(self.edges or ()) + place], "categories": place}
            elif self.edges is not None:
                about |= {"first_id": self._starts[field], "edges": list(self.edges[field])}
            else:
                about |= {"scale": self.scales[field]}
            fields.append(about)
        return [export_steps.step("fields", _RULE, file=self.FILE, missing=list(MISSING), fields=fields)]

    def _check_encoded(self, block: Block, vocab_size: int) -> None:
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


@dataclass(frozen=True)
class TableFields(_Encoding):
    """A table's fields: each number standardised, each number's bucket, and a slot for each category of a cell."""

    FILE = "fields.json"

    rows: int
    means: Sequence[float]
    deviations: Sequence[float]
    edges: Sequence[Sequence[float]]
    """For each numeric column, where its buckets meet. A number on an edge is in the lower bucket."""
    categories: Sequence[Sequence[str]]
    """For each categorical column, those with an id of their own."""
    separators: Sequence[str | None]
    """For each categorical column, what joins its values, or None if a cell has one."""
    slots: Sequence[int]
    """For each categorical column, its fields. The known values of a cell fill them in the order of their ids."""

    @classmethod
    def learn(
        cls, blocks: Iterable[Block], data: Table, *, min_count: int, buckets: int, scratch: Path
    ) -> "TableFields":
        """A `min_count` or `buckets` of 0 is chosen by the number of rows."""
        rows, sample = 0, EvenSample()
        separators: list[str | None] = []
        slots = [1] * len(data.categorical)
        with CategoryCounter(scratch) as counter:
            for block in blocks:
                separators = separators if rows else data.separators_of(block.categories[:SAMPLE])
                rows += len(block)
                sample.add(block.numbers)
                values = []
                for number, (cells, separator) in enumerate(zip(block.categories.T.tolist(), separators, strict=True)):
                    if separator is None:
                        values.append(canonical(cells))
                    else:
                        lists = [_values(cell, separator) for cell in cells]
                        slots[number] = min(max([slots[number], *map(len, lists)]), _MOST_SLOTS)
                        values.append([value for cell in lists for value in cell])
                counter.add(values)
            if not rows:
                raise UserError("There are no rows to train on. Check the data.")
            categories = counter.frequent(len(slots), min_count or _usual_min_count(rows))
        known = [column[~np.isnan(column)] for column in sample.values.T]
        buckets = buckets or int(np.clip(rows**0.5 / 3, 3, 100))
        means = [float(column.mean()) if len(column) else 0.0 for column in known]
        deviations = [float(column.std()) if len(column) and np.ptp(column) else 1.0 for column in known]
        edges = [_table_edges(column, buckets) for column in known]
        return cls(rows, means, deviations, edges, categories, separators, slots)

    @property
    def fields(self) -> int:
        """How many ids a row has."""
        return 2 * len(self.means) + sum(self.slots)

    def encode(self, block: Block, vocab_size: int) -> tuple[np.ndarray, np.ndarray]:
        """The id of every field, and the values of the first ones. The other fields have the value 1."""
        numeric = len(self.means)
        ids = np.tile(np.arange(self.fields, dtype=np.int32), (len(block), 1))
        for column, numbers in enumerate(block.numbers.T):
            ids[:, numeric + column] = self._bucket_ids(column, numbers, missing=numeric + column)
        field = 2 * numeric
        for column, cells in enumerate(block.categories.T.tolist()):
            id_of, separator, slots = self._ids[column], self.separators[column], self.slots[column]
            if separator is None:
                ids[:, field] = self._category_ids(column, cells, unknown=field)
            else:
                for row, cell in enumerate(cells):
                    found = sorted(id_of[value] for value in _values(cell, separator) if value in id_of)
                    if len(found) > slots:
                        say(f"Some cells hold more than {slots} known values, and only so many are read.", once=True)
                    ids[row, field : field + min(len(found), slots)] = found[:slots]
            field += slots
        standard = np.nan_to_num((block.numbers - self.means) / self.deviations)
        return ids, standard.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).astype(np.float32)

    def export_steps(self, columns: Sequence[str]) -> list[dict[str, Any]]:
        """Describes `encode` for an export. `columns` names the numeric and then the categorical columns."""
        numeric = len(self.means)
        fields: list[dict[str, Any]] = [
            {"column": column, "mean": mean, "deviation": deviation}
            for column, mean, deviation in zip(columns[:numeric], self.means, self.deviations, strict=True)
        ]
        for number, (column, first_id) in enumerate(zip(columns, self._starts[:-1], strict=True)):
            field = {"column": column, "first_id": first_id}
            if (place := number - numeric) < 0:
                fields.append(field | {"edges": list(self.edges[number])})
            elif (separator := self.separators[place]) is None:
                fields.append(field | {"categories": place})
            else:
                fields += [
                    field | {"categories": place, "separator": separator, "slot": n} for n in range(self.slots[place])
                ]
        fields = [field | {"unknown_id": number} for number, field in enumerate(fields)]
        values = {"file": self.FILE, "missing": list(MISSING), "most_deviations": _MOST_DEVIATIONS, "fields": fields}
        return [export_steps.step("fields", f"{_RULE} {_FURTHER_RULE}", **values)]


def _usual_min_count(rows: int) -> int:
    """How often a category must occur to get an embedding of its own, unless the user says."""
    return max(round(rows**0.5 / 60), 2)


def canonical(categories: list[str]) -> list[str]:
    """Stray spaces make no new category. Nor do accents as macOS stores them, or the `.0` that a spreadsheet adds."""
    if "".join(categories).encode(errors="surrogatepass").isalnum():  # one check for them all: Criteo has a billion
        return categories
    spelled = {
        name: re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", name.strip())) for name in set(categories)
    }
    return [spelled[name] for name in categories]


def _click_edges(numbers: np.ndarray, buckets: int) -> list[float]:
    known = numbers[~np.isnan(numbers)]
    return np.unique(np.quantile(known, np.arange(1, buckets) / buckets, method="lower")).tolist() if len(known) else []


def _values(cell: str, separator: str) -> list[str]:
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
