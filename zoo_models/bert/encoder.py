"""BERT's encoder, over packed rows.

Its input is a dict of integer tensors. R rows of W tokens each hold several examples:
`ids`, `segments`, `positions` (counted within each example) and `owners` (which example; 0 is padding) are (R, W).
`reads`, (R, S), holds the places in the flattened rows that a head reads; each row's own come in that row.
"""

from collections.abc import Mapping

from mindspore import Tensor, nn

from zoo_core import Dropout
from zoo_models.attention import Attention, Mask, attention_cost, packed_mask, relative_offsets
from zoo_models.bert.sizes import Bert
from zoo_models.layers import ACTIVATIONS, Dense, Embedding, LayerNorm, add, gather, reshape

Tokens = Mapping[str, Tensor]


class Embeddings(nn.Cell):
    def __init__(self, sizes: Bert, *, tied: bool) -> None:
        super().__init__()
        self.words = Embedding(sizes.vocab_size, sizes.hidden, sparse=not tied)
        self.segments = Embedding(sizes.segments, sizes.hidden, sparse=True)
        self.positions = None if sizes.relative_reach else Embedding(sizes.max_positions, sizes.hidden, sparse=True)
        self.norm = LayerNorm(sizes.hidden, sizes.norm_eps)
        self.dropout = Dropout(sizes.dropout)

    def construct(self, tokens: Tokens) -> Tensor:
        hidden = add(self.words(tokens["ids"]), self.segments(tokens["segments"]))
        if self.positions is not None:
            hidden = add(hidden, self.positions(tokens["positions"]))
        return self.dropout(self.norm(hidden))


class Block(nn.Cell):
    def __init__(self, sizes: Bert) -> None:
        super().__init__()
        self.attention = Attention(sizes.hidden, sizes.heads, sizes.dropout, sizes.relative_reach)
        self.attention_dropout = Dropout(sizes.dropout)
        self.attention_norm = LayerNorm(sizes.hidden, sizes.norm_eps)
        self.expand = Dense(sizes.hidden, sizes.ffn)
        self.activation = ACTIVATIONS[sizes.activation]()
        self.contract = Dense(sizes.ffn, sizes.hidden)
        self.output_dropout = Dropout(sizes.dropout)
        self.output_norm = LayerNorm(sizes.hidden, sizes.norm_eps)

    def construct(
        self, hidden: Tensor, context: Tensor, mask: Mask, offsets: Tensor | None, scored: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        keys_values = self.attention.keys_values(context, mask.shape[0])
        attended, scores = self.attention(hidden, keys_values, mask, offsets, scored)
        hidden = self.attention_norm.of_sum(hidden, attended, self.attention_dropout)
        change = self.contract(self.activation(self.expand(hidden)))
        return self.output_norm.of_sum(hidden, change, self.output_dropout), scores


class BertEncoder(nn.Cell):
    def __init__(self, sizes: Bert, *, tied: bool) -> None:
        """`tied` says that a head may use the word table as its output layer."""
        super().__init__()
        self.depth, self.width, self.heads, self.reach = sizes.layers, sizes.hidden, sizes.heads, sizes.relative_reach
        self.stock_attention = self.reach > 0
        """The fused kernel has no relative positions, and no products that a quantiser could replace."""
        self.embeddings = Embeddings(sizes, tied=tied)
        self.layers = nn.CellList([Block(sizes) for _ in range(sizes.layers)])

    def construct(self, tokens: Tokens, reads: Tensor | None = None) -> Tensor:
        """The last layer at every token, (R W, hidden), or computed at `reads` alone, (R S, hidden)."""
        hidden = self.embeddings(tokens)
        mask, offsets = self.view(tokens, None)
        for number in range(self.depth - 1):
            hidden = self.layers[number](hidden, hidden, mask, offsets)[0]
        asking = hidden
        if reads is not None:
            asking = gather(hidden, reshape(reads, (-1,)), 0)
            mask, offsets = self.view(tokens, reads)
        return self.layers[self.depth - 1](asking, hidden, mask, offsets)[0]

    def attention_cost(self) -> int | None:
        """For `Packer.fit`."""
        return self.width if self.stock_attention else attention_cost(self.width)

    def trace(self, tokens: Tokens) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """The output of the embeddings and of each block, and each block's attention scores before the mask."""
        states: tuple[Tensor, ...] = (self.embeddings(tokens),)
        all_scores: tuple[Tensor, ...] = ()
        mask, offsets = self.view(tokens, None)
        for layer in self.layers:
            hidden, scores = layer(states[-1], states[-1], mask, offsets, True)
            states += (hidden,)
            all_scores += (scores,)
        return states, all_scores

    def view(self, tokens: Tokens, reads: Tensor | None) -> tuple[Mask, Tensor | None]:
        """Which tokens each query may see, and how far away they are."""
        owners, positions = tokens["owners"], tokens["positions"]
        query_owners, query_positions = owners, positions
        if reads is not None:
            query_owners = gather(reshape(owners, (-1,)), reads, 0)
            query_positions = gather(reshape(positions, (-1,)), reads, 0)
        offsets = None
        if self.reach:
            offsets = relative_offsets(query_positions, positions, self.reach)
        return packed_mask(query_owners, owners, self.heads, self.stock_attention), offsets
