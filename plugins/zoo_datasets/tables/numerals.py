"""Amounts as people and spreadsheets write them. One that could mean two things is not guessed at.

No currency, unit or mark for a missing value is known by its name: a cell is a number in a frame, or it is not.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from zoo_core import binary_tables, column_name, shell_option

MISSING = ("", "na", "n/a", "nan", "null", "none", "?", "#n/a")
LARGEST = 1e30
TWO_WAYS = r"[1-9]\d{0,2}[.,]\d{3}"
"""1,250 and 1.250 are either a thousand and more, or one and a quarter."""
_PLAIN = r"(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?"
_GROUPED = r"[1-9]\d{0,2}(?P<group>[., '’])(?:\d{2,3}(?P=group))*\d{3}(?:(?!(?P=group))[.,]\d+)?"
_FRAMED = re.compile(
    rf"(?P<before>(?:[^\d.,]|(?<=[^\W\d])\.){{0,16}})(?P<digits>{_GROUPED}(?![eE][+-]?\d)|{_PLAIN})"
    r"(?P<after>[^\d,]{0,24}|\s*(?:/|[^\W\d])[^,]{0,16})"  # the second is for m2, /5 and l/100km
)
_NO_VALUE = re.compile(r"[\W_]*|#[a-z/0]+[!?]", re.IGNORECASE)
_DASHES = str.maketrans("−–—", "---")


class Amount(NamedTuple):
    sign: int
    digits: str
    unit: str
    """What stands around the number, such as `$` or `kw`."""
    may_be_code: bool = False
    """`B12` and `shop-7` are amounts only in a column that the user has called numeric."""

    def value(self, mark: str) -> float | None:
        """`mark` is the decimal one, if that is known. It counts only for `TWO_WAYS`, and a point is then assumed."""
        digits = self.digits
        if re.fullmatch(TWO_WAYS, digits):
            if mark == "unclear" or not (mark or "." in digits):
                return None
            digits = digits.replace("." if mark == "comma" else ",", "")
        elif grouped := re.fullmatch(_GROUPED, digits):
            digits = digits.replace(grouped["group"], "")
        number = float(digits.replace(",", "."))
        return self.sign * number if number <= LARGEST else None


def amount_in(text: str) -> Amount | None:
    """The parts of `-$1,549.05`, `(431.34)` or `89.5 m²`. A code has none."""
    return amount if (amount := framed_number(text)) and not amount.may_be_code else None


@lru_cache(maxsize=2**14)
def framed_number(text: str) -> Amount | None:
    text = _normal(text)
    if (bare := text.replace(" ", "")) != "-" and is_currency(unit := bare.strip("-")) and len(bare) == 2:
        return Amount(1, "0", unit)  # as accountants write nothing
    if not (found := _FRAMED.fullmatch(text)):
        return None
    before, digits, after = found["before"], found["digits"], found["after"]
    is_enclosed = "(" in before and ")" in after
    if is_enclosed:
        before, after = before.replace("(", ""), after.replace(")", "")
    is_negative = is_enclosed or re.search(r"(?<![^\W\d])-", before) or (after.endswith("-") and digits[-1].isdigit())
    prefix, suffix = re.sub(r"[-+ ]", "", before), after.removesuffix("-").replace(" ", "")
    # A short prefix is a currency or the like in `EUR 12`, `Rs.12`, `R1.50` and `约12米`.
    is_apart = before.rstrip("-+")[-1:] in (" ", ".") or not (digits.isdigit() and (prefix.isascii() or not suffix))
    is_sign = not prefix or any(map(is_currency, prefix)) or (len(prefix) <= 3 and is_apart)
    return Amount(-1 if is_negative else 1, digits, _unit(prefix + suffix), not is_sign)


def _unit(spelled: str) -> str:
    """`Days` is `day`, but MW is not mW."""
    unit = spelled.rstrip(".").lower()
    return spelled[0] + unit[1:] if unit.startswith("m") and len(unit) < 3 else re.sub(r"(?<=\w\w)s$", "", unit)


def is_currency(text: str) -> bool:
    return len(text) == 1 and unicodedata.category(text) == "Sc"


def is_number(value: object) -> bool:
    """Whether a cell is a number, perhaps with a sign for money or percent. `3 stars` could be a word, so it is not."""
    amount = amount_in(str(value))
    return amount is not None and (amount.unit in ("", "%") or is_currency(amount.unit))


def is_missing(value: object) -> bool:
    """Whether a cell says, in the words of some program, that it has no value."""
    return _normal(str(value)).lower() in MISSING


def holds_no_amount(text: str) -> bool:
    """Among numbers, so does a spreadsheet's error, or any cell without a letter or a digit."""
    return is_missing(text) or bool(_NO_VALUE.fullmatch(text.strip()))


def _normal(text: str) -> str:
    return (text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_DASHES)).strip()


def decimal_marks(columns: Mapping[str, Sequence[Any]], *, semicolons: bool = False) -> dict[str, tuple[str, str]]:
    """For each column, the decimal mark that its own cells show, and the one that is likely if they show none."""
    amounts = {name: _marked(cells) for name, cells in columns.items()}
    shown = {name: {_mark_shown_by(amount.digits) for amount in found} - {""} for name, found in amounts.items()}
    of_file = _only(set().union(*shown.values()))
    return {
        name: (_only(shown[name]), "" if shown[name] else _likely_mark(found, columns[name], of_file, semicolons))
        for name, found in amounts.items()
    }


def _marked(cells: Sequence[Any]) -> list[Amount]:
    marked = (cell for cell in cells if type(cell) is str and ("," in cell or "." in cell) and len(cell) < 40)
    return [amount for cell in islice(marked, 40) if (amount := amount_in(cell))]


def _mark_shown_by(digits: str) -> str:
    if re.fullmatch(TWO_WAYS, digits) or not (marks := re.findall("[.,]", digits)):
        return ""
    return "point" if (marks[-1] == ".") == (marks.count(marks[-1]) == 1) else "comma"


def _only(marks: set[str]) -> str:
    return "unclear" if len(marks) > 1 else "".join(marks)


def _likely_mark(marked: Sequence[Amount], cells: Sequence[Any], of_file: str, semicolons: bool) -> str:
    """For a column in which every mark has three digits after it."""
    usual = "" if of_file == "unclear" else of_file
    if not (used := {mark for amount in marked for mark in ".," if mark in amount.digits}):
        return usual
    if len(used) > 1:
        return usual or "unclear"
    whole = [found for cell in cells if type(cell) is str and (found := amount_in(cell)) and found.digits.isdigit()]
    # With three decimals, 24 would be written 24.000, or else one cell in ten would have fewer of them.
    is_grouped = bool(whole) and max(len(amount.digits) for amount in whole) <= 3
    is_money = any(map(is_currency, marked[0].unit))
    if is_grouped and len({amount.digits for amount in marked}) >= 30:
        return "point" if "," in used else "comma"
    if "," in used:
        return usual or ("comma" if semicolons else "point" if is_money else "")
    if usual == "comma" and not (is_grouped or semicolons):  # the other column may hold lists, such as 0,17
        return "unclear"
    return usual or ("unclear" if is_grouped or is_money or semicolons else "")


@dataclass(frozen=True)
class Notation:
    """How a table writes its amounts. The first three fields are the `data` options of those names."""

    decimal: str = ""
    units: Sequence[str] = ()
    missing: Sequence[str] = ()
    marks: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The `decimal_marks` of the file at hand."""

    def mark(self, column: str) -> str:
        shown, likely = self.marks.get(column, ("", ""))
        return shown if shown in ("point", "comma") else self.decimal or shown or likely

    def has_commas_besides(self, column: str) -> bool:
        """Whether other columns show that the file has decimal commas."""
        return any(shown == "comma" for name, (shown, _) in self.marks.items() if name != column)

    def factors(self, column: str) -> dict[str, float]:
        """The units that a column may have, each with what it is multiplied by. A bare number is in the same unit."""
        stated = (unit.partition("*") for unit in rules_for(column, self.units))
        return {"": 1.0} | {_unit(_normal(unit).replace(" ", "")): float(factor or 1) for unit, _, factor in stated}

    def number(self, column: str, cell: Any) -> float:
        """The amount in a cell, or NaN if it is missing. A ValueError has the cause and the remedy."""
        value = cell.value if isinstance(cell, binary_tables.Typed) else cell
        read = _reader(column, self.mark(column), tuple(self.units), tuple(self.missing))
        return read(value if isinstance(value, int | float) else str(cell))

    def fault_of(self, column: str, text: str) -> str:
        if (amount := amount_in(text)) and amount.unit not in self.factors(column) and amount.unit[0] not in "<>≤≥":
            known = " or ".join(filter(None, self.factors(column))) or "no unit"
            rule = shell_option("data.units", [*self.units, f"{column}={amount.unit}*FACTOR"])
            return f"and the column has {known}. Mend that row, or say what to multiply it by with {rule}."
        if amount and re.fullmatch(TWO_WAYS, amount.digits):
            rule = "--set data.decimal=point or data.decimal=comma"
            return f"whose mark may be a decimal one or not. Say which is with {rule}."
        rule = shell_option("data.missing", [*self.missing, text.strip()[:60]])
        return f"which is not a finite number. Mend that row, or add {rule} if it marks a missing value."


@lru_cache(maxsize=2**12)
def _reader(column: str, mark: str, units: tuple[str, ...], missing: tuple[str, ...]) -> Callable[[str | float], float]:
    notation = Notation(mark, units, missing)
    factors, absent = notation.factors(column), {_normal(each).lower() for each in rules_for(column, missing)}
    absent_numbers = {found.value(mark) for each in absent if (found := amount_in(each))}

    @lru_cache(maxsize=16, typed=True)  # a column repeats its marks for missing values
    def read(cell: str | float) -> float:
        number, unit = None, ""
        if not isinstance(cell, str):
            number = None if abs(cell) > LARGEST else cell
        elif _normal(cell).lower() in absent or (not amount_in(cell) and holds_no_amount(cell)):
            return math.nan
        elif amount := framed_number(cell):
            number, unit = amount.value(mark), amount.unit
        if number is None or unit not in factors:
            raise ValueError(f"'{column}' is '{str(cell)[:60]}', {notation.fault_of(column, str(cell))}")
        return math.nan if number in absent_numbers else number * factors[unit]

    return read


def rules_for(column: str, rules: Sequence[str]) -> list[str]:
    """The values of those rules, each VALUE or COLUMN=VALUE, that hold for a column."""
    parted = (rule.rpartition("=") for rule in rules)
    return [value for name, _, value in parted if column_name(name) in ("", column)]
