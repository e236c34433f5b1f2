"""Options as they are given, in layers: from a file, from flags, from a preset. Merging them loads no part."""

import os
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo_core.base.errors import UserError
from zoo_core.base.files import PathLike
from zoo_core.base.text_files import read_text
from zoo_core.config.registry import bare

Layer = dict[str, Any]
"""Options by dotted key."""

REGISTERED = {
    "data": "dataset",
    "model": "model",
    "optimizer": "optimizer",
    "schedule": "schedule",
    "adapter": "adapter",
}
"""The sections that name a registered part, and its kind."""
WRAP_CELLS, CALLBACKS, METRICS = "wrap_cells", "callbacks", "metrics"
SWITCHED = {WRAP_CELLS: "wrap-cell", CALLBACKS: "callback"}
"""The sections in which any number of parts are turned on by name, and their kind."""

_ALTERNATIVES = [("train.epochs", "train.steps"), ("schedule.warmup", "schedule.warmup_steps")]


def flatten(options: Mapping[str, Any], prefix: str = "") -> Layer:
    """Nested tables or dotted keys -> dotted keys."""
    flat: Layer = {}
    for name, value in options.items():
        key = prefix + name
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{key}.") or ({key: True} if prefix[:-1] in SWITCHED else {})
        else:
            flat[key] = str(value) if isinstance(value, Path) else value
    return flat


def read_layer(path: Path) -> Layer:
    try:
        return flatten(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}. A run's config.toml shows the form.") from error
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path} has a value that is too deep or too large. Mend it.") from error


def user_layers(config: PathLike | None, flags: Mapping[str, Any], options: Mapping[str, Any] | None) -> list[Layer]:
    given = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in flags.items() if v is not None}
    if empty := [key for key, value in given.items() if value == ""]:
        raise UserError(f"The flag for {empty[0]} was given an empty value. Give it one, or leave it out.")
    return [read_layer(Path(config).expanduser()) if config else {}, given, flatten(options or {})]


def merged(layers: Sequence[Layer], common_data: Collection[str] = ("path", "train", "dev")) -> Layer:
    """Merges layers. A later one wins, and also drops what it replaces, as steps do epochs.

    `common_data` names the options that every data set of the recipe has, which outlast a change of data set.
    """
    combined: Layer = {}
    for layer in layers:
        for section in REGISTERED:
            key = f"{section}.name"
            if key in layer and key in combined and bare(str(layer[key])) != bare(str(combined[key])):
                kept = {f"data.{name}" for name in common_data}
                combined = {k: v for k, v in combined.items() if not k.startswith(f"{section}.") or k in kept}
        for one, other in _ALTERNATIVES:
            if one in layer or other in layer:
                combined = {k: v for k, v in combined.items() if k not in (one, other)}
        if "train.batch_size" in layer:
            combined.pop("train.batch_tokens", None)
        if layer.keys() & {"train.epochs", "train.steps"}:
            combined.pop("train.budget", None)
        if "train.tensorboard" in layer:
            combined.pop(f"{CALLBACKS}.tensorboard", None)
        if "train.metrics" in layer:
            listed = re.findall(r"[\w:-]+", str(layer["train.metrics"]))
            dropped = tuple(f"{METRICS}.{name}." for name in names_in(combined, METRICS) if name not in listed)
            combined = {k: v for k, v in combined.items() if not k.startswith(dropped)}
        # Tuning a wrap-cell or a callback turns it on, unless the same layer says otherwise.
        combined |= {f"{section}.{name}": True for section in SWITCHED for name in names_in(layer, section)} | layer
    return combined


def names_in(layer: Layer, section: str) -> list[str]:
    return list(dict.fromkeys(key.split(".")[1] for key in layer if key.startswith(f"{section}.")))
