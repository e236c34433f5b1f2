"""Runs a task's network over rows, for scoring and for prediction."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from zoo_core.api.task import Batch, Task
from zoo_core.base.progress import row_progress
from zoo_core.data.order import WINDOW, deal
from zoo_core.data.packing import few_shapes
from zoo_core.data.rows import Rows
from zoo_core.inference.encoding import encode
from zoo_core.inference.remarks import MARKS, remarks_on
from zoo_core.runtime.collectives import ALONE, Workers
from zoo_core.runtime.compiled import cell_runner, eager, graph_limit, trim_operator_cache
from zoo_core.runtime.parameters import set_training

_EAGER_BATCHES, _EAGER_ROWS = 4, 128  # up to either, compiling costs more than it saves
_EAGER_BATCHES_ONCE = 64
_MOST_GRAPHS = 8
_SAMPLED_WINDOWS = 4

T = TypeVar("T")

OnRows = Callable[[int], None]
"""Told how many more rows are done."""
Finish = Callable[[Any, dict[str, Any]], dict[str, Any]]
"""An example and the task's answer to it -> the answer with what the runner adds, such as an explanation."""


class Inference:
    """The outputs for some rows. It can be iterated again after the weights have changed."""

    def __init__(
        self,
        task: Task,
        rows: Rows,
        batch_size: int,
        *,
        always_compile: bool = False,
        once: bool = False,
        embed: bool = False,
    ) -> None:
        """`once` says that these rows will not come again, as those of a prediction do not.

        With `embed`, each output is a pair of the usual one and the vector that the head reads.
        """
        self._embeds = embed
        self._task, self.rows, self._batch_size = task, rows, batch_size
        self._starts = range(0, len(rows), batch_size * WINDOW)
        sampled = self._starts[:: math.ceil(len(self._starts) / _SAMPLED_WINDOWS)]
        self._sampled = {start: self._groups(start) for start in sampled}
        sample = list(chain.from_iterable(self._sampled.values()))
        with few_shapes(once and len(sample) <= 2):
            self._batcher = task.batcher(rows, sample, training=False)
        few = max(batch_size * (_EAGER_BATCHES_ONCE if once else _EAGER_BATCHES), _EAGER_ROWS)
        self._eager = cell_runner() is not None or (not always_compile and len(rows) <= few)
        self._warm = self._eager and (cell_runner() is None or len(rows) <= batch_size)
        self.timed_rows, self.timed_seconds = 0, 0.0

    def outputs(self, on_rows: OnRows, workers: Workers = ALONE) -> Iterator[Any]:
        """Yields the outputs in the order of the rows."""
        for window in self.windows(lambda chosen, outputs: outputs, on_rows, workers):
            yield from (output for _, output in in_order(window))

    def windows(
        self, keep: Callable[[np.ndarray, Sequence[Any]], T], on_rows: OnRows, workers: Workers = ALONE
    ) -> Iterator[list[tuple[np.ndarray, T]]]:
        """Yields, for each window of rows, each batch's row numbers with what `keep` makes of its outputs.

        Workers take the batches in turn, and each gets all the results.
        """
        for start in self._starts:
            if cell_runner() is None:  # a loaded network is never in training mode
                set_training(self._task.network, False)
            results = []
            for group in (self._sampled.get(start) or self._groups(start))[workers.rank :: workers.size]:
                began = time.perf_counter()
                with eager(self._eager), graph_limit(_MOST_GRAPHS):
                    for batch in self._batcher(group, 0):
                        results.append((batch.rows, keep(batch.rows, self._infer(batch))))
                        trim_operator_cache()
                if self._warm:  # the first batch compiles, or packs the weights
                    self.timed_rows += len(group)
                    self.timed_seconds += time.perf_counter() - began
                self._warm = True
                on_rows(len(group) * workers.size)
            yield [result for share in workers.gather(results) for result in share]

    def _infer(self, batch: Batch) -> Sequence[Any]:
        if self._embeds:
            return list(zip(*self._task.embed(self.rows, batch), strict=True))
        return self._task.infer(self.rows, batch)

    def _groups(self, start: int) -> list[np.ndarray]:
        rows = np.arange(start, min(start + self._starts.step, len(self.rows)))
        return deal(rows, math.ceil(len(rows) / self._batch_size), self.rows.lengths)


def in_order(window: Sequence[tuple[np.ndarray, Sequence[Any]]]) -> Iterator[tuple[int, Any]]:
    """Yields the number and the output of each row of a window's batches."""
    by_row = {row: output for rows, batch in window for row, output in zip(rows.tolist(), batch, strict=True)}
    return ((row, by_row[row]) for row in range(min(by_row), min(by_row) + len(by_row)))


def answers(task: Task, chunks: Sequence[Any], batch_size: int) -> Iterator[dict[str, Any]]:
    """Yields the predictions for chunks of examples that are in memory."""
    if len(rows := encode(task, chunks, None, labels=False)):
        yield from answers_for(task, chain.from_iterable(chunks), rows, batch_size)


def answers_for(
    task: Task,
    examples: Iterable[Any],
    rows: Rows,
    batch_size: int,
    *,
    embed: bool = False,
    finish: Finish | None = None,
) -> Iterator[dict[str, Any]]:
    outputs = outputs_for(task, examples, rows, batch_size, embed=embed)
    for (example, output), remarks in zip(outputs, remarks_on(task, rows), strict=True):
        answer = _with_vector(task, example, *output) if embed else task.predict(example, output)
        answer = finish(example, answer) if finish else answer
        yield {**answer, **remarks} if remarks else answer


def _with_vector(task: Task, example: Any, output: Any, vector: np.ndarray) -> dict[str, Any]:
    """Of the usual answer, it keeps what is about the input."""
    kept = {key: value for key, value in task.predict(example, output).items() if key in ("input", *MARKS)}
    return {"prediction": np.asarray(vector, np.float32).tolist()} | kept


def outputs_for(
    task: Task, examples: Iterable[Any], rows: Rows, batch_size: int, *, embed: bool = False
) -> Iterator[tuple[Any, Any]]:
    """Yields each example with its output."""
    quick = nullcontext(lambda rows: None)  # a bar takes longer to set up than a small model takes to answer
    with row_progress("Predicting", len(rows)) if len(rows) > 2 * batch_size else quick as advance:
        yield from zip(
            examples, Inference(task, rows, batch_size, once=True, embed=embed).outputs(advance), strict=True
        )
