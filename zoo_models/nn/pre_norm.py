"""Transformer layers that normalise before each part, as the translation and dialogue networks have them."""

from dataclasses import dataclass

from mindspore import Tensor, nn, ops

from zoo_core import Dropout
from zoo_models.nn.attention import Attention, KeysValues, Mask
from zoo_models.nn.layers import ACTIVATIONS, Dense, LayerNorm, Start, add

Cache = tuple[KeysValues, ...]
"""One entry for each layer."""


@dataclass(frozen=True, kw_only=True)
class LayerSizes:
    """What each layer of a PreNormStack is like."""

    hidden: int
    heads: int
    ffn: int
    dropout: float
    activation: str
    norm_eps: float
    start: Start | None = None
    attention_bias: bool = True

    def attention(self) -> Attention:
        def dense(inputs: int, outputs: int) -> Dense:
            return Dense(inputs, outputs, self.start, bias=self.attention_bias)

        return Attention(self.hidden, self.heads, self.dropout, dense=dense)


class PreNormLayer(nn.Cell):
    def __init__(self, sizes: LayerSizes, *, reads_memory: bool) -> None:
        super().__init__()
        self.attention_norm, self.attention = LayerNorm(sizes.hidden, sizes.norm_eps), sizes.attention()
        if reads_memory:
            self.memory_norm, self.memory_attention = LayerNorm(sizes.hidden, sizes.norm_eps), sizes.attention()
        self.ffn_norm = LayerNorm(sizes.hidden, sizes.norm_eps)
        self.expand, self.activation = Dense(sizes.hidden, sizes.ffn, sizes.start), ACTIVATIONS[sizes.activation]()
        self.contract = Dense(sizes.ffn, sizes.hidden, sizes.start)
        self.dropout = Dropout(sizes.dropout)

    def construct(
        self,
        hidden: Tensor,
        mask: Mask,
        past: KeysValues | None,
        memory: KeysValues | None,
        memory_mask: Mask | None,
    ) -> tuple[Tensor, KeysValues]:
        normed = self.attention_norm(hidden)
        keys_values = self.attention.keys_values(normed, mask.shape[0])
        if past is not None:
            keys_values = ops.concat((past[0], keys_values[0]), 1), ops.concat((past[1], keys_values[1]), 1)
        hidden = add(hidden, self.dropout(self.attention(normed, keys_values, mask)[0], 0))
        if memory is not None:
            read = self.memory_attention(self.memory_norm(hidden), memory, memory_mask)[0]
            hidden = add(hidden, self.dropout(read, 1))
        wide = self.activation(self.expand(self.ffn_norm(hidden)), self.dropout, 2)
        return add(hidden, self.dropout(self.contract(wide), 3)), keys_values

    def memory_of(self, encoded: Tensor, rows: int) -> KeysValues:
        """The stack must not reach through to `memory_attention` itself: MindSpore's compiler can crash on that."""
        return self.memory_attention.keys_values(encoded, rows)


class PreNormStack(nn.Cell):
    """Layers and a last LayerNorm. It also returns its keys and values, to be passed as `past` with the next tokens."""

    def __init__(self, sizes: LayerSizes, layers: int, *, reads_memory: bool = False) -> None:
        super().__init__()
        self.layers = nn.CellList([PreNormLayer(sizes, reads_memory=reads_memory) for _ in range(layers)])
        self.norm = LayerNorm(sizes.hidden, sizes.norm_eps)

    def construct(
        self,
        hidden: Tensor,
        mask: Mask,
        past: Cache | None = None,
        memory: Cache | None = None,
        memory_mask: Mask | None = None,
    ) -> tuple[Tensor, Cache]:
        cache: Cache = ()
        for number, layer in enumerate(self.layers):
            layer_past, layer_memory = (
                None if past is None else past[number],
                None if memory is None else memory[number],
            )
            hidden, keys_values = layer(hidden, mask, layer_past, layer_memory, memory_mask)
            cache += (keys_values,)
        return self.norm(hidden), cache

    def memory_of(self, encoded: Tensor, rows: int) -> Cache:
        memory: Cache = ()
        for layer in self.layers:
            memory += (layer.memory_of(encoded, rows),)
        return memory

    @staticmethod
    def joined(cache: Cache) -> Tensor:
        """Joins a cache for an exported graph: (R, 2 layers, H, K, D), with each layer's keys before its values."""
        parts: tuple[Tensor, ...] = ()
        for keys_values in cache:
            parts += keys_values
        return ops.transpose(ops.stack(parts, 1), (0, 1, 3, 2, 4))

    @staticmethod
    def parted(joined: Tensor) -> Cache:
        cache: Cache = ()
        joined = ops.transpose(joined, (0, 1, 3, 2, 4))
        for layer in range(joined.shape[1] // 2):
            cache += ((joined[:, 2 * layer], joined[:, 2 * layer + 1]),)
        return cache
