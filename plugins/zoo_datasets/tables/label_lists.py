"""The file beside the data that names its numbered labels."""

import re
from pathlib import Path
from typing import Any

from zoo_core import Dataset, text_files

_NAME = re.compile(r"(labels?|classes|tags|emotions|label_?(list|names|map|2id)|id2label)\.(txt|json)")


def label_list_beside(path: Path) -> Path | None:
    """Finds the list in the file's folder, or above it if that folder is a split."""
    folders = [path.parent, *path.parent.parents[:1]] if Dataset.role_of(path.parent.name) else [path.parent]
    found = (file for folder in folders for file in Dataset.contents(folder) if _NAME.fullmatch(file.name.lower()))
    return next((file for file in found if file != path), None)


def listed_labels(path: Path, encoding: str = "") -> tuple[str, ...]:
    """The names in the order of their numbers from 0: one on each line, a JSON list, or an object either way round."""
    if (file := label_list_beside(path)) is None:
        return ()
    lines = [line.strip() for line in text_files.read_lines(file, encoding) if line.strip()]
    if file.suffix.lower() == ".json":
        if sum(line.startswith("{") for line in lines) > 1:  # CLUE describes its labels so, and does not number them
            return ()
        listed: Any = text_files.parse_json("\n".join(lines), file)
        if isinstance(listed, list):
            return tuple(map(str, listed))
        pairs = [(str(one), str(other)) for one, other in listed.items()] if isinstance(listed, dict) else []
    else:
        pairs = [(one, other) for line in lines for one, other in re.findall(r"^(\d+)[\s,:]+(.+)$", line)]
        pairs = pairs or [(one, other) for line in lines for one, other in re.findall(r"^(.+?)[\t ,:]+(\d+)$", line)]
        if len(pairs) < len(lines):
            return tuple(lines)
    numbers = list(map(str, range(len(pairs))))
    for by_number in (dict(pairs), {number: name for name, number in pairs}):
        if sorted(by_number) == sorted(numbers):
            return tuple(by_number[number] for number in numbers)
    return ()
