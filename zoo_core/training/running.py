"""Metrics over the training batches of the epoch so far."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import numpy as np

Seen = Mapping[str, np.ndarray]
PREFIX = "running/"


class Running:
    def __init__(self, score: Callable[[Seen], Mapping[str, float]] | None) -> None:
        self._score = score
        self._seen: defaultdict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, batches: Iterable[Seen]) -> None:
        for outputs in batches:
            real = outputs["counted"] > 0 if "counted" in outputs else slice(None)
            for name in outputs.keys() - {"counted"}:
                self._seen[name].append(outputs[name][real])

    def metrics(self) -> dict[str, float]:
        joined = self._joined()
        return dict(self._score(joined)) if self._score and any(map(len, joined.values())) else {}

    def clear(self) -> None:
        self._seen.clear()

    def tensors(self) -> dict[str, np.ndarray]:
        """For a checkpoint, so that a resumed run logs what an unbroken one does."""
        return {PREFIX + name: values for name, values in self._joined().items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Takes its own tensors out of `state`."""
        for name in [name for name in state if name.startswith(PREFIX)]:
            self._seen[name.removeprefix(PREFIX)] = [state.pop(name)]

    def _joined(self) -> dict[str, np.ndarray]:
        return {name: np.concatenate(parts) for name, parts in self._seen.items()}
