"""The resolved options of a run: checked parts under their registered names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import tomli_w

from zoo_core.data.dataset import Dataset
from zoo_core.options import Options, check, values_of
from zoo_core.parts import Model, Optimizer, WrapCell
from zoo_core.recipe import Recipe
from zoo_core.registry import Entry
from zoo_core.schedules import Schedule
from zoo_core.settings import ExportOptions, TrainOptions

SECTIONS = ("recipe", "train", "data", "model", "optimizer", "schedule", "export")
WRAP_CELLS = "wrap_cells"


@dataclass(frozen=True, kw_only=True)
class Config:
    preset: str
    recipe: Recipe
    train: TrainOptions
    data: Dataset
    model: Model
    optimizer: Optimizer
    schedule: Schedule
    export: ExportOptions
    wrap_cells: Mapping[str, WrapCell | None]
    """By name. None marks one that is turned off."""
    names: Mapping[str, str]
    """The name of the part in each section, as it was written."""
    entries: Mapping[str, Entry]
    """Where the part in each section comes from."""
    given: frozenset[str]
    """The keys that the user set."""

    @property
    def name(self) -> str:
        return self.names["recipe"]

    @property
    def demo(self) -> bool:
        return not self.data.has_source

    @property
    def packages(self) -> dict[str, str]:
        return {section: entry.package for section, entry in self.entries.items()}

    def sections(self) -> dict[str, Options]:
        cells = {f"{WRAP_CELLS}.{name}": cell for name, cell in self.wrap_cells.items() if cell is not None}
        return {section: getattr(self, section) for section in SECTIONS} | cells

    def flat(self) -> dict[str, Any]:
        """Every option by its dotted key."""
        values: dict[str, Any] = {"preset": self.preset}
        for section, options in self.sections().items():
            if section in self.names:
                values[f"{section}.name"] = self.names[section]
            values |= {f"{section}.{name}": value for name, value in values_of(options).items()}
        return values | {f"{WRAP_CELLS}.{name}": cell is not None for name, cell in self.wrap_cells.items()}

    def value(self, key: str) -> Any:
        return self.flat()[key]

    def changed(self, values: Mapping[str, Any]) -> "Config":
        """A copy with other values for some options of the main sections."""
        sections: dict[str, Any] = {}
        for key, value in values.items():
            section, name = key.split(".")
            sections.setdefault(section, values_of(getattr(self, section)))[name] = value
        checked: dict[str, Any] = {name: check(type(getattr(self, name)), new, name) for name, new in sections.items()}
        return replace(self, **checked)

    def to_toml(self) -> str:
        document: dict[str, Any] = {"preset": self.preset}
        for section in SECTIONS:
            name = {"name": self.names[section]} if section in self.names else {}
            document[section] = name | _set_values(getattr(self, section))
        document[WRAP_CELLS] = {
            name: False if cell is None else _set_values(cell) or True for name, cell in self.wrap_cells.items()
        }
        return tomli_w.dumps(document)


def _set_values(options: Options) -> dict[str, Any]:
    return {name: value for name, value in values_of(options).items() if value is not None}
