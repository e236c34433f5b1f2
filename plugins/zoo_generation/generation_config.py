"""Follows or refuses each field of a model's generation_config.json, and writes that file for an export.

What a user may want to change becomes an option of the recipe. The ids of tokens are kept in the run's assets.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from annotated_types import Ge, Gt, Le, MinLen

from zoo_core import Setup, UserError, Weights, say, text_files
from zoo_generation.text_decoding import TextDecoding, decoding_of
from zoo_generation.tokenizer.tokenizer import GenerativeTokenizer
from zoo_models import EncoderDecoderModel, Markers
from zoo_text import tokenizer_files

FILE = "generation_config.json"
_STORED = "generation_tokens.json"
_REMEDY = "Add --set recipe.use_generation_config=false to decode by zoo's options alone."
_Count = Annotated[int, Ge(0)]


class _Tokens(pydantic.BaseModel):
    """The fields that name tokens."""

    decoder_start_token_id: _Count | None = None
    bos_token_id: int | None = None
    pad_token_id: int | None = None
    eos_token_id: _Count | list[_Count] = []
    forced_bos_token_id: _Count | None = None
    forced_eos_token_id: _Count | None = None
    suppress_tokens: list[_Count] = []
    begin_suppress_tokens: list[_Count] = []
    bad_words_ids: list[tuple[_Count]] = []


class _Choices(pydantic.BaseModel, allow_inf_nan=False):
    """The fields that say how tokens are chosen, with the values that transformers takes in their absence."""

    do_sample: bool = False
    temperature: Annotated[float, Ge(0)] = 1.0
    top_k: _Count = 50
    top_p: Annotated[float, Gt(0), Le(1)] = 1.0
    num_beams: Annotated[int, Ge(1)] = 1
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    renormalize_logits: bool = False
    repetition_penalty: Annotated[float, Gt(0)] = 1.0
    no_repeat_ngram_size: _Count = 0
    stop_strings: Annotated[str, MinLen(1)] | list[Annotated[str, MinLen(1)]] = []
    min_length: _Count = 0
    max_length: Annotated[int, Ge(2)] = 20
    min_new_tokens: _Count | None = None
    max_new_tokens: Annotated[int, Ge(1)] | None = None


_ALWAYS = ("decoder_start_token_id", "bos_token_id", "pad_token_id", "eos_token_id")
_OPTION_OF = {
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "num_beams": "beam",
    "length_penalty": "length_penalty",
    "early_stopping": "early_stopping",
    "renormalize_logits": "renormalize",
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram_size": "no_repeat_ngram",
}
_OF_ITS_TASK = ("min_tokens", "repetition_penalty", "no_repeat_ngram")
"""These suit the answers that a model was trained on, and would keep it from giving those of new data."""
_OFF: dict[str, Any] = {
    "min_p": 0,
    "typical_p": 1,
    "top_h": None,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "exponential_decay_length_penalty": None,
    "sequence_bias": [],
    "token_healing": False,
    "guidance_scale": 1,
    "watermarking_config": None,
    "num_return_sequences": 1,
    "max_time": None,
    "penalty_alpha": 0,
    "dola_layers": None,
    "num_beam_groups": 1,
    "diversity_penalty": 0,
    "constraints": [],
    "force_words_ids": [],
    "forced_decoder_ids": [],
    "assistant_ensemble_weight": None,
}
"""What zoo cannot do, each with the value that turns it off."""
_WITHOUT_EFFECT = (
    "_",
    "transformers_version",
    "use_cache",
    "cache_",
    "max_cache_len",
    "output_",
    "return_",
    "remove_invalid_values",
    "compile_config",
    "disable_compile",
    "continuous_batching_config",
    "prefill_chunk_size",
    "low_memory",
    "use_mtp",
    "speculation_type",
    "is_assistant",
    "assistant_",
    "num_assistant_tokens",
    "target_lookbehind",
    "prompt_lookup_num_tokens",
    "max_matching_ngram_size",
)
"""How the names begin of fields that change only the speed of transformers, or what it returns beside the answer."""


def follow(setup: Setup) -> None:
    """Proposes the options of decoding that the start weights come with, and stores their tokens. Call it in `prepare`,
    once `model.*` is settled.
    """
    start = setup.start
    if start is None:
        return
    current = decoding_of(setup.config.recipe)
    if start.options:
        tokens = _stored_tokens(start.file(_STORED))
        names = asdict(current).keys() - {"raw"}  # the recipe decides that by the data
        options = {name: start.options[f"recipe.{name}"] for name in names if f"recipe.{name}" in start.options}
        origin = start.name
    else:
        origin, fields = _fields_of(start)
        if not current.use_generation_config:
            fields = {name: fields[name] for name in _ALWAYS if name in fields}
        tokens, choices = _checked(fields, origin, setup.config.value("model.vocab_size"))
        options = _options(choices, origin, setup)
    (setup.assets / _STORED).write_text(json.dumps(tokens.model_dump(exclude_defaults=True)), encoding="utf-8")
    _propose(setup, options, origin)


def _fields_of(weights: Weights) -> tuple[str, dict[str, Any]]:
    """Returns where the fields stand, and those that are set. Older models have them in config.json."""
    config = _read(weights.file("config.json"))
    if file := weights.file(FILE):
        return f"the {FILE} of {weights.name}", {name: config[name] for name in _ALWAYS if name in config} | _read(file)
    known = {*_Tokens.model_fields, *_Choices.model_fields, *_OFF}
    fields = {name: value for name, value in config.items() if name in known}
    if config.get("force_bos_token_to_be_generated") and "bos_token_id" in config:
        fields.setdefault("forced_bos_token_id", config["bos_token_id"])
    return f"the config.json of {weights.name}", fields


def _read(file: Path | None) -> dict[str, Any]:
    return {name: value for name, value in tokenizer_files.read_object(file).items() if value is not None}


def _checked(fields: Mapping[str, Any], origin: str, words: int) -> tuple[_Tokens, _Choices]:
    for name, value in fields.items():
        if name in _Tokens.model_fields or name in _Choices.model_fields:
            continue
        if value != _OFF[name] if name in _OFF else not name.startswith(_WITHOUT_EFFECT):
            raise _refusal(name, fields, origin, "it has no such way of decoding")
    try:
        tokens, choices = _Tokens.model_validate(fields), _Choices.model_validate(fields)
    except pydantic.ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        reason = "only single tokens can be banned" if name == "bad_words_ids" else error.errors()[0]["msg"].lower()
        raise _refusal(name, fields, origin, reason) from None
    unused = {"bos_token_id", "pad_token_id", "eos_token_id"}  # the tokenizer checks and holds the end tokens
    for name, ids in tokens.model_dump(exclude_defaults=True, exclude=unused).items():
        if np.max(ids) >= words:
            raise _refusal(name, fields, origin, f"the model has only {words:,} tokens")
    return tokens, choices


def _refusal(name: str, fields: Mapping[str, Any], origin: str, reason: str) -> UserError:
    remedy = "Mend that field in a copy of the model's folder." if name in _ALWAYS else _REMEDY
    return UserError(f"zoo cannot follow {name}={json.dumps(fields[name])[:80]} in {origin}: {reason}. {remedy}")


def _options(choices: _Choices, origin: str, setup: Setup) -> dict[str, Any]:
    """Returns the recipe's options for the fields that differ from what transformers does without them."""
    given = choices.model_dump(exclude_defaults=True)
    options = {option: given[name] for name, option in _OPTION_OF.items() if name in given}
    if not choices.temperature:  # some models say in this way that they do not sample
        del options["temperature"]
    if stop := choices.stop_strings:
        options["stop"] = (stop,) if isinstance(stop, str) else tuple(stop)
    has_encoder = isinstance(setup.config.model, EncoderDecoderModel)
    # Both lengths count what the decoder is given: a start token, or a whole prompt.
    if choices.min_new_tokens is not None:
        options["min_tokens"] = choices.min_new_tokens
    elif choices.min_length > 1 and has_encoder:
        options["min_tokens"] = choices.min_length - 1
    elif choices.min_length > 1:
        raise _refusal("min_length", given, origin, "it counts the prompt too")
    if choices.max_new_tokens is not None:
        options["max_tokens"] = choices.max_new_tokens
    elif "max_length" in given:
        options["max_tokens"] = choices.max_length - 1
        if not has_encoder and setup.importing and not setup.given("recipe.max_tokens"):
            say(f"max_length={choices.max_length} in {origin} counts the prompt too. Here it bounds the answer alone.")
    if (choices.do_sample or choices.num_beams > 1) and not setup.given("recipe.decoding"):
        what, mode = ("sampling", "sample") if choices.do_sample else (f"a beam of {choices.num_beams}", "beam")
        say(
            f"{origin[0].upper()}{origin[1:]} asks for {what}, but zoo's answers are greedy by default. "
            f"--set recipe.decoding={mode} decodes with its settings."
        )
    return options


def _propose(setup: Setup, options: Mapping[str, Any], origin: str) -> None:
    current = asdict(decoding_of(setup.config.recipe))
    left_out = [] if setup.importing else [name for name in _OF_ITS_TASK if name in options]
    differing = [name for name in left_out if options[name] != current[name] and not setup.given(f"recipe.{name}")]
    if differing:
        flags = " ".join(f"--set recipe.{name}={options[name]}" for name in differing)
        say(f"Training leaves out what {origin} sets for the answers of its earlier task. To keep it, add {flags}.")
    setup.prefer({f"recipe.{name}": value for name, value in options.items() if name not in left_out}, origin)


def _stored_tokens(file: Path | None) -> _Tokens:
    return _Tokens.model_validate(text_files.read_json(file) if file and file.is_file() else {})


def _tokens(setup: Setup) -> _Tokens:
    tokens = _stored_tokens(setup.assets / _STORED)
    if decoding_of(setup.config.recipe).use_generation_config:
        return tokens
    return _Tokens.model_validate(tokens.model_dump(include=set(_ALWAYS)))


def markers(setup: Setup, tokenizer: GenerativeTokenizer) -> Markers:
    """Returns the tokens that begin, end and are kept out of a run's answers."""
    tokens, words = _tokens(setup), setup.config.value("model.vocab_size")
    starts = tokens.decoder_start_token_id, tokens.bos_token_id, tokenizer.end
    ends = {token for token in tokenizer.ends if token < words}  # it has those of `eos_token_id`
    bad_words = [token for (token,) in tokens.bad_words_ids if token not in ends]  # transformers spares them too
    return Markers(
        start=next(token for token in starts if token is not None and 0 <= token < words),
        end=tokenizer.end,
        other_ends=sorted(ends - {tokenizer.end}),
        banned=sorted({*tokens.suppress_tokens, *bad_words}),
        banned_first=tokens.begin_suppress_tokens,
        forced_first=tokens.forced_bos_token_id,
        forced_last=tokens.forced_eos_token_id,
    )


def written(setup: Setup) -> dict[str, Any]:
    """Returns the generation_config.json with which transformers decodes as this run does."""
    options, tokenizer = decoding_of(setup.config.recipe), GenerativeTokenizer.load(setup.assets)
    found, fields = markers(setup, tokenizer), _tokens(setup).model_dump(mode="json", exclude_defaults=True)
    fields.setdefault("pad_token_id", found.end if tokenizer.pad is None else tokenizer.pad)
    fields["eos_token_id"] = [found.end, *found.other_ends] if found.other_ends else found.end
    if isinstance(setup.config.model, EncoderDecoderModel):
        fields["decoder_start_token_id"] = found.start
    choices = _Choices(
        repetition_penalty=options.repetition_penalty,
        no_repeat_ngram_size=options.no_repeat_ngram,
        stop_strings=list(options.stop),
        min_new_tokens=options.min_tokens or None,
        max_new_tokens=options.max_tokens,
        **_mode(options),
    )
    return fields | choices.model_dump(exclude_defaults=True)


def _mode(options: TextDecoding) -> dict[str, Any]:
    """Returns the fields of the run's way of choosing tokens. transformers objects to those of another."""
    if options.decoding == "greedy" or (options.decoding == "beam" and options.beam == 1):
        return {}
    if options.decoding == "beam":
        names = "num_beams", "length_penalty", "early_stopping", "renormalize_logits"
        return {name: getattr(options, _OPTION_OF[name]) for name in names}
    return {"do_sample": True, "temperature": options.temperature} | options.sampling_limits()
