"""`zoo list`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TextIO

from zoo_core.base.console import say
from zoo_core.base.errors import counted
from zoo_core.base.wrapping import shortened
from zoo_core.cli.output import print_json, print_lines, print_table, width_of
from zoo_core.config import registry


def list_entries(kind: str | None, stdout: TextIO, *, check: bool, as_json: bool) -> None:
    listed = []
    for entry in registry.entries(kind):
        listed.append({"kind": entry.kind, "name": entry.name, "package": entry.package, "summary": entry.summary})
        if check and (fault := entry.fault()):
            listed[-1]["error"] = fault
    listed += [stray | {"summary": ""} for stray in registry.stray_entries()] if check else []
    if as_json:
        print_json(listed, stdout)
    elif stdout.isatty() and not (kind or check):
        _print_overview(listed, stdout)
    else:
        _print_all(listed, stdout)
    if check and not as_json:
        say(f"{sum('error' in item for item in listed)} of {len(listed)} entries are broken.")


def _print_overview(listed: Sequence[Mapping[str, str]], stdout: TextIO) -> None:
    """A line for each recipe, and how many of the other parts there are."""
    recipes = [item for item in listed if item["kind"] == "recipe"]
    names = Counter(item["name"] for item in recipes)
    shown = [item["name"] if names[item["name"]] == 1 else f"{item['package']}:{item['name']}" for item in recipes]
    room = width_of(stdout) - max(map(len, shown), default=0) - 4
    rows = [(name, shortened(item["summary"], room)) for name, item in zip(shown, recipes, strict=True)]
    print_table("Recipes", ("", ""), rows, stdout)
    others = Counter(item["kind"] for item in listed if item["kind"] != "recipe")
    counts = ", ".join(counted(count, kind) for kind, count in others.items())
    print_lines([f"Also {counts}. `zoo list models` and the like show them."], stdout)


def _print_all(listed: Sequence[Mapping[str, str]], stdout: TextIO) -> None:
    for kind, group in groupby(listed, key=lambda item: item["kind"]):
        rows = [
            (item["name"], item["package"], f"BROKEN. {item['error']}" if "error" in item else item["summary"])
            for item in group
        ]
        title = f"{kind.capitalize()}s" if kind in registry.KINDS else kind
        print_table(title, ("name", "package", "summary"), rows, stdout)
