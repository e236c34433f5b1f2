"""Notices when the attributes of a network's cells change, since a program has built them in."""

import operator
from typing import Any

from mindspore import nn

_OF_EVERY_CELL = frozenset({*vars(nn.Cell()), "_func_graph_flags", "converts_calls"}) - {"training"}
_CONTAINERS = (list, dict, set)


class Attributes:
    """The attributes of a cell and of all inside it, as they are now. Of a container, only the length counts."""

    def __init__(self, root: nn.Cell) -> None:
        cells = [cell for _, cell in root.cells_and_names()]
        self.has_hooks = any(cell._forward_hook or cell._forward_pre_hook for cell in cells)
        self._held = [
            (type(cell).__name__, vars(cell), cell._params, _names(vars(cell), cell._params)) for cell in cells
        ]
        self._owners = [own for _, own, _, names in self._held for _ in names]
        self._names = [name for *_, names in self._held for name in names]
        self._values = self._now()
        self._contents = {at: value.copy() for at, value in enumerate(self._values) if type(value) in _CONTAINERS}
        self._containers = [self._values[at] for at in self._contents]
        self._lengths = list(map(len, self._containers))

    def _now(self) -> list[Any]:
        return list(map(dict.get, self._owners, self._names))

    def first_changed(self) -> str | None:
        """Names an attribute that has another value now. It takes microseconds, and is asked before each call."""
        now = self._now()
        if all(map(operator.is_, now, self._values)) and list(map(len, self._containers)) == self._lengths:
            return None
        changed = [at for at, before in self._contents.items() if len(self._values[at]) != len(before)]
        changed += [at for at, pair in enumerate(zip(self._values, now, strict=True)) if not _are_same(*pair)]
        if not changed:
            return None
        return next(
            f"{kind}.{self._names[changed[0]]}" for kind, own, *_ in self._held if own is self._owners[changed[0]]
        )

    def restore(self) -> None:
        for _, own, parameters, names in self._held:
            for name in _names(own, parameters) - names:
                del own[name]
        for at, (own, name, value) in enumerate(zip(self._owners, self._names, self._values, strict=True)):
            own[name] = value
            if at in self._contents:
                value.clear()
                (value.extend if isinstance(value, list) else value.update)(self._contents[at])


def _names(own: dict[str, Any], parameters: dict[str, Any]) -> set[str]:
    return own.keys() - _OF_EVERY_CELL - parameters.keys()


def _are_same(old: Any, new: Any) -> bool:
    return old is new or (isinstance(old, int | float | str) and type(old) is type(new) and old == new)
