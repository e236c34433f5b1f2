"""Numbers as people and spreadsheets write them. One that could mean two things is not guessed at."""

import math
import re
import unicodedata
from collections.abc import Iterable

_MISSING = ("", "na", "n/a", "nan", "null", "none", "?", "#n/a")
_LARGEST = 1e30
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")
_THOUSANDS_OR_NOT = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([., '’])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_DRESSED = re.compile(r"[-+(\s]*[$€£¥]?[-+\s]*\d[\d.,'’ ]*[$€£¥%]?[-)]?|[+-]?inf(inity)?|#[a-z/0]+[!?]")


def parse_number(value: object, *, decimal_comma: bool = False) -> float | None:
    """NaN for a value that is missing, and None for one that is no plain, finite number."""
    text = _normal(value)
    if text.isascii() and text.isdigit() and len(text) < 30:  # most are, and a large file has billions
        return float(text)
    if text in _MISSING:
        return math.nan
    if unclear := _THOUSANDS_OR_NOT.fullmatch(text):
        if (unclear[1] == ",") != decimal_comma:
            return None
    elif grouped := _GROUPED.fullmatch(text):
        text = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
    text = text.replace(",", ".")
    return float(text) if _PLAIN.fullmatch(text) and abs(float(text)) <= _LARGEST else None


def is_number(value: object) -> bool:
    """Whether it is meant as one. That includes `$5`, `(3.5)` and `#DIV/0!`, which must not become categories."""
    text = _normal(value)
    return bool(_PLAIN.fullmatch(text.replace(",", ".")) or (_DRESSED.fullmatch(text) and not _is_dotted_code(text)))


def numbers_among(values: Iterable[object]) -> list[float]:
    """To tell classes from amounts, which needs no certainty about commas."""
    parsed = (parse_number(value, decimal_comma="," in str(value)) for value in values if is_number(value))
    return [number for number in parsed if number is not None]


def _is_dotted_code(text: str) -> bool:
    """Such as a version, an address or a date."""
    return text.count(".") > 1 and not _GROUPED.fullmatch(text)


def is_missing(value: object) -> bool:
    return _normal(value) in _MISSING


def _normal(value: object) -> str:
    text = str(value)
    return (text if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-")).strip().lower()
