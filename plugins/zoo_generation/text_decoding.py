"""The options with which a recipe for generation writes its answers, and what one request may change of them."""

from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le, MinLen

from zoo_core import GenerationSettings, Recipe
from zoo_models import Decoding


@dataclass(frozen=True, kw_only=True)
class TextDecoding(Decoding):
    """`Decoding` for a recipe that writes text with a pretrained model. Its defaults are those of transformers."""

    decoding: Literal["beam", "greedy", "sample", "top-k", "top-p"] = "greedy"
    beam_rules: Literal["gnmt", "transformers"] = "transformers"
    top_k: Annotated[int, Ge(0)] = 50
    top_p: Annotated[float, Gt(0), Le(1)] = 1.0
    min_tokens: Annotated[int, Ge(0)] = 0
    max_tokens: Annotated[int, Ge(1)] = 256
    stop: tuple[Annotated[str, MinLen(1)], ...] = ()
    """An answer ends before the first of these texts."""
    raw: bool = False
    """Continue a lone input as it stands, with no chat template. A decoder that never saw a conversation sets it."""
    cache_mb: Annotated[int, Ge(1)] = 1024
    """The most megabytes for the keys and values of all open answers. Further answers wait for room."""
    prefix_cache_mb: Annotated[int, Ge(0)] = 256
    """How much of `cache_mb` may keep what a decoder has read, for later prompts that start alike. 0 reuses nothing."""
    use_generation_config: bool = True
    """Whether to follow the generation_config.json of the start weights. Its start and end tokens always count."""


def decoding_of(recipe: Recipe) -> TextDecoding:
    """Returns a recipe's options of decoding, without its others."""
    names = [field.name for field in fields(TextDecoding)]
    return TextDecoding(**{name: getattr(recipe, name) for name in names if hasattr(recipe, name)})


def for_request(options: TextDecoding, settings: GenerationSettings) -> TextDecoding:
    """Returns the options with what a request asks for in their place."""
    names = "max_tokens", "top_k", "top_p", "repetition_penalty", "stop"
    changes: dict[str, Any] = {name: value for name in names if (value := getattr(settings, name)) is not None}
    narrows = bool(settings.top_k) or changes.get("top_p", 1) < 1
    samples = options.decoding not in ("greedy", "beam")
    if settings.temperature == 0 or settings.top_p == 0:
        changes |= {"decoding": "greedy", "top_p": 1.0}
    elif settings.temperature or narrows or samples:
        temperature = settings.temperature or options.temperature
        changes = options.sampling_limits() | changes | {"decoding": "sample", "temperature": temperature}
    return replace(options, **changes)
