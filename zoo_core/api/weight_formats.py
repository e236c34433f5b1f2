"""The ways in which a recipe writes its weights for `zoo export`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from zoo_core.api.setup import Setup

if TYPE_CHECKING:
    import numpy as np

    from zoo_core.ops.prepacked import PreparedWeight


class PackedFormat(Protocol):
    """A lossless way to store weights in fewer bytes."""

    def pack(self, weights: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]: ...

    def unpack(
        self, packed: Mapping[str, np.ndarray], precision: str | None
    ) -> Mapping[str, np.ndarray | PreparedWeight]:
        """Undoes `pack`. Unless the `precision` that was asked for is float32, a matrix may stay compressed."""


class WeightFormat:
    """A way to write a run's weights for other programs. `zoo export` reads them back and compares them."""

    precisions: Sequence[str] = ("float32",)
    """What `export.precision` may be, in lower case. If the user names none, it is the first."""
    has_card: bool = False
    """Whether the folder that `write` makes gets a model card, as README.md."""

    def check(self, setup: Setup) -> None:
        """Raises UserError if this format cannot hold the run. It is also called before training that ends with it."""

    def write(self, setup: Setup, task: Any, weights: Mapping[str, np.ndarray], out: Path) -> Collection[str]:
        """Make the file or the folder `out`, and return the paths of the weights that it holds."""
        raise NotImplementedError

    def files(self, setup: Setup) -> Sequence[str]:
        """Names the files of a folder that `write` makes, so that one in their way is found before the work."""
        return ()

    def read(self, out: Path) -> Mapping[str, np.ndarray]:
        """Returns the weights in what `write` made, by their paths in the network."""
        raise NotImplementedError

    def changed(self, setup: Setup, task: Any, written: Mapping[str, np.ndarray], out: Path) -> Sequence[str]:
        """Names those of the `written` weights that `out` does not hold. By default `read` must give them exactly.

        A format that rounds, or that cannot be read without the run, overrides this in place of `read`.
        """
        return changed_weights(written, self.read(out))

    def describe(self, setup: Setup, task: Any) -> Mapping[str, Any]:
        """Returns further keys for the export's description, such as what must be done to an input."""
        return {}

    @staticmethod
    def write_ckpt(tensors: Mapping[str, np.ndarray], out: Path) -> None:
        """Writes tensors as a MindSpore checkpoint."""
        from zoo_core.weights.formats import write_ckpt

        write_ckpt(tensors, out)

    @staticmethod
    def read_file(file: Path, suffix: str) -> Mapping[str, np.ndarray]:
        """Returns the tensors of a file in the format that `suffix`, such as `.ckpt`, stands for."""
        from zoo_core.weights.formats import read_weights

        return read_weights(file, suffix)


def changed_weights(written: Mapping[str, np.ndarray], reloaded: Mapping[str, np.ndarray]) -> list[str]:
    import numpy as np

    return [path for path, values in written.items() if not np.array_equal(values, reloaded.get(path, []))]
