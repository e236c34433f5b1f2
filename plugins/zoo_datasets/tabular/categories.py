"""Finds a category in the form that training gave it, and tells a rare value from one that training never saw."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from functools import cached_property
from hashlib import blake2b
from itertools import count

from zoo_datasets.tables.numerals import MISSING

TRUTHS = {"true": "true", "yes": "true", "false": "false", "no": "false"}
SHORT_TRUTHS = dict.fromkeys(("1", "t", "y", "是"), "true") | dict.fromkeys(("0", "f", "n", "否"), "false")
"""These say yes or no only in a column that has nothing else. N may also be north."""
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]\d\d)?")  # without the sign, it would be a hash such as 12e45
_WORDS = TRUTHS | dict.fromkeys(MISSING, "")


class Categories:
    """The categories of one column that have an id."""

    def __init__(self, names: Sequence[str], first_id: int, rare: Collection[int] | None = ()) -> None:
        """`rare` has the fingerprints of the column's other values, or is None if they were too many to keep."""
        self.ids, self._rare = dict(zip(names, count(first_id))), rare

    def fitting(self, text: str) -> int | None:
        """The id of the one category that a text spells in another way, or failing that, that means the same."""
        form = _form(text)
        return self._by_form[form] if form in self._by_form else self._by_meaning.get(self._meaning(form))

    def was_rare(self, text: str) -> bool:
        """Whether training may have seen a text that has no id."""
        return self._rare is None or fingerprint(text) in self._rare

    def truth(self, text: str) -> str | None:
        """`true` or `false`, if the text says either in this column."""
        return TRUTHS.get(self._meaning(_form(text)))

    @cached_property
    def blank_ids(self) -> list[int]:
        """Those of the categories that say that a value is missing."""
        return [number for name, number in self.ids.items() if name.lower() in MISSING]

    def _meaning(self, form: str) -> str:
        meaning = _meaning(form)
        return SHORT_TRUTHS.get(meaning, meaning) if self._is_flag else meaning

    @cached_property
    def _is_flag(self) -> bool:
        return all(_meaning(_form(name)) in (*SHORT_TRUTHS, *_WORDS) for name in self.ids)

    @cached_property
    def _by_form(self) -> dict[str, int | None]:
        return self._by(_form)

    @cached_property
    def _by_meaning(self) -> dict[str, int | None]:
        return self._by(lambda name: self._meaning(_form(name)))

    def _by(self, key_of: Callable[[str], str]) -> dict[str, int | None]:
        """A key that several categories share leads to none of them."""
        found: dict[str, int | None] = {}
        for name, number in self.ids.items():
            key = key_of(name)
            found[key] = None if key in found else number
        return found


def canonical(categories: list[str]) -> list[str]:
    """Stray spaces make no new category. Nor do accents as macOS stores them, or the `.0` that a spreadsheet adds."""
    if "".join(categories).encode(errors="surrogatepass").isalnum():  # one check for them all: Criteo has a billion
        return categories
    spelled = {
        name: re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", name.strip())) for name in set(categories)
    }
    return [spelled[name] for name in categories]


def with_one_spelling_of_truth(counts: dict[str, int]) -> dict[str, int]:
    """The counts of a column's values, where the commonest spellings of true and of false stand for the others."""
    forms = set(map(_form, counts))
    column = Categories([*counts, "other"] if ("t" in forms) != ("f" in forms) else list(counts), 0)  # N, F: near, far
    spellings: dict[object, str] = {}
    merged: dict[str, int] = {}
    for name in sorted(counts, key=counts.__getitem__, reverse=True):
        first = spellings.setdefault(column.truth(name) or (name,), name)
        merged[first] = merged.get(first, 0) + counts[name]
    return merged


def fingerprint(text: str) -> int:
    """24 bits, which tell a column's rare values from new ones, and are too few to hold a name or an address."""
    return int.from_bytes(blake2b(_meaning(_form(text)).encode(errors="surrogatepass"), digest_size=3).digest())


def _form(text: str) -> str:
    if text.isascii() and text.isalnum():
        return text.lower()
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _meaning(form: str) -> str:
    if not _NUMBER.fullmatch(form):
        return _WORDS.get(form, form)
    digits = f"{Decimal(form):f}"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits
