"""Keeps a request from naming a file or a URL, when a plugin has not said what it does with its inputs.

`zoo predict` lets an input be a path, so such a plugin may well open any string. Two guards stop that, and neither
depends on which files exist, since an answer that did would tell a client about the disk:

- A string that could lead out of the working directory is refused, and the server works in an empty one. This also
  holds for readers that are written in C.
- While the plugin handles inputs, Python refuses to open files, connections and processes for it, whatever name it
  makes of a string.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import Any

from zoo_core.base.context import setting
from zoo_core.base.errors import UserError

_PLACE = re.compile(
    # A tab or a new line begins a match itself. To skip them too would take quadratic time over a run of them.
    r"(^|[,;|\t])[^\S\n\t]*([/\\~]|\$[a-z{]|[a-z]:[/\\]|file:|[\w+.-]+://)|(^|[/\\,;|\s])\.\.([/\\]|\s*$)",
    re.IGNORECASE | re.MULTILINE,
)
_FILE_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_OTHER_EVENTS = frozenset(
    {
        "socket.connect",
        "socket.sendto",
        "socket.getaddrinfo",
        "socket.gethostbyname",
        "urllib.Request",
        "subprocess.Popen",
        "os.system",
        "os.exec",
        "os.posix_spawn",
    }
)
_readable: ContextVar[Sequence[Path] | None] = ContextVar("readable", default=None)

ADVICE = "Send the content itself. If this model never reads what an input names, its data set can set `input_kind`."


class Forbidden(UserError):
    def __init__(self) -> None:
        super().__init__(f"This server reads no file or URL that a request names. {ADVICE}")


def names_a_place(text: str) -> bool:
    """Tells whether it reads as a URL, or as a path that does not stay inside the working directory."""
    return bool(_PLACE.search(text))


def confine(owner: object, methods: Sequence[str], readable: Sequence[Path]) -> None:
    """From now on these methods of `owner` can import modules and open files under `readable`, and nothing else."""
    _install_hook()
    folders = [folder.resolve() for folder in readable]
    for name in methods:
        object.__setattr__(owner, name, _confined(getattr(owner, name), folders))  # a data set is frozen


def _confined(method: Callable[..., Any], readable: Sequence[Path]) -> Callable[..., Any]:
    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with setting(_readable, readable):
            result = method(*arguments, **keywords)
            return iter(list(result)) if isinstance(result, Iterator) else result  # a generator would run unguarded

    return call


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if (event not in _FILE_EVENTS and event not in _OTHER_EVENTS) or (readable := _readable.get()) is None:
        return
    if event in _FILE_EVENTS:
        if isinstance(arguments[0], int) or sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
            return
        path = Path(os.path.realpath(os.fsdecode(arguments[0] or ".")))
        if any(map(path.is_relative_to, readable)):
            return
    raise Forbidden
