"""What msrun runs for `--workers`: `python -m zoo_core.cli.worker FOLDER`."""

import json
import os
import signal
import socket
import sys
import threading
import traceback
from dataclasses import asdict
from pathlib import Path

from zoo_core.cli.main import explain
from zoo_core.cli.signals import hide_sigint_from_the_engine, sigterm_interrupts
from zoo_core.training.launch import address, send


def main(folder: Path) -> None:
    hide_sigint_from_the_engine()
    call = json.loads((folder / "call.json").read_text(encoding="utf-8"))
    rank = int(os.environ["RANK_ID"]) if os.environ["MS_ROLE"] == "MS_WORKER" else None
    link = socket.socket(socket.AF_UNIX)
    with address(folder) as path:
        link.connect(path)
    terminal = socket.recv_fds(link, 1, 1)[1][0]
    if rank == 0:
        sys.stdout = sys.stderr = os.fdopen(terminal, "w", 1, encoding="utf-8", errors="backslashreplace")
    send(link, rank=rank, pid=os.getpid())
    threading.Thread(target=_die_with_launcher, args=(link,), daemon=True).start()
    if rank is not None:
        _take_share_of_cores(rank, int(os.environ["MS_WORKER_NUM"]))

    import zoo_core

    try:
        with sigterm_interrupts():
            send(link, result=asdict(zoo_core.train(**call)))
    except (Exception, KeyboardInterrupt) as error:
        status, message = explain(error)
        send(link, status=status, error=message, traceback=traceback.format_exc())
    threading.Event().wait()  # leaving now would look like a failure to the others


def _die_with_launcher(link: socket.socket) -> None:
    try:
        link.recv(1)
    finally:
        os.kill(os.getpid(), signal.SIGKILL)


def _take_share_of_cores(rank: int, workers: int) -> None:
    """MindSpore's threads wait by spinning, so workers that share cores slow each other badly."""
    cores = sorted(os.sched_getaffinity(0))
    share = cores[rank * len(cores) // workers : (rank + 1) * len(cores) // workers] or [cores[rank % len(cores)]]
    os.sched_setaffinity(0, share)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
