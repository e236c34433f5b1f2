"""What is worked out from a split once and kept in the cache, under a key of all that shapes it."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from zoo_core.config import Config
from zoo_core.console import said_once, say
from zoo_core.data.dataset import way_of_reading
from zoo_core.data.splits import Split
from zoo_core.data.text_files import read_json
from zoo_core.folders import cached_folder, digest, sha256, write_json
from zoo_core.options import values_of

_NOTICES = "notices.json"


def cached_for(config: Config, split: Split, fill: Callable[[Path], object], key: object) -> Path:
    """A reader's notices, such as that rows were left out, are said again each time that the folder is used."""

    def fill_and_note(folder: Path) -> None:
        said_before = len(said_once())
        fill(folder)
        write_json(folder / _NOTICES, said_once()[said_before:])

    reading, code = way_of_reading(config.data), code_stamp(config.recipe, config.data)
    names = [file.name for file in split.files]  # a suffix decides how a file is read
    folder = cached_folder(
        "encoded", digest(split.fingerprint, names, reading, values_of(config.recipe), code, key), fill_and_note
    )
    for notice in read_json(folder / _NOTICES):
        say(notice, once=True)
    return folder


def code_stamp(*parts: object) -> list[Any]:
    """Changes when a package behind one of the parts is edited or upgraded, so that no stale rows are served."""
    names = sorted({f"{base.__module__}.{base.__qualname__}" for part in parts for base in type(part).__mro__[:-1]})
    stamps: list[Any] = [names]
    for package in sorted({name.partition(".")[0] for name in names}):
        location = getattr(sys.modules.get(package), "__file__", None)
        if location:
            top = Path(location)
            sources = sorted(top.parent.rglob("*.py")) if top.name == "__init__.py" else [top]
            stamps += [sha256(source) for source in sources]
    return stamps
