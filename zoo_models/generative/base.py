"""What the recipes for generation need of a decoder or an encoder-decoder.

Tokens are a dict of (R, W) integer tensors for packed rows: `ids`, `positions` (counted within each example) and
`sequence_ids` (which example; 0 is padding).
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from annotated_types import Ge, Lt
from mindspore import Tensor, nn

from zoo_core import Model, kernels
from zoo_models.nn.attention import causal_mask, packed_mask
from zoo_models.nn.layers import Embedding, linear
from zoo_models.nn.stack import PreNormStack

Tokens = Mapping[str, Tensor]
Rate = Annotated[float, Ge(0), Lt(1)]
Activation = Literal["gelu", "gelu-tanh", "relu", "silu"]


class GenerativeModel(Model):
    """The options that every network for generation has."""

    training_options: ClassVar[tuple[str, ...]] = ("dropout", "attention_dropout")

    layers: Annotated[int, Ge(1)] = 12
    """Blocks of the decoder."""
    hidden: Annotated[int, Ge(2)] = 768
    """Width of each token's vector."""
    heads: Annotated[int, Ge(1)] = 12
    """Attention heads."""
    ffn: Annotated[int, Ge(1)] = 3072
    """Width of the feed-forward layer."""
    vocab_size: Annotated[int, Ge(4)] = 32_000
    """Rows of the word table."""
    positions: Annotated[int, Ge(2)] = 1024
    """The longest sequence that the network takes."""
    tied_head: bool = True
    """Whether the word table is the output table too."""
    dropout: Rate = 0.0
    """Rate of dropout."""
    attention_dropout: Rate | None = None
    """Rate of dropout on the attention weights, if it is not `dropout`."""

    def _check_heads(self, heads: int) -> None:
        """For `__post_init__`: raises ValueError unless so many heads can share `hidden` evenly."""
        if self.hidden % heads:
            raise ValueError(f"hidden ({self.hidden}) must be a multiple of the number of heads ({heads}).")

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Returns the shape of each weight by its path, without taking the weights' memory."""
        with kernels.blank_weights():
            return {path: tuple(weight.shape) for path, weight in self.build().parameters_and_names()}


class DecoderModel(GenerativeModel):
    """A model whose `build` returns a `DecoderNetwork`."""


class EncoderDecoderModel(GenerativeModel):
    """A model whose `build` returns an `EncoderDecoderNetwork`."""

    encoder_layers: Annotated[int, Ge(0)] = 0
    """Blocks of the encoder. 0 is as many as `layers`."""


class GenerativeNetwork(nn.Cell):
    """A network with a causal `decoder` of `heads` heads, and an output table over its words."""

    decoder: PreNormStack
    heads: int
    words: Embedding
    output: Embedding | None
    """The output table, or None if that is `words`."""

    def embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        """Ids and positions of any one shape -> the decoder's input, (tokens, hidden)."""
        raise NotImplementedError

    def head(self) -> tuple[Tensor, Tensor | None]:
        """Returns the output table, (words, hidden), and its bias."""
        return self.words.weight if self.output is None else self.output.weight, None

    def before_head(self, hidden: Tensor) -> Tensor:
        """Maps the decoder's output to what is multiplied by the output table."""
        return hidden

    def logits(self, hidden: Tensor) -> Tensor:
        """The decoder's output, (tokens, hidden) -> (tokens, words)."""
        table, bias = self.head()
        return linear(self.before_head(hidden), table, bias)


class DecoderNetwork(GenerativeNetwork):
    """Continues a text."""

    def construct(self, tokens: Tokens, wanted: Tensor | None = None, keys: Tokens | None = None) -> Tensor:
        """Returns the decoder's output at each place, (R W, hidden), or at the places `wanted`.

        Examples that start alike may hold those tokens once. `keys` then lays each example out whole, and its `ids` are
        the places of its tokens.
        """
        positions, places = tokens["positions"], None if keys is None else keys["ids"]
        seen = None if keys is None else (keys["sequence_ids"], keys["positions"])
        mask = causal_mask(tokens["sequence_ids"], positions, self.heads, seen)
        hidden = self.embed(tokens["ids"], positions)
        return self.decoder(hidden, mask, None, None, None, positions, None, None, places, wanted)[0]


class EncoderDecoderNetwork(GenerativeNetwork):
    """Writes a text from another one, which its `encoder` reads. An example has the same row on both sides."""

    encoder: PreNormStack

    def embed_source(self, ids: Tensor, positions: Tensor) -> Tensor:
        """As `embed`, for the encoder."""
        raise NotImplementedError

    def encode(self, source: Tokens) -> Tensor:
        """Returns the encoder's output at each place, (R S, hidden)."""
        mask = packed_mask(source["sequence_ids"], source["sequence_ids"], self.encoder.heads)
        hidden = self.embed_source(source["ids"], source["positions"])
        return self.encoder(hidden, mask, None, None, None, source["positions"])[0]

    def construct(self, source: Tokens, target: Tokens, wanted: Tensor | None = None) -> Tensor:
        """Returns the decoder's output at each place of the target, (R W, hidden), or at the places `wanted`."""
        owners, positions = target["sequence_ids"], target["positions"]
        memory = self.decoder.memory_of(self.encode(source), owners.shape[0])
        mask, memory_mask = (
            causal_mask(owners, positions, self.heads),
            packed_mask(owners, source["sequence_ids"], self.heads),
        )
        hidden = self.embed(target["ids"], positions)
        return self.decoder(hidden, mask, None, memory, memory_mask, positions, None, None, None, wanted)[0]
