"""The one Transformer block. Shapes: R rows, Q queries and K keys in a row, H heads."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from mindspore import Tensor, nn, ops

from zoo_core import Dropout, kernels
from zoo_models.nn.attention import Attention, KeysValues, Mask, lists_slots, rows_of
from zoo_models.nn.layers import Dense, LayerNorm, Start, filled, mul, reshape
from zoo_models.nn.positions import Angles
from zoo_models.nn.slots import fill_slots

_AFTER_ATTENTION, _AFTER_MEMORY, _INSIDE_FFN, _AFTER_FFN = range(4)  # where a block has dropout
_CHOICES = {
    "activation": ("gelu", "gelu-tanh", "relu", "silu"),
    "norm": ("layer", "rms"),
    "norm_place": ("pre", "post"),
}


class RmsNorm(nn.Cell):
    """RMSNorm over the last axis of (..., width)."""

    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.weight, self.eps = filled(width, 1), eps

    def construct(self, values: Tensor) -> Tensor:
        return kernels.rms_norm(values, self.weight, self.eps)

    def of_sum(self, values: Tensor, change: Tensor, dropout: Dropout) -> Tensor:
        """Normalises the values plus a change that passes through dropout."""
        return self.construct(kernels.add_dropped(values, change, kernels.dropout_mask(dropout)))


@dataclass(frozen=True, kw_only=True)
class LayerSizes:
    """What a `TransformerBlock` is like."""

    hidden: int
    heads: int
    ffn: int
    dropout: float
    """Wherever no other rate is given."""
    activation: str
    """`gelu`, `gelu-tanh`, `relu` or `silu`."""
    norm_eps: float
    start: Start | None = None
    """The start values of the dense layers, which are otherwise BERT's."""
    query_start: Start | None = None
    """The same for the queries, if it differs."""

    norm: Literal["layer", "rms"] = "layer"
    norm_place: Literal["pre", "post"] = "pre"
    """Whether a norm comes before each part, or after each residual sum."""
    norm_bias: bool = True
    """Of a LayerNorm. RMSNorm has none."""
    ffn_norm_name: str = "ffn_norm"
    """What the feed-forward layer's norm is called in the paths of weights."""
    layer_scale: float | None = None
    """If given, learned vectors that start at this value scale the outputs of self-attention and of the feed-forward
    layer."""

    key_heads: int | None = None
    """Heads of keys and values, if there are fewer than `heads`."""
    head_width: int | None = None
    """By default `hidden` / `heads`."""
    head_norm: bool = False
    """Whether each head of the queries and the keys is normalised."""
    attention_scale: float | None = None
    """The factor of the scores. By default 1 / sqrt(`head_width`)."""
    attention_bias: bool = True
    """Whether the dense layers of attention have biases."""
    attention_output_bias: bool | None = None
    """The same for the last of them, if it differs."""
    attention_dropout: float | None = None
    """Of the attention weights."""
    reach: int = 0
    """Above 0, attention learns vectors for relative positions up to this distance, as in NEZHA."""

    gated: bool = False
    """Whether the feed-forward layer is `contract(activation(expand(x)) * gate(x))`."""
    ffn_bias: bool = True
    ffn_dropout: float | None = None
    """Inside the feed-forward layer, before `contract`."""
    output_dropout: float | None = None
    """After the feed-forward layer."""

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, but is '{getattr(self, name)}'.")

    def attention(self) -> Attention:
        """Returns a new attention layer."""
        output_bias = self.attention_bias if self.attention_output_bias is None else self.attention_output_bias
        return Attention(
            self.hidden,
            self.heads,
            self.dropout if self.attention_dropout is None else self.attention_dropout,
            self.reach,
            partial(Dense, start=self.start, bias=self.attention_bias),
            query_dense=partial(Dense, start=self.query_start or self.start, bias=self.attention_bias),
            output_dense=partial(Dense, start=self.start, bias=output_bias),
            key_heads=self.key_heads,
            head_width=self.head_width,
            head_norm=self.new_norm if self.head_norm else None,
            scale=self.attention_scale,
        )

    def new_norm(self, width: int | None = None) -> nn.Cell:
        """Returns a new norm, by default of the width `hidden`."""
        if self.norm == "rms":
            return RmsNorm(width or self.hidden, self.norm_eps)
        return LayerNorm(width or self.hidden, self.norm_eps, bias=self.norm_bias)


class TransformerBlock(nn.Cell):
    """Self-attention, attention to an encoder's memory if it `reads_memory`, and a feed-forward layer.

    Its layers are `attention`, `memory_attention`, `expand`, `gate` and `contract`, and its norms `attention_norm`,
    `memory_norm` and `ffn_norm`. With `normed_input`, a pre-norm block has no `attention_norm`.
    """

    def __init__(self, sizes: LayerSizes, *, reads_memory: bool = False, normed_input: bool = False) -> None:
        super().__init__()
        self.norms_first, self.ffn_norm_name = sizes.norm_place == "pre", sizes.ffn_norm_name
        self.activation = sizes.activation.replace("-", "_")
        dense = partial(Dense, start=sizes.start, bias=sizes.ffn_bias)
        first_norm = None if normed_input and self.norms_first else sizes.new_norm()
        self._add_part("attention_norm", first_norm, attention=sizes.attention())
        if reads_memory:
            self._add_part("memory_norm", sizes.new_norm(), memory_attention=sizes.attention())
        self._add_part(
            sizes.ffn_norm_name,
            sizes.new_norm(),
            expand=dense(sizes.hidden, sizes.ffn),
            gate=dense(sizes.hidden, sizes.ffn) if sizes.gated else None,
            contract=dense(sizes.ffn, sizes.hidden),
        )
        self.attention_gain, self.ffn_gain = (
            None if sizes.layer_scale is None else filled(sizes.hidden, sizes.layer_scale) for _ in range(2)
        )
        self.dropouts, self.dropout_uses = _dropouts(sizes, reads_memory=reads_memory)

    def _add_part(self, norm_name: str, norm: nn.Cell | None, **layers: nn.Cell | None) -> None:
        """Adds cells in the order in which they run, which is that of the weights in a checkpoint."""
        for name, cell in ({norm_name: norm} | layers if self.norms_first else layers | {norm_name: norm}).items():
            setattr(self, name, cell)

    def construct(
        self,
        hidden: Tensor,
        mask: Mask | None,
        past: KeysValues | None = None,
        memory: KeysValues | None = None,
        memory_mask: Mask | None = None,
        angles: Angles | None = None,
        bias: Tensor | None = None,
        offsets: Tensor | None = None,
        context: Tensor | None = None,
        rows: int | None = None,
        scored: bool = False,
        key_places: Tensor | None = None,
        wanted: Tensor | None = None,
    ) -> tuple[Tensor, KeysValues, Tensor | None]:
        """(R Q, hidden) -> the same, self-attention's keys and values, and if `scored` its scores, (R, H, Q, K).

        Without a mask, give the number of `rows`, and a token sees all of its row. `past` has the keys and values of
        earlier tokens, which the mask covers too. `memory` is from `memory_of`. Positions come as the `angles` of a
        `Rotary`, as the `bias` of a `RelativeBias`, or with `reach` as `offsets`. If only some tokens' outputs are
        wanted, `hidden` holds those, and `context` all tokens. With any positions, `wanted`, (N,), may list them
        instead, which spares only the feed-forward layer.

        If examples share tokens, `key_places`, (R, K), gives the place in `hidden` of each key that the mask lists.
        """
        if angles is not None and context is not None:
            raise ValueError("With rotary positions, compute the outputs of all tokens, and pass no `context`.")
        rows = rows_of(mask, rows)
        normed = self._before(self.attention_norm, hidden)
        seen = normed if context is None else self._before(self.attention_norm, context)
        keys, values = self.attention.keys_values(seen, rows)
        queries = self.attention.queries(normed, rows)
        if angles is not None:
            keys, queries = kernels.rotate(keys, angles[0], angles[1]), kernels.rotate(queries, angles[0], angles[1])
        if key_places is not None:
            keys, values = _at(keys, key_places), _at(values, key_places)
        keys_values = _after(past, keys, values, mask)
        change, scores = self.attention.attend(queries, keys_values, mask, offsets, scored, bias)
        hidden = self._joined(self.attention_norm, hidden, change, _AFTER_ATTENTION, self.attention_gain)

        if memory is not None:
            change = self.memory_attention(self._before(self.memory_norm, hidden), memory, memory_mask)[0]
            hidden = self._joined(self.memory_norm, hidden, change, _AFTER_MEMORY)

        if wanted is not None:
            hidden = kernels.embed(wanted, hidden)
        norm = getattr(self, self.ffn_norm_name)
        change = self._feed_forward(self._before(norm, hidden))
        return self._joined(norm, hidden, change, _AFTER_FFN, self.ffn_gain), keys_values, scores

    def memory_of(self, encoded: Tensor, rows: int) -> KeysValues:
        """Projects an encoder's output, (R K, hidden), to what `construct` takes as `memory`."""
        # A stack must not reach through to `memory_attention` itself: MindSpore's compiler can crash on that.
        return self.memory_attention.keys_values(encoded, rows)

    def _feed_forward(self, normed: Tensor) -> Tensor:
        layer, salt = self.dropout_uses[_INSIDE_FFN]
        dropout = kernels.dropout_mask(self.dropouts[layer], salt)
        if self.gate is None:
            return self.contract(kernels.activate(self.activation, self.expand(normed), dropout))
        active = kernels.activate(self.activation, self.expand(normed), kernels.dropout_mask(None))
        return self.contract(kernels.apply_gates(active, self.gate(normed), dropout))

    def _before(self, norm: nn.Cell | None, hidden: Tensor) -> Tensor:
        return norm(hidden) if self.norms_first and norm is not None else hidden

    def _joined(self, norm: nn.Cell, hidden: Tensor, change: Tensor, place: int, gain: Tensor | None = None) -> Tensor:
        layer, salt = self.dropout_uses[place]
        if not self.norms_first:
            return norm.of_sum(hidden, change if gain is None else mul(change, gain), self.dropouts[layer])
        dropout = kernels.dropout_mask(self.dropouts[layer], salt)
        if gain is None:
            return kernels.add_dropped(hidden, change, dropout)
        return kernels.add_scaled(hidden, change, gain, dropout)


def _dropouts(sizes: LayerSizes, *, reads_memory: bool) -> tuple[nn.CellList, tuple[tuple[int, int], ...]]:
    """Returns the dropout layers, and the layer and the salt of each place. A stored run's masks depend on both."""
    if sizes.norm_place == "pre" and sizes.ffn_dropout is None and sizes.output_dropout is None:
        return nn.CellList([Dropout(sizes.dropout)]), tuple((0, place) for place in range(4))
    rates = sizes.dropout, sizes.dropout * reads_memory, sizes.ffn_dropout, sizes.output_dropout
    layers = [Dropout(sizes.dropout if rate is None else rate) for rate in rates]
    return nn.CellList(layers), tuple((place, 0) for place in range(4))


def _after(past: KeysValues | None, keys: Tensor, values: Tensor, mask: Mask | None) -> KeysValues:
    """Returns all that the queries attend to: the past and then the new tokens."""
    if past is None:
        return keys, values
    if lists_slots(mask):
        fill_slots(keys, values, past, mask)
        return past
    return ops.concat((past[0], keys), 1), ops.concat((past[1], values), 1)


def _at(by_head: Tensor, places: Tensor) -> Tensor:
    """(R, W, G, D) and places among the R W tokens, (R, K) -> (R, K, G, D)."""
    heads, depth = by_head.shape[2], by_head.shape[3]
    return reshape(kernels.embed(places, reshape(by_head, (-1, heads * depth))), (places.shape[0], -1, heads, depth))
