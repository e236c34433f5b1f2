"""`--workers N`: starts msrun on this machine, and sees to it that no process of it is left, however it ends.

Each process keeps a socket to this one, which makes up for what msrun does not do: rank 0 gets the user's terminal,
results and errors come back, and either side learns at once that the other has died.
"""

import contextlib
import json
import os
import selectors
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil

from zoo_core.base.cache import scratch_folder
from zoo_core.base.errors import Interrupted, UserError, WorkerError
from zoo_core.runs.result import Result
from zoo_core.training.signals import Signals


def launch(workers: int, call: Mapping[str, Any]) -> Result:
    """Starts workers that each call `train` with these arguments, and returns the result."""
    if sys.platform != "linux":
        raise UserError("MindSpore trains with several workers only on Linux. Use --accumulate for a larger batch.")
    signals = Signals()
    with scratch_folder() as folder, socket.socket(socket.AF_UNIX) as server, signals.deferred():
        (folder / "call.json").write_text(json.dumps(call, default=os.fspath), encoding="utf-8")
        with address(folder) as path:
            server.bind(path)
        server.listen(workers + 1)
        msrun = _start_msrun(workers, folder)
        watch = _Watch(server, folder)
        try:
            return watch.until_done(msrun, signals)
        finally:
            _end_all(msrun)
            watch.close()


def _start_msrun(workers: int, folder: Path) -> subprocess.Popen[bytes]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    programs = Path(sys.executable).parent  # msrun takes the interpreter only by one of these names, from the PATH
    python = "python3" if (programs / "python3").exists() else "python"
    command = [
        sys.executable,
        "-P",
        "-c",
        "from mindspore.parallel.cluster.run import main; main()",
        f"--worker_num={workers}",
        f"--local_worker_num={workers}",
        "--master_addr=127.0.0.1",
        f"--master_port={port}",
        f"--log_dir={folder}",
        "--join=True",
        f"--tail_worker_log={workers}",
        python,
        "-P",
        "-m",
        "zoo_core.cli.worker",
        str(folder),
    ]
    environment = os.environ | {"MS_WORKER_IP": "127.0.0.1", "DEVICE_NUM": str(workers)}
    environment["PATH"] = f"{programs}{os.pathsep}{os.environ.get('PATH', '')}"
    with (folder / "msrun.log").open("wb") as log:
        # In a session of its own, since it would answer Ctrl-C by killing the workers unsaved.
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, start_new_session=True
        )


class _Watch:
    def __init__(self, server: socket.socket, folder: Path) -> None:
        self._server, self._folder = server, folder
        self._selector = selectors.DefaultSelector()
        self._selector.register(server, selectors.EVENT_READ)
        self._pids: dict[int | None, int] = {}
        """By rank. The scheduler has none."""

    def until_done(self, msrun: subprocess.Popen[bytes], signals: Signals) -> Result:
        passed_on = False
        while True:
            events = self._selector.select(0.2)
            for key, _ in events:
                if key.fileobj is self._server:
                    self._accept()
                elif result := self._hear(*key.data):
                    return result
            if not events and msrun.poll() is not None:
                raise WorkerError(
                    f"msrun ended with status {msrun.returncode}. {self._log_of('worker_0') or self._log_of('msrun')}"
                )
            if signals.received and not passed_on:
                if 0 not in self._pids:
                    raise Interrupted(signals.received)
                os.kill(self._pids[0], signals.received)  # it tells the others, between two updates
                passed_on = True

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            if key.data:
                key.data[1].close()
        self._selector.close()

    def _accept(self) -> None:
        with self._server.accept()[0] as link:
            socket.send_fds(link, [b"."], [2])
            lines = link.makefile("rb", buffering=0)
        hello = json.loads(lines.readline() or '{"rank": -1, "pid": 0}')
        self._pids[hello["rank"]] = hello["pid"]
        self._selector.register(lines, selectors.EVENT_READ, (hello["rank"], lines))

    def _hear(self, rank: int | None, lines: Any) -> Result | None:
        who, log = ("The scheduler", "scheduler") if rank is None else (f"Worker {rank}", f"worker_{rank}")
        if not (line := lines.readline()):
            raise WorkerError(
                f"{who} died: it crashed, or was killed, perhaps for lack of memory. {self._log_of(log)}"
                "--resume goes on from the last checkpoint."
            )
        message = json.loads(line)
        if "result" in message or message["status"] > 128:
            if rank != 0:  # that one may still be saving
                return None
            if "result" in message:
                return Result(**message["result"])
            raise Interrupted(message["status"] - 128)
        text = message["error"] if rank == 0 and message["status"] == 2 else f"{who}: {message['error']}"
        raise (UserError if message["status"] == 2 else WorkerError)(text) from RuntimeError(message["traceback"])

    def _log_of(self, name: str) -> str:
        file = self._folder / f"{name}.log"
        last = file.read_text(errors="replace").strip().splitlines()[-8:] if file.exists() else []
        return "\n".join(["Its log ends:", *last, ""]) if last else ""


def _end_all(msrun: subprocess.Popen[bytes]) -> None:
    """The workers have process groups of their own, and outlive a signal to msrun."""
    processes = []
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(msrun.pid).suspend()  # so that it starts no more
        processes += psutil.Process(msrun.pid).children(recursive=True)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    msrun.kill()
    msrun.wait()
    psutil.wait_procs(processes, timeout=2)


@contextlib.contextmanager
def address(folder: Path) -> Iterator[str]:
    """Yields the socket's path through the folder's descriptor, since such a path may have only 107 bytes."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/link"
    finally:
        os.close(descriptor)


def send(link: socket.socket, **message: Any) -> None:
    link.sendall(json.dumps(message).encode() + b"\n")
