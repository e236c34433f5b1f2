"""Carries dicts and None out of a graph, as tuples and texts.

MindSpore would build them in Python and compile the graph again while it runs, which no kernel survives.
"""

from typing import Any

from mindspore import nn

_DICT, _NONE = "zoo:dict", "zoo:none"


class PlainOutputs(nn.Cell):
    def __init__(self, cell: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.cell = cell

    def construct(self, *inputs: Any) -> Any:
        return _plain(self.cell(*inputs))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return _DICT, tuple(value.keys()), _plain(tuple(value.values()))
    if isinstance(value, (tuple, list)):
        items: tuple[Any, ...] = ()
        for item in value:
            items += (_plain(item),)
        return items
    return _NONE if value is None else value


def restored(value: Any) -> Any:
    """What the cell itself returned."""
    if not isinstance(value, tuple):
        return None if isinstance(value, str) and value == _NONE else value
    if value and isinstance(value[0], str) and value[0] == _DICT:
        return dict(zip(value[1], restored(value[2]), strict=True))
    return tuple(map(restored, value))
