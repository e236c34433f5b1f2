"""The one way that zoo reads text: whatever the locale, strictly, and with the line number of any fault."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, cast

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
_BYTE_ORDER_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8-sig",
}
_START, _JSON_PART = 2**18, 2**16  # characters
_UNDECODED = re.compile("[\udc80-\udcff]")
# An escape from D800 to DBFF that has no escaped backslash before it, and none from DC00 to DFFF after it.
_HALF_A_PAIR = re.compile(r"(?is)\\(?<!\\\\)(\\\\)*ud[89ab]..([^\\]|(?!\\ud[c-f]).{4})")
_CHANGE_OF_DEPTH = {"start_array": 1, "start_map": 1, "end_array": -1, "end_map": -1}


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
def _open_text(path: Path, encoding: str | None, newline: str | None) -> Iterator[IO[str]]:
    """A byte-order mark outranks `encoding`. Bytes that do not fit become surrogates, so that their line is known."""
    with open_bytes(path) as file:
        start = file.read(4)
        file.seek(0)
        codec = next((name for marks, name in _BYTE_ORDER_MARKS.items() if start.startswith(marks)), encoding)
        try:
            yield io.TextIOWrapper(file, codec or "utf-8", errors="surrogateescape", newline=newline)
        except UnicodeError as error:
            raise UserError(f"{path}: its {codec} text is damaged ({error}). Save it again.") from error


def _checked_parts(path: Path, encoding: str | None, newline: str | None, size: int) -> Iterator[tuple[int, str]]:
    """Each line with its number and its end. A line of over `size` characters comes in several parts."""
    number, before = 1, ""
    with _open_text(path, encoding, newline) as text:
        while part := text.readline(size):
            if "\0" in part or (not part.isascii() and _UNDECODED.search(part)):
                raise _not_text(path, number, encoding, part)
            if not (part == "\r\n" and before.endswith("\r")):  # csv.writer on Windows ends a row with CR CR LF
                yield number, part
                number += part.endswith(("\n", "\r"))
            before = part


def _lines(path: Path, encoding: str | None, newline: str | None) -> Iterator[str]:
    for number, line in _checked_parts(path, encoding, newline, MAX_LINE):
        if len(line) == MAX_LINE:
            raise UserError(f"{path}, line {number}: longer than {MAX_LINE:,} characters. Split it with line feeds.")
        yield line.rstrip("\r\n")


def read_lines(path: Path, encoding: str | None = None, *, universal_newlines: bool = False) -> Iterator[str]:
    """The lines of a text file, without their ends. It is UTF-8 unless a byte-order mark or `encoding` says otherwise.

    For a file of data, pass `data.encoding` even if it is empty: an error then names that option.
    Corpora have stray CRs inside their sentences, so a lone CR ends a line only in a file that would otherwise be a
    single line. With `universal_newlines` it always does, as in CSV.
    """
    lines = _lines(path, encoding, "" if universal_newlines else "\n")
    top = list(islice(lines, 2))
    yield from top[0].split("\r") if len(top) == 1 else chain(top, lines)


def read_start(path: Path, encoding: str | None = None) -> str:
    """The first whole lines, or the start of one long line, to tell a format by. A binary file gives an empty text."""
    with _open_text(path, encoding, None) as text:
        try:
            start = text.read(_START)
        except UnicodeError:
            return ""
    if len(start) == _START and start.rfind("\n") > _START / 2:
        start = start[: start.rfind("\n") + 1]
    return "" if "\0" in start else start


def first_lines(path: Path, count: int, encoding: str | None = None) -> list[str]:
    """The first lines that hold more than white space, to tell a file's format by."""
    return list(islice(filter(str.strip, _lines(path, encoding, None)), count))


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
    import ijson  # type: ignore[import-untyped]

    # ijson.items has no limit on nesting, and its memory grows with the square of the depth.
    events, array, depth, number = ijson.sendable_list(), ijson.ObjectBuilder(), 0, 1
    parser, before = ijson.basic_parse_coro(events), ""
    try:
        for number, part in _checked_parts(path, encoding, None, _JSON_PART):
            if _HALF_A_PAIR.search(before + part, max(len(before) - 12, 0)):  # the parser would make it a "?"
                raise UserError(f"{path}, line {number}: half of a character (a lone surrogate). Mend that line.")
            before = part
            parser.send(part.encode())
            for event, value in events:
                if depth == 0 and event != "start_array":
                    raise ijson.JSONError("expected an array")
                array.event(event, float(value) if type(value) is Decimal else value)
                depth += _CHANGE_OF_DEPTH.get(event, 0)
                if depth > MAX_NESTING + 1:
                    raise _too_deep(path, number)
                if depth == 1 and array.value:
                    yield array.value.pop()
            events.clear()
        parser.close()
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise UserError(
            f"{path}, line {number}: not valid JSON ({cause}). Mend that line. A missing value is null, and not NaN."
        ) from error


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    """The value in a JSON text. An error names `path` and the line, where the text begins at `first_line`."""
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        where = f"{path}, line {first_line + error.lineno - 1}"
        raise UserError(f"{where}: not valid JSON ({error.msg}, column {error.colno}). Mend that line.") from error
    except (RecursionError, ValueError) as error:
        raise _too_deep(path, first_line) from error
    if text.count("[") + text.count("{") > MAX_NESTING and _depth(value) > MAX_NESTING:
        raise _too_deep(path, first_line)
    return value


def _depth(value: Any) -> int:
    """Python's own limit is no promise: libraries move it, and what only just parses fails when it is printed."""
    depth, level = 0, [value]
    while containers := [each for each in level if isinstance(each, dict | list)]:
        level = list(chain.from_iterable(each.values() if isinstance(each, dict) else each for each in containers))
        depth += 1
    return depth


def _too_deep(path: Path, line: int) -> UserError:
    return UserError(f"{path}, line {line}: JSON with over {MAX_NESTING} levels, or with too long a number. Mend it.")


def _not_text(path: Path, number: int, encoding: str | None, line: str) -> UserError:
    cause = f"this is not {encoding or 'UTF-8'} text"
    if "\0" in line:
        cause += ", or has a NUL character to be removed"
    usual = "gbk, big5, shift_jis, euc-kr, cp1252, cp1251 or utf-16-le"
    option = "" if encoding is None else f", or name its encoding with --set data.encoding=NAME, such as {usual}"
    return UserError(f"{path}, line {number}: {cause}. Save the file as UTF-8{option}.")
