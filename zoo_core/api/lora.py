"""What a run with LoRA has learned, apart from the weights that it started from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True, kw_only=True)
class LoraWeights:
    """The unmerged adapter of a run with `train.lora`. A layer's matrix is its base's plus `alpha / rank * B @ A`."""

    rank: int
    """The rank of every update. In an average of checkpoints, it is the sum of theirs."""
    alpha: float
    """Divided by `rank`, it scales the updates."""
    factors: Mapping[str, tuple[np.ndarray, np.ndarray]]
    """By the path of each adapted dense layer's matrix, `A` (rank, inputs) and `B` (outputs, rank)."""
    others: Mapping[str, np.ndarray]
    """By path, the weights that replace the base's: a new head, batch norm's statistics, or an adapted table.

    They are as in the merged model, and none of them is in `factors`.
    """
    base: str
    """What `--init-from` named: a model on the hub, the path of a folder, a file or a run, or `scratch`."""
    revision: str | None
    """For a base from the Hugging Face hub, its commit."""
