"""Lets an operation stand in for the operators that a converted network calls directly, in a compiled graph.

MindSpore's compiler looks each name up in a map before it uses it. So one map catches an operator that a cell holds,
one that `construct` builds, and those inside functions such as `ops.max_pool2d`. The network itself does not change.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mindspore import jit_class, nn, ops
from mindspore.graph._parse import parser

from zoo_core.base.context import replaced
from zoo_core.ops.library import fused
from zoo_core.ops.operation import BY_PRIMITIVE
from zoo_core.runtime.compiled import around_compiling
from zoo_core.runtime.graph_keys import shaped_by


def convert_held(cell: nn.Cell) -> None:
    """Marks a cell whose direct calls may run kernels."""
    cell.converts_calls = True


@around_compiling
@contextmanager
def _standing_in(graph: nn.Cell) -> Iterator[None]:
    cells = [cell for _, cell in graph.cells_and_names()]
    converted = [cell for cell in cells if vars(cell).get("converts_calls")]
    functions = {
        name: record.primitives[name]
        for name, record in BY_PRIMITIVE.items()
        if converted and record.in_graphs and fused(record.group)
    }
    if not functions:
        yield
        return
    # The compiler does not tell which cell calls a function. So beside a cell that keeps its stock operators, only the
    # operators that the other cells hold are safe to replace.
    any_kept = any(getattr(cell, "keeps_stock_cells", False) for cell in cells)
    only = _held_by(converted) - _held_by([cell for cell in cells if cell not in converted]) if any_kept else None
    stand_ins = _StandIns(parser.convert_object_map, functions, only)
    with replaced(parser, "convert_object_map", stand_ins), shaped_by(functions | {"any_kept": any_kept}):
        yield


def _held_by(cells: list[nn.Cell]) -> set[int]:
    return {id(value) for cell in cells for value in vars(cell).values() if isinstance(value, ops.Primitive)}


class _StandIns(dict[Any, Any]):
    """The compiler's map, which gains an operator or its class when the compiler first asks for it."""

    def __init__(self, usual: Mapping[Any, Any], functions: Mapping[str, Callable[..., Any]], only: set[int] | None):
        super().__init__({**usual, NotImplemented: None})  # a graph has no value for NotImplemented
        self.functions, self.only = functions, only

    def __contains__(self, value: object) -> bool:
        if super().__contains__(value):
            return True
        kind = value if isinstance(value, type) else type(value)
        if not issubclass(kind, ops.Primitive) or kind.__name__ not in self.functions:
            return False
        if self.only is not None and id(value) not in self.only:
            return False
        self[value] = _Builder(kind) if value is kind else _StandIn(value, self.functions[kind.__name__])
        return True


@jit_class
class _StandIn:
    """Is called in place of an operator. Its function gets what it would get in a loaded model."""

    def __init__(self, stock: ops.Primitive, function: Callable[..., Any]) -> None:
        self.function = function
        self.stock = (stock,)  # the compiler does not look the items of a tuple up
        inputs = inspect.signature(stock.__call__).parameters.values()
        self.defaults = tuple(
            None if each.default is each.empty else each.default for each in inputs if each.kind != each.VAR_POSITIONAL
        )
        # The newer operators pass the arguments that they were built with as their last inputs.
        is_newer = type(stock).__init__.__code__.co_qualname.startswith("prim_arg_register")
        self.built_with = tuple(stock.attrs[name] for name in stock.init_attrs) if is_newer else ()
        offered, wanted = stock.get_attr_dict() | stock.attrs, inspect.getfullargspec(function).kwonlyargs
        self.attributes = {name: offered[name] for name in wanted if name in offered}

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        if named:
            return self.stock[0](*inputs, **named)
        outputs = self.function(*(inputs + self.defaults[len(inputs) :] + self.built_with), **self.attributes)
        return self.stock[0](*inputs) if outputs is None else outputs


@jit_class
class _Builder:
    """Is called in place of an operator's class."""

    def __init__(self, kind: type) -> None:
        self.stock, self.number = (kind,), id(kind)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if ops.isconstant(arguments) and ops.isconstant(tuple(named.values())):
            return _stand_in_for_new(self.number, arguments, named)
        return self.stock[0](*arguments, **named)


@ops.constexpr(reuse_result=False)
def _stand_in_for_new(number: int, arguments: tuple[Any, ...], named: dict[str, Any]) -> _StandIn:
    """The map keeps it alive, since the compiler knows an object by its address."""
    stand_ins = parser.convert_object_map
    kind = next(each for each in stand_ins if id(each) == number)
    stock = kind(*arguments, **named)
    return stand_ins.setdefault(stock, _StandIn(stock, stand_ins.functions[kind.__name__]))
