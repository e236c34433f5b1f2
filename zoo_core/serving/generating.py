"""The answers that a model is writing for its clients. They share each step, and join and leave between steps."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from zoo_core.api.generation import Generation, GenerationSettings, TextGenerator
from zoo_core.base.console import forget_what_was_said, muted
from zoo_core.serving.batching import SLICE_SECONDS
from zoo_core.serving.limits import Limits, Refusal
from zoo_core.serving.metrics import Metrics
from zoo_core.serving.models import ServedModel
from zoo_core.serving.slices import fault, refusal_for

_MOST_PIECES = 32  # for a client that falls further behind they are joined, since each chunk costs some 200 bytes


class Progress(NamedTuple):
    """What the engine's thread tells the event loop of one answer."""

    text: str = ""
    """What is new since the last time."""
    finish_reason: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    dropped_turns: int = 0


@dataclass(eq=False)
class Choice:
    """One of the answers that a request asks for."""

    index: int
    prompt_number: int
    """Which of the request's prompts it answers, from 0."""
    prompt: Any
    size: int
    settings: GenerationSettings
    progress: Progress | None = None
    """The latest news, which is None until the answer has begun."""
    pieces: list[str] = field(default_factory=list)
    """The text that has not been sent yet."""


Report = Callable[[Mapping[Choice, Progress | Refusal]], None]
"""Passes news from the engine's thread to the event loop."""


class TextRequest:
    """A request for some answers. Their text gathers here, so the model never waits for a client to read."""

    def __init__(self, choices: Sequence[Choice], param: str) -> None:
        """`param` is the part of the body that holds the prompts, for errors."""
        self.choices, self.param, self.waiting = choices, param, deque(choices)
        self.unfinished = len(choices)
        self.refusal: Refusal | None = None
        self.watcher: asyncio.Task[None] | None = None
        """The task that waits for its client to leave. The event loop would not keep it alive."""
        self._changed: dict[Choice, None] = {}
        self._news = asyncio.Event()

    @property
    def running(self) -> int:
        return self.unfinished - len(self.waiting)

    async def changes(self) -> AsyncIterator[list[Choice]]:
        """Yields the choices that have begun, grown or ended since the last time, until all have ended."""
        while self.unfinished or self._changed:
            await self._news.wait()
            self._news.clear()
            if self.refusal:
                raise self.refusal
            changed, self._changed = self._changed, {}
            yield list(changed)

    def note(self, choice: Choice, progress: Progress) -> None:
        if progress.text or progress.finish_reason or not choice.progress:
            self._changed[choice] = None
            self._news.set()
        choice.progress = progress
        if progress.text:
            choice.pieces.append(progress.text)
        if len(choice.pieces) > _MOST_PIECES:
            choice.pieces = ["".join(choice.pieces)]
        if progress.finish_reason:
            self.unfinished -= 1

    def refuse(self, refusal: Refusal) -> None:
        if self.unfinished and not self.refusal:
            self.refusal = refusal
            self._news.set()


class TextQueue:
    """Lets one model's requests in as there is room, and takes turns on the engine's thread with all other work."""

    def __init__(self, model: ServedModel, engine: Executor, limits: Limits, metrics: Metrics) -> None:
        assert model.writer
        self._model, self._writer = model, model.writer
        self._engine, self._limits, self._metrics = engine, limits, metrics
        self.requests: list[TextRequest] = []
        self._running: dict[Choice, TextRequest] = {}
        self._generations: dict[Choice, Generation] = {}
        """The running choices' generations, which only the engine's thread touches."""
        self._worker: asyncio.Task[None] | None = None
        metrics.running_answers.labels(model.name).set_function(lambda: len(self._running))

    def add(self, request: TextRequest) -> None:
        self.requests.append(request)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()

        def report(outcomes: Mapping[Choice, Progress | Refusal]) -> None:
            with suppress(RuntimeError):  # a second Ctrl-C closes the loop during a step
                loop.call_soon_threadsafe(self._note, outcomes)

        while True:
            self.requests = [request for request in self.requests if request.unfinished and not request.refusal]
            leaving = [choice for choice, request in self._running.items() if request.refusal]
            if not (self.requests or leaving):
                return
            for choice in leaving:
                del self._running[choice]
            await loop.run_in_executor(self._engine, self._turn, leaving, self._admit(), time.perf_counter(), report)

    def _admit(self) -> dict[Choice, TextRequest]:
        """The request with the fewest running answers goes first. None takes over half the room, since answers last."""
        starting, size, share = {}, 0, (self._limits.answers + 1) // 2
        while len(self._running) < self._limits.answers and size < self._limits.text:  # so that a turn stays short
            if not (ready := [request for request in self.requests if request.waiting and request.running < share]):
                break
            request = min(ready, key=lambda request: request.running)
            choice = request.waiting.popleft()
            starting[choice] = self._running[choice] = request
            size += choice.size
        return starting

    def _note(self, outcomes: Mapping[Choice, Progress | Refusal]) -> None:
        for choice, outcome in outcomes.items():
            if not (request := self._running.get(choice)):  # it had ended before a fault
                continue
            if isinstance(outcome, Refusal):
                request.refuse(outcome)
            else:
                before = choice.progress or Progress()
                read = outcome.prompt_tokens - before.prompt_tokens
                self._metrics.note_tokens(self._model.name, read, outcome.completion_tokens - before.completion_tokens)
                request.note(choice, outcome)
            if isinstance(outcome, Refusal) or outcome.finish_reason:
                del self._running[choice]

    def _turn(
        self, leaving: Sequence[Choice], starting: dict[Choice, TextRequest], asked: float, report: Report
    ) -> None:
        """Runs on the engine's thread. It goes on for as long as it had to wait, so the work is shared evenly."""
        now = time.perf_counter()
        with muted():
            try:
                for choice in leaving:
                    self._writer.cancel(self._generations.pop(choice))
                for choice, request in starting.items():
                    if refusal := self._begin(choice, request.param):
                        report({choice: refusal})
                self._steps(report, until=now + min(now - asked, SLICE_SECONDS))
            except (Exception, SystemExit) as error:  # a step is shared, so no single request can be blamed
                report(dict.fromkeys([*self._generations, *starting], fault(error, self._model)))
                while self._generations:
                    self._writer.abandon(self._generations.popitem()[1])
            finally:
                forget_what_was_said()

    def _begin(self, choice: Choice, param: str) -> Refusal | None:
        try:
            generation = self._writer.begin(choice.prompt, choice.settings)
        except (Exception, SystemExit) as error:
            return refusal_for(error, self._model, choice.prompt_number)
        if problem := _why_too_long(generation, choice, self._writer.generator):
            self._writer.cancel(generation)
            return Refusal(400, problem, param=param, code="context_length_exceeded")
        self._generations[choice] = generation
        return None

    def _steps(self, report: Report, *, until: float) -> None:
        """Takes one step, and then further ones that should end in time."""
        while self._generations:
            began = time.perf_counter()
            self._writer.step()
            seconds = time.perf_counter() - began
            self._metrics.note_batch(self._model.name, len(self._generations), seconds)
            report({choice: _progress(generation) for choice, generation in self._generations.items()})
            self._generations = {choice: each for choice, each in self._generations.items() if not each.finish_reason}
            if began + 2 * seconds > until:
                return


def _progress(generation: Generation) -> Progress:
    return Progress(
        text=generation.take(),
        finish_reason=generation.finish_reason,
        prompt_tokens=generation.prompt_tokens,
        completion_tokens=generation.completion_tokens,
        dropped_turns=generation.dropped_turns,
    )


def _why_too_long(generation: Generation, choice: Choice, generator: TextGenerator) -> str | None:
    """A conversation may lose its oldest turns, but no text is cut, and a decoder has room for what was asked."""
    limit, asked = generator.max_length, choice.settings.max_tokens
    # Programs look for these first words of OpenAI's message.
    start = f"This model's maximum context length is {limit:,} tokens"
    prompt = f"prompt {choice.prompt_number + 1}" if choice.prompt_number else "the prompt"
    if generator.has_encoder:
        return f"{start}, and {prompt} has more. Shorten it." if generation.prompt_is_cut else None
    if generation.prompt_is_cut:
        return f"{start}, and {prompt} leaves too few of them for the answer. Shorten it, or lower max_tokens."
    if asked and generation.prompt_tokens + asked > limit:
        return (
            f"{start}, but {prompt} has {generation.prompt_tokens:,} and max_tokens asks for {asked:,} more. "
            "Shorten the prompt, or lower max_tokens."
        )
    return None
