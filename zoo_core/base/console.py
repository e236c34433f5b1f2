"""Messages for the person who runs zoo. They go to stderr, so that stdout holds only results."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from rich.console import Console
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_said: set[str] = set()
_NOTICES: ContextVar[list[str] | None] = ContextVar("notices", default=None)
_MUTED: ContextVar[bool] = ContextVar("muted", default=False)


def forget_what_was_said() -> None:
    _said.clear()


@contextmanager
def recorded_notices() -> Iterator[list[str]]:
    """Yields a list that gets each message that this thread says `once`, whether or not it was said before."""
    notices: list[str] = []
    token = _NOTICES.set(notices)
    try:
        yield notices
    finally:
        _NOTICES.reset(token)


@cache
def stderr() -> Console:
    return Console(stderr=True, highlight=False, markup=False, emoji=False)


def plain(text: object, style: str = "") -> Text:
    """Text that a terminal shows as it is, whatever markup or escape codes it holds."""
    return Text(_CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", str(text)), style=style)


def say(message: str, *, style: str = "", once: bool = False) -> None:
    """Tell the user something, on stderr. `once` is for code that runs again and again, such as a reader."""
    if once:
        if (notices := _NOTICES.get()) is not None and message not in notices:
            notices.append(message)
        if message in _said:
            return
        _said.add(message)
    if not is_muted():
        stderr().print(plain(message, style), soft_wrap=True)


def is_muted() -> bool:
    return _MUTED.get()


@contextmanager
def muted() -> Iterator[None]:
    """Silences this thread alone."""
    token = _MUTED.set(True)
    try:
        yield
    finally:
        _MUTED.reset(token)


def warn(message: str) -> None:
    say(f"Warning: {message}", style="yellow")


def format_metrics(metrics: Mapping[str, float]) -> str:
    return ", ".join(
        f"{name} {value:.4f}" if math.isfinite(value) else f"{name} undefined" for name, value in metrics.items()
    )


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    if seconds < 48 * 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 86400:.1f} days"
