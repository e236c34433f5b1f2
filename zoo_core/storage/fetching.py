"""Data and models in a bucket, as files in the cache. Only what has changed is fetched again."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from zoo_core.base.cache import cache_folder
from zoo_core.base.console import say
from zoo_core.base.errors import UserError, counted
from zoo_core.base.files import digest, write_json
from zoo_core.base.progress import row_progress
from zoo_core.storage.buckets import Place, is_remote, size_in

_CHECKPOINT_FILE = re.compile(r"(checkpoints/step-\d+)/.+")
# Any recipe may ask for any file beside weights. sentence-transformers keeps some in folders such as 1_Pooling.
_DESCRIPTION = re.compile(r"(\d+_[A-Z]\w*/)?[^/]+\.(json|txt|model|spm|vocab|toml|ya?ml)")
_LARGEST_DESCRIPTION = 2**26  # the largest tokenizers have half of that; a larger file is data


def local_data(source: str) -> Path:
    """Fetches data. A file comes with its pictures and those of its stem, such as its translation or index."""
    if not is_remote(source):
        return Path(source).expanduser()
    place = Place(source)
    if place.is_object():
        stem, dot, _ = place.name.partition(".")
        beside = {name: tag for name, tag in place.parent.listing(stem + dot).items() if "/" not in name}
        pictures = place.parent.listing(f"{stem}-pictures/")
        return _mirrored(place.parent, beside | pictures, source) / place.name
    return _mirrored(place, place.listing(), source)


def local_model(source: str) -> Path:
    """Fetches a run without its optimizer's state and data, a model's folder, or weights with their description."""
    if not is_remote(source):
        return Path(source).expanduser()
    if inside := re.fullmatch(r"(.+)/(checkpoints/step-\d+)/?", source):
        return local_model(inside[1]) / inside[2]
    place = Place(source)
    if place.is_object():
        beside = {
            name: tag
            for name, tag in place.parent.listing().items()
            if name == place.name or (_DESCRIPTION.fullmatch(name) and size_in(tag) <= _LARGEST_DESCRIPTION)
        }
        return _mirrored(place.parent, beside, source) / place.name
    objects = whole_checkpoints(place.listing())
    unneeded = re.compile(r"checkpoints/.*/state\.safetensors|export/.*|given-data/.*|\.lease")
    needed = {name: tag for name, tag in objects.items() if not unneeded.fullmatch(name)}
    folder = _mirrored(place, needed, source, "model")
    if "run.json" in objects:
        (folder / "assets").mkdir(exist_ok=True)  # a bucket has no empty folders
    return folder


def whole_checkpoints(objects: Mapping[str, str]) -> dict[str, str]:
    """Leaves out the files of any checkpoint whose manifest, which is uploaded last, is not there."""
    return {
        name: tag
        for name, tag in objects.items()
        if not (part := _CHECKPOINT_FILE.fullmatch(name)) or f"{part[1]}/manifest.json" in objects
    }


def _mirrored(place: Place, objects: Mapping[str, str], source: str, use: str = "") -> Path:
    from filelock import FileLock

    if not objects:
        raise UserError(f"There is nothing at {source}. Check the name.")
    home = cache_folder("fetched") / digest(place.id, source.rstrip("/").partition("://")[2], use)
    home.mkdir(exist_ok=True)
    folder, index = home / "files" / place.name, home / "tags.json"
    with FileLock(home / "lock"):
        tags = json.loads(index.read_text(encoding="utf-8")) if index.exists() else {}
        stale = [name for name, tag in objects.items() if tags.get(name) != tag or not (folder / name).is_file()]
        if stale:
            say(f"Fetching {counted(len(stale), 'file')} from {source}.")
        try:
            with row_progress("Fetching", len(stale)) as advance:
                for name in stale:
                    place.get(name, folder / name)
                    tags[name] = objects[name]
                    advance(1)
        finally:
            write_json(index, {name: tag for name, tag in tags.items() if name in objects})
        for path in sorted(folder.rglob("*"), reverse=True):
            if path.is_file() and path.relative_to(folder).as_posix() not in objects:
                path.unlink()
            elif path.is_dir() and not any(path.iterdir()):
                path.rmdir()
    return folder
