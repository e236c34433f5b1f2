"""A trained model, loaded from its run."""

import gc
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
from mindspore import nn

from zoo_core.api.config import Config
from zoo_core.api.setup import Setup, task_of
from zoo_core.api.task import Task
from zoo_core.base import machine
from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import forget_what_was_said, muted, recorded_warnings, say, warn
from zoo_core.base.errors import UserError
from zoo_core.base.files import PathLike
from zoo_core.base.progress import row_progress
from zoo_core.config.layers import flatten
from zoo_core.data import memory, splits
from zoo_core.data.dataset import Dataset
from zoo_core.data.formats import FileDataset
from zoo_core.data.rows import Rows, checksum
from zoo_core.data.seeding import seeded_reading
from zoo_core.data.spooling import Spool, parsing_once
from zoo_core.export.exporting import Answered, export
from zoo_core.export.formats import check_format, precision_of
from zoo_core.inference.assessment import assess
from zoo_core.inference.cases import reviewer
from zoo_core.inference.certainty import Tally
from zoo_core.inference.encoding import encode, encode_split, first_examples
from zoo_core.inference.engine import Engine, Precision, check_precision
from zoo_core.inference.importance import importance
from zoo_core.inference.joining import Keep, check_keep, with_their_rows
from zoo_core.inference.overlap import overlaps_with_files
from zoo_core.inference.predictor import answers_for
from zoo_core.inference.probes import Probes, check_probes
from zoo_core.inference.remarks import count_of_unknown, in_spelling_of
from zoo_core.inference.scoring import Scorer
from zoo_core.inference.wanted import Wanted
from zoo_core.inference.writing import TextStream, Writer, settings_of, single_prompt
from zoo_core.ops.conversion import adapt
from zoo_core.ops.library import fused
from zoo_core.ops.prepacked import PreparedWeight
from zoo_core.runs.checkpoints import Damaged
from zoo_core.runs.computing import computing
from zoo_core.runs.destination import Destination
from zoo_core.runs.layout import CHECKPOINTS
from zoo_core.runs.packed import read_packed
from zoo_core.runs.resolve import own_files, resolve_stored
from zoo_core.runs.result import Result
from zoo_core.runs.stored import StoredModel, open_weights
from zoo_core.runtime.device import on_cpu, use_device
from zoo_core.runtime.lock import engine_lock
from zoo_core.runtime.parameters import blank_weights, parameters_of
from zoo_core.weights.loading import load_parameters

Answering = Callable[..., Iterator[dict[str, Any]]]
"""Examples and their `rows` -> their answers."""
_ANSWERS_AT_ONCE, _TRIAL_ROWS = 64, 32


@engine_lock()
def load(
    run: PathLike,
    *,
    device: str = "cpu",
    average: int = 1,
    options: Mapping[str, Any] | None = None,
    precision: Precision | None = None,
) -> "TrainedModel":
    """Opens a run for prediction: its best checkpoint, else its last, or a checkpoint folder or a packed file.

    `options` changes stored ones by dotted key, such as `data.max_length`. An `average` above 1 takes the mean of the
    weights of that many last checkpoints. `precision` is that of the matrix products. Unset, it is float32, unless the
    format of a packed file brings a product of its own.
    """
    return TrainedModel(load_run(run, device=device, average=average, options=options, precision=precision))


class TrainedModel:
    """A model that is ready to predict, score and export. `zoo_core.load` returns it."""

    def __init__(self, run: "LoadedRun") -> None:
        self._run, self._task = run, run.task
        with engine_lock():
            self._engine = Engine(run.task.network, run.precision, run.prepared)
            generator = run.task.text_generator
        self._writer = None if generator is None else Writer(generator, run.config, run.stored.assets, self._engine)
        run.prepared, self._is_warm = {}, False
        if generator is not None:
            generator.weights_are_fixed = True

    @property
    def precision(self) -> str:
        """The precision of its matrix products, which is float32 if this machine lacks the one asked for."""
        return self._engine.precision_in_use

    @cached_property
    def network(self) -> nn.Cell:
        """The MindSpore cell, with the weights that the model computes with, in float32.

        You may change them, so once you have taken it, the model no longer keeps them packed, and predicts more slowly.
        """
        with engine_lock():
            self._run.check_code()
            self._engine.share_network()
            if self._writer:
                self._writer.generator.weights_are_fixed = False
        return self._task.network

    @engine_lock()
    @parsing_once()
    def evaluate(self, data: Any = None, *, batch_size: int | None = None) -> Result:
        """Score on `data`, a path or data in memory as `train` takes it, or on what the run itself was scored on."""
        size, stored = self._batch_size(batch_size), self._run.stored
        self._run.check_code()
        with scratch_folder() as scratch, recorded_warnings() as warnings:
            if data is None:
                scored = self._run.scored_splits(scratch)
            else:
                scored = self._run.given_splits(_as_path(data, scratch))
            rows = {split.name: self._run.scored_rows(split, scratch) for split in scored}
            for split in scored if data is not None else ():
                self._task.check_inputs(rows[split.name], _origin(split, data))
            overlaps = self._run.overlaps(scored, rows, scratch, is_own=data is None)
            with self._run.computing(), self._engine.active():
                scorer = Scorer(self._task, rows, size, self._run.config.metrics)
                tally, sure = Tally(), self._run.sure
                watch = reviewer(self._task, scored[0], scorer.main_rows, tally.add) if sure else None
                with (
                    row_progress("Evaluating", scorer.total_rows) as advance,
                    seeded_reading(self._run.config.train.seed),
                ):
                    scores = scorer(advance, watch=watch)
                assessed = assess(scores, scored, overlaps)
                assessed["sure"] = tally.measured(sure["target"], sure["threshold"]) if sure else None
                assessed["importance"] = importance(self._task, scored[0], scorer.main_rows, size)
            for line in chain.from_iterable(count_of_unknown(self._task, each) for each in rows.values()):
                warn(line)
        return Result(
            run=stored.shown(stored.path),
            step=stored.step,
            checkpoint=stored.shown(stored.location),
            demo=stored.record["demo"],
            n=scorer.n,
            metrics=scores.metrics,
            signatures=self._task.signatures,
            examples_per_second=scores.examples_per_second,
            warnings=list(dict.fromkeys([*self._run.warnings, *warnings])),
            **assessed,
        )

    def predict(
        self,
        inputs: Any = None,
        *,
        data: Any = None,
        batch_size: int | None = None,
        keep: Keep = (),
        embed: bool = False,
        top_k: int | None = None,
        explain: bool = False,
    ) -> list[dict[str, Any]]:
        """Returns one answer for each of `inputs`, or for each row of `data`, in order.

        `inputs` is a list of texts, pairs, dicts, arrays or images, or a frame, a column or a dict of columns. Nothing
        is written to disk for them. `data` is a path, or data in memory. Its answers also have their `row`, their `id`
        where the data has one, and the columns that `keep` names, which may be `all`. With `embed`, the
        `prediction` is the vector that the model's head reads. `top_k` keeps only so many `probabilities`, the highest
        first. With `explain`, an `explanation` weighs the words, the columns or the regions of each input.
        """
        if self._writer and (prompt := single_prompt(inputs)) is not None:
            inputs = [prompt]
        return list(self._each_answer(inputs, data, batch_size, keep, Wanted(embed, top_k, explain)))

    def stream(
        self,
        inputs: Any = None,
        *,
        data: Any = None,
        batch_size: int | None = None,
        keep: Keep = (),
        embed: bool = False,
        top_k: int | None = None,
        explain: bool = False,
        **settings: Any,
    ) -> Iterator[Any]:
        """Yields the answers of `predict` one at a time, for data whose answers would not fit in memory.

        Given one text or one list of messages, a model that generates text returns a `TextStream` instead, which yields
        that answer's text token by token. `settings` are then the fields of `GenerationSettings`, such as `max_tokens`.
        """
        is_one_text = data is None and not (keep or embed or explain)
        if self._writer and is_one_text and (prompt := single_prompt(inputs)) is not None:
            self._warm_up()
            return TextStream(self._writer, prompt, settings_of(settings | ({} if top_k is None else {"top_k": top_k})))
        if settings:
            raise UserError(
                f"stream takes `{next(iter(settings))}` only with one text or one list of messages, and for a model "
                "that writes token by token. To change the options of every answer, give `options` to zoo_core.load."
            )
        return self._each_answer(inputs, data, batch_size, keep, Wanted(embed, top_k, explain))

    def _each_answer(
        self, inputs: Any, data: Any, batch_size: int | None, keep: Keep, wanted: Wanted
    ) -> Iterator[dict[str, Any]]:
        if (inputs is None) == (data is None):
            raise UserError("Give either some inputs or --data to predict on, and not both.")
        if keep and data is None:
            raise UserError("--keep repeats columns of --data. Give the rows as data, or leave --keep out.")
        self._warm_up()
        with (
            closing(self._answers(inputs, data, self._batch_size(batch_size), keep, wanted)) as answered,
            closing(Spool()) as spool,
        ):
            while True:
                # The lock is released before each yield, so a slow caller blocks no other thread.
                with engine_lock(), self._run.computing(), self._engine.active(), spool.active():
                    some = list(islice(answered, _ANSWERS_AT_ONCE))
                yield from some
                if len(some) < _ANSWERS_AT_ONCE:
                    return

    def _warm_up(self) -> None:
        """Checks the code. The executor records the probes too, so the first input completes a program."""
        if self._is_warm:
            return
        run, engine = self._run, self._engine
        with engine_lock():
            if engine.precision == "float32" and run.computes_as_trained:
                with engine.active():
                    run.check_code()
            else:  # the check needs the weights as they were stored
                run.check_code()
                if run.probes and run.config.train.check_code and run.computes_as_trained:
                    with run.computing(), engine.active():
                        Probes.read(run.probes["probes"]).answers(run.task, run.config.data)
        self._is_warm = True

    def _answers(
        self, inputs: Any, data: Any, size: int, keep: Keep, wanted: Wanted
    ) -> Generator[dict[str, Any], None, None]:
        answer = self._answering(size, wanted)
        with ExitStack() as stack:
            if data is None:
                chunks, rows = self._encoded(inputs := memory.as_inputs(inputs))
                if not len(rows):
                    return
                self._task.check_inputs(rows, "the inputs")
                for note in self._task.describe(rows):
                    say(note)
                yield from _answers_to_inputs(inputs, chunks, rows, answer)
            else:
                scratch = stack.enter_context(scratch_folder())
                split = splits.prediction_split(*self._run.other_data(_as_path(data, scratch), labels=False))
                check_keep(split, keep)
                rows = encode_split(self._task, split, scratch)
                self._task.check_inputs(rows, _origin(split, data))
                yield from with_their_rows(split, keep, partial(answer, rows=rows))
            for line in count_of_unknown(self._task, rows):
                warn(line)

    def _encoded(self, inputs: Sequence[Any]) -> tuple[list[Any], Rows]:
        dataset = self._run.config.data
        chunks = list(dataset.in_chunks(dataset.parse_inputs(inputs)))
        return chunks, encode(self._task, chunks, None, labels=False)

    def _answering(self, size: int, wanted: Wanted, each: Sequence[Wanted] = ()) -> Answering:
        """`each` says for every example what is wanted of it, where they differ."""
        task, sure, wishes = self._task, self._run.sure, chain(each, repeat(wanted))

        def finish(example: Any, answer: dict[str, Any]) -> dict[str, Any]:
            return next(wishes).finished(task, example, answer, size, sure)

        return partial(answers_for, task, batch_size=size, embed=wanted.embed, finish=finish)

    @engine_lock()
    def export(
        self,
        format: str,
        out: PathLike,
        *,
        batch_size: int | None = None,
        length: int | None = None,
        precision: str = "",
        force: bool = False,
    ) -> dict[str, Any]:
        """Write the model for other programs, with a description beside it, which is also returned.

        What was written is read back and compared first. Unset, a graph's batch size and length are free.
        Each format has its own choice of `precision`, such as int8 for ONNX. Unset, it is the format's usual one.
        `force` allows it to replace files beside `out`, or in it, that zoo did not write.
        """
        options = {"format": format, "batch_size": batch_size, "length": length, "precision": precision}
        config = self._run.config.changed({f"export.{name}": value for name, value in options.items()})
        check_format(config, format)
        config = config.changed({"export.precision": precision_of(config, format)})
        if self._engine.precision != "float32":
            raise UserError(f"This model was loaded in {self._engine.precision}. Load it in float32 to export it.")
        self._run.check_code()
        self._engine.unpack()
        destination = Destination(out, self._run.inputs(), force=force)
        run = self._run
        are_made_up = run.probes and Probes.read(run.probes["probes"]).stage == "inputs"  # others are training rows
        probes = run.probes if are_made_up and run.computes_as_trained else None
        return export(run.stored, config, self._task, destination, self._answered_rows, probes)

    def _answered_rows(self, prefer_data: bool) -> Answered:
        examples, rows = self._run.trial_rows(prefer_data=prefer_data)
        if not examples or type(self._task).predict is Task.predict:
            return rows, [None] * len(rows)
        with self._run.computing(), self._engine.active():
            answered = list(answers_for(self._task, examples, rows, self._batch_size(None)))
        self._engine.unpack()
        return rows, answered

    def _batch_size(self, size: int | None) -> int:
        config = self._run.config if size is None else self._run.config.changed({"train.eval_batch_size": size})
        return config.train.eval_batch_size


def internals_of(model: TrainedModel) -> tuple["LoadedRun", Engine]:
    """Gives the rest of the core what a model keeps from its users."""
    return model._run, model._engine


def writer_of(model: TrainedModel) -> Writer | None:
    """Returns what writes a model's answers token by token, if it has a text generator. The code is checked first."""
    if model._writer:
        model._warm_up()
    return model._writer


def unchecked_answers(
    model: TrainedModel, inputs: Sequence[Any], wanted: Sequence[Wanted] = ()
) -> tuple[list[dict[str, Any]], Rows]:
    """Answers inputs that need not belong together, and returns their rows for the caller to check and describe.

    `wanted` has an entry for each example, or none.
    """
    model._warm_up()
    with engine_lock(), model._run.computing(), model._engine.active():
        chunks, rows = model._encoded(inputs)
        answer = model._answering(model._batch_size(None), Wanted(), wanted)
        return list(_answers_to_inputs(inputs, chunks, rows, answer)), rows


def _answers_to_inputs(
    inputs: Sequence[Any], chunks: list[Any], rows: Rows, answer: Answering
) -> Iterator[dict[str, Any]]:
    for number, answered in enumerate(answer(chain.from_iterable(chunks), rows=rows) if len(rows) else ()):
        given = inputs[number] if len(inputs) == len(rows) else None  # a plugin may make several rows of an input
        yield in_spelling_of(given, answered) if isinstance(given, Mapping) else answered


def _origin(split: splits.Split, data: Any) -> str:
    return split.origin if memory.is_path(data) else "the data"


def _as_path(data: Any, scratch: Path) -> PathLike:
    if memory.is_path(data):
        return data
    (folder := scratch / "data").mkdir()
    return memory.written(data, folder)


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
