"""Fits messages and tables to a terminal's width. A line never breaks inside a word or a number."""

import re
from collections.abc import Sequence

from rich.cells import cell_len

_WIDE = "\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef"  # these scripts have no spaces, and break anywhere
_WORD = re.compile(rf"( *)([{_WIDE}]|(?:--set |[^ {_WIDE}])+)")
_COMMAND = re.compile(r"(.*:) ((?:zoo|pip) [^`]*[^.`])")
_GAP, _NARROWEST = 2, 12


def wrapped(text: str, width: int) -> list[str]:
    """A word that is longer than a line gets one to itself."""
    lines = []
    for paragraph in text.split("\n"):
        indent, line = paragraph[: len(paragraph) - len(paragraph.lstrip(" "))], ""
        for spaces, word in _WORD.findall(paragraph):
            if line and cell_len(line + spaces + word) > width:
                lines.append(line)
                line, spaces = "", indent
            line += spaces + word
        lines.append(line)
    return lines


def wrapped_message(message: str, width: int) -> str:
    """A command at the end of a line gets lines of its own, which a shell joins again."""
    lines = []
    for line in message.split("\n"):
        if cell_len(line) > width and (found := _COMMAND.fullmatch(line)):
            can_break = not re.search("['\"]", found[2]) and found[2].isascii()
            lines += [
                *wrapped(found[1], width),
                " \\\n".join(wrapped(f"  {found[2]}", width - 2 if can_break else 10**6)),
            ]
        else:
            lines += wrapped(line, width)
    return "\n".join(lines)


def fitted(rows: Sequence[Sequence[str]], width: int) -> list[list[str]]:
    """The lines of a table, each as its cells, padded to their columns.

    If the columns cannot stand side by side, each cell gets lines of its own, and only a row's first is not indented.
    """
    columns = list(zip(*rows, strict=True))
    widest = [max(cell_len(line) for cell in column for line in cell.split("\n")) for column in columns]
    least = [max(cell_len(word) for cell in column for word in wrapped(cell, 0)) for column in columns]
    least = [max(word, min(whole, _NARROWEST)) for word, whole in zip(least, widest, strict=True)]
    room, widths = width - _GAP * len(columns), list(widest)
    if sum(least) > room:
        cells = ((place, cell) for row in rows for place, cell in enumerate(row) if cell)
        return [["  ", line] if place else [line] for place, cell in cells for line in wrapped(cell, width - 5)]
    while sum(widths) > room:
        may_shrink = [place for place in range(len(widths)) if widths[place] > least[place]]
        widths[max(may_shrink, key=lambda place: widths[place])] -= 1
    lines = []
    for row in rows:
        parts = [wrapped(cell, most) for cell, most in zip(row, widths, strict=True)]
        for number in range(max(map(len, parts))):
            texts = [part[number] if number < len(part) else "" for part in parts]
            lines.append(
                [text + " " * (most - cell_len(text) + _GAP) for text, most in zip(texts, widths, strict=True)]
            )
    return lines


def shortened(text: str, width: int) -> str:
    """The words of a text that fit on one line."""
    text = " ".join(text.split())
    return text if cell_len(text) <= width else wrapped(text, width - 4)[0] + " ..."
