"""Gives each prediction for a file its row number, its id and the columns that the user wants kept."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from zoo_core.base.errors import UserError, a_few, suggest
from zoo_core.data.splits import Split
from zoo_core.inference.remarks import MARKS, in_spelling_of

Answers = Iterator[dict[str, Any]]
Keep = str | Sequence[str]


def check_keep(split: Split, keep: Keep) -> None:
    """Refuses an unknown column before any work is done."""
    if keep and (chunk := next(split.chunks(), None)) is not None:
        _kept(split, split.dataset.columns_of(chunk), keep, is_first=True)


def with_their_rows(split: Split, keep: Keep, answer: Callable[[Iterable[Any]], Answers]) -> Answers:
    """`answer` gives one answer for each of the examples that it is handed, in their order."""
    waiting: deque[tuple[Iterable[str], dict[str, Any]]] = deque()

    def examples() -> Iterator[Any]:
        for chunk in split.chunks():
            columns = split.dataset.columns_of(chunk)
            kept = _kept(split, columns, keep, is_first=False)
            if (name := split.dataset.id_column(list(columns))) is not None:
                kept = {"id": columns[name]} | kept
            for place, example in enumerate(chunk):
                waiting.append((columns, {name: column[place] for name, column in kept.items()}))
                yield example

    for number, answered in enumerate(answer(examples()), 1):
        answered = answered if "row" in answered else answered | {"row": number}
        names, cells = waiting.popleft()
        kept = {f"data_{name}" if name in answered or name in MARKS else name: cell for name, cell in cells.items()}
        yield in_spelling_of(names, answered) | kept


def _kept(split: Split, columns: Mapping[str, Sequence[Any]], keep: Keep, *, is_first: bool) -> dict[str, Any]:
    names = [name.strip() for name in keep.split(",") if name.strip()] if isinstance(keep, str) else list(keep)
    if names and not columns:
        raise UserError(f"{split.origin} has no columns that predictions could keep. Leave --keep out.")
    if names == ["all"]:
        return dict(columns)
    found = {name: split.dataset.column_called(name, columns) for name in names}
    if is_first and (absent := [name for name in names if found[name] is None]):
        raise UserError(
            f"{split.origin} has no column '{absent[0]}' to keep.{suggest(absent[0], columns)} "
            f"It has {a_few(columns, 30)}."
        )
    nothing = [None] * len(next(iter(columns.values()), ()))  # JSON may leave a key out of some rows
    return {column or name: columns[column] if column else nothing for name, column in found.items()}
