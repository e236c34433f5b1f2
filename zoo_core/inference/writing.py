"""A loaded model's answers as they are written, token by token."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self

from zoo_core.api.config import Config
from zoo_core.api.generation import Generation, GenerationSettings, TextGenerator
from zoo_core.base.console import say
from zoo_core.base.errors import UserError, counted, suggest
from zoo_core.inference.engine import Engine
from zoo_core.inference.remarks import lost_turns
from zoo_core.runs.computing import computing
from zoo_core.runtime.compiled import eager, trim_operator_cache
from zoo_core.runtime.lock import engine_lock


class Writer:
    """Runs a task's text generator under the engine's lock, and at the model's precision."""

    def __init__(self, generator: TextGenerator, config: Config, assets: Path, engine: Engine) -> None:
        self.generator, self._config, self._assets, self._engine = generator, config, assets, engine
        self._abandoned: list[Generation] = []

    def begin(self, given: Any, settings: GenerationSettings) -> Generation:
        """Begins the answer to one input.

        With no seed, a caller who asks for sampling gets a new sample, and any other gets the answer of `predict`.
        """
        if settings.seed is None:
            samples = settings.temperature or settings.top_k or settings.top_p not in (None, 1)
            settings = replace(settings, seed=secrets.randbits(63) if samples else self._config.train.seed)
        with self._active():
            dataset = self._config.data
            examples = list(chain.from_iterable(dataset.in_chunks(dataset.parse_inputs([given]))))
            if len(examples) != 1:
                raise UserError(f"input 1 makes {counted(len(examples), 'example')}. Give one prompt.")
            return self.generator.begin(examples[0], settings)

    def step(self) -> None:
        with self._active():
            self.generator.step()
            trim_operator_cache()

    def cancel(self, generation: Generation) -> None:
        with self._active():
            generation.cancel()

    def abandon(self, generation: Generation) -> None:
        """Cancels it before the next step. The garbage collector calls this, perhaps in the middle of a step."""
        self._abandoned.append(generation)

    @contextmanager
    def _active(self) -> Iterator[None]:
        with engine_lock(), computing(self._config, self._assets), self._engine.active(), eager():
            while self._abandoned:
                self._abandoned.pop().cancel()
            yield


class TextStream:
    """One answer as an iterator over pieces of its text, which `TrainedModel.stream` returns for one prompt.

    The model works only while a piece is being asked for. Closing the stream, or leaving its `with`, ends the answer.
    """

    _is_open = False

    def __init__(
        self, writer: Writer, prompt: Any, settings: GenerationSettings, tell: Callable[[str], None] = say
    ) -> None:
        self._writer, self._settings, self._tell = writer, settings, tell
        self._generation = writer.begin(prompt, settings)
        self._is_open = True
        if self._generation.dropped_turns:
            tell(lost_turns(self._generation.dropped_turns, writer.generator.max_length))
        if self._generation.prompt_is_cut:
            tell(f"The prompt was cut to fit the {writer.generator.max_length:,} tokens that this model takes.")

    @property
    def finish_reason(self) -> Literal["stop", "length"] | None:
        """`stop` if the answer came to its end or to a stop text, and `length` if it met a limit. Until then, None."""
        return self._generation.finish_reason

    @property
    def truncated(self) -> bool:
        """Whether the prompt was too long, and lost some turns or a part of its text."""
        return bool(self._generation.dropped_turns or self._generation.prompt_is_cut)

    @property
    def prompt_tokens(self) -> int:
        """The tokens of the prompt as the model read it."""
        return self._generation.prompt_tokens

    @property
    def completion_tokens(self) -> int:
        """The tokens that have been generated so far."""
        return self._generation.completion_tokens

    def close(self) -> None:
        """Stops the work on the answer, and frees its memory."""
        if self._is_open:
            self._is_open = False
            self._writer.cancel(self._generation)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        while self._is_open:
            with engine_lock():  # other streams' steps advance this answer too
                if piece := self._generation.take():
                    return piece
                if self.finish_reason:
                    self._is_open = False
                    self._tell_if_cut()
                else:
                    self._step()
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._is_open:
            self._writer.abandon(self._generation)

    def _step(self) -> None:
        try:
            self._writer.step()
        except BaseException:
            self.close()
            raise

    def _tell_if_cut(self) -> None:
        """A caller who named the limit needs no notice of it."""
        count, limit = self.completion_tokens, self._settings.max_tokens
        if self.finish_reason != "length" or count == limit:
            return
        if limit is None and count == self._writer.generator.max_tokens:
            self._tell(f"The answer was cut at the limit of {counted(count, 'token')}. Raise recipe.max_tokens.")
        else:
            self._tell(f"The answer was cut after {counted(count, 'token')}, since the model has no room for more.")


def single_prompt(given: Any) -> Any:
    """Returns a text or a conversation as one input for `parse_inputs`. For anything else it returns None."""
    if isinstance(given, str) or (isinstance(given, Mapping) and _are_messages(given.get("messages"))):
        return given
    return {"messages": list(given)} if _are_messages(given) else None


def _are_messages(given: Any) -> bool:
    if not (isinstance(given, list | tuple) and given):
        return False
    return all(isinstance(message, Mapping) and {"role", "content"} <= message.keys() for message in given)


def settings_of(given: Mapping[str, Any]) -> GenerationSettings:
    """Makes the settings from the keywords of a call, where `stop` may be a text or a list of them."""
    known = [field.name for field in fields(GenerationSettings)]
    for name in given:
        if name not in known:
            raise UserError(f"There is no setting '{name}'.{suggest(name, known)} There are {', '.join(known)}.")
    stop = given.get("stop")
    if isinstance(stop, Sequence):
        given = {**given, "stop": (stop,) if isinstance(stop, str) else tuple(stop)}
    return GenerationSettings(**given)
