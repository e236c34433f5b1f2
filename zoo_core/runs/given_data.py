"""Data that was given in memory. A run is resumed and scored from files, so it keeps them, in given-data/HASH.

The hash is that of the content. So a path that ends in this way stands for the same data wherever the run has moved.
"""

import re
import shutil
from pathlib import Path
from typing import Any

from zoo_core.base.files import whole_folder
from zoo_core.data import memory
from zoo_core.runs.layout import GIVEN_DATA
from zoo_core.storage.fetching import local_data

_PATH = re.compile(rf".*/{GIVEN_DATA}/(?P<hash>[0-9a-f]{{32}})(?P<file>/[^/]+|)")


def as_path(data: Any, scratch: Path) -> Any:
    """What to give as `data.path`. Data in memory lies in `scratch` until there is a run to keep it."""
    return data if data is None or memory.is_path(data) else str(memory.named_by_content(data, scratch / GIVEN_DATA))


def name_in_run(path: str) -> str | None:
    """Where the data is inside the run, if the `data.path` of a stored run is that of data which it keeps."""
    found = _PATH.fullmatch(path.replace("\\", "/"))
    return f"{GIVEN_DATA}/{found['hash']}{found['file']}" if found else None


def keep(path: str, run: Path) -> str | None:
    """Copies the data at `path` into the run if it came from memory, and then returns its name there."""
    if not (found := _PATH.fullmatch(path.replace("\\", "/"))):
        return None
    source, folder = local_data(path), run / GIVEN_DATA / found["hash"]
    source = source.parent if found["file"] else source
    # A folder that is there may be the part of an upload that was cut off.
    if not (folder.is_dir() and (folder.samefile(source) or memory.content_name(folder) == folder.name)):
        shutil.rmtree(folder, ignore_errors=True)
        with whole_folder(folder) as partial:
            hidden = shutil.ignore_patterns(".*")
            shutil.copytree(source, partial, ignore=hidden, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return f"{GIVEN_DATA}/{found['hash']}{found['file']}"
