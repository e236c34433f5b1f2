"""Lays pairs out in rows. A pair has the same row on both sides."""

from collections.abc import Iterator, Sequence

import numpy as np

from zoo_core import Batch, Packer, Rows
from zoo_models import Markers, attention_cost, side_arrays


def lay_out(rows: Rows, members: Sequence[np.ndarray], widths: Sequence[int], markers: Markers) -> Batch:
    """`members` holds the numbers of the pairs in each row, and `widths` are those of the source and the target rows.

    `places` gets where each source starts. `reads` are the places of the real target tokens, pair after pair, and
    `labels` the tokens that follow them.
    """
    sources, inputs, starts, reads, labels = [], [], [], [], []
    for row, pairs in enumerate(members):
        targets = [rows["target"][pair] if "target" in rows else np.array([markers.end]) for pair in pairs]
        sources.append([rows["source"][pair] for pair in pairs])
        inputs.append([np.append(markers.start, target[:-1]) for target in targets])
        starts += (row * widths[0] + np.cumsum([0, *map(len, sources[-1])])[:-1]).tolist()
        reads.append(row * widths[1] + np.arange(sum(map(len, targets))))
        labels += targets
    arrays = side_arrays("source", sources, widths[0]) | side_arrays("target", inputs, widths[1])
    arrays |= {"reads": np.concatenate(reads).astype(np.int32), "labels": np.concatenate(labels).astype(np.int32)}
    return Batch(arrays, np.array([pair for pairs in members for pair in pairs]), np.array(starts))


def packed(packer: Packer, rows: Rows, chosen: np.ndarray, markers: Markers) -> Iterator[Batch]:
    """Batches of the packer's shape. `counted` marks the real ones among `reads`."""
    for members in packer.pack(needs(rows, chosen)):
        batch = lay_out(rows, [chosen[pairs] for pairs in members], packer.room[:2], markers)
        lists = {name: batch.arrays[name] for name in ("reads", "labels")}
        lists["counted"] = np.ones(len(lists["reads"]), np.float32)
        padded = {name: np.pad(each, (0, packer.room[2] - len(each))) for name, each in lists.items()}
        yield Batch({**batch.arrays, **padded}, batch.rows, batch.places)


def needs(rows: Rows, chosen: np.ndarray) -> np.ndarray:
    """What each pair takes of its two rows, and of the batch's list of target tokens."""
    targets = [len(rows["target"][row]) if "target" in rows else 1 for row in chosen]
    return np.array([[len(rows["source"][row]) for row in chosen], targets, targets], int).T


def fit_packer(rows: Rows, sample: Sequence[np.ndarray], longest: int, hidden: int) -> Packer:
    target = longest if "target" in rows else 1
    largest = longest, target, target
    return Packer.fit([needs(rows, group) for group in sample], largest, attention_cost(hidden), shared=1)


def bucket_packers(rows: Rows, sample: Sequence[np.ndarray], widths: Sequence[int]) -> list[Packer]:
    """Rows of each width, as many as nine in ten batches have pairs for that bucket."""
    counts = [np.bincount(np.searchsorted(widths, rows["length"][group]), minlength=len(widths)) for group in sample]
    heights = np.maximum(np.quantile(counts, 0.9, axis=0, method="higher"), 1).tolist()
    return [
        Packer(height, (width, width, height * width), shared=1) for height, width in zip(heights, widths, strict=True)
    ]
