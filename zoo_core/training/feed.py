"""The micro-batches of each update, made ready while the update before it runs."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import numpy as np

from zoo_core.data.keys import key_of
from zoo_core.data.order import WINDOW, Lanes, Order, deal
from zoo_core.data.rows import Rows
from zoo_core.engine import Staged
from zoo_core.settings import TrainOptions
from zoo_core.task import Batch, Task

_SAMPLED_WINDOWS = 16


class Feed:
    def __init__(self, task: Task, rows: Rows, options: TrainOptions, rank: int = 0) -> None:
        self._options, stretches = options, task.stretches(rows)
        self._own = slice(rank * options.accumulate, (rank + 1) * options.accumulate)
        self.lanes = np.arange(options.global_batch, dtype=np.int32).reshape(-1, options.batch_size)[self._own]
        """Of each of this worker's micro-batches, the places in the global batch."""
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
        batches = [batch for group in self._groups(update)[self._own] for batch in self._batcher(group, key)]
        if not isinstance(self._order, Lanes):
            return batches
        return [replace(b, arrays={**b.arrays, "lanes": own}) for b, own in zip(batches, self.lanes, strict=True)]

    def ahead(self, updates: range) -> Generator[Sequence[Batch], None, None]:
        with ThreadPoolExecutor(1, "zoo-feed") as pool:
            submitted = (pool.submit(self._staged, update) for update in updates)
            coming = deque(islice(submitted, max(self._options.updates_ahead, 1)))
            try:
                while coming:
                    ready = coming.popleft().result()
                    coming.extend(islice(submitted, 1))
                    yield ready
            finally:
                pool.shutdown(cancel_futures=True)

    def _staged(self, update: int) -> Sequence[Batch]:
        batches = self.batches(update)
        return (
            [replace(batch, arrays=Staged(batch.arrays)) for batch in batches]
            if self._options.updates_ahead
            else batches
        )

    def _groups(self, update: int) -> list[np.ndarray]:
        return deal(self._order.rows(update), self._options.accumulate * self._options.workers, self._lengths)
