"""Makes SIGINT and SIGTERM arrive as what they are."""

import _thread
import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from zoo_core.base.errors import Interrupted


def hide_sigint_from_the_engine() -> None:
    """While a graph runs, MindSpore catches SIGINT and sends itself SIGTERM, so Ctrl-C would exit with 143.

    Blocked here, before any thread exists, it is blocked in all of them. One thread takes it and hands it to Python.
    """
    if not hasattr(signal, "pthread_sigmask"):
        return

    def hand_over() -> None:
        while signal.sigwait({signal.SIGINT}):
            _thread.interrupt_main(signal.SIGINT)
            signal.pthread_kill(main_thread, signal.SIGURG)  # wakes it from a system call, such as a download

    main_thread = threading.get_ident()
    signal.signal(signal.SIGURG, lambda number, frame: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    threading.Thread(target=hand_over, name="zoo-sigint", daemon=True).start()


@contextlib.contextmanager
def sigterm_interrupts() -> Iterator[None]:
    """Makes SIGTERM raise an exception, so that temporary files are removed as they are on Ctrl-C."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        raise Interrupted(number)

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
