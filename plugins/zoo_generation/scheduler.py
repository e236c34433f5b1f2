"""Runs the searches of many answers on one network. They join and leave the batch between any two steps.

A step is one pass over the newest token of each hypothesis, and over slices of the prompts that are still unread. A
prompt's token is computed just as a generated one is, so no result depends on how the work was divided.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from mindspore import Tensor, nn

from zoo_core import Compiled, kernels
from zoo_models import CachedDecoder, EncoderDecoderNetwork, GenerativeNetwork, Search

_STEP_TOKENS = 256  # enough to hide the cost of reading the weights, and few enough to keep streams flowing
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
    past: np.ndarray = field(default_factory=lambda: np.empty((1, 0), np.int32))
    """For each hypothesis, the slots of the tokens that the decoder has read, from the newest back."""
    memory: np.ndarray | None = None
    """The slots of the encoder's output."""
    slots: list[int] = field(default_factory=list)
    """All that it holds."""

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
    interrupted. The pool has at most `cache_bytes`, unless the `largest` job, in slots, needs more.
    """

    def __init__(self, network: GenerativeNetwork, cache_bytes: int, largest: int) -> None:
        self._decoder = CachedDecoder(
            network.decoder, lambda tokens: network.embed(tokens["ids"], tokens["positions"]), network.logits
        )
        has_encoder = isinstance(network, EncoderDecoderNetwork)
        self._encode = Compiled(_Memory(network), as_graph=False) if has_encoder else None
        self.capacity = min(max(cache_bytes // self._decoder.slot_bytes, largest), _STEP_TOKENS * largest)
        self._waiting: deque[Job] = deque()
        self._running: list[Job] = []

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
        for jobs in (self._waiting, self._running):
            if job in jobs:
                jobs.remove(job)
        self._decoder.release(job.slots)
        job.slots = []

    def step(self) -> Iterator[Job]:
        """Yields the jobs whose searches have advanced. One that is over has left.

        A job changes only in its turn, so an interrupt costs the others nothing but this step.
        """
        self._decoder.reserve(self.capacity)
        self._admit()
        self._read_sources([job for job in self._running if len(job.source) and job.memory is None])
        if not (inputs := self._next_inputs()):
            return
        pasts, logits = self._read(inputs)
        for job, past in zip(inputs, pasts, strict=True):
            if past.shape[1] < len(job.prompt):
                job.past = past
                continue
            scores, logits = logits[: len(past)], logits[len(past) :]
            job.search.advance(self._decoder.log_probabilities(scores) if job.search.is_beam else scores)
            job.past = past[job.search.parents]
            if job.search.result:
                self.remove(job)
            yield job

    def _admit(self) -> None:
        """Starts waiting jobs for as long as this step has tokens to spare for their inputs."""
        slots = self.capacity - sum(job.need for job in self._running)
        hypotheses = self._step_tokens * _HYPOTHESES_SHARE - sum(job.search.width for job in self._running)
        tokens = self._step_tokens - sum(len(job.unread) for job in self._running)
        while self._waiting and tokens > 0:
            job = self._waiting[0]
            if self._running and (job.need > slots or job.search.width > hypotheses):
                break
            self._running.append(self._waiting.popleft())
            slots, hypotheses, tokens = slots - job.need, hypotheses - job.search.width, tokens - job.input_tokens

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

    def _next_inputs(self) -> dict[Job, np.ndarray]:
        """Returns the ids that each job reads now, (hypotheses, tokens). Those that are writing come first."""
        writing = [job for job in self._running if not len(job.unread)]
        inputs = {job: np.array([path[-1:] for path in job.search.paths]) for job in writing}
        spare = self._step_tokens - sum(map(len, inputs.values()))
        for job in self._running:
            if len(job.unread) and spare > 0:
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
                memory.append(np.broadcast_to(job.memory, (ids.size, len(job.memory))))
            if known + count >= len(job.prompt):
                wanted += range(len(positions) - hypotheses, len(positions))
        tokens = {"ids": np.concatenate([ids.ravel() for ids in inputs.values()]), "positions": np.array(positions)}
        return pasts, self._decoder.logits(tokens, lists, memory, np.array(wanted))

    def _take_slots(self, jobs: list[Job], counts: list[int]) -> list[np.ndarray]:
        parts = np.split(self._decoder.take_slots(sum(counts)), np.cumsum(counts[:-1], dtype=int))
        for job, slots in zip(jobs, parts, strict=True):
            job.slots += slots.tolist()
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
