"""Packs examples of different lengths side by side into rows of one shape, so that little padding is computed."""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from zoo_core.base.context import setting

# Attention costs as much as the rest of a layer in rows of this many tokens for each unit of the network's width.
_BREAK_EVEN = 2.6
_SPILL = 2  # what a further micro-batch is taken to cost: it also holds a second set of gradients in memory
_MAX_TRIED_BATCHES = 64
_FEW_SHAPES: ContextVar[bool] = ContextVar("few_shapes", default=False)


def few_shapes(enabled: bool) -> AbstractContextManager[object]:
    """Single rows get up to 6% of padding, so that requests of nearly one size share a shape, and its layout."""
    return setting(_FEW_SHAPES, enabled)


@dataclass(frozen=True)
class Packer:
    """`rows` rows, each with room for `room[d]` of each resource d. Resource 0 is tokens; others are the task's own."""

    rows: int
    room: tuple[int, ...]
    shared: int = 0
    """The room for this many last resources is that of the whole batch, not of each row."""

    @classmethod
    def fit(
        cls, sample: Sequence[np.ndarray], largest: Sequence[int], hidden: int | None = 768, shared: int = 0
    ) -> "Packer":
        """The cheapest shape for batches like those in `sample`, each [examples, resources].

        `largest` is the most of each resource that any one example needs, and `hidden` the network's width. With
        None for that, a wide row costs no more for each token, so there is one, and next to no padding.
        """
        if hidden is None and _FEW_SHAPES.get():
            tokens, *more = (
                max(*each, 1) for each in zip(largest, *(sizes.sum(0).tolist() for sizes in sample), strict=True)
            )
            return cls(1, (_rounded_up(int(tokens), 5), *(_rounded_up(int(size), 2) for size in more)), shared)
        sample = sample[:: -(-len(sample) // _MAX_TRIED_BATCHES)]
        tokens = max(int(sizes[:, 0].sum()) for sizes in sample)
        most_rows = min(max(map(len, sample)), -(-tokens // max(largest[0], 1)))
        fewer = (max(round(most_rows * share), 1) for share in (1, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.33, 0.25))
        tried = {*fewer, max(map(len, sample))} if hidden else {1}
        shapes, first_shared = [], len(largest) - shared
        for rows in sorted(tried):
            needs = np.array([_spread(sizes, rows).max(axis=0) for sizes in sample])
            needs[:, first_shared:] = [sizes[:, first_shared:].sum(axis=0) for sizes in sample]
            room = np.maximum(needs.max(axis=0), np.maximum(largest, 1))
            for width in np.unique(np.maximum(needs[:, 0], largest[0])):
                spills = float(np.mean(needs[:, 0] > width))
                cost = rows * width * (1 + (width / (_BREAK_EVEN * hidden) if hidden else 0)) * (1 + _SPILL * spills)
                shapes.append((cost, rows, (int(width), *map(int, room[1:]))))
        return cls(*min(shapes)[1:], shared)

    def pack(self, sizes: np.ndarray) -> list[list[list[int]]]:
        """Batches -> rows -> positions in `sizes`. What does not fit in the first batch goes into further ones."""
        assert (sizes <= self.room).all(), "an example is larger than `largest` said"
        if self.rows == 1 and len(sizes) and (sizes.sum(axis=0) <= self.room).all():
            return [[list(range(len(sizes)))]]
        waiting = np.argsort(-sizes[:, 0], kind="stable")[::-1].tolist()  # the next is last, where it is cheap to take
        tokens, least, batches = sizes[:, 0].tolist(), sizes.min(axis=0, initial=max(self.room)), []
        while waiting:
            batches.append(self._fill(waiting, sizes, tokens, least))
        return batches

    def _fill(self, waiting: list[int], sizes: np.ndarray, tokens: list[int], least: np.ndarray) -> list[list[int]]:
        """Takes one batch out of `waiting`: longest first, each into the emptiest row with room."""
        free, at = np.tile(np.array(self.room, np.int64), (self.rows, 1)), len(waiting)
        rows: list[list[int]] = [[] for _ in range(self.rows)]
        while at:
            at -= 1
            size = sizes[waiting[at]]
            if (row := _emptiest(free, size)) is not None:
                rows[row].append(waiting.pop(at))
                first_shared = len(size) - self.shared
                free[row, :first_shared] -= size[:first_shared]
                if self.shared:
                    free[:, first_shared:] -= size[first_shared:]
            elif (row := _emptiest(free, least)) is not None:
                # A long text has thousands of windows, so those that are too long for any row are not tried one by one.
                at = bisect_right(waiting, int(free[row, 0]), hi=at, key=tokens.__getitem__)
            else:
                break
        return list(map(sorted, rows))


def _emptiest(free: np.ndarray, size: np.ndarray) -> int | None:
    """The emptiest of the rows that have room for `size`, if any has."""
    row = int(free[:, 0].argmax())
    if (size <= free[row]).all():
        return row
    fits = np.flatnonzero((size <= free).all(axis=1))
    return int(fits[free[fits, 0].argmax()]) if len(fits) else None


def _rounded_up(size: int, bits: int) -> int:
    """The next number with this many significant bits."""
    return size + -size % (1 << max(size.bit_length() - bits, 0))


def _spread(sizes: np.ndarray, rows: int) -> np.ndarray:
    """The rows' loads, if they have no limit: longest first, each into the emptiest row."""
    if rows == 1:
        return sizes.sum(axis=0, keepdims=True, dtype=np.int64)
    loads = np.zeros((rows, sizes.shape[1]), np.int64)
    for example in np.argsort(-sizes[:, 0], kind="stable"):
        loads[loads[:, 0].argmin()] += sizes[example]
    return loads
