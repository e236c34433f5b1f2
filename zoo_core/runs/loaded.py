"""A stored run with its task rebuilt and its weights in place, for TrainedModel and for zoo's own commands."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from zoo_core.config import Config
from zoo_core.console import forget_what_was_said, say
from zoo_core.data import splits
from zoo_core.data.dataset import Dataset
from zoo_core.engine import parameters_of, use_device
from zoo_core.errors import UserError
from zoo_core.folders import PathLike
from zoo_core.layers import flatten
from zoo_core.recipe import Setup
from zoo_core.resolve import resolve_stored
from zoo_core.runs.checkpoints import Damaged
from zoo_core.runs.computing import computing
from zoo_core.runs.folder import CHECKPOINTS
from zoo_core.runs.stored import StoredModel
from zoo_core.weights.loading import blank_weights, load_parameters


def load_run(
    run: PathLike, *, device: str = "cpu", average: int = 1, options: Mapping[str, Any] | None = None
) -> "LoadedRun":
    forget_what_was_said()
    while True:
        try:
            return LoadedRun(StoredModel(run, average), device, options or {})
        except (Damaged, FileNotFoundError) as error:
            # A run that is still training may have removed the checkpoint meanwhile, for a later one.
            folder = error.folder if isinstance(error, Damaged) else Path(error.filename or "").parent
            if folder.exists() or folder.parent.name != CHECKPOINTS:
                raise


class LoadedRun:
    def __init__(self, stored: StoredModel, device: str, options: Mapping[str, Any]) -> None:
        self.stored, self._options = stored, flatten(options)
        self.config = self._config_with({"train.device": device, "train.fusion": "auto"})
        use_device(self.config.train.device)
        # First, since a run that is still training does not keep a checkpoint for long.
        tensors = dict(stored.tensors())
        with blank_weights():
            self.task = self.config.recipe.task(Setup(self.config, stored.assets))
        load_parameters(parameters_of(self.task.network), tensors, str(stored.file))

    def computing(self) -> AbstractContextManager[None]:
        return computing(self.config, self.stored.assets)

    def other_data(self, data: PathLike) -> tuple[Dataset, splits.Files]:
        """To be read as the run's own data was."""
        if not os.fspath(data):
            raise UserError("--data is empty. Give a file or a folder.")
        dataset = self._config_with({"data.path": os.fspath(data), "data.train": "", "data.dev": ""}).data
        return dataset, splits.find_files(dataset)

    def scored_splits(self, scratch: Path) -> Sequence[splits.Split]:
        """What the run was scored on."""
        config, trained_on = self.config, self.stored.record["data"]
        if config.demo and not self.stored.record["demo"]:
            raise UserError("This run has no data of its own to be scored on. Give some with --data.")
        try:
            files = splits.own_files(config, scratch)
        except UserError as error:
            raise UserError(f"{error} (That is the data of this run; --data names other data to score on.)") from error
        if not trained_on:
            return splits.evaluation_splits(config.data, files)
        scored = splits.training_splits(config.data, files, evaluate=True).scored
        if scored[0].part == "held out" and trained_on.get("dev") != scored[0].fingerprint:
            raise UserError("This run held out none of the rows that its data has now. Give others with --data.")
        if any(trained_on.get(split.name, split.fingerprint) != split.fingerprint for split in scored):
            say("The data has changed since this run was trained.")
        return scored

    def _config_with(self, options: dict[str, Any]) -> Config:
        return resolve_stored(self.stored.options, self.stored.record["packages"], [self._options, options])
