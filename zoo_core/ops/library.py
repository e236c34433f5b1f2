"""The libraries of kernels: which groups are in use, and calling a kernel on numpy arrays."""

import ctypes
import os
import struct
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from itertools import accumulate, chain
from pathlib import Path

import numpy as np
from mindspore import ops

from zoo_core.base import machine
from zoo_core.base.console import say
from zoo_core.base.errors import UserError, counted, suggest
from zoo_core.config import registry
from zoo_core.ops.building import CannotBuild, built_library
from zoo_core.runtime.context import setting
from zoo_core.runtime.device import on_cpu
from zoo_core.runtime.onednn import avoid_reference_convolutions

Sources = tuple[Path, ...]
"""The source files of a package's library. The core's library is named by none."""

GROUPS: dict[str, Sources] = dict.fromkeys(
    ("activation", "attention", "convolution", "dense", "layer-norm", "log-sum-exp", "table", "update"), ()
)
"""The core's groups, and those of the packages that have been imported."""
_ALL = "all"
_STOCK: ContextVar[frozenset[str]] = ContextVar("stock", default=frozenset())
_FAILURES = {
    1: (MemoryError, "has no room for its scratch"),
    2: (IndexError, "got an id that lies outside its table"),
    3: (TypeError, "got another number of tensors or slots than its C function takes"),
}


def stock_operators(groups: Collection[str] = (_ALL,)) -> AbstractContextManager[object]:
    """Cells that are run or compiled inside use only MindSpore's own operators, as a graph that is exported must."""
    avoid_reference_convolutions()
    return setting(_STOCK, _STOCK.get() | frozenset(groups))


@ops.constexpr(reuse_result=False)
def fused(group: str) -> bool:
    """Tells whether a cell should run this group's kernels, or else its fallback on stock operators.

    A graph keeps the answer that it was compiled with.
    """
    if group not in GROUPS:
        raise ValueError(f"No group of kernels is called '{group}'. Import the module that has its kernels.Group.")
    if (_STOCK.get() | _turned_off(os.environ.get("ZOO_STOCK", ""))) & {group, _ALL} or not on_cpu():
        return False
    if isinstance(reason := _library(()), str):
        say(f"Running on stock operators, which is slower. The fused kernels are missing: {reason}.", once=True)
    elif isinstance(reason := _library(GROUPS[group]), str):
        say(f"The kernels '{group}' are missing, so their slower fallback runs: {reason}.", once=True)
    return not isinstance(reason, str)


def in_use() -> dict[str, str]:
    """Returns the groups that `fused` allows, with the file of each, which a graph from the cache needs."""
    return {group: str(library_file(group)) for group in sorted(GROUPS) if fused(group)}


def fault_of(group: str) -> str | None:
    """Returns why its library cannot be had, if it cannot."""
    return reason if isinstance(reason := _library(GROUPS[group]), str) else None


def describe() -> str:
    off = _turned_off(os.environ.get("ZOO_STOCK", ""))
    if _ALL in off:
        return "stock operators, as ZOO_STOCK asks"
    if isinstance(reason := _library(()), str):
        return f"stock operators: {reason}"
    exceptions = f", but for {', '.join(sorted(off))}" if off else ""
    return f"fused, on {counted(machine.core_quota(), 'thread')}{exceptions}"


def library_file(group: str | None = None) -> Path:
    return Path(_loaded(group)._name)


def core_library() -> ctypes.CDLL:
    return _loaded(None)


class KernelCall(ctypes.Structure):
    """A Call of c/replay.c. Its attribute `table` holds what it points at."""

    _fields_ = tuple((name, ctypes.c_void_p) for name in ("kernel", "count", "values", "ranks", "shapes"))


def kernel_call(name: str, arrays: Sequence[np.ndarray], group: str | None = None) -> KernelCall:
    """Binds a kernel to contiguous inputs and then outputs. A package's kernel is found by its `group`."""
    count, ranks = len(arrays), [array.ndim for array in arrays]
    table = ctypes.create_string_buffer(8 * (2 * count + sum(ranks)) + 4 * count)
    values = ctypes.addressof(table)
    *shapes, end = accumulate((8 * rank for rank in ranks), initial=values + 16 * count)
    addresses = [array.__array_interface__["data"][0] for array in arrays]
    sizes = chain.from_iterable(array.shape for array in arrays)
    struct.pack_into(f"{2 * count + sum(ranks)}q{count}i", table, 0, *addresses, *shapes, *sizes, *ranks)
    made = KernelCall(_address_of(name, group), count, values, end, values + 8 * count)
    made.table = table
    return made


def call(name: str, *arrays: np.ndarray, group: str | None = None) -> None:
    if why := core_library().run_calls(ctypes.byref(kernel_call(name, arrays, group)), 1, ctypes.byref(ctypes.c_int())):
        raise failure_of(name, why)


def failure_of(name: str, why: int) -> Exception:
    kind, cause = _FAILURES[why]
    return kind(f"The kernel {name} {cause}.")


def _address_of(name: str, group: str | None) -> int | None:
    return ctypes.c_void_p.from_buffer(getattr(_loaded(group), name)).value


@cache
def _turned_off(setting: str) -> frozenset[str]:
    names = frozenset(filter(None, setting.split(",")))
    if names <= {_ALL, *GROUPS}:
        return names
    known = sorted({*GROUPS, *(entry.name for entry in registry.entries("kernel"))})
    if name := min(names.difference(known, [_ALL]), default=None):
        raise UserError(f"ZOO_STOCK names '{name}'.{suggest(name, known)} Give all, or some of {','.join(known)}.")
    return names


def _loaded(group: str | None) -> ctypes.CDLL:
    library = _library(GROUPS[group] if group else ())
    assert not isinstance(library, str), "ask `fused` first"
    return library


@cache
def _library(sources: Sources) -> ctypes.CDLL | str:
    """Loads the library of these sources, or returns the reason why there is none."""
    core = _library(()) if sources else None
    if isinstance(core, str):
        return core
    if absent := [source for source in sources if not source.is_file()]:
        return f"there is no {absent[0]}; its package must install it as package data"
    try:
        file = built_library(sources, Path(core._name) if core else None)
        library = ctypes.CDLL(str(file))
    except CannotBuild as error:
        return str(error) if core else f"{error}; install gcc or clang, or name one in CC"
    except OSError as error:  # such as a cache on a disk that may not hold programs
        return str(error) if core else f"{error}; set ZOO_CACHE to another folder"
    if ":" in str(file):
        return f"MindSpore cannot load {file}; set ZOO_CACHE to a folder with no colon in its path"
    if not core:
        library.start_threads(machine.core_quota())
    return library
