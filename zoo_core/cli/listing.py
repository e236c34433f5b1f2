"""`zoo list`."""

from itertools import groupby
from typing import TextIO

from zoo_core import registry
from zoo_core.cli.output import print_json, print_table
from zoo_core.console import say


def list_entries(kind: str | None, stdout: TextIO, *, check: bool, as_json: bool) -> None:
    listed = []
    for entry in registry.entries(kind):
        listed.append({"kind": entry.kind, "name": entry.name, "package": entry.package, "summary": entry.summary})
        if check and (fault := entry.fault()):
            listed[-1]["error"] = fault
    if as_json:
        print_json(listed, stdout)
        return
    for each_kind, group in groupby(listed, key=lambda item: item["kind"]):
        rows = [
            (item["name"], item["package"], f"BROKEN. {item['error']}" if "error" in item else item["summary"])
            for item in group
        ]
        print_table(f"{each_kind.capitalize()}s", ("name", "package", "summary"), rows, stdout)
    if check:
        say(f"{sum('error' in item for item in listed)} of {len(listed)} entries are broken.")
