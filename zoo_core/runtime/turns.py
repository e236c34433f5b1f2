"""Points at which a long prediction lets a server answer other requests. Outside a server they change nothing."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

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
