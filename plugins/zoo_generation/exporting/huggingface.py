"""The export format `huggingface`: a folder that transformers loads, and that zoo imports again."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from zoo_core import Setup, WeightFormat, Weights, text_files
from zoo_generation import generation_config
from zoo_generation.adapters.base import Tensors, adapter_for
from zoo_generation.exporting.prompting import Prompting
from zoo_generation.tokenizer.tokenizer import TEMPLATE, GenerativeTokenizer

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")


class HuggingFaceFolder(WeightFormat):
    """The whole model, with any adapter merged into it, for any architecture that has a `GenerativeAdapter`."""

    has_card = True

    def check(self, setup: Setup) -> None:
        adapter_for(setup.config.model)

    def files(self, setup: Setup) -> Sequence[str]:
        return [_CONFIG, _WEIGHTS, *usage_files(setup)]

    def write(self, setup: Setup, task: Any, weights: Tensors, out: Path) -> Collection[str]:
        write_model(setup, task, weights, out)
        write_usage(setup, task, out)
        return weights.keys()

    def changed(self, setup: Setup, task: Any, written: Tensors, out: Path) -> Sequence[str]:
        return changed_in_folder(setup, written, out)

    def describe(self, setup: Setup, task: Any) -> Mapping[str, Any]:
        return {"prompt": Prompting.of(task).steps()}


def exported_options(weights: Weights) -> dict[str, Any]:
    """Returns the options that an export of an encoder-decoder has kept, since it has no template to hold them."""
    file = weights.file(_CONFIG)
    kept = text_files.read_json(file).get("zoo") if file else None
    return {f"recipe.{name}": kept[name] for name in ("prefix", "system") if isinstance(kept, dict) and name in kept}


def write_model(setup: Setup, task: Any, weights: Tensors, folder: Path) -> None:
    """Makes a folder with the weights and config.json."""
    model, generation = setup.config.model, generation_config.written(setup)
    adapter = adapter_for(model)
    # transformers has a default for each id, which need not be a token of this model.
    config = adapter.config_of(model) | {name: generation.get(name) for name in _TOKEN_IDS}
    if task.tokenizer.pad is not None:  # further training in transformers would never update this token
        config["pad_token_id"] = task.tokenizer.pad
    config |= {"dtype": "float32", "torch_dtype": "float32"}
    if task.prompts.has_encoder:
        config["decoder_start_token_id"] = generation["decoder_start_token_id"]
    if prefix := Prompting.of(task).source_prefix:
        config |= {"prefix": prefix, "zoo": {"prefix": task.prompts.prefix, "system": task.prompts.system}}
    folder.mkdir(parents=True)
    write_json(folder / _CONFIG, config)
    write_tensors(folder / _WEIGHTS, adapter.to_theirs(weights, model))


def usage_files(setup: Setup) -> list[str]:
    """Names the files that `write_usage` writes."""
    names = [generation_config.FILE, *GenerativeTokenizer.load(setup.assets).file_names]
    return [name for name in names if not (name == TEMPLATE and setup.config.value("recipe.raw"))]


def write_usage(setup: Setup, task: Any, folder: Path) -> None:
    """Writes the tokenizer, the chat template and the options of decoding."""
    prompting = Prompting.of(task)
    prompting.warn_of_prefix("The tokenizer of transformers")
    task.tokenizer.write(folder)
    if template := prompting.template:
        (folder / TEMPLATE).write_text(template, encoding="utf-8", newline="\n")
    else:
        (folder / TEMPLATE).unlink(missing_ok=True)
    write_json(folder / generation_config.FILE, generation_config.written(setup))


def changed_in_folder(setup: Setup, written: Tensors, folder: Path) -> list[str]:
    """Names the weights that importing the folder does not give back."""
    model = setup.config.model
    found = adapter_for(model).to_ours(Weights(str(folder), folder), model)
    return [path for path, values in written.items() if not np.array_equal(values, found.get(path, []))]


def write_tensors(file: Path, tensors: Tensors) -> None:
    """Writes a safetensors file for PyTorch."""
    file.touch()
    mode = file.stat().st_mode
    safetensors.numpy.save_file(dict(tensors), file, metadata={"format": "pt"})
    file.chmod(mode)  # the library makes it private


def write_json(file: Path, content: Mapping[str, Any]) -> None:
    file.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
