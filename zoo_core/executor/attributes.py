"""Notices when the attributes of a network's cells change, since a program has built them in."""

import operator
from collections.abc import Iterable
from itertools import chain
from typing import Any

from mindspore import nn

_OF_EVERY_CELL = frozenset({*vars(nn.Cell()), "_func_graph_flags", "converts_calls"}) - {"training"}
_MOST_ITEMS = 64  # of a container whose items are compared; a vocabulary would take longer than the network


class Attributes:
    """The attributes of a cell and of all inside it, as they are now. Of a large container, only the length counts."""

    def __init__(self, root: nn.Cell) -> None:
        cells = [cell for _, cell in root.cells_and_names()]
        self.has_hooks = any(cell._forward_hook or cell._forward_pre_hook for cell in cells)
        self._held = [
            (type(cell).__name__, vars(cell), cell._params, _names(vars(cell), cell._params)) for cell in cells
        ]
        self._owners = [attributes for _, attributes, _, names in self._held for _ in names]
        self._names = [name for *_, names in self._held for name in names]
        self._values = self._now()
        self._contents = {at: value.copy() for at, value in enumerate(self._values) if type(value) in (list, dict, set)}

    def _now(self) -> list[Any]:
        return list(map(dict.get, self._owners, self._names))

    def first_changed(self) -> str | None:
        """Names an attribute that has another value now. It takes microseconds, and is asked before each call."""
        now = self._now()
        changed: Iterable[int] = (at for at, before in self._contents.items() if _differ(before, self._values[at]))
        if not all(map(operator.is_, now, self._values)):
            changed = chain(changed, (at for at, value in enumerate(now) if not _are_same(self._values[at], value)))
        for at in changed:
            return next(
                f"{kind}.{self._names[at]}" for kind, attributes, *_ in self._held if attributes is self._owners[at]
            )
        return None

    def restore(self) -> None:
        for _, attributes, parameters, names in self._held:
            for name in _names(attributes, parameters) - names:
                del attributes[name]
        for at, (attributes, name, value) in enumerate(zip(self._owners, self._names, self._values, strict=True)):
            attributes[name] = value
            if at in self._contents:
                value.clear()
                (value.extend if isinstance(value, list) else value.update)(self._contents[at])


def _names(attributes: dict[str, Any], parameters: dict[str, Any]) -> set[str]:
    return attributes.keys() - _OF_EVERY_CELL - parameters.keys()


def _are_same(old: Any, new: Any) -> bool:
    return old is new or (isinstance(old, int | float | str) and type(old) is type(new) and old == new)


def _differ(old: Any, new: Any) -> bool:
    if len(old) != len(new) or len(old) > _MOST_ITEMS:
        return len(old) != len(new)
    if isinstance(old, dict):
        old, new = chain(old, old.values()), chain(new, new.values())
    return old != new if isinstance(old, set) else not all(map(_are_same, old, new))
