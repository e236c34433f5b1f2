"""Lays examples out side by side in rows, with a list of the places whose next token is learned.

A side is three arrays of (R, W): `ids`, `positions` and `sequence_ids`. A decoder has the side `target`, and an
encoder-decoder also `source`, on which an example has the same row.

If a decoder's examples start alike, as a chat template makes them, a row holds that start once. The side `key` then has
each example whole, with the places of its tokens as `ids`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from zoo_core import Batch, Packer, Rows
from zoo_generation.prefixes import shared_length
from zoo_models import side_arrays

_LEAST_SHARED = 0.05  # of all tokens; less would not pay for laying the keys out again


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
    shared: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    """The tokens that all of a decoder's rows start with. With any, a micro-batch must be one row."""

    def sharing_the_start_of(self, rows: Rows) -> "Layout":
        """Returns a layout for these rows alone, which computes their common start once for each micro-batch."""
        tokens = rows["tokens"]
        lengths = np.diff(tokens.ends, prepend=0)
        if self.start is not None or self.attention_cost is not None or lengths.max() > self.max_length + 1:
            return self
        shared, least = tokens[0], _LEAST_SHARED * lengths.mean()
        for row in range(len(rows)):
            sharable = tokens[row][: _needed(rows["learned"][row]) - 2]  # each row keeps an input of its own
            if len(shared := shared[: shared_length(shared, sharable)]) < least:
                return self
        return replace(self, shared=np.array(shared))

    def windows(self, rows: Rows, chosen: np.ndarray) -> list[Window]:
        found = []
        for row in chosen.tolist():
            tokens, learned = rows["tokens"][row], rows["learned"][row]
            if self.start is not None:
                found.append(Window(row, rows["prompt"][row], np.append(self.start, tokens[:-1]), tokens, learned))
                continue
            tokens, learned = tokens[: (end := _needed(learned))], learned[:end]
            for first in range(0, len(tokens) - 1, self.max_length):
                part = slice(first, first + self.max_length)
                found.append(Window(row, tokens[:0], tokens[:-1][part], tokens[1:][part], learned[1:][part]))
        return found

    def packer(self, sample: Sequence[Sequence[Window]], largest: Sequence[int] | None = None) -> Packer:
        """Returns the shape for groups like those in `sample`. One with too many tokens takes several micro-batches."""
        needs = [self._needs(group) for group in sample]
        sides = 1 if self.start is None else 2
        parts = math.ceil(np.median([sizes[:, :sides].sum() for sizes in needs]) / self.most_tokens)
        shares = [sizes[part::parts] for sizes in needs for part in range(min(parts, len(sizes)))]
        largest = largest or np.concatenate(needs).max(axis=0).tolist()
        return Packer.fit(shares, largest, self.attention_cost, shared=1)

    def largest(self, rows: Rows) -> list[int]:
        """Returns the most that any window of these rows needs."""
        tokens = np.diff(rows["tokens"].ends, prepend=0).max()
        learned = min(int(rows["learned_tokens"].max()), self.max_length)
        if self.start is None:
            inputs = min(int(tokens) - 1, self.max_length)
            return [inputs - len(self.shared), inputs, learned] if len(self.shared) else [inputs, learned]
        return [int(np.diff(rows["prompt"].ends, prepend=0).max()), int(tokens), learned]

    def _needs(self, windows: Sequence[Window]) -> np.ndarray:
        """Returns what each window takes of its rows, and of the batch's list of learned places."""
        needs = np.array([[len(each.source), len(each.inputs), each.learned.sum()] for each in windows], int)
        if len(self.shared):  # its own tokens come first, and then its keys
            needs[:, 0] = needs[:, 1] - len(self.shared)
        return needs[:, 1:] if self.start is None and not len(self.shared) else needs

    def batches(self, packer: Packer, windows: Sequence[Window]) -> Iterator[Batch]:
        """Yields batches of the packer's shape. Their `places` give the row of each learned token."""
        for members in packer.pack(self._needs(windows)):
            yield self._laid_out([[windows[number] for number in row] for row in members], packer.room)

    def _laid_out(self, members: Sequence[Sequence[Window]], room: Sequence[int]) -> Batch:
        skipped = len(self.shared)
        width, most_reads = room[0] + skipped if skipped else room[-2], room[-1]
        inputs = [[each.inputs[skipped if at else 0 :] for at, each in enumerate(row)] for row in members]
        arrays = side_arrays("target", inputs, width)
        if self.start is not None:
            arrays |= side_arrays("source", [[window.source for window in row] for row in members], room[0])
        places, reads, labels, owners = [], [], [], []
        for number, row in enumerate(members):
            first = number * width + skipped
            for window in row:
                end = first + len(window.inputs) - skipped
                places.append(np.r_[:skipped, first:end])
                reads.append(places[-1][window.learned])
                labels.append(window.labels[window.learned])
                owners.append(np.full(len(reads[-1]), window.row))
                first = end
        if skipped:
            arrays["target_positions"][arrays["target_sequence_ids"] > 1] += skipped
            arrays |= side_arrays("key", [places], room[1])
        lists = {"reads": np.concatenate(reads).astype(np.int32), "labels": np.concatenate(labels).astype(np.int32)}
        lists["counted"] = np.ones(len(lists["reads"]), np.float32)
        arrays |= {name: np.pad(values, (0, most_reads - len(values))) for name, values in lists.items()}
        return Batch(arrays, np.unique([window.row for row in members for window in row]), np.concatenate(owners))


def _needed(learned: np.ndarray) -> int:
    """Returns the length of a row without what a template puts after the last answer."""
    return max(len(learned) - int(learned[::-1].argmax()), 2)
