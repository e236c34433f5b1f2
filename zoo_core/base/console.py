"""Messages for the person who runs zoo. They go to stderr, so that stdout holds only results."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache, partial

from rich.console import Console
from rich.text import Text

from zoo_core.base.context import setting
from zoo_core.base.wrapping import fitted, wrapped_message

WARNING = "Warning: "
_WIDTH_IN_A_FILE = 200
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_said: set[str] = set()
_NOTICES: ContextVar[list[str] | None] = ContextVar("notices", default=None)
_WARNINGS: ContextVar[list[str] | None] = ContextVar("warnings", default=None)
_MUTED: ContextVar[bool] = ContextVar("muted", default=False)


def forget_what_was_said() -> None:
    _said.clear()


def recorded_notices() -> AbstractContextManager[list[str]]:
    """Gives a list that gets each message that this thread says `once`, whether or not it was said before."""
    return setting(_NOTICES, [])


def recorded_warnings() -> AbstractContextManager[list[str]]:
    """Gives a list that gets each warning of this thread, whether or not it was said before, unless it is muted."""
    return setting(_WARNINGS, [])


def warnings_so_far() -> list[str]:
    return list(_WARNINGS.get() or ())


def joining_warnings() -> Callable[[], object]:
    """Returns a function for a thread to call first, so that its warnings are recorded with this thread's."""
    return partial(_WARNINGS.set, _WARNINGS.get())


@cache
def stderr() -> Console:
    return Console(stderr=True, highlight=False, markup=False, emoji=False)


def plain(text: object, style: str = "") -> Text:
    """Text that a terminal shows as it is, whatever markup or escape codes it holds."""
    return Text(_CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", str(text)), style=style)


def say(message: str, *, style: str = "", once: bool = False) -> None:
    """Tell the user something, on stderr. `once` is for code that runs again and again, such as a reader."""
    is_warning = message.startswith(WARNING)  # so it stays one in the cache, and among a task's notes
    if once or is_warning:
        _note(_NOTICES.get(), message)
    if is_muted():
        return
    if is_warning:
        _note(_WARNINGS.get(), message.removeprefix(WARNING))
    if once or is_warning:
        if message in _said:
            return
        _said.add(message)
    show(stderr(), message, "yellow" if is_warning else style)


def width_of(console: Console) -> int:
    return console.width if console.is_terminal else _WIDTH_IN_A_FILE


def show(console: Console, message: str, style: str = "") -> None:
    """In a file, a message stays on one line."""
    text = plain(message).plain
    console.print(Text(wrapped_message(text, console.width) if console.is_terminal else text, style), soft_wrap=True)


def show_table(console: Console, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [
        [plain(cell).plain.expandtabs(1) for cell in row] for row in ([header] if any(header) else []) + list(rows)
    ]
    lines = fitted(cells, width_of(console)) if cells else []
    for number, (first, *others) in enumerate(lines):
        is_header = any(header) and number == 0
        line = Text.assemble(" ", (first, "" if is_header else "cyan"), *others, style="dim" if is_header else "")
        line.rstrip()
        console.print(line, soft_wrap=True)


def _note(messages: list[str] | None, message: str) -> None:
    if messages is not None and message not in messages:
        messages.append(message)


def is_muted() -> bool:
    return _MUTED.get()


def muted() -> AbstractContextManager[object]:
    """Silences what this thread says and warns of inside, such as a command that a recipe runs for its own ends."""
    return setting(_MUTED, True)


def warn(message: str) -> None:
    """Warn the user, once however often it is called. The result of `train` or `evaluate` lists it in `warnings`."""
    say(WARNING + message)


def format_score(*values: float | None) -> str:
    """A score, or the two ends of its interval. One that is undefined is NaN, or None once it has been stored."""
    if not all(value is not None and math.isfinite(value) for value in values):
        return "undefined"
    return " to ".join(f"{value:.4f}" for value in values)


def format_metrics(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {format_score(value)}" for name, value in metrics.items())


def format_intervals(intervals: Mapping[str, Sequence[float]]) -> str:
    return ", ".join(f"{name} {format_score(*ends)}" for name, ends in intervals.items())


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    if seconds < 48 * 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 86400:.1f} days"
