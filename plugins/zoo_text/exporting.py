"""An encoder's weights for other libraries: a Hugging Face folder, and ModelZoo's checkpoint."""

import json
import posixpath
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from zoo_core import Labels, Setup, UserError, WeightFormat, text_files
from zoo_models import Bert
from zoo_text.encoders.adapter import EncoderAdapter, Tensors, adapter_for
from zoo_text.encoders.modelzoo import ModelZooBert
from zoo_text.pretrained import THRESHOLDS
from zoo_text.sentence_transformers import MODEL, MODULES, OLDER_MODES, READING, USAGE
from zoo_text.task import model_of
from zoo_text.tokenizer.files import read_object
from zoo_text.tokenizer.tokenizer import Tokenizer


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

    has_card = True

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
        adapter = next(each for each in EncoderAdapter.installed() if each.model_type == config["model_type"])
        return adapter.ours(self.read_file(out / "model.safetensors", ".safetensors"), config)


class SentenceTransformersFolder(HuggingFaceFolder):
    """The export format `huggingface` with `recipe.pooling` and `recipe.normalize`, which sentence-transformers loads
    too.

    With `classifier`, the classifier on the vectors becomes the last module, so that `encode` gives the logits.
    transformers has no such head, and so must not load that folder: the encoder is then in `0_Transformer`.
    """

    def __init__(self, *, classifier: bool = False) -> None:
        self._classifier = classifier
        self._encoder_folder = "0_Transformer" if classifier else ""

    def files(self, setup: Setup) -> Sequence[str]:
        encoder = [posixpath.join(self._encoder_folder, name) for name in super().files(setup)]
        dense = [f"{self._modules(setup)['Dense']}/model.safetensors"] if self._classifier else []
        return [*encoder, *self._settings(setup), *dense]

    def write(self, setup: Setup, task: Any, weights: Tensors, out: Path) -> Collection[str]:
        kept = task.exported_weights(weights)
        encoder = {path: weight for path, weight in kept.items() if path.startswith("encoder.")}
        self.write_model(setup, task, "Model", encoder, out / self._encoder_folder)
        for name, content in self._settings(setup).items():
            (out / name).parent.mkdir(exist_ok=True)
            (out / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
        if self._classifier:
            dense = {"linear.weight": kept["classifier.weight"], "linear.bias": kept["classifier.bias"]}
            (out / self._modules(setup)["Dense"] / "model.safetensors").write_bytes(safetensors.numpy.save(dense))
        return encoder.keys()

    def read(self, out: Path) -> Tensors:
        return super().read(out / self._encoder_folder)

    def _modules(self, setup: Setup) -> dict[str, str]:
        """Give the folder of each module, by its kind."""
        modules = {"Transformer": self._encoder_folder, "Pooling": "1_Pooling"}
        if setup.config.value("recipe.normalize"):
            modules["Normalize"] = "2_Normalize"
        if self._classifier:
            modules["Dense"] = f"{len(modules)}_Dense"
        return modules

    def _settings(self, setup: Setup) -> dict[str, Any]:
        """Give the modules' JSON files by their paths, in the older layout, which every version reads."""
        modules, pooling, width = self._modules(setup), setup.config.value("recipe.pooling"), model_of(setup).hidden
        if not pooling and len(modules) == 2:  # the run states nothing that sentence-transformers would need
            return {}
        usage = read_object(setup.assets / USAGE) if (setup.assets / USAGE).is_file() else {}
        prompt = {"include_prompt": usage.pop("include_prompt")} if "include_prompt" in usage else {}
        query, document = (setup.config.flat().get(f"recipe.{role}_prompt", "") for role in ("query", "document"))
        if query or document:  # a lone text is then a query there, as it is in zoo
            usage["prompts"] = usage.get("prompts", {}) | {"query": query, "document": document}
            usage["default_prompt_name"] = "query"
        modes = {name: mode == (pooling or "cls") for mode, name in OLDER_MODES.items()}
        reading = {"max_seq_length": setup.config.value("data.max_length"), "do_lower_case": False}
        files = {
            MODULES: [
                {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
                for number, (kind, path) in enumerate(modules.items())
            ],
            MODEL: {"similarity_fn_name": "cosine"} | usage,
            posixpath.join(self._encoder_folder, READING): reading,
            "1_Pooling/config.json": {"word_embedding_dimension": width} | modes | prompt,
        }
        if self._classifier:
            files[f"{modules['Dense']}/config.json"] = {
                "in_features": width,
                "out_features": len(Labels.load(setup.assets)),
                "bias": True,
                "activation_function": "torch.nn.modules.linear.Identity",
            }
        return files
