"""Which formats a run can be exported to."""

import importlib.util
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.api.config import Config
from zoo_core.api.recipe import Recipe
from zoo_core.api.setup import Setup
from zoo_core.api.weight_formats import WeightFormat
from zoo_core.base.errors import UserError, missing_extra, suggest
from zoo_core.runs.packed import packed_formats
from zoo_core.weights.formats import read_weights, write_ckpt

GRAPH_FORMATS = ("mindir", "onnx", "air")
_ONNX_PRECISIONS = ("float32", "bfloat16", "int8")


class Ckpt(WeightFormat):
    def write(self, setup: Setup, task: Any, weights: Mapping[str, np.ndarray], out: Path) -> Collection[str]:
        write_ckpt(weights, out)
        return weights.keys()

    def read(self, out: Path) -> Mapping[str, np.ndarray]:
        return read_weights(out, ".ckpt")


def weight_formats(recipe: type[Recipe]) -> Mapping[str, WeightFormat]:
    return {"ckpt": Ckpt(), **recipe.weight_formats}


def formats_of(recipe: type[Recipe]) -> list[str]:
    return [*GRAPH_FORMATS, *weight_formats(recipe), *packed_formats(recipe)]


def check_format(config: Config, name: str) -> None:
    known = formats_of(type(config.recipe))
    if name not in known:
        raise UserError(
            f"{config.name} cannot export to '{name}'.{suggest(name, known)} It exports to: {', '.join(known)}."
        )
    if name == "air" and not config.train.device.startswith("ascend"):
        raise UserError("AIR can be written only on an Ascend device. Add --device ascend there, or use mindir.")
    if (precision := precision_of(config, name)) not in (offered := _precisions(config, name)):
        others = [other for other in known if precision in _precisions(config, other)]
        elsewhere = f" For {precision}, use --format {' or '.join(others)}." if others else ""
        raise UserError(f"{name} cannot be exported in {precision}. Use --precision {' or '.join(offered)}.{elsewhere}")
    if name == "onnx" and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise missing_extra("Exporting to ONNX", "onnx", "onnx onnxruntime 'numpy<2'")


def check_run(setup: Setup) -> None:
    """Lets the format that `export.format` names refuse a run, once its options are decided."""
    if format := weight_formats(type(setup.config.recipe)).get(setup.config.export.format):
        format.check(setup)


def precision_of(config: Config, name: str) -> str:
    """Returns the precision that was asked for, or else the format's usual one."""
    return config.export.precision.lower() or _precisions(config, name)[0]


def _precisions(config: Config, name: str) -> Sequence[str]:
    if format := weight_formats(type(config.recipe)).get(name):
        return format.precisions
    return _ONNX_PRECISIONS if name == "onnx" else ("float32",)
