"""Rows as one running text, and words as the arrays that the network reads.

A row holds the input words of both directions as bytes with spaces between them, and the targets of both.
"""

from collections.abc import Sequence

import numpy as np

from zoo_core import Rows
from zoo_models import spelling

Both = list[list[bytes]]
"""The words that the forward and the backward LSTMs read."""
_LONG_ROW = 10_000


def words_of(rows: Rows, row: int) -> Both:
    words = rows["words"][row].tobytes().split(b" ")
    return [words[: len(words) // 2], words[len(words) // 2 :]]


class Lanes:
    """Each place in the batch is a lane, which starts at its own segment of the text and reads on around it."""

    def __init__(self, segments: int, lanes: int) -> None:
        self.size, self._lanes = segments, np.arange(lanes)
        self._starts = self._lanes * segments // lanes

    def rows(self, update: int) -> np.ndarray:
        """For each lane, the number of its segment and its own number."""
        return np.stack([(self._starts + update) % self.size, self._lanes], axis=1)


class RunningText:
    """The rows one after another, in segments of `steps` words. The last segment runs on into the first row."""

    def __init__(self, rows: Rows, steps: int, lanes: int) -> None:
        """Records that were written for several `lanes` are put back in the order of their text."""
        self._rows, self._steps = rows, steps
        self._order = np.concatenate([np.arange(lane, len(rows), lanes) for lane in range(lanes)])
        self._ends = np.cumsum(rows["length"][self._order], dtype=np.int64)
        self._spaces: dict[int, np.ndarray] = {}

    def segment(self, number: int) -> tuple[Both, np.ndarray]:
        """The words of a segment, and its targets, (2, steps)."""
        words: Both = [[], []]
        targets = []
        while (left := self._steps - len(words[0])) > 0:
            position = (number * self._steps + len(words[0])) % self._ends[-1]
            place = np.searchsorted(self._ends, position, side="right")
            row = self._order[place]
            start = position - self._ends[place] + self._rows["length"][row]
            for so_far, more in zip(words, self._words(row, start, left), strict=True):
                so_far += more
            targets.append(self._rows["targets"][row].reshape(2, -1)[:, start : start + left])
        return words, np.concatenate(targets, axis=1)

    def _words(self, row: int, start: int, count: int) -> Both:
        """A long row is split only where it is read, since each segment would otherwise cost as much as the row."""
        length = int(self._rows["length"][row])
        if length <= _LONG_ROW:
            return [words[start : start + count] for words in words_of(self._rows, row)]
        text, end = self._rows["words"][row], min(start + count, length)
        if row not in self._spaces:
            self._spaces[row] = np.r_[-1, np.flatnonzero(text == ord(" ")), len(text)].astype(np.int32)
        spaces = self._spaces[row]
        return [text[spaces[first + start] + 1 : spaces[first + end]].tobytes().split(b" ") for first in (0, length)]


def distinct_words(lanes: Sequence[Both]) -> tuple[list[bytes], np.ndarray]:
    """Each word is encoded once. `places`, (2, steps, lanes), says where it is read."""
    numbers: dict[bytes, int] = {}
    places = np.zeros((2, max(len(lane[0]) for lane in lanes), len(lanes)), np.int32)
    for lane, both in enumerate(lanes):
        for direction, words in enumerate(both):
            places[direction, : len(words), lane] = [numbers.setdefault(word, len(numbers)) for word in words]
    return list(numbers), places


def spelled(words: Sequence[bytes], room: int, slots: int) -> np.ndarray:
    return spelling.spell([*words, *[spelling.SENTENCE_START] * (room - len(words))], slots)
