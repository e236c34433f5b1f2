"""bilm-tf's options.json and hdf5 weights, in our terms."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_SIZES = {
    "embedding": "char_cnn.embedding.dim", "filters": "char_cnn.filters", "activation": "char_cnn.activation",
    "highways": "char_cnn.n_highway", "max_characters": "char_cnn.max_characters_per_token", "layers": "lstm.n_layers",
    "cell": "lstm.dim", "projection": "lstm.projection_dim", "cell_clip": "lstm.cell_clip",
    "projection_clip": "lstm.proj_clip", "residual": "lstm.use_skip_connections",
}  # fmt: skip
# What bilm-tf assumes where the file is silent.
_ABSENT = {"highways": 0, "layers": 1, "cell_clip": 0, "projection_clip": 0, "residual": False}
_LSTM = "RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell/{tensor}"


def sizes_in(options: Any) -> dict[str, Any]:
    """The fields of `Elmo`. Raises KeyError with the path of a size that is missing."""
    sizes = {}
    for ours, path in _SIZES.items():
        value = options
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is None and ours not in _ABSENT:
            raise KeyError(path)
        sizes[ours] = _ABSENT[ours] if value is None else value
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
        own = {"input_weight": from_input, "state_weight": from_state, "bias": bias.ravel(), "projection": projection}
        ours |= {f"lstms.{layer}.{name}": values for name, values in own.items()}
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
