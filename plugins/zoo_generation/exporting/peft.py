"""The export format `peft`: a run's LoRA adapter, as the library PEFT saves one."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from zoo_core import LazyTensors, LoraWeights, Setup, UserError, WeightFormat, Weights, say, text_files
from zoo_generation.adapters.base import OUTPUT_TABLE, WORD_TABLE, GenerativeAdapter, Tensors, adapter_for
from zoo_generation.exporting import huggingface
from zoo_generation.exporting.prompting import Prompting

_CONFIG, _WEIGHTS, _BASE = "adapter_config.json", "adapter_model.safetensors", "base"
_WRAPPED = "base_model.model."  # what PEFT puts before the names of transformers
_ROUNDING = 1e-5  # of a tensor's largest value


class PeftAdapter(WeightFormat):
    """The adapter with the tokenizer. If transformers cannot load the base from its source, that is in `base`."""

    has_card = True

    def check(self, setup: Setup) -> None:
        if not setup.config.train.lora:
            raise UserError(
                "The format peft holds a LoRA adapter, and this run has none, since train.lora is 0. Use the format "
                "huggingface, or train from pretrained weights with --set train.lora=16."
            )
        adapter_for(setup.config.model)

    def files(self, setup: Setup) -> Sequence[str]:
        return [_CONFIG, _WEIGHTS, *huggingface.usage_files(setup)]

    def write(self, setup: Setup, task: Any, weights: Tensors, out: Path) -> Collection[str]:
        lora, base = task.lora, _base_weights(task.lora, weights)
        layout = _Layout(setup.config.model, lora, weights)
        out.mkdir(parents=True)
        source = _loadable_source(setup.config.model, lora, base)
        if source is None:
            source = f"./{out.name}/{_BASE}"
            say(f"transformers cannot load the weights that this run started from, so they are in {source}.")
            huggingface.write_model(setup, task, base, out / _BASE)
        config = {
            "peft_type": "LORA",
            "task_type": "SEQ_2_SEQ_LM" if task.prompts.has_encoder else "CAUSAL_LM",
            "base_model_name_or_path": source,
            "revision": lora.revision,
            "inference_mode": True,
        }
        huggingface.write_json(out / _CONFIG, config | layout.config())
        huggingface.write_tensors(out / _WEIGHTS, layout.tensors())
        huggingface.write_usage(setup, task, out)
        return weights.keys()

    def changed(self, setup: Setup, task: Any, written: Tensors, out: Path) -> Sequence[str]:
        """Merges the files into the base as PEFT would."""
        model, base = setup.config.model, _base_weights(task.lora, written)
        adapter, config = adapter_for(model), text_files.read_json(out / _CONFIG)
        stored = self.read_file(out / _WEIGHTS, ".safetensors")
        found = {name.removeprefix(_WRAPPED).replace(".base_layer", ""): values for name, values in stored.items()}
        before, changed = adapter.to_theirs(base, model), []
        for name, wanted in adapter.to_theirs(written, model).items():
            layer, merged = name.removesuffix(".weight"), found[name] if name in found else before[name]
            if f"{layer}.lora_A.weight" in found:
                rank, alpha = config["rank_pattern"].get(layer), config["alpha_pattern"].get(layer)
                scale = (alpha or config["lora_alpha"]) / (rank or config["r"])
                update = found[f"{layer}.lora_B.weight"] @ found[f"{layer}.lora_A.weight"] * scale
                merged = merged + (update.T if config["fan_in_fan_out"] else update)
            if not _is_close(merged, wanted):
                changed.append(name)
        return changed + (huggingface.changed_in_folder(setup, base, out / _BASE) if (out / _BASE).is_dir() else [])

    def describe(self, setup: Setup, task: Any) -> Mapping[str, Any]:
        return {"prompt": Prompting.of(task).steps()}


class _Layout:
    """Sorts what the run has learned into PEFT's three kinds: factors, biases, and layers that are saved whole."""

    def __init__(self, model: Any, lora: LoraWeights, weights: Tensors) -> None:
        self._model, self._lora, self._weights = model, lora, weights
        self._adapter: GenerativeAdapter = adapter_for(model)
        self._merged = self._adapter.to_theirs(weights, model)
        self._paths: dict[str, list[str]] = defaultdict(list)  # GPT-2 joins three of our layers into one
        for path in model.shapes():
            self._paths[self._name(path)].append(path)
        trained = dict.fromkeys(map(self._name, lora.others))
        if loose := [name for name in trained if not name.endswith((".weight", ".bias"))]:
            raise UserError(f"PEFT has no place for {loose[0]}, which this run has changed. Use --format huggingface.")
        self._whole = [_layer_of(name) for name in trained if name.endswith(".weight")]
        self._biases = [name for name in trained if _layer_of(name) not in self._whole]
        adapted = dict.fromkeys(_layer_of(self._name(path)) for path in lora.factors)
        self._factors = {layer: self._joined_factors(layer) for layer in adapted if layer not in self._whole}

    def config(self) -> dict[str, Any]:
        """Returns the fields of adapter_config.json that describe the tensors."""
        lora = self._lora
        ranks = {layer: len(down) for layer, (down, _) in self._factors.items() if len(down) != lora.rank}
        return {
            "r": lora.rank,
            "lora_alpha": int(lora.alpha) if float(lora.alpha).is_integer() else lora.alpha,
            "lora_dropout": 0.0,
            "target_modules": self._targets(),
            "rank_pattern": ranks,
            "alpha_pattern": {layer: lora.alpha * rank / lora.rank for layer, rank in ranks.items()},
            "fan_in_fan_out": any(self._adapter.is_transposed(f"{layer}.weight") for layer in self._factors),
            "bias": "all" if self._biases else "none",
            "modules_to_save": [*self._whole, *map(_layer_of, self._tied_tables())] or None,
        }

    def tensors(self) -> dict[str, np.ndarray]:
        """Returns the tensors of adapter_model.safetensors."""
        tensors = {name: self._merged[name] for name in self._merged if _layer_of(name) in self._whole}
        tensors |= dict.fromkeys(self._tied_tables(), self._weights[WORD_TABLE])
        for name in self._biases:
            layer = _layer_of(name)
            tensors[f"{layer}.base_layer.bias" if layer in self._factors else name] = self._merged[name]
        for layer, (down, up) in self._factors.items():
            tensors |= {f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up}
        return {_WRAPPED + name: np.ascontiguousarray(values) for name, values in tensors.items()}

    def _name(self, path: str) -> str:
        return self._adapter.their_name(path, self._model)

    def _joined_factors(self, layer: str) -> tuple[np.ndarray, np.ndarray]:
        """The updates of joined layers are one update, whose rank is the sum of theirs."""
        downs, ups = [], []
        for path in self._paths[f"{layer}.weight"]:
            outputs, inputs = self._weights[path].shape
            no_update = np.zeros((0, inputs), np.float32), np.zeros((outputs, 0), np.float32)
            down, up = self._lora.factors.get(path, no_update)
            downs.append(down)
            ups.append(up)
        return np.concatenate(downs), block_diag(*ups)

    def _targets(self) -> list[str]:
        """Other programs expect short names such as `q_proj`. They serve if all layers of that name are adapted."""
        short = {layer.rpartition(".")[2] for layer in self._factors}
        meant = {layer for layer in map(_layer_of, self._paths) if layer.rpartition(".")[2] in short}
        return sorted(short) if meant == self._factors.keys() else list(self._factors)

    def _tied_tables(self) -> list[str]:
        """PEFT replaces one layer, and leaves the old table in those that were tied to it."""
        if WORD_TABLE not in self._lora.others:
            return []
        return [*self._adapter.copies, *([self._name(OUTPUT_TABLE)] if self._model.tied_head else [])]


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0]


def _base_weights(lora: LoraWeights, merged: Tensors) -> Tensors:
    """Takes the updates out again. Weights that trained in full stay, since the adapter replaces them anyway."""

    def without_update(path: str, down: np.ndarray, up: np.ndarray) -> np.ndarray:
        return merged[path] - up @ (down * np.float32(lora.alpha / lora.rank))

    return LazyTensors.of(merged, {path: partial(without_update, path, *pair) for path, pair in lora.factors.items()})


def _loadable_source(model: Any, lora: LoraWeights, base: Tensors) -> str | None:
    """Returns the name under which transformers finds the very weights that the run started from, if there is one."""
    if lora.revision:
        return lora.base.partition("@")[0]
    folder = Path(lora.base).expanduser()
    if not (folder / "config.json").is_file():
        return None
    try:
        weights = Weights(lora.base, folder)
        if not weights.files[0].name.startswith(("model", "pytorch_model")):
            return None
        found = adapter_for(model).to_ours(weights, model)
        frozen = (path for path in base if path not in lora.others)
        is_unchanged = all(path in found and _is_close(found[path], base[path]) for path in frozen)
    except UserError:  # the folder holds something else by now
        return None
    return str(folder.resolve()) if is_unchanged else None


def _is_close(found: np.ndarray, wanted: np.ndarray) -> bool:
    return found.shape == wanted.shape and bool(np.abs(found - wanted).max() <= _ROUNDING * np.abs(wanted).max())
