"""Lists the values of a table that a run has never seen, and refuses a column that has no others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo_core import Rows, UserError, a_few, shell_option
from zoo_datasets import Clicks, Features, Table, TableFields

_MANY_ROWS, _ROWS_AT_ONCE = 20, 4096
_NOVELTY_OF_IDS = 0.2  # the share of values that occur once foretells how many of the next rows will bring a new one
_FEW_CATEGORIES = 100


def marks_of(unknown: np.ndarray, known: np.ndarray, truncated: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of encoded rows that `UnknownValues` reads. A mark is one bit, since Criteo has a billion cells."""
    return {"unknown": np.packbits(unknown, axis=1), "known": np.packbits(known, axis=1), "truncated": truncated}


class UnknownValues:
    """Reads the marks `unknown` and `known` of encoded rows, which have a bit for each number and category."""

    def __init__(self, data: Clicks | Table, fields: Features | TableFields, allowed: Sequence[str]) -> None:
        self._names, self._numeric, self._fields = [*data.numeric, *data.categorical], len(data.numeric), fields
        self._given = list(allowed)
        if absent := [name for name in allowed if name != "all" and not data.column_called(name, data.input_columns)]:
            raise UserError(
                f"recipe.allow_unknown names '{absent[0]}', which this model does not read. It reads "
                f"{a_few(data.input_columns, 30)}."
            )
        # Rows that were held out by a column are meant to have new values in it.
        named = {data.column_called(name, self._names) for name in (*allowed, data.split_by)}
        self._allowed = set(self._names) if "all" in allowed else named

    def remarks(self, rows: Rows, chosen: np.ndarray) -> dict[int, dict[str, Any]]:
        found: dict[int, dict[str, Any]] = {}
        places, columns = np.nonzero(self._marks(rows["unknown"][chosen]))
        for row, column in zip(chosen[places].tolist(), columns.tolist(), strict=True):
            found.setdefault(row, {"unknown": []})["unknown"].append(self._names[column])
        for row in chosen[rows["truncated"][chosen]].tolist():
            found.setdefault(row, {})["truncated"] = True
        return found

    def check(self, rows: Rows, origin: str) -> None:
        if len(rows) < _MANY_ROWS:
            return
        unknown, known = self._counts(rows["unknown"]), self._counts(rows["known"])
        # In other units, some numbers still fall among those that training saw.
        is_foreign = np.where(np.arange(len(known)) < self._numeric, unknown > known, known == 0)
        places = [n for n in np.flatnonzero(is_foreign & (unknown >= _MANY_ROWS)).tolist() if not self._may_be_new(n)]
        if places:
            causes = " ".join(self._cause(place, unknown[place]) for place in places[:5])
            names = [*self._given, *(self._names[place] for place in places)]
            option = shell_option("recipe.allow_unknown", names if len(places) <= 5 else "all")
            raise UserError(
                f"The {len(rows):,} rows of {origin} are not like those that the run was trained on. {causes} Write "
                f"the values as the training data has them. If they really are new, add {option} "
                "to go on, although the model has learned nothing about them."
            )

    def _may_be_new(self, place: int) -> bool:
        if self._names[place] in self._allowed:
            return True
        if (column := place - self._numeric) < 0:
            return False
        count, seen = len(self._fields.categories[column]), self._fields.seen
        return not count or (seen["novelty"][column] >= _NOVELTY_OF_IDS if seen else count > _FEW_CATEGORIES)

    def _cause(self, place: int, count: int) -> str:
        name = self._names[place]
        if place >= self._numeric:
            known = [repr(category[:30]) for category in self._fields.categories[place - self._numeric]]
            return f"No value of '{name}' is known; the run knows {a_few(known, 5)}."
        assert self._fields.seen
        lowest, highest, had_missing = self._fields.seen["ranges"][place]
        or_missing = "" if had_missing else "missing or "
        return f"{count:,} values of '{name}' are {or_missing}far outside {lowest:.10g} to {highest:.10g}."

    def _marks(self, packed: np.ndarray) -> np.ndarray:
        return np.unpackbits(packed, axis=1, count=len(self._names))

    def _counts(self, packed: np.ndarray) -> np.ndarray:
        starts = range(0, len(packed), _ROWS_AT_ONCE)
        return np.sum([self._marks(packed[start : start + _ROWS_AT_ONCE]).sum(0) for start in starts], axis=0)
