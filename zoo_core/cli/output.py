"""Results on stdout."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from rich.console import Console
from rich.table import Table

from zoo_core.base.console import plain
from zoo_core.base.files import json_safe

_WIDTH_IN_A_FILE = 200
_LATER_CONTROLS = re.compile("[\x7f-\x9f]")  # json leaves these as they are, and a terminal obeys them


def print_json(value: Any, stdout: TextIO) -> None:
    text = json.dumps(json_safe(value), ensure_ascii=False)
    print(_LATER_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text), file=stdout)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], stdout: TextIO) -> None:
    table = Table(
        title=plain(title, "bold"), title_justify="left", box=None, show_header=any(header), header_style="dim"
    )
    for number, name in enumerate(header):
        table.add_column(name, style="" if number else "cyan", no_wrap=number == 0, overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    with (console := Console(file=stdout, width=None if stdout.isatty() else _WIDTH_IN_A_FILE)).capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), "", sep="\n", file=stdout)
