"""Packs examples of different lengths side by side into rows of one shape, so that little padding is computed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

# Attention costs as much as the rest of a layer in rows of this many tokens for each unit of the network's width.
_BREAK_EVEN = 2.6
_SPILL = 2  # what a further micro-batch is taken to cost: it also holds a second set of gradients in memory
_MAX_TRIED_BATCHES = 64
_FEW_SHAPES: ContextVar[bool] = ContextVar("few_shapes", default=False)


@contextmanager
def few_shapes(enabled: bool) -> Iterator[None]:
    """Single rows get up to 6% of padding, so that requests of nearly one size share a shape, and its trace."""
    token = _FEW_SHAPES.set(enabled)
    try:
        yield
    finally:
        _FEW_SHAPES.reset(token)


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
                max(*each, 1) for each in zip(largest, *(own.sum(0).tolist() for own in sample), strict=True)
            )
            return cls(1, (_rounded_up(int(tokens), 5), *(_rounded_up(int(size), 2) for size in more)), shared)
        sample = sample[:: -(-len(sample) // _MAX_TRIED_BATCHES)]
        tokens = max(int(sizes[:, 0].sum()) for sizes in sample)
        most_rows = min(max(map(len, sample)), -(-tokens // max(largest[0], 1)))
        tried = {max(round(most_rows * share), 1) for share in (1, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.33, 0.25)}
        tried |= {max(map(len, sample))}
        tried = tried if hidden else {1}
        shapes, own = [], len(largest) - shared
        for rows in sorted(tried):
            needs = np.array([_spread(sizes, rows, None)[1].max(axis=0) for sizes in sample])
            needs[:, own:] = [sizes[:, own:].sum(axis=0) for sizes in sample]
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
        waiting = np.arange(len(sizes))
        batches = []
        while len(waiting):
            row_of = _spread(sizes[waiting], self.rows, np.array(self.room), self.shared)[0]
            batches.append([waiting[row_of == row].tolist() for row in range(self.rows)])
            waiting = waiting[row_of < 0]
        return batches


def _rounded_up(size: int, bits: int) -> int:
    """To the next number with this many significant bits."""
    return size + -size % (1 << max(size.bit_length() - bits, 0))


def _spread(sizes: np.ndarray, rows: int, room: np.ndarray | None, shared: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Longest first, each into the emptiest row with room. Returns each example's row (or -1) and the rows' loads."""
    if rows == 1 and (room is None or (sizes.sum(axis=0) <= room).all()):
        return np.zeros(len(sizes), int), sizes.sum(axis=0, keepdims=True, dtype=np.int64)
    loads = np.zeros((rows, sizes.shape[1]), np.int64)
    row_of = np.full(len(sizes), -1)
    for example in np.argsort(-sizes[:, 0], kind="stable"):
        if room is not None and shared and (loads.sum(axis=0) + sizes[example] > room)[-shared:].any():
            continue
        row = int(loads[:, 0].argmin())
        if room is not None and (loads[row] + sizes[example] > room).any():
            fits = np.flatnonzero((loads + sizes[example] <= room).all(axis=1))
            if not len(fits):
                continue
            row = int(fits[loads[fits, 0].argmin()])
        row_of[example] = row
        loads[row] += sizes[example]
    return row_of, loads
