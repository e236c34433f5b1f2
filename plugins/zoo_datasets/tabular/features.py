"""Turns each field of a row into an id and a value, by what the training rows alone have shown."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core import UserError, export_steps
from zoo_datasets.tables.numerals import MISSING
from zoo_datasets.tabular.blocks import Block
from zoo_datasets.tabular.counting import CategoryCounter

_ROWS_FOR_QUANTILES = 100_000
FIELDS_RULE = (
    "Each of the `fields` gets an id and a value from its `column`. Unless this says otherwise, they are `unknown_id` "
    "and 1. A number is missing if it is null, or one of `missing` in lower case. With `edges`, any other number has "
    "the id `first_id` plus the count of edges below it, in float64: a number on an edge belongs to the lower bucket. "
    "With `scale`, the value is the number over the scale, clamped to -1 and 1, and 0 if it is missing. `categories` "
    "is the number of a list under that key in `file`. A category is stripped of white space, put into Unicode's NFC, "
    "and loses the `.0` of a whole number; null is the empty text. If the list has it, its id is `first_id` plus its "
    "place, from 0."
)


@dataclass(frozen=True)
class Features:
    """Field f has the id f for its scaled number, its missing number or its unknown category. The other ids follow."""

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
            categories = counter.frequent(block.categories.shape[1], min_count or usual_min_count(rows))
        edges = [_edges(column, buckets) for column in sample.values.T] if buckets else None
        return cls(
            len(scales) + len(categories), rows, clicks, [scale or 1.0 for scale in scales.tolist()], edges, categories
        )

    @classmethod
    def load(cls, folder: Path) -> "Features":
        """Reads what `save` wrote into a run's assets."""
        return cls(**json.loads((folder / cls.FILE).read_text(encoding="utf-8")))

    def save(self, folder: Path) -> None:
        """Writes what was learned into a run's assets."""
        (folder / self.FILE).write_text(json.dumps(asdict(self)), encoding="utf-8")

    @property
    def vocab_size(self) -> int:
        """The number of ids."""
        return self.largest_id + 1 if self.largest_id is not None else self._starts[-1]

    def encode(self, block: Block, vocab_size: int) -> tuple[np.ndarray, np.ndarray]:
        """The id of every field, and the values of the first ones. The other fields have the value 1."""
        if block.is_encoded:
            self._check_encoded(block, vocab_size)
            return block.categories.astype(np.int32), block.numbers.astype(np.float32)
        numeric = len(self.scales)
        ids = np.tile(np.arange(self.fields, dtype=np.int32), (len(block), 1))
        for field, edges in enumerate(self.edges or ()):
            known = ~np.isnan(block.numbers[:, field])
            ids[known, field] = self._starts[field] + np.searchsorted(edges, block.numbers[known, field])
        for column, id_of in enumerate(self._ids):
            cells, field = canonical(block.categories[:, column].tolist()), numeric + column
            ids[:, field] = np.fromiter(map(id_of.get, cells, repeat(field)), np.int32, len(cells))
        if self.edges is not None:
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
            if field >= len(self.scales):
                about |= {"first_id": self._starts[field], "categories": field - len(self.scales)}
            elif self.edges is not None:
                about |= {"first_id": self._starts[field], "edges": list(self.edges[field])}
            else:
                about |= {"scale": self.scales[field]}
            fields.append(about)
        return [export_steps.step("fields", FIELDS_RULE, file=self.FILE, missing=list(MISSING), fields=fields)]

    @cached_property
    def _starts(self) -> list[int]:
        """The first id of each field's buckets or categories, and the end of the last."""
        buckets = [len(edges) + 1 for edges in self.edges] if self.edges is not None else [0] * len(self.scales)
        return np.cumsum([self.fields, *buckets, *map(len, self.categories)]).tolist()

    @cached_property
    def _ids(self) -> list[dict[str, int]]:
        starts = self._starts[len(self.scales) : -1]
        return [
            {name: start + n for n, name in enumerate(names)}
            for start, names in zip(starts, self.categories, strict=True)
        ]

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


def usual_min_count(rows: int) -> int:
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


def _edges(numbers: np.ndarray, buckets: int) -> list[float]:
    known = numbers[~np.isnan(numbers)]
    return np.unique(np.quantile(known, np.arange(1, buckets) / buckets, method="lower")).tolist() if len(known) else []


class EvenSample:
    """Every 2^k-th row, with k as small as keeps the sample within its limit."""

    def __init__(self) -> None:
        self.values: np.ndarray = np.empty((0, 0))
        self._seen, self._stride = 0, 1

    def add(self, rows: np.ndarray) -> None:
        new = rows[-self._seen % self._stride :: self._stride]
        self.values, self._seen = np.concatenate([self.values, new]) if self._seen else new, self._seen + len(rows)
        while len(self.values) > _ROWS_FOR_QUANTILES:
            self.values, self._stride = self.values[::2], 2 * self._stride
