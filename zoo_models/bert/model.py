"""BERT's options, and its encoder over packed rows. `TextEncoder` describes the inputs."""

from typing import Annotated, ClassVar, Literal

from annotated_types import Ge, Gt
from mindspore import Tensor, nn, ops

from zoo_core import Dropout
from zoo_models.nn.attention import Mask, packed_mask
from zoo_models.nn.block import LayerSizes, TransformerBlock
from zoo_models.nn.layers import (
    ACTIVATIONS,
    Dense,
    Embedding,
    LayerNorm,
    TanhActivation,
    WordHead,
    add,
    gather,
    reshape,
)
from zoo_models.nn.positions import RelativeBias, relative_offsets
from zoo_models.text.encoder import EncoderCell, TextEncoder, Tokens


class Bert(TextEncoder):
    """BERT's encoder. Start weights decide its sizes; without any, it is BERT-base."""

    predicts_next_sentence: ClassVar[bool] = True
    pooler_activation: ClassVar[str] = "tanh"
    """Of the layer before a classifier of texts. BERT's relatives differ in it."""

    segments: Annotated[int, Ge(0)] = 2
    """Rows of the segment table. With fewer than 2, both texts of a pair are one segment."""
    relative_reach: Annotated[int, Ge(0)] = 0
    """Above 0, relative positions clipped to this distance replace the position table, as in NEZHA."""
    activation: Literal["gelu", "gelu-tanh", "relu"] = "gelu"
    """In the feed-forward layer."""
    norm_eps: Annotated[float, Gt(0)] = 1e-12
    """Added to the variance in each LayerNorm."""
    pooled_relu: bool = False
    """Apply ReLU to the pooled vector before the classifier, as ModelZoo's TinyBERT and TernaryBERT do."""

    @property
    def reads_segments(self) -> bool:
        return self.segments > 1

    @property
    def longest(self) -> int | None:
        return None if self.relative_reach else self.max_positions

    @property
    def table_width(self) -> int:
        """The width of the embeddings. If it is not `hidden`, a dense layer follows them."""
        return self.hidden

    def build_encoder(self, *, tied: bool) -> EncoderCell:
        return BertEncoder(self, tied=tied)

    def build_relative_bias(self) -> RelativeBias | None:
        """Returns what all blocks add to their attention scores, as MPNet's do."""
        return None

    def build_pooler(self, *, per_token: bool) -> nn.Cell | None:
        return None if per_token else BertPooler(self)

    def build_word_head(self) -> nn.Cell:
        return WordHead(self.hidden, self.vocab_size, self.activation, self.norm_eps, table_width=self.table_width)


class BertPooler(Dense):
    def __init__(self, sizes: Bert) -> None:
        super().__init__(sizes.hidden, sizes.hidden)
        self.activation, self.then_relu = (
            {"tanh": TanhActivation, **ACTIVATIONS}[sizes.pooler_activation](),
            sizes.pooled_relu,
        )

    def construct(self, vectors: Tensor) -> Tensor:
        pooled = self.activation(self.project(vectors))
        return ops.relu(pooled) if self.then_relu else pooled


class BertEmbeddings(nn.Cell):
    def __init__(self, sizes: Bert, *, tied: bool) -> None:
        super().__init__()
        width, self.reads_segments = sizes.table_width, sizes.reads_segments
        self.words = Embedding(sizes.vocab_size, width, sparse=not tied)
        self.segments = Embedding(sizes.segments, width, sparse=True) if sizes.segments else None
        self.positions = None if sizes.relative_reach else Embedding(sizes.max_positions, width, sparse=True)
        self.norm = LayerNorm(width, sizes.norm_eps)
        self.dropout = Dropout(sizes.dropout)
        self.project = None if width == sizes.hidden else Dense(width, sizes.hidden)

    def construct(self, tokens: Tokens) -> Tensor:
        hidden = self.words(tokens["ids"])
        if self.segments is not None:
            segments = tokens["segments"] if self.reads_segments else ops.zeros_like(tokens["ids"])
            hidden = add(hidden, self.segments(segments))
        if self.positions is not None:
            hidden = add(hidden, self.positions(tokens["positions"]))
        hidden = self.dropout(self.norm(hidden))
        return hidden if self.project is None else self.project(hidden)


class BertEncoder(EncoderCell):
    def __init__(self, sizes: Bert, *, tied: bool) -> None:
        super().__init__()
        self.depth, self.width, self.heads, self.reach = sizes.layers, sizes.hidden, sizes.heads, sizes.relative_reach
        self.stock_attention = self.reach > 0  # the fused kernel has no relative positions
        self.embeddings = BertEmbeddings(sizes, tied=tied)
        self.relative = sizes.build_relative_bias()
        self.scores_whole_rows = self.relative is not None
        block = LayerSizes(
            hidden=sizes.hidden,
            heads=sizes.heads,
            ffn=sizes.ffn,
            dropout=sizes.dropout,
            ffn_dropout=0,
            activation=sizes.activation,
            norm_eps=sizes.norm_eps,
            norm_place="post",
            ffn_norm_name="output_norm",
            reach=sizes.relative_reach,
        )
        self.layers = nn.CellList([TransformerBlock(block) for _ in range(sizes.layers)])

    def construct(self, tokens: Tokens, reads: Tensor | None = None) -> Tensor:
        """Returns the last layer at every token, (R W, hidden), or computed at `reads` alone, (R S, hidden)."""
        hidden = self.embeddings(tokens)
        mask, offsets, bias = self.view(tokens, None)
        for number in range(self.depth - 1):
            hidden = self.layers[number](hidden, mask, bias=bias, offsets=offsets)[0]
        asking = hidden
        if reads is not None:
            asking = gather(hidden, reshape(reads, (-1,)), 0)
            mask, offsets, bias = self.view(tokens, reads)
        return self.layers[self.depth - 1](asking, mask, bias=bias, offsets=offsets, context=hidden)[0]

    def trace(self, tokens: Tokens) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        states: tuple[Tensor, ...] = (self.embeddings(tokens),)
        all_scores: tuple[Tensor, ...] = ()
        mask, offsets, bias = self.view(tokens, None)
        for layer in self.layers:
            hidden, _, scores = layer(states[-1], mask, bias=bias, offsets=offsets, scored=True)
            states += (hidden,)
            all_scores += (scores,)
        return states, all_scores

    def view(self, tokens: Tokens, reads: Tensor | None) -> tuple[Mask, Tensor | None, Tensor | None]:
        """Returns which tokens each query may see, and how far away they are: as offsets, and as a bias."""
        sequence_ids, positions = tokens["sequence_ids"], tokens["positions"]
        query_sequence_ids, query_positions = sequence_ids, positions
        if reads is not None:
            query_sequence_ids = gather(reshape(sequence_ids, (-1,)), reads, 0)
            query_positions = gather(reshape(positions, (-1,)), reads, 0)
        offsets = None
        if self.reach:
            offsets = relative_offsets(query_positions, positions, self.reach)
        bias = None if self.relative is None else self.relative(query_positions, positions)
        return packed_mask(query_sequence_ids, sequence_ids, self.heads, self.needs_stock_attention()), offsets, bias
