"""File layouts as registered parts, and the data set that reads through them."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

from zoo_core.base import text_files
from zoo_core.base.console import say, warn
from zoo_core.base.errors import UserError, suggest
from zoo_core.config import registry
from zoo_core.config.fields import Options
from zoo_core.data.dataset import Dataset
from zoo_core.data.spooling import spooled

T = TypeVar("T")
_MARK = "\ufeff"  # files that were joined repeat their byte-order mark


@dataclass(frozen=True)
class DataFile:
    """A file or a folder, as a format is shown it."""

    path: Path
    data: "FileDataset"
    """The data set that wants it read, with the user's options."""
    labels: bool = True
    """False when the file is only predicted on. Every row must then give one example, however empty it is."""

    @property
    def name(self) -> str:
        """The file's name, in lower case and without `.gz`."""
        return self.path.name.lower().removesuffix(".gz")

    @cached_property
    def start(self) -> str:
        """The first 256,000 characters or so. It is empty for a folder and for a file that is not text."""
        return text_files.read_start(self.path, self.data.encoding) if self.path.is_file() else ""

    @cached_property
    def head(self) -> list[str]:
        """The lines of `start`, empty ones included."""
        return [line.lstrip(_MARK) for line in self.start.removesuffix("\n").split("\n")] if self.start else []

    def lines(self, *, universal_newlines: bool = False) -> Iterator[str]:
        """All its lines, as `text_files.read_lines` gives them in the encoding of the options."""
        lines = text_files.read_lines(self.path, self.data.encoding, universal_newlines=universal_newlines)
        return (line.lstrip(_MARK) for line in lines)

    def parsed_once(self, parse: Callable[[], Iterator[T]], key: object) -> Iterator[T]:
        """What `parse` yields. Within one command it runs once, however often that is asked for.

        It must yield large parts that can be pickled. The `repr` of `key` covers the options that it depends on.
        """
        return spooled((self.path, self.labels, self.data.encoding, repr(key)), parse)


class Format(Options):
    """One layout of a file or a folder: a test that recognises it, and a reader."""

    _kind: ClassVar[str] = "format"

    gives: ClassVar[str] = "rows"
    """What `read` yields. A data set tries the formats that give one of the things that it `takes`."""
    suffixes: ClassVar[Sequence[str]] = ()
    """Patterns for suffixes that the data sets do not know, so that such files are found in a folder."""
    rank: ClassVar[int] = 0
    """A format is tried only if none of a higher rank fits. General ones, such as any JSON, stand below 0."""

    def recognises(self, file: DataFile) -> bool:
        """Whether there is positive evidence that the file has this layout."""
        raise NotImplementedError

    def read(self, file: DataFile) -> Iterator[Any]:
        """What the file holds, in order. Raise UserError, with the line, for anything that does not fit the layout."""
        raise NotImplementedError

    def options(self, file: DataFile) -> Mapping[str, Any]:
        """The `data` options that a training file of this layout dictates, such as which columns hold categories."""
        return {}

    def side_files(self, file: DataFile) -> Sequence[Path]:
        """Other files or folders that `read` reads, so that a change in them is noticed."""
        return ()

    def write_sample(self, folder: Path) -> Path:
        """Write a tiny file or folder of this layout, with labels, for `zoo check`. Return its path."""
        raise NotImplementedError


class FileDataset(Dataset):
    """A data set whose files are read by registered formats."""

    takes: ClassVar[Sequence[str]] = ("rows",)
    """What a format must give to be tried."""

    format: str = ""
    """The layout of the files, from `zoo list formats`. Unset, each file's is recognised."""
    encoding: str = ""
    """The encoding of text files that have no byte-order mark, such as gbk or cp1252. Unset, they must be UTF-8."""
    split: Literal["", "rows", "classes", "time", "group"] = ""
    """How a tenth is held out where there is no dev split. Unset, by `time` or `classes` if the rows have them."""
    split_by: str = ""
    """The column with each row's time or group, for data.split=time or data.split=group."""
    date_order: Literal["", "day", "month", "year"] = ""
    """What comes first in a date such as 03/04/25. Unset, its column must settle it."""

    def __post_init__(self) -> None:
        if self.encoding:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise ValueError(f"there is no encoding '{self.encoding}'. Use one such as gbk or cp1252.") from None
        if self.split in ("time", "group") and not self.split_by:
            raise ValueError(f"data.split={self.split} needs a column. Name it with --set data.split_by=COLUMN.")
        if self.split_by and self.split not in ("time", "group"):
            raise ValueError("say what data.split_by holds, with --set data.split=time or --set data.split=group.")

    @classmethod
    def formats(cls) -> dict[str, Format]:
        """The installed formats that it can use, by name."""
        return {name: format for name, format in installed_formats().items() if format.gives in cls.takes}

    def file_suffixes(self) -> Sequence[str]:
        return [*self.suffixes, *(suffix for format in self.formats().values() for suffix in format.suffixes)]

    def format_of(self, path: Path, *, labels: bool = True, gives: str = "") -> tuple[Format, DataFile]:
        """The format that `data.format` names, or else the only one that fits. Otherwise it asks.

        `gives` leaves only the formats that give that.
        """
        file = DataFile(path, self, labels)
        formats = {name: format for name, format in self.formats().items() if gives in ("", format.gives)}
        if self.format:
            return self._named_format(formats), file
        fitting = self.formats_that_fit(file, formats)
        if len(fitting) == 1:
            return formats[fitting[0]], file
        if fitting:
            raise UserError(
                f"{path} fits the formats {' and '.join(fitting)}. Say which it has with --set data.format=NAME."
            )
        if path.is_file() and not file.start.strip() and not "".join(file.lines()).strip():  # it names a bad line
            raise UserError(f"{path} has no rows. Give a file with examples in it.")
        raise UserError(
            f"{path} fits none of the formats that this recipe reads: {', '.join(formats)}. If it has one of them, "
            "name that with --set data.format=NAME. `zoo list formats` describes them."
        )

    def formats_that_fit(self, file: DataFile, formats: Mapping[str, Format] | None = None) -> list[str]:
        """The names of those of the highest rank that recognise a file."""
        ranked = sorted((self.formats() if formats is None else formats).items(), key=lambda item: -item[1].rank)
        for _, equals in groupby(ranked, key=lambda item: item[1].rank):
            if fitting := [name for name, format in equals if format.recognises(file)]:
                return fitting
        return []

    def name_format(self, path: Path, gives: str = "") -> tuple[Format, DataFile]:
        """Find a training file's format, as `format_of` does, and tell the user which it is."""
        format, file = self.format_of(path, gives=gives)
        name = self.format or next(name for name, other in self.formats().items() if other is format)
        say(f"Format of {path.name or path}: {name}.")
        return format, file

    def side_files(self, files: Sequence[Path]) -> Sequence[Path]:
        found: list[Path] = []
        for path in files:
            with suppress(UserError):  # reading the file reports it, unless a subclass reads it in its own way
                format, file = self.format_of(path)
                found += format.side_files(file)
        return found

    def unfit_options(self, files: Sequence[Path], *, labels: bool) -> set[str]:
        """The options of a run that describe its own files and not these, which `eval` and `predict` leave out.

        The encoding is one of them, since UTF-8 that is read as GBK or Latin-1 would be garbled without an error.
        """
        unfit = {"encoding"} if self.encoding else set()
        if self.format:
            file = DataFile(files[0], self, labels)
            if not self._named_format(self.formats()).recognises(file) and self.formats_that_fit(file):
                unfit.add("format")
        return unfit

    def _named_format(self, formats: Mapping[str, Format]) -> Format:
        if self.format in formats:
            return formats[self.format]
        if registry.bare(self.format) in {entry.name for entry in registry.entries("format")}:
            format = registry.find("format", self.format).load()()
            if any(usable.gives == format.gives for usable in formats.values()):
                return format
        raise UserError(
            f"data.format is '{self.format}', which this recipe does not read.{suggest(self.format, formats)} "
            f"It reads: {', '.join(formats)}."
        )


def installed_formats() -> Mapping[str, Format]:
    """The formats by name, or by `package:name` where two packages use one."""
    return _formats_on(tuple(sys.path))


@lru_cache(maxsize=1)
def _formats_on(path: Sequence[str]) -> dict[str, Format]:
    entries, found = registry.entries("format"), {}
    for entry in entries:
        is_shared = sum(other.name == entry.name for other in entries) > 1
        try:
            found[f"{entry.package}:{entry.name}" if is_shared else entry.name] = entry.load()()
        except UserError as error:
            warn(re.sub("^The ", "the ", str(error)))
    return found
