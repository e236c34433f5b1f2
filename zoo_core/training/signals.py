"""Turns SIGINT and SIGTERM into a request that the loop answers between two updates."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from zoo_core.base.errors import Interrupted


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None

    def check(self) -> None:
        """Raise Interrupted if a signal has come. Call it only where the run can be saved."""
        if self.received is not None:
            raise Interrupted(self.received)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():  # only that thread may set handlers
            yield
            return
        previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C leaves at once, unsaved
        self.received = number
