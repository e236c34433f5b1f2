"""The micro-batches of each update, made ready while the update before it runs."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from zoo_core.data.keys import key_of
from zoo_core.data.order import WINDOW, Lanes, Order, deal
from zoo_core.data.rows import Rows
from zoo_core.settings import TrainOptions
from zoo_core.task import Batch, Task

_SAMPLED_WINDOWS = 16


class Feed:
    def __init__(self, task: Task, rows: Rows, options: TrainOptions) -> None:
        self._options, stretches = options, task.stretches(rows)
        self.size = stretches or len(rows)
        """Examples in an epoch."""
        self.cost = 1.0 if rows.lengths is None else int(rows.lengths.sum(dtype=np.int64)) / self.size
        """Of an example, against `train.budget`."""
        self._lengths, batch = None if stretches else rows.lengths, options.global_batch
        self._order = (
            Lanes(self.size, batch)
            if stretches
            else Order(self.size, batch, seed=options.seed, shuffle=options.shuffle, lengths=self._lengths)
        )
        # The sample is the same however long the run is, so that training on keeps the shape of the batches.
        updates = range(0, _SAMPLED_WINDOWS * WINDOW, WINDOW // 4)
        self._batcher = task.batcher(rows, [group for n in updates for group in self._groups(n)], training=True)

    def batches(self, update: int) -> Sequence[Batch]:
        key = key_of(self._options.seed, "data", update)
        batches = [batch for group in self._groups(update) for batch in self._batcher(group, key)]
        if not isinstance(self._order, Lanes):
            return batches
        lanes = np.arange(self._options.global_batch, dtype=np.int32).reshape(len(batches), -1)
        return [replace(b, arrays={**b.arrays, "lanes": own}) for b, own in zip(batches, lanes, strict=True)]

    def ahead(self, updates: range) -> Generator[Sequence[Batch], None, None]:
        with ThreadPoolExecutor(1, "zoo-feed") as pool:
            coming = None
            for update in updates:
                ready = coming.result() if coming else self.batches(update)
                coming = pool.submit(self.batches, update + 1) if update + 1 in updates else None
                yield ready

    def _groups(self, update: int) -> list[np.ndarray]:
        return deal(self._order.rows(update), self._options.accumulate, self._lengths)
