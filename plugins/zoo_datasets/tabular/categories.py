"""Finds a category in the form that training gave it, and tells a rare value from one that training never saw."""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import count, repeat

import numpy as np

from zoo_core import Labels
from zoo_datasets.tables.numerals import MISSING

UNKNOWN, RARE = -1, -2
TRUTHS = {word: str(truth).lower() for word, truth in Labels.TRUTHS.items() if len(word) > 1}
SHORT_TRUTHS = {word: str(truth).lower() for word, truth in Labels.TRUTHS.items() if len(word) == 1}
"""These say yes or no only in a column that has nothing else. N may also be north."""
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]\d\d)?")  # without the sign, it would be a hash such as 12e45
_WORDS = TRUTHS | dict.fromkeys(MISSING, "")
_PRINTS = 2**24


class Categories:
    """The categories of one column that have an id."""

    def __init__(self, names: Sequence[str], first_id: int, rare: Sequence[int] | None, *, exact: bool) -> None:
        """`rare` has the sorted fingerprints of the column's other values, or is None if they were too many to keep."""
        self._ids, self._exact = dict(zip(names, count(first_id))), exact
        self._rare = None if rare is None else np.array([*rare, _PRINTS])
        self.blank_ids = [number for name, number in self._ids.items() if _WORDS.get(name.lower()) == ""]
        """Those of the categories that say that a value is missing."""

    def ids_of(self, cells: list[str]) -> np.ndarray:
        """Each cell's id, or RARE or UNKNOWN. Only a cell that is spelled like no category costs a second look."""
        ids = _looked_up(self._ids, cells)
        if not len(places := np.flatnonzero(ids < 0)):
            return ids
        missed = list(map(cells.__getitem__, places.tolist()))
        forms = _forms(spelled := canonical(missed))
        meanings = _meanings(forms)
        found = np.full(len(places), RARE)
        if self._rare is not None:
            prints = _fingerprints(meanings)
            found[self._rare[np.searchsorted(self._rare, prints)] != prints] = UNKNOWN
        ways = [] if self._exact else list(zip(self._indexes, (meanings, forms), strict=True))
        for index, keys in ways if spelled is missed else [*ways, (self._ids, spelled)]:  # a later fit is a closer one
            if not index.keys().isdisjoint(keys):
                fitting = _looked_up(index, keys)
                found = np.where(fitting < 0, found, fitting)
        ids[places] = found
        return ids

    @cached_property
    def _indexes(self) -> tuple[dict[str, int], dict[str, int]]:
        """The id for each meaning, and for each form, that only one category has."""
        forms = _forms(list(self._ids))
        meanings = _meanings(forms)
        truths = _short_truths(meanings)
        by_meaning = _unique([truths.get(meaning, meaning) for meaning in meanings], self._ids.values())
        by_meaning |= {short: by_meaning[truth] for short, truth in truths.items() if truth in by_meaning}
        return by_meaning, _unique(forms, self._ids.values())


def canonical(categories: list[str]) -> list[str]:
    """Stray spaces make no new category. Nor do accents as macOS stores them, or the `.0` that a spreadsheet adds."""
    if _joined(categories).isalnum():
        return categories
    spelled = {
        name: re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", name.strip())) for name in set(categories)
    }
    return [spelled[name] for name in categories]


def with_one_spelling_of_truth(counts: dict[str, int]) -> dict[str, int]:
    """The counts of a column's values, where the commonest spellings of true and of false stand for the others."""
    names = sorted(counts, key=counts.__getitem__, reverse=True)
    meanings = _meanings(_forms(names))
    truths = TRUTHS | (_short_truths(meanings) if ("t" in meanings) == ("f" in meanings) else {})  # N, F: near, far
    spellings: dict[str, str] = {}
    merged: Counter[str] = Counter()
    for name, meaning in zip(names, meanings, strict=True):
        merged[spellings.setdefault(truths[meaning], name) if meaning in truths else name] += counts[name]
    return merged


def fingerprints(texts: list[str]) -> list[int]:
    """24 bits each, which tell a column's rare values from new ones, and are too few to hold a name or an address."""
    return np.unique(_fingerprints(_meanings(_forms(texts)))).tolist()


def _fingerprints(meanings: list[str]) -> np.ndarray:
    encoded = map(str.encode, meanings, repeat("utf-8"), repeat("surrogatepass"))
    return np.fromiter(map(zlib.crc32, encoded), np.int64, len(meanings)) % _PRINTS


def _forms(texts: list[str]) -> list[str]:
    """Without regard to case, to the width of characters or to white space."""
    if (joined := _joined(texts)).isalnum():
        return texts if joined.islower() else list(map(str.lower, texts))
    forms = {text: " ".join(unicodedata.normalize("NFKC", text).casefold().split()) for text in set(texts)}
    return list(map(forms.__getitem__, texts))


def _meanings(forms: list[str]) -> list[str]:
    """One spelling for each number, for true, for false and for a missing value."""
    meanings = dict(_WORDS)
    for form in set(filter(str.isdigit if _joined(forms).isalnum() else None, forms)):
        if _NUMBER.fullmatch(form):
            digits = f"{Decimal(form):f}"
            meanings[form] = digits.rstrip("0").removesuffix(".") if "." in digits else digits
    return list(map(meanings.get, forms, forms))


def _joined(texts: list[str]) -> bytes:
    """For one check of them all, in ASCII: Criteo has a billion."""
    return "".join(texts).encode(errors="surrogatepass")


def _short_truths(meanings: list[str]) -> dict[str, str]:
    return SHORT_TRUTHS if all(meaning in SHORT_TRUTHS or meaning in _WORDS for meaning in meanings) else {}


def _unique(keys: list[str], ids: Iterable[int]) -> dict[str, int]:
    counts = Counter(keys)
    return {key: number for key, number in zip(keys, ids, strict=True) if counts[key] == 1}


def _looked_up(ids: dict[str, int], keys: list[str]) -> np.ndarray:
    return np.fromiter(map(ids.get, keys, repeat(UNKNOWN)), np.int32, len(keys))
