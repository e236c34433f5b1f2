"""The checked and frozen options of a run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import tomli_w

from zoo_core.api.callback import CallbackOptions
from zoo_core.api.parts import Adapter, Metric, Model, Optimizer, Schedule, WrapCell
from zoo_core.config import registry
from zoo_core.config.fields import Options, check, values_of
from zoo_core.config.layers import METRICS, SWITCHED
from zoo_core.config.registry import Entry, bare
from zoo_core.config.settings import ExportOptions, TrainOptions
from zoo_core.data.dataset import Dataset

if TYPE_CHECKING:
    from zoo_core.api.recipe import Recipe


SECTIONS = ("recipe", "train", "data", "model", "optimizer", "schedule", "export")
_GROUPS = (*SWITCHED, METRICS)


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
    origins: Mapping[str, str]
    """Where each other value comes from, such as "the preset cpu". A value that has no origin is its part's default."""

    @property
    def name(self) -> str:
        """The recipe's registered name."""
        return self.names["recipe"]

    @property
    def demo(self) -> bool:
        """Whether no data is named, so that the recipe's sample stands in."""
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
        """Returns any option by its dotted key, such as `data.max_length`."""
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
            section: check(type(getattr(config, section)), options, section) for section, options in sections.items()
        }
        return replace(config, **checked)

    def _with_model(self, name: str) -> Config:
        """Returns a copy with another model, which keeps the model options that the user set."""
        if bare(name) == bare(self.names["model"]):
            return self
        entry = registry.find("model", name)
        kept = {option: value for option, value in values_of(self.model).items() if f"model.{option}" in self.given}
        names, entries = {**self.names, "model": name}, {**self.entries, "model": entry}
        origins = {key: origin for key, origin in self.origins.items() if not key.startswith("model.")}
        return replace(self, model=check(entry.load(), kept, "model"), names=names, entries=entries, origins=origins)

    def to_toml(self) -> str:
        document: dict[str, Any] = {"preset": self.preset}
        for section in (*SECTIONS, "adapter") if self.adapter else SECTIONS:
            name = {"name": self.names[section]} if section in self.names else {}
            document[section] = name | _set_values(getattr(self, section))
        for group in SWITCHED:
            parts = getattr(self, group).items()
            document[group] = {name: False if part is None else _set_values(part) or True for name, part in parts}
        document[METRICS] = {name: values for name, metric in self.metrics.items() if (values := _set_values(metric))}
        return tomli_w.dumps({section: table for section, table in document.items() if table != {}})


def _set_values(options: Options) -> dict[str, Any]:
    return {name: value for name, value in values_of(options).items() if value is not None}
