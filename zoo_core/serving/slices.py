"""A request as the queue holds it, and the slices of requests that a model computes together."""

import asyncio
import re
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from greenlet import greenlet

from zoo_core.base.console import say
from zoo_core.base.errors import UserError
from zoo_core.data.rows import Columns
from zoo_core.inference.wanted import Wanted
from zoo_core.runtime.turns import taking_turns
from zoo_core.serving.inputs import LARGE_INPUT
from zoo_core.serving.limits import Refusal
from zoo_core.serving.models import Answer, ServedModel

_INPUT_NUMBER = re.compile(r"\b([Ii]nput) (\d+)")


class Answered(NamedTuple):
    answers: list[Answer]
    tokens: int
    rows: Sequence[Columns] = ()
    """The encoded rows, for a part of a request that is not its last."""
    notices: Sequence[str] = ()
    """What `zoo predict` would say of the whole request."""


@dataclass(eq=False)
class QueuedRequest:
    """A request, from its arrival in the queue until it has its answers."""

    model: ServedModel
    inputs: Sequence[Any]
    sizes: Sequence[int]
    has_left: Callable[[], Awaitable[bool]]
    counts_tokens: bool = False
    wanted: Wanted = field(default_factory=Wanted)
    since: float = field(default_factory=time.monotonic)
    result: asyncio.Future[Answered] = field(default_factory=asyncio.Future)
    taken: int = 0
    """How many of its inputs have gone into slices."""
    slice: "Slice | None" = None
    """The slice of it that has begun and not ended."""
    answers: list[Answer] = field(default_factory=list)
    tokens: int = 0
    rows: list[Columns] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.size_left = sum(self.sizes)

    @property
    def waiting_rows(self) -> int:
        return len(self.inputs) - self.taken

    def refuse(self, refusal: Refusal) -> None:
        if not self.result.done():
            self.result.set_exception(refusal)


class Part(NamedTuple):
    """Some inputs of one request."""

    job: QueuedRequest
    start: int
    stop: int

    @property
    def inputs(self) -> Sequence[Any]:
        return self.job.inputs[self.start : self.stop]

    @property
    def sizes(self) -> Sequence[int]:
        return self.job.sizes[self.start : self.stop]


class Slice:
    """One call of a model. It has a stack to itself, so that its task can stop halfway and go on in a later turn."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts, self.model = parts, parts[0].job.model
        self.sizes = [size for part in parts for size in part.sizes]
        self.seconds = 0.0
        self.results: list[Answered | Refusal] | None = None
        self.background: asyncio.Future[Any] | None = None
        """The work in another thread that it waits for, or last waited for."""
        self._stack: Any = None

    @property
    def is_blocked(self) -> bool:
        return self.background is not None and not self.background.done()

    def advance(self) -> Callable[[], Any] | None:
        """Runs on the engine's thread until it has its results or gives way, and returns any background work."""
        with self.model.resumed() if self._stack else nullcontext():
            self._stack = self._stack or greenlet(self._run)
            return self._timed(self._stack.switch)

    def abandon(self) -> None:
        """Unwinds the stack on the engine's thread, so that the task cleans up."""
        with self.model.resumed():
            self._stack.throw()

    def give_way(self) -> None:
        self._stack.parent.switch(None)

    def in_background(self, work: Callable[[], Any]) -> Any:
        if max(self.sizes) < LARGE_INPUT:
            return work()
        self._stack.parent.switch(partial(copy_context().run, self._timed, work))  # the guards go with it
        assert self.background
        return self.background.result()

    def _timed(self, work: Callable[[], Any]) -> Any:
        began = time.perf_counter()
        try:
            return work()
        finally:
            self.seconds += time.perf_counter() - began

    def _run(self) -> None:
        with taking_turns(self):
            self.results = _compute(self.parts)


def _compute(parts: Sequence[Part]) -> list[Answered | Refusal]:
    """A slice that fails is halved until the request at fault stands alone, so its error is about its rows."""
    model = parts[0].job.model
    try:
        earlier, wanted = [len(part.job.answers) for part in parts], [part.job.wanted for part in parts]
        found = model.answers_and_rows([part.inputs for part in parts], earlier, wanted)
        return [_answered(part, *own) for part, own in zip(parts, found, strict=True)]
    except (Exception, SystemExit) as error:
        if len(parts) == 1:
            return [refusal_for(error, model, parts[0].start)]
    return [*_compute(parts[: len(parts) // 2]), *_compute(parts[len(parts) // 2 :])]


def _answered(part: Part, answers: list[Answer], rows: list[Columns]) -> Answered:
    """A request is judged as a whole, however it was cut up, and whichever others shared its slices."""
    job = part.job
    tokens = job.model.count_tokens(part.inputs) if job.counts_tokens else 0
    if part.stop < len(job.inputs):
        return Answered(answers, tokens, rows)
    return Answered(answers, tokens, notices=job.model.notices([*job.rows, *rows]))


def refusal_for(error: BaseException, model: ServedModel, earlier_inputs: int) -> Refusal:
    if isinstance(error, UserError):  # the model has numbered the inputs of this slice from 1
        return Refusal(422, _INPUT_NUMBER.sub(lambda it: f"{it[1]} {int(it[2]) + earlier_inputs}", str(error), 1))
    return fault(error, model)


def fault(error: BaseException, model: ServedModel) -> Refusal:
    """Logs an error that no client can mend, and returns what its clients are told."""
    say(f"{model.name} failed on a request:\n{''.join(traceback.format_exception(error))}", style="red")
    return Refusal(500, f"The model failed with {type(error).__name__}. The server's log has the details.")
