"""Tensors that are read one at a time, so that a large model need not be in memory twice."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Self

import numpy as np


class LazyTensors(Mapping[str, np.ndarray]):
    """Tensors by name, each of which its function reads when it is asked for. None is kept."""

    def __init__(self, readers: Mapping[str, Callable[[], np.ndarray]]) -> None:
        self._readers = dict(readers)

    @classmethod
    def of(cls, tensors: Mapping[str, np.ndarray], more: Mapping[str, Callable[[], np.ndarray]]) -> Self:
        """Returns these tensors and some more, without reading any."""
        return cls({name: partial(tensors.__getitem__, name) for name in tensors} | dict(more))

    def __getitem__(self, name: str) -> np.ndarray:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)
