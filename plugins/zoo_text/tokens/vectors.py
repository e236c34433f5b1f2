"""Reads word vectors in a stream: GloVe's text files, and the text and binary files of word2vec and fastText."""

import bz2
import codecs
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from zoo_core import UserError

_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ\0": lzma.open}
_ZIP, _FASTTEXT_MODEL = b"PK\x03\x04", b"\xba\x16\x4f\x2f"
_LONGEST_LINE, _LONGEST_WORD, _CHUNK = 2**20, 2**12, 2**20
_HEADER = re.compile(rb"\s*(\d+)\s+(\d+)\s*")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")


class Entry(NamedTuple):
    """A word with its numbers, which are parsed only if they are wanted."""

    word: str
    numbers: list[bytes] | bytes
    place: int
    """Its line, or in a binary file its number among the words."""


@dataclass(frozen=True)
class VectorFile:
    path: Path
    member: str
    """Its name inside a zip archive."""
    width: int
    words: int | None
    """The number of words, if the first line states it."""
    is_binary: bool

    @classmethod
    def find(cls, path: Path, widths: Collection[int]) -> "VectorFile":
        """Recognise a file by its content. Of several in a zip archive, take the one that has one of the `widths`."""
        members = _members(path)
        if len(members) == 1:
            return cls._recognised(path, members[0])
        found = [cls._recognised(path, member) for member in members if _holds_vectors(path, member)]
        fitting = [file for file in found if file.width in widths] or found
        if len({file.width for file in fitting}) == len(fitting) > 0:
            return fitting[0]
        raise UserError(
            f"{path} holds {len(fitting)} files of word vectors that could be meant. Unpack it, and name one of them."
        )

    @classmethod
    def _recognised(cls, path: Path, member: str) -> "VectorFile":
        with _opened(path, member) as file:
            first = file.readline(_LONGEST_LINE).removeprefix(codecs.BOM_UTF8)
            following = file.read(_LONGEST_LINE)
        if first.startswith(_FASTTEXT_MODEL):
            raise UserError(f"{path} is a whole fastText model. Name the .vec file of its vectors instead.")
        if (header := _HEADER.fullmatch(first)) and (width := int(header[2])):
            return cls(path, member, width, int(header[1]), _is_binary(following, width))
        if not (width := _numbers_at_end(first.split()[1:])):
            raise UserError(
                f"{_name(path, member)}, line 1: expected a word and its numbers, or the number of words and their "
                "width. Give a file of GloVe, word2vec or fastText."
            )
        return cls(path, member, width, None, False)

    def __str__(self) -> str:
        return _name(self.path, self.member)

    def __iter__(self) -> Iterator[Entry]:
        read = 0
        with _opened(self.path, self.member) as file:
            if self.words is not None:
                file.readline()
            elif file.read(3) != codecs.BOM_UTF8:
                file.seek(0)
            for word, numbers, place in self._records(file) if self.is_binary else self._lines(file):
                read += 1
                if text := self._decoded(word, place):
                    yield Entry(text, numbers, place)
        if self.words not in (None, read):
            raise UserError(
                f"{self}, line 1: it announces {self.words:,} words, but the file has {read:,}. "
                "Download or copy it again, or mend that line."
            )

    def vector(self, entry: Entry) -> np.ndarray:
        try:
            numbers = entry.numbers
            values = np.frombuffer(numbers, "<f4") if isinstance(numbers, bytes) else np.array([*map(float, numbers)])
        except ValueError:
            values = np.array([np.nan])
        if not (np.abs(values) <= np.finfo(np.float32).max).all():
            raise UserError(
                f"{self._where(entry.place)}: the vector of '{entry.word}' holds something that is no finite number. "
                "Mend it, or download the file again."
            )
        return values.astype(np.float32)

    def _lines(self, file: IO[bytes]) -> Iterator[tuple[bytes, Any, int]]:
        lines = iter(lambda: file.readline(_LONGEST_LINE), b"")
        for place, line in enumerate(lines, 1 if self.words is None else 2):
            if not (fields := line.split()):
                continue
            # A few words of the published files hold spaces, or are nothing but a space.
            word = fields[: -self.width]
            is_short = len(fields) < self.width + (not line[:1].isspace())
            if is_short or _numbers_at_end(word[1:]):
                raise UserError(
                    f"{self._where(place)}: expected a word and {self.width} numbers, but found "
                    f"{_numbers_at_end(fields[1:])}. Mend that line, or download the file again."
                )
            yield b" ".join(word), fields[-self.width :], place

    def _records(self, file: IO[bytes]) -> Iterator[tuple[bytes, Any, int]]:
        """A record is a word, a space and the floats. Some programs end it with a line feed."""
        held, at, size = b"", 0, 4 * self.width
        for place in count(1):
            if len(held) - at <= _LONGEST_WORD + size:
                held, at = held[at:] + file.read(_CHUNK + size), 0
            if held[at : at + 2] in (b"", b"\n"):
                return
            space = held.find(b" ", at, at + _LONGEST_WORD)
            if space < 0 or space + 1 + size > len(held):
                raise UserError(f"{self._where(place)}: the file is cut short or damaged. Download or copy it again.")
            yield held[at:space].lstrip(b"\n"), held[space + 1 : space + 1 + size], place
            at = space + 1 + size

    def _decoded(self, word: bytes, place: int) -> str:
        try:
            return word.decode()
        except UnicodeDecodeError as error:
            if error.reason == "unexpected end of data":  # word2vec cuts a long word, also within a character
                return ""
            raise UserError(f"{self._where(place)}: this word is not UTF-8. Save the vectors as UTF-8.") from error

    def _where(self, place: int) -> str:
        return f"{self}, {'word' if self.is_binary else 'line'} {place}"


def _name(path: Path, member: str) -> str:
    return f"{member} in {path}" if member else str(path)


def _numbers_at_end(fields: list[bytes]) -> int:
    for found, field in enumerate(reversed(fields)):
        try:
            float(field)
        except ValueError:
            return found
    return len(fields)


def _is_binary(records: bytes, width: int) -> bool:
    """Text with a faulty first line is still text, so that the error names that line."""
    if _numbers_at_end(records.partition(b"\n")[0].split()[1:]) == width:
        return False
    floats = records.partition(b" ")[2][: 4 * width]
    return bool(_CONTROL.search(floats)) or "\ufffd" in floats.decode(errors="replace")[:-1]


def _holds_vectors(path: Path, member: str) -> bool:
    """An archive may hold a README too."""
    with _opened(path, member) as file:
        first = file.readline(_LONGEST_LINE).removeprefix(codecs.BOM_UTF8)
    return bool(_HEADER.fullmatch(first)) or _numbers_at_end(first.split()[1:]) > 1


def _members(path: Path) -> list[str]:
    with _opened(path, "") as file:
        if file.read(len(_ZIP)) != _ZIP:
            return [""]
        with zipfile.ZipFile(file) as archive:
            return [member.filename for member in archive.infolist() if not member.is_dir()]


@contextmanager
def _opened(path: Path, member: str) -> Iterator[IO[bytes]]:
    try:
        with ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            start = file.read(8)
            file.seek(0)
            if member:
                file = stack.enter_context(stack.enter_context(zipfile.ZipFile(file)).open(member))
            elif decompress := next((way for mark, way in _DECOMPRESSORS.items() if start.startswith(mark)), None):
                file = stack.enter_context(decompress(file))
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if reason := getattr(error, "strerror", None):
            raise UserError(f"Cannot read {path}: {reason}. Check recipe.vectors.") from error
        raise UserError(f"{path} cannot be decompressed ({error}). Download or copy it again.") from error
