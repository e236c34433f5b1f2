"""The files in which sentence-transformers says how a model reads a text and what it makes of the last layer."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from zoo_core import UserError, Weights, text_files
from zoo_text.tokenizer.files import read_object

_MODULES, _READING, _MODEL = "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"
_USAGE = "sentence_usage.json"
_OLDER_MODES = {"cls": "pooling_mode_cls_token", "mean": "pooling_mode_mean_tokens"}
# Each of these hands further arguments to transformers, or replaces a part.
_OVERRIDES = (
    "model_args", "tokenizer_args", "config_args", "model_kwargs", "processor_kwargs", "config_kwargs",
    "processing_kwargs", "tokenizer_name_or_path", "query_length", "document_length", "query_expansion",
)  # fmt: skip


class SentenceModel:
    """What a model's sentence-transformers files say. Without them, it has no length, pooling or activation."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self._source, file = weights, weights.name, weights.spare_file
        self._reading, self._settings = read_object(file(_READING)), read_object(file(_MODEL))
        self.max_length = self._reading.get("max_seq_length")
        self.lowercase = bool(self._reading.get("do_lower_case"))
        listed = text_files.read_json(found) if (found := file(_MODULES)) else []
        try:
            self._modules = [(_class_of(module["type"]), str(module["path"])) for module in listed]
        except (AttributeError, KeyError, TypeError) as error:
            raise UserError(f"{found} is not a list of modules. Download or copy it again.") from error

    def check_whole(self) -> None:
        """Refuse a model that may have more of these files than can be had. transformers downloads none of them."""
        poolings = [f"{path}/config.json" for kind, path in self._modules if kind == "Pooling"]
        for name in (_MODULES, _MODEL, *([_READING, *poolings] if self._modules else ())):
            self._weights.file(name)

    def keep_usage(self, assets: Path) -> None:
        """Store what the model says of how to use it, which changes no answer of zoo's but goes into exports."""
        usage = read_object(self._weights.spare_file(_USAGE))  # as a run has it
        usage |= {name: self._settings[name] for name in ("prompts", "similarity_fn_name") if self._settings.get(name)}
        for path in (path for kind, path in self._modules if kind == "Pooling"):
            if read_object(self._weights.file(f"{path}/config.json")).get("include_prompt") is False:
                usage["include_prompt"] = False
        if usage:
            (assets / _USAGE).write_text(json.dumps(usage), encoding="utf-8")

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
        older = {name: mode for mode, name in _OLDER_MODES.items()}
        flags = [older.get(name, name) for name, on in config.items() if name.startswith("pooling_mode_") and on]
        stated = config.get("pooling_mode") or flags or "mean"
        mode = " and ".join(map(str, stated)) if isinstance(stated, list) else str(stated)
        if mode not in _OLDER_MODES:
            raise UserError(f"{self._source} pools by {mode}, and zoo by cls or mean. {remedy}")
        return mode, len(self._modules) == 3

    def has_sigmoid(self, config: Mapping[str, Any]) -> bool:
        """Whether a cross-encoder names that as the activation of its scores."""
        remedy = f"Train a new head on it with --init-from {self._source}."
        if self._modules:
            self._check_modules([], remedy=remedy)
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
                f"{self._source} has the modules {' + '.join(kinds)} ({_MODULES}). This recipe has {known}, with the "
                f"Transformer's files in the top folder. {remedy}"
            )
        if (self._settings.get("prompts") or {}).get(self._settings.get("default_prompt_name")):
            raise UserError(
                f"{self._source} puts a prompt before each text (default_prompt_name), which zoo does not. "
                f"Write the prompt into your texts, and set that field to null in a copy of {_MODEL}."
            )
        if overrides := [name for name in _OVERRIDES if self._reading.get(name)]:
            raise UserError(f"{self._source} sets {overrides[0]} in {_READING}, which zoo does not follow. {remedy}")


def module_folders(kinds: Sequence[str]) -> dict[str, str]:
    """Give each module's folder. transformers would load an encoder in the top folder as a classifier with a random
    head, so one that has a Dense module for its head stands in a folder of its own.
    """
    return {kind: f"{number}_{kind}" if number or "Dense" in kinds else "" for number, kind in enumerate(kinds)}


def module_files(kinds: Sequence[str]) -> list[str]:
    """List the files that `write_modules` writes."""
    names = {"Transformer": [_READING], "Pooling": ["config.json"], "Dense": ["config.json", "model.safetensors"]}
    inside = [
        posixpath.join(path, name) for kind, path in module_folders(kinds).items() for name in names.get(kind, ())
    ]
    return [_MODULES, _MODEL, *inside] if kinds else []


def write_modules(
    folder: Path,
    kinds: Sequence[str],
    pooling: str,
    *,
    assets: Path,
    width: int,
    max_length: int,
    dense: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    """Write the modules in the older layout, which every version reads. `dense` has that module's weight and bias."""
    paths, usage = module_folders(kinds), read_object(assets / _USAGE if (assets / _USAGE).is_file() else None)
    prompt = {"include_prompt": usage.pop("include_prompt")} if "include_prompt" in usage else {}
    files: dict[str, Any] = {
        _MODULES: [
            {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for number, (kind, path) in enumerate(paths.items())
        ],
        _MODEL: {"similarity_fn_name": "cosine"} | usage,
        posixpath.join(paths["Transformer"], _READING): {"max_seq_length": max_length, "do_lower_case": False},
        "1_Pooling/config.json": {"word_embedding_dimension": width}
        | {name: mode == pooling for mode, name in _OLDER_MODES.items()}
        | prompt,
    }
    (folder / "1_Pooling").mkdir()
    if dense:
        (folder / paths["Dense"]).mkdir()
        tensors = {"linear.weight": dense[0], "linear.bias": dense[1]}
        (folder / paths["Dense"] / "model.safetensors").write_bytes(safetensors.numpy.save(tensors))
        files[f"{paths['Dense']}/config.json"] = {
            "in_features": width,
            "out_features": len(dense[0]),
            "bias": True,
            "activation_function": "torch.nn.modules.linear.Identity",
        }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _class_of(path: str) -> str:
    """The library has moved its classes between versions. A class from elsewhere keeps its whole path."""
    return path.rpartition(".")[2] if path.startswith("sentence_transformers.") else path
