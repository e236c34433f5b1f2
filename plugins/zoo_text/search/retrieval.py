"""Finds the documents that are nearest to queries, for hard negatives and for a reranker's candidates."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextvars import Context
from pathlib import Path
from typing import Any

import numpy as np

import zoo_core
from zoo_core import Setup, Splits, UserError, say

WORDS = "tf-idf"
NEGATIVES = "hard_negatives.npy"
"""Among a run's assets: for each training row, places among the later texts of all of them, or -1."""
_SCORES_AT_ONCE = 2**24
_SPARE, _COPY = 8, 0.9  # a near copy has this cosine of its weighted words


class Retriever:
    """The vectors of some queries and documents, by `tf-idf` or by a model that `sentence-embedding` can import."""

    def __init__(
        self, source: str, queries: Sequence[str], documents: Sequence[str], options: Mapping[str, Any]
    ) -> None:
        say(f"Ranking {len(documents):,} documents for {len(queries):,} queries with {source}.")
        if source == WORDS:
            self._queries, self._documents = _weighted_words(queries, documents)
        else:  # in a context of its own, since another model may be in the middle of its work
            self._queries, self._documents = Context().run(_embedded, source, queries, documents, options)

    def nearest(self, count: int) -> Iterator[np.ndarray]:
        """Gives the numbers of each query's documents, the nearest first."""
        step = max(_SCORES_AT_ONCE // self._documents.shape[0], 1)
        for start in range(0, self._queries.shape[0], step):
            for scores in _dense(self._queries[start : start + step] @ self._documents.T):
                best = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
                yield best[np.lexsort((best, -scores[best]))]


def mine_negatives(setup: Setup, data: Splits, source: str, count: int, options: Mapping[str, Any]) -> None:
    """Stores, for each training row, the nearest training documents that are not known to match its query.

    Near copies of a match are passed over, since they most likely match too. The run keeps numbers, and no text.
    """
    queries: dict[str, int] = {}
    places: dict[str, int] = {}
    of_rows, texts = [], 0
    for example in data.train:
        later = [example.second, *example.choices]
        for place, text in enumerate(later, texts):
            places.setdefault(text, place)
        texts += len(later)
        of_rows.append((queries.setdefault(example.text, len(queries)), [places[text] for text in later]))
    first_places = np.array(list(places.values()))
    matches: list[set[int]] = [set() for _ in queries]
    for query, listed in of_rows:
        matches[query].add(int(np.searchsorted(first_places, listed[0])))
    retriever = Retriever(source, list(queries), list(places), options)
    most = count + _SPARE + max(map(len, matches)) + max(len(listed) for _, listed in of_rows)
    words, hard = _weighted_words([""], list(places))[1], []
    for near, known in zip(retriever.nearest(most), map(sorted, matches), strict=True):
        is_copy = _dense(words[near] @ words[known].T).max(axis=1) >= _COPY
        hard.append(first_places[near[~is_copy & ~np.isin(near, known)]].tolist())
    mined = np.full((len(of_rows), count), -1, np.int64)
    for row, (query, listed) in enumerate(of_rows):
        found = [place for place in hard[query] if place not in listed][:count]
        mined[row, : len(found)] = found
    np.save(setup.assets / NEGATIVES, mined)


def _embedded(
    source: str, queries: Sequence[str], documents: Sequence[str], options: Mapping[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            with zoo_core.muted():
                zoo_core.import_model("sentence-embedding", source, out=Path(folder, "run"), options=options)
        except UserError as error:
            raise UserError(f"The retriever {source} cannot be used. {error}") from error
        model = zoo_core.load(Path(folder, "run"), device=options["train.device"])

        def vectors(role: str, texts: Sequence[str]) -> np.ndarray:
            answers = model.stream([{role: text} for text in texts])
            found = np.stack([np.array(answer["prediction"], np.float32) for answer in answers])
            return unit_rows(found)

        return vectors("query", queries), vectors("document", documents)


def _weighted_words(queries: Sequence[str], documents: Sequence[str]) -> tuple[Any, Any]:
    from sklearn.feature_extraction.text import TfidfVectorizer

    # Chinese has no spaces, so each of its characters counts as a word.
    words = TfidfVectorizer(token_pattern=r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+|$", sublinear_tf=True).fit(documents)
    return words.transform(queries), words.transform(documents)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _dense(scores: Any) -> np.ndarray:
    return scores if isinstance(scores, np.ndarray) else scores.toarray()
