"""Which files a model on a hub had when its weights were last downloaded, so that it opens without the hub."""

import json
from pathlib import Path
from typing import Any

from zoo_core.base.cache import cache_folder, scratch_folder
from zoo_core.base.files import digest, write_json

Listing = dict[str, Any]


def remembered(source: str) -> Listing | None:
    try:
        return json.loads(_file_of(source).read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):  # a damaged one is written again
        return None


def remember(source: str, listing: Listing) -> None:
    if remembered(source) != listing:
        _file_of(source).parent.mkdir(exist_ok=True)
        with scratch_folder() as scratch:  # several workers may write it at once
            write_json(scratch / "listing.json", listing)
            (scratch / "listing.json").replace(_file_of(source))


def _file_of(source: str) -> Path:
    return cache_folder("hub-listings") / digest(source) / "listing.json"
