"""A tensor's shape that reports which of its sizes a network looks at."""

from collections.abc import Callable, Sequence
from typing import Any


class WatchedShape(tuple[int, ...]):
    """`pin` gets the axes. The length says nothing of the sizes, and nor does whether one is 0."""

    _pin: Callable[[Sequence[int]], None]

    def __new__(cls, sizes: tuple[int, ...], pin: Callable[[Sequence[int]], None] = lambda axes: None) -> Any:
        shape = super().__new__(cls, sizes)
        shape._pin = pin
        return shape

    def __getitem__(self, index: Any) -> Any:
        sizes, axes = super().__getitem__(index), range(len(self))[index]
        self._pin(axes if isinstance(axes, range) else (axes,))
        return sizes

    def __contains__(self, size: object) -> bool:
        if not (size is None or (isinstance(size, int) and size < 1)):  # these ask whether it is empty or dynamic
            self._pin(range(len(self)))
        return super().__contains__(size)

    def __radd__(self, other: Any) -> Any:
        return other + tuple(self)


def _reading_all(name: str) -> Callable[..., Any]:
    def method(shape: WatchedShape, *arguments: Any) -> Any:
        for each in (shape, *arguments):
            if isinstance(each, WatchedShape):
                each._pin(range(len(each)))
        return getattr(tuple, name)(shape, *arguments)

    return method


for _name in ("iter", "eq", "ne", "lt", "le", "gt", "ge", "hash", "add", "mul", "rmul", "repr", "getnewargs"):
    setattr(WatchedShape, f"__{_name}__", _reading_all(f"__{_name}__"))
for _name in ("count", "index"):
    setattr(WatchedShape, _name, _reading_all(_name))
