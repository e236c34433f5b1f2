"""The one way that zoo reads text: whatever the locale, strictly, and with the line number of any fault."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, cast

from zoo_core.base import binary_tables
from zoo_core.base.errors import UserError

__all__ = [
    "first_line",
    "first_lines",
    "open_bytes",
    "parse_json",
    "read_json",
    "read_json_items",
    "read_lines",
    "read_text",
]

MAX_LINE, MAX_NESTING = 16 * 2**20, 100
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]
_START = 2**18
_LONE_CR, _BLANK, _DECODER = re.compile(r"\r(?!\r*\n)"), re.compile(r"\s*"), json.JSONDecoder()
_UNDECODED = re.compile("[\udc80-\udcff]")


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for reading, through gzip if its name ends in `.gz`. A failure to read becomes a UserError."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}). Download or copy it again.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error


@contextmanager
def _open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """A byte-order mark outranks `encoding`. Bytes that do not fit become surrogates, so that their line is known."""
    with open_bytes(path) as file:
        start = file.read(_START)
        file.seek(0)
        own = next((name for mark, name in _MARKS if start.startswith(mark)), encoding or "utf-8")
        # Only where most lines end in a lone CR, as on old Macs, does one end a line.
        sample = start.decode(own, errors="replace")
        ends_in_cr = len(_LONE_CR.findall(sample)) > sample.count("\n")
        yield io.TextIOWrapper(file, own, errors="surrogateescape", newline=None if ends_in_cr else "\n")


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines of a text file, without their ends. It is UTF-8 unless a byte-order mark or `encoding` says otherwise.

    For a file of data, pass `data.encoding` even if it is empty: an error then names that option.
    An .xlsx file gives tab-separated lines, and a .parquet file JSON lines.
    """
    if path.suffix.lower() in binary_tables.AS_LINES:
        yield from binary_tables.AS_LINES[path.suffix.lower()](path)
        return
    with _open_text(path, encoding) as text:
        number = 0
        try:
            while line := text.readline(MAX_LINE):
                number += 1
                if "\0" in line or (not line.isascii() and _UNDECODED.search(line)):
                    raise _undecodable(path, number, encoding, line)
                if len(line) == MAX_LINE:
                    raise UserError(f"{path}, line {number}: longer than {MAX_LINE:,} characters. Split it into lines.")
                yield line.rstrip("\r\n")
        except UnicodeError as error:
            raise _damaged(path, number, error) from error


def read_start(path: Path, encoding: str | None = None) -> str:
    """The first whole lines, or the start of one long line, to tell a format by. Empty for a file that is not text."""
    if path.suffix.lower() in binary_tables.AS_LINES:
        return ""
    try:
        with _open_text(path, encoding) as text:
            start = text.read(_START)
    except UnicodeError:
        return ""
    if len(start) == _START and start.rfind("\n") > _START / 2:
        start = start[: start.rfind("\n") + 1]
    return "" if start.count("\0") > 1 else re.sub(r"\r+\n", "\n", start)


def is_utf8(path: Path) -> bool:
    """Whether a whole file is UTF-8 text. Next to no text in another encoding is, unless it is all ASCII."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    with open_bytes(path) as file:
        try:
            return all("\0" not in decoder.decode(block) for block in iter(lambda: file.read(_START), b""))
        except UnicodeDecodeError:
            return False


def first_lines(path: Path, count: int, encoding: str | None = None) -> list[str]:
    """The first lines that hold more than white space, to tell a file's format by."""
    return list(islice(filter(str.strip, read_lines(path, encoding)), count))


def first_line(path: Path, encoding: str | None = None) -> str:
    """The first line that holds more than white space, or an empty text."""
    return "".join(first_lines(path, 1, encoding))


def read_text(path: Path) -> str:
    """A whole text file, with its lines joined by line feeds."""
    return "\n".join(read_lines(path))


def read_json(path: Path) -> Any:
    """The value in a JSON file."""
    return parse_json(read_text(path), path)


def read_json_items(path: Path, encoding: str | None = None) -> Iterator[Any]:
    """The items of a file that is one JSON array, one at a time, so that memory does not grow with the file."""
    with _open_text(path, encoding) as text:
        waiting, place, line, expected, has_ended = "", 0, 1, "[", False
        while True:
            place = _BLANK.match(waiting, place).end()  # type: ignore[union-attr]
            try:
                if place == len(waiting):
                    if has_ended and not expected:
                        return
                    raise json.JSONDecodeError("the array is not closed", waiting, place)
                if waiting[place] in expected.removesuffix("item"):
                    expected, place = {"[": "]item", ",": "item", "]": ""}[waiting[place]], place + 1
                    continue
                if not expected.endswith("item"):
                    has_ended = True
                    raise json.JSONDecodeError(f"expected {' or '.join(expected) or 'the end'}", waiting, place)
                item, end = _DECODER.raw_decode(waiting, place)
                if len(waiting) - end < 8 and not has_ended:  # a number may go on
                    raise json.JSONDecodeError("", waiting, end)
                if waiting.count("[", place, end) + waiting.count("{", place, end) > MAX_NESTING:
                    _check_nesting(item)
            except json.JSONDecodeError as error:
                if has_ended or len(waiting) - place > 4 * MAX_LINE:
                    raise _not_json(path, line, error) from error
                line, waiting, place = line + waiting.count("\n", 0, place), waiting[place:], 0
                more = _read_more(text, max(2**16, len(waiting)), path, line + waiting.count("\n"), encoding)
                waiting, has_ended = waiting + more, not more
                continue
            except (RecursionError, ValueError) as error:
                raise _too_deep(path, line + waiting.count("\n", 0, place)) from error
            place, expected = end, ",]"
            yield item


def _read_more(text: IO[str], size: int, path: Path, line: int, encoding: str | None) -> str:
    try:
        more = text.read(size)
    except UnicodeError as error:
        raise _damaged(path, line, error) from error
    if bad := _UNDECODED.search(more):
        raise _undecodable(path, line + more.count("\n", 0, bad.start()), encoding, bad[0])
    return more


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    """The value in a JSON text. An error names `path` and the line, where the text begins at `first_line`."""
    try:
        value = json.loads(text)
        if text.count("[") + text.count("{") > MAX_NESTING:
            _check_nesting(value)
        return value
    except json.JSONDecodeError as error:
        raise _not_json(path, first_line, error) from error
    except (RecursionError, ValueError) as error:
        raise _too_deep(path, first_line) from error


def _not_json(path: Path, first_line: int, error: json.JSONDecodeError) -> UserError:
    where = f"{path}, line {first_line + error.lineno - 1}"
    return UserError(f"{where}: not valid JSON ({error.msg}, column {error.colno}). Mend that line.")


def _too_deep(path: Path, line: int) -> UserError:
    return UserError(f"{path}, line {line}: JSON with over {MAX_NESTING} levels, or with too long a number. Mend it.")


def _check_nesting(value: Any) -> None:
    """Python's own limit is no promise: libraries move it, and what only just parses fails when it is printed."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        inside = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in inside if isinstance(each, dict | list)]
        if not level:
            return
    raise RecursionError


def _damaged(path: Path, line: int, error: UnicodeError) -> UserError:
    encoding = getattr(error, "encoding", "encoded")
    return UserError(f"{path}: the {encoding} text after line {line} is damaged. Save it again.")


def _undecodable(path: Path, number: int, encoding: str | None, line: str) -> UserError:
    if line.count("\0") * 10 < len(line) and not _UNDECODED.search(line) and "\0" in line[2:]:
        return UserError(f"{path}, line {number}: this has a NUL character, which no text has. Remove it.")
    usual = "utf-16-le" if "\0" in line else "gbk, big5, shift_jis, euc-kr, cp1252 or cp1251"
    option = "" if encoding is None else f", or name its encoding with --set data.encoding=NAME, such as {usual}"
    return UserError(f"{path}, line {number}: this is not {encoding or 'UTF-8'} text. Save the file as UTF-8{option}.")
