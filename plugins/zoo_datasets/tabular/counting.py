"""Counts of categories and a sample of numbers, in bounded memory. Criteo has over 30 million categories."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

_MOST_IN_MEMORY, _MOST_RARE = 1_000_000, 2**15
_MOST_CELLS = 10_000_000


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

    def totals(self, fields: int, min_count: int) -> list[tuple[dict[str, int], bool]]:
        """For each field, the counts of its categories, and whether it has more rare ones than these."""
        self._spill()
        found: list[dict[str, int]] = [{} for _ in range(fields)]
        rare = [0] * fields
        for field, name, count in self._database.execute("SELECT field, name, SUM(count) FROM counts GROUP BY 1, 2"):
            rare[field] += count < min_count
            if count >= min_count or rare[field] <= _MOST_RARE:
                found[field][name.decode(errors="surrogatepass")] = count
        return [(counts, number > _MOST_RARE) for counts, number in zip(found, rare, strict=True)]

    def _spill(self) -> None:
        for field, counts in self._counts.items():
            rows = ((field, name.encode(errors="surrogatepass"), n) for name, n in counts.items())
            self._database.executemany("INSERT INTO counts VALUES (?, ?, ?)", rows)
        self._database.commit()
        self._counts.clear()


class EvenSample:
    """A sample from all over a stream of rows: every 2^k-th row, up to `most_rows` rows and 10 million cells."""

    def __init__(self, most_rows: int = 100_000) -> None:
        self.values: np.ndarray = np.empty((0, 0))
        self._most_rows, self._seen, self._stride = most_rows, 0, 1

    def add(self, rows: np.ndarray) -> None:
        """Takes the next rows. Those that are chosen so far are in `values`."""
        new = rows[-self._seen % self._stride :: self._stride]
        self.values, self._seen = np.concatenate([self.values, new]) if self._seen else new, self._seen + len(rows)
        while len(self.values) > self._most_rows or self.values.size > _MOST_CELLS:
            self.values, self._stride = self.values[::2], 2 * self._stride
