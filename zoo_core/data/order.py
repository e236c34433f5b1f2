"""Which rows make up update n: a function of the seed, n and the global batch size."""

import numpy as np

from zoo_core.base.rng import generator, key_of, permuted

WINDOW = 64
"""Batches whose rows are dealt out together, so that each gets nearly the same total length."""


class Order:
    """Epochs follow each other in one stream, so the last batch of one is filled from the next."""

    def __init__(self, size: int, batch: int, *, seed: int, shuffle: bool, lengths: np.ndarray | None) -> None:
        self._size, self._batch, self._seed, self._shuffle = size, batch, seed, shuffle
        self._lengths = lengths if shuffle else None
        self._window: tuple[int, list[np.ndarray]] = (-1, [])

    def rows(self, update: int) -> np.ndarray:
        """The row numbers of an update, counted from 0."""
        epoch = update * self._batch // self._size
        first_whole = -(-epoch * self._size // self._batch)
        end_whole = (epoch + 1) * self._size // self._batch
        if self._lengths is None or update >= end_whole:
            return self._stream(update, update + 1)
        start = update - (update - first_whole) % WINDOW
        if self._window[0] != start:
            count = min(WINDOW, end_whole - start)
            batches = deal(self._stream(start, start + count), count, self._lengths)
            self._window = start, [batches[i] for i in generator(self._seed, "window", start).permutation(count)]
        return self._window[1][update - start]

    def _stream(self, first_update: int, end_update: int) -> np.ndarray:
        epochs, rows = np.divmod(np.arange(first_update * self._batch, end_update * self._batch), self._size)
        if self._shuffle:
            for epoch in np.unique(epochs):
                here = epochs == epoch
                rows[here] = permuted(rows[here], self._size, key_of(self._seed, "epoch", epoch))
        return rows


def deal(rows: np.ndarray, groups: int, lengths: np.ndarray | None) -> list[np.ndarray]:
    """Split rows into groups whose sizes differ by at most one and whose total lengths are nearly equal."""
    if lengths is None or groups == 1:
        return np.array_split(rows, groups)
    sizes = np.asarray(lengths[rows], np.int64)
    longest_first = np.argsort(-sizes, kind="stable")
    totals = np.zeros(groups, np.int64)
    group_of = np.empty(len(rows), np.int64)
    for start in range(0, len(rows), groups):
        longest = longest_first[start : start + groups]
        shortest_groups = np.argsort(totals, kind="stable")[: len(longest)]
        group_of[longest] = shortest_groups
        totals[shortest_groups] += sizes[longest]
    return [rows[group_of == group] for group in range(groups)]
