"""Runs a PreNormStack one token at a time, with a key-value cache that is never copied.

Each token's key and value get a slot in the cache, and each hypothesis has a list of the slots that it sees. So a beam
search reorders only those lists. Shapes: B inputs, N hypotheses, K slots in a list, H heads of D values.
"""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
from mindspore import Parameter, Tensor, float32, nn, ops

from zoo_core import Compiled, kernels
from zoo_models.nn.attention import KeysValues
from zoo_models.nn.layers import add
from zoo_models.nn.pre_norm import Cache, PreNormStack

Embed = Callable[[Mapping[str, Tensor]], Tensor]
_NO_SLOT, _FEWEST_SLOTS, _LIST_STEP = 0, 1024, 32


class DecodingKernels(kernels.Group):
    """Attention of one token over a key-value cache, and the softmax over words."""

    name: ClassVar[str] = "decoding"
    sources: ClassVar[tuple[str, ...]] = ("cached_decoder.c",)


_attend_to_slots = DecodingKernels.define("attend_to_slots", lambda queries, *_: queries, takes="NW S2HD #NK")
_fill_slots = DecodingKernels.define("fill_slots", lambda *_: (1,), takes="NW NW S2HD #NK")
_log_softmax = DecodingKernels.define("log_softmax", lambda logits: logits, takes="NV")


class CachedDecoder:
    """Gives the log-probabilities of the next token, for the `step` of `Decoding.generate`. Keep one for all batches.

    `embed` maps the arrays of a call, each (N,), to (N, width). `to_logits` maps the last layer to (N, words).
    """

    def __init__(self, stack: PreNormStack, embed: Embed, to_logits: Callable[[Tensor], Tensor]) -> None:
        self._parts, self._used = (stack, embed, to_logits), 1
        self._cell = _NextToken(*self._parts, 1)
        self._next = Compiled(self._cell, as_graph=False)
        self._past = self._memory = np.empty((0, 0), np.int32)

    def begin(self, known: Cache, real: np.ndarray, *, is_memory: bool) -> None:
        """`known` has the keys and values of B inputs: of an encoder's memory, or else of a prefix. `real`, (B, K), is
        true where they count.
        """
        self._used, places = 1, np.flatnonzero(real).astype(np.int32)
        slots = self._new_slots(len(places))
        for cache, keys_values in zip(self._cell.caches, known, strict=True):
            flat = [ops.gather(each.reshape(real.size, -1), Tensor(places), 0) for each in keys_values]
            _fill(cache, (flat[0], flat[1]), Tensor(slots[:, None]))
        counts = np.count_nonzero(real, axis=1)[:, None]
        lists = np.zeros((len(real), counts.max()), np.int32)
        lists[np.arange(lists.shape[1]) < counts] = slots
        self._past, self._memory = (lists[:, :0], lists) if is_memory else (lists, lists[:, :0])

    def __call__(self, parents: np.ndarray, tokens: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each hypothesis is one of the call before, or at first an input, with one more token."""
        count = len(parents)
        self._past, self._memory = np.c_[self._new_slots(count), self._past[parents]], self._memory[parents]
        rows = count + -count % (1 << max(count.bit_length() - 4, 0))  # few shapes, since each is traced
        arrays = {name: _padded(values, (rows,)) for name, values in tokens.items()}
        lists = [slots for slots in (self._past, self._memory) if slots.size]
        padded = [_padded(slots, (rows, slots.shape[1] + -slots.shape[1] % _LIST_STEP)) for slots in lists]
        return self._next(arrays, *padded)[:count]

    def _new_slots(self, count: int) -> np.ndarray:
        if self._used + count > self._cell.slots:
            before = self._cell.caches
            self._cell = _NextToken(*self._parts, max(4 * (self._used + count), _FEWEST_SLOTS), before)
            self._next = Compiled(self._cell, as_graph=False)
        self._used += count
        return np.arange(self._used - count, self._used, dtype=np.int32)


def _padded(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    padded = np.full(shape, _NO_SLOT, np.int32)
    padded[tuple(map(slice, values.shape))] = values
    return padded


class _NextToken(nn.Cell):
    def __init__(
        self,
        stack: PreNormStack,
        embed: Embed,
        to_logits: Callable[[Tensor], Tensor],
        slots: int,
        before: tuple[Parameter, ...] = (),
    ) -> None:
        super().__init__(auto_prefix=False)
        self.stack, self.embed, self.to_logits, self.slots = stack, embed, to_logits, slots
        attention = stack.layers[0].attention
        arrays = [np.zeros((slots, 2, attention.heads, attention.head_width), np.float32) for _ in stack.layers]
        for array, old in zip(arrays, before, strict=False):
            array[: old.shape[0]] = old.asnumpy()
        self.caches = tuple(Parameter(Tensor.from_numpy(array), f"cache.{n}", False) for n, array in enumerate(arrays))

    def construct(self, tokens: Mapping[str, Tensor], past: Tensor, memory: Tensor | None = None) -> Tensor:
        hidden = self.embed(tokens)
        for layer, cache in zip(self.stack.layers, self.caches, strict=True):
            normed, attention = layer.attention_norm(hidden), layer.attention
            _fill(cache, (attention.key(normed), attention.value(normed)), past)
            hidden = add(hidden, attention.output(_attend(attention.query(normed), cache, past)))
            if memory is not None:
                normed, attention = layer.memory_norm(hidden), layer.memory_attention
                hidden = add(hidden, attention.output(_attend(attention.query(normed), cache, memory)))
            hidden = add(hidden, layer.contract(layer.activation(layer.expand(layer.ffn_norm(hidden)))))
        logits = self.to_logits(self.stack.norm(hidden))
        return _log_softmax(logits) if kernels.fused("decoding") else ops.log_softmax(logits, -1)


def _fill(cache: Parameter, keys_values: KeysValues, slots: Tensor) -> None:
    if kernels.fused("decoding"):
        _fill_slots(*keys_values, cache, slots)
    else:
        ops.scatter_update(cache, slots[:, 0], ops.stack(keys_values, 1).reshape(-1, *cache.shape[1:]))


def _attend(queries: Tensor, cache: Parameter, slots: Tensor) -> Tensor:
    if kernels.fused("decoding"):
        return _attend_to_slots(queries, cache, slots)
    heads, depth = cache.shape[2:]
    keys, values = ops.unstack(ops.transpose(ops.gather(cache, slots, 0), (2, 0, 3, 1, 4)))  # each (N, H, K, D)
    scores = ops.matmul(keys, queries.reshape(-1, heads, depth, 1)).swapaxes(2, 3) * depth**-0.5  # (N, H, 1, K)
    scores = scores - 1e4 * ops.cast(ops.equal(slots, _NO_SLOT), float32)[:, None, None]
    return ops.matmul(ops.softmax(scores, -1), values).reshape(queries.shape)
