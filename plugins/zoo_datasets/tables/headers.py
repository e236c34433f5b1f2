"""Finds the row of a table that names its columns."""

import re
from collections.abc import Collection, Sequence

from zoo_core import column_name
from zoo_datasets.tables.numerals import is_number

TOP = 10
"""A header stands within so many rows of the start."""
_HEADING_WORDS = re.compile(
    r"(text|review|comment|sentence|message|content|description|title|body|feedback|question|answer|tweet|post|"
    r"response|input|output|query|utterance|headline|summary|note|remark|document|subject|prompt|completion|phrase|"
    r"verbatim|source|target|translation|original|translated|reference|customer|user|product|raw|clean(ed)?|full|"
    r"english|german|french|spanish|chinese|japanese|korean|russian|italian|portuguese|dutch|arabic|hindi|turkish|"
    r"deutsch|englisch|français|español|texte?|texto|satz|kommentar|bewertung|\d|"
    r"文本|内容|评论|句子|标题|正文|评价|问题|描述|原文|译文|中文|英文|文本内容|评论内容)s?"
)
CellRows = Sequence[Sequence[str]]


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def count_titles(top: CellRows) -> int:
    """How many rows with a single cell stand above the first row with more."""
    return next((number for number, cells in enumerate(top[:TOP]) if filled(cells) > 1), 0)


def named_header(top: CellRows, names: Collection[str]) -> int | None:
    """The number of the first row with the most known names, among those that could be a header."""
    titles, known = count_titles(top), {}
    for number, cells in enumerate(top[:TOP]):
        below = [other for other in top[number + 1 :] if other != cells]
        columns = [column for column, cell in enumerate(cells) if column_name(cell) in names]
        is_name = len(columns) > 1 or any(not _recurs(cells[column], column, below) for column in columns)
        if is_name and (number in (0, titles) or (filled(cells) > 1 and not _looks_like_data(cells, below))):
            known[number] = len(columns), number == titles
    return max(known, key=known.__getitem__, default=None)


def guessed_header(top: CellRows) -> int | None:
    """The number of the first row below any titles, or else of the very first, if it does not look like data."""
    for number in (count_titles(top), 0):
        cells = top[number]
        numbered = list(cells) == [str(column) for column in range(len(cells))]  # as pandas writes it
        others = [other for other in top[number + 1 :] if other != cells]  # files that were joined repeat it
        below = others if len(others) >= TOP else top[number + 1 :]
        if len(cells) > 1 and (numbered or not _looks_like_data(cells, below)):
            return number
    return None


def heading_evidence(first: Sequence[str], below: CellRows) -> str:
    """For a first row above columns of free text: whether it is `named` as a header is, `partly named`, only `short`
    beside the texts below it, or none of these.
    """
    cells = {column: cell.strip() for column, cell in enumerate(first) if cell.strip()}
    if not below or not cells or _looks_like_data(list(first), below):
        return ""
    if any(len(cell.split()) > 3 or cell[-1] in ".!?。！？" for cell in cells.values()):
        return ""
    words = [word for cell in cells.values() for word in re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+|\d", cell)]
    known = [bool(_HEADING_WORDS.fullmatch(word.lower())) for word in words]
    longest = [
        max((len(row[column]) / len(cell) for column, cell in cells.items() if column < len(row)), default=0)
        for row in below
    ]
    if known and all(known):
        return "named"
    if any(known) and all(len(cell.split()) == 1 or cell == cell.title() for cell in cells.values()):
        return "partly named"
    return "short" if sum(ratio >= 2 for ratio in longest) > 0.8 * len(below) else ""


def _looks_like_data(cells: Sequence[str], below: CellRows) -> bool:
    return any(is_number(cell) or len(cell) > 40 or _recurs(cell, column, below) for column, cell in enumerate(cells))


def _recurs(cell: str, column: int, below: CellRows) -> bool:
    """Whether the column goes on to use it as a value. A column that is empty throughout has none."""
    values = {cells[column] for cells in below if column < len(cells)}
    return cell in values and any(map(str.strip, values))
