"""Options as they are given, in layers: from a file, from flags, from a preset. Merging them loads no part."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo_core.config import WRAP_CELLS
from zoo_core.data.text_files import read_text
from zoo_core.errors import UserError
from zoo_core.folders import PathLike
from zoo_core.options import fields_of
from zoo_core.recipe import Recipe
from zoo_core.registry import bare

Layer = dict[str, Any]
"""Options by dotted key."""

REGISTERED = {"data": "dataset", "model": "model", "optimizer": "optimizer"}
"""The sections that name a registered part, and its kind."""
_ALTERNATIVES = [("train.epochs", "train.steps"), ("schedule.warmup", "schedule.warmup_steps")]


def flatten(options: Mapping[str, Any], prefix: str = "") -> Layer:
    """Nested tables or dotted keys -> dotted keys."""
    flat: Layer = {}
    for name, value in options.items():
        key = prefix + name
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{key}.") or ({key: True} if prefix == f"{WRAP_CELLS}." else {})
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


def merged(layers: Sequence[Layer], recipe: type[Recipe] = Recipe) -> Layer:
    """Later wins, and also drops what it replaces, as steps do epochs."""
    combined: Layer = {}
    for layer in layers:
        for section in (*REGISTERED, "schedule"):
            key = f"{section}.name"
            if key in layer and key in combined and bare(str(layer[key])) != bare(str(combined[key])):
                # Options of the old part go, except those that every data set of this recipe has.
                kept = {f"data.{name}" for name in fields_of(recipe.data_kind)}
                combined = {k: v for k, v in combined.items() if not k.startswith(f"{section}.") or k in kept}
        for one, other in _ALTERNATIVES:
            if one in layer or other in layer:
                combined = {k: v for k, v in combined.items() if k not in (one, other)}
        if "train.batch_size" in layer:
            combined.pop("train.batch_tokens", None)
        if layer.keys() & {"train.epochs", "train.steps"}:
            combined.pop("train.budget", None)
        # Tuning a wrap-cell turns it on, unless the same layer says otherwise.
        combined |= {f"{WRAP_CELLS}.{name}": True for name in cell_names(layer)} | layer
    return combined


def cell_names(layer: Layer) -> list[str]:
    return list(dict.fromkeys(key.split(".")[1] for key in layer if key.startswith(f"{WRAP_CELLS}.")))
