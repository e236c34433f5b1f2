"""MindSpore's compile cache, made safe.

Left alone, it serves the nth graph of the last process as the nth of this one, whatever has changed. So it gets a
folder of this process's own, which holds the graph with the right key or nothing.
"""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from mindspore import nn
from mindspore.graph import api

from zoo_core.base.cache import cache_folder
from zoo_core.base.context import replaced, setting
from zoo_core.base.files import sha256, whole_folder
from zoo_core.runtime.graph_keys import graph_key

_SWITCH, _PATH = "MS_COMPILER_CACHE_ENABLE", "MS_COMPILER_CACHE_PATH"
_STAMP = "compile_dependency.hash"
_KEPT = 100  # graphs, of up to a few MB each
_MAY_LAG = 4  # MindSpore numbers the graphs too, but need not count one that failed
_CONTEXT: ContextVar[Callable[[], object] | None] = ContextVar("graph_context", default=None)
_FOLDER_PREFIX = "zoo-graph-"
# The C++ file that an error names, if MindSpore could not write a graph as MindIR or make its folder.
_IN_THE_CACHE = re.compile(r"(compile_cache\w*|mindir_exporter|dump_proto|file_utils|debug/common)\.cc")
_compiles = count(1)

# The variables are set only under the engine's lock, but a process that another thread starts meanwhile inherits them.
if Path(os.environ.get(_PATH, "")).name.startswith(_FOLDER_PREFIX):
    os.environ.pop(_SWITCH, None)
    del os.environ[_PATH]


def caching_graphs(context: Callable[[], object]) -> AbstractContextManager[object]:
    """`context` gives, as JSON, whatever else may shape the graphs that are compiled inside."""
    return setting(_CONTEXT, context)


def compile_cached(cell: nn.Cell, inputs: Any, arguments: list[Any]) -> None:
    context = _CONTEXT.get()
    if context is None or {_SWITCH, _PATH, "MS_ROLE"} & os.environ.keys():  # the user's own choice, or a cluster
        cell.compile(*arguments)
        return
    entry = cache_folder("graphs") / graph_key(cell, inputs, context())
    folder = _process_folder() / "rank_0" / "graph_cache"
    folder.mkdir(parents=True, exist_ok=True)
    for file in folder.iterdir():
        if file.name != _STAMP:  # MindSpore writes that with its first graph only
            file.unlink()
    offered = _offer(entry, folder, next(_compiles))
    try:
        with _cache_turned_on():
            cell.compile(*arguments)
    except RuntimeError as error:
        if not (offered or _IN_THE_CACHE.search(str(error))):  # a graph that is offered has compiled before
            raise
        cell.compile(*arguments)
        return
    with suppress(OSError):  # a graph that cannot be kept costs the next run a few seconds
        _keep(entry, folder, offered)


@contextmanager
def _cache_turned_on() -> Iterator[None]:
    os.environ.update({_PATH: str(_process_folder()), _SWITCH: "1"})
    try:
        # To find a graph's sources, MindSpore makes each module that the main script imports anew, which replaces
        # sys.stderr. The key has the sources already.
        with replaced(api, "_get_compile_cache_dep_files", lambda: [__file__]):
            yield
    finally:
        del os.environ[_SWITCH], os.environ[_PATH]


@cache
def _process_folder() -> Path:
    """MindSpore reads the path once."""
    folder = Path(tempfile.mkdtemp(prefix=_FOLDER_PREFIX))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _offer(entry: Path, folder: Path, compiles: int) -> str | None:
    """Returns the checksum of the graph, if there is a whole one."""
    with suppress(OSError):  # another process may be removing it
        for graph in entry.glob("*.mindir"):
            if sha256(graph) == graph.stem:
                if not (folder / _STAMP).exists():
                    shutil.copyfile(entry / _STAMP, folder / _STAMP)
                for number in range(max(compiles - _MAY_LAG, 0), compiles):
                    shutil.copyfile(graph, folder / f"compile_cache_{number}.mindir")
                entry.touch()
                return graph.stem
    return None


def _keep(entry: Path, folder: Path, offered: str | None) -> None:
    from filelock import FileLock

    written = [graph for graph in folder.glob("*.mindir") if sha256(graph) != offered]
    if not written:
        return
    with FileLock(entry.parent / "lock"):
        entries = sorted(filter(Path.is_dir, entry.parent.iterdir()), key=lambda each: each.stat().st_mtime)
        for old in (entry, *entries[: 1 - _KEPT]):
            shutil.rmtree(old, ignore_errors=True)
        with whole_folder(entry) as partial:
            shutil.copyfile(written[0], partial / f"{sha256(written[0])}.mindir")
            shutil.copyfile(folder / _STAMP, partial / _STAMP)
