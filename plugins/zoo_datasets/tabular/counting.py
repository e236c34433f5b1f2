"""Counts of categories and a sample of numbers, in bounded memory. Criteo has over 30 million categories."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

_MOST_IN_MEMORY, _ROWS_FOR_QUANTILES = 1_000_000, 100_000


class CategoryCounter:
    """Partial counts go into SQLite, which sums them with a sort on disk."""

    def __init__(self, scratch: Path) -> None:
        self._path = scratch / "counts.sqlite"
        self._counts: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def __enter__(self) -> "CategoryCounter":
        self._database = sqlite3.connect(self._path)
        folder = str(self._path.parent).replace("'", "''")
        self._database.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store_directory = '{folder}';"
            "CREATE TABLE counts (field INTEGER, name BLOB, count INTEGER)"
        )
        return self

    def __exit__(self, *error: object) -> None:
        self._database.executescript("PRAGMA temp_store_directory = ''")  # it holds for the whole process
        self._database.close()
        self._path.unlink()

    def add(self, columns: Iterable[Iterable[str]]) -> None:
        for field, column in enumerate(columns):
            self._counts[field].update(column)
        if sum(map(len, self._counts.values())) > _MOST_IN_MEMORY:
            self._spill()

    def frequent(self, fields: int, min_count: int) -> list[list[str]]:
        """For each field, the categories that were seen at least so often, sorted."""
        self._spill()
        found: list[list[str]] = [[] for _ in range(fields)]
        query = "SELECT field, name FROM counts GROUP BY field, name HAVING SUM(count) >= ? ORDER BY field, name"
        for field, name in self._database.execute(query, (min_count,)):
            found[field].append(name.decode(errors="surrogatepass"))
        return found

    def _spill(self) -> None:
        for field, counts in self._counts.items():
            rows = ((field, name.encode(errors="surrogatepass"), n) for name, n in counts.items())
            self._database.executemany("INSERT INTO counts VALUES (?, ?, ?)", rows)
        self._database.commit()
        self._counts.clear()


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
