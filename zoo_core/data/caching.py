"""What is worked out from a split once and kept in the cache, under a key of all that shapes it."""

import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from zoo_core.base.cache import cache_folder, cached_folder
from zoo_core.base.console import recorded_notices, say
from zoo_core.base.errors import offering_options_of
from zoo_core.base.files import digest, sha256, write_json
from zoo_core.base.text_files import read_json
from zoo_core.data.dataset import Dataset, way_of_reading
from zoo_core.data.formats import FileDataset

_NOTICES = "notices.json"


def cached_for(dataset: Dataset, content: object, fill: Callable[[Path], object], key: object) -> Path:
    """A reader's notices, such as that rows were left out, are said again each time that the folder is used.

    `content` stands for the data. With None, nothing is kept.
    """
    if content is None:
        folder = Path(tempfile.mkdtemp(dir=cache_folder("scratch")))
        weakref.finalize(dataset, shutil.rmtree, folder, ignore_errors=True)
        fill(folder)
        return folder

    def fill_and_note(folder: Path) -> None:
        with recorded_notices() as notices, offering_options_of(dataset):
            fill(folder)
        write_json(folder / _NOTICES, notices)

    formats = dataset.formats().values() if isinstance(dataset, FileDataset) else ()
    reading = way_of_reading(dataset), code_stamp(dataset, *formats)
    folder = cached_folder("encoded", digest(content, reading, key), fill_and_note)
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
