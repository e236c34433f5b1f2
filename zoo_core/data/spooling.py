"""Parses each file once, although a command goes through its rows several times."""

import pickle
import tempfile
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from contextvars import ContextVar
from itertools import count
from typing import IO, Any, TypeVar

from zoo_core.base.cache import cache_folder
from zoo_core.base.console import recorded_notices, say
from zoo_core.base.context import setting

T = TypeVar("T")
_ACTIVE: ContextVar["Spool | None"] = ContextVar("spool", default=None)


class Spool:
    """What has been parsed so far. It waits in a file that has no name, so not even a kill leaves it behind."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._parsers: dict[Hashable, tuple[Iterator[Any], list[tuple[int, int]]]] = {}

    def active(self) -> AbstractContextManager[object]:
        return setting(_ACTIVE, self)

    def close(self) -> None:
        self._parsers.clear()
        if self._file:
            self._file.close()

    def parts(self, key: Hashable, parse: Callable[[], Iterator[T]]) -> Iterator[T]:
        """The parser goes only as far as some reader has gone, so a look at the start of a large file stays cheap."""
        parser, extents = self._parsers.get(key) or self._parsers.setdefault(key, (parse(), []))
        self._file = file = self._file or tempfile.TemporaryFile(dir=cache_folder("scratch"))  # noqa: SIM115
        for number in count():
            if number < len(extents):
                file.seek(extents[number][0])
                part, notices = pickle.loads(file.read(extents[number][1]))
            else:
                try:
                    with recorded_notices() as notices:
                        part = next(parser, None)
                except BaseException:
                    del self._parsers[key]  # the next reader must meet the fault too, and not an early end
                    raise
                extents.append((file.seek(0, 2), file.write(pickle.dumps((part, notices)))))
            for notice in notices:
                say(notice, once=True)
            if part is None:
                return
            yield part


@contextmanager
def parsing_once() -> Iterator[None]:
    with closing(Spool()) as spool, spool.active():
        yield


def spooled(key: Hashable, parse: Callable[[], Iterator[T]]) -> Iterator[T]:
    spool = _ACTIVE.get()
    return spool.parts(key, parse) if spool else parse()
