"""The base of the adapters for image models that transformers saved."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from safetensors.numpy import save_file

from zoo_core import Model, UserError, Weights
from zoo_models import ImageClassifier
from zoo_text import TransformersAdapter, tokenizer_files
from zoo_vision.adapters.processors import PROCESSOR, options_of
from zoo_vision.adapters.pytorch import IMAGENET, renamed, renamed_back, task_in, thresholds_in

Fields = Mapping[str, Any]
Tensors = Mapping[str, np.ndarray]
_WITH_HEAD = "ForImageClassification"


class TransformersImageAdapter(TransformersAdapter):
    """Imports and exports one `model_type` of transformers' image models, with its preprocessing and its labels.

    The model is registered under the name of the `model_type`. Where config.json lacks a field, the option's default
    holds.
    """

    model_kind: ClassVar[type[Model]] = ImageClassifier
    required: ClassVar[Fields] = {"num_channels": 3}
    class_name: ClassVar[str]
    """What the names of its classes begin with, such as `ViT`."""
    head: ClassVar[str] = "classifier"
    """Their name of the last layer. All others stand under the `model_type` in a model that has it."""
    processor: ClassVar[str]
    """The kind of image processor, such as `ViT`, where preprocessor_config.json names none."""
    ignored: ClassVar[str] = ""
    """A pattern for their tensors that zoo has no use for."""
    sample_sizes: ClassVar[Fields]
    """The options of a tiny model, for `write_sample`."""

    @property
    def model_name(self) -> str:
        """The registered model that `image-classifier` takes for these weights."""
        return self.model_type

    def layers(self, model: Any) -> Mapping[str, str]:
        """Map their path of each layer of the backbone to the network's. The path of a batch norm ends in `.norm`."""
        raise NotImplementedError

    def write_config(self, model: Any, size: int, *, has_head: bool) -> dict[str, Any]:
        """The reverse of `read_options`, for images of this size."""
        architecture = self.class_name + (_WITH_HEAD if has_head else "Model")
        return (
            {"architectures": [architecture], "model_type": self.model_type}
            | self._fields_of(model)
            | dict(self.required)
        )

    def ours(self, tensors: Tensors, model: Any) -> dict[str, np.ndarray]:
        """Rename their tensors to zoo's paths. An unknown name stays, so that the loader can report it."""
        bare = {name.removeprefix(f"{self.model_type}."): tensor for name, tensor in tensors.items()}
        kept = {name: tensor for name, tensor in bare.items() if not re.fullmatch(self.ignored, name)}
        return renamed(kept, {**self.layers(model), self.head: "classifier"})

    def theirs(self, tensors: Tensors, model: Any, size: int) -> dict[str, np.ndarray]:
        """The reverse of `ours`, for the config.json that `write_config` gives."""
        found = renamed_back(tensors, {**self.layers(model), self.head: "classifier"})
        prefix = f"{self.model_type}." if "classifier.weight" in tensors else ""
        return {("" if name.startswith(self.head) else prefix) + name: tensor for name, tensor in found.items()}

    def config(self, weights: Weights) -> dict[str, Any]:
        """The fields of config.json, unless the model cannot follow them."""
        config = self.plain_config(weights, "image model")
        self.check(config, weights.name)
        return config

    def options(self, weights: Weights, model: Model) -> Fields:
        return {f"model.{name}": value for name, value in self.read_options(self.config(weights)).items()}

    def defaults(self, weights: Weights, model: Model) -> Fields:
        if (file := weights.file(PROCESSOR)) is None:
            return IMAGENET
        try:
            return IMAGENET | options_of(tokenizer_files.read_object(file), self.processor)
        except (ValueError, TypeError) as error:
            raise UserError(
                f"The {PROCESSOR} of {weights.name} asks for what zoo does not have: {error}. Give a copy of the model "
                "without that file, and set data.size, data.crop, data.mean and data.std."
            ) from error

    def states_preprocessing(self, weights: Weights) -> bool:
        """Whether `defaults` come from a file of the weights."""
        return weights.file(PROCESSOR) is not None

    def to_ours(self, weights: Weights, model: Model) -> Tensors:
        return self.ours(weights.tensors, model) | thresholds_in(self.config(weights))

    def has_head(self, config: Fields) -> bool:
        """Whether config.json is that of a classifier."""
        return str((config.get("architectures") or [""])[0]).endswith(_WITH_HEAD)

    def labels(self, weights: Weights) -> list[str] | None:
        """The names of the outputs, if config.json gives them. ImageNet has two classes called `crane`."""
        by_number = self.config(weights).get("id2label") or {}
        names = [str(by_number.get(str(number), "LABEL_0")) for number in range(len(by_number))]
        if any(re.fullmatch(r"LABEL_\d+", name) for name in names):
            return None
        return [name if names.index(name) == at else f"{name} ({at})" for at, name in enumerate(names)] or None

    def task(self, weights: Weights) -> str:
        """What the head was trained for, as `data.task` names it. It is empty if config.json does not say."""
        return task_in(self.config(weights))

    def write_sample(self, folder: Path) -> None:
        model = replace(self.model_kind(), **self.sample_sizes)
        tensors = {path: weight.asnumpy() for path, weight in model.build(classes=2, size=32).parameters_and_names()}
        theirs = {name: np.ascontiguousarray(tensor) for name, tensor in self.theirs(tensors, model, 32).items()}
        save_file(theirs, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(self.write_config(model, 32, has_head=True)), encoding="utf-8")
