"""Gives a network that is built from `mindspore.nn` the fused kernels and keyed dropout, with no change to its code."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from mindspore import float32, mint, nn, ops

from zoo_core.base.console import say, warn
from zoo_core.base.errors import a_few
from zoo_core.config.settings import TrainOptions
from zoo_core.ops import layers
from zoo_core.ops.converted import Converted
from zoo_core.ops.direct_calls import convert_held
from zoo_core.ops.layers.dropout import Dropout, KeyedPerCall
from zoo_core.ops.library import fused
from zoo_core.ops.operation import BY_CELL

for _module in iter_modules(layers.__path__):  # each registers its operations
    import_module(f"{layers.__name__}.{_module.name}")

_STOCK_CELLS = tuple(
    kind
    for kind in (*vars(nn).values(), *vars(mint.nn).values())
    if isinstance(kind, type) and issubclass(kind, nn.Cell) and kind is not nn.Cell
)
# These only hold or rearrange, or are a loss, so there is nothing to say about them.
_PLAIN = (
    nn.SequentialCell,
    nn.CellList,
    nn.CellDict,
    nn.Identity,
    nn.Flatten,
    nn.Unflatten,
    nn.LossBase,
    nn.Transformer,
    nn.TransformerEncoder,
    nn.TransformerDecoder,
)
_RANDOM_OPERATORS = ("Dropout", "Uniform", "StandardNormal", "Bernoulli", "Random", "Multinomial", "Randperm")
_RANDOM_FUNCTIONS = {
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "rand",
    "rand_like",
    "randn",
    "randn_like",
    "randint",
    "randperm",
    "normal",
    "standard_normal",
    "uniform",
    "bernoulli",
    "multinomial",
    "gumbel_softmax",
}


def adapt(network: nn.Cell, options: TrainOptions) -> None:
    """Does to a network or a loss what a run's options ask for."""
    if options.follow_attributes:
        for cell, stock in _convertible(network):
            _mixin(stock).follow_attributes(cell)
    if options.convert:
        convert(network)


def convert(network: nn.Cell) -> None:
    """Converts the stock cells inside a network in place. Every weight keeps its path and its value.

    zoo does this to the network and the losses of every run, unless `train.convert` is false. A cell whose attribute
    `keeps_stock_cells` is true is left as it is, with all that it holds.
    """
    for _, cell in _cells(network):
        convert_held(cell)
    for cell, stock in _convertible(network):
        if (settings := _mixin(stock).settings(cell)) is not None:
            object.__setattr__(cell, "__class__", _class_for(cell.__class__, stock, _mixin(stock)))
            for name, value in settings.items():
                setattr(cell, name, value)


def _convertible(network: nn.Cell) -> Iterator[tuple[nn.Cell, type]]:
    """Yields each cell that a kernel may stand in for, with its stock class."""
    for _, cell in _cells(network):
        stock = _stock_class(cell)
        if stock is None or isinstance(cell, Converted) or getattr(cell, "data_format", "NCHW") == "NHWC":
            continue
        is_float32 = all(weight.dtype == float32 for weight in cell.get_parameters(expand=False))
        if is_float32 and _holds_stock_operators(cell, _mixin(stock)):
            yield cell, stock


def _cells(cell: nn.Cell, path: str = "") -> Iterator[tuple[str, nn.Cell]]:
    if not getattr(cell, "keeps_stock_cells", False):
        yield path, cell
        for name, inner in cell.name_cells().items():
            yield from _cells(inner, f"{path}.{name}".lstrip("."))


def _stock_class(cell: nn.Cell) -> type | None:
    """A subclass counts as long as it computes as the stock class does."""
    stock = next((base for base in type(cell).__mro__ if base in BY_CELL), None)
    return stock if stock and type(cell).construct is stock.construct else None


def _holds_stock_operators(cell: nn.Cell, kind: type[Converted]) -> bool:
    """Their attributes are public, so a network may have put another operator, or a cell, in their place."""
    held = [(getattr(cell, attribute, None), names) for attribute, names in kind.stands_in_for.items()]
    return all(found is None or (isinstance(found, ops.Primitive) and found.name in names) for found, names in held)


def _mixin(stock: Any) -> Any:
    return BY_CELL[stock].cells[stock]


@cache
def _class_for(original: Any, stock: Any, mixin: Any) -> type:
    """The class keeps its name, which users see in messages.

    The stock code gets a name of its own. In a graph, `super()` starts from the cell's own class, so for a user's
    subclass it would find the converted `construct` again, without end.
    """
    if original is stock:
        return type(
            stock.__name__, (mixin, stock), {"stock_construct": stock.construct, "__module__": mixin.__module__}
        )
    return type(original.__name__, (_class_for(stock, stock, mixin), original), {"__module__": original.__module__})


def announce(*roots: nn.Cell, converting: bool) -> None:
    """Says what runs on kernels and what does not, and warns of randomness that cannot be replayed."""
    cells = _distinct(roots)
    converted = Counter(type(cell).__name__ for _, cell in cells if isinstance(cell, Converted))
    slow = Counter(type(cell).__name__ for _, cell in cells if _stays_stock(cell))
    if converted and converting:
        how = "to zoo's own" if fused("dense") else "to zoo's own, which here run on stock operators too"
        rest = f"On stock operators, which are slower: {_listed(slow)}." if slow else "No stock cell is left."
        say(f"Converted these cells {how}: {_listed(converted)}. {rest}")
    elif slow:
        why = "" if converting else ", since train.convert is false"
        say(f"These cells stay on stock operators{why}, which are slower: {_listed(slow)}.")
    if random := random_cells(*roots):
        remedy = "Use nn.Dropout" if converting else "Leave train.convert on, use zoo_core.Dropout"
        warn(
            f"Random numbers that cannot be replayed are drawn in {a_few(random, 3)}, so a resumed run will differ "
            f"from an unbroken one. {remedy}, or draw them in the task's `collate` from zoo_core.generator."
        )


def random_cells(*roots: nn.Cell) -> list[str]:
    return [
        f"{path} ({type(cell).__name__})" if path else type(cell).__name__
        for path, cell in _distinct(roots)
        if _draws(cell)
    ]


def _distinct(roots: Sequence[nn.Cell]) -> list[tuple[str, nn.Cell]]:
    """Returns each cell once, by its path in the first root that holds it."""
    return list({id(cell): (path, cell) for root in reversed(roots) for path, cell in _cells(root)}.values())


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


def _stays_stock(cell: nn.Cell) -> bool:
    return isinstance(cell, _STOCK_CELLS) and not isinstance(cell, (Converted, *_PLAIN))


def _draws(cell: nn.Cell) -> bool:
    """Tells whether a cell draws random numbers, by its operators and the names that its `construct` uses."""
    if isinstance(cell, Dropout | KeyedPerCall):
        return False
    if isinstance(cell, nn.Dropout):
        return cell.keep_prob < 1 if cell.p is None else cell.p > 0
    held = [value.name for value in vars(cell).values() if isinstance(value, ops.Primitive)]
    if isinstance(cell, nn.MultiheadAttention):
        return cell.dropout > 0
    names = getattr(getattr(type(cell).construct, "__code__", None), "co_names", ())
    calls_one = any(name in _RANDOM_FUNCTIONS and not hasattr(cell, name) for name in names)
    uses_functions = "ops" in names or "mint" in names
    return (uses_functions and calls_one) or any(name.startswith(_RANDOM_OPERATORS) for name in held)
