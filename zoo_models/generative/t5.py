"""T5, with its version 1.1 and Flan-T5."""

from functools import partial
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Gt
from mindspore import Tensor, float32

from zoo_core import Dropout
from zoo_models.generative.base import Activation, EncoderDecoderModel, EncoderDecoderNetwork, Tokens
from zoo_models.nn.block import LayerSizes
from zoo_models.nn.layers import Embedding, mul, normal
from zoo_models.nn.positions import RelativeBias
from zoo_models.nn.stack import PreNormStack

_SOURCE, _ENCODED, _TARGET, _DECODED = range(4)  # where there is dropout outside the blocks


class T5(EncoderDecoderModel):
    """T5: an encoder and a decoder with relative positions and RMSNorm. Flan-T5 is `gated` and has no `tied_head`."""

    training_options: ClassVar[tuple[str, ...]] = (*EncoderDecoderModel.training_options, "positions")

    positions: Annotated[int, Ge(2)] = 512
    """The longest sequence that it is meant for. Relative positions set no limit of their own."""
    head_width: Annotated[int, Ge(0)] = 0
    """Width of a head. 0 is `hidden` / `heads`."""
    activation: Activation = "relu"
    """Of the feed-forward layer."""
    gated: bool = False
    """Whether the feed-forward layer has a gate."""
    norm_eps: Annotated[float, Gt(0)] = 1e-6
    """The epsilon of RMSNorm."""
    buckets: Annotated[int, Ge(4)] = 32
    """Learned biases of each head, among which the distances between tokens are shared out."""
    reach: Annotated[int, Ge(3)] = 128
    """The distance from which on all tokens get the same bias."""

    def __post_init__(self) -> None:
        if not self.head_width:
            self._check_heads(self.heads)
        if self.buckets // 2 >= self.reach:
            raise ValueError(f"reach ({self.reach}) must be more than half of buckets ({self.buckets}).")

    def build(self, **shapes: Any) -> EncoderDecoderNetwork:
        return T5Network(self)


class T5Network(EncoderDecoderNetwork):
    """What `T5` builds."""

    def __init__(self, model: T5) -> None:
        super().__init__()
        head_width = model.head_width or model.hidden // model.heads
        sizes = LayerSizes(
            hidden=model.hidden,
            heads=model.heads,
            head_width=head_width,
            attention_scale=1.0,
            attention_bias=False,
            ffn=model.ffn,
            gated=model.gated,
            ffn_bias=False,
            activation=model.activation,
            norm="rms",
            norm_eps=model.norm_eps,
            dropout=model.dropout,
            attention_dropout=model.attention_dropout,
            start=_by_inputs,
            query_start=partial(normal, deviation=(model.hidden * head_width) ** -0.5),  # in place of the scale
        )
        relative = partial(RelativeBias, model.heads, model.buckets, model.reach)
        self.heads = model.heads
        self.words = Embedding(model.vocab_size, model.hidden, partial(normal, deviation=1.0))
        self.dropout = Dropout(model.dropout)
        self.encoder = PreNormStack(sizes, model.encoder_layers or model.layers, relative=relative(causal=False))
        self.decoder = PreNormStack(sizes, model.layers, reads_memory=True, relative=relative(causal=True))
        self.output = None if model.tied_head else Embedding(model.vocab_size, model.hidden, _by_inputs)
        self.head_scale = Tensor(model.hidden**-0.5, float32)

    def embed_source(self, ids: Tensor, positions: Tensor) -> Tensor:
        return self.dropout(self.words(ids), _SOURCE)

    def encode(self, source: Tokens) -> Tensor:
        return self.dropout(super().encode(source), _ENCODED)

    def embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        return self.dropout(self.words(ids), _TARGET)

    def before_head(self, hidden: Tensor) -> Tensor:
        hidden = self.dropout(hidden, _DECODED)
        return mul(hidden, self.head_scale) if self.output is None else hidden


def _by_inputs(shape: tuple[int, ...]) -> Tensor:
    return normal(shape, shape[1] ** -0.5)
