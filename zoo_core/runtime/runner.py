"""Lets a loaded model run its cells in another way than as compiled graphs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

_RUNNER: ContextVar["CellRunner | None"] = ContextVar("runner", default=None)


class CellRunner(Protocol):
    """Takes the place of compiled graphs."""

    def run(self, cell: Any, inputs: tuple[Any, ...]) -> Any:
        """It may return tensors or numpy arrays."""

    def restore(self) -> bool:
        """Undoes what it did to the network, and returns whether there was anything."""


@contextmanager
def cells_run_by(runner: CellRunner) -> Iterator[None]:
    token = _RUNNER.set(runner)
    try:
        yield
    finally:
        _RUNNER.reset(token)


def cell_runner() -> CellRunner | None:
    return _RUNNER.get()
