"""One pre-norm Transformer for dialogue, with the heads of the generator, of PLATO and of the ranker.

Its input is packed: R rows of W tokens hold up to E dialogues. `ids`, `types`, `positions`, `roles`, `sequence_ids`
(0 is padding) and `order` (0 in the context, then counting up) are (R, W). `starts`, (E,), holds the place of
each dialogue's first token in the flattened rows. With a latent, that token is a slot for it.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from annotated_types import Ge, Gt, Lt
from mindspore import Tensor, float32, int32, nn, ops

from zoo_core import Dropout, Model
from zoo_models import CachedDecoder, Dense, Embedding, LayerSizes, PreNormStack, WordHead, causal_mask, packed_mask

Tokens = Mapping[str, Tensor]
_EPS = 1e-5


class Plato(Model):
    """A Transformer that reads the context both ways and the response left to right. Knover's 24 layers by default."""

    layers: Annotated[int, Ge(1)] = 24
    """Transformer layers."""
    hidden: Annotated[int, Ge(1)] = 1024
    """Width of each token's vector. The feed-forward layer is four times as wide."""
    heads: Annotated[int, Ge(1)] = 16
    """Attention heads."""
    vocab_size: Annotated[int, Ge(8)] = 8001
    """The most pieces of a vocabulary that is learned, with [MASK]. A given vocabulary has its own size."""
    max_positions: Annotated[int, Ge(6)] = 256
    """Rows of the position table."""
    latents: Annotated[int, Ge(0)] = 20
    """Values of plato-dialog's latent variable. 0 makes it the plain generator."""
    latent_temperature: Annotated[float, Gt(0)] = 0.67
    """Temperature of the Gumbel softmax that draws the latent in training."""
    roles: bool = False
    """Add an embedding that tells the two speakers apart."""
    similarity: bool = False
    """Add the product of the context's and the response's mean vectors to the ranker's logit. Knover has no such term,
    but without it a small ranker stays at chance for long."""
    dropout: Annotated[float, Ge(0), Lt(1)] = 0.1
    """Dropout in every layer."""

    def __post_init__(self) -> None:
        if self.hidden % self.heads:
            raise ValueError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads}).")

    def build(self, **shapes: Any) -> nn.Cell:
        return (Ranker if shapes.get("ranker") else Generator)(self, shapes.get("words", self.vocab_size))


class DialogueStack(nn.Cell):
    def __init__(self, sizes: Plato, words: int) -> None:
        super().__init__()
        self.heads, self.mask_id = sizes.heads, words - 1
        self.words, self.types = Embedding(words, sizes.hidden), Embedding(2, sizes.hidden)
        self.positions = Embedding(sizes.max_positions, sizes.hidden)
        self.roles = Embedding(2, sizes.hidden) if sizes.roles else None
        layer = LayerSizes(
            hidden=sizes.hidden,
            heads=sizes.heads,
            ffn=4 * sizes.hidden,
            dropout=sizes.dropout,
            activation="gelu",
            norm_eps=_EPS,
        )
        self.dropout, self.stack = Dropout(sizes.dropout), PreNormStack(layer, sizes.layers)
        self.head = WordHead(sizes.hidden, words, "gelu", _EPS)

    def embed(self, tokens: Tokens) -> Tensor:
        hidden = self.words(tokens["ids"]) + self.types(tokens["types"]) + self.positions(tokens["positions"])
        return hidden if self.roles is None else hidden + self.roles(tokens["roles"])

    def read(self, hidden: Tensor, tokens: Tokens, causal: bool) -> tuple[Tensor, Any]:
        """The last layer, (R W, hidden), and the keys and values."""
        sequence_ids = tokens["sequence_ids"]
        mask = (
            causal_mask(sequence_ids, tokens["order"], self.heads)
            if causal
            else packed_mask(sequence_ids, sequence_ids, self.heads)
        )
        return self.stack(self.dropout(hidden, int(causal)), mask)


class Generator(DialogueStack):
    """With a latent, `sources`, (R W,), maps each place to itself, and a dialogue's slot to R W plus its number."""

    def __init__(self, sizes: Plato, words: int) -> None:
        super().__init__(sizes, words)
        self.latents, self.temperature = sizes.latents, sizes.latent_temperature
        if sizes.latents:
            self.pooler = Dense(sizes.hidden, sizes.hidden)
            self.latent = Dense(sizes.hidden, sizes.latents)  # its matrix is the table of latent vectors too
            self.bag = WordHead(sizes.hidden, words, "gelu", _EPS)

    def construct(self, tokens: Tokens) -> tuple[Tensor, Tensor | None]:
        """The last layer, and the logits of the latent, which has seen the response."""
        if not self.latents:
            return self.prefix(tokens, None)[0], None
        masks = ops.tile(self.words.weight[self.mask_id][None], (tokens["starts"].shape[0], 1))
        seen = self.read(self.with_fronts(tokens, masks), tokens, False)[0]
        logits = self.latent(ops.tanh(self.pooler(ops.gather(seen, tokens["starts"], 0))))
        if self.training:
            shares = ops.softmax((logits + tokens["gumbel"]) / self.temperature)
        else:
            shares = ops.one_hot(logits.argmax(1), self.latents, Tensor(1.0), Tensor(0.0))
        return self.prefix(tokens, shares)[0], logits

    def prefix(self, tokens: Tokens, shares: Tensor | None) -> tuple[Tensor, Any]:
        """`shares`, (E, latents), mixes the latent vectors."""
        if shares is None:
            return self.read(self.embed(tokens), tokens, True)
        return self.read(self.with_fronts(tokens, ops.matmul(shares, self.latent.weight)), tokens, True)

    def with_fronts(self, tokens: Tokens, fronts: Tensor) -> Tensor:
        return ops.gather(ops.concat((self.embed(tokens), fronts)), tokens["sources"], 0)

    def decoder_with_cache(self) -> CachedDecoder:
        return CachedDecoder(self.stack, self.embed, lambda hidden: self.head(hidden, self.words.weight))

    def step(self, tokens: Tokens, seen: Tensor, past: Any) -> tuple[Tensor, Any]:
        """One more token for each of N hypotheses, (N, 1). `seen`, (N, K + 1), is 1 at their real tokens and at it."""
        hidden, cache = self.stack(self.embed(tokens), packed_mask(seen[:, -1:], seen, self.heads), past)
        return ops.log_softmax(self.head(hidden, self.words.weight), -1), cache


class Ranker(DialogueStack):
    """Two logits for each dialogue; the second says that its response is the true one."""

    def __init__(self, sizes: Plato, words: int) -> None:
        super().__init__(sizes, words)
        self.pooler, self.classifier = Dense(sizes.hidden, sizes.hidden), Dense(sizes.hidden, 2)
        self.to_second = Tensor([[0, sizes.hidden**-0.25]], float32) if sizes.similarity else None

    def construct(self, tokens: Tokens) -> Tensor:
        return self.judge(self.read(self.embed(tokens), tokens, False)[0], tokens)

    def judge(self, hidden: Tensor, tokens: Tokens) -> Tensor:
        logits = self.classifier(ops.tanh(self.pooler(ops.gather(hidden, tokens["starts"], 0))))
        if self.to_second is None:
            return logits
        numbers = ops.arange(logits.shape[0], dtype=int32).reshape(-1, 1) + 1
        in_dialogue = ops.cast(ops.equal(tokens["sequence_ids"].reshape(1, -1), numbers), float32)  # (E, R W)
        in_response = in_dialogue * ops.cast(tokens["types"].reshape(1, -1), float32)
        product = _mean(in_dialogue - in_response, hidden) * _mean(in_response, hidden)
        return logits + product.sum(1, keepdims=True) * self.to_second


def _mean(members: Tensor, hidden: Tensor) -> Tensor:
    return ops.RealDiv()(ops.matmul(members, hidden), members.sum(1, keepdims=True) + _EPS)
