"""The cross-entropy of the answers' tokens. The output table is multiplied only at their places."""

from collections.abc import Mapping

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_core import kernels
from zoo_models import EncoderDecoderNetwork, GenerativeNetwork, side_of, word_losses_in_blocks

Arrays = Mapping[str, Tensor]


class _AtAnswers(nn.Cell):
    def __init__(self, network: GenerativeNetwork) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.has_encoder = network, isinstance(network, EncoderDecoderNetwork)

    def hidden(self, batch: Arrays) -> Tensor:
        """Returns the decoder's output at each of the batch's `reads`."""
        if self.has_encoder:
            return self.network(side_of(batch, "source"), side_of(batch, "target"), batch["reads"])
        keys = side_of(batch, "key") if "key_ids" in batch else None
        return self.network(side_of(batch, "target"), batch["reads"], keys)


class TokenLosses(_AtAnswers):
    """Maps a batch's arrays to the loss at each of its `reads`, from the very logits that decoding would get."""

    def construct(self, batch: Arrays) -> Tensor:
        logits = self.network.logits(self.hidden(batch))
        of_labels = ops.gather_elements(logits, 1, ops.expand_dims(batch["labels"], 1))
        return kernels.log_sum_exp(logits) - of_labels.reshape(-1)


class AnswerLoss(_AtAnswers):
    """The loss of training, in which every token of an answer counts alike."""

    def construct(self, batch: Arrays) -> dict[str, Tensor]:
        hidden, (table, bias) = self.network.before_head(self.hidden(batch)), self.network.head()
        return {"tokens": (word_losses_in_blocks(hidden, table, bias, batch["labels"]) * batch["counted"]).sum()}

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {"tokens": batch["counted"].sum()}
