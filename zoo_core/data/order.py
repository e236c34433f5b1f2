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


class Lanes:
    """Each place in the batch starts at its own point of one running text, and reads on around it."""

    def __init__(self, size: int, batch: int) -> None:
        self._size, self._starts = size, np.arange(batch) * size // batch

    def rows(self, update: int) -> np.ndarray:
        return (self._starts + update) % self._size


def deal(rows: np.ndarray, hands: int, lengths: np.ndarray | None) -> list[np.ndarray]:
    """Split rows into groups whose sizes differ by at most one and whose total lengths are nearly equal."""
    if hands == 1:
        return [rows]
    if lengths is None:
        return np.array_split(rows, hands)
    sizes = np.asarray(lengths[rows], np.int64)
    longest_first = np.argsort(-sizes, kind="stable")
    totals = np.zeros(hands, np.int64)
    hand_of = np.empty(len(rows), np.int64)
    for start in range(0, len(rows), hands):
        cards = longest_first[start : start + hands]
        lightest = np.argsort(totals, kind="stable")[: len(cards)]
        hand_of[cards] = lightest
        totals[lightest] += sizes[cards]
    return [rows[hand_of == hand] for hand in range(hands)]
