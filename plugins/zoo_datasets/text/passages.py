"""Cuts running text into passages of a bounded size."""

import re
from collections.abc import Iterable, Iterator

MOST_CHARACTERS = 4000
_UP_TO_A_SPACE = re.compile(r".*\S(?=\s)", re.DOTALL)


def passages(lines: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Takes each line's place and its text with its line end, and gives each passage's place and text.

    Joined, the passages are the text. One ends with a paragraph if it can, and otherwise with a line or a word.
    """
    held: list[str] = []
    start, size = "", 0
    for where, line in lines:
        for piece in _pieces(line):
            begins_paragraph = bool(held and not held[-1].strip() and piece.strip())
            if size + len(piece) > MOST_CHARACTERS or (begins_paragraph and size >= MOST_CHARACTERS / 2):
                yield start, "".join(held)
                held, size = [], 0
            start = start if held else where
            held.append(piece)
            size += len(piece)
    if held:
        yield start, "".join(held)


def _pieces(line: str) -> Iterator[str]:
    start = 0
    while len(line) - start > MOST_CHARACTERS:
        words = _UP_TO_A_SPACE.match(line, start, start + MOST_CHARACTERS)
        end = words.end() if words else start + MOST_CHARACTERS
        yield line[start:end]
        start = end
    yield line[start:]
