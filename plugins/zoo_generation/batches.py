"""Lays examples out side by side in rows, with a list of the places whose next token is learned.

A side is three arrays of (R, W): `ids`, `positions` and `sequence_ids`. A decoder has the side `target`, and an
encoder-decoder also `source`, on which an example has the same row.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zoo_core import Batch, Packer, Rows
from zoo_models import side_arrays


class Window(NamedTuple):
    """What the network reads of one row at once. Only plain text has more than one."""

    row: int
    source: np.ndarray
    inputs: np.ndarray
    labels: np.ndarray
    """The token that follows each input."""
    learned: np.ndarray
    """Which of the labels count."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Turns encoded rows into micro-batches for one network."""

    start: int | None
    """The first input of an encoder-decoder's decoder. None for a decoder alone."""
    max_length: int
    most_tokens: int
    """About the most that a micro-batch holds."""
    attention_cost: int | None
    """What `Packer.fit` takes as `hidden`."""

    def windows(self, rows: Rows, chosen: np.ndarray) -> list[Window]:
        found = []
        for row in chosen.tolist():
            tokens, learned = rows["tokens"][row], rows["learned"][row]
            if self.start is not None:
                found.append(Window(row, rows["prompt"][row], np.append(self.start, tokens[:-1]), tokens, learned))
                continue
            for first in range(0, len(tokens) - 1, self.max_length):
                part = slice(first, first + self.max_length)
                found.append(Window(row, tokens[:0], tokens[:-1][part], tokens[1:][part], learned[1:][part]))
        return found

    def packer(self, sample: Sequence[Sequence[Window]], largest: Sequence[int] | None = None) -> Packer:
        """Returns the shape for groups like those in `sample`. One with too many tokens takes several micro-batches."""
        needs = [self._needs(group) for group in sample]
        parts = math.ceil(np.median([sizes[:, :-1].sum() for sizes in needs]) / self.most_tokens)
        shares = [sizes[part::parts] for sizes in needs for part in range(min(parts, len(sizes)))]
        largest = largest or np.concatenate(needs).max(axis=0).tolist()
        return Packer.fit(shares, largest, self.attention_cost, shared=1)

    def largest(self, rows: Rows) -> list[int]:
        """Returns the most that any window of these rows needs."""
        tokens = np.diff(rows["tokens"].ends, prepend=0).max()
        learned = min(int(rows["learned_tokens"].max()), self.max_length)
        if self.start is None:
            return [min(int(tokens) - 1, self.max_length), learned]
        return [int(np.diff(rows["prompt"].ends, prepend=0).max()), int(tokens), learned]

    def _needs(self, windows: Sequence[Window]) -> np.ndarray:
        """Returns what each window takes of its rows, and of the batch's list of learned places."""
        needs = np.array([[len(each.source), len(each.inputs), each.learned.sum()] for each in windows], int)
        return needs[:, 1:] if self.start is None else needs

    def batches(self, packer: Packer, windows: Sequence[Window]) -> Iterator[Batch]:
        """Yields batches of the packer's shape. Their `places` give the row of each learned token."""
        for members in packer.pack(self._needs(windows)):
            yield self._laid_out([[windows[number] for number in row] for row in members], packer.room)

    def _laid_out(self, members: Sequence[Sequence[Window]], room: Sequence[int]) -> Batch:
        width, most_reads = room[-2:]
        arrays = side_arrays("target", [[window.inputs for window in row] for row in members], width)
        if self.start is not None:
            arrays |= side_arrays("source", [[window.source for window in row] for row in members], room[0])
        reads, labels, owners = [], [], []
        for number, row in enumerate(members):
            first = number * width
            for window in row:
                places = np.flatnonzero(window.learned)
                reads.append(first + places)
                labels.append(window.labels[places])
                owners.append(np.full(len(places), window.row))
                first += len(window.inputs)
        lists = {"reads": np.concatenate(reads).astype(np.int32), "labels": np.concatenate(labels).astype(np.int32)}
        lists["counted"] = np.ones(len(lists["reads"]), np.float32)
        arrays |= {name: np.pad(values, (0, most_reads - len(values))) for name, values in lists.items()}
        return Batch(arrays, np.unique([window.row for row in members for window in row]), np.concatenate(owners))
