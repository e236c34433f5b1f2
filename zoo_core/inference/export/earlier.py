"""What an earlier export to the same place wrote, as its description tells."""

import json
import posixpath
from typing import Any

from zoo_core.base.files import sha256
from zoo_core.runs.destination import Destination

_KEYS = {"recipe", "format", "step", "demo", "model", "preprocessing"}
_MARKER = ".zoo-export"  # in the folders of an export whose description has no checksums


class EarlierExport:
    def __init__(self, destination: Destination) -> None:
        self._destination, self._own_name = destination, f"{destination.name}.json"
        self._description = self._read()
        self.files: dict[str, str | None] = {}
        """Their checksums by name, or None where the description has none."""
        if self._description:
            graphs = self._description.get("other_graphs", {}).values()
            names = [*self._description["preprocessing"].get("files", ()), *(graph["file"] for graph in graphs)]
            listed = self._description.get("files", dict.fromkeys(names))
            self.files = {name: own for name, own in listed.items() if not {"", ".."} & set(name.split("/"))}

    def wrote(self, name: str) -> bool:
        if not self._description or name == self._own_name:
            return bool(self._description)
        if "files" not in self._description:
            return name in self.files or self._destination.exists(posixpath.join(posixpath.dirname(name), _MARKER))
        if name not in self.files:
            return False
        with self._destination.opened(name) as file:
            return sha256(file) == self.files[name]

    def _read(self) -> dict[str, Any]:
        if not self._destination.exists(self._own_name):
            return {}
        with self._destination.opened(self._own_name) as file, file.open("rb") as opened:
            try:
                found = json.loads(opened.read(2**24))
            except (ValueError, RecursionError):
                return {}
        return found if isinstance(found, dict) and found.keys() >= _KEYS else {}
