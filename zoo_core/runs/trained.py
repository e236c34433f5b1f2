"""A trained model, loaded from its run."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from zoo_core.bars import row_progress
from zoo_core.config import Config
from zoo_core.console import forget_what_was_said, say
from zoo_core.data import splits
from zoo_core.data.dataset import Dataset
from zoo_core.data.encoding import encode, encode_split
from zoo_core.data.rows import Rows
from zoo_core.engine import parameters_of, use_device
from zoo_core.errors import UserError
from zoo_core.export.exporting import export
from zoo_core.export.formats import check_format
from zoo_core.folders import scratch_folder
from zoo_core.recipe import Setup
from zoo_core.resolve import flatten, resolve_stored
from zoo_core.runs.checkpoints import Damaged
from zoo_core.runs.computing import computing
from zoo_core.runs.folder import CHECKPOINTS
from zoo_core.runs.inference import Scorer, answers, answers_for
from zoo_core.runs.result import Result
from zoo_core.runs.stored import StoredModel
from zoo_core.storage.buckets import destination
from zoo_core.weights.loading import blank_weights, load_parameters

PathLike = str | os.PathLike[str]


def load(
    run: PathLike, *, device: str = "cpu", average: int = 1, options: Mapping[str, Any] | None = None
) -> "TrainedModel":
    """The best checkpoint of a run folder, else its last; or the checkpoint folder or packed file that is named.

    `options` changes stored ones by dotted key, such as `data.max_length`. An `average` above 1 takes the mean of the
    weights of that many last checkpoints.
    """
    return TrainedModel(load_run(run, device=device, average=average, options=options))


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


def own_files(config: Config, scratch: Path) -> splits.Files:
    """The files that the options name, or the recipe's sample."""
    if not config.demo:
        return splits.find_files(config.data)
    sample = scratch / "sample"
    sample.mkdir()
    config.recipe.write_sample(sample)
    return splits.find_files(config.data, sample)


class LoadedRun:
    """A stored model with its task rebuilt. It is what `TrainedModel` keeps private, and zoo's own commands share."""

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
            files = own_files(config, scratch)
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


class TrainedModel:
    """What `zoo_core.load` returns."""

    def __init__(self, run: LoadedRun) -> None:
        self._run, self._task = run, run.task
        self.network = run.task.network
        """The MindSpore cell, with its weights loaded."""

    def evaluate(self, data: PathLike | None = None, *, batch_size: int | None = None) -> Result:
        """Score on `data`, or on what the run itself was scored on."""
        size, stored = self._batch_size(batch_size), self._run.stored
        with scratch_folder() as scratch:
            if data is None:
                scored = self._run.scored_splits(scratch)
            else:
                scored = splits.evaluation_splits(*self._run.other_data(data))
            scorer = Scorer(
                self._task, {split.name: encode_split(self._task, split, scratch) for split in scored}, size
            )
            with self._run.computing(), row_progress("Evaluating", scorer.total_rows) as advance:
                scores = scorer(advance)
        return Result(
            run=stored.shown(stored.path),
            step=stored.step,
            checkpoint=stored.shown(stored.location),
            demo=stored.record["demo"],
            n=scorer.n,
            metrics=scores.metrics,
            signatures=self._task.signatures,
            examples_per_second=scores.examples_per_second,
        )

    def predict(
        self, inputs: Sequence[Any] | None = None, *, data: PathLike | None = None, batch_size: int | None = None
    ) -> list[dict[str, Any]]:
        """One answer for each of `inputs`, or for each row of `data`, in order."""
        return list(self.stream(inputs, data=data, batch_size=batch_size))

    def stream(
        self, inputs: Sequence[Any] | None = None, *, data: PathLike | None = None, batch_size: int | None = None
    ) -> Iterator[dict[str, Any]]:
        """`predict`, one answer at a time, for data whose answers would not fit in memory."""
        if (inputs is None) == (data is None):
            raise UserError("Give either some inputs or --data to predict on, and not both.")
        with closing(self._answers(inputs, data, self._batch_size(batch_size))) as answered:
            while True:
                with self._run.computing():  # but not while the caller has the answer
                    answer = next(answered, None)
                if answer is None:
                    return
                yield answer

    def _answers(self, inputs: Any, data: PathLike | None, size: int) -> Generator[dict[str, Any], None, None]:
        if data is None:
            dataset = self._run.config.data
            given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs or []
            yield from answers(self._task, list(dataset.in_chunks(dataset.parse_inputs(given))), size)
            return
        with scratch_folder() as scratch:
            examples = splits.prediction_split(*self._run.other_data(data))
            yield from answers_for(self._task, examples, encode_split(self._task, examples, scratch), size)

    def export(
        self, format: str, out: PathLike, *, batch_size: int | None = None, length: int | None = None
    ) -> dict[str, Any]:
        """Write the model for other programs, with a description beside it, which is also returned.

        What was written is read back and compared first. Unset, a graph's batch size is free in MindIR, else 1.
        """
        config = self._run.config.changed(
            {"export.format": format, "export.batch_size": batch_size, "export.length": length}
        )
        check_format(config, format)
        with scratch_folder() as scratch, destination(out) as local:

            def own_rows() -> Rows:
                split = replace(self._run.scored_splits(scratch)[0], labels=False)
                return encode(self._task, islice(split.chunks(), 1), scratch, labels=False)

            return export(self._run.stored, config, self._task, local, own_rows)

    def _batch_size(self, size: int | None) -> int:
        config = self._run.config if size is None else self._run.config.changed({"train.eval_batch_size": size})
        return config.train.eval_batch_size
