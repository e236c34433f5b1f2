"""Writes the reference pages of the manual from the code: the API, the commands, the options and the recipes."""

import argparse
import json
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import reference_api
from zoo_core.api.callback import options_of
from zoo_core.cli.parser import new_parser
from zoo_core.cli.showing import describe
from zoo_core.config import registry
from zoo_core.config.fields import Options, field_docs, fields_of
from zoo_core.config.settings import ExportOptions, TrainOptions
from zoo_core.inference.export.formats import formats_of

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "<!-- Written by scripts/reference.py. Change the code or its docstrings, and run that again. -->"
RECIPES = """# Recipes

Without `--data`, `zoo train RECIPE` runs a demo on a generated, model-labelled sample, so its scores mean nothing.
`zoo show RECIPE` lists the recipe's options and what each preset sets."""
COMMANDS = """# Commands

Every command takes `--json`, which prints one JSON value on stdout, and `--debug`, which shows tracebacks. Progress and
messages go to stderr.

| Exit status | Meaning |
| --- | --- |
| 0 | The command is done |
| 2 | Something that you can correct, such as a bad file or option |
| 1 | A fault in zoo or in a plugin |
| 130, 143 | The command was interrupted by Ctrl-C or by SIGTERM |"""
OPTIONS = """# Options

Set an option with `--set KEY=VALUE` or in a `--config` file. The defaults below are those of each part on its own. A
recipe or a preset may choose others, and `zoo show RECIPE` lists the values that it really uses."""
SECTIONS = {
    "recipe": ("Recipes", "recipe"),
    "model": ("Models", "model"),
    "dataset": ("Data sets", "data"),
    "optimizer": ("Optimizers", "optimizer"),
    "schedule": ("Schedules", "schedule"),
    "wrap-cell": ("Wrap-cells", "wrap_cells.NAME"),
    "callback": ("Callbacks", "callbacks.NAME"),
    "metric": ("Metrics", "metrics.NAME"),
    "adapter": ("Adapters", "adapter"),
}


def pages() -> dict[Path, str]:
    texts = {"commands.md": _commands(), "options.md": _options(), "recipes.md": _recipes()} | reference_api.pages()
    return {ROOT / "docs" / name: f"{NOTICE}\n\n{text}\n" for name, text in texts.items()}


def _commands() -> str:
    sections = [COMMANDS]
    for name, command in new_parser()[1].items():
        rows = [_flag(action) for action in command._actions if action.dest not in ("help", "json", "debug")]
        table = _table(("Argument", "Meaning"), rows) if rows else ""
        sections += filter(None, [f"## zoo {name}", command.description, table, command.epilog])
    return "\n\n".join(sections)


def _flag(action: argparse.Action) -> tuple[str, str]:
    value = "" if action.nargs == 0 else action.metavar or "|".join(action.choices or [action.dest.upper()])
    value = f"{value}..." if action.nargs in ("*", "+") else value
    return f"`{' '.join([*action.option_strings, str(value)]).strip()}`", action.help or ""


def _options() -> str:
    sections = [OPTIONS]
    for key, section in {"train": TrainOptions, "export": ExportOptions}.items():
        sections += [f"## {key}", section.__doc__ or "", _option_table(_rows(key, section))]
    for kind, (title, key) in SECTIONS.items():
        loaded = {entry.name: options_of(entry.load()) if kind == "callback" else entry.load() for entry in _ours(kind)}
        parts = {name: _rows(key, part) for name, part in loaded.items()}
        sections += [f"## {title}", _table(("Name", "Summary"), [(f"`{e.name}`", e.summary) for e in _ours(kind)])]
        by_users: dict[tuple[str, ...], list[tuple[str, str, str]]] = {}  # so that a shared option stands once
        for row in dict.fromkeys(row for rows in parts.values() for row in rows):
            by_users.setdefault(tuple(name for name, rows in parts.items() if row in rows), []).append(row)
        for users, rows in by_users.items():
            sections += [f"For {'all' if len(users) == len(parts) > 1 else _names(list(users))}:", _option_table(rows)]
    return "\n\n".join(sections)


def _rows(key: str, kind: type[Options]) -> list[tuple[str, str, str]]:
    docs = field_docs(kind)
    return [(f"`{key}.{name}`", _value(field.default), docs.get(name, "")) for name, field in fields_of(kind).items()]


def _value(value: Any) -> str:
    if not isinstance(value, str | int | float | tuple | Mapping) or value in ("", ()):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _option_table(rows: Sequence[tuple[str, ...]]) -> str:
    return _table(("Key", "Default", "Meaning"), rows)


def _recipes() -> str:
    sections = [RECIPES, *map(_recipe, _ours("recipe")), "## Data sets by name", _data_sets()]
    return "\n\n".join([*sections, "## Outside packages", _outside_packages()])


def _ours(kind: str) -> list[registry.Entry]:
    return [entry for entry in registry.entries(kind) if entry.package == registry.OUR_PACKAGE]


def _recipe(entry: registry.Entry) -> str:
    shown, recipe = describe(entry.name, None, {}), entry.load()
    start = shown["options"]["train.init_from"]["value"]
    rows = [
        ("Reads", shown["data"]),
        ("Model", f"`{shown['model']}`" + (f", starting from `{start}`" if start != "scratch" else "")),
        ("Loss", shown["loss"][:1].upper() + shown["loss"][1:]),
        ("Optimizer, schedule", _names([shown["optimizer"], shown["schedule"]])),
        ("Wrap-cells", _names(shown["wrap_cells"])),
        ("Presets", _names(list(shown["presets"]))),
        ("Exports to", _names(formats_of(recipe))),
    ]
    command = f"```sh\nzoo train {entry.name} --data {recipe.real_data}\n```"
    return "\n\n".join([f"## {entry.name}", entry.summary, command, _table(("", ""), rows)])


def _data_sets() -> str:
    named = [entry for entry in _ours("dataset") if entry.load().brings_data()]
    return _table(("`--data`", "Summary"), [(f"`{entry.name}`", entry.summary) for entry in named])


def _outside_packages() -> str:
    rows = []
    for file in sorted(ROOT.glob("plugins/external/*/pyproject.toml")):
        project = tomllib.loads(file.read_text(encoding="utf-8"))["project"]
        link = f"[{project['name']}](../{file.parent.relative_to(ROOT)}/README.md)"
        groups = project["entry-points"]
        parts = groups.get("zoo_core.v1.recipes") or groups["zoo_core.v1.models"]
        rows.append((link, _names(list(parts)), project["description"]))
    return _table(("Package", "Recipes or models", "Summary"), rows)


def _names(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    lines = (header, ("---",) * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
