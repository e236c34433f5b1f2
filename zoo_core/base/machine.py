"""The cores and the memory that this process may use, which in a container are fewer than the machine has."""

import ctypes
import math
import os
import platform
from pathlib import Path

from zoo_core.base.errors import UserError

THREADS = "ZOO_THREADS"
CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def core_quota() -> int:
    """How many threads may compute: a container's limit, or fewer if the user says so."""
    limit = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us") + _numbers("cpu/cpu.cfs_period_us")
    allowed = min(math.ceil(limit[0] / limit[1]), cores()) if len(limit) == 2 else cores()
    if (asked := os.environ.get(THREADS, "")) and not (asked.isdecimal() and int(asked)):
        raise UserError(f"{THREADS} is '{asked}'. Give it a whole number above 0, or unset it.")
    return min(int(asked or allowed), allowed)


def memory_limit() -> int:
    """Returns the bytes of memory that this process may use, which in a container are fewer than the machine has."""
    import psutil

    return min([psutil.virtual_memory().total, *_numbers("memory.max"), *_numbers("memory/memory.limit_in_bytes")])


def return_free_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _numbers(name: str) -> list[int]:
    """Returns the numbers in a file of the process's cgroup, or none if it sets no limit."""
    try:
        words = (CGROUP / name).read_text(encoding="ascii").split()
    except OSError:
        return []
    return list(map(int, words)) if all(map(str.isdigit, words)) else []
