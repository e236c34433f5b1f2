"""What the runner needs from a model family: encode, batch, infer, score."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from mindspore import nn

    from zoo_core.data.rows import Columns, Rows


@dataclass(frozen=True)
class Batch:
    """One micro-batch."""

    arrays: Mapping[str, np.ndarray]
    """What the cells receive. Every batch of a batcher should have the same shapes: a new shape compiles again."""
    rows: np.ndarray
    """The numbers of the rows that it holds."""
    places: Any = None
    """Whatever `infer` needs to find each row in the network's output. It stays on the host."""


Batcher = Callable[[np.ndarray, int], Sequence[Batch]]
"""Row numbers and a random key -> the batches that hold those rows: one, or more if they do not fit in one."""


@dataclass(frozen=True)
class Phase:
    """A stretch of training with one loss, a schedule of its own and a fresh optimizer."""

    loss: nn.Cell
    """Its `construct` maps a batch's arrays to a dict of named sums. Its `term_weights` maps the same arrays, in numpy,
    to how many things each sum covers: rows, tokens, or 1 for a regulariser. Each term of an update is the total of its
    sums over the total of its weights, however the update is split into micro-batches.

    Its `complete`, if it has one, maps a Batch to further arrays for it, such as what a teacher makes of it.
    """
    name: str = ""
    epochs: int = 1
    """Used unless the options give epochs or steps."""
    lr: float = 1e-3
    """Used unless the options give a rate."""
    begin: Callable[[Rows, float, Path], None] | None = None
    """Told, before the phase, the training rows, how many epochs it has, and a folder for temporary files."""
    running: Callable[[Mapping[str, np.ndarray]], Mapping[str, float]] | None = None
    """Scores the epoch so far, from the further outputs that `loss` names in its `observed`, joined along their first
    axis. One called `counted` says which entries are real. Scores are logged at each evaluation and each epoch's end.
    """


@dataclass(frozen=True, kw_only=True)
class Graph:
    """A cell to export. It maps tensors to a tensor or a tuple of them, and the first axis of each is the batch."""

    cell: nn.Cell
    example: Callable[[int, np.random.Generator], Mapping[str, np.ndarray]]
    """A batch size and dice -> valid inputs by name, in the order in which the cell takes them."""
    outputs: Sequence[str]
    """Their names."""
    about: str = ""
    """What the inputs and outputs mean, and how raw data becomes the inputs."""
    free_axes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By input, the axes besides the batch that may have any size, where the format allows that."""


class Task:
    """A network with its data. It is built from a run's options and assets."""

    network: nn.Cell
    """The cell whose weights are the trained model."""
    metric_names: Sequence[str] = ("loss",)
    """What `score` reports. The first picks the best checkpoint."""
    signatures: Mapping[str, str] = {}
    """For a metric that has settings, those that `score` uses. They are reported beside it."""
    teacher: Task | None = None
    """The same task with a teacher's network. If the recipe's `phases` sets it, training ends by comparing the two."""

    def encode(self, examples: Any, *, labels: bool) -> Columns:
        """Turn a chunk of examples into columns: an array with a row each, or a list of 1-D arrays of any lengths.

        Batches are balanced by the column `length`, if there is one.
        """
        raise NotImplementedError

    def describe(self, rows: Rows) -> Sequence[str]:
        """What the user should know about encoded rows, such as how many were cut."""
        return ()

    def stretches(self, rows: Rows) -> int:
        """For a network that carries state from one update to the next: the number of stretches in the training text.

        Training then takes numbers of stretches in place of rows. Each place in the batch is a lane that reads on where
        it left off, and each batch gains the array `lanes`, with the numbers of its lanes.
        """
        return 0

    def batcher(self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool) -> Batcher:
        """Choose the shape of the batches. `sample` holds typical groups of row numbers that will be asked for.

        Rows that all have one shape need only `collate`: a group that is short is filled by repeating its rows.
        """
        size = max(map(len, sample))

        def batch(chosen: np.ndarray, key: int) -> Sequence[Batch]:
            return [Batch(self.collate(rows, np.resize(chosen, size), key if training else None), chosen)]

        return batch

    def collate(self, rows: Rows, chosen: np.ndarray, key: int | None) -> Mapping[str, np.ndarray]:
        """The arrays of some rows. In training, `key` is what any augmentation must be drawn from; else it is None."""
        return {name: rows[name][chosen] for name in rows}

    def infer(self, rows: Rows, batch: Batch) -> Sequence[Any]:
        """One output for each of `batch.rows`, which must not depend on the other rows."""
        raise NotImplementedError

    def score(self, rows: Rows, outputs: Sequence[Any]) -> Mapping[str, float]:
        """The metrics over all rows, from their outputs in order."""
        raise NotImplementedError

    def predict(self, example: Any, output: Any) -> dict[str, Any]:
        """The JSON object that answers one example. It has the key `prediction`."""
        raise NotImplementedError

    def review(self, rows: Rows, row: int, example: Any, output: Any) -> dict[str, Any] | None:
        """A scored row for `zoo report`: what `predict` gives, with `input` as a text, the `truth`, and perhaps a
        `picture`, (height, width, 3). With probabilities, the truth is one of their keys.
        """
        return None

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        """What `zoo export` writes, by name: the first goes into the file itself, and the others beside it.

        `length` is the number of tokens or steps that the user asked for. By default, the cell that `infer` runs
        through `Compiled` is exported, with the inputs that it gets there.
        """
        return {}
