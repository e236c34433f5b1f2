"""Writes the reference pages of the manual from the code: the API, the commands, the options and the recipes."""

import argparse
import json
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import reference_api
from reference_api import table
from zoo_core.api.callback import options_of
from zoo_core.cli.parser import new_parser
from zoo_core.cli.showing import describe
from zoo_core.config import registry
from zoo_core.config.fields import Options, field_docs, fields_of
from zoo_core.config.settings import ExportOptions, TrainOptions
from zoo_core.export.formats import formats_of

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "<!-- Written by scripts/reference.py. Change the sources that it reads, and run it again. -->"
RECIPES = """# Recipes

Without `--data`, `zoo train RECIPE` runs a demo on a generated, model-labelled sample, so its scores mean nothing.
`zoo show RECIPE` lists the recipe's options and what each preset sets."""
COMMANDS = """# Commands

Every command takes `--json`, which prints one JSON value on stdout, and `--debug`, which shows tracebacks. Progress and
messages go to stderr.

| Exit status | Meaning |
| --- | --- |
| 0 | The command is done |
| 2 | There is an error that you can correct, such as a bad file or option |
| 1 | There is a bug in zoo or in a plugin |
| 130, 143 | The command was interrupted by Ctrl-C or by SIGTERM |"""
OPTIONS = """# Options

Set an option with `--set KEY=VALUE` or in a `--config` file. The defaults below are those of each part by itself. A
recipe or a preset may choose others, and `zoo show RECIPE` lists the values that it really uses."""
OPTION_HEADER = ("Key", "Default", "Meaning")
# For each kind of part, this gives the heading of its section and the prefix of its options.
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
    """Return the text of each generated page, by its path."""
    texts = {"commands.md": _commands(), "options.md": _options(), "recipes.md": _recipes()} | reference_api.pages()
    return {ROOT / "docs" / name: f"{NOTICE}\n\n{text}\n" for name, text in texts.items()}


def _commands() -> str:
    blocks = [COMMANDS]
    _, commands = new_parser()
    for name, command in commands.items():
        blocks.append(f"## zoo {name}")
        if command.description:
            blocks.append(command.description)
        actions = [action for action in command._actions if action.dest not in ("help", "json", "debug")]
        if actions:
            blocks.append(table(("Argument", "Meaning"), map(_argument_row, actions)))
        if command.epilog:
            blocks.append(command.epilog)
    return "\n\n".join(blocks)


def _argument_row(action: argparse.Action) -> tuple[str, str]:
    words = list(action.option_strings)
    if action.nargs != 0:
        value = action.metavar or "|".join(action.choices or [action.dest.upper()])
        words.append(f"{value}..." if action.nargs in ("*", "+") else str(value))
    return f"`{' '.join(words)}`", action.help or ""


def _options() -> str:
    blocks = [OPTIONS]
    for prefix, options in {"train": TrainOptions, "export": ExportOptions}.items():
        blocks += [f"## {prefix}", options.__doc__ or "", table(OPTION_HEADER, _option_rows(prefix, options))]
    for kind, (title, prefix) in SECTIONS.items():
        blocks += [f"## {title}", *_options_of_parts(kind, prefix)]
    return "\n\n".join(blocks)


def _options_of_parts(kind: str, prefix: str) -> list[str]:
    """List the built-in parts of one kind and their options. An option that several parts share is listed once."""
    entries = _built_in(kind)
    parts_by_row = defaultdict(list)
    for entry in entries:
        options = options_of(entry.load()) if kind == "callback" else entry.load()
        for row in _option_rows(prefix, options):
            parts_by_row[row].append(entry.name)
    rows_by_parts = defaultdict(list)
    for row, names in parts_by_row.items():
        rows_by_parts[tuple(names)].append(row)

    blocks = [table(("Name", "Summary"), [(f"`{entry.name}`", entry.summary) for entry in entries])]
    for parts, rows in rows_by_parts.items():
        shared_by_all = len(entries) > 1 and len(parts) == len(entries)
        blocks += ["For all:" if shared_by_all else f"For {_names(parts)}:", table(OPTION_HEADER, rows)]
    return blocks


def _option_rows(prefix: str, options: type[Options]) -> list[tuple[str, str, str]]:
    docs = field_docs(options)
    return [
        (f"`{prefix}.{name}`", _default(field.default), docs.get(name, ""))
        for name, field in fields_of(options).items()
    ]


def _default(value: Any) -> str:
    if not isinstance(value, str | int | float | tuple | Mapping) or value in ("", ()):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _recipes() -> str:
    blocks = [RECIPES, *map(_recipe, _built_in("recipe"))]
    blocks += ["## Data sets by name", _data_sets(), "## Outside packages", _outside_packages()]
    return "\n\n".join(blocks)


def _built_in(kind: str) -> list[registry.Entry]:
    return [entry for entry in registry.entries(kind) if entry.package == registry.OUR_PACKAGE]


def _recipe(entry: registry.Entry) -> str:
    shown, recipe = describe(entry.name, None, {}), entry.load()
    model = f"`{shown['model']}`"
    start = shown["options"]["train.init_from"]["value"]
    if start != "scratch":
        model += f", starting from `{start}`"
    rows = [
        ("Reads", shown["data"]),
        ("Model", model),
        ("Loss", shown["loss"][:1].upper() + shown["loss"][1:]),
        ("Optimizer, schedule", _names([shown["optimizer"], shown["schedule"]])),
        ("Wrap-cells", _names(shown["wrap_cells"])),
        ("Presets", _names(shown["presets"])),
        ("Exports to", _names(formats_of(recipe))),
    ]
    command = f"```sh\nzoo train {entry.name} --data {recipe.real_data}\n```"
    return "\n\n".join([f"## {entry.name}", entry.summary, command, table(("", ""), rows)])


def _data_sets() -> str:
    named = [entry for entry in _built_in("dataset") if entry.load().brings_data()]
    return table(("`--data`", "Summary"), [(f"`{entry.name}`", entry.summary) for entry in named])


def _outside_packages() -> str:
    rows = []
    for file in sorted(ROOT.glob("plugins/external/*/pyproject.toml")):
        project = tomllib.loads(file.read_text(encoding="utf-8"))["project"]
        link = f"[{project['name']}](../{file.parent.relative_to(ROOT)}/README.md)"
        groups = project["entry-points"]
        parts = groups.get("zoo_core.v1.recipes") or groups["zoo_core.v1.models"]
        rows.append((link, _names(parts), project["description"]))
    return table(("Package", "Recipes or models", "Summary"), rows)


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
