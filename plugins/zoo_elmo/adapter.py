"""bilm-tf's options.json and hdf5 weights, in our terms."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from zoo_core import Adapter, Model, UserError, Weights, text_files
from zoo_models import Elmo

_SIZES = {
    "embedding": "char_cnn.embedding.dim",
    "filters": "char_cnn.filters",
    "activation": "char_cnn.activation",
    "highways": "char_cnn.n_highway",
    "max_characters": "char_cnn.max_characters_per_token",
    "layers": "lstm.n_layers",
    "cell": "lstm.dim",
    "projection": "lstm.projection_dim",
    "cell_clip": "lstm.cell_clip",
    "projection_clip": "lstm.proj_clip",
    "residual": "lstm.use_skip_connections",
}
# What bilm-tf assumes where the file is silent.
_ABSENT = {"highways": 0, "layers": 1, "cell_clip": 0, "projection_clip": 0, "residual": False}
_LSTM = "RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell/{tensor}"
_TRAINING_KEYS = {
    "batch_size": "train.batch_size",
    "n_epochs": "train.epochs",
    "unroll_steps": "recipe.unroll",
    "n_negative_samples_batch": "recipe.negatives",
    "n_tokens_vocab": "model.vocab_size",
    "dropout": "model.dropout",
}


class BilmTf(Adapter):
    """ELMo as bilm-tf and AllenNLP publish it: weights in hdf5, with an options.json beside them."""

    model_kind: ClassVar[type[Model]] = Elmo
    last_resort: ClassVar[bool] = True

    def recognises(self, weights: Weights) -> bool:
        return True  # the loader names any tensor that does not belong

    def options(self, weights: Weights, model: Model) -> Mapping[str, Any]:
        return sizes_in(_options_beside(weights))

    def defaults(self, weights: Weights, model: Model) -> Mapping[str, Any]:
        return training_in(_options_beside(weights))

    def to_ours(self, weights: Weights, model: Model) -> Mapping[str, np.ndarray]:
        return to_our_names(weights.tensors)

    def write_sample(self, folder: Path) -> None:
        import h5py

        characters = {"embedding": {"dim": 2}, "filters": [[1, 4]], "activation": "relu", "max_characters_per_token": 9}
        (folder / "options.json").write_text(
            json.dumps({"char_cnn": characters, "lstm": {"dim": 3, "projection_dim": 4}})
        )
        shapes = {"char_embed": (261, 2), "CNN/W_cnn_0": (1, 1, 2, 4), "CNN/b_cnn_0": (4,)} | {
            _LSTM.format(direction=direction, layer=0, tensor=tensor): shape
            for direction in (0, 1)
            for tensor, shape in {"W_0": (8, 12), "B": (12,), "W_P_0": (3, 4)}.items()
        }
        with h5py.File(folder / "weights.hdf5", "w") as file:
            for name, shape in shapes.items():
                file[name] = np.random.default_rng(0).standard_normal(shape, np.float32)


def _options_beside(weights: Weights) -> Path:
    """The published files come in pairs, NAME_weights.hdf5 and NAME_options.json."""
    beside = weights.files[0].stem.replace("weights", "options") + ".json"
    if file := weights.file(beside) or weights.file("options.json"):
        return file
    raise UserError(f"{weights.name} has no options.json beside it. Put it there, or name it: --set recipe.sizes=FILE.")


def training_in(file: Path) -> dict[str, Any]:
    options = text_files.read_json(file)
    return {ours: options[theirs] for theirs, ours in _TRAINING_KEYS.items() if theirs in options}


def sizes_in(file: Path) -> dict[str, Any]:
    options, sizes = text_files.read_json(file), {}
    for ours, path in _SIZES.items():
        value = options
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is None and ours not in _ABSENT:
            raise UserError(f"{file} has no {path}. Give bilm-tf's options.json.")
        sizes[f"model.{ours}"] = _ABSENT[ours] if value is None else value
    return sizes


def to_our_names(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A name that is not known stays as it is, so that the loader can report it."""
    left = dict(tensors)
    ours: dict[str, np.ndarray] = {}
    for layer in range(len(tensors)):
        names = [[_LSTM.format(direction=d, layer=layer, tensor=t) for d in (0, 1)] for t in ("W_0", "B", "W_P_0")]
        if not all(name in left for pair in names for name in pair):
            break
        weight, bias, projection = (np.stack([left.pop(name) for name in pair]) for pair in names)
        from_input, from_state = np.array_split(weight, 2, axis=1)
        tensors = {
            "input_weight": from_input,
            "state_weight": from_state,
            "bias": bias.ravel(),
            "projection": projection,
        }
        ours |= {f"lstms.{layer}.{name}": values for name, values in tensors.items()}
    for name, tensor in left.items():
        if name == "char_embed":
            ours["encoder.characters.weight"] = tensor
        elif (dense := _dense_of(name)) is None:
            ours[name] = tensor
        elif "/W_" in name:
            ours[f"encoder.{dense}.weight"] = tensor.reshape(-1, tensor.shape[-1]).T
        else:
            ours[f"encoder.{dense}.bias"] = tensor
    return ours


def _dense_of(name: str) -> str | None:
    layers = {
        r"CNN/[Wb]_cnn_(\d+)": r"convolutions.\1.dense",
        r"CNN_high_(\d+)/[Wb]_carry": r"highways.\1.gate",  # despite its name, it gates the transform
        r"CNN_high_(\d+)/[Wb]_transform": r"highways.\1.transform",
        r"CNN_proj/[Wb]_proj": "project",
    }
    return next((match.expand(ours) for theirs, ours in layers.items() if (match := re.fullmatch(theirs, name))), None)
