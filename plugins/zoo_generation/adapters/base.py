"""The base of the adapters for decoders and encoder-decoders that were saved by transformers."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.numpy

from zoo_core import LazyTensors, Model, UserError, Weights, a_few
from zoo_generation.adapters.harmless import is_harmless
from zoo_models import GenerativeModel
from zoo_text import TransformersAdapter

Tensors = Mapping[str, np.ndarray]
Fields = Mapping[str, Any]
WORD_TABLE, OUTPUT_TABLE = "words.weight", "output.weight"
_LAYER_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")
_SAMPLE_SIZES: Fields = {"layers": 2, "hidden": 8, "heads": 2, "ffn": 12, "vocab_size": 16, "positions": 16}


class GenerativeAdapter(TransformersAdapter):
    """Imports and exports one `model_type` of transformers. A subclass fills in the tables, and seldom needs more.

    A field of config.json that no table names is refused, since it might change the model's answers.
    """

    model_kind: ClassVar[type[GenerativeModel]] = GenerativeModel
    model_name: ClassVar[str]
    """The name under which `model_kind` is registered."""
    architectures: ClassVar[tuple[str, ...]]
    """The classes of transformers whose weights it reads. An export names the first."""
    required: ClassVar[Fields] = {
        "is_encoder_decoder": False,
        "add_cross_attention": False,
        "tie_encoder_decoder": False,
        "pruned_heads": {},
    }
    fixed: ClassVar[Fields] = {}
    """Options that config.json has no field for, with the value that they have in this `model_type`."""
    usual: ClassVar[Fields] = {}
    """The value that transformers gives each field that is absent, and any further field that `read_options` reads."""
    harmless: ClassVar[tuple[str, ...]] = ()
    """Fields of this `model_type` that do not change what the network computes."""
    activations: ClassVar[Mapping[str, str]] = {**TransformersAdapter.activations, "silu": "silu", "swish": "silu"}
    names: ClassVar[Mapping[str, str]]
    """Our name of each layer or tensor, and theirs. N stands for the number of a block. Where several of our layers
    have the same name, theirs is these joined along the outputs."""
    prefix: ClassVar[str] = ""
    """What their names begin with, except in a model that was saved without its head, such as `model.`."""
    transposed: ClassVar[str] = ""
    """A pattern for their matrices that are stored as (inputs, outputs)."""
    copies: ClassVar[tuple[str, ...]] = ()
    """Other names under which a file may hold the word table."""
    ignored: ClassVar[str] = ""
    """A pattern for their tensors that zoo has no use for, less the prefix."""

    ignore: tuple[str, ...] = ()
    """Fields of config.json that zoo does not know, and that you know to leave the model's answers as they are."""

    def check(self, config: Fields, source: str) -> None:
        super().check(config, source)
        named = config.get("architectures") or self.architectures
        if not set(named) & set(self.architectures):
            raise UserError(
                f"{source} has the architecture {named[0]}, which zoo does not have. Give a {self.architectures[0]}."
            )
        known = {*self.fields.values(), *self.usual, *self.required, *self.harmless, *self.ignore}
        unknown = [name for name, value in config.items() if value is not None and name not in known]
        if unknown := [name for name in unknown if not is_harmless(name)]:
            raise UserError(
                f"The config.json of {source} sets {a_few(unknown)}, which zoo's {self.model_type} does not know and "
                "which might change its answers. If you know that it does not, add "
                f"--set adapter.name={self.model_type} --set adapter.ignore={','.join([*self.ignore, *unknown])}"
            )

    def read_options(self, config: Fields) -> dict[str, Any]:
        """Return the model's options, by their plain names, from a config.json that has the `usual` values too."""
        found = {name: config[field] for name, field in self.fields.items() if config.get(field) is not None}
        if "activation" in found:
            found["activation"] = self.activations[found["activation"]]
        return found | dict(self.fixed)

    def config_of(self, model: Any) -> dict[str, Any]:
        """Return config.json for a model, less the ids of its special tokens. It is the reverse of `read_options`."""
        config = {"architectures": [self.architectures[0]], "model_type": self.model_type}
        for name, field in self.fields.items():
            value = getattr(model, name)
            if name == "activation":
                value = next(theirs for theirs, ours in self.activations.items() if ours == value)
            config[field] = model.dropout if value is None and name.endswith("dropout") else value
        return config

    def exports(self, model: Any) -> bool:
        """Tell whether this `model_type` can express the model's options."""
        return all(getattr(model, name) == value for name, value in self.fixed.items())

    def _names_for(self, model: Any) -> Mapping[str, str]:
        """Return `names`. Override this where they depend on the options."""
        return self.names

    def their_name(self, path: str, model: Model) -> str:
        """Return transformers' name of one of the network's layers or tensors, such as `decoder.layers.0.expand`."""
        names, general = self._names_for(model), _LAYER_NUMBER.sub("N", path)
        layer, _, tensor = general.rpartition(".")
        if general not in names and layer not in names:
            raise UserError(f"The {self.model_type} of transformers has no place for the tensor {path}.")
        name = names[general] if general in names else f"{names[layer]}.{tensor}"
        number = _LAYER_NUMBER.search(path)
        return name.replace(".N.", f".{number[0]}.") if number else name

    def tensor_to_ours(self, path: str, tensor: np.ndarray) -> np.ndarray:
        """Change their tensor into ours of this path, where they differ in more than the tables say."""
        return tensor

    def tensor_to_theirs(self, path: str, tensor: np.ndarray) -> np.ndarray:
        """Undo `tensor_to_ours`."""
        return tensor

    def options(self, weights: Weights, model: Model) -> Fields:
        found = self._options_of(weights).items()
        dictated = {f"model.{name}": value for name, value in found if name not in self.model_kind.training_options}
        return dictated | {"model.name": self.model_name}

    def defaults(self, weights: Weights, model: Model) -> Fields:
        found = {
            name: value for name, value in self._options_of(weights).items() if name in self.model_kind.training_options
        }
        # A rate that equals `dropout` is left to follow it, so that one option changes them all.
        same = [name for name in found if name.endswith("_dropout") and found[name] == found.get("dropout", 0)]
        return {f"model.{name}": value for name, value in found.items() if name not in same}

    def to_ours(self, weights: Weights, model: Any) -> Tensors:
        """Return the tensors by their paths in the network. Each is read from its file when it is asked for."""
        stored, shapes = weights.lazy_tensors(), model.shapes()
        left = {name.removeprefix(self.prefix): name for name in stored}
        readers: dict[str, Callable[[], np.ndarray]] = {}
        for name, paths in self._by_their_name(shapes, model).items():
            spellings = [name]
            if paths == [WORD_TABLE]:
                spellings += [*self.copies, *([self.their_name(OUTPUT_TABLE, model)] if model.tied_head else [])]
            found = [left.pop(bare) for each in spellings if (bare := each.removeprefix(self.prefix)) in left]
            if not found:
                continue
            _check_same(stored, found, weights.name)
            starts = np.cumsum([0] + [shapes[path][0] for path in paths[:-1]]).tolist()
            for path, start, end in zip(paths, starts, [*starts[1:], None], strict=True):
                readers[path] = partial(self._read, stored, found[0], path, slice(start, end))
        unknown = [name for bare, name in left.items() if not re.fullmatch(self.ignored, bare)]
        return LazyTensors({name: partial(stored.__getitem__, name) for name in unknown} | readers)

    def to_theirs(self, tensors: Tensors, model: Any) -> Tensors:
        """Return the tensors under transformers' names. Each is converted when it is asked for."""
        in_order = dict.fromkeys([*(path for path in model.shapes() if path in tensors), *tensors])
        groups = self._by_their_name(in_order, model).items()
        return LazyTensors({name: partial(self._joined, tensors, name, paths) for name, paths in groups})

    def write_sample(self, folder: Path) -> None:
        model = replace(self.model_kind(), **_SAMPLE_SIZES, **self.fixed)
        tensors = {path: weight.asnumpy() for path, weight in model.build().parameters_and_names()}
        safetensors.numpy.save_file(dict(self.to_theirs(tensors, model)), folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(self.config_of(model)), encoding="utf-8")

    def _options_of(self, weights: Weights) -> dict[str, Any]:
        config = self.plain_config(weights, "model")
        if not config:
            raise UserError(f"{weights.name} has no config.json, which gives the model's sizes. Put it beside them.")
        self.check(config, weights.name)
        try:
            return self.read_options({**self.usual, **config})
        except (TypeError, ValueError, ArithmeticError) as error:
            raise UserError(f"zoo cannot follow the config.json of {weights.name}: {error}") from error

    def _by_their_name(self, paths: Mapping[str, Any], model: Model) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for path in paths:
            groups[self.their_name(path, model)].append(path)
        return groups

    def is_transposed(self, name: str) -> bool:
        """Tell whether their tensor of this name is stored as (inputs, outputs)."""
        return bool(re.fullmatch(self.transposed, name.removeprefix(self.prefix)))

    def _read(self, stored: Tensors, name: str, path: str, rows: slice) -> np.ndarray:
        tensor = stored[name]
        return self.tensor_to_ours(path, (tensor.T if self.is_transposed(name) else tensor)[rows])

    def _joined(self, tensors: Tensors, name: str, paths: list[str]) -> np.ndarray:
        parts = [self.tensor_to_theirs(path, tensors[path]) for path in paths]
        joined = np.concatenate(parts) if len(parts) > 1 else parts[0]
        return np.ascontiguousarray(joined.T if self.is_transposed(name) else joined)


def _check_same(stored: Tensors, names: list[str], source: str) -> None:
    """Versions of transformers disagree on which of two tied tensors counts."""
    for name in names[1:]:
        if not np.array_equal(stored[names[0]], stored[name], equal_nan=True):
            raise UserError(
                f"In {source}, {name} differs from {names[0]}, though the model has one table for both. If the first "
                "is an output table of its own, set tie_word_embeddings to false in config.json."
            )


def adapter_for(model: Model) -> GenerativeAdapter:
    """Find the adapter that exports a model with these options."""
    for kind in type(model).__mro__:
        suited = [adapter for adapter in GenerativeAdapter.installed() if adapter.model_kind is kind]
        if found := next((adapter for adapter in suited if adapter.exports(model)), None):
            return found
        if suited:
            raise UserError(
                f"None of the architectures {', '.join(adapter.model_type for adapter in suited)} of transformers has "
                "this model's combination of options. Export it as onnx."
            )
    raise UserError(f"No installed adapter gives {type(model).__name__} the names of transformers. Export it as onnx.")
