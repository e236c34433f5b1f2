"""Points at which a long prediction lets a server answer other requests. Outside a server they change nothing."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Protocol, TypeVar

from zoo_core.base import machine
from zoo_core.base.context import setting

T = TypeVar("T")


class Turns(Protocol):
    def give_way(self) -> None: ...

    def in_background(self, work: Callable[[], Any]) -> Any: ...


_TURNS: ContextVar[Turns | None] = ContextVar("turns", default=None)


def taking_turns(turns: Turns) -> AbstractContextManager[object]:
    return setting(_TURNS, turns)


def give_way() -> None:
    """Lets `zoo serve` answer other requests before this returns. Call it between the steps of a long `infer`.

    Those requests may use the same task, so keep what you need afterwards in local variables.
    """
    if turns := _TURNS.get():
        turns.give_way()


def in_background(work: Callable[[], T]) -> T:
    """Returns `work()`. For a large input, `zoo serve` calls it in another thread, and answers others meanwhile.

    It is for one slow step of `encode` that does not use MindSpore, such as decoding an image.
    """
    return turns.in_background(work) if (turns := _TURNS.get()) else work()


def in_parallel(work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`in_background` for each item. Outside a server it uses all cores, and Python's warnings are not shown."""
    threads = min(machine.core_quota(), len(items))
    if _TURNS.get() or threads < 2:
        return [in_background(partial(work, item)) for item in items]

    def work_through(part: Sequence[Any]) -> list[T]:
        return [work(item) for item in part]

    parts = [items[len(items) * n // threads : len(items) * (n + 1) // threads] for n in range(threads)]
    # The filters of warnings are global, so threads that each changed them would leave them in disorder.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
        done = [pool.submit(copy_context().run, work_through, part) for part in parts]
        return [result for future in done for result in future.result()]
