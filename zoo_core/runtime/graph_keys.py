"""Names a graph by all that shapes it: the cell with its constants, the inputs' shapes, and the code."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import mindspore
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from zoo_core.base.context import setting
from zoo_core.base.files import digest, sha256

_ENGINE = ("mindspore", "numpy")  # known by their versions
# What compiling a cell leaves on it.
_TRACES = ("arguments_key", "compile_phase", "current_phase", "__parse_method__")
_UNNAMED: ContextVar[Mapping[str, Any] | None] = ContextVar("unnamed", default=None)


def shaped_by(values: Mapping[str, Any]) -> AbstractContextManager[object]:
    """Inside, a key also holds these constants and functions, which shape a graph although no cell names them."""
    return setting(_UNNAMED, values)


def graph_key(cell: nn.Cell, inputs: Any, *more: object) -> str:
    cells = list(cell.cells_and_names())
    described = [(path, _name(type(inner)), inner.training, _attributes(inner)) for path, inner in cells]
    parameters = [(path, _described(parameter)) for path, parameter in cell.parameters_and_names()]
    unnamed = _UNNAMED.get() or {}
    modules = {base.__module__ for _, inner in cells for base in type(inner).__mro__}
    modules |= {getattr(value, "fn", value).__module__ for value in unnamed.values() if callable(value)}
    versions = mindspore.__version__, np.__version__, sys.version
    return digest(
        described, parameters, shapes_of(inputs), _described(unnamed), sorted(_code(modules)), versions, *more
    )


def shapes_of(inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return tuple((name, shapes_of(item)) for name, item in inputs.items())
    if isinstance(inputs, tuple | list):
        return tuple(map(shapes_of, inputs))
    return inputs.shape, inputs.dtype


@cache
def _usual() -> frozenset[str]:
    """MindSpore's bookkeeping, less what a program can change a graph with."""
    names = (name for name in vars(nn.Cell()) if not name.endswith(("_hook", "_buffers", "_graph_flags")))
    return frozenset([*names, *_TRACES])


def _attributes(cell: nn.Cell) -> dict[str, Any]:
    return {name: _described(value) for name, value in vars(cell).items() if name not in _usual()}


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _described(value: Any) -> Any:
    if isinstance(value, Parameter):
        return value.name, value.shape, str(value.dtype), value.requires_grad
    if isinstance(value, Tensor | np.ndarray):
        array = np.ascontiguousarray(value.asnumpy() if isinstance(value, Tensor) else value)
        return value.shape, str(value.dtype), hashlib.sha256(array.data).hexdigest()
    if isinstance(value, ops.Primitive):
        return value.name, _described(value.attrs), _described(getattr(value, "init_attrs", None))
    if isinstance(value, Mapping):
        return sorted(((str(name), _described(item)) for name, item in value.items()), key=lambda pair: pair[0])
    if isinstance(value, tuple | list):
        return list(map(_described, value))
    if value is None or isinstance(value, int | float | str | np.number | mindspore.dtype.Type):
        return repr(value)
    if isinstance(value, FunctionType):
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        constants = [each for each in (*held, *value.__code__.co_consts) if not callable(each)]
        return value.__qualname__, value.__code__.co_code.hex(), value.__code__.co_names, _described(constants)
    return _name(type(value))


def _code(names: Iterable[str]) -> Iterator[str]:
    """Yields digests of these modules' source and constants, and of what they import from their packages or zoo."""
    waiting, seen = list(names), set()
    packages = {name.partition(".")[0] for name in waiting}
    while waiting:
        name = waiting.pop()
        package, file = name.partition(".")[0], getattr(sys.modules.get(name), "__file__", None)
        if name in seen or package in _ENGINE or package in sys.stdlib_module_names or not file:
            continue
        seen.add(name)
        yield name + sha256(Path(file))
        if package not in packages and not package.startswith("zoo_"):
            continue
        for key, value in vars(sys.modules[name]).items():
            if isinstance(value, ModuleType):
                if value.__name__ != f"{name}.{key}":  # a package has those that happen to be imported by now
                    waiting.append(value.__name__)
            elif isinstance(value, int | float | str | tuple | Tensor | np.ndarray) and not key.startswith("__"):
                yield digest(name, key, _described(value))
            elif isinstance(home := getattr(getattr(value, "fn", value), "__module__", None), str):  # fn: a constexpr
                waiting.append(home)
