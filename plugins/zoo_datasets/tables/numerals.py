"""Numbers as people and spreadsheets write them. One that could mean two things is not guessed at."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

from zoo_core import binary_tables

MISSING = ("", "na", "n/a", "nan", "null", "none", "?", "#n/a")
_LARGEST = 1e30
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")
_THOUSANDS_OR_NOT = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([., '’])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_DRESSED = re.compile(r"[-+(\s]*[$€£¥]?[-+\s]*\d[\d.,'’ ]*[$€£¥%]?[-)]?|[+-]?inf(inity)?|#[a-z/0]+[!?]")


def parse_number(value: object, *, decimal_comma: bool = False) -> float | None:
    """The number in a value. It is NaN if the value is missing, and None if that is no plain, finite number."""
    if isinstance(value, binary_tables.Typed) and isinstance(value.value, float):
        return value.value if abs(value.value) <= _LARGEST or math.isnan(value.value) else None
    text = _normal(value)
    if text.isascii() and text.isdigit() and len(text) < 30:  # most are, and a large file has billions
        return float(text)
    if text in MISSING:
        return math.nan
    if unclear := _THOUSANDS_OR_NOT.fullmatch(text):
        if (unclear[1] == ",") != decimal_comma:
            return None
    elif grouped := _GROUPED.fullmatch(text):
        text = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
    text = text.replace(",", ".")
    return float(text) if _PLAIN.fullmatch(text) and abs(float(text)) <= _LARGEST else None


def is_number(value: object) -> bool:
    """Whether a value is meant as a number. So are `$5`, `(3.5)` and `#DIV/0!`, which are no categories."""
    text = _normal(value)
    return bool(_PLAIN.fullmatch(text.replace(",", ".")) or (_DRESSED.fullmatch(text) and not _is_dotted_code(text)))


def numbers_among(values: Iterable[object]) -> list[float]:
    """The numbers, read loosely: telling classes from amounts needs no certainty about commas or currency signs."""
    bare = (_normal(value).lstrip("($€£¥").rstrip(")$€£¥%-") for value in values if is_number(value))
    parsed = (parse_number(text, decimal_comma="," in text) for text in bare)
    return [number for number in parsed if number is not None and not math.isnan(number)]


def may_have_decimal_commas(columns: Iterable[Sequence[str]], *, semicolons: bool) -> bool:
    """A file with semicolons has such a comma, or each point in a file could stand between thousands.

    Without semicolons the second also needs a column such as 24, 980, 1.382, since 3.800 and 5.000 are just scores.
    """
    numbers = [[_normal(cell) for cell in cells if type(cell) is str and is_number(cell)] for cells in columns]
    marked = [text for column in numbers for text in column if "," in text or "." in text]
    if semicolons and any("," in text for text in marked):
        return True
    if not marked or not all("." in text and "," not in text and _GROUPED.fullmatch(text) for text in marked):
        return False
    digits = [{len(text) if text.isdigit() else 0 for text in column if text[0] != "-"} for column in numbers]
    return semicolons or any(0 in lengths and 0 < max(lengths) < 4 for lengths in digits)


def without_thousands(cell: str, mark: str) -> str:
    """Settles a number that could mean two things, once the user has said which mark is the decimal one."""
    unclear = type(cell) is str and mark in cell and _THOUSANDS_OR_NOT.fullmatch(cell.strip().replace("−", "-"))
    return cell.replace(mark, "") if unclear else cell


def how_to_write(value: object) -> str:
    """The remedy for a value that `parse_number` has refused."""
    if _THOUSANDS_OR_NOT.fullmatch(_normal(value)):
        return "Its mark may be a decimal one or not: say which is with --set data.decimal=point or data.decimal=comma."
    return "Write it like -1234.5."


def _is_dotted_code(text: str) -> bool:
    """Whether the points are those of a version, an address or a date."""
    return text.count(".") > 1 and not _GROUPED.fullmatch(text)


def is_missing(value: object) -> bool:
    return _normal(value) in MISSING


def _normal(value: object) -> str:
    text = str(value)
    return (text if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-")).strip().lower()
