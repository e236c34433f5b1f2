"""Collectives on a CPU through MPICH, which are much faster than MindSpore's, in processes that msrun started."""

import ctypes
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from zoo_core.base.console import say
from zoo_core.runtime.lifelines import Gather, Lifelines, own_address

_SPIN_SECONDS = 0.1
_GRACE_SECONDS = 1.0  # a worker that has finished may leave while the others still read its last message
_THREAD_MULTIPLE = 3


def installed_library() -> Path | None:
    """Returns the library of the extra `mpi`. Another MPI would not start without its own launcher."""
    try:
        found = [Path(str(file.locate())) for file in files("mpich") or () if file.name == "libmpi.so.12"]
    except PackageNotFoundError:
        return None
    return found[0] if found and find_spec("mpi4py") else None


class Mpi:
    """One channel among all workers. Two threads need one each."""

    def __init__(self, communicator: Any, lifelines: Lifelines) -> None:
        self._communicator, self._lifelines = communicator, lifelines
        self._calling = threading.Lock()
        threading.Thread(target=self._leave_if_stuck, name="zoo-mpi", daemon=True).start()

    def another(self) -> "Mpi":
        return Mpi(self._communicator.Dup(), self._lifelines)

    def add_up(self, values: np.ndarray) -> None:
        from mpi4py.MPI import IN_PLACE

        self._run(self._communicator.Iallreduce, IN_PLACE, values)

    def gather(self, message: bytes) -> list[bytes]:
        sizes = np.empty(self._communicator.size, np.int64)
        self._run(self._communicator.Iallgather, np.array([len(message)], np.int64), sizes)
        everything = np.empty(sizes.sum(), np.uint8)
        self._run(self._communicator.Iallgatherv, message, (everything, sizes.tolist()))
        return [part.tobytes() for part in np.split(everything, np.cumsum(sizes)[:-1])]

    def _run(self, collective: Callable[..., Any], *buffers: Any) -> None:
        self._lifelines.check()
        with self._calling:
            request, began = collective(*buffers), time.monotonic()
            while not request.Test():
                self._lifelines.check(after=_GRACE_SECONDS)
                if time.monotonic() - began < _SPIN_SECONDS:
                    os.sched_yield()
                else:
                    time.sleep(0.001)

    def _leave_if_stuck(self) -> None:
        """A call that meets a broken connection may try to reconnect without end."""
        self._lifelines.lost.wait()
        if not self._calling.acquire(timeout=10 * _GRACE_SECONDS):
            say(f"Error: {self._lifelines.error()}")
            os._exit(1)
        self._calling.release()


def start_mpi(library: Path, rank: int, size: int, gather: Gather, lifelines: Lifelines) -> Mpi:
    """MPICH learns of the other workers from its launcher. A thread plays that part, and exchanges by `gather`."""
    ours, theirs = socket.socketpair()
    launched = {"PMI_FD": str(theirs.detach()), "PMI_RANK": str(rank), "PMI_SIZE": str(size)}
    interfaces = {each.address: name for name, its in psutil.net_if_addrs().items() for each in its}
    os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")  # UCX, the other one, crashes when a worker is lost
    os.environ.setdefault("MPIR_CVAR_NOLOCAL", "1")  # shared memory is little faster, and is small in a container
    os.environ.setdefault("FI_PROVIDER", "tcp")
    os.environ.setdefault("FI_TCP_IFACE", interfaces.get(own_address(), "lo"))
    os.environ.update(launched, MPI4PY_LIBMPI=str(library))
    job = gather(uuid.uuid4().hex)[0]
    threading.Thread(target=_serve_pmi, args=(ours, job, size, gather), name="zoo-pmi", daemon=True).start()
    # Not through mpi4py, which would keep that thread from running, and wait for the other workers at exit.
    ctypes.CDLL(str(library)).MPI_Init_thread(None, None, _THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
    for name in launched:
        del os.environ[name]
    for mapped in psutil.Process().memory_maps():  # MPICH would remove this only in MPI_Finalize
        if mapped.path.startswith("/dev/shm/mpich_"):
            Path(mapped.path).unlink(missing_ok=True)
    from mpi4py.MPI import COMM_WORLD

    return Mpi(COMM_WORLD, lifelines)


def _serve_pmi(link: socket.socket, job: str, size: int, gather: Gather) -> None:
    """Speaks version 1 of the process management interface: a store of texts, which a barrier shares."""
    put_here: dict[str, str] = {}
    shared = {"PMI_process_mapping": f"(vector,(0,{size},1))"}
    fixed = {
        "init": "response_to_init pmi_version=1 pmi_subversion=1",
        "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
        "get_appnum": "appnum appnum=0",
        "get_my_kvsname": f"my_kvsname kvsname={job}",
        "finalize": "finalize_ack",
    }
    with link, link.makefile(encoding="ascii") as lines:
        for line in lines:
            fields = dict(word.partition("=")[::2] for word in line.split())
            if (command := fields["cmd"]) == "put":
                put_here[fields["key"]], answer = fields["value"], "put_result rc=0"
            elif command == "get":
                value = shared.get(fields["key"])
                answer = f"get_result rc=0 value={value}" if value else "get_result rc=1 msg=unknown"
            elif command == "barrier_in":
                for entries in gather(put_here):
                    shared |= entries
                answer = "barrier_out rc=0"
            elif command in fixed:
                answer = f"{fixed[command]} rc=0"
            else:
                return
            link.sendall(f"cmd={answer}\n".encode())
