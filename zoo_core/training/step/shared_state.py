"""Keeps what workers change besides the weights the same on all of them, so that rank 0's checkpoint is everyone's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
from mindspore import Parameter, float32, nn

from zoo_core.base.console import say
from zoo_core.base.errors import UserError
from zoo_core.ops.layers.sync_batch_norm import synced_batch_norm, syncs_in_kernels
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


class BatchNormSync:
    """Follows `train.sync_batch_norm`."""

    def __init__(self, loss: nn.Cell, asked: bool | None, group: Workers, *, half: bool) -> None:
        self._group, self._in_kernels = group, syncs_in_kernels(group) and not half
        has_any = any(isinstance(cell, nn.BatchNorm1d | nn.BatchNorm2d) for _, cell in loss.cells_and_names())
        self._syncs = has_any and group.size > 1 and (self._in_kernels if asked is None else asked)
        if has_any and group.size > 1 and asked is None and not self._syncs:
            say("Each worker uses its own batch statistics. To share them, set train.sync_batch_norm=true.", once=True)

    def for_update(self, micro_batches: int) -> Callable[[int], AbstractContextManager[object]]:
        """Returns the context for a micro-batch, by its number. Those that some worker lacks are measured alone."""
        counts = self._group.gather(micro_batches) if self._syncs else [0]
        if min(counts) < max(counts) and not self._in_kernels:
            raise UserError("The workers got different numbers of batches. Add --set train.sync_batch_norm=false.")
        return lambda number: synced_batch_norm(self._group) if number < min(counts) else nullcontext()


def merge_carried(carried: Iterable[Parameter], batch_size: int, group: Workers) -> None:
    """Gathers state that has a row for each example of an update, since each worker updates only its share."""
    if group.size == 1:
        return
    for parameter in carried:
        if parameter.shape[:1] == (batch_size,):
            share = np.split(parameter.asnumpy(), group.size)[group.rank]
            assign(parameter, np.concatenate(group.gather(share)))
