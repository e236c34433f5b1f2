"""The cache folder, whose entries are written once and checked on each use."""

import atexit
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from zoo_core.base.console import say
from zoo_core.base.errors import UserError
from zoo_core.base.files import whole_folder

if TYPE_CHECKING:
    from filelock import BaseFileLock

_CHECKSUMS = ".zoo-checksums"
IN_USE = "in-use"


def cache_root() -> Path:
    import platformdirs

    return Path(os.environ.get("ZOO_CACHE") or platformdirs.user_cache_dir("zoo")).absolute()


def cache_folder(name: str) -> Path:
    folder = cache_root() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot make the cache folder {folder}: {error.strerror}. Set ZOO_CACHE to a folder that you can write to."
        ) from error
    _mark_as_used(folder.parent)
    return folder


@cache
def _mark_as_used(root: Path) -> "BaseFileLock":
    """Each process holds a lock of its own until it ends, so that the cache is not cleared under it."""
    from filelock import FileLock

    lock, owner = FileLock(root / IN_USE / uuid.uuid4().hex, thread_local=False), os.getpid()

    def remove() -> None:
        if os.getpid() == owner:
            with suppress(OSError):
                lock.release()
                Path(lock.lock_file).unlink()

    with suppress(OSError):  # a cache that is only read
        (root / IN_USE).mkdir(exist_ok=True)
        lock.acquire()
        atexit.register(remove)
    return lock


def is_used_by_others() -> bool:
    from filelock import FileLock, Timeout

    our_lock = Path(_mark_as_used(cache_root()).lock_file)
    for file in set(our_lock.parent.glob("*")) - {our_lock}:
        try:
            with FileLock(file, blocking=False):
                file.unlink(missing_ok=True)  # its process was killed
        except Timeout:
            return True
    return False


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=cache_folder("scratch"), ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def cached_folder(kind: str, key: str, fill: Callable[[Path], object]) -> Path:
    """A folder in the cache that `fill` writes once, however many processes ask for it, and again if it is damaged."""
    folder = cache_folder(kind) / key
    if not _is_intact(folder):
        with _turn_at(folder):
            if not _is_intact(folder):
                if (folder / _CHECKSUMS).exists():
                    say(f"The cache entry {folder} is damaged, so it is made again.")
                with whole_folder(folder) as partial:
                    fill(partial)
                    _seal(partial)
                    shutil.rmtree(folder, ignore_errors=True)  # only now, since a download may fail
    return folder


def _seal(folder: Path) -> None:
    """Records what a folder of the cache holds."""
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    checksums = {str(file.relative_to(folder)): _crc(file) for file in files}
    (folder / _CHECKSUMS).write_text(json.dumps(checksums), encoding="utf-8")


def _is_intact(folder: Path) -> bool:
    try:
        checksums = json.loads((folder / _CHECKSUMS).read_bytes())
        return all(_crc(folder / name) == checksum for name, checksum in checksums.items())
    except (OSError, ValueError, AttributeError):
        return False


def _crc(path: Path) -> str:
    """A CRC finds damage several times as fast as SHA-256, which counts since every use reads the entry."""
    import google_crc32c

    crc = size = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            crc, size = google_crc32c.extend(crc, block), size + len(block)
    return f"{size} {crc:08x}"


@contextmanager
def _turn_at(folder: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(f"{folder}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another command, which is writing {folder}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
