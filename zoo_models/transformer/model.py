"""The Transformer for translation, over packed rows.

Each side is a dict of (R, W) integer tensors: `ids`, `positions` (counted within each sentence) and `sequence_ids`
(which pair; 0 is padding).
"""

import itertools
import math
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Lt
from mindspore import Tensor, float32, int32, nn, ops

from zoo_core import Dropout, Model
from zoo_models.nn.attention import causal_mask, packed_mask
from zoo_models.nn.block import LayerSizes
from zoo_models.nn.cached_decoder import CachedDecoder
from zoo_models.nn.decoding import StepFunction
from zoo_models.nn.layers import Embedding, add, gather, linear, mul, normal, reshape, xavier
from zoo_models.nn.stack import Cache, PreNormStack

Tokens = Mapping[str, Tensor]


class Transformer(Model):
    """An encoder and a decoder with pre-norm layers and one table for source, target and output. Large by default."""

    layers: Annotated[int, Ge(1)] = 6
    """In the encoder, and as many in the decoder."""
    hidden: Annotated[int, Ge(4)] = 1024
    """Width of each token's vector."""
    heads: Annotated[int, Ge(1)] = 16
    """Attention heads."""
    ffn: Annotated[int, Ge(1)] = 4096
    """Width of the feed-forward layer."""
    vocab_size: Annotated[int, Ge(4)] = 36_560
    """The most pieces of a vocabulary that is learned. A given vocabulary has its own size."""
    dropout: Annotated[float, Ge(0), Lt(1)] = 0.2
    """Everywhere: embeddings, attention, the feed-forward layer and each residual."""

    def __post_init__(self) -> None:
        if self.hidden % self.heads or self.hidden % 2:
            raise ValueError(f"hidden ({self.hidden}) must be even, and a multiple of heads ({self.heads}).")

    def build(self, **shapes: Any) -> nn.Cell:
        return TransformerNetwork(self, shapes.get("words", self.vocab_size), shapes.get("positions", 128))


def sinusoids(positions: int, width: int) -> np.ndarray:
    """All the sines, then all the cosines."""
    angles = np.outer(np.arange(positions), 10_000.0 ** -np.linspace(0, 1, width // 2))
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)


class TransformerNetwork(nn.Cell):
    """What `Transformer` builds: an encoder and a decoder over packed rows, with one table of `words`."""

    def __init__(self, sizes: Transformer, words: int, positions: int) -> None:
        super().__init__()
        layer = LayerSizes(
            hidden=sizes.hidden,
            heads=sizes.heads,
            ffn=sizes.ffn,
            dropout=sizes.dropout,
            activation="relu",
            norm_eps=1e-7,
            start=xavier,
            attention_bias=False,
        )
        self.heads = sizes.heads
        self.words = Embedding(words, sizes.hidden, partial(normal, deviation=sizes.hidden**-0.5))
        self.scale = Tensor(math.sqrt(sizes.hidden), float32)
        self.positions = Tensor(sinusoids(positions, sizes.hidden))
        self.dropout = Dropout(sizes.dropout)
        self.encoder = PreNormStack(layer, sizes.layers)
        self.decoder = PreNormStack(layer, sizes.layers, reads_memory=True)

    def construct(self, source: Tokens, target: Tokens) -> Tensor:
        """Returns the decoder's last layer at each place of the target, (R W, hidden)."""
        sequence_ids = target["sequence_ids"]
        memory = self.decoder.memory_of(self.encode(source), sequence_ids.shape[0])
        target_mask = causal_mask(sequence_ids, target["positions"], self.heads)
        hidden = self.embed(target["ids"], target["positions"], 1)
        return self.decoder(
            hidden, target_mask, None, memory, packed_mask(sequence_ids, source["sequence_ids"], self.heads)
        )[0]

    def encode(self, source: Tokens) -> Tensor:
        hidden = self.embed(source["ids"], source["positions"], 0)
        return self.encoder(hidden, packed_mask(source["sequence_ids"], source["sequence_ids"], self.heads))[0]

    def embed(self, ids: Tensor, positions: Tensor, side: int) -> Tensor:
        places = gather(self.positions, reshape(positions, (-1,)), 0)
        return self.dropout(add(mul(self.words(ids), self.scale), places), side)

    def step(
        self, tokens: Tensor, position: Tensor, past: Cache | None, memory: Cache, real: Tensor
    ) -> tuple[Tensor, Cache]:
        """Takes a token for each of N hypotheses of B sources, (B, N). `real`, (B, S), is 1 at the sources' tokens."""
        sequence_ids = ops.ones((tokens.size, 1 if past is None else past[0][0].shape[1] + 1), int32)
        hidden = self.embed(tokens, ops.broadcast_to(position, tokens.shape), 1)
        sees_all = packed_mask(sequence_ids[:, :1], sequence_ids, self.heads)
        # The hypotheses of a source are the queries of one row, so that they share its keys and values.
        sees_source = packed_mask(ops.ones_like(tokens), real, self.heads)
        hidden, cache = self.decoder(hidden, sees_all, past, memory, sees_source)
        return self.log_probabilities(hidden), cache

    def decoder_with_cache(self) -> CachedDecoder:
        """It takes `ids` and `positions`."""
        return CachedDecoder(
            self.decoder,
            lambda tokens: self.embed(tokens["ids"], tokens["positions"], 1),
            lambda hidden: linear(hidden, self.words.weight),
        )

    def steps(self, decoder: CachedDecoder, encoded: Tensor, real: np.ndarray) -> StepFunction:
        """Returns what `Decoding.generate` takes. `encoded` is (B S, hidden), and `real`, (B, S), marks tokens."""
        decoder.begin(self.decoder.memory_of(encoded, len(real)), real, is_memory=True)
        positions = itertools.count()
        return lambda parents, ids: decoder(
            parents.ravel(), {"ids": ids.ravel(), "positions": np.full(ids.size, next(positions))}
        )

    def log_probabilities(self, hidden: Tensor) -> Tensor:
        return ops.log_softmax(linear(hidden, self.words.weight), -1)
