"""Encoded examples as columns on disk, read through memory maps, so that memory does not grow with the data."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.base.files import write_json

Columns = Mapping[str, np.ndarray | Sequence[np.ndarray]]
_INDEX = "columns.json"


class Ragged:
    """A column of 1-D arrays of different lengths."""

    def __init__(self, values: np.ndarray, ends: np.ndarray) -> None:
        self.values, self.ends = values, ends

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.ends[row - 1] if row else 0 : self.ends[row]]

    def take(self, rows: np.ndarray) -> "Ragged":
        sizes = self.ends[rows] - np.where(rows, self.ends[rows - 1], 0)
        ends = np.cumsum(sizes)
        return Ragged(self.values[np.repeat(self.ends[rows] - ends, sizes) + np.arange(sizes.sum())], ends)


class Rows:
    """`rows[name]` is a column: an array with one entry for each row, or a list-like of 1-D arrays."""

    def __init__(self, folder: Path) -> None:
        self.folder: Path | None = folder
        index = json.loads((folder / _INDEX).read_text(encoding="utf-8"))
        self._count = index["rows"]
        self._columns: dict[str, Any] = {}
        for number, (name, column) in enumerate(index["columns"].items()):
            values = _mapped(folder / f"{number}.values", column["dtype"])
            if column["shape"] is None:
                self._columns[name] = Ragged(values, _mapped(folder / f"{number}.ends", "int64"))
            else:
                self._columns[name] = values.reshape(self._count, *column["shape"])

    @classmethod
    def of(cls, chunks: Iterable[Columns]) -> "Rows":
        """Rows that stay in memory, from chunks that all have the same columns."""
        filled = [chunk for chunk in chunks if len(next(iter(chunk.values())))]
        rows = cls.__new__(cls)
        rows.folder, rows._count, rows._columns = None, 0, {}
        for name, first in filled[0].items() if filled else ():
            if isinstance(first, np.ndarray):
                column: Any = np.concatenate([chunk[name] for chunk in filled])
            else:
                parts = [part for chunk in filled for part in chunk[name]]
                column = Ragged(np.concatenate(parts), np.cumsum([len(part) for part in parts], dtype=np.int64))
            rows._count, rows._columns[name] = len(column), column
        return rows

    def at(self, chosen: np.ndarray) -> Columns:
        """The columns of the rows with these numbers, as a chunk for `of`."""
        columns = {name: self[name] for name in self}
        return {
            name: [column[row] for row in chosen] if isinstance(column, Ragged) else column[chosen]
            for name, column in columns.items()
        }

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __getitem__(self, name: str) -> Any:
        return self._columns[name]

    @property
    def lengths(self) -> np.ndarray | None:
        """The column `length`, by which batches are balanced, if there is one."""
        return self["length"] if "length" in self._columns else None


class Taken(Rows):
    """The rows with some numbers. A column is copied only if it is read."""

    def __init__(self, rows: Rows, chosen: np.ndarray) -> None:
        self.folder, self._count, self._columns = None, len(chosen), dict.fromkeys(rows)
        self._rows, self._chosen = rows, chosen

    def __getitem__(self, name: str) -> Any:
        if self._columns[name] is None:
            column = self._rows[name]
            self._columns[name] = column.take(self._chosen) if isinstance(column, Ragged) else column[self._chosen]
        return self._columns[name]


def write_rows(folder: Path, chunks: Iterable[Columns]) -> None:
    """Store chunks that all have the same columns."""
    count = 0
    columns: dict[str, dict[str, Any]] = {}
    for chunk in chunks:
        (size,) = {len(column) for column in chunk.values()}
        if size == 0:
            continue
        for name, column in chunk.items():
            ragged = not isinstance(column, np.ndarray)
            values = np.concatenate(column) if ragged else np.asarray(column)
            shape = None if ragged else list(values.shape[1:])
            stored = columns.setdefault(name, {"dtype": values.dtype.name, "shape": shape, "values": 0})
            number = list(columns).index(name)
            with (folder / f"{number}.values").open("ab") as file:
                file.write(values.astype(stored["dtype"], casting="same_kind", copy=False).tobytes())
            if ragged:
                with (folder / f"{number}.ends").open("ab") as file:
                    file.write(stored["values"] + np.cumsum([len(row) for row in column], dtype=np.int64))
            stored["values"] += len(values)
        count += size
    write_json(folder / _INDEX, {"rows": count, "columns": columns})


def checksum(rows: Rows) -> str:
    running = hashlib.sha256()
    for column in (rows[name] for name in rows):
        for array in (column.values, column.ends) if isinstance(column, Ragged) else (column,):
            running.update(array.data)
    return running.hexdigest()


def _mapped(path: Path, dtype: str) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)
