"""Lays sequences out in the packed rows that the encoder takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from zoo_core import Packer


@dataclass(frozen=True)
class Packed:
    """One micro-batch. The fields after `arrays` have an entry for each of its sequences."""

    arrays: dict[str, np.ndarray]
    members: np.ndarray
    """Positions in the sequences that were given."""
    slots: np.ndarray
    """Where each one stands in the flattened `starts`, and so in the output of a head."""
    starts: np.ndarray
    """Where each one's first token stands in the flattened rows."""
    lengths: np.ndarray

    def by_slot(self, values: np.ndarray) -> np.ndarray:
        """One value for each sequence -> one for each slot, with 0 in the empty ones."""
        spread = np.zeros(self.arrays["starts"].size, values.dtype)
        spread[self.slots] = values
        return spread

    def by_token(self, values: Sequence[np.ndarray], dtype: type) -> np.ndarray:
        """Values for each sequence's tokens -> one for each place in the flattened rows, with 0 in the padding."""
        spread: np.ndarray = np.zeros(self.arrays["ids"].size, dtype)
        for start, each in zip(self.starts, values, strict=True):
            spread[start : start + len(each)] = each
        return spread


def needs(lengths: np.ndarray, *more: np.ndarray) -> np.ndarray:
    """What each sequence takes of a row: its tokens, one slot, and anything more."""
    return np.stack([lengths, np.ones_like(lengths), *more], axis=1)


def fit_packer(lengths: np.ndarray, sample: Sequence[np.ndarray], hidden: int | None) -> Packer:
    return Packer.fit([needs(lengths[rows]) for rows in sample], (int(lengths.max()), 1), hidden)


def pack(
    packer: Packer, ids: Sequence[np.ndarray], segments: Sequence[np.ndarray], *more: np.ndarray
) -> Iterator[Packed]:
    width, slots_in_row = packer.room[:2]
    for rows in packer.pack(needs(np.array([len(each) for each in ids]), *more)):
        arrays = {name: np.zeros((packer.rows, width), np.int32) for name in ("ids", "segments", "positions", "owners")}
        # An empty slot reads the first token of its row, and its output is ignored.
        arrays["starts"] = np.repeat(np.arange(packer.rows, dtype=np.int32)[:, None] * width, slots_in_row, axis=1)
        placed = []
        for row, members in enumerate(rows):
            start = 0
            for slot, member in enumerate(members):
                place = row, slice(start, start + len(ids[member]))
                arrays["ids"][place], arrays["segments"][place] = ids[member], segments[member]
                arrays["positions"][place], arrays["owners"][place] = np.arange(len(ids[member])), slot + 1
                arrays["starts"][row, slot] += start
                placed.append((member, row * slots_in_row + slot, row * width + start, len(ids[member])))
                start += len(ids[member])
        yield Packed(arrays, *np.array(placed).T)
