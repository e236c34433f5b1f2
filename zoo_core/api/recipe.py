"""The recipe that `zoo train` names, the options that are resolved for it, and the setup that it is handed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import tomli_w

from zoo_core.api.callback import CallbackOptions
from zoo_core.api.parts import Adapter, Metric, Model, Optimizer, Preset, Schedule, WrapCell
from zoo_core.base.errors import UserError
from zoo_core.base.ternary import TernaryMatrix
from zoo_core.config import registry
from zoo_core.config.fields import Options, check, values_of
from zoo_core.config.layers import METRICS, SWITCHED
from zoo_core.config.registry import Entry, bare
from zoo_core.config.settings import SCRATCH, ExportOptions, TrainOptions
from zoo_core.data.dataset import Dataset

if TYPE_CHECKING:
    import numpy as np

    from zoo_core.api.task import Phase, Task
    from zoo_core.data.splits import Split, Splits
    from zoo_core.weights.sources import Weights

SECTIONS = ("recipe", "train", "data", "model", "optimizer", "schedule", "export")
_GROUPS = (*SWITCHED, METRICS)
OWN_TEACHER = "teacher"
"""Among a run's assets, the run of a teacher that it made for itself."""


def asset_files(assets: Path) -> dict[str, Path]:
    """The files that a task is built from, by their paths inside `assets`. A demo's own teacher is not among them."""
    teacher = assets / OWN_TEACHER
    is_teacher = (teacher / "run.json").is_file()
    files = (file for file in sorted(assets.rglob("*")) if not (is_teacher and file.is_relative_to(teacher)))
    return {file.relative_to(assets).as_posix(): file for file in files if file.is_file()}


class PackedFormat(Protocol):
    """A lossless way to store weights in fewer bytes."""

    def pack(self, weights: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]: ...

    def unpack(self, packed: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray | TernaryMatrix]: ...


class WeightFormat:
    """A way to write a run's weights for other programs. `zoo export` reads them back and compares them."""

    def write(self, setup: Setup, task: Any, weights: Mapping[str, np.ndarray], out: Path) -> Collection[str]:
        """Make the file or the folder `out`, and return the paths of the weights that it holds."""
        raise NotImplementedError

    def files(self, setup: Setup) -> Sequence[str]:
        """If `write` makes a folder, the files in it, so that one that is in their way is found before the work."""
        return ()

    def read(self, out: Path) -> Mapping[str, np.ndarray]:
        """The weights in what `write` made, by their paths in the network."""
        raise NotImplementedError

    @staticmethod
    def write_ckpt(tensors: Mapping[str, np.ndarray], out: Path) -> None:
        """Writes tensors as a MindSpore checkpoint."""
        from zoo_core.weights.formats import write_ckpt

        write_ckpt(tensors, out)

    @staticmethod
    def read_file(file: Path, suffix: str) -> Mapping[str, np.ndarray]:
        """The tensors of a file in the format that `suffix`, such as `.ckpt`, stands for."""
        from zoo_core.weights.formats import read_weights

        return read_weights(file, suffix)


class Recipe(Options):
    """Picks parts by their registered names and makes a task of them. Its own fields are the `recipe` options."""

    _kind: ClassVar[str] = "recipe"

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
    unsuited_checks: ClassVar[Mapping[str, str]] = {}
    """Checks that `zoo check` skips for this recipe, each with the reason, which it shows."""
    holds_out_rows: ClassVar[bool] = True
    """Whether a tenth of the training rows is held out to score on when there is no other split."""
    real_data: ClassVar[str] = "YOUR_DATA"
    """What to pass as `--data` once the demo has run."""

    def write_sample(self, folder: Path) -> None:
        """Write the small data set that stands in when no data is given."""
        raise UserError("This recipe has no sample data. Give it yours with --data.")

    def settle_data(self, setup: Setup, files: Sequence[Path]) -> None:
        """Set the `data` options of a new run, before any example is read, to what the data set recognises in the
        training files. Extend it to follow an earlier run. There are no files when weights are imported without data.
        """
        if files or not setup.importing:
            recognised = setup.config.data.recognise(files)
            setup.config = setup.config.changed({f"data.{name}": value for name, value in recognised.items()})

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


@dataclass(frozen=True, kw_only=True)
class Config:
    """The resolved options of a run: checked parts under their registered names."""

    preset: str
    recipe: Recipe
    train: TrainOptions
    data: Dataset
    model: Model
    optimizer: Optimizer
    schedule: Schedule
    export: ExportOptions
    adapter: Adapter | None = None
    """The one that `adapter.name` names."""
    wrap_cells: Mapping[str, WrapCell | None]
    """By name. None marks one that is turned off."""
    callbacks: Mapping[str, CallbackOptions | None]
    metrics: Mapping[str, Metric]
    """Those of `train.metrics`."""
    names: Mapping[str, str]
    """The name of the part in each section, as it was written."""
    entries: Mapping[str, Entry]
    """Where the part in each section comes from."""
    given: frozenset[str]
    """The keys that the user set."""

    @property
    def name(self) -> str:
        """The recipe's registered name."""
        return self.names["recipe"]

    @property
    def demo(self) -> bool:
        return not self.data.has_source

    @property
    def packages(self) -> dict[str, str]:
        return {section: entry.package for section, entry in self.entries.items()}

    def sections(self) -> dict[str, Options]:
        named = {f"{group}.{name}": part for group in _GROUPS for name, part in getattr(self, group).items()}
        every = {section: getattr(self, section) for section in (*SECTIONS, "adapter")} | named
        return {section: options for section, options in every.items() if options is not None}

    def flat(self) -> dict[str, Any]:
        """Every option by its dotted key."""
        values: dict[str, Any] = {"preset": self.preset}
        for section, options in self.sections().items():
            if section in self.names:
                values[f"{section}.name"] = self.names[section]
            values |= {f"{section}.{name}": value for name, value in values_of(options).items()}
        return values | {
            f"{group}.{name}": part is not None for group in SWITCHED for name, part in getattr(self, group).items()
        }

    def value(self, key: str) -> Any:
        """Any option by its dotted key, such as `data.max_length`."""
        return self.flat()[key]

    def changed(self, values: Mapping[str, Any]) -> Config:
        """A copy with other values for some options of the main sections, and perhaps with another `model.name`."""
        config = self._with_model(values["model.name"]) if "model.name" in values else self
        sections: dict[str, Any] = {}
        for key, value in values.items():
            section, name = key.split(".")
            if key != "model.name":
                sections.setdefault(section, values_of(getattr(config, section)))[name] = value
        checked: dict[str, Any] = {
            name: check(type(getattr(config, name)), own, name) for name, own in sections.items()
        }
        return replace(config, **checked)

    def _with_model(self, name: str) -> Config:
        """Of the old model's options, those that the user set are carried over."""
        if bare(name) == bare(self.names["model"]):
            return self
        entry = registry.find("model", name)
        kept = {option: value for option, value in values_of(self.model).items() if f"model.{option}" in self.given}
        names, entries = {**self.names, "model": name}, {**self.entries, "model": entry}
        return replace(self, model=check(entry.load(), kept, "model"), names=names, entries=entries)

    def to_toml(self) -> str:
        document: dict[str, Any] = {"preset": self.preset}
        for section in (*SECTIONS, *["adapter"] * bool(self.adapter)):
            name = {"name": self.names[section]} if section in self.names else {}
            document[section] = name | _set_values(getattr(self, section))
        for group in SWITCHED:
            parts = getattr(self, group).items()
            document[group] = {name: False if part is None else _set_values(part) or True for name, part in parts}
        document[METRICS] = {name: own for name, metric in self.metrics.items() if (own := _set_values(metric))}
        return tomli_w.dumps({section: table for section, table in document.items() if table != {}})


def _set_values(options: Options) -> dict[str, Any]:
    return {name: value for name, value in values_of(options).items() if value is not None}


class Setup:
    """The options and the files of one run."""

    def __init__(
        self, config: Config, assets: Path, open_weights: Callable[[str], Weights], *, importing: bool = False
    ) -> None:
        self.config: Config = config
        """The run's options, with a checked object for each part."""
        self.assets: Path = assets
        """The run's folder for vocabularies, labels and whatever else the task is built from."""
        self.importing: bool = importing
        """True if the start weights are to become the model as they are, so that none may be left random."""
        self._open_weights = open_weights
        self._opened: dict[str, Weights] = {}

    @property
    def start(self) -> Weights | None:
        """The weights that training starts from, or None to start from scratch."""
        source = self.config.train.init_from
        return None if source == SCRATCH else self._open(source)

    @property
    def teacher(self) -> Weights:
        """The weights that `--teacher` names. It raises UserError if there are none."""
        if not (self.config.train.teacher or (self.assets / OWN_TEACHER).is_dir()):
            raise UserError(f"{self.config.name} needs a trained model to learn from. Train it with --teacher RUN.")
        return self._open(self.config.train.teacher or str(self.assets / OWN_TEACHER))

    @property
    def revisions(self) -> dict[str, str]:
        """The commit of each model that has been opened from the hub, by its name."""
        return {name: weights.revision for name, weights in self._opened.items() if weights.revision}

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

    def adapter(self, weights: Weights) -> Adapter:
        """The adapter for weights that zoo did not make: `adapter.name`, or else the one that recognises them."""
        if self.config.adapter is not None:
            return self.config.adapter
        model, kind = self.config.model, self.config.recipe.model_kind
        suited = {
            entry: check(own, {}, "adapter")
            for entry, own in registry.working("adapter").items()
            if isinstance(model, own.model_kind) or (kind is not Model and issubclass(own.model_kind, kind))
        }
        for last_resort in (False, True):
            found = [e for e, own in suited.items() if own.last_resort == last_resort and own.recognises(weights)]
            if len(found) == 1:
                return suited[found[0]]
            if found:
                names = " or ".join(f"{entry.package}:{entry.name}" for entry in found)
                raise UserError(
                    f"Several adapters recognise {weights.name}. Add --set adapter.name=NAME, where NAME is {names}."
                )
        raise UserError(
            f"{self.config.name} has no adapter that recognises {weights.name}. It has: "
            f"{', '.join(entry.name for entry in suited) or 'none'}. Give weights of such a kind, or install a plugin "
            "for these; `zoo list --check` shows whether one is broken."
        )

    def follow_foreign(self, weights: Weights) -> Adapter:
        """Settles the options to what such weights dictate, and returns their adapter."""
        adapter = self.adapter(weights)
        self.settle(
            adapter.options(weights, self.config.model), f"{weights.name} (--init-from scratch allows any size)"
        )
        self.prefer(adapter.defaults(weights, self.config.model))
        return adapter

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
        from zoo_core.data.caching import cached_for, code_stamp

        recipe = self.config.recipe
        return cached_for(split, fill, [values_of(recipe), code_stamp(recipe), key])

    def _open(self, source: str) -> Weights:
        if source not in self._opened:
            self._opened[source] = self._open_weights(source)
        return self._opened[source]
