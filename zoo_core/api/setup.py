"""What a recipe is handed: the options, the assets and the start weights of one run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo_core.api.config import Config
from zoo_core.api.parts import Adapter, Model
from zoo_core.api.proposals import Proposal, decide
from zoo_core.base.errors import UserError, a_few
from zoo_core.config import registry
from zoo_core.config.fields import check, values_of
from zoo_core.config.registry import bare
from zoo_core.config.settings import SCRATCH

if TYPE_CHECKING:
    from zoo_core.api.task import Task
    from zoo_core.data.splits import Split
    from zoo_core.weights.sources import Weights


OWN_TEACHER = "teacher"
"""Among a run's assets, the run of a teacher that it made for itself."""


def asset_files(assets: Path) -> dict[str, Path]:
    """The files that a task is built from, by their paths inside `assets`. A demo's own teacher is not among them."""
    teacher = assets / OWN_TEACHER
    is_teacher = (teacher / "run.json").is_file()
    files = (file for file in sorted(assets.rglob("*")) if not (is_teacher and file.is_relative_to(teacher)))
    return {file.relative_to(assets).as_posix(): file for file in files if file.is_file()}


class Setup:
    """The options and the files of one run.

    In `Recipe.settle_data` and `Recipe.prepare`, propose options with `prefer`, `settle` and `refine`. After that the
    options are frozen, and the task is built from them.
    """

    def __init__(
        self,
        config: Config,
        assets: Path,
        open_weights: Callable[[str], Weights],
        *,
        importing: bool = False,
        frozen: bool = True,
    ) -> None:
        self._resolved = self._decided = config
        self._proposals: list[Proposal] = []
        self._is_frozen = frozen
        self.assets: Path = assets
        """The run's folder for vocabularies, labels and whatever else the task is built from."""
        self.importing: bool = importing
        """True if the start weights are to become the model as they are, so that none may be left random."""
        self._open_weights = open_weights
        self._opened: dict[str, Weights] = {}

    @property
    def config(self) -> Config:
        """The run's options with the proposals so far, as a checked object for each part."""
        return self._decided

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

    def prefer(self, values: Mapping[str, Any], reason: str = "the recipe") -> None:
        """Propose values that suit this run, which the user may overrule. `--dry-run` says "from REASON"."""
        self._propose(Proposal(dict(values), reason, "preference"))

    def settle(self, values: Mapping[str, Any], source: str) -> None:
        """Propose values that `source` dictates. It is an error if the user has set others."""
        self._propose(Proposal(dict(values), source, "requirement"))

    def refine(self, values: Mapping[str, Any], reason: str) -> None:
        """Propose values that take the user's own into account, such as the exact name of a column that they gave."""
        self._propose(Proposal(dict(values), reason, "refinement"))

    def prefer_recipe_sizes(self) -> None:
        """Propose the `model` options of the recipe and its preset again, for a recipe whose models all share them.

        Otherwise they are dropped when `model.name` replaces the recipe's own model.
        """
        recipe, preset, model = self.config.recipe, self.config.preset, values_of(self.config.model)
        layers = {"the recipe": recipe.defaults, f"the preset {preset}": recipe.presets.get(preset, {})}
        for reason, options in layers.items():
            self.prefer({key: options[key] for name in model if (key := f"model.{name}") in options}, reason)

    def freeze(self) -> None:
        """End the proposals. The runner calls this after `Recipe.prepare`."""
        self._is_frozen = True

    def _propose(self, proposal: Proposal) -> None:
        decided = decide(self._resolved, [*self._proposals, proposal])
        if not self._is_frozen:
            self._proposals.append(proposal)
            self._decided = decided
        elif decided.flat() != self._decided.flat():
            raise RuntimeError(
                f"{a_few(proposal.values)} cannot change once the task is being built. Propose options in `prepare`."
            )

    def adapter(self, weights: Weights) -> Adapter:
        """The adapter for weights that zoo did not make: `adapter.name`, or else the one that recognises them."""
        if self.config.adapter is not None:
            return self.config.adapter
        model, kind = self.config.model, self.config.recipe.model_kind
        suited = {
            entry: check(adapter, {}, "adapter")
            for entry, adapter in registry.working("adapter").items()
            if isinstance(model, adapter.model_kind) or (kind is not Model and issubclass(adapter.model_kind, kind))
        }
        for last_resort in (False, True):
            if last_resort:
                self._refuse_another_kind(weights)
            found = [
                entry
                for entry, adapter in suited.items()
                if adapter.last_resort == last_resort and adapter.recognises(weights)
            ]
            if len({suited[entry].model_kind for entry in found}) > 1:  # several models can take these weights
                for_model = [entry for entry in found if isinstance(model, suited[entry].model_kind)]
                found = (
                    for_model or [entry for entry in found if entry.package == self.config.packages["recipe"]] or found
                )
            if len(found) == 1:
                return suited[found[0]]
            if found:
                names = " or ".join(f"{entry.package}:{entry.name}" for entry in found)
                raise UserError(
                    f"Several adapters recognise {weights.name}. Add --set adapter.name=NAME, where NAME is {names}."
                )
        if weights.spare_file("adapter_config.json"):
            raise UserError(f"{weights.name} is a PEFT adapter. Merge it into its model first, with merge_and_unload.")
        what = f", whose model_type is {weights.model_type}" if weights.model_type else ""
        raise UserError(
            f"{self.config.name} has no adapter that recognises {weights.name}{what}. It has: "
            f"{', '.join(entry.name for entry in suited) or 'none'}. Give weights of such a kind, or install a plugin "
            "for these; `zoo list --check` shows whether one is broken."
        )

    def _refuse_another_kind(self, weights: Weights) -> None:
        """Names the right recipes for a model from Hugging Face that only others take."""
        if not weights.model_type:
            return
        kinds = [
            each.model_kind for each in registry.working("adapter").values() if each.model_type == weights.model_type
        ]
        if any(issubclass(kind, self.config.recipe.model_kind) for kind in kinds):
            return
        if recipes := [
            entry.name
            for entry, recipe in registry.working("recipe").items()
            if recipe.model_kind is not Model and any(issubclass(kind, recipe.model_kind) for kind in kinds)
        ]:
            raise UserError(
                f"{weights.name} is a {weights.model_type} model, which {self.config.name} does not take. "
                f"Use the recipe {' or '.join(recipes)}."
            )

    def follow_foreign(self, weights: Weights) -> Adapter:
        """Settles the options to what such weights dictate, and returns their adapter."""
        adapter = self.adapter(weights)
        self.settle(adapter.options(weights, self.config.model), weights.name)
        self.prefer(adapter.defaults(weights, self.config.model), weights.name)
        return adapter

    def follow_run(self, keys: Iterable[str], *files: str) -> Path:
        """Requires the start weights to be a run of this model, and settles the options `keys` to that run's. It
        returns the first of `files` among its assets; if none is named, its weights file.
        """
        start, model = self.start, bare(self.config.names["model"])
        assert start is not None
        if start.options and (theirs := bare(start.options["model.name"])) != model:
            raise UserError(
                f"{start.name} is a run of the model {theirs}, not of {model}. "
                f"Use its own recipe, {start.options['recipe.name']}, or give a run of {model}."
            )
        self._refuse_another_kind(start)
        found = None
        if start.options:  # other weights are not worth a download
            found = next(filter(None, map(start.file, files)), None) if files else start.files[0]
        if not start.options or found is None:
            cause = f", so its {files[0]} is not known" if files else ""
            raise UserError(f"{start.name} is not a run of {model}{cause}. Give such a run.")
        stored = {key: start.options[key] for key in keys if key in start.options}
        self.settle(stored, start.name)
        return found

    def cached(self, split: Split, fill: Callable[[Path], object], *key: object) -> Path:
        """A folder that `fill` writes once for this split, these `data` and `recipe` options, this code and `key`."""
        from zoo_core.data.caching import code_stamp

        recipe = self.config.recipe
        return split.cached(fill, [values_of(recipe), code_stamp(recipe), key])

    def _open(self, source: str) -> Weights:
        if source not in self._opened:
            self._opened[source] = self._open_weights(source)
        return self._opened[source]


def task_of(setup: Setup) -> Task:
    task = setup.config.recipe.task(setup)
    task.package = setup.config.packages["recipe"]
    return task
