"""Lends the executor to a network that is still being trained."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mindspore import nn

from zoo_core.executor.executor import Executor
from zoo_core.executor.weights import PrepackedWeights
from zoo_core.ops.library import fused
from zoo_core.runtime.compiled import cell_runner
from zoo_core.runtime.lock import engine_lock


class _InPlace(PrepackedWeights):
    """Packs nothing: the training's graphs hold the parameters, and a second copy of them would take much memory."""

    def of(self, weight: Any) -> None:
        return None


@contextmanager
def replaying(network: nn.Cell) -> Iterator[None]:
    """Inside this, each `Compiled` is recorded and then replayed, as in a loaded model. The weights must not change.

    It is for an `infer` that makes many small calls during training, as writing a text does. Nothing is kept
    afterwards. In a loaded model, or without the kernels, it changes nothing.
    """
    if cell_runner() is not None or not fused("dense"):
        yield
        return
    with engine_lock(), Executor(_InPlace(network, "float32")).active():
        yield
