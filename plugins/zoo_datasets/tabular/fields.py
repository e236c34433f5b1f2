"""How the rows of anyone's table become ids and values, by what the training rows alone have shown."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core import UserError, export_steps, say
from zoo_datasets.tables.columns import SAMPLE, split_cell
from zoo_datasets.tables.numerals import MISSING
from zoo_datasets.tabular.blocks import Block
from zoo_datasets.tabular.counting import CategoryCounter
from zoo_datasets.tabular.features import FIELDS_RULE, EvenSample, canonical, usual_min_count
from zoo_datasets.tabular.table import Table

_MOST_SLOTS, _MOST_DEVIATIONS = 64, 5
_FURTHER_RULE = (
    "With `mean`, the value is the number less the mean, over the `deviation`, clamped to `most_deviations` either "
    "way, and 0 if it is missing. With `slot`, the cell is a list of categories, or a text that `separator` joins them "
    "in. Sort the distinct ids of those that are known, and take the one at the place `slot`, from 0, if there is one."
)


@dataclass(frozen=True)
class TableFields:
    """The fields of a row: each number standardised, each number's bucket, and a slot for each category of a cell.

    Field f has the id f for its standardised number, its missing number, its unknown category or its empty slot. The
    ids that follow go to each numeric column's buckets, and then to each categorical column's categories.
    """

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
                    lists = [] if separator is None else [_values(cell, separator) for cell in cells]
                    slots[number] = min(max([slots[number], *map(len, lists)]), _MOST_SLOTS)
                    values.append(
                        canonical(cells) if separator is None else [value for cell in lists for value in cell]
                    )
                counter.add(values)
            if not rows:
                raise UserError("There are no rows to train on. Check the data.")
            categories = counter.frequent(len(slots), min_count or usual_min_count(rows))
        known = [column[~np.isnan(column)] for column in sample.values.T]
        count = buckets or int(np.clip(rows**0.5 / 3, 3, 100))
        means = [float(column.mean()) if len(column) else 0.0 for column in known]
        deviations = [float(column.std()) if len(column) and np.ptp(column) else 1.0 for column in known]
        return cls(rows, means, deviations, [_edges(column, count) for column in known], categories, separators, slots)

    @classmethod
    def load(cls, folder: Path) -> "TableFields":
        """Reads what `save` wrote into a run's assets."""
        return cls(**json.loads((folder / cls.FILE).read_text(encoding="utf-8")))

    def save(self, folder: Path) -> None:
        """Writes what was learned into a run's assets."""
        (folder / self.FILE).write_text(json.dumps(asdict(self)), encoding="utf-8")

    @property
    def fields(self) -> int:
        """How many ids a row has."""
        return 2 * len(self.means) + sum(self.slots)

    @property
    def vocab_size(self) -> int:
        """The number of ids."""
        return self._starts[-1]

    def encode(self, block: Block, vocab_size: int) -> tuple[np.ndarray, np.ndarray]:
        """The id of every field, and the values of the first ones. The other fields have the value 1."""
        numeric = len(self.means)
        ids = np.tile(np.arange(self.fields, dtype=np.int32), (len(block), 1))
        for column, edges in enumerate(self._edges):
            numbers = block.numbers[:, column]
            buckets = self._starts[column] + np.searchsorted(edges, numbers)
            ids[:, numeric + column] = np.where(np.isnan(numbers), numeric + column, buckets)
        field = 2 * numeric
        for cells, id_of, separator, slots in zip(
            block.categories.T.tolist(), self._ids, self.separators, self.slots, strict=True
        ):
            if separator is None:
                ids[:, field] = np.fromiter(map(id_of.get, canonical(cells), repeat(field)), np.int32, len(cells))
            for row, cell in enumerate(cells if separator is not None else ()):
                found = sorted(id_of[value] for value in _values(cell, separator or "") if value in id_of)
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
        return [export_steps.step("fields", f"{FIELDS_RULE} {_FURTHER_RULE}", **values)]

    @cached_property
    def _edges(self) -> list[np.ndarray]:
        return [np.array(edges, np.float64) for edges in self.edges]

    @cached_property
    def _starts(self) -> list[int]:
        """The first id of each column's buckets or categories, and the end of the last."""
        return np.cumsum([self.fields, *(len(edges) + 1 for edges in self.edges), *map(len, self.categories)]).tolist()

    @cached_property
    def _ids(self) -> list[dict[str, int]]:
        starts = self._starts[len(self.means) : -1]
        return [
            {name: start + n for n, name in enumerate(names)}
            for start, names in zip(starts, self.categories, strict=True)
        ]


def _values(cell: str, separator: str) -> list[str]:
    return list(dict.fromkeys(canonical(list(map(str, split_cell(cell, separator))))))


def _edges(numbers: np.ndarray, buckets: int) -> list[float]:
    """Quantiles, apart from any value that would fill a bucket by itself, as 0 does in a column of gains."""
    values, counts = np.unique(numbers, return_counts=True)
    if len(values) <= buckets:
        return values[:-1].tolist()
    is_common = counts > len(numbers) / buckets
    rest = np.repeat(values[~is_common], counts[~is_common])
    quantiles = np.quantile(rest, np.arange(1, buckets) / buckets, method="lower")
    around = values[is_common | np.roll(is_common, -1)]
    return [edge for edge in np.unique([*quantiles, *around]).tolist() if edge < values[-1]]
