"""Turns a path, an archive or a URL into a file or a folder on this machine."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from zoo_core.base.archives import unpack
from zoo_core.base.cache import cached_folder
from zoo_core.base.console import say, stderr
from zoo_core.base.errors import UserError, is_disk_full, suggest
from zoo_core.base.files import digest, sha256, visible
from zoo_core.storage.fetching import local_data

_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)


def locate(source: str, checksum: str = "", mirrors: Sequence[str] = ()) -> Path:
    path = _download(source, checksum, mirrors) if re.match("https?://", source) else local_data(source)
    if not path.exists():
        beside = [str(other) for other in visible(path.parent)] if path.parent.is_dir() else []
        raise UserError(f"There is no file or folder {source}.{suggest(str(path), beside) or ' Check the path.'}")
    return unpacked(path) if path.is_file() and _ARCHIVE.search(path.name) else path


def unpacked(archive: Path) -> Path:
    is_zip = archive.suffix.lower() == ".zip" or not _ARCHIVE.search(archive.name)
    return cached_folder("unpacked", sha256(archive)[:32], lambda folder: unpack(archive, folder, is_zip=is_zip))


def _download(url: str, checksum: str, mirrors: Sequence[str]) -> Path:
    name = Path(unquote(urlsplit(url).path)).name or "data"

    def fetch(folder: Path) -> None:
        failures: list[str] = []
        for source in (url, *mirrors):
            say(f"That failed. Downloading {source}" if failures else f"Downloading {source}")
            if not (cause := _failure_to_fetch(source, checksum, folder / name)):
                return
            failures.append(f"{source} ({cause})")
        raise UserError(
            f"Cannot download {' or '.join(failures)}. "
            "Check the network and try again, or get the file another way and give its path to --data."
        )

    return cached_folder("downloads", digest(url, checksum), fetch) / name


def _failure_to_fetch(url: str, checksum: str, file: Path) -> str | None:
    import pooch

    pooch.get_logger().setLevel("ERROR")
    try:
        pooch.retrieve(url, checksum or None, file.name, file.parent, progressbar=stderr().is_terminal)
    except OSError as error:
        if is_disk_full(error):  # no fault of the network
            raise
        status = getattr(getattr(error, "response", None), "status_code", None)
        return f"HTTP {status}" if status else type(error).__name__
    except ValueError:
        return "wrong checksum: it was cut off, or the file has changed"
    return None
