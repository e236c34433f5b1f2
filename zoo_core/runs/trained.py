"""A trained model, loaded from its run."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

from zoo_core.bars import row_progress
from zoo_core.data import splits
from zoo_core.data.encoding import encode, encode_split
from zoo_core.data.rows import Rows
from zoo_core.errors import UserError
from zoo_core.export.exporting import export
from zoo_core.export.formats import check_format
from zoo_core.folders import PathLike, scratch_folder
from zoo_core.runs.inference import Scorer, answers, answers_for
from zoo_core.runs.loaded import LoadedRun, load_run
from zoo_core.runs.result import Result
from zoo_core.storage.buckets import destination


def load(
    run: PathLike, *, device: str = "cpu", average: int = 1, options: Mapping[str, Any] | None = None
) -> "TrainedModel":
    """The best checkpoint of a run folder, else its last; or the checkpoint folder or packed file that is named.

    `options` changes stored ones by dotted key, such as `data.max_length`. An `average` above 1 takes the mean of the
    weights of that many last checkpoints.
    """
    return TrainedModel(load_run(run, device=device, average=average, options=options))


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
