"""The cross-entropy of the answers' tokens. The output table is multiplied only at their places."""

from collections.abc import Mapping

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_models import EncoderDecoderNetwork, GenerativeNetwork, side_of, word_losses

Arrays = Mapping[str, Tensor]


class TokenLosses(nn.Cell):
    """Maps a batch's arrays to the loss at each of its `reads`."""

    def __init__(self, network: GenerativeNetwork) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.has_encoder = network, isinstance(network, EncoderDecoderNetwork)

    def construct(self, batch: Arrays) -> Tensor:
        if self.has_encoder:
            hidden = self.network(side_of(batch, "source"), side_of(batch, "target"))
        else:
            hidden = self.network(side_of(batch, "target"))
        table, bias = self.network.head()
        return word_losses(
            self.network.before_head(ops.gather(hidden, batch["reads"], 0)), table, bias, batch["labels"]
        )


class AnswerLoss(nn.Cell):
    """The loss of training, in which every token of an answer counts alike."""

    def __init__(self, network: GenerativeNetwork) -> None:
        super().__init__()
        self.token_losses = TokenLosses(network)

    def construct(self, batch: Arrays) -> dict[str, Tensor]:
        return {"tokens": (self.token_losses(batch) * batch["counted"]).sum()}

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {"tokens": batch["counted"].sum()}
