"""Encoded rows of a query and later texts, of which the first matches it, seen as queries and documents."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from zoo_core import Rows, metrics


def texts_in(rows: Rows, row: int) -> list[np.ndarray]:
    """The tokens of each text of a row."""
    return np.split(rows["ids"][row], rows["ends"][row][1:-1])


class Collection:
    """The different queries and documents of some rows, and of a `corpus` whose rows have one document each."""

    def __init__(self, rows: Rows, corpus: Rows | None = None) -> None:
        self.documents: list[tuple[Rows, int, int]] = []
        """Where each first stands: the rows, the row, and which of its texts it is."""
        self.first_rows: list[int] = []
        """The first row of each query."""
        self.matches: list[set[int]] = []
        """The documents that match each query."""
        queries: dict[bytes, int] = {}
        self._numbers: dict[bytes, int] = {}
        for row in range(len(rows)):
            query, *later = texts_in(rows, row)
            if (number := queries.setdefault(query.tobytes(), len(queries))) == len(self.first_rows):
                self.first_rows.append(row)
                self.matches.append(set())
            found = [self._number(ids, (rows, row, part)) for part, ids in enumerate(later, 1)]
            self.matches[number].add(found[0])
        for row in range(len(corpus)) if corpus else ():
            self._number(texts_in(corpus, row)[0], (corpus, row, 0))  # type: ignore[arg-type]
        self._query_of_first = np.full(len(rows), -1)
        self._query_of_first[self.first_rows] = np.arange(len(self.first_rows))

    def _number(self, ids: np.ndarray, place: tuple[Rows, int, int]) -> int:
        if (number := self._numbers.setdefault(ids.tobytes(), len(self._numbers))) == len(self.documents):
            self.documents.append(place)
        return number

    def ranks(self, query: int, documents: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The ranks of a query's matches among some documents, from 1. A match loses a tie, and inf is not found."""
        is_match = np.isin(documents, list(self.matches[query]))
        of_matches, others = np.sort(scores[is_match])[::-1], scores[~is_match]
        found = [place + np.count_nonzero(~(others < score)) for place, score in enumerate(of_matches, 1)]
        return np.array(found + [np.inf] * (len(self.matches[query]) - len(found)))

    def scores(self, ranks: Sequence[np.ndarray], chosen: np.ndarray) -> dict[str, float]:
        """The metrics of search over some rows, from each query's `ranks`. A query counts with its first row."""
        queries = self._query_of_first[chosen]
        return metrics.search([ranks[query] for query in queries[queries >= 0].tolist()])


class _Ends:
    """As a ragged column of `Rows` is."""

    def __init__(self, ends: list[np.ndarray]) -> None:
        self._ends, self.values = ends, np.concatenate(ends)

    def __getitem__(self, row: int) -> np.ndarray:
        return self._ends[row]


class Recombined(Rows):
    """Rows whose sequences are made of texts that lie elsewhere, so that a document is not copied for each query.

    `texts` has the tokens of each row's texts, and `lengths` those of the sequences that a head makes of them.
    """

    def __init__(self, rows: Rows, texts: list[list[np.ndarray]], lengths: Sequence[Any]) -> None:
        self.texts, self._rows = texts, rows
        ends = [np.cumsum([0, *each], dtype=np.int32) for each in lengths]
        self._own = {"ends": _Ends(ends), "length": np.array([each[-1] for each in ends], np.int32)}

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __getitem__(self, name: str) -> Any:
        return self._own[name] if name in self._own else self._rows[name]


def with_negatives(rows: Rows, mined: np.ndarray | None) -> list[list[np.ndarray]]:
    """The tokens of each row's texts, and after those of the negatives that `mine_negatives` found for it."""
    texts = [texts_in(rows, row) for row in range(len(rows))]
    if mined is None:
        return texts
    later = [ids for of_row in texts for ids in of_row[1:]]
    return [
        [*of_row, *(later[place] for place in places if place >= 0)]
        for of_row, places in zip(texts, mined, strict=True)
    ]
