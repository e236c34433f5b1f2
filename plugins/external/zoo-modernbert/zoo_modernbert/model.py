"""ModernBERT's options and its encoder."""

from collections.abc import Mapping
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Lt
from mindspore import Tensor, nn, ops

from zoo_core import Dropout, UserError
from zoo_models import (
    Dense,
    Embedding,
    EncoderCell,
    LayerNorm,
    LayerSizes,
    Rotary,
    TextEncoder,
    TransformerBlock,
    WordHead,
    activation_named,
    local_mask,
    packed_mask,
)

Tokens = Mapping[str, Tensor]


class ModernBert(TextEncoder):
    """ModernBERT: rotary positions, mostly local attention, and a gated feed-forward layer."""

    layers: Annotated[int, Ge(1)] = 22
    """Transformer blocks."""
    ffn: Annotated[int, Ge(1)] = 1152
    """Width of the feed-forward layer, and of its gate."""
    vocab_size: Annotated[int, Ge(8)] = 50368
    """Rows of the word table, and the most tokens of a vocabulary that is learned."""
    max_positions: Annotated[int, Ge(8)] = 8192
    """The most tokens in a sequence."""
    dropout: Annotated[float, Ge(0), Lt(1)] = 0.0
    """Everywhere: embeddings, attention, blocks and head."""
    window: Annotated[int, Ge(2)] = 128
    """In a local layer, a token sees half as many tokens on each side."""
    global_every: Annotated[int, Ge(1)] = 3
    """One layer in this many sees the whole text, starting with the first."""
    global_base: Annotated[float, Gt(0)] = 160_000.0
    """Base of the rotary positions in the global layers."""
    local_base: Annotated[float, Gt(0)] = 10_000.0
    """Base of the rotary positions in the local layers."""
    activation: Literal["gelu", "gelu-tanh", "relu"] = "gelu"
    """Activation of the feed-forward layer."""
    norm_eps: Annotated[float, Gt(0)] = 1e-5
    """Added to the variance in each LayerNorm."""
    pooling: Literal["cls", "mean"] = "cls"
    """How a classifier sums a text up."""

    @property
    def text_pooling(self) -> str:
        return self.pooling

    def build_encoder(self, *, tied: bool) -> EncoderCell:
        if self.hidden // self.heads % 2:
            raise UserError("Rotary positions need heads of an even width. Change model.hidden or model.heads.")
        return ModernBertEncoder(self, tied=tied)

    def build_pooler(self, *, per_token: bool) -> nn.Cell:
        return ModernBertPooler(self)

    def build_word_head(self) -> nn.Cell:
        return WordHead(self.hidden, self.vocab_size, "gelu", self.norm_eps, biases=False)

    def norm(self) -> LayerNorm:
        return LayerNorm(self.hidden, self.norm_eps, bias=False)


class ModernBertPooler(nn.Cell):
    def __init__(self, model: ModernBert) -> None:
        super().__init__()
        self.dense = Dense(model.hidden, model.hidden, bias=False)
        self.gelu, self.norm = activation_named("gelu"), model.norm()

    def construct(self, vectors: Tensor) -> Tensor:
        return self.norm(self.gelu(self.dense(vectors)))


class ModernBertEmbeddings(nn.Cell):
    def __init__(self, model: ModernBert, *, tied: bool) -> None:
        super().__init__()
        self.words = Embedding(model.vocab_size, model.hidden, sparse=not tied)
        self.norm, self.dropout = model.norm(), Dropout(model.dropout)

    def construct(self, tokens: Tokens) -> Tensor:
        return self.dropout(self.norm(self.words(tokens["ids"])))


class ModernBertEncoder(EncoderCell):
    def __init__(self, model: ModernBert, *, tied: bool) -> None:
        super().__init__()
        self.heads, self.reach = model.heads, model.window // 2
        self.is_local = tuple(number % model.global_every > 0 for number in range(model.layers))
        shape = model.heads, model.hidden // model.heads, model.max_positions
        self.global_rotary, self.local_rotary = Rotary(*shape, model.global_base), Rotary(*shape, model.local_base)
        self.embeddings = ModernBertEmbeddings(model, tied=tied)
        block = LayerSizes(
            hidden=model.hidden,
            heads=model.heads,
            ffn=model.ffn,
            dropout=model.dropout,
            output_dropout=0,
            activation=model.activation,
            gated=True,
            norm_eps=model.norm_eps,
            ffn_norm_name="feed_norm",
            norm_bias=False,
            attention_bias=False,
            ffn_bias=False,
        )
        # The embeddings end with a norm.
        self.layers = nn.CellList([TransformerBlock(block, normed_input=n == 0) for n in range(model.layers)])
        self.final_norm = model.norm()

    def construct(self, tokens: Tokens, reads: Tensor | None = None) -> Tensor:
        hidden = self.states(tokens, False)[0][-1]
        return hidden if reads is None else ops.gather(hidden, reads.reshape(-1), 0)

    def trace(self, tokens: Tokens) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        return self.states(tokens, True)

    def states(self, tokens: Tokens, scored: bool) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        sequences, positions, stock = tokens["sequence_ids"], tokens["positions"], self.needs_stock_attention()
        whole = packed_mask(sequences, sequences, self.heads, stock), self.global_rotary.angles(positions)
        near = local_mask(sequences, positions, self.heads, self.reach, stock), self.local_rotary.angles(positions)
        hidden = self.embeddings(tokens)
        states: tuple[Tensor, ...] = ()
        all_scores: tuple[Tensor, ...] = ()
        for number in range(len(self.is_local)):
            states += (hidden,) if scored else ()
            mask, angles = near if self.is_local[number] else whole
            hidden, _, scores = self.layers[number](hidden, mask, angles=angles, scored=scored)
            all_scores += (scores,) if scored else ()
        states += (self.final_norm(hidden),)
        return states, all_scores
