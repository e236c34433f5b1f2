"""What the tasks on the rows of a table share, whatever their network."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from zoo_core import InputField, Outcomes, Rows, Task
from zoo_datasets import BlockRow, Clicks, Features, Table, TableFields
from zoo_tables.targets import Target
from zoo_tables.unknown import UnknownValues

_MOST_VALUES = 8


class TableTask(Task):
    """Its rows have a `target`, and unless they came encoded, the marks of `UnknownValues`."""

    def __init__(
        self, data: Clicks | Table, fields: Features | TableFields, target: Target, allow_unknown: Sequence[str]
    ) -> None:
        self._data, self._fields, self._unknown = data, fields, UnknownValues(data, fields, allow_unknown)
        self.target, self.metric_names = target, target.metric_names

    def describe(self, rows: Rows) -> Sequence[str]:
        cut = int(rows["truncated"].sum()) if "truncated" in rows else 0
        return [f"{cut:,} of {len(rows):,} rows have a cell with more values than the model reads."] if cut else []

    def remarks(self, rows: Rows, chosen: np.ndarray) -> Mapping[int, Mapping[str, Any]]:
        return self._unknown.remarks(rows, chosen) if "unknown" in rows else {}

    def check_inputs(self, rows: Rows, origin: str) -> None:
        if "unknown" in rows:
            self._unknown.check(rows, origin)

    def class_counts(self, rows: Rows) -> Mapping[str, float] | None:
        return self.target.labels.counts(rows["target"]) if self.target.labels else None

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[Any]) -> Outcomes:
        return self.target.outcomes(np.array(outputs), rows["target"][chosen])

    def predict(self, example: BlockRow, output: Any) -> dict[str, Any]:
        return self.target.answer(output)

    def input_fields(self) -> Sequence[InputField]:
        numbers = [InputField(name, "number") for name in self._data.numeric]
        columns = zip(self._data.categorical, self._fields.categories, self._fields.separators, strict=False)
        return numbers + [InputField(name, "category", categories, joint) for name, categories, joint in columns]

    def _usual_numbers(self, column: int) -> Sequence[float]:
        """Values from all over the range that a numeric column had in training."""
        edges = self._fields.edges[column] if self._fields.edges else ()
        return edges if len(edges) > 1 and isinstance(self._fields, TableFields) else [np.nan]

    def without_parts(self, example: BlockRow) -> tuple[Sequence[Mapping[str, Any]], np.ndarray, Mapping[str, Any]]:
        """A column takes some of the values that training has seen. A date or a text is left blank."""
        block, row = example
        if block.source is None:
            return super().without_parts(example)  # which refuses rows that came encoded
        usual = [*map(self._usual_numbers, range(block.numbers.shape[1])), *self._fields.categories]
        names = self._data.input_columns
        changes = [
            (str(name), value) for name, values in zip_longest(names, usual) for value in _some_of(values or [""])
        ]
        lacking = np.array([name for name, _ in changes])[:, None] == np.array(names)
        parts = [{"part": block.source.spellings.get(name, name)} for name in names]
        return parts, lacking, self.encode(block.varied(row, names, changes), labels=False)

    def review(self, rows: Rows, row: int, example: BlockRow, output: Any) -> dict[str, Any]:
        truth, labels = rows["target"][row].item(), self.target.labels
        shown = {"input": self._data.spelled(example), "truth": labels.names[truth] if labels else truth}
        return self.predict(example, output) | shown


def _some_of(values: Sequence[Any]) -> list[Any]:
    count = min(len(values), _MOST_VALUES)
    return [values[(2 * part + 1) * len(values) // (2 * count)] for part in range(count)]
