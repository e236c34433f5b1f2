"""Lays pairs out in rows. A pair has the same row on both sides, and takes the room of its longer side."""

from collections.abc import Iterator, Sequence

import numpy as np

from zoo_core import Batch, Packer, Rows
from zoo_models.decoding import Markers


def lay_out(rows: Rows, members: Sequence[Sequence[int]], width: int, markers: Markers) -> Batch:
    """`members` holds the numbers of the pairs in each row. `places` gets where each one starts on both sides.

    `reads` are the places of the real target tokens, pair after pair, and `labels` the tokens that follow them.
    """
    names = [f"{side}_{name}" for side in ("source", "target") for name in ("ids", "positions", "owners")]
    arrays = {name: np.zeros((len(members), width), np.int32) for name in names}
    starts, reads, labels = [], [], []
    for row, pairs in enumerate(members):
        start = 0
        for owner, pair in enumerate(pairs, 1):
            target = rows["target"][pair] if "target" in rows else np.array([markers.end])
            for side, ids in (("source", rows["source"][pair]), ("target", np.append(markers.start, target[:-1]))):
                place = row, slice(start, start + len(ids))
                arrays[f"{side}_ids"][place], arrays[f"{side}_owners"][place] = ids, owner
                arrays[f"{side}_positions"][place] = np.arange(len(ids))
            starts.append(row * width + start)
            reads.append(starts[-1] + np.arange(len(target)))
            labels.append(target)
            start += rows["length"][pair]
    arrays |= {"reads": np.concatenate(reads).astype(np.int32), "labels": np.concatenate(labels).astype(np.int32)}
    return Batch(arrays, np.array([pair for pairs in members for pair in pairs]), np.array(starts))


class Shape:
    """One compiled shape: a packer, and room for so many real target tokens."""

    def __init__(self, packer: Packer, most_reads: int) -> None:
        self._packer, self._most_reads = packer, min(most_reads, packer.rows * packer.room[0])

    def batches(self, rows: Rows, chosen: np.ndarray, markers: Markers) -> Iterator[Batch]:
        for members in self._packer.pack(needs(rows, chosen)):
            batch = lay_out(rows, [chosen[pairs] for pairs in members], self._packer.room[0], markers)
            spare = self._most_reads - len(batch.arrays["reads"])
            if spare < 0:
                for half in np.array_split(batch.rows, 2):
                    yield from self.batches(rows, half, markers)
                continue
            lists = {name: batch.arrays[name] for name in ("reads", "labels")}
            lists["counted"] = np.ones(len(lists["reads"]), np.float32)
            yield Batch(
                {**batch.arrays, **{name: np.pad(each, (0, spare)) for name, each in lists.items()}}, batch.rows
            )


def needs(rows: Rows, chosen: np.ndarray) -> np.ndarray:
    return rows["length"][chosen, None]


def packed_shape(rows: Rows, sample: Sequence[np.ndarray], hidden: int) -> Shape:
    longest = int(rows["length"].max())
    reads = max(sum(len(rows["target"][row]) for row in group) for group in sample)
    return Shape(Packer.fit([needs(rows, group) for group in sample], (longest,), hidden), max(reads, longest))


def bucket_shapes(rows: Rows, sample: Sequence[np.ndarray], widths: Sequence[int]) -> list[Shape]:
    """Rows of each width, as many as nine in ten batches have pairs for that bucket."""
    counts = [np.bincount(np.searchsorted(widths, rows["length"][group]), minlength=len(widths)) for group in sample]
    heights = np.maximum(np.quantile(counts, 0.9, axis=0, method="higher"), 1).tolist()
    return [Shape(Packer(height, (width,)), height * width) for height, width in zip(heights, widths, strict=True)]
