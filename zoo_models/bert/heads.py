"""BERT with each of its heads.

Besides the encoder's inputs they take `starts`, (R, E): the place of each example's first token in the flattened rows.
"""

from mindspore import Tensor, nn, ops

from zoo_core import Dropout
from zoo_models.bert.encoder import Tokens
from zoo_models.bert.sizes import Bert
from zoo_models.layers import Dense, Tanh, WordHead, gather, reshape


class BertClassifier(nn.Cell):
    """One row of outputs for each slot of `starts`: (R E, outputs)."""

    def __init__(self, sizes: Bert, outputs: int) -> None:
        super().__init__()
        self.encoder = sizes.build(tied=False)
        self.pooler = Dense(sizes.hidden, sizes.hidden)
        self.squash, self.pooled_relu = Tanh(), sizes.pooled_relu
        self.dropout = Dropout(sizes.dropout)
        self.classifier = Dense(sizes.hidden, outputs)

    def construct(self, tokens: Tokens) -> Tensor:
        return self.head(self.encoder(tokens, tokens["starts"]))

    def read_out(self, hidden: Tensor, tokens: Tokens) -> Tensor:
        """The same outputs from a last layer that was computed at every token."""
        return self.head(gather(hidden, reshape(tokens["starts"], (-1,)), 0))

    def head(self, first_tokens: Tensor) -> Tensor:
        pooled = self.squash(self.pooler(first_tokens))
        if self.pooled_relu:
            pooled = ops.relu(pooled)
        return self.classifier(self.dropout(pooled))


class BertTagger(nn.Cell):
    """One row of logits for each token: (R W, tags)."""

    def __init__(self, sizes: Bert, tags: int) -> None:
        super().__init__()
        self.encoder = sizes.build(tied=False)
        self.dropout = Dropout(sizes.dropout)
        self.classifier = Dense(sizes.hidden, tags)

    def construct(self, tokens: Tokens) -> Tensor:
        return self.read_out(self.encoder(tokens), tokens)

    def read_out(self, hidden: Tensor, tokens: Tokens) -> Tensor:
        return self.classifier(self.dropout(hidden))


class BertPretrainer(nn.Cell):
    """Logits of words at the places in `masked`, (R M, vocabulary), and of the next sentence, (R E, 2)."""

    def __init__(self, sizes: Bert) -> None:
        super().__init__()
        self.encoder = sizes.build()
        self.pooler = Dense(sizes.hidden, sizes.hidden)
        self.masked_lm = WordHead(sizes.hidden, sizes.vocab_size, sizes.activation, sizes.norm_eps)
        self.next_sentence = Dense(sizes.hidden, 2)
        self.width = sizes.hidden

    def construct(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        rows, examples = tokens["starts"].shape
        hidden = self.encoder(tokens, ops.cat((tokens["starts"], tokens["masked"]), 1))
        hidden = reshape(hidden, (rows, -1, self.width))  # (R, E + M, hidden)
        first, masked = reshape(hidden[:, :examples], (-1, self.width)), reshape(hidden[:, examples:], (-1, self.width))
        words = self.masked_lm(masked, self.encoder.embeddings.words.weight)
        return words, self.next_sentence(ops.tanh(self.pooler(first)))
