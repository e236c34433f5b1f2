"""Llama and its relatives, such as SmolLM2, Qwen2 and Qwen3."""

from functools import partial
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt
from mindspore import Tensor

from zoo_models.generative.base import Activation, DecoderModel, DecoderNetwork
from zoo_models.nn.block import LayerSizes
from zoo_models.nn.layers import Embedding, normal
from zoo_models.nn.positions import Rotary, RotaryScaling
from zoo_models.nn.stack import PreNormStack


class Llama(DecoderModel):
    """A decoder with rotary positions, RMSNorm and gated feed-forward layers, as Llama, SmolLM2, Qwen2 and Qwen3."""

    key_heads: Annotated[int, Ge(0)] = 0
    """Heads of keys and values. 0 is as many as `heads`."""
    head_width: Annotated[int, Ge(0)] = 0
    """Width of a head. 0 is `hidden` / `heads`."""
    head_norm: bool = False
    """Normalise each head of the queries and the keys, as Qwen3 does."""
    attention_bias: Literal["none", "qkv", "all"] = "none"
    """Which dense layers of attention have biases. Qwen2's queries, keys and values do."""
    ffn_bias: bool = False
    """Whether the feed-forward layer has biases."""
    activation: Activation = "silu"
    """Of the feed-forward layer."""
    norm_eps: Annotated[float, Gt(0)] = 1e-6
    """The epsilon of RMSNorm."""
    rotary_base: Annotated[float, Gt(0)] = 10_000.0
    """The base of the rotary positions' wavelengths."""
    rotary_factor: Annotated[float, Ge(1)] = 1.0
    """How many times the wavelengths are stretched, for a longer context than the model first had."""
    rotary_band: tuple[float, float] = (0.0, 0.0)
    """Wavelengths below the first number are not stretched, and those above the second in full, as in Llama 3."""

    def __post_init__(self) -> None:
        if not self.head_width:
            self._check_heads(self.heads)
        if self.heads % (self.key_heads or self.heads):
            raise ValueError(f"heads ({self.heads}) must be a multiple of key_heads ({self.key_heads}).")
        if (width := self.head_width or self.hidden // self.heads) % 2:
            raise ValueError(f"rotary positions need heads of an even width, not {width}.")
        if any(self.rotary_band) and not 0 < self.rotary_band[0] < self.rotary_band[1]:
            raise ValueError(f"rotary_band must be two rising numbers above 0, not {self.rotary_band}.")

    def build(self, **shapes: Any) -> DecoderNetwork:
        return LlamaNetwork(self)


class LlamaNetwork(DecoderNetwork):
    """What `Llama` builds."""

    def __init__(self, model: Llama) -> None:
        super().__init__()
        start, head_width = partial(normal, deviation=0.02), model.head_width or model.hidden // model.heads
        sizes = LayerSizes(
            hidden=model.hidden,
            heads=model.heads,
            key_heads=model.key_heads or None,
            head_width=head_width,
            head_norm=model.head_norm,
            attention_bias=model.attention_bias != "none",
            attention_output_bias=model.attention_bias == "all",
            ffn=model.ffn,
            gated=True,
            ffn_bias=model.ffn_bias,
            activation=model.activation,
            norm="rms",
            norm_eps=model.norm_eps,
            dropout=model.dropout,
            attention_dropout=model.attention_dropout,
            start=start,
        )
        scaling = RotaryScaling(model.rotary_factor, *model.rotary_band)
        rotary = Rotary(1, head_width, model.positions, model.rotary_base, scaling)
        self.heads = model.heads
        self.words = Embedding(model.vocab_size, model.hidden, start)
        self.decoder = PreNormStack(sizes, model.layers, rotary=rotary)
        self.output = None if model.tied_head else Embedding(model.vocab_size, model.hidden, start)

    def embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        return self.words(ids)
