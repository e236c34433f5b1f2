"""Layers of options -> a checked Config. Later wins: defaults, preset, config file, flags and `--set`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo_core.api.callback import options_of
from zoo_core.api.config import SECTIONS, Config
from zoo_core.api.recipe import Recipe
from zoo_core.base.errors import UserError, suggest
from zoo_core.config import registry
from zoo_core.config.fields import Options, check, fields_of
from zoo_core.config.layers import (
    CALLBACKS,
    METRICS,
    REGISTERED,
    SWITCHED,
    WRAP_CELLS,
    Layer,
    flatten,
    merged,
    names_in,
)
from zoo_core.config.registry import Entry, bare
from zoo_core.config.settings import ExportOptions, TrainOptions
from zoo_core.data.splits import Files, find_files

SAMPLE_PRESETS = ("demo", "tiny")
_BASE = {"optimizer.name": "adamw", "schedule.name": "constant"}
_PATH_KEYS = ("data.path", "data.train", "data.dev", "train.init_from", "train.teacher")
_SWITCH = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}


def resolve(recipe_name: str, user: Sequence[Layer], *, assume_data: bool = False) -> Config:
    """The options of a new run. `assume_data` gives the published recipe even though no data is named."""
    entry = registry.find("recipe", recipe_name)
    recipe: type[Recipe] = entry.load()
    user = [located(layer) for layer in user]
    finder = _PartFinder(entry, recipe)
    given = merged(user, fields_of(recipe.data_kind))
    preset = given.get("preset", "")
    if preset and preset not in recipe.presets:
        raise UserError(
            f"{recipe_name} has no preset '{preset}'.{suggest(preset, recipe.presets)} "
            f"It has: {', '.join(recipe.presets)}."
        )
    if not (assume_data or _names_data(given, recipe, finder)):
        preset = preset or "demo"
        if preset not in SAMPLE_PRESETS:
            raise UserError(f"The preset '{preset}' is for real data. Add --data, such as --data {recipe.real_data}.")
    from_recipe, from_preset = flatten(recipe.defaults), flatten(recipe.presets.get(preset, {}))
    layer = merged([_BASE, from_recipe, from_preset, *user, {"preset": preset}], fields_of(recipe.data_kind))
    with_cells = _with_included_cells(layer, finder)
    complete = _with_loss_scale(with_cells, given, finder)
    origins = dict.fromkeys(complete.keys() - with_cells.keys(), "train.precision")
    origins |= dict.fromkeys(with_cells.keys() - layer.keys(), "a wrap-cell that includes it")
    origins |= dict.fromkeys(from_recipe, "the recipe") | dict.fromkeys(from_preset, f"the preset {preset}")
    origins = {key: origin for key, origin in origins.items() if key in complete and key not in given}
    return _build(recipe_name, complete, finder, frozenset(given), origins)


def resolve_stored(stored: Layer, packages: Mapping[str, str], user: Sequence[Layer] = ()) -> Config:
    """The options of a stored run, which today's defaults and presets must not touch."""
    name = stored["recipe.name"]
    entry = registry.find("recipe", f"{packages['recipe']}:{bare(name)}")
    recipe = entry.load()
    pinned = {(section, stored.get(f"{section}.name", "")): package for section, package in packages.items()}
    combined = merged([stored, *map(located, user)], fields_of(recipe.data_kind))
    return _build(name, combined, _PartFinder(entry, recipe, pinned), frozenset(combined), {})


def own_files(config: Config, scratch: Path) -> Files:
    """The files that the options name, or the recipe's sample."""
    if not config.demo:
        return find_files(config.data)
    sample = scratch / "sample"
    sample.mkdir()
    config.recipe.write_sample(sample)
    return find_files(config.data, sample)


class _PartFinder:
    """Looks parts up. A name that the recipe itself uses is safe from any package that is installed later."""

    def __init__(self, entry: Entry, recipe: type[Recipe], pinned: Mapping[tuple[str, str], str] | None = None) -> None:
        self.entry, self.recipe, self._pinned = entry, recipe, pinned or {}
        self.named_by_recipe: set[tuple[str, str]] = set()
        for layer in map(flatten, [_BASE, recipe.defaults, *recipe.presets.values()]):
            self.named_by_recipe |= {
                (kind, name) for section, kind in SWITCHED.items() for name in names_in(layer, section)
            }
            self.named_by_recipe |= {(kind, layer.get(f"{section}.name", "")) for section, kind in REGISTERED.items()}

    def part(self, section: str, name: str) -> Entry:
        return self._find(REGISTERED[section], name, self._pinned.get((section, name)))

    def member(self, group: str, name: str) -> Entry:
        return self._find(SWITCHED.get(group, "metric"), name, self._pinned.get((f"{group}.{name}", "")))

    def _find(self, kind: str, name: str, package: str | None) -> Entry:
        if package:
            return registry.find(kind, f"{package}:{bare(name)}")
        preferred = (self.entry.package, registry.OUR_PACKAGE) if (kind, name) in self.named_by_recipe else ()
        return registry.find(kind, str(name), preferred)


def located(layer: Layer) -> Layer:
    """Makes paths absolute, so that a run can be used from any folder, and turns `--data NAME` into a data set."""
    layer = dict(layer)
    for key in _PATH_KEYS:
        value = layer.get(key)
        if not (value and isinstance(value, str)):
            continue
        path = Path(value).expanduser()
        if path.exists():
            layer[key] = str(path.resolve())
        elif "," in value and all(Path(part).expanduser().exists() for part in value.split(",")):
            layer[key] = ",".join(str(Path(part).expanduser().resolve()) for part in value.split(","))
        elif key == "data.path" and re.fullmatch(r"([\w.-]+:)?[\w-]+", value):
            names = {entry.name for entry in registry.entries("dataset")}
            if bare(value) not in names:
                raise UserError(
                    f"There is no file, folder or registered data set '{value}'.{suggest(value, names)} "
                    "`zoo list datasets` shows the registered ones."
                )
            if not registry.find("dataset", value).load().brings_data():
                raise UserError(f"'{value}' is a reader and has no data of its own. Give --data a file or a folder.")
            layer |= {"data.name": value, key: ""}
    return layer


def _names_data(given: Layer, recipe: type[Recipe], finder: _PartFinder) -> bool:
    if given.get("data.path") or given.get("data.train"):
        return True
    if given.get("data.dev"):
        raise UserError("data.dev is set, but there is nothing to train on. Add --data or --set data.train=FILE.")
    return "data.name" in given and finder.part("data", given["data.name"]).load().brings_data()


def _is_on(layer: Layer, name: str, group: str = WRAP_CELLS) -> bool:
    value = layer[f"{group}.{name}"]
    if str(value).lower() not in _SWITCH:
        raise UserError(f"{group}.{name} cannot be {value!r}: it is true or false. Tune it as {name}.OPTION=VALUE.")
    return _SWITCH[str(value).lower()]


def _with_included_cells(layer: Layer, finder: _PartFinder) -> Layer:
    pending = names_in(layer, WRAP_CELLS)
    for name in pending:
        if _is_on(layer, name):
            for member, options in finder.member(WRAP_CELLS, name).load().includes.items():
                finder.named_by_recipe.add(("wrap-cell", member))
                key = f"{WRAP_CELLS}.{member}"
                layer = layer | {k: v for k, v in ({key: True} | flatten(options, f"{key}.")).items() if k not in layer}
                if member not in pending:
                    pending.append(member)
    return layer


def _with_loss_scale(layer: Layer, given: Layer, finder: _PartFinder) -> Layer:
    """Small gradients vanish in float16, so it gets a loss scale unless the user has decided about one."""
    scales = [name for name in names_in(layer, WRAP_CELLS) if name.endswith("loss-scale")]
    decided = any(_is_on(layer, name) or name in names_in(given, WRAP_CELLS) for name in scales)
    if layer.get("train.precision") != "float16" or decided:
        return layer
    finder.named_by_recipe.add(("wrap-cell", "dynamic-loss-scale"))
    return layer | {f"{WRAP_CELLS}.dynamic-loss-scale": True}


def _build(
    recipe_name: str, layer: Layer, finder: _PartFinder, given: frozenset[str], origins: Mapping[str, str]
) -> Config:
    if bare(str(layer.get("recipe.name", recipe_name))) != finder.entry.name:
        raise UserError(f"These options are for the recipe {layer['recipe.name']}, not for {recipe_name}.")
    if _SWITCH.get(str(layer.get("train.tensorboard")).lower()):
        finder.named_by_recipe.add(("callback", "tensorboard"))
        layer = {f"{CALLBACKS}.tensorboard": True} | layer
    names = {"recipe": recipe_name}
    entries = {"recipe": finder.entry}
    kinds: dict[str, type[Options]] = {"recipe": finder.recipe, "train": TrainOptions, "export": ExportOptions}
    for section in REGISTERED:
        if section != "adapter" or layer.get("adapter.name"):
            names[section] = str(layer.get(f"{section}.name", ""))
            entries[section] = finder.part(section, names[section])
            kinds[section] = entries[section].load()
    for section, needed in (("data", finder.recipe.data_kind), ("model", finder.recipe.model_kind)):
        if not issubclass(kinds[section], needed):
            raise UserError(
                f"{recipe_name} cannot use the {REGISTERED[section]} '{names[section]}': "
                f"it needs one that derives from {needed.__module__}.{needed.__name__}."
            )
    members = {group: names_in(layer, group) for group in SWITCHED}
    members[METRICS] = list(check(TrainOptions, {"metrics": layer.get("train.metrics", ())}, "train").metrics)
    for group, listed in members.items():
        for name in listed:
            entry = finder.member(group, name)  # also for one that is off, so that a misspelt name is caught
            if group == METRICS or _is_on(layer, name, group):
                entries[f"{group}.{name}"] = entry
                kinds[f"{group}.{name}"] = options_of(entry.load()) if group == CALLBACKS else entry.load()
    _refuse_strays(layer, kinds)

    built: dict[str, Any] = {
        section: check(kind, _section(layer, section, named=section in names), section)
        for section, kind in kinds.items()
    }
    built |= {group: {name: built.pop(f"{group}.{name}", None) for name in listed} for group, listed in members.items()}
    return Config(preset=layer["preset"], names=names, entries=entries, given=given, origins=origins, **built)


def _section(layer: Layer, section: str, *, named: bool) -> Layer:
    values = {key.removeprefix(f"{section}."): value for key, value in layer.items() if key.startswith(f"{section}.")}
    return {name: value for name, value in values.items() if not (named and name == "name")}


def _refuse_strays(layer: Layer, kinds: Mapping[str, type[Options]]) -> None:
    """Catches a key outside every section, and an option that was put in the wrong one."""
    known = [f"{section}.{name}" for section, kind in kinds.items() for name in fields_of(kind)]
    known += [f"{section}.name" for section in SECTIONS if section not in ("train", "export")]
    for key in layer:
        section, _, name = key.partition(".")
        if key in (*known, "preset", "adapter.name") or (section in SWITCHED and name):
            continue
        if section in (METRICS, "adapter") and name:
            part = f"{METRICS}.{name.partition('.')[0]}" if section == METRICS else section
            if part in kinds and key != part:
                continue  # its own check lists its options
            naming = f"train.metrics={name.partition('.')[0]}" if section == METRICS else "adapter.name=NAME"
            raise UserError(f"There is no option '{key}'. Name that part with --set {naming}.")
        elsewhere = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
        if key in SECTIONS and f"{key}.name" in known:
            elsewhere = [f"{key}.name"]
        if elsewhere or not (section in SECTIONS and name):
            near = f" Did you mean '{elsewhere[0]}'?" if elsewhere else suggest(key, known)
            raise UserError(
                f"There is no option '{key}'.{near} `zoo show {layer.get('recipe.name', 'RECIPE')}` lists them."
            )
