"""The part that finds and reads a kind of data."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from zoo_core.errors import UserError, a_few
from zoo_core.options import Options, values_of

_ROLES = {
    "train": ("train", "training"),
    "dev": ("dev", "val", "valid", "validation", "eval"),
    "test": ("test", "testing"),
}


class Dataset(Options):
    """Reads files as examples. Its fields are the `data` options."""

    url: ClassVar[str] = ""
    """Where to download the data from, for a data set that `--data NAME` stands for."""
    checksum: ClassVar[str] = ""
    """Of the download, as `sha256:HEX` or `md5:HEX`."""
    suffixes: ClassVar[Sequence[str]] = ()
    """Patterns for the suffixes of the files that it reads, less `.gz`. A folder's first match is used."""
    reads_any_names: ClassVar[bool] = False
    """Whether a folder of files whose names tell no split is one training set, rather than ambiguous."""
    chunk_size: ClassVar[int] = 2048
    """Examples that are in memory at once."""

    path: str = ""
    """A folder, a file, an archive or a URL. `--data` sets it."""
    train: str = ""
    """The training file, where the names do not tell."""
    dev: str = ""
    """The file to score on, where the names do not tell."""

    @classmethod
    def brings_data(cls) -> bool:
        """Whether it needs no path. Override this and `find` for data that is generated or ships in your package."""
        return bool(cls.url)

    @property
    def has_source(self) -> bool:
        return bool(self.path or self.train or self.brings_data())

    def find(self, folder: Path) -> dict[str, list[Path]]:
        """The files of each split that a folder holds: `train`, `test`, and `dev` or several `dev_SOMETHING`."""
        files = [file for entry in visible(folder) for file in _files_of(entry)]
        groups = [[file for file in files if re.fullmatch(suffix, _suffix(file))] for suffix in self.suffixes]
        if self.train:
            groups = [[file for file in group if role_of(file.name) != "train"] for group in groups]
        found = [_by_split(group, folder) for group in groups if group]
        main = max(found, key=lambda splits: ("train" in splits, bool(splits)), default={})
        for other in found:  # a split that the main format lacks may be there in another
            roles = {name.partition("_")[0] for name in main}
            main = main | {name: paths for name, paths in other.items() if name.partition("_")[0] not in roles}
        return main or self._unnamed(groups)

    def files_of_split(self, folder: Path) -> list[Path]:
        """What `read` gets of a folder that is one split."""
        return [path for path in visible(folder) if path.is_file()]

    def companions(self, file: Path) -> list[Path]:
        """What `read` gets when one file is named, if its examples go on in others beside it."""
        return [file]

    def is_wrapper(self, folder: Path) -> bool:
        """Whether a folder that stands alone in its parent is just an extra level, rather than a split or a class."""
        return not role_of(folder.name) or any(role_of(path.name) for path in visible(folder))

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        """Options that the training files settle, such as which column is the label. They are stored with the run."""
        return {}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Any]:
        """The examples of one split. With `labels`, raise MissingLabels if it has none; without, ignore them."""
        raise NotImplementedError

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Any]:
        """Examples from the INPUTs of `zoo predict`."""
        raise UserError("This recipe predicts from a file. Give one with --data.")

    def in_chunks(self, examples: Iterable[Any]) -> Iterator[Any]:
        """Groups what `read` or `parse_inputs` gave into the chunks that a task encodes at once.

        For speed, `read` may yield whole blocks that have a length, iterate by example and take a mask as an index.
        Then return them as they are.
        """
        remaining = iter(examples)
        while chunk := list(islice(remaining, self.chunk_size)):
            yield chunk

    @staticmethod
    def contents(folder: Path) -> list[Path]:
        """What a folder holds, sorted, less what operating systems and editors leave there."""
        return visible(folder)

    @staticmethod
    def unpacked(archive: Path) -> Path:
        """A folder in the cache with the content of an archive, for one that lies inside the data."""
        from zoo_core.data.locate import unpacked

        return unpacked(archive)

    @staticmethod
    def role_of(name: str) -> str | None:
        """`train`, `dev` or `test`, if a file's or a folder's name says so."""
        return role_of(name)

    def _unnamed(self, groups: Sequence[Sequence[Path]]) -> dict[str, list[Path]]:
        files = sorted({file for group in groups for file in group})
        return {"train": files} if _are_shards(files) or (files and self.reads_any_names) else {}


def way_of_reading(dataset: Dataset) -> dict[str, Any]:
    """Its options, less those that say where the files are."""
    return {name: value for name, value in values_of(dataset).items() if name not in ("path", "train", "dev")}


def visible(folder: Path) -> list[Path]:
    """What a folder holds, less what operating systems and editors leave there."""
    litter = ("__macosx", "thumbs.db", "desktop.ini")
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}. Check its permissions.") from error
    return [path for path in paths if not path.name.startswith((".", "~$")) and path.name.lower() not in litter]


def role_of(name: str) -> str | None:
    words = re.split("[^a-z]+", name.lower())
    return next((role for word in words for role, spellings in _ROLES.items() if word in spellings), None)


def _files_of(entry: Path) -> list[Path]:
    if entry.is_dir():
        is_split = any(entry.name.lower() in spellings for spellings in _ROLES.values())
        return [path for path in visible(entry) if path.is_file()] if is_split else []
    unpacked_too = entry.suffix == ".gz" and entry.with_suffix("").is_file()
    about_the_data = re.match("readme|licen[cs]e|citation|labels?\\.|vocab\\.", entry.name.lower())
    return [] if unpacked_too or about_the_data else [entry]


def _suffix(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _stem(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).stem


def _are_shards(files: Sequence[Path]) -> bool:
    return len({re.sub(r"\d+", "0", file.name.removesuffix(".gz")) for file in files}) == 1


def _by_split(files: Sequence[Path], folder: Path) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for role, spellings in _ROLES.items():
        group = [file for file in files if role_of(file.relative_to(folder).parts[0]) == role]
        in_own_folder = all(file.parent != folder for file in group)
        group = group if in_own_folder else [file for file in group if _stem(file) in spellings] or group
        if not group:
            continue
        if in_own_folder or _are_shards(group):
            splits[role] = group
        elif role == "train":
            raise UserError(
                f"{folder} has several training files: {a_few(file.name for file in group)}. "
                "Name one with --set data.train=FILE, or move them into a folder called train."
            )
        else:
            for file in group:
                rest = [word for word in re.split("[^a-z0-9]+", _stem(file)) if word not in spellings]
                splits["_".join([role, *rest]) if role in splits else role] = [file]
    return splits
