"""What a task supplies so that zoo can stream its text and serve it by OpenAI's routes."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol


@dataclass(frozen=True, kw_only=True)
class GenerationSettings:
    """What one request asks for. Whatever is None stays as the run's options have it."""

    max_tokens: int | None = None
    temperature: float | None = None
    """At 0 the likeliest token is taken. Above 0, tokens are sampled."""
    top_p: float | None = None
    top_k: int | None = None
    repetition_penalty: float | None = None
    seed: int | None = None
    stop: tuple[str, ...] | None = None
    """The answer ends before the first of these texts."""
    raw: bool = False
    """Whether the input's text goes to the network as it stands, with no chat template and no prefix."""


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

    def begin(self, example: Any, settings: GenerationSettings) -> Generation:
        """Adds the answer to one of the data set's examples. It raises UserError for what it cannot obey."""

    def step(self) -> None:
        """Does a short piece of work, which is usually one more token of each unfinished answer."""
