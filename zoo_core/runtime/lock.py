"""One thread at a time in MindSpore, which gives wrong values or crashes under several, and hangs after a fork."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from zoo_core.base.errors import UserError

_ENGINE_THREADS = ("ActorThread", "KernelThread")


class _FairLock:
    """A thread that releases it and asks again at once, as a training loop does, lets a waiting one go first."""

    def __init__(self) -> None:
        self._queue, self._lock = threading.Lock(), threading.Lock()
        self.owner: int | None = None

    def acquire(self) -> None:
        with self._queue:
            self._lock.acquire()
            self.owner = threading.get_ident()

    def release(self) -> None:
        if self.owner == threading.get_ident():  # Ctrl-C may have ended the wait for it
            self.owner = None
            self._lock.release()


_lock = _FairLock()
_fork_is_unsafe = _forked = False


@contextmanager
def engine_lock() -> Iterator[None]:
    """Every public call that uses MindSpore holds this. A thread that holds it may take it again."""
    if _forked:
        raise UserError(
            "This process was forked from one that had already run a network, and MindSpore would hang in it. Start it "
            'with multiprocessing.get_context("spawn"), or fork before the first prediction.'
        )
    if _lock.owner == threading.get_ident():
        yield
        return
    try:
        _lock.acquire()
        yield
    finally:
        _lock.release()


@contextmanager
def engine_unlocked() -> Iterator[None]:
    """Lets other threads in, for a call that holds the lock for long or that waits for something else."""
    if _lock.owner != threading.get_ident():
        yield
        return
    _lock.release()
    try:
        yield
    finally:
        _lock.acquire()


def _before_fork() -> None:
    """MindSpore starts its threads with the first operator, whoever runs it, and a child has none of them."""
    global _fork_is_unsafe
    _fork_is_unsafe = _lock.owner is not None or any(name.startswith(_ENGINE_THREADS) for name in _thread_names())


def _in_child() -> None:
    global _forked
    _forked = _forked or _fork_is_unsafe


def _thread_names() -> Iterator[str]:
    for file in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # the thread has ended
            yield file.read_text(errors="replace")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
