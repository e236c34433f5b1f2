"""A model as one file: a zip of a run's record, options, assets and weights, which its recipe may have packed."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from zoo_core.api.recipe import Recipe
from zoo_core.api.weight_formats import PackedFormat
from zoo_core.base.archives import unpack
from zoo_core.base.cache import cached_folder
from zoo_core.base.errors import UserError
from zoo_core.base.files import json_safe, sha256
from zoo_core.config import registry
from zoo_core.runs.layout import RECORD

ZOO = "zoo"
_WEIGHTS = "packed.safetensors"


class _AsTheyAre:
    def pack(self, weights: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        return weights

    def unpack(self, packed: Mapping[str, np.ndarray], precision: str | None) -> Mapping[str, np.ndarray]:
        return packed


def is_packed(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {RECORD, _WEIGHTS} <= set(archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


def packed_formats(recipe: type[Recipe]) -> Mapping[str, PackedFormat]:
    return {ZOO: _AsTheyAre(), **recipe.packed_formats}


def write_packed(
    record: Mapping[str, Any], files: Mapping[str, str | Path], weights: Mapping[str, np.ndarray], out: Path
) -> None:
    """`files` has the text or the path of each further member, and `weights` are packed already."""
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, content in {RECORD: json.dumps(json_safe(record)), **files}.items():
            archive.writestr(name, content.read_bytes() if isinstance(content, Path) else content)
        # Floats hardly shrink, and would be slow to write and to load.
        packing = zipfile.ZIP_STORED if record["packed"]["format"] == ZOO else zipfile.ZIP_DEFLATED
        archive.writestr(_WEIGHTS, safetensors.numpy.save(dict(weights)), packing)


def without_weights(file: Path) -> Path:
    """A folder in the cache with all else that a packed file holds."""
    return cached_folder("unpacked", sha256(file)[:32], lambda folder: unpack(file, folder, is_zip=True, skip=_WEIGHTS))


def read_packed(file: Path, precision: str | None = "float32") -> Mapping[str, Any]:
    """Returns the weights by their paths. In float32 all are arrays, and otherwise some may be a `PreparedWeight`."""
    try:
        with zipfile.ZipFile(file) as archive:
            record, packed = json.loads(archive.read(RECORD)), safetensors.numpy.load(archive.read(_WEIGHTS))
    except (zipfile.BadZipFile, zlib.error, safetensors.SafetensorError) as error:
        raise UserError(f"{file} is damaged: {error}. Copy or export it again.") from error
    recipe = registry.find("recipe", f"{record['packages']['recipe']}:{registry.bare(record['recipe'])}").load()
    if record["packed"]["format"] not in packed_formats(recipe):
        raise UserError(f"This {record['recipe']} does not read the format {record['packed']['format']}. Upgrade it.")
    return packed_formats(recipe)[record["packed"]["format"]].unpack(packed, precision)
