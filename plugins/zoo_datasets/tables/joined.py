"""Cells that hold several values: lists, values joined by a separator, and flags."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from zoo_core import Labels
from zoo_datasets.tables.rows import as_list, as_object

_LIST_MARKS = ("|", ",", ";", "\n", "、")  # unlike a space, a slash or a hyphen, they are seldom part of a name
_BRACKETED = re.compile(r"""\[(.*)\]|\{(.*)\}|<(.*)>|\((.*,.*|)\)|set\(\)|c\((".*")\)""", re.DOTALL)
_TYPED = re.compile(r"(?:array|tensor)\((\[.*\])(?:,\s*dtype=[^)]*)?\)|np\.\w+\(([^()]*)\)", re.DOTALL)
_BITS = {"0": False, "1": True, "false": False, "true": True}
_GAP = re.compile(r" [^\W\d]{1,3} |[\u4e00-\u9fff]")  # a word such as `and`, also in a script without spaces
_LONGEST_PART, _MOST_TRIED = 50, 6


def listed_in(cell: Any) -> list[Any] | None:
    """The values of a list, also as NumPy or PyTorch print it, or of an object. None for any other cell.

    An object has a flag for each name, as spaCy's `cats`, or a list of `choices`, as Label Studio writes them.
    """
    if isinstance(cell, str) and "(" in cell:
        cell = _TYPED.sub(r"\1\2", cell)
    if not (named := as_object(cell)):
        return as_list(cell)
    if all(Labels.key(flag) in _BITS for flag in named.values()):
        return [name for name, flag in named.items() if _BITS[Labels.key(flag)]]
    return as_list(named.get("choices"))


def split_cell(cell: Any, separator: str) -> list[Any]:
    """The values of a cell that holds several: a list, or texts joined by `separator`, perhaps within brackets.

    Where `separator` is several marks of lists, as in `,;`, each of them separates.
    """
    if (listed := listed_in(cell)) is not None:
        return listed
    if not (isinstance(cell, str) and separator):
        return [] if cell is None or cell == "" else [cell]
    inner = _unbracketed(cell.strip())
    is_any = len(separator) > 1 and all(map(_is_list_mark, separator))
    pieces = re.split(f"[{re.escape(separator)}]", inner) if is_any else inner.split(separator)
    parts = (part.strip() if inner == cell.strip() else part.strip(" '\"") for part in pieces)
    return list(filter(None, parts))


def flags_in(cell: Any) -> list[bool] | None:
    """The flags of a cell such as `[0, 1]`, `[0. 1.]`, `0|1` or `01`. None if it holds anything else."""
    items = listed_in(cell)
    if items is None and isinstance(cell, str):
        text = _unbracketed(cell.strip())
        text = re.sub("[-/_]", ",", text) if re.fullmatch(r"\d([-/_]\d){2,}", text) else text  # but 1-0 is a score
        items = list(text) if text.isdigit() else re.split(r"[\s,;|]+", re.sub(r"\.(?!\d)", "", text).strip())
    keys = [Labels.key(item) for item in items or ()]
    return [_BITS[key] for key in keys] if len(keys) > 1 and set(keys) <= set(_BITS) else None


def _separators_in(texts: Collection[str]) -> list[str]:
    """What might join values: the marks between words, and a short word between two values that also occur alone."""
    inner = set(filter(None, map(_unbracketed, texts)))
    found: Counter[str] = Counter()
    for text in (text for text in inner if len(text) < 20 * _LONGEST_PART):
        ends = [end for end in range(1, min(len(text), _LONGEST_PART)) if text[:end] in inner]
        gaps = (_GAP.match(text, end) for end in ends)
        found.update(gap[0] for gap in gaps if gap and text[gap.end() :] in inner)
        marks = re.findall(r"(?<=\S)(?:[^\w'\"]|_)+(?=\S)", text)
        found.update({"\n" if "\n" in mark else mark.strip() or mark[0] for mark in marks})
    tried = [mark for mark, _ in sorted(found.items(), key=lambda item: (-item[1], item[0]))[:_MOST_TRIED]]
    listing = [mark for mark in _LIST_MARKS if any(mark in text for text in inner)]
    marks = list(dict.fromkeys([*listing, *tried]))
    mixed = "".join(filter(_is_list_mark, marks))  # people who type lists do not keep to one mark
    return [*marks, mixed] if len(mixed) > 1 else marks


def _is_list_mark(mark: str) -> bool:
    return unicodedata.normalize("NFKC", mark) in _LIST_MARKS


def separator_of(texts: Iterable[str]) -> tuple[str, bool]:
    """The separator at which the texts fall apart into a smaller set, if there is one, and whether that is certain."""
    different = set(texts)
    found = []
    for place, separator in enumerate(_separators_in(different)):
        cells = {tuple(map(str, split_cell(text, separator))) for text in different}
        is_list_mark = _is_list_mark(separator)
        is_prose = separator not in "|,;" and min(map(len, cells)) > 1  # such as clauses or lines of a standard text
        is_sure = True if is_list_mark and not is_prose and _parts_recur(cells) else _are_sets(cells)
        if is_sure is not None:
            found.append((not is_sure, len(set().union(*cells)), not is_list_mark, place, separator))
    return (min(found)[-1], not min(found)[0]) if found else ("", False)


def any_separator(texts: Collection[str]) -> str:
    """The separator of cells that must hold several values, although none recurs. A space joins only numbers."""
    plain = [text for text in texts if listed_in(text) is None]
    are_numbers = all(text.replace(" ", "").isdigit() for text in plain)
    return next((mark for mark in _separators_in(plain) if _is_list_mark(mark) or (are_numbers and mark == " ")), "")


def _parts_recur(cells: Collection[tuple[str, ...]]) -> bool:
    places = Counter(part for cell in cells for part in set(cell))
    parts = [part for cell in cells if len(cell) > 1 for part in cell]
    return sum(places[part] > 1 and len(part) <= _LONGEST_PART for part in parts) >= 0.8 * len(parts) > 0


def _are_sets(cells: Collection[tuple[str, ...]]) -> bool | None:
    """True if the cells are sets of their parts, False if they may be, and None if they are names.

    A member of a set stands alone or in any place. `very` in `very good`, and a level of a hierarchy, keep their place.
    """
    places, joined = defaultdict(set), [cell for cell in cells if len(cell) > 1]
    for cell in cells:
        for place, part in enumerate(cell):
            places[part].add(place if len(cell) > 1 else None)
    repeating = sum(len(set(cell)) < len(cell) for cell in joined)
    if len(places) >= len(cells) or len({len(cell) for cell in cells}) < 2 or repeating > len(joined) / 20:
        return None
    parts = [part for cell in joined for part in cell]
    free = sum(None in places[part] or len(places[part]) > 1 for part in parts)
    if free <= len(parts) * 2 / 3:
        return None
    # North and south, or comedy and drama, combine as well, but only in a few pairs.
    pairs = len(places) * (len(places) - 1) / 2
    combine_freely = len(joined) >= max(3, min(0.8 * pairs, 2 * len(places))) or sum(len(c) > 2 for c in joined) > 1
    return combine_freely and free >= 0.8 * len(parts) and sum(None in places[part] for part in parts) >= len(parts) / 2


def _unbracketed(text: str) -> str:
    return "".join(filter(None, found.groups())) if (found := _BRACKETED.fullmatch(text)) else text
