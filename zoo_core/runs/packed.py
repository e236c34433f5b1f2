"""A model as one small file: a zip of a run's record, options and assets, with weights that its recipe has packed."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from zoo_core.api.setup import asset_files
from zoo_core.api.weight_formats import PackedFormat
from zoo_core.base.errors import UserError
from zoo_core.config import registry
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.layout import ASSETS, CONFIG, RECORD

_WEIGHTS = "packed.safetensors"


def is_packed(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {RECORD, _WEIGHTS} <= set(archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


def write_packed(
    run: RunFolder, step: int, weights: Mapping[str, np.ndarray], name: str, format: PackedFormat, out: Path
) -> None:
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(RECORD, json.dumps(run.record | {"packed": {"format": name, "step": step}}))
        archive.write(run.path / CONFIG, CONFIG)
        for path, asset in asset_files(run.assets).items():
            archive.write(asset, f"{ASSETS}/{path}")
        archive.writestr(_WEIGHTS, safetensors.numpy.save(dict(format.pack(weights))))


def read_packed(file: Path, precision: str | None = "float32") -> Mapping[str, Any]:
    """Returns the weights by their paths. In float32 all are arrays, and otherwise some may be a `PreparedWeight`."""
    try:
        with zipfile.ZipFile(file) as archive:
            record, packed = json.loads(archive.read(RECORD)), safetensors.numpy.load(archive.read(_WEIGHTS))
    except (zipfile.BadZipFile, zlib.error, safetensors.SafetensorError) as error:
        raise UserError(f"{file} is damaged: {error}. Copy or export it again.") from error
    recipe = registry.find("recipe", f"{record['packages']['recipe']}:{registry.bare(record['recipe'])}").load()
    if record["packed"]["format"] not in recipe.packed_formats:
        raise UserError(f"This {record['recipe']} does not read the format {record['packed']['format']}. Upgrade it.")
    return recipe.packed_formats[record["packed"]["format"]].unpack(packed, precision)
