"""Transformer blocks one after another, with their positions and their keys and values."""

from mindspore import Tensor, nn, ops

from zoo_models.nn.attention import KeysValues, Mask, lists_slots
from zoo_models.nn.block import LayerSizes, TransformerBlock
from zoo_models.nn.positions import Angles, RelativeBias, Rotary

Cache = tuple[KeysValues, ...]
"""One entry for each layer."""


class PreNormStack(nn.Cell):
    """Transformer blocks in `layers`, and a last `norm` if they are pre-norm: an encoder or a decoder.

    All blocks share its `rotary` positions or its `relative` bias, if it has either.
    """

    def __init__(
        self,
        sizes: LayerSizes,
        layers: int,
        *,
        reads_memory: bool = False,
        rotary: Rotary | None = None,
        relative: RelativeBias | None = None,
    ) -> None:
        super().__init__()
        if sizes.reach:
            raise ValueError("A stack has no learned offsets. Give `offsets` to each TransformerBlock yourself.")
        self.heads, self.rotary, self.relative = sizes.heads, rotary, relative
        self.layers = nn.CellList([TransformerBlock(sizes, reads_memory=reads_memory) for _ in range(layers)])
        self.norm = sizes.new_norm() if sizes.norm_place == "pre" else None

    def construct(
        self,
        hidden: Tensor,
        mask: Mask | None,
        past: Cache | None = None,
        memory: Cache | None = None,
        memory_mask: Mask | None = None,
        positions: Tensor | None = None,
        past_positions: Tensor | None = None,
        rows: int | None = None,
        key_places: Tensor | None = None,
        wanted: Tensor | None = None,
    ) -> tuple[Tensor, Cache]:
        """(R W, hidden) -> the same, and the keys and values, to be passed as `past` with the next tokens.

        Rotary positions and a relative bias need the tokens' `positions`, (R, W). With a past, the bias also needs
        `past_positions`. With `wanted`, (N,), the result has only the tokens at those places. The rest is as for a
        `TransformerBlock`.
        """
        angles, bias = self._angles(positions), self._bias(mask, positions, past, past_positions)
        cache: Cache = ()
        for number, layer in enumerate(self.layers):
            layer_past = None if past is None else past[number]
            layer_memory = None if memory is None else memory[number]
            kept = wanted if number == len(self.layers) - 1 else None
            known = layer_past, layer_memory, memory_mask, angles, bias
            hidden, keys_values, _ = layer(hidden, mask, *known, rows=rows, key_places=key_places, wanted=kept)
            cache += (keys_values,)
        return hidden if self.norm is None else self.norm(hidden), cache

    def _angles(self, positions: Tensor | None) -> Angles | None:
        if self.rotary is None:
            return None
        if positions is None:
            raise ValueError("A stack with rotary positions needs `positions`.")
        return self.rotary.angles(positions)

    def _bias(
        self, mask: Mask | None, positions: Tensor | None, past: Cache | None, past_positions: Tensor | None
    ) -> Tensor | None:
        if self.relative is None:
            return None
        if lists_slots(mask):
            return self.relative.looking_back()
        if positions is None or (past is not None and past_positions is None):
            raise ValueError("A stack with a relative bias needs `positions`, and with a past also `past_positions`.")
        return self.relative(positions, positions if past is None else ops.concat((past_positions, positions), 1))

    def memory_of(self, encoded: Tensor, rows: int) -> Cache:
        """Projects an encoder's output, (R K, hidden), to what `construct` takes as `memory`."""
        memory: Cache = ()
        for layer in self.layers:
            memory += (layer.memory_of(encoded, rows),)
        return memory

    @staticmethod
    def joined(cache: Cache) -> Tensor:
        """Joins a cache for an exported graph: (R, 2 layers, G, K, D), with each layer's keys before its values."""
        parts: tuple[Tensor, ...] = ()
        for keys_values in cache:
            parts += keys_values
        return ops.transpose(ops.stack(parts, 1), (0, 1, 3, 2, 4))

    @staticmethod
    def parted(joined: Tensor) -> Cache:
        """Undoes `joined`."""
        cache: Cache = ()
        joined = ops.transpose(joined, (0, 1, 3, 2, 4))
        for layer in range(joined.shape[1] // 2):
            cache += ((joined[:, 2 * layer], joined[:, 2 * layer + 1]),)
        return cache
