"""Rows of a spreadsheet that are no examples: titles, units, further headers and totals."""

import math
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from zoo_core import UserError, column_name, say
from zoo_datasets.tables.delimited import NumberedRow
from zoo_datasets.tables.headers import CellRows, count_titles, filled
from zoo_datasets.tables.numerals import amount_in, is_missing, is_number

Policy = Literal["refuse", "skip", "keep"]

_TOTAL = re.compile(
    r"\s*((?P<part>sub-?totals?|zwischensumme|小计)|(\w+ )?totals?|"
    r"sum|summe|gesamt\w*|average|mean|合计|总计|平均值?)[:：\s]*",
    re.IGNORECASE,
)
_UNIT = re.compile(r"[(\[].*[)\]]|[-–—%$€£¥]+|str(ing)?|int(eger)?\d*|float\d*|number|numeric|categor(y|ical)")
_MOST_AT_AN_END, _FEWEST_SUMMED, _ROWS_FOR_EACH_CLASS = 3, 5, 5


@dataclass(frozen=True)
class Strays:
    """A row that only looks odd may still be an example, so none is left out unless the user has asked for that."""

    path: Path
    policy: Policy

    def drops(self, row: NumberedRow, kind: str) -> bool:
        line, cells = row
        shown = ", ".join(filter(None, map(str.strip, cells)))[:60]
        if self.policy == "refuse":
            raise UserError(
                f"{self.path}, line {line}: '{shown}' looks like {kind}. Remove that row, or add --set "
                "data.stray_rows=skip to leave such rows out, or data.stray_rows=keep if it is an example."
            )
        if self.policy == "skip":
            say(f"{self.path.name}, line {line}: left out '{shown}' as {kind}.", once=True)
        return self.policy == "skip"

    def below_titles(self, top: list[NumberedRow]) -> list[NumberedRow]:
        """The rows below any titles, where there is no header. A lone cell is a title unless other rows are so too."""
        count = count_titles([cells for _, cells in top])
        if any(filled(cells) < 2 for _, cells in top[count:-1]):
            return top
        is_title = [bool(cells[0].strip()) and not is_number(cells[0]) for _, cells in top[:count]]
        return top[count:] if all(is_title) and all(self.drops(row, "a title") for row in top[:count]) else top

    def below_units(self, top: list[NumberedRow], names: Collection[str]) -> list[NumberedRow]:
        """The rows that follow a header, less any units, further headers or totals at their start."""
        for _ in range(min(_MOST_AT_AN_END, len(top) - 1)):
            first, *below = (cells for _, cells in top)
            kind = "a total" if _is_called_total(first, below) else "a row of units or a second header"
            if not ((kind == "a total" or _is_out_of_place(first, below, names)) and self.drops(top[0], kind)):
                break
            top = top[1:]
        return top

    def between(
        self, rows: Iterable[NumberedRow], header: Sequence[str], top: Sequence[NumberedRow]
    ) -> Iterator[NumberedRow]:
        """The rows, less subtotals and the headers that come with joining files."""
        names = list(map(column_name, header)) if filled(header) > 1 else []
        for row in rows:
            cells = row[1]
            if names and column_name(cells[0]) == names[0] and names[1:] == [*map(column_name, cells[1:])]:
                kind = "the header again"
            else:
                kind = "a total" if (total := _TOTAL.fullmatch(cells[0])) and _is_subtotal(total, cells, top) else ""
            if not (kind and self.drops(row, kind)):
                yield row

    def above_totals(
        self, rows: Iterable[NumberedRow], top: Sequence[NumberedRow], again: Callable[[], Iterable[NumberedRow]]
    ) -> Iterator[NumberedRow]:
        """The rows, less any totals at their end. `top` holds the first ones, and `again` reads them all once more."""
        last: deque[NumberedRow] = deque()
        for row in rows:
            last.append(row)
            if len(last) > _MOST_AT_AN_END:
                yield last.popleft()
        while last:
            line, cells = last[-1]
            above = [other for number, other in top if number < line]
            # Reading a long table again is worth it only for numbers that are unlike those above.
            may_be_sums = line <= top[-1][0] or _is_beyond(cells, above)
            is_total = _is_called_total(cells, above) or (
                may_be_sums and _holds_sums(cells, (other for number, other in again() if top[0][0] <= number < line))
            )
            if not (above and is_total and self.drops(last[-1], "a total")):
                break
            last.pop()
        yield from last


def _column(rows: CellRows, column: int) -> list[str]:
    return [cells[column].strip() for cells in rows if column < len(cells) and not is_missing(cells[column])]


def _words(cells: Sequence[str]) -> dict[int, str]:
    return {column: cell.strip() for column, cell in enumerate(cells) if not (is_number(cell) or is_missing(cell))}


def _numbers(cells: Sequence[str]) -> dict[int, float]:
    """They are read loosely, since no certainty about marks or units is needed."""
    amounts = ((column, amount_in(cell)) for column, cell in enumerate(cells) if is_number(cell))
    return {column: number for column, amount in amounts if amount and (number := amount.value("point")) is not None}


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > 3 or len(cell.encode()) > 30


def _is_out_of_place(cells: Sequence[str], below: CellRows, names: Collection[str]) -> bool:
    """Whether no cell is one that its column could hold, and at least one is clearly not."""
    has_odd_cell = has_new_class = False
    words = _words(cells)
    if len(cells) < 2 or any(map(is_number, cells)):
        return False
    for column, word in words.items():
        values = _column(below, column)
        if word in values:
            return False
        numbers = sum(map(is_number, values))
        is_numeric = numbers > 1 and len(values) - numbers <= min(numbers // 3, _MOST_AT_AN_END)
        is_unit = _UNIT.fullmatch(word.lower()) and not any(map(_UNIT.fullmatch, values))  # lists have brackets too
        has_odd_cell |= is_numeric or column_name(word) in names or bool(is_unit)
        has_new_class |= len(values) >= max(2, len(set(values))) * _ROWS_FOR_EACH_CLASS
    return has_odd_cell or (has_new_class and not any(map(_is_sentence, words.values())))


def _is_called_total(cells: Sequence[str], others: CellRows) -> bool:
    """Whether the row has numbers beside one word such as Total, which is no value of its column."""
    words = _words(cells)
    is_named = any(_TOTAL.fullmatch(word) and word not in _column(others, column) for column, word in words.items())
    return len(words) == 1 and is_named and any(map(is_number, cells))


def _is_subtotal(total: re.Match[str], cells: Sequence[str], top: Sequence[NumberedRow]) -> bool:
    """In mid-table the word alone is not enough: SST-2 has the phrases `total` and `average`."""
    examples = [other for _, other in top if not _TOTAL.fullmatch(other[0])]
    has_gap = bool(examples) and filled(cells) < min(map(filled, examples))
    return (bool(total["part"]) or has_gap) and _is_called_total(cells, ())


def _is_beyond(cells: Sequence[str], above: CellRows) -> bool:
    numbers = _numbers(cells)
    largest = {column: max(map(abs, _numbers(_column(above, column)).values()), default=0) for column in numbers}
    return sum(abs(numbers[column]) > largest[column] for column in numbers) > len(numbers) / 2


def _holds_sums(cells: Sequence[str], above: Iterable[Sequence[str]]) -> bool:
    """Whether the row holds the sums of those above it, whatever it is called."""
    words, numbers = _words(cells), _numbers(cells)
    if not numbers or len(words) > 1 or any(map(_is_sentence, words.values())):
        return False
    sums, summed = dict.fromkeys(numbers, 0.0), 0
    for other in above:
        terms = {column: sum(_numbers(other[column : column + 1]).values()) for column in sums}
        sums, summed = {column: sums[column] + terms[column] for column in sums}, summed + any(terms.values())
    is_sum = all(math.isclose(sums[column], numbers[column], rel_tol=1e-3) for column in sums)
    return is_sum and summed >= _FEWEST_SUMMED and any(numbers.values())
