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

from zoo_core.data import binary_tables
from zoo_core.errors import UserError

__all__ = ["first_line", "first_lines", "open_bytes", "parse_json", "read_json", "read_lines", "read_text"]

MAX_LINE, MAX_NESTING = 16 * 2**20, 100
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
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


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, or of one with a byte-order mark, without their ends. Only CR and LF end a line.

    An .xlsx file gives tab-separated lines, and a .parquet file JSON lines.
    """
    if path.suffix.lower() in binary_tables.READERS:
        yield from binary_tables.lines_of(path)
        return
    with open_bytes(path) as file:
        start = file.read(4)
        file.seek(0)
        encoding = next((name for mark, name in _MARKS if start.startswith(mark)), "utf-8-sig")
        text = io.TextIOWrapper(file, encoding, errors="surrogateescape")
        number = 0
        try:
            while line := text.readline(MAX_LINE):
                number += 1
                if "\0" in line or (not line.isascii() and _UNDECODED.search(line)):
                    raise _not_utf8(path, number, line)
                if len(line) == MAX_LINE:
                    raise UserError(f"{path}, line {number}: longer than {MAX_LINE:,} characters. Split it into lines.")
                yield line.removesuffix("\n")
        except UnicodeDecodeError as error:
            raise UserError(f"{path}: the {encoding} text after line {number} is damaged. Save it again.") from error


def first_lines(path: Path, count: int) -> list[str]:
    """The first lines that hold more than white space, to tell a file's format by."""
    return list(islice(filter(str.strip, read_lines(path)), count))


def first_line(path: Path) -> str:
    return "".join(first_lines(path, 1))


def read_text(path: Path) -> str:
    return "\n".join(read_lines(path))


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        value = json.loads(text)
        if text.count("[") + text.count("{") > MAX_NESTING:
            _check_nesting(value)
        return value
    except json.JSONDecodeError as error:
        where = f"{path}, line {first_line + error.lineno - 1}"
        raise UserError(f"{where}: not valid JSON ({error.msg}, column {error.colno}). Mend that line.") from error
    except (RecursionError, ValueError) as error:
        raise UserError(
            f"{path}, line {first_line}: JSON with over {MAX_NESTING} levels, or with too long a number. Mend it."
        ) from error


def _check_nesting(value: Any) -> None:
    """Python's own limit is no promise: libraries move it, and what only just parses fails when it is printed."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        inside = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in inside if isinstance(each, dict | list)]
    if level:
        raise RecursionError


def _not_utf8(path: Path, number: int, line: str) -> UserError:
    import charset_normalizer

    if line.count("\x00") * 10 < len(line) and not _UNDECODED.search(line) and "\x00" in line[2:]:
        return UserError(f"{path}, line {number}: this has a NUL character, which no text has. Remove it.")

    with open_bytes(path) as file:
        sample = file.read(2**16)
    raw = line.encode("utf-8", "surrogateescape")
    likely = ["gb18030", "big5", "cp932", "cp949", "cp1252", "cp1251", "utf_16_le", "utf_16_be"]
    guess = charset_normalizer.from_bytes(sample if raw[:16] in sample else raw, cp_isolation=likely).best()
    encoding = guess.encoding.replace("utf_16_", "utf-16").upper() if guess else "ENCODING"
    looks = f" It may be {'GBK (GB18030)' if encoding == 'GB18030' else encoding}." if guess else ""
    return UserError(
        f"{path}, line {number}: this is not UTF-8 text.{looks} Save the file as UTF-8, or convert it with: "
        f"iconv -f {encoding} -t UTF-8 OLD > NEW"
    )
