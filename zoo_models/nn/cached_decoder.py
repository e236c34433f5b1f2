"""Runs a PreNormStack on a few tokens at a time, with a key-value cache that is never copied.

Each token's key and value get a slot in the cache, and each token has a list of the slots that it sees. So a beam
search reorders only those lists, and sequences of any lengths share a pass. Shapes: B inputs, N tokens or hypotheses,
K slots in a list, G heads of keys with D values.
"""

import math
import mmap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from zoo_core import Compiled, kernels
from zoo_models.nn.layers import gather, reshape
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

    `begin` and a call take one batch from its start to its end. For sequences that come and go, use the other methods
    in their place, and keep each sequence's slots yourself.
    """

    def __init__(self, stack: PreNormStack, embed: Embed, to_logits: Callable[[Tensor], Tensor]) -> None:
        self._parts, self._used, self._released = (stack, embed, to_logits), 1, list[int]()
        self._cell = _NextToken(*self._parts, 1)
        self._next = Compiled(self._cell, as_graph=False)
        self._past = self._memory = np.empty((0, 0), np.int32)
        self.slot_bytes: int = sum(4 * cache.size for cache in self._cell.caches)
        """The memory of one token's keys and values, in all layers."""

    def begin(self, known: Cache, real: np.ndarray, *, is_memory: bool) -> None:
        """`known` has the keys and values of B inputs: of an encoder's memory, or else of a prefix. `real`, (B, K), is
        true where they count.
        """
        self._used, self._released, places = 1, [], Tensor(np.flatnonzero(real).astype(np.int32))
        slots = self.take_slots(np.count_nonzero(real))
        in_one_row = ([each.reshape(1, real.size, *each.shape[2:]) for each in layer] for layer in known)
        self.store(((gather(keys, places, 1), gather(values, places, 1)) for keys, values in in_one_row), slots)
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
        self._past, self._memory = np.c_[self.take_slots(len(parents)), self._past[parents]], self._memory[parents]
        return self.log_probabilities(self.logits(tokens, [self._past], [self._memory] if self._memory.size else []))

    def reserve(self, count: int) -> None:
        """Makes room for so many slots in all. On a CPU, a slot takes memory only once it has been used."""
        if count >= self._cell.slots:
            self._cell = _NextToken(*self._parts, count + 1, self._cell.caches)
            self._next = Compiled(self._cell, as_graph=False)

    @property
    def slots_in_use(self) -> int:
        """Those that have been taken and not released."""
        return self._used - 1 - len(self._released)

    def take_slots(self, count: int) -> np.ndarray:
        """Returns free slots, and first those that were used before. If there are too few, the cache grows."""
        kept = max(len(self._released) - count, 0)
        end = self._used + count - (len(self._released) - kept)
        if end > self._cell.slots:
            self.reserve(max(4 * end, _FEWEST_SLOTS))
        slots = np.concatenate([np.array(self._released[kept:], np.int32), np.arange(self._used, end, dtype=np.int32)])
        del self._released[kept:]
        self._used = end
        return slots

    def release(self, slots: Iterable[int]) -> None:
        """Frees slots that no sequence sees any more."""
        self._released.extend(slots)

    def store(self, known: Iterable[tuple[Tensor, Tensor]], slots: np.ndarray) -> None:
        """Writes each layer's keys and values of N tokens, each (1, N, G, D), into their slots."""
        lists = Tensor(slots[:, None])
        for cache, (keys, values) in zip(self._cell.caches, known, strict=True):
            fill_slots(keys, values, cache, lists)

    def logits(
        self,
        tokens: Mapping[str, np.ndarray],
        past: Sequence[np.ndarray],
        memory: Sequence[np.ndarray] = (),
        wanted: np.ndarray | None = None,
    ) -> np.ndarray:
        """Reads N tokens, and returns the logits that follow each, or only those at the places `wanted`.

        `past` has a list of slots for each token, in blocks of rows of any widths. A list has the token's own slot,
        which is filled now, and then those of the earlier tokens from the newest back. They may be tokens of this call.
        `memory` lists in the same way the slots of an encoder's output. A short list is filled up with 0.
        """
        count = sum(map(len, past))
        inputs: dict[str, Any] = {"tokens": {name: _padded(ids) for name, ids in tokens.items()}, "past": _joined(past)}
        if memory:
            inputs["memory"] = _joined(memory)
        if wanted is not None:
            inputs["wanted"], count = _padded(wanted), len(wanted)
        return self._next(inputs)[:count]

    @staticmethod
    def log_probabilities(logits: np.ndarray) -> np.ndarray:
        """Returns the log-softmax of each row."""
        return _log_probabilities(Tensor.from_numpy(logits)).asnumpy()


def _rounded(count: int) -> int:
    """Rounds a number of rows up to one of a few, since MindSpore is slow on a new shape."""
    return max(count + -count % (1 << max(count.bit_length() - 4, 0)), 1)


def _padded(values: np.ndarray) -> np.ndarray:
    padded = np.zeros(_rounded(len(values)), np.int32)
    padded[: len(values)] = values
    return padded


def _joined(blocks: Sequence[np.ndarray]) -> np.ndarray:
    width = max(block.shape[1] for block in blocks)
    lists, row = np.full((_rounded(sum(map(len, blocks))), width + -width % _LIST_STEP), NO_SLOT, np.int32), 0
    for block in blocks:
        lists[row : row + len(block), : block.shape[1]] = block
        row += len(block)
    return lists


def _untouched(shape: tuple[int, ...]) -> np.ndarray:
    """Returns zeros that take no memory until they are written. numpy's may be old memory, which it then clears."""
    memory = mmap.mmap(-1, 4 * math.prod(shape), access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # where there are large pages, each slot is not a page to look up
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.float32).reshape(shape)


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
        arrays = [_untouched((slots, 2, attention.key_heads, attention.head_width)) for _ in stack.layers]
        for array, old in zip(arrays, before, strict=False):
            array[: old.shape[0]] = old.asnumpy()
        self.caches = tuple(Parameter(Tensor.from_numpy(array), f"cache.{n}", False) for n, array in enumerate(arrays))

    def construct(self, inputs: Mapping[str, Any]) -> Tensor:
        tokens, memory = inputs["tokens"], inputs.get("memory")
        positions = None if self.stack.rotary is None else reshape(tokens["positions"], (1, -1))
        memories = None if memory is None else self.caches
        hidden, wanted = self.embed(tokens), inputs.get("wanted")
        hidden, _ = self.stack(hidden, inputs["past"], self.caches, memories, memory, positions, wanted=wanted)
        return self.to_logits(hidden)
