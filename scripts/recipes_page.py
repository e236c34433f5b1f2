"""Writes docs/recipes.md from the registry."""

import tomllib
from collections.abc import Sequence
from pathlib import Path

from zoo_core import registry
from zoo_core.cli.showing import describe
from zoo_core.export.formats import formats_of

ROOT = Path(__file__).resolve().parents[1]
HEAD = """<!-- Written by scripts/recipes_page.py. Change the recipes' docstrings, and run it again. -->

# Recipes

`zoo train RECIPE` runs a demo on a generated, model-labelled sample, so its scores mean nothing.
`zoo show RECIPE` lists the options and what each preset sets. [Families](families.md) says how each recipe reads,
trains and predicts."""


def page() -> str:
    sections = [HEAD, *map(_recipe, _ours("recipe")), "## Data sets by name", _data_sets()]
    return "\n\n".join([*sections, "## Outside packages", _outside_packages()]) + "\n"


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
    return _table(("`--data`", "Is"), [(f"`{entry.name}`", entry.summary) for entry in named])


def _outside_packages() -> str:
    rows = []
    for file in sorted(ROOT.glob("plugins/external/*/pyproject.toml")):
        project = tomllib.loads(file.read_text(encoding="utf-8"))["project"]
        link = f"[{project['name']}](../{file.parent.relative_to(ROOT)}/README.md)"
        rows.append((link, _names(list(project["entry-points"]["zoo_core.v1.recipes"])), project["description"]))
    return _table(("Package", "Recipes", "Is"), rows)


def _names(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *rows))


if __name__ == "__main__":
    (ROOT / "docs/recipes.md").write_text(page(), encoding="utf-8")
