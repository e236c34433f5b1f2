"""A stored run with its task rebuilt, and the data that it was trained and scored on."""

import gc
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.api.config import Config
from zoo_core.api.setup import Setup, task_of
from zoo_core.base import machine
from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import forget_what_was_said, muted, recorded_warnings, say, warn
from zoo_core.base.errors import UserError
from zoo_core.base.files import PathLike
from zoo_core.config.layers import flatten
from zoo_core.data import splits
from zoo_core.data.dataset import Dataset
from zoo_core.data.formats import FileDataset
from zoo_core.data.rows import Rows, checksum
from zoo_core.data.seeding import seeded_reading
from zoo_core.inference.encoding import encode, encode_split, first_examples
from zoo_core.inference.engine import Precision, check_precision
from zoo_core.inference.overlap import overlaps_with_files
from zoo_core.inference.probes import Probes, check_probes
from zoo_core.ops.conversion import adapt
from zoo_core.ops.library import fused
from zoo_core.ops.prepacked import PreparedWeight
from zoo_core.runs.checkpoints import Damaged
from zoo_core.runs.computing import computing
from zoo_core.runs.layout import CHECKPOINTS
from zoo_core.runs.packed import read_packed
from zoo_core.runs.resolve import own_files, resolve_stored
from zoo_core.runs.stored import StoredModel, open_weights
from zoo_core.runtime.device import on_cpu, use_device
from zoo_core.runtime.lock import engine_lock
from zoo_core.runtime.parameters import blank_weights, parameters_of
from zoo_core.weights.loading import load_parameters

_TRIAL_ROWS = 32


def load_run(
    run: PathLike,
    *,
    device: str = "cpu",
    average: int = 1,
    options: Mapping[str, Any] | None = None,
    precision: Precision | None = "float32",
) -> "LoadedRun":
    """Loads a run, whose network has all its weights in float32. Otherwise it needs a TrainedModel to finish it."""
    forget_what_was_said()
    gone: set[Path] = set()
    while True:
        try:
            with recorded_warnings() as warnings:
                loaded = LoadedRun(StoredModel(run, average), device, options or {}, precision)
            loaded.warnings = warnings
            return loaded
        except (Damaged, FileNotFoundError) as error:
            # A run that is still training may have removed the checkpoint meanwhile, for a later one.
            folder = error.folder if isinstance(error, Damaged) else Path(error.filename or "").parent
            if os.path.lexists(folder) or folder.parent.name != CHECKPOINTS or folder in gone:
                raise
            gone.add(folder)


class LoadedRun:
    """A stored run with its task rebuilt and its weights in place, for TrainedModel and for zoo's own commands."""

    def __init__(
        self, stored: StoredModel, device: str, options: Mapping[str, Any], precision: Precision | None
    ) -> None:
        self.stored, self._options, self.precision = stored, flatten(options), precision
        self.config = self._config_with({"train.device": device, "train.fusion": "auto"})
        use_device(self.config.train.device)
        check_precision(precision)
        # First, since a run that is still training does not keep a checkpoint for long.
        may_stay_packed = stored.is_packed and fused("dense")
        tensors, lora = (dict(read_packed(stored.file, precision)), None) if may_stay_packed else stored.read()
        self.probes = stored.probes()
        with blank_weights():
            self.task = task_of(Setup(self.config, stored.assets, open_weights))
        self.task.lora = lora
        self.prepared = {path: weight for path, weight in tensors.items() if isinstance(weight, PreparedWeight)}
        adapt(self.task.network, self.config.train)
        load_parameters(parameters_of(self.task.network), tensors, str(stored.file), share=on_cpu())
        self._is_checked = False
        self.warnings: list[str] = []
        self.sure = self._sure()
        """The `sure` of the run's result, if a threshold was fitted for these weights."""

    def _sure(self) -> Mapping[str, Any] | None:
        stored, result = self.stored, self.stored.result
        if self.config.train.target_accuracy != stored.options.get("train.target_accuracy"):
            raise UserError(
                "train.target_accuracy fits a threshold at the end of training. Add it to the run with: zoo train "
                f"{self.config.name} --out RUN --resume --set train.target_accuracy={self.config.train.target_accuracy}"
            )
        if self.config.train.target_accuracy and not (result and result.sure):
            warn("No threshold has been fitted for these weights, so their answers do not say whether they are sure.")
        return result.sure if result else None

    def check_code(self) -> None:
        """Refuses a run whose code has changed. It is not part of loading, after which a process may still fork."""
        if self._is_checked or not (self.probes and self.config.train.check_code):
            return
        with engine_lock():
            run = self
            if not self.computes_as_trained:
                run = LoadedRun(StoredModel(self.stored.location), self.config.train.device, {}, "float32")
            with run.computing():
                check_probes(self.probes, run.task, run.config, self.stored.source, self.stored.record)
            if run is not self:  # a network has circles, which would keep this second copy of the weights for long
                del run
                gc.collect()
                machine.return_free_memory()
        self._is_checked = True

    @property
    def computes_as_trained(self) -> bool:
        is_cast = self.precision == "bfloat16" and not on_cpu()  # on a CPU the weights are rounded only on first use
        return self._has_stored_options and not (self.stored.is_averaged or is_cast)

    @property
    def _has_stored_options(self) -> bool:
        """Whether the options that shape the rows and the network are the stored ones."""
        return all(key.startswith(("train.", "export.")) for key in self._options)

    def computing(self) -> AbstractContextManager[None]:
        return computing(self.config, self.stored.assets)

    def trial_rows(self, *, prefer_data: bool) -> tuple[Sequence[Any] | None, Rows]:
        """Returns a few examples and their rows: the probes, or scored data, which may be slow to fetch or gone."""
        if prefer_data or not self.probes:
            with suppress(UserError), scratch_folder() as scratch, muted():
                examples = first_examples(replace(self.scored_splits(scratch)[0], labels=False), _TRIAL_ROWS)
                return list(examples), encode(self.task, [examples], None, labels=False)
        if self.probes:
            return Probes.read(self.probes["probes"]).encoded(self.task, self.config.data)
        with suppress(UserError):
            return Probes("inputs", self.config.data.made_up_inputs(None)).encoded(self.task, self.config.data)
        return None, Rows.of([])

    def other_data(self, data: PathLike, *, labels: bool = True) -> tuple[Dataset, splits.Files]:
        """Finds the files of other data, with a data set that reads them as the run's data was read."""
        if not os.fspath(data):
            raise UserError("--data is empty. Give a file or a folder.")
        place = {"data.path": os.fspath(data), "data.train": "", "data.dev": ""}
        dataset = self._config_with(place).data
        files = splits.find_files(dataset)
        if isinstance(dataset, FileDataset):
            unfit = {f"data.{name}" for name in dataset.unfit_options(next(iter(files.values())), labels=labels)}
            if unfit := unfit - self._options.keys():
                dataset = self._config_with(place | dict.fromkeys(unfit, "")).data
        return dataset, files

    def scored_splits(self, scratch: Path) -> Sequence[splits.Split]:
        """Returns what the run was scored on."""
        config, trained_on = self.config, self.stored.record["data"]
        if config.demo and not self.stored.record["demo"]:
            raise UserError("This run has no data of its own to be scored on. Give some with --data.")
        try:
            files = own_files(config, scratch)
        except UserError as error:
            raise UserError(f"{error} (That is the data of this run; --data names other data to score on.)") from error
        if not trained_on:
            return splits.evaluation_splits(config.data, files)
        if config.train.is_cross_validated:
            if beside := splits.splits_beside_train(config.data, files):
                return beside
            raise UserError(
                "This run was trained on all its rows. `zoo show` has its out-of-fold scores, and --data names other "
                "rows to score on."
            )
        scored = splits.run_splits(
            config.data, files, replace(config.train, evaluate=True, target_accuracy=None)
        ).scored
        if scored[0].part == "held out" and trained_on.get("dev") != scored[0].fingerprint:
            raise UserError("This run held out none of the rows that its data has now. Give others with --data.")
        if any(trained_on.get(split.name, split.fingerprint) != split.fingerprint for split in scored):
            say("The data has changed since this run was trained.")
        return [splits.thinned(split, config.train.eval_rows) for split in scored]

    def given_splits(self, data: PathLike) -> Sequence[splits.Split]:
        """Returns what to score of other data: all its rows, unless this command itself limits them."""
        most = self.config.train.eval_rows if "train.eval_rows" in self._options else 0
        return [splits.thinned(split, most) for split in splits.evaluation_splits(*self.other_data(data))]

    def scored_rows(self, split: splits.Split, scratch: Path) -> Rows:
        """A random data set is read as training read it, or rows that were trained on would be among those held out."""
        with seeded_reading(self.config.train.seed):
            rows = encode_split(self.task, split, scratch)
        drawn = self.stored.record["data"].get(f"drawn {split.name} rows")
        are_same_rows = self._has_stored_options and "train.eval_rows" not in self._options
        if drawn and split.part == "held out" and are_same_rows and drawn != checksum(rows):
            raise UserError("This run's data set no longer gives the rows that it held out. Give others with --data.")
        return rows

    def overlaps(
        self, scored: Sequence[splits.Split], rows: Mapping[str, Rows], scratch: Path, *, is_own: bool
    ) -> dict[str, np.ndarray]:
        """Compares scored rows with the training data, if that is at hand and unchanged. None is fetched for this."""
        record = self.stored.record
        if record["demo"] or "train" not in record["data"]:
            return {}
        with suppress(UserError, OSError):
            config = resolve_stored(self._stored_options, record["packages"], [{"train.device": "cpu"}])
            places = self.stored.data
            if is_own or (
                places and not any("://" in place for place in places) and (config.data.path or not config.data.url)
            ):
                with muted():
                    files, options = own_files(config, scratch), config.train
                    train = splits.run_splits(config.data, files, options).train
                if not train.files:
                    return {}
                if train.fingerprint == record["data"]["train"]:
                    with seeded_reading(options.seed):
                        key = [record.get("id"), str(self.stored.assets), repr(self._options)]
                        return overlaps_with_files(self.task, train, key, scored, rows)
        say("The training data is not here as it was, so these rows are not checked for any that stand in it.")
        return {}

    def inputs(self, data: PathLike | None = None) -> list[PathLike]:
        """Lists what no output may replace: a packed model, the run's data, and `data`. Nothing is fetched."""
        found: list[PathLike] = [self.stored.source] if self.stored.is_packed else []
        places = [*self.stored.data, os.fspath(data)] if data else self.stored.data
        for place in places:
            path = Path(place).expanduser()
            with suppress(UserError):
                if path.is_dir():
                    found += chain.from_iterable(self.other_data(path)[1].values())
                    continue
                found += self.config.data.companions(path) if path.is_file() else ()
            found.append(place)
        return found

    def _config_with(self, options: dict[str, Any]) -> Config:
        return resolve_stored(self._stored_options, self.stored.record["packages"], [self._options, options])

    @property
    def _stored_options(self) -> dict[str, Any]:
        """Only training needs callbacks and adapters, so their packages may be gone."""
        return {k: v for k, v in self.stored.options.items() if not k.startswith(("callbacks.", "adapter."))}
