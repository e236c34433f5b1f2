"""Finds out that another worker has died or is cut off, which a collective that waits for it cannot tell.

Each worker keeps an idle connection to rank 0. The system closes it when a process ends and probes it while it is
silent, so a worker that is merely busy never counts as lost.
"""

import math
import os
import selectors
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from zoo_core.base.errors import WorkerError

Gather = Callable[[Any], Sequence[Any]]
SILENT_SECONDS = 20


def own_address() -> str:
    """Returns the address by which this worker reaches msrun's scheduler, as MindSpore chooses it."""
    if address := os.environ.get("MS_WORKER_IP"):
        return address
    family, kind, _, _, scheduler = socket.getaddrinfo(os.environ["MS_SCHED_HOST"], 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(scheduler)  # this sends nothing
        return probe.getsockname()[0]


class Lifelines:
    def __init__(self, rank: int, gather: Gather) -> None:
        self.lost, self._cause, self._lost_at = threading.Event(), "", math.inf
        self._selector, address = selectors.DefaultSelector(), own_address()
        names = gather(f"Worker {rank} on {socket.gethostname()} ({address})")
        if rank:
            self._watch(socket.create_connection(gather(None)[0]), names[0]).sendall(rank.to_bytes(4))
        else:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            with socket.create_server((address, 0), family=family, backlog=len(names)) as server:
                gather(server.getsockname()[:2])
                for _ in names[1:]:
                    line = server.accept()[0]
                    self._watch(line, names[int.from_bytes(line.recv(4, socket.MSG_WAITALL))])
        threading.Thread(target=self._await_loss, name="zoo-lifelines", daemon=True).start()

    def check(self, after: float = 0) -> None:
        """Raises if a worker was lost at least so many seconds ago."""
        if time.monotonic() >= self._lost_at + after:
            raise self.error()

    def error(self) -> WorkerError:
        return WorkerError(f"{self._cause} --resume goes on from the last checkpoint.")

    def _watch(self, line: socket.socket, worker: str) -> socket.socket:
        line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * SILENT_SECONDS)
        self._selector.register(line, selectors.EVENT_READ, worker)
        return line

    def _await_loss(self) -> None:
        key = self._selector.select()[0][0]
        line: Any = key.fileobj
        cause = f"{key.data} has ended. Its log may say why."
        try:
            with suppress(ConnectionResetError):
                cause = line.recv(1024).decode(errors="replace") or cause
        except OSError:
            cause = f"{key.data} has not answered for {SILENT_SECONDS} seconds. Check that host and the network."
        self._cause, self._lost_at = cause, time.monotonic()
        for other in self._selector.get_map().values():  # rank 0 tells the rest
            with suppress(OSError):
                os.write(other.fd, cause.encode())
        self.lost.set()
