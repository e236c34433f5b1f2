"""Sums gradients over micro-batches, and over workers while the backward pass still runs. It needs MPI and the kernels.

The gradient graph puts each gradient into one array as soon as it has it. That array is cut into buckets, with the last
layers first. In a worker's last micro-batch, a thread sends each bucket that is complete.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_core.api.hooks import Tensors
from zoo_core.ops.operators import constant, define
from zoo_core.optim.tensor_math import each
from zoo_core.runtime.mpi import Mpi

_BUCKET_VALUES = 2**21
_deliver = define("deliver", lambda *_: (1,))


class Buckets:
    def __init__(self, shapes: Sequence[tuple[int, ...]], mpi: Mpi) -> None:
        self._shapes, self._mpi = shapes, mpi
        sizes = [int(np.prod(shape)) for shape in reversed(shapes)]
        self._sums = np.zeros(sum(sizes), np.float32)
        self._starts, places = [0], []
        for start in accumulate(sizes[:-1], initial=0):
            if start - self._starts[-1] >= _BUCKET_VALUES:
                self._starts.append(start)
            places.append((start, len(self._starts) - 1))
        self.places = tuple(reversed(places))
        """For each gradient, where it starts and which bucket it is in."""

    @contextmanager
    def filling(self, *, first: bool, last: bool) -> Iterator[np.ndarray]:
        """Yields the Delivery of ops/c/workers.c for one micro-batch. After the last, the sums are complete."""
        delivery = np.array([self._sums.ctypes.data, not first, 0], np.int64)
        if not last:
            yield delivery
            return
        if len(self._starts) > 1:
            reports, delivery[2] = os.pipe()
            with ThreadPoolExecutor(1, "zoo-sums") as thread:
                sent = thread.submit(self._send_as_reported, reports)
                try:
                    yield delivery
                finally:
                    os.close(delivery[2])
            sent.result()
        else:
            yield delivery
        self._mpi.add_up(self._sums[self._starts[-1] :])

    def gradients(self) -> Tensors:
        return tuple(
            Tensor.from_numpy(self._sums[start : start + int(np.prod(shape))].reshape(shape))
            for (start, _), shape in zip(self.places, self._shapes, strict=True)
        )

    def _send_as_reported(self, reports: int) -> None:
        """Sends all buckets but the last, in order, since every worker must."""
        awaited, number = Counter(bucket for _, bucket in self.places), 0
        with open(reports, "rb") as pipe:
            while report := pipe.read(8):
                awaited[int.from_bytes(report, "little")] -= 1
                while number + 1 < len(self._starts) and not awaited[number]:
                    self._mpi.add_up(self._sums[self._starts[number] : self._starts[number + 1]])
                    number += 1


class Delivering(nn.Cell):
    """Wraps the gradient graph, and returns only its terms."""

    def __init__(self, gradients: nn.Cell, places: Sequence[tuple[int, int]]) -> None:
        super().__init__(auto_prefix=False)
        self.gradients, self.places = gradients, tuple(constant(place, "uint64") for place in places)

    def construct(
        self, arrays: dict[str, Tensor], shares: dict[str, Tensor], delivery: Tensor
    ) -> tuple[Tensors, Tensors]:
        terms, gradients = self.gradients(arrays, shares)
        return terms, each(ops.partial(_delivered, delivery), gradients[::-1], self.places[::-1])


def _delivered(delivery: Tensor, gradient: Tensor, place: Tensor) -> Tensor:
    return _deliver(gradient, delivery, place)
