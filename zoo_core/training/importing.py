"""`zoo import` as one call."""

import os
from collections.abc import Mapping
from typing import Any

from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import forget_what_was_said, recorded_warnings, say
from zoo_core.base.files import PathLike
from zoo_core.config.layers import user_layers
from zoo_core.config.settings import TrainOptions
from zoo_core.data.splits import Split, Splits, find_files
from zoo_core.runs.checkpoints import WEIGHTS
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.layout import CHECKPOINTS
from zoo_core.runs.opening import open_run
from zoo_core.runs.resolve import resolve
from zoo_core.runs.result import Result
from zoo_core.runtime.device import use_device
from zoo_core.runtime.lock import engine_lock
from zoo_core.runtime.parameters import arrays_of, parameters_of
from zoo_core.training.setup import build_task, new_setup, recorder_for


@engine_lock()
def import_model(
    recipe: str,
    weights: PathLike,
    *,
    out: PathLike,
    data: PathLike | None = None,
    options: Mapping[str, Any] | None = None,
) -> Result:
    """Make a run from weights that were trained elsewhere. `data` tells the task and labels if they do not."""
    forget_what_was_said()
    with open_run(os.fspath(out), resume=False) as (run, upload), recorded_warnings() as warnings:
        run.check_free()
        with upload(TrainOptions().upload_patience):
            _import(recipe, weights, run, data, options)
    say(f"Imported {os.fspath(weights)} as the run {run.name}.")
    checkpoint = f"{run.name}/{CHECKPOINTS}/step-0"
    return Result(
        run=run.name,
        step=0,
        checkpoint=checkpoint,
        demo=False,
        n=0,
        metrics={},
        examples_per_second=None,
        warnings=warnings,
    )


def _import(
    recipe: str, weights: PathLike, run: RunFolder, data: PathLike | None, options: Mapping[str, Any] | None
) -> None:
    config = resolve(
        recipe, user_layers(None, {"train.init_from": weights, "data.path": data}, options), assume_data=True
    )
    files = {} if config.demo else find_files(config.data)
    first = files.get("train") or next(iter(files.values()), [])
    use_device(config.train.device)
    with scratch_folder() as scratch:
        setup = new_setup(config, scratch, first, importing=True)
        setup.settle({"train.lora": 0}, "an imported model")
        split = Split("data", setup.config.data, first) if first else None
        setup.config.recipe.prepare(setup, Splits(split) if split else None)
        setup.freeze()
        task = build_task(setup)
        setup.config.recipe.start(setup, task)
        probes = recorder_for(task, setup.config, split).files()
        with run.locked():
            run.create(setup.config, setup.assets, data={}, demo=False, status="imported", revisions=setup.revisions)
            run.checkpoints.save(0, {WEIGHTS: arrays_of(parameters_of(task.network)), **probes}, {})
