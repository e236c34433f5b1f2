"""Unpacks archives, within limits, and never outside their folder."""

import lzma
import sys
import zipfile
import zlib
from pathlib import Path

from zoo_core.base.errors import UserError

if sys.version_info >= (3, 11, 4):
    import tarfile
else:  # Debian 12 has 3.11.2, whose own module has no filters
    from backports import tarfile  # type: ignore[no-redef]

MAX_GROWTH, ALWAYS_ALLOWED, MAX_FILES = 200, 2**30, 20_000_000
# A KeyError is a hard link to a file that the archive lacks.
_FAULTS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, KeyError, RuntimeError, OSError)


def unpack(archive: Path, folder: Path, *, is_zip: bool, skip: str = "") -> None:
    """`skip` names a member of a zip to leave out."""
    try:
        if is_zip:
            _unzip(archive, folder, skip)
        else:
            _untar(archive, folder)
    except _FAULTS as error:
        raise UserError(f"Cannot unpack {archive}: {error}. Get it again, or unpack it yourself.") from error


def check_zip(archive: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        _check(archive, sum(member.file_size for member in zipped.infolist()), len(zipped.infolist()))


def _unzip(archive: Path, folder: Path, skip: str) -> None:
    try:
        check_zip(archive)
        # macOS writes UTF-8 without saying so. A name in another encoding would become a garbled class.
        with zipfile.ZipFile(archive, metadata_encoding="utf-8") as zipped:
            for member in (member for member in zipped.infolist() if member.filename != skip):
                member.filename = member.filename.replace("\\", "/")  # as Windows PowerShell writes them
                zipped.extract(member, folder)  # it strips `..` and makes no links
    except UnicodeError:
        raise UserError(f"The names in {archive} are not UTF-8. Unpack it yourself, and give the folder.") from None


def _untar(archive: Path, folder: Path) -> None:
    size = 0
    with tarfile.open(archive) as tarred:
        for count, member in enumerate(tarred, 1):
            size += member.size
            _check(archive, size, count)
            tarred.extract(member, folder, filter="data")


def _check(archive: Path, size: int, count: int) -> None:
    if size > max(MAX_GROWTH * archive.stat().st_size, ALWAYS_ALLOWED) or count > MAX_FILES:
        raise UserError(
            f"{archive} would grow to over {MAX_GROWTH} times its size, or to over {MAX_FILES:,} files. "
            "If you trust it, unpack it yourself."
        )
