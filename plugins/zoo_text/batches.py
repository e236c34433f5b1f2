"""Lays sequences out in the packed rows that the encoder takes."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from zoo_core import Packer


@dataclass(frozen=True)
class Packed:
    """One micro-batch of packed sequences. The fields after `arrays` have an entry for each of its sequences."""

    arrays: dict[str, np.ndarray]
    members: np.ndarray
    """Positions in the sequences that were given."""
    slots: np.ndarray
    """Where each one stands in the flattened `starts`, and so in the output of a head."""
    starts: np.ndarray
    """Where each one's first token stands in the flattened rows."""
    lengths: np.ndarray
    parts: np.ndarray
    """Which of its example's sequences each one is, from 0: a window, a choice, or a text of a pair."""

    def by_slot(self, values: np.ndarray) -> np.ndarray:
        """Spread a value for each sequence over the slots, with 0 in the empty ones."""
        spread = np.zeros((self.arrays["starts"].size, *values.shape[1:]), values.dtype)
        spread[self.slots] = values
        return spread

    def by_token(self, values: Sequence[np.ndarray], dtype: type) -> np.ndarray:
        """Spread the values for each sequence's tokens over the flattened rows, with 0 in the padding."""
        spread: np.ndarray = np.zeros(self.arrays["ids"].size, dtype)
        for start, each in zip(self.starts, values, strict=True):
            spread[start : start + len(each)] = each
        return spread


def needs(lengths: np.ndarray, *more: np.ndarray) -> np.ndarray:
    """What each sequence takes of a row: its tokens, one slot, and anything more."""
    return np.stack([lengths, np.ones_like(lengths), *more], axis=1)


def fit_packer(lengths: np.ndarray, sample: Sequence[np.ndarray], hidden: int | None, *more: np.ndarray) -> Packer:
    """Choose the shape of packed batches for rows of one sequence each.

    `lengths` has each row's tokens, `sample` is what `Task.batcher` gets, and `hidden` comes from
    `TextTask.attention_cost`. Each array in `more` gives every row's need of a further resource, such as masked places.
    """
    sizes = [needs(lengths[rows], *(need[rows] for need in more)) for rows in sample]
    return Packer.fit(sizes, (int(lengths.max()), 1, *(int(need.max()) for need in more)), hidden)


def pack(
    packer: Packer,
    ids: Sequence[np.ndarray],
    segments: Sequence[np.ndarray],
    *more: np.ndarray,
    counts: np.ndarray | None = None,
    together: bool = False,
) -> Iterator[Packed]:
    """Lay sequences out as micro-batches that an encoder takes. `more` is as for `fit_packer`.

    `counts` says how many of the sequences each example has, and `together` keeps those in neighbouring slots.
    """
    width, slots_in_row = packer.room[:2]
    lengths = np.array([len(each) for each in ids])
    counts = np.ones_like(lengths) if counts is None else counts
    firsts = np.cumsum(counts) - counts
    parts = np.arange(len(ids)) - np.repeat(firsts, counts)
    sizes = np.stack([np.add.reduceat(lengths, firsts), counts], axis=1) if together else needs(lengths, *more)
    for rows in packer.pack(sizes):
        if together:
            rows = [[firsts[example] + part for example in row for part in range(counts[example])] for row in rows]
        arrays = {
            name: np.zeros((packer.rows, width), np.int32) for name in ("ids", "segments", "positions", "sequence_ids")
        }
        # An empty slot reads the first token of its row, and its output is ignored.
        arrays["starts"] = np.repeat(np.arange(packer.rows, dtype=np.int32)[:, None] * width, slots_in_row, axis=1)
        placed = []
        for row, members in enumerate(rows):
            start = 0
            for slot, member in enumerate(members):
                place = row, slice(start, start + len(ids[member]))
                arrays["ids"][place], arrays["segments"][place] = ids[member], segments[member]
                arrays["positions"][place], arrays["sequence_ids"][place] = np.arange(len(ids[member])), slot + 1
                arrays["starts"][row, slot] += start
                placed.append((member, row * slots_in_row + slot, row * width + start, lengths[member], parts[member]))
                start += len(ids[member])
        yield Packed(arrays, *np.array(placed).T)


def windows(tokens: int, room: int, overlap: float, most: int, word_starts: np.ndarray | None = None) -> np.ndarray:
    """The first token and the end of each window over a text: at most `most`, unless that is 0."""
    step, begins = max(room - int(room * overlap), 1), [0]
    while begins[-1] + room < tokens and len(begins) != most:
        begin = begins[-1] + step
        if word_starts is not None and (before := bisect_right(word_starts, begin)):
            begin = int(word_starts[before - 1]) if word_starts[before - 1] > begins[-1] + step // 2 else begin
        begins.append(begin)
    return np.array([(begin, min(begin + room, tokens)) for begin in begins])
