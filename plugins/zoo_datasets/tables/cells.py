"""The one shape of a table, whatever its format: batches of rows, held column by column."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from zoo_core import Labels, UserError, binary_tables, shell_option
from zoo_datasets.tables.numerals import LARGEST, Notation, amount_in, decimal_marks, framed_number, rules_for
from zoo_datasets.tables.rows import Row, scalar, spellings_of

if TYPE_CHECKING:
    import polars

T = TypeVar("T")
MOST_ROWS, _MOST_CHARACTERS = 20_000, 4_000_000
_ABSENT = ...  # an object of JSON that lacks a key differs from one that has null there


@dataclass(frozen=True)
class Cells:
    """Some rows of a table."""

    path: Path | None
    spellings: Mapping[str, str]
    """The columns in their order: each one's lower-case name, and its name in the file."""
    columns: Mapping[str, polars.Series | list[Any]]
    """A column is a series if the format gives it one type, and a list if each cell has its own, as in JSON."""
    places: np.ndarray
    """Each row's line, or its whole place."""
    notation: Notation = field(default_factory=Notation)
    counts: str = "line"
    """What a place counts, if it is a number."""
    chosen: np.ndarray | None = None
    """Its rows among those of `columns`, if it is a selection. Few columns of a selection are ever looked at."""

    @classmethod
    def of_rows(cls, rows: Sequence[Row], path: Path | None) -> Cells:
        spellings = spellings_of(rows)
        columns = {name: [row.cells.get(name, _ABSENT) for row in rows] for name in spellings}
        return cls(path, spellings, columns, np.array([row.where for row in rows], object))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, mask: np.ndarray) -> Cells:
        rows = np.flatnonzero(mask)
        return replace(self, places=self.places[rows], chosen=rows if self.chosen is None else self.chosen[rows])

    def __reduce__(self) -> tuple[Any, ...]:
        """One compressed frame is pickled far more quickly than thousands of series."""
        series = [column for column in self.columns.values() if not isinstance(column, list)]
        lists = {name: column if isinstance(column, list) else None for name, column in self.columns.items()}
        return _unpickled, (vars(self) | {"columns": lists}, _packed(series) if series else b"")

    def column(self, name: str) -> polars.Series | list[Any]:
        """The cells of a column. They are None if it is not there."""
        if (column := self.columns.get(name)) is None:
            return [None] * len(self)
        if self.chosen is None:
            return column
        return [column[row] for row in self.chosen.tolist()] if isinstance(column, list) else column.gather(self.chosen)

    def renamed(self, names: Sequence[str]) -> Cells:
        """The first columns, under other names."""
        marks = dict(zip(names, self.notation.marks.values(), strict=False))
        columns = dict(zip(names, self.columns.values(), strict=False))
        notation = replace(self.notation, marks=marks)
        return replace(self, spellings={name: name for name in names}, columns=columns, notation=notation)

    def where(self, row: int) -> str:
        place = self.places[row]
        return place if isinstance(place, str) else f"{self.path}, {self.counts} {place}"

    def values(self, name: str) -> list[Any]:
        """The cells of a column, with the types that they have in the file."""
        column = self.column(name)
        return [None if cell is _ABSENT else cell for cell in column] if isinstance(column, list) else column.to_list()

    def texts(self, name: str) -> list[str]:
        """The cells of a column as texts. One that had another type keeps it as its `value`."""
        cells = self.values(name)
        return cells if {*map(type, cells)} == {str} else [binary_tables.as_cell(scalar(cell)) for cell in cells]

    def text(self, name: str, row: int) -> str:
        cell = self.column(name)[int(row)]
        return "" if cell is None or cell is _ABSENT else str(cell).strip()

    def rows(self) -> Iterator[Row]:
        names = list(self.columns)
        lists = (column if isinstance(column, list) else column.to_list() for column in map(self.column, names))
        for row, *cells in zip(range(len(self)), *lists, strict=True):
            by_name = {name: cell for name, cell in zip(names, cells, strict=True) if cell is not _ABSENT}
            yield Row(self.where(row), by_name, self.notation, self.spellings)

    def numbers(self, names: Sequence[str], remedy: str = "") -> np.ndarray:
        """The amounts as (rows, columns), with NaN where one is missing. An error ends with `remedy` and the name."""
        numbers = self.plain_numbers(names)
        has_rules = self.notation.units or self.notation.missing
        for number in range(len(names)) if has_rules else np.flatnonzero(np.isnan(numbers).any(axis=1)):
            self._complete(names[number], numbers[number], remedy.replace("NAME", names[number]))
            self._refuse_fractions(names[number], numbers[number])
        return numbers.T

    def _complete(self, name: str, numbers: np.ndarray, remedy: str) -> None:
        """Reads the cells that are no plain numbers one by one, and all of them if a rule may change plain ones."""
        marks = rules_for(name, self.notation.missing)
        is_changed = self.notation.factors(name)[""] != 1 or any(map(amount_in, marks))
        rows = np.flatnonzero(np.isnan(numbers) | is_changed).tolist()
        cells = self.values(name) if rows else []
        bits = {} if is_changed else bits_among(numbers, marks)
        for row in rows:
            if (cell := scalar(cells[row])) is None or (isinstance(cell, str) and not cell):
                continue
            try:
                numbers[row] = self.notation.number(name, bits.get(str(cell).strip().lower(), cell) if bits else cell)
            except ValueError as error:
                raise UserError(f"{self.where(row)}: {error} {remedy}".strip()) from None

    def _refuse_fractions(self, name: str, numbers: np.ndarray) -> None:
        """A workbook shows 40% and holds 0.4."""
        factors, known = self.notation.factors(name), np.abs(numbers[~np.isnan(numbers)])
        are_tiny = "%" in factors and factors[""] == 1 and len(known) >= 5 and 0 < known.max() <= 1
        if are_tiny and not any("%" in text for text in self.texts(name)):
            rule = shell_option("data.units", [*self.notation.units, f"{name}=*100"])
            raise UserError(
                f"{self.where(0)}: '{name}' was trained on as percentages, and these look like fractions. If they are, "
                f"add {rule}. If not, write them with their % sign."
            )

    def plain_numbers(self, names: Sequence[str]) -> np.ndarray:
        """As (columns, rows), the numbers that need no thought, which most are. Any other cell is NaN here."""
        numbers = np.full((len(names), len(self)), np.nan)
        for number, name in enumerate(names):
            column, mark = self.column(name), self.notation.mark(name)
            if isinstance(column, list):
                numbers[number] = column if {*map(type, column)} <= {float, type(None)} else np.nan
                continue
            plain = column.cast(float, strict=False)
            if (plain.null_count() or mark in ("comma", "unclear")) and column.dtype.to_python() is str:
                plain = self._bare(column, name, mark, plain)
            numbers[number] = plain.to_numpy()
        return np.where(np.abs(numbers) <= LARGEST, numbers, np.nan)

    def _bare(self, texts: polars.Series, name: str, mark: str, plain: polars.Series) -> polars.Series:
        """Takes the column's usual frame and the marks between thousands off, from all the cells at once."""
        factors = self.notation.factors(name)
        if mark == "unclear":
            return plain.clear(len(plain))
        if mark != "comma" and len(factors) == 1 and not texts.str.contains(",", literal=True).any():
            return plain
        for text in filter(None, texts.head(50)):
            if (
                (usual := framed_number(text))
                and usual.sign > 0
                and factors.get(usual.unit) == 1
                and usual.digits in text
            ):
                before, _, after = text.partition(usual.digits)
                texts = texts.str.strip_prefix(before).str.strip_suffix(after)
                break
        group, point = {"point": (",", "."), "comma": (".", ",")}.get(mark, ("'", "."))
        digits = rf"^-?(?:[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+|[0-9]+)(?:[{point}][0-9]+)?$"
        bare = texts.str.extract(digits, 0).str.replace_all(group, "", literal=True)
        return bare.str.replace(",", ".", literal=True).cast(float, strict=False)


def bits_among(numbers: np.ndarray, marks: Sequence[str] = ()) -> dict[str, int]:
    """Among nothing but 0 and 1, the words for yes and no are numbers too, unless they are `marks` of missing ones."""
    words = Labels.TRUTHS.keys() - set(map(str.lower, marks)) if np.isin(np.nan_to_num(numbers), (0, 1)).all() else ()
    return {word: int(Labels.TRUTHS[word]) for word in words if len(word) > 1}


def _packed(series: Sequence[polars.Series]) -> bytes:
    import polars

    frame = polars.DataFrame({str(number): column for number, column in enumerate(series)})
    return frame.write_ipc(None, compression="lz4").getvalue()


def _unpickled(fields: dict[str, Any], packed: bytes) -> Cells:
    series: Iterator[Any] = iter(())
    if packed:
        import polars

        series = iter(polars.read_ipc(packed).get_columns())
    columns = {name: next(series) if column is None else column for name, column in fields["columns"].items()}
    return replace(Cells(**fields), columns=columns)


def batches(
    items: Iterable[T], size_of: Callable[[T], int], most: int = MOST_ROWS, largest: int = _MOST_CHARACTERS
) -> Iterator[list[T]]:
    """Groups rows so that neither many columns nor long texts fill the memory."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) == most or size >= largest:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def cells_of_rows(rows: Iterable[Row], path: Path | None) -> Iterator[Cells]:
    def size(row: Row) -> int:
        """Python's objects take far more memory than their characters."""
        return 600 + sum(20 + 4 * len(cell) if hasattr(cell, "__len__") else 20 for cell in row.cells.values())

    return with_marks(Cells.of_rows(batch, path) for batch in batches(rows, size))


def cells_of_columns(table: Iterable[Mapping[str, Any]], path: Path) -> Iterator[Cells]:
    """For a format that stores columns. Its rows have numbers, and no lines."""

    def numbered() -> Iterator[Cells]:
        first = 1
        for columns in table:
            named, count = Row.of(str(path), columns), len(next(iter(columns.values())))
            yield Cells(path, named.spellings, named.cells, np.arange(first, first + count), counts="row")
            first += count

    return with_marks(numbered())


def with_marks(table: Iterable[Cells], *, semicolons: bool = False) -> Iterator[Cells]:
    """The first rows settle the decimal marks of all."""
    notation = None
    for cells in table:
        if notation is None:
            columns = {name: cells.values(name) for name in cells.columns}
            notation = Notation(marks=decimal_marks(columns, semicolons=semicolons))
        yield replace(cells, notation=notation)


def rows_in(table: Iterable[Cells]) -> Iterator[Row]:
    return chain.from_iterable(cells.rows() for cells in table)
