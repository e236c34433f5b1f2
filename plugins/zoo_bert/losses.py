"""The losses of fine-tuning. Each takes a network's outputs and a batch, and gives a sum over what is `counted`."""

from collections.abc import Mapping

import numpy as np
from mindspore import Tensor, nn

from zoo_models.losses import cross_entropies

Arrays = Mapping[str, Tensor]
HostArrays = Mapping[str, np.ndarray]


class CrossEntropy(nn.Cell):
    def construct(self, logits: Tensor, batch: Arrays) -> Tensor:
        return (cross_entropies(logits, batch["targets"]) * batch["counted"]).sum()


class SquaredError(nn.Cell):
    def construct(self, outputs: Tensor, batch: Arrays) -> Tensor:
        error = outputs.reshape(-1) - batch["targets"]
        return (error * error * batch["counted"]).sum()


class LabelLoss(nn.Cell):
    def __init__(self, network: nn.Cell, criterion: nn.Cell) -> None:
        super().__init__()
        self.network, self.criterion = network, criterion

    def construct(self, batch: Arrays) -> dict[str, Tensor]:
        return {"labels": self.criterion(self.network(batch), batch)}

    def term_weights(self, batch: HostArrays) -> dict[str, float]:
        return {"labels": batch["counted"].sum()}
