"""A grid of cells, from a CSV file or a workbook, as a table: where its header is, and which rows are examples."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core import UserError, binary_tables, column_name, say
from zoo_datasets.tables.cells import Cells, batches, with_marks
from zoo_datasets.tables.delimited import NumberedRow
from zoo_datasets.tables.headers import filled, guessed_header, heading_evidence, named_header
from zoo_datasets.tables.stray_rows import Policy, Strays

_SAMPLE = 200


@dataclass(frozen=True)
class Dialect:
    """What is known about a table. Whatever is left unset is recognised from the file."""

    delimiter: str = ""
    header: bool | None = None
    quotes: bool | None = None
    names: Collection[str] = ()
    """Column names that mark a row as the header."""
    schema: str = ""
    """The schema file of TFRecords."""
    stray_rows: Policy = "refuse"
    holds_sentences: bool = False
    """Short sentences look like names of columns, so a first row then needs better evidence to be the header."""
    sheet: binary_tables.Sheet | None = None


def table_of_grid(
    path: Path, read: Callable[[], Iterator[NumberedRow]], dialect: Dialect, *, delimiter: str, keeps_empty: bool
) -> Iterator[Cells]:
    """`read` gives every row, and no cells for an empty line. A workbook has no `delimiter`."""
    strays = Strays(path, dialect.stray_rows)
    empty: deque[NumberedRow] = deque(maxlen=None if keeps_empty else 0)
    rest = _filled(read(), empty)
    top = list(islice(rest, _SAMPLE))
    if not top:
        return
    header, top = _split_off_header(top, dialect, strays, is_tsv=delimiter == "\t")
    first_line, first = header or top[0]
    spelled = [(cell.strip() if header else "") or str(number) for number, cell in enumerate(first, 1)]
    if repeated := [name for name, count in Counter(map(column_name, spelled)).items() if count > 1]:
        raise UserError(f"{path}, line {first_line}: two columns are called '{repeated[0]}'. Rename one.")
    if header:  # a separator at the end of each line makes no column
        grid = [first, *(cells for _, cells in top)]
        del spelled[max(column for cells in grid for column, cell in enumerate(cells, 1) if cell.strip()) :]
    width = len(spelled)

    def of_one_width() -> Iterator[NumberedRow]:
        examples = strays.between(chain(top, rest), first if header else (), top)
        for line, cells in strays.above_totals(examples, top, lambda: _filled(read(), deque(maxlen=0))):
            if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
                fault, remedy = f"{len(cells)} fields, but line {first_line} has {width}", "Mend the row"
                if delimiter:
                    remedy += f" (put a field that holds {delimiter!r} in double quotes)"
                    remedy += ", or name the separator with --set data.delimiter=X"
                raise UserError(f"{path}, line {line}: {fault}. {remedy}.")
            yield line, cells if len(cells) == width else cells[:width]

    rows = _with_empty(of_one_width(), empty, first_line if header else 0, width) if keeps_empty else of_one_width()
    spellings = {column_name(name): name for name in spelled}

    def cells_of(batch: list[tuple[Any, ...]]) -> Cells:
        lines, *texts = zip(*batch, strict=True)
        columns = map(_series if delimiter else list, texts)
        return Cells(path, spellings, dict(zip(spellings, columns, strict=True)), np.array(lines))

    # The garbage collector ignores a tuple of texts, and would go through waiting lists again and again.
    flat: Iterator[tuple[Any, ...]] = ((line, *cells) for line, cells in rows)
    table = map(cells_of, batches(flat, lambda row: width + len("".join(row[1:]))))
    yield from with_marks(table, semicolons=delimiter == ";")


def _series(texts: Iterable[str]) -> Any:
    import polars

    return polars.Series(values=texts, dtype=polars.String)


def _filled(rows: Iterable[NumberedRow], empty: deque[NumberedRow]) -> Iterator[NumberedRow]:
    for row in rows:
        if any(map(str.strip, row[1])):
            yield row
        else:
            empty.append(row)


def _with_empty(
    rows: Iterable[NumberedRow], empty: deque[NumberedRow], after: int, width: int
) -> Iterator[NumberedRow]:
    """Puts the empty rows back in their places. A bare line is a row only between the rows of a single column."""
    for line, cells in rows:
        while empty and empty[0][0] < line:
            empty_line, empty_cells = empty.popleft()
            if empty_line > after and (empty_cells or width == 1):
                yield empty_line, [""] * width
        yield line, cells
    yield from ((line, [""] * width) for line, cells in empty if cells and line > after)


def _split_off_header(
    top: list[NumberedRow], dialect: Dialect, strays: Strays, *, is_tsv: bool
) -> tuple[NumberedRow | None, list[NumberedRow]]:
    """The header, if there is one, and the rows of `top` from the first example on."""
    grid = [cells for _, cells in top]
    place = None if dialect.header is False else named_header(grid, dialect.names)
    if place and any(filled(cells) >= filled(grid[place]) for cells in grid[:place]):
        kind = f"a heading above the header on line {top[place][0]}"
        place = place if all(strays.drops(row, kind) for row in top[:place]) else None
    if place is None and dialect.header is not False and not dialect.holds_sentences:
        place = guessed_header(grid)
    if place is None and dialect.header:
        place = 0
    if place is None and dialect.header is None and (dialect.holds_sentences or max(map(len, grid)) == 1):
        place = 0 if _is_header_of_texts(top, strays.path, is_tsv=is_tsv) else None
    if place is None:
        return None, strays.below_titles(top)
    if place:
        say(f"{strays.path.name}: line {top[place][0]} is the header, and what stands above it is left out.", once=True)
    return top[place], strays.below_units(top[place + 1 :], dialect.names)


def _is_header_of_texts(top: list[NumberedRow], path: Path, *, is_tsv: bool) -> bool:
    """Above columns of free text, a header of unknown names differs little from a short example."""
    (line, first), shown = top[0], ", ".join(top[0][1])
    evidence = heading_evidence(first, [cells for _, cells in top[1:]])
    if evidence == "named":
        say(f"{path.name}: '{shown}' is read as the header. --set data.header=false makes it a row.", once=True)
    elif evidence == "partly named" or (evidence == "short" and not is_tsv):  # corpora in TSV rarely have a header
        raise UserError(
            f"{path}, line {line}: '{shown}' may be a header or an example. "
            "Say which with --set data.header=true or --set data.header=false."
        )
    return evidence == "named"
