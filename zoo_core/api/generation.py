"""What a task supplies so that zoo can stream its text and serve it by OpenAI's routes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, Protocol

from zoo_core.base.errors import UserError

_RULES: dict[str, tuple[type, Callable[[Any], bool], str]] = {
    "max_tokens": (Integral, lambda value: value >= 1, "a whole number from 1"),
    "temperature": (Real, lambda value: 0 <= value < math.inf, "a number from 0"),
    "top_p": (Real, lambda value: 0 <= value <= 1, "a number from 0 to 1"),
    "top_k": (Integral, lambda value: value >= 0, "a whole number from 0"),
    "repetition_penalty": (Real, lambda value: 0 < value < math.inf, "a number above 0"),
    "seed": (Integral, lambda value: True, "a whole number"),
    "cache_key": (str, lambda value: True, "a text"),
    "stop": (tuple, lambda texts: all(isinstance(text, str) and text for text in texts), "texts that are not empty"),
}


@dataclass(frozen=True, kw_only=True)
class GenerationSettings:
    """What one request asks for. Whatever is None stays as the run's options have it."""

    max_tokens: int | None = None
    """The most tokens in the answer."""
    temperature: float | None = None
    """At 0 the likeliest token is taken. Above 0, tokens are sampled."""
    top_p: float | None = None
    """Only the likeliest tokens that together have this probability are sampled, and always at least one."""
    top_k: int | None = None
    """Only this many of the likeliest tokens are sampled. With 0, any may be."""
    repetition_penalty: float | None = None
    """Above 1, it makes the tokens that have occurred less likely."""
    seed: int | None = None
    """Any integer. The same seed gives the same sample. A generator is always given one."""
    stop: tuple[str, ...] | None = None
    """The answer ends before the first of these texts."""
    raw: bool = False
    """Whether the input's text goes to the network as it stands, with no chat template and no prefix."""
    cache_key: str = ""
    """Only requests with the same key reuse what the network has read for each other. Give each user their own."""

    def __post_init__(self) -> None:
        for name, (kind, is_valid, wanted) in _RULES.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and is_valid(value)):
                raise UserError(f"{name} is {value!r}, and must be {wanted}.")


class Generation(Protocol):
    """One answer while it is being written."""

    prompt_tokens: int
    completion_tokens: int
    """The tokens that have been generated so far."""
    finish_reason: Literal["stop", "length"] | None
    """None until the answer is complete."""
    dropped_turns: int
    """How many of a conversation's oldest turns were left out, so that the prompt fits."""
    prompt_is_cut: bool
    """Whether the prompt was too long even then, so that a part of its text was left out."""

    def take(self) -> str:
        """Returns the text that has become final since the last call. It never ends inside a character."""

    def cancel(self) -> None:
        """Stops the work on this answer, and frees its memory. It does nothing to an answer that has ended."""


class TextGenerator(Protocol):
    """Writes any number of answers side by side. Answers may begin and end between any two steps."""

    max_length: int
    """The most tokens in a prompt, which for a decoder includes its answer."""
    max_tokens: int
    """The longest answer, if a request names no limit."""
    has_encoder: bool
    """False for a decoder, whose answer continues its prompt. Only a decoder is asked for `raw` text."""
    weights_are_fixed: bool
    """zoo sets it while the network's weights cannot change. Only then may anything computed outlast a call."""
    inputs_are_private: bool
    """A server sets it, since its rows for `infer` come from any clients. No row may then reuse another's work."""

    def begin(self, example: Any, settings: GenerationSettings) -> Generation:
        """Adds the answer to one of the data set's examples. It raises UserError for what it cannot obey."""

    def step(self) -> None:
        """Does a short piece of work, which is usually one more token of each unfinished answer."""
