"""What holds while a run's network computes, in training and afterwards."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from zoo_core.api.config import Config
from zoo_core.api.setup import asset_files
from zoo_core.base.errors import UserError
from zoo_core.base.files import sha256
from zoo_core.config.fields import values_of
from zoo_core.ops.library import in_use
from zoo_core.runtime.cell_errors import naming_cells
from zoo_core.runtime.graph_cache import caching_graphs

# The runner keeps these out of every graph.
_OUTSIDE_GRAPHS = (
    "train.steps",
    "train.epochs",
    "train.budget",
    "train.lr",
    "train.evaluate",
    "train.eval_every",
    "train.save_every",
    "train.log_every",
    "train.keep",
    "train.patience",
    "train.tensorboard",
    "train.metrics",
    "schedule.",
    "export.",
    "callbacks.",
    "metrics.",
)
_NO_MEMORY = re.compile(
    r"bad_alloc|out of memory|memory (is not|isn't|not) enough|alloc\w* (\w+ )*failed", re.IGNORECASE
)


@contextmanager
def computing(config: Config, assets: Path) -> Iterator[None]:
    files: dict[str, str] = {}

    def shapes_graphs() -> object:
        if not files:
            files.update((name, sha256(file)) for name, file in asset_files(assets).items())
        options = {key: value for key, value in config.flat().items() if not key.startswith(_OUTSIDE_GRAPHS)}
        return options, files, in_use()

    # On other devices the cache holds kernels too, and has not been tried.
    with (
        explaining_lack_of_memory(config),
        naming_cells(),
        caching_graphs(shapes_graphs) if config.train.device == "cpu" else nullcontext(),
    ):
        yield


def to_save_memory(config: Config) -> str:
    """A data set's limits, such as a length or an image's size, are known by their names."""
    limits = {name: value for name, value in values_of(config.data).items() if re.fullmatch(r"max_\w+|size", name)}
    sizes = [f"data.{name} ({value})" for name, value in limits.items()]
    return (
        f"Lower --batch-size ({config.train.batch_size}) and raise --accumulate to keep the same updates, or lower "
        f"{' or '.join([*sizes, f'train.eval_batch_size ({config.train.eval_batch_size})'])}, or take a smaller model."
    )


@contextmanager
def explaining_lack_of_memory(config: Config) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            raise UserError(f"There is not enough memory. {to_save_memory(config)}") from error
        raise
