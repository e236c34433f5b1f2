"""Keeps one compiled graph from shaping the next.

MindSpore compiles `x[i]`, `a + b` and Python's other operators through one global table of overloads for each. When an
overload has a side effect, it marks the whole table for the rest of the process. Later graphs then add their gradients
up in another order than a fresh process does, so a resumed run would not be exact. So each graph gets new tables.
"""

import sys
from contextlib import AbstractContextManager
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from mindspore import ops
from mindspore.graph._parse import parser
from mindspore.ops.composite import multitype_ops

from zoo_core.base.context import replaced

_HOMES = [
    module
    for name, module in sys.modules.items()
    if name.startswith(f"{multitype_ops.__name__}.") and name.endswith("_impl")
]


def fresh_overloads() -> AbstractContextManager[None]:
    """Returns a context for one call of the compiler, which looks each name up in the map that this replaces."""
    fresh: dict[Any, Any] = {}
    for module in _HOMES:
        copy = _imported_again(module)
        tables = {name: value for name, value in vars(module).items() if isinstance(value, ops.MultitypeFuncGraph)}
        fresh |= {table: vars(copy)[name] for name, table in tables.items() if vars(copy)[name] is not table}
    usual = {name: fresh.get(value, value) for name, value in parser.convert_object_map.items()}
    return replaced(parser, "convert_object_map", usual | fresh | {map: ops.Map()})


def _imported_again(module: ModuleType) -> ModuleType:
    """A table keeps some of its settings in C++ alone, so only its module can make its like."""
    assert module.__spec__ is not None and module.__spec__.loader is not None
    copy = module_from_spec(module.__spec__)
    module.__spec__.loader.exec_module(copy)
    return copy
