"""Whether the kernels are in use, and calling one on numpy arrays."""

import ctypes
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import accumulate, chain
from pathlib import Path

import numpy as np
from mindspore import ops

from zoo_core import machine
from zoo_core.console import say
from zoo_core.engine import on_cpu
from zoo_core.errors import UserError, counted, suggest
from zoo_core.kernels.building import CannotBuild, built_library

GROUPS = (
    "activation", "attention", "convolution", "dense", "fields", "layer-norm", "log-sum-exp", "lstm", "rounding",
    "spelling", "table", "update",
)  # fmt: skip
_STOCK: ContextVar[frozenset[str]] = ContextVar("stock", default=frozenset())
_FAILURES = {1: MemoryError("a kernel has no room for its scratch"), 2: IndexError("an id lies outside its table")}


@contextmanager
def stock_operators(groups: Collection[str] = GROUPS) -> Iterator[None]:
    """Cells that are run or compiled inside use only MindSpore's own operators, as a graph that is exported must."""
    token = _STOCK.set(_STOCK.get() | frozenset(groups))
    try:
        yield
    finally:
        _STOCK.reset(token)


@ops.constexpr(reuse_result=False)
def fused(group: str) -> bool:
    """Whether to use a group of kernels. A graph keeps the answer that it was compiled with."""
    assert group in GROUPS
    wanted = group not in _STOCK.get() and group not in _turned_off(os.environ.get("ZOO_STOCK", ""))
    if not (wanted and on_cpu()):
        return False
    if isinstance(reason := _library(), str):
        say(f"Running on stock operators, which is slower. The fused kernels are missing: {reason}.", once=True)
        return False
    return True


def in_use() -> list[str]:
    """The groups that `fused` allows, and the file that they come from."""
    groups = list(filter(fused, GROUPS))
    return [*groups, str(library_file())] if groups else []


def describe() -> str:
    off = _turned_off(os.environ.get("ZOO_STOCK", ""))
    if len(off) == len(GROUPS):
        return "stock operators, as ZOO_STOCK asks"
    if isinstance(reason := _library(), str):
        return f"stock operators: {reason}"
    return f"fused, on {counted(machine.core_quota(), 'thread')}" + (
        f", but for {', '.join(sorted(off))}" if off else ""
    )


def library_file() -> Path:
    return Path(_loaded()._name)


def call(name: str, *arrays: np.ndarray) -> None:
    """Inputs, then outputs. All must be contiguous."""
    count, ranks = len(arrays), [array.ndim for array in arrays]
    sizes = (ctypes.c_int64 * sum(ranks))(*chain.from_iterable(array.shape for array in arrays))
    shapes = list(accumulate((8 * rank for rank in ranks[:-1]), initial=ctypes.addressof(sizes)))
    pointers = ctypes.c_void_p * count
    tensors = pointers(*[array.ctypes.data for array in arrays])
    failure = getattr(_loaded(), name)(
        count, tensors, (ctypes.c_int * count)(*ranks), pointers(*shapes), None, None, None
    )
    if failure:
        raise _FAILURES[failure]


@cache
def _turned_off(setting: str) -> frozenset[str]:
    names = frozenset(GROUPS if setting == "all" else filter(None, setting.split(",")))
    for name in names.difference(GROUPS):
        raise UserError(f"ZOO_STOCK names '{name}'.{suggest(name, GROUPS)} Give all, or some of {','.join(GROUPS)}.")
    return names


def _loaded() -> ctypes.CDLL:
    library = _library()
    assert not isinstance(library, str), "ask `fused` first"
    return library


@cache
def _library() -> ctypes.CDLL | str:
    """Or why there is none."""
    try:
        file = built_library()
        library = ctypes.CDLL(str(file))
    except CannotBuild as error:
        return f"{error}; install gcc or clang, or name one in CC"
    except OSError as error:  # such as a cache on a disk that may not hold programs
        return f"{error}; set ZOO_CACHE to another folder"
    if ":" in str(file):
        return f"MindSpore cannot load {file}; set ZOO_CACHE to a folder with no colon in its path"
    library.start_threads(machine.core_quota())
    return library
