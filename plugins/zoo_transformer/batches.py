"""Lays pairs out in rows. A pair has the same row on both sides, and takes the room of its longer side."""

from collections.abc import Iterator, Sequence

import numpy as np

from zoo_core import Batch, Packer, Rows
from zoo_models.decoding import Markers


def lay_out(rows: Rows, members: Sequence[np.ndarray], width: int, markers: Markers) -> Batch:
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


def packed(packer: Packer, rows: Rows, chosen: np.ndarray, markers: Markers) -> Iterator[Batch]:
    """Batches of the packer's shape. `counted` marks the real ones among `reads`."""
    for members in packer.pack(needs(rows, chosen)):
        batch = lay_out(rows, [chosen[pairs] for pairs in members], packer.room[0], markers)
        lists = {name: batch.arrays[name] for name in ("reads", "labels")}
        lists["counted"] = np.ones(len(lists["reads"]), np.float32)
        padded = {name: np.pad(each, (0, packer.room[1] - len(each))) for name, each in lists.items()}
        yield Batch({**batch.arrays, **padded}, batch.rows, batch.places)


def needs(rows: Rows, chosen: np.ndarray) -> np.ndarray:
    """What each pair takes of its row, and of the batch's list of target tokens."""
    reads = [len(rows["target"][row]) if "target" in rows else 1 for row in chosen]
    return np.stack([rows["length"][chosen], np.array(reads, int)], axis=1)


def fit_packer(rows: Rows, sample: Sequence[np.ndarray], longest: int, hidden: int) -> Packer:
    return Packer.fit([needs(rows, group) for group in sample], (longest, longest), hidden, shared=1)


def bucket_packers(rows: Rows, sample: Sequence[np.ndarray], widths: Sequence[int]) -> list[Packer]:
    """Rows of each width, as many as nine in ten batches have pairs for that bucket."""
    counts = [np.bincount(np.searchsorted(widths, rows["length"][group]), minlength=len(widths)) for group in sample]
    heights = np.maximum(np.quantile(counts, 0.9, axis=0, method="higher"), 1).tolist()
    return [Packer(height, (width, height * width), shared=1) for height, width in zip(heights, widths, strict=True)]
