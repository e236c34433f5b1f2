"""What the runner needs from a model family: encode, batch, compute a loss, infer, score."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from mindspore import nn

    from zoo_core.data.rows import Columns, Rows
    from zoo_core.recipe import Setup


@dataclass(frozen=True)
class Batch:
    """One micro-batch."""

    arrays: Mapping[str, np.ndarray]
    """What the cells receive. Every batch of a batcher should have the same shapes: a new shape compiles again."""
    rows: np.ndarray
    """The numbers of the rows that it holds."""
    weights: Mapping[str, float] = field(default_factory=dict)
    """For each term of the loss, how many things its sum covers here: rows, tokens, or 1 for a regulariser."""
    places: Any = None
    """Whatever `infer` needs to find each row in the network's output. It stays on the host."""


Batcher = Callable[[np.ndarray, int], Sequence[Batch]]
"""Row numbers and a random key -> the batches that hold those rows: one, or more if they do not fit in one."""


@dataclass(frozen=True)
class Phase:
    """A stretch of training with one loss, a schedule of its own and a fresh optimizer."""

    loss: nn.Cell
    """Maps a batch's arrays to a dict of named sums. The runner divides each by its weight over the whole update."""
    name: str = ""
    epochs: int = 1
    """Used unless the options give epochs or steps."""
    lr: float = 1e-3
    """Used unless the options give a rate."""


class Task:
    """A network with its data and loss. It is built from a run's options and assets."""

    network: nn.Cell
    """The cell whose weights are the trained model."""
    metric_names: Sequence[str] = ("loss",)
    """What `score` reports. The first picks the best checkpoint."""

    def start(self, setup: Setup) -> None:
        """Give a new run's network its start weights."""
        from zoo_core.weights.loading import load_weights

        if setup.start is not None:
            load_weights(self.network, setup.start.tensors, setup.start.name)

    def encode(self, examples: Sequence[Any], *, labels: bool) -> Columns:
        """Turn examples into columns: an array with a row each, or a list of 1-D arrays of any lengths.

        Batches are balanced by the column `length`, if there is one.
        """
        raise NotImplementedError

    def describe(self, rows: Rows) -> Sequence[str]:
        """What the user should know about encoded rows, such as how many were cut."""
        return ()

    def batcher(self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool) -> Batcher:
        """Choose the shape of the batches. `sample` holds typical groups of row numbers that will be asked for."""
        raise NotImplementedError

    def phases(self, setup: Setup) -> Sequence[Phase]:
        """The losses to train with, in order."""
        raise NotImplementedError

    def infer(self, rows: Rows, batch: Batch) -> Sequence[Any]:
        """One output for each of `batch.rows`, which must not depend on the other rows."""
        raise NotImplementedError

    def score(self, rows: Rows, outputs: Sequence[Any]) -> Mapping[str, float]:
        """The metrics over all rows, from their outputs in order."""
        raise NotImplementedError

    def predict(self, example: Any, output: Any) -> dict[str, Any]:
        """The JSON object that answers one example. It has the key `prediction`."""
        raise NotImplementedError
