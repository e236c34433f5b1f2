"""ModernBERT's options and its encoder. R rows of W tokens, H heads of width D."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Lt
from mindspore import Tensor, nn, ops

from zoo_core import Dropout, UserError
from zoo_models import (
    Attention,
    Dense,
    Embedding,
    EncoderCell,
    LayerNorm,
    Rotary,
    TextEncoder,
    WordHead,
    activation_named,
    local_mask,
    packed_mask,
)

Tokens = Mapping[str, Tensor]
View = tuple[Tensor, tuple[Tensor, Tensor]]
"""A layer's mask and its angles."""
_dense = partial(Dense, bias=False)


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
        self.dense, self.gelu, self.norm = _dense(model.hidden, model.hidden), activation_named("gelu"), model.norm()

    def construct(self, vectors: Tensor) -> Tensor:
        return self.norm(self.gelu(self.dense(vectors)))


class ModernBertEmbeddings(nn.Cell):
    def __init__(self, model: ModernBert, *, tied: bool) -> None:
        super().__init__()
        self.words = Embedding(model.vocab_size, model.hidden, sparse=not tied)
        self.norm, self.dropout = model.norm(), Dropout(model.dropout)

    def construct(self, tokens: Tokens) -> Tensor:
        return self.dropout(self.norm(self.words(tokens["ids"])))


class ModernBertBlock(nn.Cell):
    def __init__(self, model: ModernBert, number: int, rotary: Rotary) -> None:
        super().__init__()
        self.attention_norm = model.norm() if number else None  # the embeddings end with one
        self.attention = Attention(model.hidden, model.heads, model.dropout, dense=_dense)
        self.rotary, self.attention_dropout = rotary, Dropout(model.dropout)
        self.feed_norm = model.norm()
        self.expand, self.gate = _dense(model.hidden, model.ffn), _dense(model.hidden, model.ffn)
        self.activation, self.feed_dropout = activation_named(model.activation), Dropout(model.dropout)
        self.contract = _dense(model.ffn, model.hidden)

    def construct(self, hidden: Tensor, view: View, scored: bool) -> tuple[Tensor, Tensor | None]:
        mask, angles = view
        normed = hidden if self.attention_norm is None else self.attention_norm(hidden)
        keys, values = self.attention.keys_values(normed, mask.shape[0])  # (R, W, H, D)
        queries = self.attention.by_head(self.attention.query(normed), mask.shape[0])
        context = self.rotary(keys, angles), values
        attended, scores = self.attention.attend(self.rotary(queries, angles), context, mask, None, scored)
        hidden = hidden + self.attention_dropout(attended)
        normed = self.feed_norm(hidden)
        gated = self.activation(self.expand(normed)) * self.gate(normed)
        return hidden + self.contract(self.feed_dropout(gated)), scores


class ModernBertEncoder(EncoderCell):
    def __init__(self, model: ModernBert, *, tied: bool) -> None:
        super().__init__()
        self.heads, self.reach = model.heads, model.window // 2
        self.is_local = tuple(number % model.global_every > 0 for number in range(model.layers))
        shape = model.heads, model.hidden // model.heads, model.max_positions
        self.global_rotary, self.local_rotary = Rotary(*shape, model.global_base), Rotary(*shape, model.local_base)
        self.embeddings = ModernBertEmbeddings(model, tied=tied)
        self.layers = nn.CellList(
            [
                ModernBertBlock(model, n, self.local_rotary if local else self.global_rotary)
                for n, local in enumerate(self.is_local)
            ]
        )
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
            hidden, scores = self.layers[number](hidden, near if self.is_local[number] else whole, scored)
            all_scores += (scores,) if scored else ()
        states += (self.final_norm(hidden),)
        return states, all_scores
