"""An encoder's weights for other libraries: a Hugging Face folder, and ModelZoo's checkpoint."""

import json
import posixpath
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from zoo_core import Setup, UserError, WeightFormat, text_files
from zoo_models import Bert
from zoo_text.encoders.adapter import EncoderAdapter, adapter_for
from zoo_text.encoders.modelzoo import ModelZooBert
from zoo_text.outputs import THRESHOLDS
from zoo_text.sentence_transformers import module_files, module_folders, write_modules
from zoo_text.tokenizer.tokenizer import Tokenizer

Tensors = Mapping[str, np.ndarray]


def _unchanged(exported: Tensors, weights: Tensors) -> list[str]:
    """A classifier that has taken a scale or a temperature in cannot be compared with the run's."""
    return [path for path, values in exported.items() if values is weights[path]]


class ModelZooCheckpoint(WeightFormat):
    """BERT under ModelZoo's names. ModelZoo has no other encoder, so those keep zoo's."""

    def write(self, setup: Setup, task: Any, weights: Tensors, out: Path) -> Collection[str]:
        kept, adapter = task.exported_weights(weights), adapter_for(type(task.model))
        self.write_ckpt(ModelZooBert().theirs(kept, {}) if adapter and adapter.model_kind is Bert else kept, out)
        return _unchanged(kept, weights)

    def read(self, out: Path) -> Tensors:
        return ModelZooBert().ours(self.read_file(out, ".ckpt"), {})


class HuggingFaceFolder(WeightFormat):
    """A folder that transformers loads, for any encoder that has an `EncoderAdapter`."""

    def files(self, setup: Setup) -> Sequence[str]:
        return ["config.json", "model.safetensors", *Tokenizer.load(setup.assets).file_names]

    def write(self, setup: Setup, task: Any, weights: Tensors, out: Path) -> Collection[str]:
        kept = {path: weight for path, weight in task.exported_weights(weights).items() if path != THRESHOLDS}
        self.write_model(setup, task, task.architecture, kept, out)
        return _unchanged(kept, weights)

    def write_model(self, setup: Setup, task: Any, architecture: str, kept: Tensors, out: Path) -> None:
        """Write the weights, the tokenizer and config.json, for the class whose name ends with `architecture`."""
        adapter = adapter_for(type(task.model))
        if adapter is None or architecture not in ("Model", *adapter.heads):
            raise UserError(f"No installed adapter exports the model {setup.config.value('model.name')}. Use mindir.")
        config = adapter.write_config(task.model, architecture, task.tokenizer.pad) | task.exported_config()
        tensors = {name: np.ascontiguousarray(weight) for name, weight in adapter.theirs(kept, config).items()}
        out.mkdir(parents=True)
        (out / "model.safetensors").write_bytes(safetensors.numpy.save(tensors, metadata={"format": "pt"}))
        inputs = {} if task.model.reads_segments else {"model_input_names": ["input_ids", "attention_mask"]}
        task.tokenizer.save(out, model_max_length=task.max_length, **inputs)
        (out / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")

    def read(self, out: Path) -> Tensors:
        config = text_files.read_json(out / "config.json")
        adapter = next(
            candidate for candidate in EncoderAdapter.installed() if candidate.model_type == config["model_type"]
        )
        return adapter.ours(self.read_file(out / "model.safetensors", ".safetensors"), config)


class SentenceTransformersFolder(HuggingFaceFolder):
    """The export format `huggingface` with `recipe.pooling` and `recipe.normalize`, which sentence-transformers loads
    too.

    With `classifier`, the classifier on the vectors becomes the last module, so that `encode` gives the logits.
    transformers has no such head, and so must not load that folder: the encoder is then in `0_Transformer`.
    """

    def __init__(self, *, classifier: bool = False) -> None:
        self._classifier = classifier
        self._encoder_folder = module_folders(["Transformer", "Dense"])["Transformer"] if classifier else ""

    def files(self, setup: Setup) -> Sequence[str]:
        encoder = [posixpath.join(self._encoder_folder, name) for name in super().files(setup)]
        return [*encoder, *module_files(self._modules(setup))]

    def write(self, setup: Setup, task: Any, weights: Tensors, out: Path) -> Collection[str]:
        kept = task.exported_weights(weights)
        encoder = {path: weight for path, weight in kept.items() if path.startswith("encoder.")}
        self.write_model(setup, task, "Model", encoder, out / self._encoder_folder)
        if modules := self._modules(setup):
            dense = (kept["classifier.weight"], kept["classifier.bias"]) if self._classifier else None
            pooling = setup.config.value("recipe.pooling") or "cls"
            write_modules(
                out,
                modules,
                pooling,
                assets=setup.assets,
                width=task.model.hidden,
                max_length=task.max_length,
                dense=dense,
            )
        return encoder.keys()

    def read(self, out: Path) -> Tensors:
        return super().read(out / self._encoder_folder)

    def _modules(self, setup: Setup) -> list[str]:
        pooling, normalize = setup.config.value("recipe.pooling"), setup.config.value("recipe.normalize")
        later = [kind for kind, present in (("Normalize", normalize), ("Dense", self._classifier)) if present]
        return ["Transformer", "Pooling", *later] if pooling or later else []
