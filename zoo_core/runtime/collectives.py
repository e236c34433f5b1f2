"""The workers of a run, and what they do together. Every worker must make the same calls in the same order."""

import atexit
import os
import signal
import socket
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from mindspore import Parameter, Tensor, communication, float32, nn, ops

from zoo_core.base.console import say
from zoo_core.runtime.compiled import Compiled
from zoo_core.runtime.device import on_cpu, use_device
from zoo_core.runtime.lifelines import Lifelines
from zoo_core.runtime.messages import packed, unpacked
from zoo_core.runtime.mpi import Mpi, installed_library, start_mpi
from zoo_core.runtime.parameters import assign

T = TypeVar("T")
Tensors = tuple[Tensor, ...]
_BACKENDS = {"cpu": "mccl", "gpu": "nccl", "ascend": "hccl"}
_BUFFER = 2**24  # elements
_A_WEEK = 7 * 24 * 3600


class Workers:
    """One process alone. With it, code that is written for many workers serves one."""

    rank, size = 0, 1
    mpi: Mpi | None = None
    """Unlike MindSpore's collectives, it can be called while a graph runs."""
    background: Mpi | None = None
    """A second channel, for another thread."""

    def total(self, values: Sequence[float] | np.ndarray) -> list[float]:
        return list(values)

    def total_of_array(self, values: np.ndarray) -> np.ndarray:
        return values

    def total_of_tensors(self, tensors: Tensors) -> Tensors:
        return tensors

    def gather(self, value: T) -> list[T]:
        """Returns each worker's value, by rank."""
        return [value]

    def from_first(self, value: T | None = None) -> T:
        """Returns the value of rank 0. The others need give none."""
        return self.gather(value if self.rank == 0 else None)[0]  # type: ignore[return-value]

    def broadcast(self, parameters: Iterable[Parameter]) -> None:
        """Give the parameters the values that they have on rank 0."""

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Inside, whatever fails because another worker is lost says so."""
        yield


ALONE = Workers()


class _Cluster(Workers):
    """On a CPU MindSpore's collectives can only add float32 values, so without MPI everything here is such a sum."""

    def __init__(self) -> None:
        self.rank, self.size = communication.get_rank(), communication.get_group_size()
        self._add_up = ops.AllReduce()
        self._buffers: dict[tuple[Any, ...], Compiled] = {}
        self._lifelines = Lifelines(self.rank, self.gather) if "MS_SCHED_HOST" in os.environ else None
        if self._lifelines and on_cpu():
            library = installed_library()
            if all(self.gather(library is not None)) and library:
                mpi = start_mpi(library, self.rank, self.size, self.gather, self._lifelines)
                self.mpi, self.background = mpi, mpi.another()
            elif self.rank == 0:
                say("Workers on a CPU add their gradients up much faster if every machine has zoo's extra `mpi`.")

    def total(self, values: Sequence[float] | np.ndarray) -> list[float]:
        return self.total_of_array(np.array(values)).tolist()

    def total_of_array(self, values: np.ndarray) -> np.ndarray:
        if self.mpi:
            self.mpi.add_up(summed := np.array(values, np.float32, order="C"))
            return summed
        # MCCL splits a buffer among the workers, and each must get a part.
        flat = np.pad(values.ravel().astype(np.float32), (0, self.size))
        return self._add_up(Tensor(flat)).asnumpy()[: values.size].reshape(values.shape).copy()

    def total_of_tensors(self, tensors: Tensors) -> Tensors:
        if self.mpi:
            return tuple(Tensor(self.total_of_array(tensor.asnumpy()), tensor.dtype) for tensor in tensors)
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self._buffers:
            self._buffers[shapes] = Compiled(_InBuffers(shapes))
        return self._buffers[shapes].tensors(tensors)

    def gather(self, value: T) -> list[T]:
        return list(map(unpacked, (self.mpi.gather if self.mpi else self._gather_by_sums)(packed(value))))

    def broadcast(self, parameters: Iterable[Parameter]) -> None:
        small = []
        for parameter in parameters:
            if parameter.dtype == float32 and parameter.size > 2**16:
                values = parameter.asnumpy()  # adding -0.0 changes no bit of any value
                assign(parameter, self.total_of_array(values if self.rank == 0 else np.full_like(values, -0.0)))
            else:
                small.append(parameter)
        for parameter, values in zip(small, self.from_first([each.asnumpy() for each in small]), strict=True):
            assign(parameter, values)

    @contextmanager
    def watched(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if self._lifelines and self._lifelines.lost.wait(1):  # a collective may have noticed first
                atexit.register(_leave_at_once)
                raise self._lifelines.error() from error
            raise

    def _gather_by_sums(self, message: bytes) -> list[bytes]:
        is_this_rank = np.arange(self.size) == self.rank
        high, low = self.total_of_array(np.outer(divmod(len(message), 2**16), is_this_rank)).astype(np.int64)
        ends = np.cumsum(high * 2**16 + low)
        everything = np.zeros(ends[-1], np.uint8)
        everything[ends[self.rank] - len(message) : ends[self.rank]] = np.frombuffer(message, np.uint8)
        for at in range(0, ends[-1], _BUFFER):
            everything[at : at + _BUFFER] = self.total_of_array(everything[at : at + _BUFFER])
        return [part.tobytes() for part in np.split(everything, ends[:-1])]


def _leave_at_once() -> None:
    """At exit, MindSpore would go on for minutes trying to reach a scheduler that is lost."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


class _InBuffers(nn.Cell):
    """Adds tensors up over the workers, a few large buffers at a time."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        super().__init__()
        self.shapes, self.add_up = tuple(shapes), ops.AllReduce()
        sizes = [int(np.prod(shape)) for shape in shapes]
        buffers: list[list[tuple[int, int, int]]] = [[]]
        for number, size in enumerate(sizes):
            start = buffers[-1][-1][2] if buffers[-1] else 0
            if start and start + size > _BUFFER:
                buffers, start = [*buffers, []], 0
            buffers[-1].append((number, start, start + size))
        self.buffers_of = tuple(map(tuple, buffers))

    def construct(self, tensors: Tensors) -> Tensors:
        totals: Tensors = ()
        for members in self.buffers_of:
            flat: Tensors = ()
            for member in members:
                flat += (tensors[member[0]].reshape(-1),)
            summed = self.add_up(ops.depend(ops.concat(flat), totals))  # so that all workers take the buffers in turn
            for member in members:
                totals += (ops.slice(summed, (member[1],), (member[2] - member[1],)).reshape(self.shapes[member[0]]),)
        return totals


def is_launched() -> bool:
    """Tells whether msrun, or a rank table, started this process as part of a cluster."""
    return "MS_ROLE" in os.environ or ("RANK_TABLE_FILE" in os.environ and "RANK_ID" in os.environ)


def _is_only_scheduler() -> bool:
    """Each msrun that finds the master's address local starts one, so two nodes on one machine would have two."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0zoo-scheduler-{os.environ.get('MS_SCHED_HOST')}-{os.environ.get('MS_SCHED_PORT')}")
    except OSError:
        claim.close()
        return False
    claim.detach()  # it is held until this process ends
    return True


@cache
def join(device: str) -> Workers:
    """msrun runs the same command as its scheduler, too. That process stays in here until the workers have ended."""
    os.environ.setdefault("MS_RECEIVE_MSG_TIMEOUT", str(_A_WEEK))  # rank 0 may be encoding or uploading
    os.environ.setdefault("MS_NODE_TIMEOUT", "30")  # until a silent worker counts as dead
    if os.environ.get("MS_ROLE") == "MS_SCHED" and not _is_only_scheduler():
        os._exit(0)
    use_device(device.partition(":")[0])
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    communication.init(_BACKENDS[device.partition(":")[0]])
    for number, handler in handlers.items():
        signal.signal(number, handler or signal.SIG_DFL)
    return _Cluster() if communication.get_group_size() > 1 else ALONE
