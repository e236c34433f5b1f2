"""Runs a PreNormStack one token at a time, with a key-value cache that is never copied.

Each token's key and value get a slot in the cache, and each hypothesis has a list of the slots that it sees. So a beam
search reorders only those lists. Shapes: B inputs, N hypotheses, K slots in a list, G heads of keys with D values.
"""

from collections.abc import Callable, Mapping

import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from zoo_core import Compiled, kernels
from zoo_models.nn.layers import reshape
from zoo_models.nn.slots import NO_SLOT, DecodingKernels, fill_slots
from zoo_models.nn.stack import Cache, PreNormStack

Embed = Callable[[Mapping[str, Tensor]], Tensor]
_FEWEST_SLOTS, _LIST_STEP = 1024, 32

_log_softmax = DecodingKernels.define("log_softmax", lambda logits: logits, takes="NV")


@kernels.operation("decoding", fallback=ops.log_softmax)
def _log_probabilities(logits: Tensor) -> Tensor:
    return _log_softmax(logits)


class CachedDecoder:
    """Gives the log-probabilities of the next token, for the `step` of `Decoding.generate`. Keep one for all batches.

    `embed` maps the arrays of a call, each (N,), to (N, width). `to_logits` maps the last layer to (N, words). With
    rotary positions, the arrays must include `positions`.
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
            in_one_row = [each.reshape(1, real.size, *each.shape[2:]) for each in keys_values]
            keys, values = (ops.gather(each, Tensor(places), 1) for each in in_one_row)
            fill_slots(keys, values, cache, Tensor(slots[:, None]))
        counts = np.count_nonzero(real, axis=1)[:, None]
        lists = np.zeros((len(real), counts.max()), np.int32)
        listed = np.arange(lists.shape[1]) < counts
        if is_memory:
            lists[listed] = slots
        else:  # the newest token first, so that a slot's place in the list is its distance
            lists[:, ::-1][listed[:, ::-1]] = slots
        self._past, self._memory = (lists[:, :0], lists) if is_memory else (lists, lists[:, :0])

    def __call__(self, parents: np.ndarray, tokens: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each hypothesis is one of the call before, or at first an input, with one more token."""
        count = len(parents)
        self._past, self._memory = np.c_[self._new_slots(count), self._past[parents]], self._memory[parents]
        rows = count + -count % (1 << max(count.bit_length() - 4, 0))  # MindSpore is slow on a new shape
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
    padded = np.full(shape, NO_SLOT, np.int32)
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
        arrays = [np.zeros((slots, 2, attention.key_heads, attention.head_width), np.float32) for _ in stack.layers]
        for array, old in zip(arrays, before, strict=False):
            array[: old.shape[0]] = old.asnumpy()
        self.caches = tuple(Parameter(Tensor.from_numpy(array), f"cache.{n}", False) for n, array in enumerate(arrays))

    def construct(self, tokens: Mapping[str, Tensor], past: Tensor, memory: Tensor | None = None) -> Tensor:
        positions = None if self.stack.rotary is None else reshape(tokens["positions"], (1, -1))
        memories = None if memory is None else self.caches
        hidden, _ = self.stack(self.embed(tokens), past, self.caches, memories, memory, positions)
        return _log_probabilities(self.to_logits(hidden))
