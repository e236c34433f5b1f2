"""The queue between the connections and the one thread that runs the models, which requests use in turns."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from zoo_core.serving.limits import Refusal, busy, client_left
from zoo_core.serving.metrics import Metrics
from zoo_core.serving.models import ServedModel
from zoo_core.serving.slices import Answered, Part, QueuedRequest, Slice

_SLICE_ROWS = 256  # more would gain no speed, and make a wrong forecast cost more
_LONG_WAIT = 0.25  # seconds, after which it pays to ask whether the client is still there
SLICE_SECONDS = 0.2
"""The work in one turn. Less would cost speed, and more would keep others waiting."""


class Pace:
    """Foretells how long a model will take over an input, from how long it took over others of that size.

    Sizes are classed by their power of two. One rate would not do, since most models cut a long text.
    """

    def __init__(self) -> None:
        self._seconds: dict[int, float] = {}

    def seconds(self, size: int) -> float:
        return self._of_class(size.bit_length())

    def _of_class(self, bits: int) -> float:
        if bits in self._seconds:
            return self._seconds[bits]
        bounds = (seconds * 2 ** max(bits - known, 0) for known, seconds in self._seconds.items())
        return min([SLICE_SECONDS, *bounds])

    def note(self, sizes: Sequence[int], seconds: float) -> None:
        """Each class of sizes takes the blame for a wrong forecast by its share in it."""
        counts = Counter(size.bit_length() for size in sizes)
        expected = {bits: self._of_class(bits) for bits in counts}
        total = sum(expected[bits] * count for bits, count in counts.items())
        # A few quick inputs, such as blank ones, must not let a huge slice through.
        error = max(seconds / total, 0.5 if counts.keys() <= self._seconds.keys() else 1e-3)
        for bits, count in counts.items():
            self._seconds[bits] = min(expected[bits] * error ** (expected[bits] * count / total), SLICE_SECONDS)


class Batcher:
    """Turns go alternately to the request with the least work left, and to the one that has waited longest for a turn.

    One that is under half the size of the last to go ahead need not wait for the other kind of turn. So a small request
    waits only for the slice that is running, however many large ones there are, and none of those starves.
    """

    def __init__(self, most_waiting_rows: int, metrics: Metrics, also_waiting: Callable[[], list[int]]) -> None:
        """`also_waiting` gives the waiting rows of each request that is in another queue, and shares the bound."""
        self.engine = ThreadPoolExecutor(1, "zoo-engine")
        self._background = ThreadPoolExecutor(1, "zoo-background")  # one large image in memory at a time
        self._most, self._metrics, self._also_waiting = most_waiting_rows, metrics, also_waiting
        self._jobs: list[QueuedRequest] = []
        """The open requests, in the order of their last turns."""
        self._paces: defaultdict[ServedModel, Pace] = defaultdict(Pace)
        self._worker: asyncio.Task[None] | None = None
        self._news = asyncio.Event()
        metrics.waiting_rows.set_function(lambda: sum(self._waiting_rows()))

    def _waiting_rows(self) -> list[int]:
        return [job.waiting_rows for job in self._jobs] + self._also_waiting()

    def check_room(self, rows: int) -> None:
        """No request counts for more rows than the new one has, or for over half the queue: it only takes turns."""
        share = min(rows, (self._most + 1) // 2)
        if sum(min(waiting, share) for waiting in self._waiting_rows()) >= self._most:
            raise busy()

    async def answer(self, job: QueuedRequest) -> Answered:
        if not job.inputs:
            return Answered([], 0)
        self.check_room(len(job.inputs))
        self._jobs.append(job)
        self._news.set()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await job.result

    async def _work(self) -> None:
        goes_ahead_below = math.inf
        while self._jobs:
            self._news.clear()
            if not (ready := [job for job in self._jobs if not (job.slice and job.slice.is_blocked)]):
                await self._news.wait()
                continue
            smallest = min(ready, key=lambda job: job.size_left)
            if (size := smallest.size_left) < goes_ahead_below:
                goes_ahead_below = size / 2
                await self._turn(smallest)
            else:
                goes_ahead_below = math.inf
                await self._turn(ready[0])
            self._jobs = [job for job in self._jobs if job.slice or not job.result.done()]

    async def _turn(self, first: QueuedRequest) -> None:
        loop = asyncio.get_running_loop()
        if current := first.slice:
            if not [part for part in current.parts if await _is_wanted(part.job)]:
                await loop.run_in_executor(self.engine, current.abandon)
                for part in current.parts:
                    part.job.slice = None
                return
        elif await _is_wanted(first):
            current = await self._new_slice(first)
        else:
            return
        self._metrics.running_rows.set(len(current.sizes))
        work = await loop.run_in_executor(self.engine, current.advance)
        self._metrics.running_rows.set(0)
        self._jobs.sort(key=lambda job: job.slice is current)
        if work:
            current.background = loop.run_in_executor(self._background, work)
            current.background.add_done_callback(lambda _: self._news.set())
        elif current.results is not None:
            self._finish(current, current.results)

    async def _new_slice(self, first: QueuedRequest) -> Slice:
        """Takes as much of one request as fits, and beside it all that is left of any others that fit too."""
        pace = self._paces[first.model]
        rows, seconds = _fitting(first, pace, _SLICE_ROWS, SLICE_SECONDS)
        if not rows:
            rows, seconds = 1, SLICE_SECONDS
        parts = [Part(first, first.taken, first.taken + rows)]
        for job in [job for job in self._jobs if job.model is first.model and job is not first and not job.slice]:
            if job.waiting_rows <= _SLICE_ROWS - rows:
                more, longer = _fitting(job, pace, job.waiting_rows, SLICE_SECONDS - seconds)
                if more == job.waiting_rows and await _is_wanted(job):
                    parts.append(Part(job, job.taken, job.taken + more))
                    rows, seconds = rows + more, seconds + longer
        new = Slice(parts)
        for part in parts:
            part.job.slice, part.job.taken = new, part.stop
        return new

    def _finish(self, done: Slice, results: list[Answered | Refusal]) -> None:
        self._metrics.note_batch(done.model.name, len(done.sizes), done.seconds)
        if not any(isinstance(result, Refusal) for result in results):  # a failure says nothing of the pace
            self._paces[done.model].note(done.sizes, done.seconds)
        for part, result in zip(done.parts, results, strict=True):
            job, job.slice = part.job, None
            if isinstance(result, Refusal):
                job.refuse(result)
                continue
            job.answers += result.answers
            job.rows += result.rows
            job.tokens, job.size_left = job.tokens + result.tokens, job.size_left - sum(part.sizes)
            if not job.waiting_rows and not job.result.done():
                job.result.set_result(Answered(job.answers, job.tokens, notices=result.notices))


def _fitting(job: QueuedRequest, pace: Pace, most_rows: int, most_seconds: float) -> tuple[int, float]:
    """Returns how many of its next inputs stay within both bounds, and the seconds that they should take."""
    rows, seconds = 0, 0.0
    for size in job.sizes[job.taken : job.taken + most_rows]:
        if (longer := seconds + pace.seconds(size)) > most_seconds:
            break
        rows, seconds = rows + 1, longer
    return rows, seconds


async def _is_wanted(job: QueuedRequest) -> bool:
    if time.monotonic() - job.since > _LONG_WAIT and await job.has_left():
        job.refuse(client_left())
    return not job.result.done()
