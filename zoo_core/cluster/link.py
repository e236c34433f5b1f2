"""The socket between `--workers` and the processes that msrun starts for it.

It makes up for what msrun does not do: rank 0 gets the user's terminal, results and errors come back, and either side
learns at once that the other has died.
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def address(folder: Path) -> Iterator[str]:
    """Through the folder's descriptor, since a socket's path may have only 107 bytes."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/link"
    finally:
        os.close(descriptor)


def send(link: socket.socket, **message: Any) -> None:
    link.sendall(json.dumps(message).encode() + b"\n")
