"""An encoder with each kind of output layer.

Besides the encoder's inputs they take `starts`, (R, E): the place of each sequence's first token in the flattened rows.
"""

import numpy as np
from mindspore import Parameter, Tensor, float32, nn, ops

from zoo_core import Dropout
from zoo_models.nn.layers import Dense, gather, reshape
from zoo_models.text.encoder import TextEncoder, Tokens

_equal, _maximum, _sqrt, _batch_product = ops.Equal(), ops.Maximum(), ops.Sqrt(), ops.BatchMatMul()


def mean_of_tokens(hidden: Tensor, tokens: Tokens) -> Tensor:
    """(R W, hidden) -> (R E, hidden), the mean of the sequence that each slot of `starts` points to."""
    sequence_ids = tokens["sequence_ids"]
    slots = ops.expand_dims(_maximum(gather(reshape(sequence_ids, (-1,)), tokens["starts"], 0), 1), 2)  # never padding
    members = ops.cast(_equal(ops.expand_dims(sequence_ids, 1), slots), hidden.dtype)  # (R, E, W)
    shares = members / _maximum(members.sum(2, keepdims=True), 1.0)
    width = hidden.shape[1]
    return _batch_product(shares, hidden.reshape(sequence_ids.shape[0], -1, width)).reshape(-1, width)


def unit_length(vectors: Tensor) -> Tensor:
    """Scales each row to length 1. A row of zeros stays as it is, and gets a finite gradient."""
    wide = ops.cast(vectors, float32)  # the squares overflow float16
    return wide / _sqrt(_maximum((wide * wide).sum(1, keepdims=True), 1e-24))


class TextEmbedder(nn.Cell):
    """An encoder that gives each sequence a vector: the last layer at its first token (`cls`), or its `mean`.

    Its input is the `arrays` of a `Packed` batch. Its output has a row for each slot of `starts`.
    """

    per_token = False

    def __init__(self, model: TextEncoder, pooling: str, *, normalize: bool = False) -> None:
        super().__init__()
        self.encoder = model.build(tied=False)
        self.by_mean, self.normalize = pooling == "mean", normalize

    def construct(self, tokens: Tokens) -> Tensor:
        return self.head(self.vectors(tokens))

    def vectors(self, tokens: Tokens) -> Tensor:
        """Returns the encoder's output after pooling, which `head` takes."""
        if self.per_token:
            return self.encoder(tokens)
        return mean_of_tokens(self.encoder(tokens), tokens) if self.by_mean else self.encoder(tokens, tokens["starts"])

    def read_out(self, hidden: Tensor, tokens: Tokens) -> Tensor:
        """Returns the network's outputs from a last layer that was computed at every token, as by `trace`."""
        if self.per_token:
            return self.head(hidden)
        if self.by_mean:
            return self.head(mean_of_tokens(hidden, tokens))
        return self.head(gather(hidden, reshape(tokens["starts"], (-1,)), 0))

    def head(self, vectors: Tensor) -> Tensor:
        """Turn the pooled vectors into the outputs."""
        return unit_length(vectors) if self.normalize else vectors


class TextClassifier(TextEmbedder):
    """An encoder with a classifier. It gives logits or numbers for each slot of `starts`, or with `per_token` for each
    token.

    `scale` is the mean and the deviation that turn an output into the data's own units. A `calibrated` network has a
    `temperature`, by which it divides its logits out of training. `embedding` is a pooling and whether to normalise:
    the classifier then reads that vector directly, in place of the model's own pooling and pooler.
    """

    def __init__(
        self,
        model: TextEncoder,
        outputs: int,
        *,
        per_token: bool = False,
        scale: tuple[float, float] | None = None,
        calibrated: bool = False,
        embedding: tuple[str, bool] | None = None,
    ) -> None:
        pooling, normalize = embedding or (model.text_pooling, False)
        super().__init__(model, pooling, normalize=normalize)
        self.per_token, self.scale = per_token, scale
        self.pooler = None if embedding else model.build_pooler(per_token=per_token)
        self.dropout = Dropout(model.dropout)
        self.classifier = Dense(model.hidden, outputs)
        self.temperature = Parameter(Tensor(np.ones(1, np.float32)), requires_grad=False) if calibrated else None

    def head(self, vectors: Tensor) -> Tensor:
        if self.normalize:
            vectors = unit_length(vectors)
        if self.pooler is not None:
            vectors = self.pooler(vectors)
        outputs = self.classifier(self.dropout(vectors))
        if self.scale is not None:
            outputs = ops.cast(outputs, float32) * self.scale[1] + self.scale[0]
        if self.temperature is not None and not self.training:
            outputs = outputs / self.temperature
        return outputs


class WordPredictor(nn.Cell):
    """An encoder with the heads of pretraining. It gives the logits of words at the places in `masked`, and with
    `next_sentence` also two logits for each slot of `starts`.
    """

    def __init__(self, model: TextEncoder, *, next_sentence: bool) -> None:
        super().__init__()
        self.encoder = model.build()
        self.pooler = Dense(model.hidden, model.hidden) if next_sentence else None
        self.masked_lm = model.build_word_head()
        self.next_sentence = Dense(model.hidden, 2) if next_sentence else None
        self.width = model.hidden

    def construct(self, tokens: Tokens) -> tuple[Tensor, ...]:
        table = self.encoder.embeddings.words.weight
        if self.pooler is None or self.next_sentence is None:
            return (self.masked_lm(self.encoder(tokens, tokens["masked"]), table),)
        rows, examples = tokens["starts"].shape
        hidden = self.encoder(tokens, ops.cat((tokens["starts"], tokens["masked"]), 1))
        hidden = reshape(hidden, (rows, -1, self.width))  # (R, E + M, hidden)
        first, masked = reshape(hidden[:, :examples], (-1, self.width)), reshape(hidden[:, examples:], (-1, self.width))
        return self.masked_lm(masked, table), self.next_sentence(ops.tanh(self.pooler(first)))
