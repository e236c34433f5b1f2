"""A trained model, loaded from its run."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from mindspore import nn

from zoo_core.api.task import Task
from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import recorded_warnings, say, warn
from zoo_core.base.errors import UserError
from zoo_core.base.files import PathLike
from zoo_core.base.progress import row_progress
from zoo_core.data import memory, splits
from zoo_core.data.rows import Rows
from zoo_core.data.seeding import seeded_reading
from zoo_core.data.spooling import Spool, parsing_once
from zoo_core.export.exporting import Answered, export
from zoo_core.export.formats import check_format, precision_of
from zoo_core.inference.assessment import assess
from zoo_core.inference.cases import reviewer
from zoo_core.inference.certainty import Tally
from zoo_core.inference.encoding import encode, encode_split
from zoo_core.inference.engine import Engine, Precision
from zoo_core.inference.importance import importance
from zoo_core.inference.joining import Keep, check_keep, with_their_rows
from zoo_core.inference.loaded_run import LoadedRun, load_run
from zoo_core.inference.predictor import answers_for
from zoo_core.inference.probes import Probes
from zoo_core.inference.remarks import count_of_unknown, in_spelling_of
from zoo_core.inference.scoring import Scorer
from zoo_core.inference.wanted import Wanted
from zoo_core.inference.writing import TextStream, Writer, settings_of, single_prompt
from zoo_core.runs.destination import Destination
from zoo_core.runs.result import Result
from zoo_core.runtime.lock import engine_lock

Answering = Callable[..., Iterator[dict[str, Any]]]
"""Examples and their `rows` -> their answers."""
_ANSWERS_AT_ONCE = 64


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

    def __init__(self, run: LoadedRun) -> None:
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


def internals_of(model: TrainedModel) -> tuple[LoadedRun, Engine]:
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
