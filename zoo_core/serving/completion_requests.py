"""The bodies of OpenAI's two routes for text. Whatever would change the answer is either obeyed or refused."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from zoo_core.api.generation import GenerationSettings
from zoo_core.base.errors import suggest
from zoo_core.serving.limits import Refusal
from zoo_core.serving.messages import to_json

_MOST_STOPS, _LONGEST_STOP = 16, 1000
_NAME_A_USER = ("prompt_cache_key", "safety_identifier", "user")
_NO_EFFECT = frozenset(
    {
        "metadata",
        "parallel_tool_calls",
        "prediction",
        "prompt_cache_options",
        "prompt_cache_retention",
        "service_tier",
        "store",
        *_NAME_A_USER,
    }
)
"""The parameters that say nothing about the answer."""
_NEUTRAL: Mapping[str, tuple[Any, ...]] = {
    "audio": (),
    "frequency_penalty": (0,),
    "function_call": ("none", "auto"),
    "functions": ([],),
    "logit_bias": ({},),
    "logprobs": (False,),
    "modalities": (["text"],),
    "moderation": (),
    "presence_penalty": (0,),
    "reasoning_effort": ("none",),
    "response_format": ({"type": "text"},),
    "suffix": ("",),
    "tool_choice": ("none", "auto"),
    "tools": ([],),
    "top_logprobs": (0,),
    "verbosity": ("medium",),
    "web_search_options": (),
}
"""The parameters that zoo cannot obey, each with the values besides null that ask for nothing."""
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


class StreamOptions(BaseModel):
    model_config = ConfigDict(strict=True)

    include_usage: bool | None = Field(None, description="Whether a last chunk gives the usage.")


class TextParameters(BaseModel):
    """What both routes take. Whatever is left out stays as the run's options have it."""

    model_config = ConfigDict(extra="allow", strict=True)
    prompt_field: ClassVar[str]

    model: str | None = None
    max_tokens: int | None = Field(None, ge=1, description="The most tokens in an answer.")
    temperature: float | None = Field(None, ge=0, le=2, description="At 0 the likeliest token is taken.")
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, description="With 0 or -1, any token may be sampled.")
    repetition_penalty: float | None = Field(None, gt=0)
    seed: int | None = None
    stop: str | list[Any] | None = Field(None, description=f"Up to {_MOST_STOPS} texts, before which an answer ends.")
    n: int | None = Field(None, ge=1, le=128, description="The answers to each prompt.")
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    def prompts(self) -> list[Any]:
        """Returns the inputs for the model."""
        raise NotImplementedError

    def token_limit(self) -> int | None:
        return self.max_tokens

    def user_names(self) -> list[Any]:
        """Returns what a client that serves several users says of this one."""
        return [(self.model_extra or {}).get(name) for name in _NAME_A_USER]

    def settings(self) -> GenerationSettings:
        for name, value in (self.model_extra or {}).items():
            if value is not None and name not in _NO_EFFECT:
                self._check_neutral(name, value)
        return GenerationSettings(
            max_tokens=self.token_limit(),
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k and max(self.top_k, 0),
            repetition_penalty=self.repetition_penalty,
            seed=self.seed,
            stop=self._stop_texts(),
        )

    def _check_neutral(self, name: str, value: Any) -> None:
        if name not in _NEUTRAL:
            near = suggest(name[:100], type(self).model_fields)
            message = f"This route has no parameter '{name[:100]}'.{near or ' Leave it out.'}"
            raise Refusal(400, message, param=name[:100], code="unknown_parameter")
        neutral = _NEUTRAL[name]
        # In Python 0 equals False, but `"logprobs": 0` asks for those of the chosen tokens.
        if not any(value == each and isinstance(value, bool) == isinstance(each, bool) for each in neutral):
            remedy = f"Leave it out, or send {to_json(neutral[0]).decode()}." if neutral else "Leave it out."
            if name.endswith("_penalty"):
                remedy += " It has repetition_penalty."
            raise _unsupported(name, f"This server cannot obey `{name}`. {remedy}")

    def _stop_texts(self) -> tuple[str, ...] | None:
        texts = [self.stop] if isinstance(self.stop, str) else self.stop or []
        if len(texts) > _MOST_STOPS or not all(isinstance(text, str) and len(text) <= _LONGEST_STOP for text in texts):
            raise _invalid("stop", f"must be up to {_MOST_STOPS} texts, of at most {_LONGEST_STOP:,} characters each.")
        return tuple(text for text in texts if text) or None


class ChatRequest(TextParameters):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "NAME", "messages": [{"role": "user", "content": "Hello."}]}]}
    )
    prompt_field = "messages"

    messages: list[Any] = Field(
        min_length=1, description="Objects with a `role` and a `content`, which is a text or a list of text parts."
    )
    max_completion_tokens: int | None = Field(None, ge=1, description="The newer name of `max_tokens`.")

    def prompts(self) -> list[Any]:
        messages = [_message(message, f"messages[{number}]") for number, message in enumerate(self.messages)]
        if messages[-1]["role"] != "user":
            raise _invalid(
                f"messages[{len(messages) - 1}].role",
                "must be user, since the model answers the last message. To continue a text, use /v1/completions.",
            )
        return [{"messages": messages}]

    def token_limit(self) -> int | None:
        if self.max_tokens and self.max_completion_tokens not in (None, self.max_tokens):
            raise _invalid("max_tokens", "differs from `max_completion_tokens`. Give one of them.")
        return self.max_completion_tokens or self.max_tokens


class CompletionRequest(TextParameters):
    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "NAME", "prompt": "Once upon a time"}]})
    prompt_field = "prompt"

    prompt: str | list[Any] = Field(description="A text, or a list of texts.")
    echo: bool | None = Field(None, description="Whether each answer begins with its prompt.")
    best_of: int | None = Field(None, description="If it is given, it must be 1 or equal `n`.")

    def prompts(self) -> list[Any]:
        texts = [self.prompt] if isinstance(self.prompt, str) else self.prompt
        if not texts:
            raise _invalid("prompt", "is an empty list. Give a text.")
        if not all(isinstance(text, str) for text in texts):
            message = "Send texts. Token ids from another tokenizer would mean other words to this model."
            raise _unsupported("prompt", message)
        return texts

    def settings(self) -> GenerationSettings:
        if self.best_of not in (None, 1, self.n):
            raise _unsupported("best_of", "This server cannot obey `best_of`. Ask for `n` answers, and choose one.")
        return super().settings()


def _message(message: Any, where: str) -> dict[str, str]:
    if not isinstance(message, dict):
        raise _invalid(where, 'must be an object with a "role" and a "content".')
    role = message.get("role")
    if not isinstance(role, str) or role not in _ROLES:
        raise _invalid(f"{where}.role", f"must be one of {', '.join(_ROLES)}.")
    for name, value in message.items():
        if value and name not in ("role", "content"):  # a client sends an answer back with its empty fields
            param = f"{where}.{name[:100]}"
            raise _unsupported(param, f"This server cannot obey `{param}`. Leave it out.")
    return {"role": _ROLES[role], "content": _text_of(message.get("content"), f"{where}.content")}


def _text_of(content: Any, where: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise _invalid(where, "must be a text, or a list of text parts.")
    for number, part in enumerate(content):
        if not (isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)):
            place = f"{where}[{number}]"
            raise _unsupported(place, f'This model reads only text. {place} must be {{"type": "text", "text": "..."}}.')
    return "\n".join(part["text"] for part in content)


def _invalid(param: str, problem: str) -> Refusal:
    return Refusal(400, f"`{param}` {problem}", param=param, code="invalid_value")


def _unsupported(param: str, message: str) -> Refusal:
    return Refusal(400, message, param=param, code="unsupported_parameter")
