"""The libraries of kernels: which groups are in use, and calling a kernel on numpy arrays."""

import ctypes
import os
import threading
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path

import numpy as np
from mindspore import ops
from numpy.typing import ArrayLike

from zoo_core.base import machine
from zoo_core.base.console import say
from zoo_core.base.context import setting
from zoo_core.base.errors import UserError, counted, suggest
from zoo_core.config import registry
from zoo_core.ops.building import CannotBuild, built_library
from zoo_core.runtime.device import on_cpu
from zoo_core.runtime.onednn import avoid_reference_convolutions

Sources = tuple[Path, ...]
"""The source files of a package's library. The core's library is named by none."""

GROUPS: dict[str, Sources] = dict.fromkeys(
    ("activation", "attention", "convolution", "dense", "layer-norm", "log-sum-exp", "table", "update"), ()
)
"""The core's groups, and those of the packages that have been imported."""
_ALL = "all"
_ONNX = "for ONNX"
_STOCK: ContextVar[frozenset[str]] = ContextVar("stock", default=frozenset())
_FAILURES = {
    1: (MemoryError, "has no room for its scratch"),
    2: (IndexError, "got an id that lies outside its table"),
    3: (TypeError, "got another number of tensors or slots than its C function takes"),
    4: (RuntimeError, "cannot reach the other workers"),
}


def stock_operators(groups: Collection[str] = (_ALL,)) -> AbstractContextManager[object]:
    """Cells that are run or compiled inside use only MindSpore's own operators, as a graph that is exported must."""
    avoid_reference_convolutions()
    return setting(_STOCK, _STOCK.get() | frozenset(groups))


def traced_for_onnx() -> AbstractContextManager[object]:
    """Inside, an operation that has an ONNX form stays one step of a graph, and any other becomes its fallback."""
    return stock_operators((_ALL, _ONNX))


@ops.constexpr(reuse_result=False)
def writing_onnx() -> bool:
    """Tells whether the cell is being traced for an ONNX file."""
    return _ONNX in _STOCK.get()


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


class _Call(ctypes.Structure):
    """A Call of c/calls.c."""

    _fields_ = tuple((name, ctypes.c_void_p) for name in ("kernel", "count", "values", "ranks", "shapes"))


class KernelCalls:
    """Makes one call to C that runs kernels in turn, on contiguous tensors whose ranks are fixed."""

    def __init__(self, calls: Sequence[tuple[tuple[str | None, str], Sequence[int]]], ranks: Sequence[int]) -> None:
        """A call has its kernel's group and function, and the numbers of its inputs and then its outputs."""
        self._names = [name for (_, name), _ in calls]
        tensors = [number for _, numbers in calls for number in numbers]
        self._addresses, self._sizes = (ctypes.c_int64 * len(tensors))(), (ctypes.c_int64 * sum(ranks))()
        starts = list(accumulate((8 * rank for rank in ranks), initial=ctypes.addressof(self._sizes)))
        self._ranks = (ctypes.c_int32 * len(tensors))(*[ranks[number] for number in tensors])
        self._shapes = (ctypes.c_int64 * len(tensors))(*[starts[number] for number in tensors])
        self._calls, first = (_Call * len(calls))(), 0
        for at, ((group, name), numbers) in enumerate(calls):
            kernel = ctypes.c_void_p.from_buffer(getattr(_loaded(group), name)).value
            tables = self._addresses, self._ranks, self._shapes
            rows = [ctypes.addressof(table) + first * ctypes.sizeof(table._type_) for table in tables]
            self._calls[at] = _Call(kernel, len(numbers), *rows)
            first += len(numbers)
        self._tables = np.ctypeslib.as_array(self._addresses), np.ctypeslib.as_array(self._sizes)

    def __call__(self, addresses: ArrayLike, sizes: ArrayLike) -> None:
        """Takes the address of each argument of each call, and the shapes of the tensors, each in one row."""
        self._tables[0][:], self._tables[1][:], failed = addresses, sizes, ctypes.c_int()
        if why := core_library().run_calls(self._calls, len(self._calls), ctypes.byref(failed)):
            kind, cause = _FAILURES[why]
            raise kind(f"The kernel {self._names[failed.value]} {cause}.")


def call(name: str, *arrays: np.ndarray, group: str | None = None) -> None:
    calls = _one_call(group, name, tuple(array.ndim for array in arrays), _loaded(group), threading.get_ident())
    calls([array.ctypes.data for array in arrays], [size for array in arrays for size in array.shape])


@lru_cache(1024)
def _one_call(group: str | None, name: str, ranks: tuple[int, ...], *_: object) -> KernelCalls:
    """The further arguments only key the cache: a thread writes into the tables of its calls."""
    return KernelCalls([((group, name), range(len(ranks)))], ranks)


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
        return f"{error}; unset CC, and zoo finds a compiler" if os.environ.get("CC") and not core else str(error)
    except OSError as error:  # such as a cache on a disk that may not hold programs
        return str(error) if core else f"{error}; set ZOO_CACHE to another folder"
    if ":" in str(file):
        return f"MindSpore cannot load {file}; set ZOO_CACHE to a folder with no colon in its path"
    if not core:
        library.start_threads(machine.core_quota())
    return library
