"""The cores and the memory that this process may use, which in a container are fewer than the machine has."""

import ctypes
import math
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from zoo_core.errors import UserError

if TYPE_CHECKING:
    from zoo_core.config import Config

CGROUP = Path("/sys/fs/cgroup")
_NO_MEMORY = re.compile(
    r"bad_alloc|out of memory|memory (is not|isn't|not) enough|alloc\w* (\w+ )*failed", re.IGNORECASE
)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def core_quota() -> int:
    limit = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us") + _numbers("cpu/cpu.cfs_period_us")
    return min(math.ceil(limit[0] / limit[1]), cores()) if len(limit) == 2 else cores()


def memory() -> int:
    import psutil

    return min([psutil.virtual_memory().total, *_numbers("memory.max"), *_numbers("memory/memory.limit_in_bytes")])


def return_free_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _numbers(name: str) -> list[int]:
    """Nothing if there is no such limit."""
    try:
        words = (CGROUP / name).read_text().split()
    except OSError:
        return []
    return list(map(int, words)) if all(map(str.isdigit, words)) else []


def to_save_memory(config: "Config") -> str:
    options = config.flat()
    sizes = [
        f"{key} ({options[key]})" for key in ("data.max_length", "data.max_context", "data.size") if key in options
    ]
    return (
        f"Lower --batch-size ({config.train.batch_size}) and raise --accumulate to keep the same updates, or lower "
        f"{' or '.join([*sizes, f'train.eval_batch_size ({config.train.eval_batch_size})'])}, or take a smaller model."
    )


@contextmanager
def explaining_lack_of_memory(config: "Config") -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            raise UserError(f"There is not enough memory. {to_save_memory(config)}") from error
        raise
