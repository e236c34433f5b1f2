"""`zoo show` for a recipe."""

import inspect
import json
from collections.abc import Mapping
from typing import Any, TextIO

from zoo_core.api.config import Config
from zoo_core.cli.output import print_table
from zoo_core.config.fields import field_docs, values_of
from zoo_core.config.layers import flatten
from zoo_core.config.settings import SCRATCH
from zoo_core.runs.resolve import resolve

_START_WEIGHTS = "the start weights"


def describe(name: str, preset: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    config = resolve(name, [{"preset": preset} if preset else {}, dict(options)], assume_data=True)
    recipe = config.entries["recipe"]
    docs = {section: field_docs(type(part)) for section, part in config.sections().items()}
    return {
        "name": recipe.name,
        "package": recipe.package,
        "summary": recipe.summary,
        "model": config.names["model"],
        "dataset": config.names["data"],
        "data": " ".join((inspect.getdoc(type(config.data)) or "").split()),
        "optimizer": config.names["optimizer"],
        "schedule": config.names["schedule"],
        "wrap_cells": [name for name, cell in config.wrap_cells.items() if cell is not None],
        "loss": config.recipe.loss,
        "presets": {name: flatten(preset) for name, preset in config.recipe.presets.items()},
        "options": {
            f"{section}.{field}": _option(config, f"{section}.{field}", value) | {"doc": docs[section].get(field, "")}
            for section, part in config.sections().items()
            for field, value in values_of(part).items()
        },
    }


def _option(config: Config, key: str, value: Any) -> dict[str, Any]:
    """Start weights settle their model's options, of which the recipe may know some."""
    section, _, name = key.partition(".")
    weights = config.train.init_from
    if key in config.given:
        return {"value": value, "from": "you"}
    if section == "model" and weights != SCRATCH and name not in config.model.training_options:
        return {"value": config.recipe.known_weights.get(weights, {}).get(key), "from": _START_WEIGHTS}
    return {"value": value, "from": config.origins.get(key, "the default")}


def print_description(description: Mapping[str, Any], stdout: TextIO) -> None:
    parts = [
        (part, description[part]) for part in ("package", "model", "dataset", "data", "loss", "optimizer", "schedule")
    ]
    parts.append(("wrap-cells", ", ".join(description["wrap_cells"]) or "none"))
    print_table(f"{description['name']}: {description['summary']}", ("", ""), parts, stdout)
    presets = [
        (name, "  ".join(f"{key}={spelled(value)}" for key, value in preset.items()))
        for name, preset in description["presets"].items()
    ]
    print_table("Presets", ("", ""), presets, stdout)
    options = []
    for key, option in description["options"].items():
        is_unknown = option["value"] is None and option["from"] == _START_WEIGHTS
        options.append((key, f"(from {_START_WEIGHTS})" if is_unknown else spelled(option["value"]), option["doc"]))
    print_table("Options, for --set KEY=VALUE or a --config file", ("key", "value", "meaning"), options, stdout)


def spelled(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)
