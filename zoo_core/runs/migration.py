"""Makes a run of an earlier format look like one of the current format. No other file knows of earlier formats.

The run's files are not touched, since they may be read-only or in use. So a run keeps its format for good, and each
change here leaves alone what resuming has already written back.
"""

import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from zoo_core.api.recipe import Recipe
from zoo_core.base.cache import cached_folder, scratch_folder
from zoo_core.base.errors import UserError
from zoo_core.base.files import content_hash
from zoo_core.config import registry
from zoo_core.config.layers import Layer
from zoo_core.runs.checkpoints import Checkpoints, Damaged
from zoo_core.runs.layout import GIVEN_DATA

FORMAT = 2

_DATA_IN_CACHE = re.compile(r"(?P<folder>.*/memory/(?P<hash>[0-9a-f]{32}))(?P<file>/[^/]+|)")


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    if record["format"] == FORMAT:
        return record
    # Format 1 began before packages could register schedules.
    packages = {"schedule": registry.OUR_PACKAGE} | record["packages"]
    return {"given": {}, "origins": {}} | record | {"packages": packages}


def migrate(record: dict[str, Any], options: Layer, assets: Path, checkpoints: Checkpoints) -> tuple[Layer, Path]:
    """The options of a run, and the folder of its assets, as the current format has them."""
    options = {"data.group_repeats": False} | options  # rows were held out one by one
    if record["format"] == FORMAT:
        return options, assets
    # Converted cells obeyed attributes that were changed after they were built.
    options.setdefault("train.follow_attributes", options.get("train.convert", False))
    if "data.stray_rows" in options:  # a data set of tables, which read a workbook's first sheet as it was stored
        options = {"data.sheet": "1", "data.merged_cells": "first", "data.formulas": "stored"} | options
    if not options.get("train.best_is"):
        options["train.best_is"] = _ranking(checkpoints)
    if (found := _DATA_IN_CACHE.fullmatch(str(options.get("data.path")))) and Path(found["folder"]).is_dir():
        # Data from memory was left in the cache. Under this name, resuming copies it into the run.
        options["data.path"] = f"{_cached_copy(Path(found['folder']), GIVEN_DATA, found['hash'])}{found['file']}"
    return options, _migrated_by_recipe(record, options, assets)


def _ranking(checkpoints: Checkpoints) -> str:
    """How the checkpoints have been ranked, which may not be by the direction that their metric has today."""
    for checkpoint in checkpoints.all():
        with suppress(Damaged):
            progress = checkpoint.manifest["progress"]
            if score := progress.get("score"):
                highest, lowest = (value in progress["metrics"].values() for value in (score, -score))
                if highest != lowest:
                    return "highest" if highest else "lowest"
    return ""


def _migrated_by_recipe(record: dict[str, Any], options: Layer, assets: Path) -> Path:
    try:
        recipe = registry.find("recipe", f"{record['packages']['recipe']}:{registry.bare(record['recipe'])}").load()
    except UserError:  # the weights of a run can be used without its recipe
        return assets
    if not any("migrate" in vars(base) for base in recipe.__mro__ if base is not Recipe):
        return assets
    with scratch_folder() as copy:
        if assets.is_dir():
            _copy(assets, copy)
        before = content_hash(copy)
        recipe.migrate(record["format"], options, copy)
        after = content_hash(copy)
        return assets if after == before else _cached_copy(copy, "migrated", after)


def _cached_copy(folder: Path, kind: str, key: str) -> Path:
    # One level down, so that the cache's own checksums do not count among the files.
    return cached_folder("migrated", key, lambda entry: _copy(folder, entry / kind / key)) / kind / key


def _copy(source: Path, target: Path) -> None:
    """Unlike `shutil.copytree`, it does not pass on the modes of a read-only run."""
    target.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        if path.is_dir():
            _copy(path, target / path.name)
        else:
            shutil.copyfile(path, target / path.name)
