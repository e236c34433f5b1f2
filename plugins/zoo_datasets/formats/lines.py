"""Formats that hold one text after another, and nothing else."""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from zoo_core import DataFile, Format, UserError
from zoo_datasets.formats.tables import write_lines
from zoo_datasets.tables.rows import Row

_SEGMENT, _SEGMENT_END = re.compile(r"<seg(?:\s[^>]*?)?(/?)>", re.IGNORECASE), re.compile(r"</seg\s*>", re.IGNORECASE)
_ENTITY = re.compile(r"&(#\d+|#x[0-9a-fA-F]+|\w+);")
_LONGEST_SEGMENT = 1000


class Lines(Format):
    """Plain text, in which each line is a text."""

    gives: ClassVar[str] = "lines"
    rank: ClassVar[int] = -3

    def recognises(self, file: DataFile) -> bool:
        return bool(file.start) or (file.path.is_file() and not file.path.stat().st_size)

    def read(self, file: DataFile) -> Iterator[Row]:
        return (Row(f"{file.path}, line {number}", {"text": line}) for number, line in enumerate(file.lines(), 1))

    def write_sample(self, folder: Path) -> Path:
        return write_lines(folder / "sample.txt", ["The dog sees a book.", "A child paints the boat."])


class Sgml(Format):
    """WMT's SGML or XML for one language, in which each <seg> is a sentence."""

    gives: ClassVar[str] = "lines"

    def recognises(self, file: DataFile) -> bool:
        return file.start.lstrip().startswith("<") and bool(_SEGMENT.search(file.start))

    def read(self, file: DataFile) -> Iterator[Row]:
        waiting: list[str] | None = None
        first, sides = 0, set()
        for number, line in enumerate(file.lines(), 1):
            if waiting is None:
                sides.update(re.findall(r"<(src|ref|hyp)\s", line.lower()))
            if len(sides) > 1:
                raise UserError(
                    f"{file.path}, line {number}: this XML holds several languages. Give a file for each of them."
                )
            while True:
                if waiting is None:
                    if not (opening := _SEGMENT.search(line)):
                        break
                    waiting, first, line = [], number, line[opening.end() :]
                    if opening[1]:  # <seg/> is an empty sentence
                        line = f"</seg>{line}"
                text, *rest = _SEGMENT_END.split(line, maxsplit=1)
                if _SEGMENT.search(text) or len(waiting) > _LONGEST_SEGMENT:
                    raise _not_closed(file.path, first)
                waiting.append(text.strip())
                if not rest:
                    break
                yield Row(f"{file.path}, line {first}", {"text": _unescaped(" ".join(filter(None, waiting)))})
                waiting, line = None, rest[0]
        if waiting is not None:
            raise _not_closed(file.path, first)

    def write_sample(self, folder: Path) -> Path:
        lines = [
            '<srcset setid="a">',
            '<doc docid="1">',
            '<seg id="1">The dog sees a book.</seg>',
            "</doc>",
            "</srcset>",
        ]
        return write_lines(folder / "sample-src.en.sgm", lines)


def _unescaped(text: str) -> str:
    """Replaces whole entities only: WMT leaves a bare & in `AT&T`, and HTML would read `&not` in `&note` as one."""
    return _ENTITY.sub(lambda found: char if len(char := html.unescape(found[0])) == 1 else found[0], text)


def _not_closed(path: Path, line: int) -> UserError:
    return UserError(f"{path}, line {line}: this <seg> is not closed. Add its </seg>.")
