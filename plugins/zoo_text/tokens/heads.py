"""The heads for classes, labels and numbers, on a network that reads padded rows of token ids."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from mindspore import Parameter, Tensor, nn

from zoo_core import Batch, Graph, Rows, Setup
from zoo_models import TextEncoder
from zoo_text.heads.classification import Classification, WholeText
from zoo_text.heads.multi_label import MultiLabel
from zoo_text.heads.regression import Regression
from zoo_text.pretrained import Scale
from zoo_text.task import Joined
from zoo_text.tokens.graphs import token_graph
from zoo_text.tokens.padding import BucketSampler, Padder, lengths_up_to, padded

REMEDY_FOR_UNKNOWN = "Train on texts like these, with a larger recipe.vocab_size, or with vectors of their language."


class TokenClassifier(nn.Cell):
    """A recipe's network, with the `scale` and the `temperature` that a `TextClassifier` has."""

    def __init__(self, network: nn.Cell, scale: Scale | None, *, calibrated: bool) -> None:
        super().__init__()
        self.network, self.scale = network, scale
        self.temperature = Parameter(Tensor(np.ones(1, np.float32)), requires_grad=False) if calibrated else None

    def construct(self, batch: Mapping[str, Tensor]) -> Tensor:
        outputs = self.network(batch["ids"], batch["lengths"])
        if self.scale is not None:
            outputs = outputs * self.scale[1] + self.scale[0]
        if self.temperature is not None and not self.training:
            outputs = outputs / self.temperature
        return outputs


class OnPaddedRows(WholeText):
    """Takes the place of the encoder and its packed batches. The head that it is mixed with does all the rest."""

    def __init__(self, setup: Setup, build: Callable[[int, int], nn.Cell]) -> None:
        """`build` makes the network for the vocabulary's size and a number of outputs."""
        self._build = build
        super().__init__(setup, cast(TextEncoder, setup.config.model))  # no method that reads an encoder's is left
        self.padded_lengths = lengths_up_to(self.options["recipe.padded_lengths"], self.max_length)

    def classifier(self, outputs: int, **more: Any) -> Any:
        self.outputs = outputs
        return TokenClassifier(self._build(self.tokenizer.size, outputs), self.scale, calibrated=self.calibrated)

    def _check_positions(self, sequences: Sequence[Joined], where: str) -> None:
        """The network has been tried at every padded length."""

    def remedy_for_unknown(self) -> str:
        return REMEDY_FOR_UNKNOWN

    def sampler(self, rows: Rows, batch_size: int) -> BucketSampler | None:
        """In zoo's own order a batch has several padded lengths. That is as right, but takes a micro-batch for each."""
        lengths = padded(np.delete(rows["length"], self.held_back(rows)), self.padded_lengths)
        if lengths.min() == lengths.max() or self.options["train.batch_tokens"] or not self.options["train.shuffle"]:
            return None
        return BucketSampler(lengths, batch_size, self.options["train.seed"])

    def batcher(
        self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool
    ) -> Callable[[np.ndarray, int], list[Batch]]:
        padder = Padder(self.padded_lengths, [rows["length"][group] for group in sample], training=training)

        def batches(chosen: np.ndarray, key: int) -> list[Batch]:
            packs = list(padder.pad([rows["ids"][row] for row in chosen]))
            if training:
                return [self._training_batch(packed, rows, chosen[packed.members]) for packed in packs]
            return [Batch(packs[0].arrays, chosen, (packs, np.ones_like(chosen)))]

        return batches

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        return {"network": token_graph(self, length)}


class TokenClassification(OnPaddedRows, Classification):
    may_open_inputs = False


class TokenRegression(OnPaddedRows, Regression):
    may_open_inputs = False


class TokenMultiLabel(OnPaddedRows, MultiLabel):
    may_open_inputs = False

    def start_at(self, network: nn.Cell, logit: float) -> None:
        network.scale = logit, 1.0  # which layer of the network gives the logits is not known
