"""The queue between the connections and the one thread that runs the models."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from zoo_core.base.console import say
from zoo_core.base.errors import UserError
from zoo_core.serving.limits import Refusal, busy
from zoo_core.serving.metrics import Metrics
from zoo_core.serving.models import Answer, ServedModel

_BATCH_ROWS = 256  # more would gain no speed, and keep the first requests of a batch waiting
_LONG_WAIT = 0.25  # seconds, after which it pays to ask whether the client is still there
CLIENT_LEFT = 499


class Answered(NamedTuple):
    answers: list[Answer]
    tokens: int


@dataclass(eq=False)
class Job:
    """One request."""

    model: ServedModel
    inputs: Sequence[Any]
    has_left: Callable[[], Awaitable[bool]]
    counts_tokens: bool = False
    since: float = field(default_factory=time.monotonic)
    result: asyncio.Future[Answered] = field(default_factory=asyncio.Future)


class Batcher:
    """Whatever has come while one batch ran is the next batch. No timer holds a request back."""

    def __init__(self, most_waiting_rows: int, metrics: Metrics) -> None:
        self.engine = ThreadPoolExecutor(1, "zoo-engine")
        self._most, self._metrics = most_waiting_rows, metrics
        self._waiting: list[Job] = []
        self._waiting_rows = 0
        self._worker: asyncio.Task[None] | None = None
        metrics.waiting_rows.set_function(lambda: self._waiting_rows)

    def check_room(self) -> None:
        if self._waiting_rows >= self._most:
            raise busy()

    async def answer(self, job: Job) -> Answered:
        if not job.inputs:
            return Answered([], 0)
        self.check_room()
        self._waiting.append(job)
        self._waiting_rows += len(job.inputs)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await job.result

    async def _work(self) -> None:
        while self._waiting:
            if not (batch := [job for job in self._take() if await _is_wanted(job)]):
                continue
            began, rows = time.perf_counter(), sum(len(job.inputs) for job in batch)
            self._metrics.running_rows.set(rows)
            results = await asyncio.get_running_loop().run_in_executor(self.engine, _compute, batch)
            self._metrics.running_rows.set(0)
            self._metrics.note_batch(batch[0].model.name, rows, began)
            for job, result in zip(batch, results, strict=True):
                _settle(job, result)

    def _take(self) -> list[Job]:
        """The oldest request, with the later ones for the same model that fit beside it."""
        batch, rest, rows = self._waiting[:1], [], len(self._waiting[0].inputs)
        for job in self._waiting[1:]:
            if job.model is batch[0].model and rows + len(job.inputs) <= _BATCH_ROWS:
                batch.append(job)
                rows += len(job.inputs)
            else:
                rest.append(job)
        self._waiting, self._waiting_rows = rest, self._waiting_rows - rows
        return batch


async def _is_wanted(job: Job) -> bool:
    if time.monotonic() - job.since > _LONG_WAIT and await job.has_left():
        _settle(job, Refusal(CLIENT_LEFT, "The client has left."))
    return not job.result.done()


def _settle(job: Job, result: Answered | Refusal) -> None:
    if job.result.done():  # cancelled
        return
    if isinstance(result, Refusal):
        job.result.set_exception(result)
    else:
        job.result.set_result(result)


def _compute(batch: Sequence[Job]) -> list[Answered | Refusal]:
    """A batch that fails is halved until the request at fault stands alone, so its error is about its own rows."""
    model = batch[0].model
    try:
        return [
            Answered(answers, model.count_tokens(job.inputs) if job.counts_tokens else 0)
            for job, answers in zip(batch, model.predict([job.inputs for job in batch]), strict=True)
        ]
    except (Exception, SystemExit) as error:
        if len(batch) == 1:
            return [_refusal(error, model)]
    return [*_compute(batch[: len(batch) // 2]), *_compute(batch[len(batch) // 2 :])]


def _refusal(error: BaseException, model: ServedModel) -> Refusal:
    if isinstance(error, UserError):
        return Refusal(422, str(error))
    say(f"{model.name} failed on a request:\n{''.join(traceback.format_exception(error))}", style="red")
    return Refusal(500, f"The model failed with {type(error).__name__}. The server's log has the details.")
