"""Results on stdout."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from rich.console import Console

from zoo_core.base import console
from zoo_core.base.files import json_safe

_LATER_CONTROLS = re.compile("[\x7f-\x9f]")  # json leaves these as they are, and a terminal obeys them


def print_json(value: Any, stdout: TextIO) -> None:
    text = json.dumps(json_safe(value), ensure_ascii=False)
    print(_LATER_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text), file=stdout)


def print_lines(lines: Iterable[str], stdout: TextIO, style: str = "") -> None:
    for line in lines:
        console.show(Console(file=stdout), line, style)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], stdout: TextIO) -> None:
    print_lines([title], stdout, "bold")
    console.show_table(Console(file=stdout), header, rows)
    print(file=stdout)


def width_of(stdout: TextIO) -> int:
    return console.width_of(Console(file=stdout))
