"""What `zoo train` names, and what the runner gives it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from zoo_core.data.dataset import Dataset
from zoo_core.errors import UserError
from zoo_core.options import Options
from zoo_core.parts import Model, Preset
from zoo_core.registry import bare
from zoo_core.settings import SCRATCH

if TYPE_CHECKING:
    import numpy as np

    from zoo_core.config import Config
    from zoo_core.data.splits import Split, Splits
    from zoo_core.task import Phase, Task
    from zoo_core.weights.sources import Weights

OWN_TEACHER = "teacher"
"""Among a run's assets, the run of a teacher that it made for itself."""


class PackedFormat(Protocol):
    """A lossless way to store weights in fewer bytes."""

    def pack(self, weights: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]: ...

    def unpack(self, packed: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]: ...


class WeightFormat:
    """A way to write a run's weights for other programs. `zoo export` reads them back and compares them."""

    def write(self, setup: Setup, task: Any, weights: Mapping[str, np.ndarray], out: Path) -> Collection[str]:
        """Make the file or the folder `out`, and return the paths of the weights that it holds."""
        raise NotImplementedError

    def read(self, out: Path) -> Mapping[str, np.ndarray]:
        """The weights in what `write` made, by their paths in the network."""
        raise NotImplementedError

    @staticmethod
    def write_ckpt(tensors: Mapping[str, np.ndarray], out: Path) -> None:
        from zoo_core.weights.formats import write_ckpt

        write_ckpt(tensors, out)

    @staticmethod
    def read_file(file: Path, suffix: str) -> Mapping[str, np.ndarray]:
        """The tensors of a file in the format that `suffix`, such as `.ckpt`, stands for."""
        from zoo_core.weights.formats import read_weights

        return read_weights(file, suffix)


class Recipe(Options):
    """Picks parts by their registered names and makes a task of them. Its own fields are the `recipe` options."""

    defaults: ClassVar[Preset] = {}
    """The published recipe. It names the parts: `model.name`, `data.name`, `optimizer.name`, `wrap_cells.NAME`."""
    presets: ClassVar[Mapping[str, Preset]] = {}
    """Named changes to the defaults. Every recipe has `demo`, `tiny` and `cpu`."""
    model_kind: ClassVar[type[Model]] = Model
    data_kind: ClassVar[type[Dataset]] = Dataset
    sample_teachers: ClassVar[Mapping[str, tuple[str, Preset]]] = {}
    """Marks a distillation recipe. For `demo` and `tiny`: the recipe, and options for it, that make a small teacher."""
    packed_formats: ClassVar[Mapping[str, PackedFormat]] = {}
    """Formats for `zoo export` that give one small file, which `zoo eval` and `zoo predict` read."""
    weight_formats: ClassVar[Mapping[str, WeightFormat]] = {}
    """Further formats for `zoo export`. One called `ckpt` replaces the usual one."""
    loss: ClassVar[str] = ""
    """The loss in a few words, for `zoo show`."""
    real_data: ClassVar[str] = "YOUR_DATA"
    """What to pass as `--data` once the demo has run."""

    def write_sample(self, folder: Path) -> None:
        """Write the small data set that stands in when no data is given."""
        raise UserError("This recipe has no sample data. Give it yours with --data.")

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        """Learn what a new run needs, such as labels and a vocabulary, and write it into `setup.assets`.

        `data` is None when weights are imported without any.
        """

    def task(self, setup: Setup) -> Task:
        """Build the task from the options and the assets alone, so that a stored run rebuilds the same one."""
        raise NotImplementedError

    def phases(self, setup: Setup, task: Any) -> Sequence[Phase]:
        """The losses to train the task with, in order."""
        raise NotImplementedError

    def start(self, setup: Setup, task: Any) -> None:
        """Give the network of a new run its start weights."""
        from zoo_core.weights.loading import load_weights

        if setup.start is not None:
            load_weights(task.network, setup.start.tensors, setup.start.name)


class Setup:
    """The options and the files of one run."""

    def __init__(self, config: Config, assets: Path, *, importing: bool = False) -> None:
        self.config = config
        self.assets = assets
        self.importing = importing
        """True if the start weights are to become the model as they are, so that none may be left random."""
        self._opened: dict[str, Weights] = {}

    @property
    def start(self) -> Weights | None:
        """The weights that training starts from, or None to start from scratch."""
        source = self.config.train.init_from
        return None if source == SCRATCH else self._open(source)

    @property
    def teacher(self) -> Weights:
        if not (self.config.train.teacher or (self.assets / OWN_TEACHER).is_dir()):
            raise UserError(f"{self.config.name} needs a trained model to learn from. Train it with --teacher RUN.")
        return self._open(self.config.train.teacher or str(self.assets / OWN_TEACHER))

    def given(self, key: str) -> bool:
        """Whether the user set this option, rather than a default or a preset."""
        return key in self.config.given

    def settle(self, values: Mapping[str, Any], source: str) -> None:
        """Fix options to what `source` dictates. That overrides a preset, but never the user."""
        settled = self.config.changed(values)
        for key, value in values.items():
            if self.given(key) and self.config.value(key) not in (settled.value(key), None, ""):
                raise UserError(
                    f"{key} is set to {self.config.value(key)!r}, but {source} needs {value!r}. Leave that option out."
                )
        self.config = settled

    def prefer(self, values: Mapping[str, Any]) -> None:
        """Set options that suit this data, unless the user has set them."""
        chosen = self.config.given | ({"train.epochs"} if self.given("train.steps") else set())
        self.config = self.config.changed({key: value for key, value in values.items() if key not in chosen})

    def follow_run(self, keys: Iterable[str], *files: str) -> Path:
        """For start weights that only a run of this model can give. Settles the options `keys` to that run's, and
        returns the first of `files` among its assets; if none is named, its weights file.
        """
        start, model = self.start, bare(self.config.names["model"])
        assert start is not None
        if start.options and (theirs := bare(start.options["model.name"])) != model:
            raise UserError(
                f"{start.name} is a run of the model {theirs}, not of {model}. "
                f"Use its own recipe, {start.options['recipe.name']}, or give a run of {model}."
            )
        found = next(filter(None, map(start.file, files)), None) if files else start.files[0]
        if not start.options or found is None:
            cause = f", so its {files[0]} is not known" if files else ""
            raise UserError(f"{start.name} is not a run of {model}{cause}. Give such a run.")
        stored = {key: start.options[key] for key in keys if key in start.options}
        self.settle(stored, f"{start.name} (--init-from scratch allows any size)")
        return found

    def cached(self, split: Split, fill: Callable[[Path], object], *key: object) -> Path:
        """A folder that `fill` writes once for this split, these `data` and `recipe` options, this code and `key`."""
        from zoo_core.data.caching import cached_for

        return cached_for(self.config, split, fill, key)

    def _open(self, source: str) -> Weights:
        from zoo_core.weights.sources import Weights

        if source not in self._opened:
            self._opened[source] = Weights(source)
        return self._opened[source]
