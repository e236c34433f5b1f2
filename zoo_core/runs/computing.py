"""What holds while a run's network computes, in training and afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path

from zoo_core.config import Config
from zoo_core.folders import sha256
from zoo_core.graphs.cache import caching_graphs
from zoo_core.kernels.library import in_use
from zoo_core.machine import explaining_lack_of_memory

# The runner keeps these out of every graph.
_OUTSIDE_GRAPHS = (
    "train.steps", "train.epochs", "train.budget", "train.lr", "train.evaluate", "train.eval_every", "train.save_every",
    "train.log_every", "train.keep", "train.patience", "train.tensorboard", "schedule.", "export.",
)  # fmt: skip


@contextmanager
def computing(config: Config, assets: Path) -> Iterator[None]:
    @cache
    def files() -> dict[str, str]:
        return {file.name: sha256(file) for file in assets.iterdir() if file.is_file()}

    def shapes_graphs() -> object:
        options = {key: value for key, value in config.flat().items() if not key.startswith(_OUTSIDE_GRAPHS)}
        return options, files(), in_use()

    # On other devices the cache holds kernels too, and has not been tried.
    with (
        explaining_lack_of_memory(config),
        caching_graphs(shapes_graphs) if config.train.device == "cpu" else nullcontext(),
    ):
        yield
