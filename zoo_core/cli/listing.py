"""`zoo list`."""

from itertools import groupby
from typing import TextIO

from zoo_core.base.console import say
from zoo_core.cli.output import print_json, print_table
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
        return
    for each_kind, group in groupby(listed, key=lambda item: item["kind"]):
        rows = [
            (item["name"], item["package"], f"BROKEN. {item['error']}" if "error" in item else item["summary"])
            for item in group
        ]
        print_table(
            f"{each_kind.capitalize()}s" if each_kind in registry.KINDS else each_kind,
            ("name", "package", "summary"),
            rows,
            stdout,
        )
    if check:
        say(f"{sum('error' in item for item in listed)} of {len(listed)} entries are broken.")
