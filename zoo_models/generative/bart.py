"""BART, and Marian's translation models."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge
from mindspore import Tensor, float32, nn

from zoo_core import Dropout
from zoo_models.generative.base import Activation, EncoderDecoderModel, EncoderDecoderNetwork, Rate
from zoo_models.nn.block import LayerSizes
from zoo_models.nn.layers import Embedding, LayerNorm, add, filled, gather, mul, normal, reshape
from zoo_models.nn.stack import PreNormStack

_NORM_EPS = 1e-5
_start = partial(normal, deviation=0.02)


class Bart(EncoderDecoderModel):
    """BART: an encoder and a decoder with LayerNorm after each residual sum. With `sinusoids`, it is Marian."""

    training_options: ClassVar[tuple[str, ...]] = (*EncoderDecoderModel.training_options, "ffn_dropout")

    encoder_heads: Annotated[int, Ge(0)] = 0
    """Attention heads of the encoder. 0 is as many as `heads`."""
    encoder_ffn: Annotated[int, Ge(0)] = 0
    """Width of the encoder's feed-forward layer. 0 is the same as `ffn`."""
    activation: Activation = "gelu"
    """Of the feed-forward layer."""
    sinusoids: bool = False
    """Add fixed sines and cosines to the words, in place of learned positions and a LayerNorm."""
    scale_words: bool = False
    """Multiply the words' vectors by the square root of `hidden`."""
    ffn_dropout: Rate | None = None
    """Rate of dropout inside the feed-forward layer, if it is not `dropout`."""

    def __post_init__(self) -> None:
        self._check_heads(self.heads)
        self._check_heads(self.encoder_heads or self.heads)

    def build(self, **shapes: Any) -> EncoderDecoderNetwork:
        return BartNetwork(self)


class BartNetwork(EncoderDecoderNetwork):
    """What `Bart` builds."""

    def __init__(self, model: Bart) -> None:
        super().__init__()
        sizes = LayerSizes(
            hidden=model.hidden,
            heads=model.heads,
            ffn=model.ffn,
            activation=model.activation,
            norm_place="post",
            norm_eps=_NORM_EPS,
            dropout=model.dropout,
            attention_dropout=model.attention_dropout,
            ffn_dropout=model.ffn_dropout,
            start=_start,
        )
        encoder_sizes = replace(sizes, heads=model.encoder_heads or model.heads, ffn=model.encoder_ffn or model.ffn)
        self.heads = model.heads
        self.words = Embedding(model.vocab_size, model.hidden, _start)
        self.source, self.target = _Input(model), _Input(model)
        self.encoder = PreNormStack(encoder_sizes, model.encoder_layers or model.layers)
        self.decoder = PreNormStack(sizes, model.layers, reads_memory=True)
        self.output = None if model.tied_head else Embedding(model.vocab_size, model.hidden, _start)
        self.output_bias = filled(model.vocab_size, 0)
        self.output_bias.requires_grad = False  # as in transformers

    def embed_source(self, ids: Tensor, positions: Tensor) -> Tensor:
        return self.source(self.words(ids), positions)

    def embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        return self.target(self.words(ids), positions)

    def head(self) -> tuple[Tensor, Tensor | None]:
        return self.words.weight if self.output is None else self.output.weight, self.output_bias


class _Input(nn.Cell):
    """Adds the positions to the words of one side."""

    def __init__(self, model: Bart) -> None:
        super().__init__()
        self.scale = Tensor(model.hidden**0.5, float32) if model.scale_words else None
        self.sinusoids = Tensor(_sinusoids(model.positions, model.hidden)) if model.sinusoids else None
        self.positions = None if model.sinusoids else Embedding(model.positions, model.hidden, _start)
        self.norm = None if model.sinusoids else LayerNorm(model.hidden, _NORM_EPS)
        self.dropout = Dropout(model.dropout)

    def construct(self, words: Tensor, positions: Tensor) -> Tensor:
        if self.scale is not None:
            words = mul(words, self.scale)
        if self.positions is None or self.norm is None:
            return self.dropout(add(words, gather(self.sinusoids, reshape(positions, (-1,)), 0)))
        return self.dropout(self.norm(add(words, self.positions(positions))))


def _sinusoids(positions: int, width: int) -> np.ndarray:
    """Returns all the sines and then all the cosines, at Marian's wavelengths."""
    angles = np.outer(np.arange(positions), 10_000.0 ** -(np.arange(0, width, 2) / width))
    return np.concatenate([np.sin(angles), np.cos(angles[:, : width // 2])], axis=1).astype(np.float32)
