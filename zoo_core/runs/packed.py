"""A model as one small file: a zip of a run's record, options and assets, with weights that its recipe has packed."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from zoo_core import registry
from zoo_core.console import say
from zoo_core.errors import UserError, a_few
from zoo_core.folders import whole_file
from zoo_core.recipe import PackedFormat
from zoo_core.runs.folder import ASSETS, CONFIG, RECORD, RunFolder
from zoo_core.weights.formats import read_weights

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
    with whole_file(out) as partial:
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(RECORD, json.dumps(run.record | {"packed": {"format": name, "step": step}}))
            archive.write(run.path / CONFIG, CONFIG)
            for asset in sorted(run.assets.iterdir()):
                if asset.is_file():
                    archive.write(asset, f"{ASSETS}/{asset.name}")
            archive.writestr(_WEIGHTS, safetensors.numpy.save(dict(format.pack(weights))))
        with zipfile.ZipFile(partial) as archive:
            reloaded = format.unpack(safetensors.numpy.load(archive.read(_WEIGHTS)))
        if changed := [path for path, values in weights.items() if not np.array_equal(values, reloaded.get(path, []))]:
            raise RuntimeError(f"The {name} format changed {a_few(changed)}, so nothing was written.")
    size, before = out.stat().st_size, sum(values.nbytes for values in weights.values())
    say(f"The file has {size / 1e6:.2f} MB, {before / size:.1f} times smaller than the float32 weights.")


def read_packed(run: RunFolder) -> Mapping[str, np.ndarray]:
    """`run` is the unpacked file."""
    record = run.record
    recipe = registry.find("recipe", f"{record['packages']['recipe']}:{record['recipe'].rpartition(':')[2]}").load()
    if record["packed"]["format"] not in recipe.packed_formats:
        raise UserError(f"This {record['recipe']} does not read the format {record['packed']['format']}. Upgrade it.")
    return recipe.packed_formats[record["packed"]["format"]].unpack(read_weights(run.path / _WEIGHTS))
