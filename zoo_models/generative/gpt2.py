"""GPT-2."""

from functools import partial
from typing import Annotated, Any, ClassVar

from annotated_types import Gt
from mindspore import Tensor

from zoo_core import Dropout
from zoo_models.generative.base import Activation, DecoderModel, DecoderNetwork, Rate
from zoo_models.nn.block import LayerSizes
from zoo_models.nn.layers import Embedding, add, normal
from zoo_models.nn.stack import PreNormStack


class Gpt2(DecoderModel):
    """GPT-2: a decoder with learned positions and LayerNorm."""

    training_options: ClassVar[tuple[str, ...]] = (*DecoderModel.training_options, "embedding_dropout")

    activation: Activation = "gelu-tanh"
    """Of the feed-forward layer."""
    norm_eps: Annotated[float, Gt(0)] = 1e-5
    """The epsilon of LayerNorm."""
    embedding_dropout: Rate | None = None
    """Rate of dropout on the embeddings, if it is not `dropout`."""

    def __post_init__(self) -> None:
        self._check_heads(self.heads)

    def build(self, **shapes: Any) -> DecoderNetwork:
        return Gpt2Network(self)


class Gpt2Network(DecoderNetwork):
    """What `Gpt2` builds."""

    def __init__(self, model: Gpt2) -> None:
        super().__init__()
        start = partial(normal, deviation=0.02)
        sizes = LayerSizes(
            hidden=model.hidden,
            heads=model.heads,
            ffn=model.ffn,
            activation=model.activation,
            norm_eps=model.norm_eps,
            dropout=model.dropout,
            attention_dropout=model.attention_dropout,
            ffn_dropout=0.0,
            start=start,
        )
        self.heads = model.heads
        self.words = Embedding(model.vocab_size, model.hidden, start)
        self.positions = Embedding(model.positions, model.hidden, start)
        self.dropout = Dropout(model.dropout if model.embedding_dropout is None else model.embedding_dropout)
        self.decoder = PreNormStack(sizes, model.layers)
        self.output = None if model.tied_head else Embedding(model.vocab_size, model.hidden, start)

    def embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        return self.dropout(add(self.words(ids), self.positions(positions)))
