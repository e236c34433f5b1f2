"""Keeps what workers change besides the weights the same on all of them, so that rank 0's checkpoint is everyone's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from mindspore import Parameter, float32

from zoo_core.runtime.collectives import Workers
from zoo_core.runtime.parameters import assign


class Statistics:
    """What a forward pass measures, such as batch norm's moving means: untrained parameters of at most one axis."""

    def __init__(self, parameters: Iterable[Parameter], group: Workers) -> None:
        measured = [p for p in parameters if not p.requires_grad and p.ndim <= 1 and p.dtype == float32]
        self._group, self._parameters = group, measured if group.size > 1 else []

    @contextmanager
    def averaged(self) -> Iterator[None]:
        if not self._parameters:
            yield
            return
        before = self._values()
        yield
        after = before + np.array(self._group.total(self._values() - before), np.float32) / self._group.size
        ends = np.cumsum([parameter.size for parameter in self._parameters])
        for parameter, values in zip(self._parameters, np.split(after, ends[:-1]), strict=True):
            assign(parameter, values.reshape(parameter.shape))

    def _values(self) -> np.ndarray:
        return np.concatenate([parameter.asnumpy().ravel() for parameter in self._parameters])


def merge_carried(carried: Iterable[Parameter], batch_size: int, group: Workers) -> None:
    """Gathers state that has a row for each example of an update, since each worker updates only its share."""
    if group.size == 1:
        return
    for parameter in carried:
        if parameter.shape[:1] == (batch_size,):
            share = np.split(parameter.asnumpy(), group.size)[group.rank]
            assign(parameter, np.concatenate(group.gather(share)))
