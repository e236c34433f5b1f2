"""Pads texts to a few lengths. A text's padded length depends on that text alone, in training as in prediction.

So its answer never depends on its batch, even in a network that reads the padding, and few shapes are compiled.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from zoo_core import generator
from zoo_text.batches import Packed

_SHORTEST, _MOST_FOR_TRAINING = 16, 4
# Each further length is compiled, so it has to save this share of the sample's padded tokens, and this many.
_WORTHWHILE_SHARE, _WORTHWHILE_TOKENS = 0.1, 15_000
_RARE_SHARE = 8


def candidate_lengths(longest: int) -> list[int]:
    """16, 24, 32, 48, 64 and so on, and `longest`."""
    steps = (_SHORTEST * halves * 2**power // 2 for power in range(longest.bit_length()) for halves in (2, 3))
    return [*(length for length in steps if length < longest), longest]


def chosen_lengths(candidates: Sequence[int], sample: np.ndarray, *, only_one: bool) -> list[int]:
    """Choose those that are worth compiling for texts like the `sample`, and keep the longer ones for later texts."""
    chosen = [length for length in candidates if length >= sample.max(initial=0)]

    def tokens(*further: int) -> int:
        return int(padded(sample, sorted([*chosen, *further])).sum())

    for _ in range(0 if only_one else _MOST_FOR_TRAINING - 1):
        best = min(candidates, key=tokens)
        if tokens() - tokens(best) >= max(_WORTHWHILE_SHARE * tokens(), _WORTHWHILE_TOKENS):
            chosen.append(best)
    return sorted(chosen)


def lengths_up_to(listed: Sequence[int], longest: int) -> list[int]:
    """Those that texts of up to `longest` tokens need. That length is added if none of them holds it."""
    last = min((length for length in listed if length >= longest), default=longest)
    return [*sorted({length for length in listed if length < last}), last]


def padded(lengths: np.ndarray, padded_lengths: Sequence[int]) -> np.ndarray:
    """For each length, the first of the `padded_lengths` that holds it."""
    return np.array(padded_lengths)[np.searchsorted(padded_lengths, lengths)]


class Padder:
    """Lays texts out in micro-batches. Each padded length has one number of rows, and so one shape."""

    def __init__(self, padded_lengths: Sequence[int], sample: Sequence[np.ndarray], *, training: bool) -> None:
        """`sample` holds the lengths of the texts of some typical batches."""
        self._padded_lengths = padded_lengths
        size = max(map(len, sample))
        self._rows = {}
        for length in padded_lengths:
            most = max(int((padded(lengths, padded_lengths) == length).sum()) for lengths in sample)
            rows = most or max(size // _RARE_SHARE, 1)
            self._rows[length] = rows if training else _rounded_up(rows)

    def pad(self, texts: Sequence[np.ndarray]) -> Iterator[Packed]:
        """Spare rows repeat the texts, since a row of nothing but padding would spoil a batch's statistics."""
        lengths = np.array([len(ids) for ids in texts], np.int32)
        widths = padded(lengths, self._padded_lengths)
        for width in np.unique(widths).tolist():
            alike, rows = np.flatnonzero(widths == width), self._rows[width]
            for members in np.split(alike, range(rows, len(alike), rows)):
                filled, ids = np.resize(members, rows), np.zeros((rows, width), np.int32)
                ids[np.arange(width) < lengths[filled, None]] = np.concatenate([texts[member] for member in filled])
                slots, starts = np.arange(len(members)), np.arange(rows, dtype=np.int32) * width
                arrays = {"ids": ids, "lengths": lengths[filled], "starts": starts}
                yield Packed(arrays, members, slots, starts[slots], lengths[members], np.zeros_like(slots))


def _rounded_up(rows: int) -> int:
    """1, 2, 3, 4, 6, 8, 12 and so on, so that a server's batches have few shapes."""
    return rows + -rows % (1 << max(rows.bit_length() - 2, 0))


class BucketSampler:
    """Visits each row once an epoch, in an order in which nearly every batch has one padded length."""

    def __init__(self, padded_lengths: np.ndarray, batch_size: int, seed: int) -> None:
        self.size = len(padded_lengths)
        self._padded_lengths, self._batch_size, self._seed = padded_lengths, batch_size, seed
        self._order = lru_cache(2)(self._order_of)

    def rows(self, update: int) -> np.ndarray:
        epochs, places = np.divmod(np.arange(self._batch_size) + update * self._batch_size, self.size)
        return np.concatenate([self._order(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs).tolist()])

    def _order_of(self, epoch: int) -> np.ndarray:
        """The first rows complete the last batch of the epoch before, and the last ones begin that of the next."""
        rng = generator(self._seed, "buckets", epoch)
        order = rng.permutation(self.size)
        whole = order[-epoch * self.size % self._batch_size :]
        whole = whole[: len(whole) - len(whole) % self._batch_size]
        batches = whole[np.argsort(self._padded_lengths[whole], kind="stable")].reshape(-1, self._batch_size)
        whole[:] = rng.permutation(batches).ravel()
        return order
