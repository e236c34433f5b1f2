"""Which formats a run can be exported to."""

import importlib.util
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.api.config import Config
from zoo_core.api.recipe import Recipe
from zoo_core.api.setup import Setup
from zoo_core.api.weight_formats import WeightFormat
from zoo_core.base.errors import UserError, missing_extra, suggest
from zoo_core.weights.formats import read_weights, write_ckpt

GRAPH_FORMATS = ("mindir", "onnx", "air")


class Ckpt(WeightFormat):
    def write(self, setup: Setup, task: Any, weights: Mapping[str, np.ndarray], out: Path) -> Collection[str]:
        write_ckpt(weights, out)
        return weights.keys()

    def read(self, out: Path) -> Mapping[str, np.ndarray]:
        return read_weights(out, ".ckpt")


def weight_formats(recipe: type[Recipe]) -> Mapping[str, WeightFormat]:
    return {"ckpt": Ckpt(), **recipe.weight_formats}


def formats_of(recipe: type[Recipe]) -> list[str]:
    return [*GRAPH_FORMATS, *weight_formats(recipe), *recipe.packed_formats]


def check_format(config: Config, name: str) -> None:
    known = formats_of(type(config.recipe))
    if name not in known:
        raise UserError(
            f"{config.name} cannot export to '{name}'.{suggest(name, known)} It exports to: {', '.join(known)}."
        )
    if name == "air" and not config.train.device.startswith("ascend"):
        raise UserError("AIR can be written only on an Ascend device. Add --device ascend there, or use mindir.")
    if config.export.precision != "float32" and name != "onnx":
        raise UserError(f"Only onnx can be exported in {config.export.precision}. Use --format onnx, or float32.")
    if name == "onnx" and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise missing_extra("Exporting to ONNX", "onnx", "onnx onnxruntime 'numpy<2'")
