"""The files in which sentence-transformers says how a model reads a text and what it makes of the last layer."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo_core import UserError, Weights, text_files
from zoo_text.tokenizer.files import read_object

MODULES, READING, MODEL = "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"
USAGE = "sentence_usage.json"
OLDER_MODES = {"cls": "pooling_mode_cls_token", "mean": "pooling_mode_mean_tokens"}
_ROLES = ("query",), ("document", "passage", "corpus")
_E5 = re.compile(r"(^|/)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?(@[^/]*)?/?$")
# Each of these hands further arguments to transformers, or replaces a part.
_OVERRIDES = (
    "model_args",
    "tokenizer_args",
    "config_args",
    "model_kwargs",
    "processor_kwargs",
    "config_kwargs",
    "processing_kwargs",
    "tokenizer_name_or_path",
    "query_length",
    "document_length",
    "query_expansion",
)


class SentenceModel:
    """What a model's sentence-transformers files say. Without them, it has no length, pooling or activation."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self._source, file = weights, weights.name, weights.spare_file
        self._reading, self._settings = read_object(file(READING)), read_object(file(MODEL))
        self.max_length = self._reading.get("max_seq_length")
        self.lowercase = bool(self._reading.get("do_lower_case"))
        self.default_prompt = (self._settings.get("prompts") or {}).get(self._settings.get("default_prompt_name"), "")
        listed = text_files.read_json(found) if (found := file(MODULES)) else []
        try:
            self._modules = [(_class_of(module["type"]), str(module["path"])) for module in listed]
        except (AttributeError, KeyError, TypeError) as error:
            raise UserError(f"{found} is not a list of modules. Download or copy it again.") from error

    def check_whole(self) -> None:
        """Refuse a model that may have more of these files than can be had. transformers downloads none of them."""
        poolings = [f"{path}/config.json" for kind, path in self._modules if kind == "Pooling"]
        for name in (MODULES, MODEL, *([READING, *poolings] if self._modules else ())):
            self._weights.file(name)

    def keep_usage(self, assets: Path) -> None:
        """Store what the model says of how to use it, which changes no answer of zoo's but goes into exports."""
        usage = read_object(self._weights.spare_file(USAGE))  # as a run has it
        usage |= {name: self._settings[name] for name in ("prompts", "similarity_fn_name") if self._settings.get(name)}
        if not self.pools_prompt():
            usage["include_prompt"] = False
        if usage:
            (assets / USAGE).write_text(json.dumps(usage), encoding="utf-8")

    def pools_prompt(self) -> bool:
        """Whether the tokens of a prompt count in the mean."""
        names = [USAGE, *(f"{path}/config.json" for kind, path in self._modules if kind == "Pooling")]
        return all(read_object(self._weights.spare_file(name)).get("include_prompt") is not False for name in names)

    def prompts(self) -> tuple[str, str]:
        """Give what goes before a query and before a document. E5's files do not say, so it is known by its name."""
        prompts = self._settings.get("prompts") or {}
        if not any(prompts.values()) and _E5.search(self._source):
            return "query: ", "passage: "
        query, document = (next((prompts[name] for name in names if prompts.get(name)), None) for names in _ROLES)
        is_for_queries = self._settings.get("default_prompt_name") == "query"
        return query or self.default_prompt, document or ("" if is_for_queries else self.default_prompt)

    def check_no_prompt(self, remedy: str) -> None:
        """Refuse a model with a default prompt, for a recipe that would ignore it."""
        if self.default_prompt:
            raise UserError(
                f"{self._source} puts a prompt before each text (default_prompt_name), which this recipe does not. "
                f"{remedy}"
            )

    def pooling(self) -> tuple[str, bool] | None:
        """Give the pooling, `cls` or `mean`, and whether the vector is then normalised."""
        if not self._modules:
            return None
        remedy = "To pool its last layer in another way than the model does, add --set recipe.pooling=mean or cls."
        self._check_modules(["Pooling"], ["Pooling", "Normalize"], remedy=remedy)
        if self._settings.get("truncate_dim"):
            raise UserError(f"{self._source} shortens its vectors (truncate_dim), which zoo does not. {remedy}")
        name = f"{self._modules[1][1]}/config.json"
        if not (config := read_object(self._weights.file(name))):
            raise UserError(f"{self._source} lacks {name}, which says how it pools. Download or copy it too.")
        older = {name: mode for mode, name in OLDER_MODES.items()}
        flags = [older.get(name, name) for name, on in config.items() if name.startswith("pooling_mode_") and on]
        stated = config.get("pooling_mode") or flags or "mean"
        mode = " and ".join(map(str, stated)) if isinstance(stated, list) else str(stated)
        if mode not in OLDER_MODES:
            raise UserError(f"{self._source} pools by {mode}, and zoo by cls or mean. {remedy}")
        return mode, len(self._modules) == 3

    def has_sigmoid(self, config: Mapping[str, Any]) -> bool:
        """Whether a cross-encoder names that as the activation of its scores."""
        remedy = f"Train a new head on it with --init-from {self._source}."
        if self._modules:
            self._check_modules([], remedy=remedy)
            self.check_no_prompt(f"Write the prompt into your texts, and set that field to null in a copy of {MODEL}.")
        named = (
            self._settings.get("activation_fn")
            or (config.get("sentence_transformers") or {}).get("activation_fn")
            or config.get("sbert_ce_default_activation_function")
        )
        activation = str(named or "Identity").rpartition(".")[2]
        if activation not in ("Identity", "Sigmoid"):
            raise UserError(f"{self._source} puts its scores through {named}, and zoo has only a sigmoid. {remedy}")
        return activation == "Sigmoid"

    def _check_modules(self, *allowed: list[str], remedy: str) -> None:
        kinds = [kind for kind, _ in self._modules]
        if self._modules[0] != ("Transformer", "") or kinds[1:] not in allowed:
            known = " or ".join(" + ".join(["Transformer", *each]) for each in allowed)
            raise UserError(
                f"{self._source} has the modules {' + '.join(kinds)} ({MODULES}). This recipe has {known}, with the "
                f"Transformer's files in the top folder. {remedy}"
            )
        if overrides := [name for name in _OVERRIDES if self._reading.get(name)]:
            raise UserError(f"{self._source} sets {overrides[0]} in {READING}, which zoo does not follow. {remedy}")


def _class_of(path: str) -> str:
    """The library has moved its classes between versions. A class from elsewhere keeps its whole path."""
    return path.rpartition(".")[2] if path.startswith("sentence_transformers.") else path
