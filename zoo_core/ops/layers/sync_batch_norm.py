"""Makes batch norm measure the examples of all workers together.

With MPI, the kernels add their sums up as they go. Anywhere else a formula on stock operators takes their place.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from mindspore import Tensor, float32, ops

from zoo_core.base.context import setting
from zoo_core.ops.library import core_library, fused
from zoo_core.runtime.collectives import Workers

_WORKERS_ON_STOCK: ContextVar[int] = ContextVar("workers_on_stock", default=0)
_AddUp = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.POINTER(ctypes.c_double), ctypes.c_long, ctypes.c_long)


def syncs_in_kernels(group: Workers) -> bool:
    return group.mpi is not None and fused("convolution")


@contextmanager
def synced_batch_norm(group: Workers) -> Iterator[None]:
    """Hold the engine's lock around this. Where the kernels do not do it, a graph keeps what it was compiled with."""
    if not (group.mpi and syncs_in_kernels(group)):
        with setting(_WORKERS_ON_STOCK, group.size):
            yield
        return
    mpi = group.mpi

    @_AddUp
    def add_up(address: Any, count: int, rows: int) -> int:
        sums = np.ctypeslib.as_array(address, (count,))
        totals = np.append(sums, rows)
        try:
            mpi.add_up(totals)
        except RuntimeError:  # no exception can pass through C, so the kernel fails
            return 0
        sums[:] = totals[:-1] * (rows / totals[-1])
        return int(totals[-1])

    core_library().share_statistics_by(add_up)
    try:
        yield
    finally:
        core_library().share_statistics_by(None)


@ops.constexpr(reuse_result=False)
def workers_on_stock(measures: float) -> int:
    """Returns how many workers measure this batch together by `synced`, or 0 if they do not."""
    return _WORKERS_ON_STOCK.get() if measures else 0


def synced(
    features: Tensor,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    eps: float,
    moves_by: float,
    axis: int,
) -> Tensor:
    """Batch norm over all axes but `axis`, and over all workers. `mean` and `variance` are updated in place."""
    channels = features.shape[axis]
    values = ops.cast(features, float32).reshape(-1, channels, _values_after(features.shape, axis))
    sums = _total(ops.concat((values.sum((0, 2)), ops.full((1,), values.size // channels, dtype=float32))))
    count = ops.stop_gradient(sums[channels])
    centre = sums[:channels] / count
    centred = values - centre.reshape(-1, 1)
    spread = _total((centred * centred).sum((0, 2))) / count
    unbiased = spread * count / ops.maximum(count - 1, 1)
    ops.assign(mean, ops.stop_gradient(mean + moves_by * (centre - mean)))
    ops.assign(variance, ops.stop_gradient(variance + moves_by * (unbiased - variance)))
    normalised = centred * (scale / ops.sqrt(spread + eps)).reshape(-1, 1) + shift.reshape(-1, 1)
    return ops.cast(normalised, features.dtype).reshape(features.shape)


@ops.constexpr
def _values_after(shape: tuple[int, ...], axis: int) -> int:
    return int(np.prod(shape[axis + 1 :]))


def _total(values: Tensor) -> Tensor:
    """MCCL splits a buffer among the workers, and each must get a part."""
    padded = ops.concat((values, ops.zeros(workers_on_stock(1.0), float32)))
    return ops.AllReduce()(padded)[: values.shape[0]]
