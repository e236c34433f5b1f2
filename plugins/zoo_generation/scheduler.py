"""Runs the searches of many answers on one network. They join and leave the batch between any two steps.

A step is one pass over the newest token of each hypothesis, and over slices of the prompts that are still unread. A
prompt's token is computed just as a generated one is, so no result depends on how the work was divided.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from mindspore import Tensor, nn

from zoo_core import Compiled, kernels
from zoo_generation.prefixes import BLOCK, Block, PrefixCache, Scope
from zoo_models import CachedDecoder, EncoderDecoderNetwork, GenerativeNetwork, Search

_STEP_TOKENS = 256  # enough to hide the cost of reading the weights
_BESIDE_STREAMS = 64  # the tokens of prompts in a step for which a stream is waiting
_STOCK_STEP_TOKENS = 64  # stock operators copy the keys and values that each token sees
_HYPOTHESES_SHARE = 0.75  # of a step's tokens


@dataclass(eq=False)
class Job:
    """One answer's search, with what the network has read for it."""

    search: Search
    prompt: np.ndarray
    """What the decoder reads before it writes."""
    source: np.ndarray
    """What the encoder reads. It is empty if there is none."""
    scope: Scope | None = None
    """Without one, it reuses nothing and leaves nothing behind."""
    is_streamed: bool = False
    past: np.ndarray = field(default_factory=lambda: np.empty((1, 0), np.int32))
    """For each hypothesis, the slots of the tokens that the decoder has read, from the newest back."""
    memory: np.ndarray | None = None
    """The slots of the encoder's output."""
    blocks: list[Block] = field(default_factory=list)
    """Those of its first tokens, which other jobs may use too."""
    slots: set[int] = field(default_factory=set)
    """All others that it holds."""

    @property
    def need(self) -> int:
        """The most slots that it can come to hold. The last token of an answer is never read."""
        return len(self.source) + len(self.prompt) + self.search.width * (self.search.limit - 1)

    @property
    def unread(self) -> np.ndarray:
        return self.prompt[self.past.shape[1] :]

    @property
    def input_tokens(self) -> int:
        return len(self.source) or len(self.prompt)


class Scheduler:
    """Keeps the keys and values of all jobs in one pool of a fixed size.

    Jobs start in the order of their arrival, each when the pool has room for its longest answer. So none is ever
    interrupted. The pool has at most `cache_bytes`, unless the `largest` job, in slots, needs more. Up to
    `prefix_bytes` of it keep what earlier jobs have read, for as long as no running job needs the room.
    """

    def __init__(self, network: GenerativeNetwork, cache_bytes: int, prefix_bytes: int, largest: int) -> None:
        self._decoder = CachedDecoder(
            network.decoder, lambda tokens: network.embed(tokens["ids"], tokens["positions"]), network.logits
        )
        has_encoder = isinstance(network, EncoderDecoderNetwork)
        self._encode = Compiled(_Memory(network), as_graph=False) if has_encoder else None
        self.capacity = min(max(cache_bytes // self._decoder.slot_bytes, largest), _STEP_TOKENS * largest)
        self._prefixes = PrefixCache(prefix_bytes // self._decoder.slot_bytes, self._decoder.release)
        self._waiting: deque[Job] = deque()
        self._running: list[Job] = []
        self._shortest_first = False

    @property
    def _step_tokens(self) -> int:
        return _STEP_TOKENS if kernels.fused("decoding") else _STOCK_STEP_TOKENS

    @property
    def wants_more(self) -> bool:
        """Whether the next step could start more jobs than are waiting."""
        return sum(job.input_tokens for job in self._waiting) < self._step_tokens

    def add(self, job: Job) -> None:
        assert job.need <= self.capacity
        self._waiting.append(job)

    def remove(self, job: Job) -> None:
        """Drops a job, if it is still here, and frees its slots."""
        if job in self._waiting:
            self._waiting.remove(job)
        if job in self._running:
            self._running.remove(job)
            if not job.search.is_beam:  # the next turn of a conversation repeats the answer
                self._share_blocks(job, np.array([*job.prompt, *job.search.paths[0]], np.int32))
        blocks, slots, job.blocks, job.slots = job.blocks, job.slots, [], set()
        self._prefixes.leave(blocks)
        self._decoder.release(sorted(slots))

    def forget_prefixes(self) -> None:
        self._prefixes.free(self.capacity)

    def step(self) -> Iterator[Job]:
        """Yields the jobs whose searches have advanced. One that is over has left.

        A job changes only in its turn, so an interrupt costs the others nothing but this step.
        """
        self._decoder.reserve(self.capacity)
        for job in self._running:
            if len(job.unread):
                self._share_blocks(job, job.prompt)
        most_tokens = self._step_tokens
        self._admit(most_tokens)
        self._read_sources([job for job in self._running if len(job.source) and job.memory is None])
        if not (inputs := self._next_inputs(most_tokens)):
            return
        pasts, logits = self._read(inputs)
        for job, past in zip(inputs, pasts, strict=True):
            if past.shape[1] < len(job.prompt):
                job.past = past
                continue
            scores, logits = logits[: len(past)], logits[len(past) :]
            job.search.advance(self._decoder.log_probabilities(scores) if job.search.is_beam else scores)
            job.past = past[job.search.parents or [0]] if job.search.is_beam else past
            if past.shape[1] == len(job.prompt):
                self._share_blocks(job, job.prompt)
            if job.search.result:
                self.remove(job)
            yield job

    def _share_blocks(self, job: Job, tokens: np.ndarray) -> None:
        """Offers other jobs the blocks of `tokens` that this one has read, and takes those that another has."""
        if job.scope is None or not self._prefixes.most_idle:
            return
        # The prompt's last token is always read, since its logits are not kept.
        known = max(min(job.past.shape[1], len(tokens)), len(job.prompt) - 1)
        while (end := (len(job.blocks) + 1) * BLOCK) <= known:
            key, oldest_first = self._prefixes.key_after(job.blocks, tokens, job.scope), job.past[:, ::-1]
            in_block = oldest_first[0, end - BLOCK : end].copy()
            if not (block := self._prefixes.use(key)) and len(in_block) < BLOCK:
                return
            given_up = job.slots.intersection(in_block.tolist())
            job.slots -= given_up  # first, so that no interrupt can lead to their being released twice
            if block:
                slots = np.broadcast_to(block.slots, (len(job.past), BLOCK))
                job.past = np.hstack([oldest_first[:, : end - BLOCK], slots, oldest_first[:, end:]])[:, ::-1]
                self._decoder.release(sorted(given_up))
            job.blocks.append(block or self._prefixes.add(key, in_block))

    def _admit(self, most_tokens: int) -> None:
        """Starts waiting jobs for as long as this step has tokens to spare. A long prompt leaves some for others."""
        slots = self.capacity - sum(job.need for job in self._running)
        hypotheses = most_tokens * _HYPOTHESES_SHARE - sum(job.search.width for job in self._running)
        half = most_tokens // 2
        tokens = most_tokens - sum(min(len(job.unread), half) for job in self._running)
        while self._waiting and tokens > 0:
            job = self._waiting[0]
            if self._running and (job.need > slots or job.search.width > hypotheses):
                break
            self._running.append(self._waiting.popleft())
            self._share_blocks(job, job.prompt)
            slots, hypotheses = slots - job.need, hypotheses - job.search.width
            tokens -= len(job.source) or min(len(job.unread), half)

    def _read_sources(self, jobs: list[Job]) -> None:
        """Runs the encoder on the sources, side by side in one row, and stores its keys and values."""
        if not jobs or self._encode is None:
            return
        lengths = [len(job.source) for job in jobs]
        source = {
            "ids": np.concatenate([job.source for job in jobs]),
            "positions": np.concatenate([np.arange(length) for length in lengths]),
            "sequence_ids": np.repeat(np.arange(1, len(jobs) + 1), lengths),
        }
        known = self._encode.tensors({name: values[None].astype(np.int32) for name, values in source.items()})
        slots = self._take_slots(jobs, lengths)
        self._decoder.store(known, np.concatenate(slots))
        for job, memory in zip(jobs, slots, strict=True):
            job.memory = memory

    def _next_inputs(self, most_tokens: int) -> dict[Job, np.ndarray]:
        """Returns the ids that each job reads now, (hypotheses, tokens). Those that are writing come first.

        The shortest prompts and the oldest take turns, so a short one waits for little and a long one never starves.
        """
        writing = [job for job in self._running if not len(job.unread)]
        inputs = {job: np.array([path[-1:] for path in job.search.paths]) for job in writing}
        spare = most_tokens - sum(map(len, inputs.values()))
        if any(job.is_streamed for job in writing):
            spare = min(spare, _BESIDE_STREAMS)
        reading = [job for job in self._running if job not in inputs]
        self._shortest_first = not self._shortest_first
        for job in sorted(reading, key=lambda job: len(job.unread)) if self._shortest_first else reading:
            if spare > 0:
                inputs[job] = job.unread[None, :spare]
                spare -= inputs[job].size
        return inputs

    def _read(self, inputs: Mapping[Job, np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
        """Returns each job's new `past`, and the next logits for the hypotheses of those whose prompt has been read."""
        pasts, lists, memory = [], [], []
        positions, wanted = list[int](), list[int]()
        new_slots = self._take_slots(list(inputs), [ids.size for ids in inputs.values()])
        for (job, ids), slots in zip(inputs.items(), new_slots, strict=True):
            (hypotheses, count), known = ids.shape, job.past.shape[1]
            past = np.concatenate([slots.reshape(ids.shape)[:, ::-1], job.past], axis=1)
            pasts.append(past)
            lists.append(past if count == 1 else _lists_of_slice(past[0], count))
            positions += list(range(known, known + count)) * hypotheses
            if job.memory is not None:
                memory.append(job.memory[None].repeat(ids.size, 0))
            if known + count >= len(job.prompt):
                wanted += range(len(positions) - hypotheses, len(positions))
        tokens = {"ids": np.concatenate([ids.ravel() for ids in inputs.values()]), "positions": np.array(positions)}
        return pasts, self._decoder.logits(tokens, lists, memory, np.array(wanted))

    def _take_slots(self, jobs: list[Job], counts: list[int]) -> list[np.ndarray]:
        self._prefixes.free(self._decoder.slots_in_use + sum(counts) - self.capacity)
        taken = self._decoder.take_slots(sum(counts))
        parts = [taken[end - count : end] for count, end in zip(counts, accumulate(counts), strict=True)]
        for job, slots in zip(jobs, parts, strict=True):
            job.slots.update(slots.tolist())
        return parts


def _lists_of_slice(past: np.ndarray, count: int) -> np.ndarray:
    """Returns the slots that each of the newest `count` tokens sees, from those that the very newest sees."""
    return np.lib.stride_tricks.sliding_window_view(np.pad(past, (0, count - 1)), len(past))[::-1]


class _Memory(nn.Cell):
    """Maps one packed row of sources to the keys and values that each layer of the decoder reads of them."""

    def __init__(self, network: EncoderDecoderNetwork) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(self, source: Mapping[str, Tensor]) -> tuple[tuple[Tensor, Tensor], ...]:
        return self.network.decoder.memory_of(self.network.encode(source), 1)
