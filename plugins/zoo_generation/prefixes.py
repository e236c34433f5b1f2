"""Keeps the keys and values of tokens that have been read, for later prompts that start with the same tokens."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

BLOCK = 16
"""Tokens are reused only in whole blocks, so the time of an answer cannot confirm a guess one token at a time."""


class Scope(NamedTuple):
    """Who may reuse what a job reads. The time of an answer tells whether its prompt was read before."""

    weights: Hashable
    """The same for all jobs that the same weights compute."""
    owner: str
    public: int
    """So many first tokens are the run's own text, which all owners share."""


@dataclass(eq=False)
class Block:
    """The slots of some tokens. Its key holds those tokens and the block before them."""

    key: Hashable
    slots: np.ndarray
    users: int = 1


class PrefixCache:
    """A block stays while a job uses it, and afterwards for as long as it is among the last `most_idle` slots."""

    def __init__(self, most_idle: int, release: Callable[[Iterable[int]], None]) -> None:
        self.most_idle, self._release = most_idle, release
        self._blocks: dict[Hashable, Block] = {}
        self._idle: OrderedDict[Block, None] = OrderedDict()
        """From the least recently used on. A block comes before the one that it follows in its text."""

    @staticmethod
    def key_after(blocks: Sequence[Block], tokens: np.ndarray, scope: Scope) -> Hashable:
        """Returns the key of the block of `tokens` that follows their first `blocks`."""
        end = (len(blocks) + 1) * BLOCK
        before = blocks[-1] if blocks else scope.weights
        owner = None if end <= scope.public else scope.owner
        return before, owner, tokens[end - BLOCK : end].tobytes()

    def use(self, key: Hashable) -> Block | None:
        """Returns the block with this key, if there is one, and keeps it until `leave`."""
        if block := self._blocks.get(key):
            block.users += 1
            self._idle.pop(block, None)
        return block

    def add(self, key: Hashable, slots: np.ndarray) -> Block:
        """Takes over slots that have been filled, and returns their block as `use` does."""
        self._blocks[key] = Block(key, slots)
        return self._blocks[key]

    def leave(self, blocks: Sequence[Block]) -> None:
        for block in reversed(blocks):
            block.users -= 1
            if not block.users:
                self._idle[block] = None
        self.free(len(self._idle) * BLOCK - self.most_idle)

    def free(self, slots: int) -> None:
        """Drops idle blocks until they have released so many slots, or none is left."""
        while slots > 0 and self._idle:
            block, _ = self._idle.popitem(last=False)
            del self._blocks[block.key]
            self._release(block.slots.tolist())
            slots -= BLOCK


def shared_length(one: np.ndarray, other: np.ndarray) -> int:
    """Returns how many first tokens two texts have in common."""
    length = min(len(one), len(other))
    return int(np.argmin(np.append(one[:length] == other[:length], False)))
