"""Where `--out` writes, here or in a bucket, and the one rule for what a command may replace.

An input, or a file of a run, is never replaced. The file that `--out` names may be, and so may a file beside it that
zoo wrote and nobody has changed. Anything else needs `--force`.
"""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from zoo_core.base.cache import scratch_folder
from zoo_core.base.errors import UserError
from zoo_core.base.files import PARTIAL, PathLike, sync
from zoo_core.runs.layout import CONFIG, OWN_FILES, RECORD
from zoo_core.storage.buckets import Place, is_remote


class Destination:
    """Files are named relative to the folder that holds `out`, with `/` between the parts."""

    def __init__(self, out: PathLike, inputs: Iterable[PathLike], *, force: bool = False) -> None:
        """`inputs` holds the files and folders that the command reads."""
        self._out, self._force = os.fspath(out), force
        self._folder = _Bucket(self._out) if is_remote(self._out) else _Folder(self._out)
        self._inputs = [os.fspath(source) for source in inputs]
        self.name = self._folder.name
        self.is_ours: Callable[[str], bool] = lambda name: False
        """Whether an earlier command of this kind wrote a file that is there."""

    def exists(self, name: str) -> bool:
        return self._folder.is_file(name)

    @contextmanager
    def opened(self, name: str) -> Iterator[Path]:
        """A file that is there, to read."""
        with self._folder.opened(name) as file:
            yield file

    def by_content(self, is_ours: Callable[[bytes], bool]) -> Callable[[str], bool]:
        """An `is_ours` that goes by how a file begins."""

        def test(name: str) -> bool:
            with self.opened(name) as file, file.open("rb") as opened:
                return is_ours(opened.read(2**16))

        return test

    def check(self, names: Iterable[str]) -> None:
        """Call it before any work, with all that will be written."""
        for name in names:
            shown, exists = self._folder.shown(name), self.exists(name)
            if run := self._run_that_owns(name):
                raise UserError(
                    f"{shown} belongs to the run {run}, and zoo never writes over that. Choose another --out."
                )
            if exists and self._is_input(name):
                raise UserError(f"--out would overwrite its own input, {shown}. Choose another name.")
            if obstacle := self._folder.obstacle(name):
                raise UserError(f"Cannot write {shown}: {obstacle}. Choose another --out.")
            if exists and not (name == self.name or self._force or self.is_ours(name)):
                raise UserError(
                    f"--out {self._out} would also replace {shown}, which zoo did not write or which has been changed "
                    "since. Choose another --out, or add --force to replace it."
                )

    @contextmanager
    def staged(self, outdated: Collection[str] = ()) -> Iterator[Path]:
        """Yields a path called like `out`. It and what is written beside it take their places only if all may.

        `outdated` names what an earlier command wrote here. Whatever of that is not written again is removed.
        """
        if self._folder.is_stream(self.name):  # a pipe or a device must be written to, not replaced
            yield Path(self._out)
            return
        with self._folder.staging() as staging:
            yield staging / self.name
            names = [file.relative_to(staging).as_posix() for file in sorted(staging.rglob("*")) if file.is_file()]
            self.check(names)
            stale = [name for name in outdated if name not in names and self._may_remove(name)]
            for name in sorted(names, key=lambda name: name == self.name):
                self._folder.put(name, staging / name)
            for name in stale:
                self._folder.remove(name)

    def _may_remove(self, name: str) -> bool:
        return self.exists(name) and self.is_ours(name) and not (self._is_input(name) or self._run_that_owns(name))

    def _is_input(self, name: str) -> bool:
        """A folder of images may also hold what zoo wrote of them, which is no input."""
        for source in self._inputs:
            if self._folder.is_same(name, source) or (self._folder.is_inside(name, source) and not self.is_ours(name)):
                return True
        return False

    def _run_that_owns(self, name: str) -> str | None:
        for path in self._folder.spellings(name):
            for inner in (path, *path.parents):
                if inner.name in OWN_FILES and all(
                    self._folder.has(inner.with_name(file)) for file in (RECORD, CONFIG)
                ):
                    return self._folder.shown_whole(inner.parent)
        return None


class _Folder:
    def __init__(self, out: str) -> None:
        path = Path(out).expanduser()
        path = path.resolve() if path.name in ("", "..") else path
        self._path, self.name = path.parent, path.name

    def shown(self, name: str) -> str:
        return str(self._path / name)

    def shown_whole(self, path: PurePosixPath) -> str:
        return str(path)

    def spellings(self, name: str) -> list[PurePosixPath]:
        """A link is replaced, not written through, so both where it stands and where it leads count."""
        path = self._path / name
        return [PurePosixPath(os.path.realpath(path.parent), path.name), PurePosixPath(os.path.realpath(path))]

    def has(self, path: PurePosixPath) -> bool:
        return Path(path).is_file()

    def is_file(self, name: str) -> bool:
        return (self._path / name).is_file()

    def is_stream(self, name: str) -> bool:
        path = self._path / name
        return path.exists() and not (path.is_file() or path.is_dir())

    def is_same(self, name: str, source: str) -> bool:
        return (path := Path(source).expanduser()).is_file() and path.samefile(self._path / name)

    def is_inside(self, name: str, source: str) -> bool:
        folder = Path(source).expanduser()
        return folder.is_dir() and any(path.is_relative_to(folder.resolve()) for path in self.spellings(name))

    def obstacle(self, name: str) -> str | None:
        path = self._path / name
        above = next(folder for folder in path.parents if folder.exists())
        if path.is_dir():
            return "it is a folder"
        return None if above.is_dir() else f"{above} is a file, not a folder"

    @contextmanager
    def opened(self, name: str) -> Iterator[Path]:
        yield self._path / name

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yields a folder on the same disk, so that each file takes its place at once."""
        near = next(folder for folder in (self._path, *self._path.parents) if folder.is_dir())
        try:
            staging = tempfile.TemporaryDirectory(PARTIAL, ".zoo-", near)
        except OSError as error:
            raise UserError(f"Cannot write to {near}: {error.strerror}. Choose another --out.") from error
        with staging as folder:
            yield Path(folder)

    def put(self, name: str, file: Path) -> None:
        sync(file)
        (self._path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, self._path / name)

    def remove(self, name: str) -> None:
        (self._path / name).unlink()
        if "/" in name and not any((folder := (self._path / name).parent).iterdir()):
            folder.rmdir()


class _Bucket:
    def __init__(self, out: str) -> None:
        place = Place(out)
        self._place, self.name, self._scheme = place.parent, place.name, out.partition("://")[0]
        self._place.listing(place.name)  # so that a wrong bucket is found before the work

    def shown(self, name: str) -> str:
        return f"{self._place.url}/{name}"

    def shown_whole(self, path: PurePosixPath) -> str:
        return f"{self._scheme}://{path}"

    def spellings(self, name: str) -> list[PurePosixPath]:
        return [_key(self.shown(name))]

    def has(self, path: PurePosixPath) -> bool:
        return Place(self.shown_whole(path)).is_object()

    def is_file(self, name: str) -> bool:
        return self.has(_key(self.shown(name)))

    def is_stream(self, name: str) -> bool:
        return False

    def is_same(self, name: str, source: str) -> bool:
        return is_remote(source) and _key(source) == _key(self.shown(name))

    def is_inside(self, name: str, source: str) -> bool:
        return is_remote(source) and _key(self.shown(name)).is_relative_to(_key(source))

    def obstacle(self, name: str) -> str | None:
        return None

    @contextmanager
    def opened(self, name: str) -> Iterator[Path]:
        with scratch_folder() as scratch:
            self._place.get(name, file := scratch / posixpath.basename(name))
            yield file

    @contextmanager
    def staging(self) -> Iterator[Path]:
        with scratch_folder() as scratch:
            yield scratch

    def put(self, name: str, file: Path) -> None:
        self._place.put(name, file)

    def remove(self, name: str) -> None:
        self._place.remove(name)


def _key(url: str) -> PurePosixPath:
    return PurePosixPath(url.partition("://")[2])
