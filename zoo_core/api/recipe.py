"""The recipe that `zoo train` names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from zoo_core.api.parts import Model, Preset
from zoo_core.api.setup import Setup
from zoo_core.api.weight_formats import PackedFormat, WeightFormat
from zoo_core.base.errors import UserError
from zoo_core.config.fields import Options
from zoo_core.data.dataset import Dataset

if TYPE_CHECKING:
    from zoo_core.api.task import Phase, Task
    from zoo_core.data.splits import Splits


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
    known_weights: ClassVar[Mapping[str, Preset]] = {}
    """By the name of start weights, the options that they will settle, so that `zoo show` need not download them."""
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
        """Propose the `data` options of a new run, before any example is read: what the data set recognises in the
        training files. Extend it to follow an earlier run. There are no files when weights are imported without data.
        """
        if files or not setup.importing:
            recognised = setup.config.data.recognise(files)
            setup.refine({f"data.{name}": value for name, value in recognised.items()}, "the training data")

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

    def search_space(self, defaults: Mapping[str, Any]) -> dict[str, str | Sequence[Any]]:
        """What `zoo tune` searches: by option, a list of values or a range such as `"1e-5:1e-3"`.

        `defaults` has every option as it came out for this data, with `train.lr` filled in. The length is in
        `train.steps`, or else in `train.epochs`.
        """
        rate, key = defaults["train.lr"], "train.steps" if defaults["train.steps"] else "train.epochs"
        space: dict[str, str | Sequence[Any]] = {
            "train.lr": f"{rate / 4:.2g}:{rate * 8:.2g}",
            key: f"{max(defaults[key] // 2, 1)}:{defaults[key] * 3}",
        }
        if not defaults["train.batch_tokens"]:  # a recipe may choose another once the length is given
            space["train.batch_size"] = [defaults["train.batch_size"]]
        if decay := defaults.get("optimizer.weight_decay"):
            space["optimizer.weight_decay"] = f"{decay / 10:.2g}:{decay * 10:.2g}"
        return space

    @classmethod
    def migrate(cls, run_format: int, options: dict[str, Any], assets: Path) -> None:
        """Bring a run of an earlier format up to date, by changing its `options` and this copy of its `assets`.

        It is called each time that such a run is opened, so leave alone what is up to date already.
        """
