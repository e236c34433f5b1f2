"""The loss of a choice among outputs, and the cell that joins a network with its criterion."""

from collections.abc import Mapping

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_models import Criterion, CrossEntropy

Arrays = Mapping[str, Tensor]
HostArrays = Mapping[str, np.ndarray]
BARRED = -10000.0
"""Added to a logit that is no candidate."""


class AmongCandidates(CrossEntropy):
    """The candidates of each target are the outputs at `batch["candidates"]`, less those that are `barred`."""

    def arranged(self, outputs: Tensor, batch: Arrays) -> Tensor:
        return ops.gather(outputs.float().reshape(-1), batch["candidates"], 0) + batch["barred"]

    def imitating(self, outputs: Tensor, batch: Arrays, sharpness: float) -> Tensor:
        return (self.by_class(outputs, batch, sharpness).sum(1) * batch["counted"]).sum()


def candidates(firsts: np.ndarray, counts: np.ndarray, most: int, step: int = 1) -> dict[str, np.ndarray]:
    """Make the arrays for `AmongCandidates`. Each target has `counts` outputs, `step` apart."""
    real = np.arange(most) < counts[:, None]
    places = (firsts[:, None] + step * np.arange(most)) * real
    return {"candidates": places.astype(np.int32), "barred": np.where(real, 0, BARRED).astype(np.float32)}


class LabelLoss(nn.Cell):
    """A network with its criterion, as a `Phase` takes it."""

    def __init__(self, network: nn.Cell, criterion: Criterion) -> None:
        super().__init__()
        self.network, self.criterion = network, criterion

    def construct(self, batch: Arrays) -> dict[str, Tensor]:
        return {"labels": self.criterion(self.network(batch), batch)}

    def term_weights(self, batch: HostArrays) -> dict[str, float]:
        return {"labels": batch["counted"].sum()}
