"""Reads a column that predictions repeat as amounts. It is stricter than training: nothing may be lost."""

import re
from collections.abc import Callable, Sequence

from zoo_datasets.tables.numerals import amount_in, decimal_marks, holds_no_amount

_CODE = re.compile(r"\D*0\d.*|\+[\d ]+|\d+[eE]\d+|\d{11,}")  # 007, a phone number, 1e3, and a long id
_MOST_DIGITS = 15


def amount_reader(texts: Sequence[str], decimal: str) -> Callable[[str], float | None] | None:
    """For a column that has these texts, if they are amounts in one unit. `decimal` is the option."""
    amounts = [amount for text in set(texts) if (amount := amount_in(text))]
    shown, likely = decimal_marks({"": texts})[""]
    mark, units = shown or decimal or likely, {amount.unit for amount in amounts} - {""}
    # Among versions and codes, 1.1 is not 1.10.
    fractions = {amount.digits: amount._replace(sign=1).value(mark) for amount in amounts if "." in amount.digits}
    if not amounts or len(units) > 1 or len(set(fractions.values())) < len(fractions):
        return None

    def read(text: str) -> float | None:
        if not (amount := amount_in(text)) and holds_no_amount(text):
            return None
        if not amount or amount.unit not in {"", *units} or _CODE.fullmatch(text.strip()):
            raise ValueError(text)
        if (number := amount.value(mark)) is None:
            raise ValueError(text)
        digits = re.sub(r"\D", "", amount.digits.lower().partition("e")[0]).strip("0")
        if len(digits) > _MOST_DIGITS and repr(abs(number)) != amount.digits:
            raise ValueError(text)
        is_whole = number.is_integer() and re.sub(r"\D", "", amount.digits) == f"{abs(number):.0f}"
        return int(number) if is_whole else number

    return read
