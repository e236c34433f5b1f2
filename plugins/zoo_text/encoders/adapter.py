"""The base of the adapters for encoders that were saved by transformers."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.numpy

from zoo_core import Model, Weights
from zoo_models import TextEncoder
from zoo_text.transformers_adapter import TransformersAdapter, read_config

Tensors = Mapping[str, np.ndarray]
Fields = Mapping[str, Any]
WORD_TABLE = "encoder.embeddings.words.weight"
_LAYER_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)")
_TENSORS = {
    "weight": "weight",
    "gamma": "weight",
    "embedding_table": "weight",
    "bias": "bias",
    "beta": "bias",
    "output_bias": "bias",
}
# What a field asks for when it is set.
_REFUSED = {
    "is_decoder": "attention to earlier tokens only",
    "is_encoder_decoder": "a decoder",
    "use_relative_position": "relative positions",
    "use_relative_positions": "relative positions",
}
_MAY_BE_OVERRULED = ("activation", "norm_eps", "pooled_relu")
_BUFFERS = re.compile(r"embeddings\.(position|token_type)_ids")
_SAMPLE_SIZES = {"layers": 2, "hidden": 8, "heads": 2, "ffn": 12, "vocab_size": 16, "max_positions": 16}


class EncoderAdapter(TransformersAdapter):
    """Imports and exports one `model_type` of transformers. A subclass fills in the tables, and seldom needs more.

    The model is registered under the name of the `model_type`. Where config.json lacks a field, the option's default
    holds. In the tables of names, N stands for the number of a layer.
    """

    model_kind: ClassVar[type[Model]] = TextEncoder
    class_name: ClassVar[str]
    """What the names of its classes begin with, such as `Roberta`."""
    prefix: ClassVar[str]
    """What stands before the encoder's weights in a model with a head, such as `roberta.`."""
    tokenizer_class: ClassVar[str] = "PreTrainedTokenizer"
    """The class of the tokenizer, where no file names one."""
    dropout_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that `model.dropout` stands for."""
    body: ClassVar[Mapping[str, str]]
    """Our name of each layer of the encoder, and theirs, less the prefix."""
    heads: ClassVar[Mapping[str, Mapping[str, str]]]
    """The same for each head, with any prefix, by what the name of its class ends with, such as `ForMaskedLM`."""
    tied: ClassVar[Mapping[str, str]] = {}
    """Their tensors that are copies of one of ours. A file may hold either."""
    ignored: ClassVar[str] = ""
    """A pattern for their tensors that zoo has no use for."""

    def write_config(self, model: Any, architecture: str, pad: int) -> dict[str, Any]:
        """The reverse of `read_options`. `architecture` is a key of `heads`, or `Model`; `pad` is the padding's id."""
        config = {"architectures": [self.class_name + architecture], "model_type": self.model_type, "pad_token_id": pad}
        return config | self._fields_of(model) | dict.fromkeys(self.dropout_fields, model.dropout) | dict(self.required)

    def ours(self, tensors: Tensors, config: Fields) -> dict[str, np.ndarray]:
        """Rename transformers' tensors to zoo's paths. An unknown name stays, so that the loader can report it."""
        named_head = self.heads.get(self._architecture(config), {})
        first = {self.bare_name(theirs): ours for ours, theirs in {**self.body, **named_head}.items()}
        others = {self.bare_name(theirs): ours for head in self.heads.values() for ours, theirs in head.items()}
        renamed, spare = {}, {}
        for name, tensor in tensors.items():
            bare = self.bare_name(name)
            if bare in self.tied:
                spare[self.tied[bare]] = tensor
            elif path := _renamed(bare, first):
                renamed[path] = tensor
            elif path := _renamed(bare, others):  # such as a pooler that its own head does not use
                spare[path] = tensor
            elif not (_BUFFERS.fullmatch(bare) or re.fullmatch(self.ignored, bare)):
                renamed[name] = tensor
        return spare | renamed

    def theirs(self, tensors: Tensors, config: Fields) -> dict[str, np.ndarray]:
        """Rename zoo's tensors to transformers' names, for the config.json that goes with them."""
        architecture = self._architecture(config)
        prefix = "" if architecture == "Model" else self.prefix
        table = {ours: prefix + theirs for ours, theirs in self.body.items()} | dict(self.heads.get(architecture, {}))
        return {_renamed(path, table) or path: tensor for path, tensor in tensors.items()}

    def bare_name(self, name: str) -> str:
        """Take the `prefix` off a tensor's name. Override this where it has several spellings."""
        return name.removeprefix(self.prefix)

    def options(self, weights: Weights, model: Model) -> Fields:
        return self._settings(weights, overruled=False) | {"model.name": self.model_type}

    def defaults(self, weights: Weights, model: Model) -> Fields:
        return self._settings(weights, overruled=True)

    def to_ours(self, weights: Weights, model: Model) -> Tensors:
        return self.ours(weights.tensors, read_config(weights.file))

    def to_theirs(self, tensors: Tensors, model: Model) -> Tensors:
        return self.theirs(tensors, self.write_config(model, "Model", 1))

    def write_sample(self, folder: Path) -> None:
        model = replace(self.model_kind(), **_SAMPLE_SIZES)
        tensors = {f"encoder.{path}": weight.asnumpy() for path, weight in model.build().parameters_and_names()}
        safetensors.numpy.save_file(dict(self.to_theirs(tensors, model)), folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(self.write_config(model, "Model", 1)), encoding="utf-8")

    def _settings(self, weights: Weights, *, overruled: bool) -> dict[str, Any]:
        config = checked_config(weights)
        self.check(config, weights.name)
        found = self.read_options(config).items()
        return {f"model.{name}": value for name, value in found if (name in _MAY_BE_OVERRULED) == overruled}

    def _architecture(self, config: Fields) -> str:
        return str((config.get("architectures") or ["Model"])[0]).removeprefix(self.class_name)


def checked_config(weights: Weights) -> dict[str, Any]:
    """Read config.json, and refuse what none of zoo's encoders can follow. Weights without the file have no fields."""
    return TransformersAdapter.plain_config(weights, "encoder", _REFUSED)


def adapter_for(kind: type[Model]) -> EncoderAdapter | None:
    """Find the adapter that exports a model: that of the nearest class that it derives from."""
    installed = [adapter for adapter in EncoderAdapter.installed() if adapter.model_type]
    return next((adapter for base in kind.__mro__ for adapter in installed if adapter.model_kind is base), None)


def _renamed(name: str, table: Mapping[str, str]) -> str | None:
    module, _, tensor = name.rpartition(".")
    found, layer = table.get(_LAYER_NUMBER.sub("N", module)), _LAYER_NUMBER.search(module)
    if found is None or tensor not in _TENSORS:
        return None
    return f"{found.replace('.N.', f'.{layer[0]}.') if layer else found}.{_TENSORS[tensor]}"
