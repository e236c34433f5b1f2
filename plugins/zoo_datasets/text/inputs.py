"""Which columns of a file, a frame or a request a trained model reads. They go by name."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from zoo_core import UserError, column_name, say, shell_option
from zoo_datasets.tables.columns import PAIR_NAMES, TEXT_NAMES, Column, Columns
from zoo_datasets.tables.numerals import is_number
from zoo_datasets.text.tasks import TASKS

_QUERIES = ("query", "question", "anchor")
_MATCHES = ("positive", "pos", "answer", "document", "passage", "context", "text")
PAIRS = (
    *PAIR_NAMES,
    ("sent0", "sent1"),
    *(task.texts for task in TASKS.values() if len(task.texts) == 2),
    *((query, match) for query in _QUERIES for match in _MATCHES),
)
"""The usual names of two texts, in the order in which a model reads them."""
_ANY_TEXT = {*TEXT_NAMES, *_QUERIES, *_MATCHES, "input", "inputs"}
SINGLES = tuple((name,) for name in TEXT_NAMES)


def present(usual: Sequence[tuple[str, ...]], columns: Columns, taken: Collection[str]) -> Iterator[tuple[str, ...]]:
    return (names for names in usual if all(name in columns and name not in taken for name in names))


def input_columns(
    columns: Columns,
    options: Mapping[str, str],
    taken: Collection[str] = (),
    usual: Sequence[tuple[str, ...]] = (*PAIRS, *SINGLES),
) -> tuple[str, ...]:
    """The columns that hold a model's texts. `options` are those that name them, each with the run's value.

    An imported model has no values, and reads one text or as many as there are options. Other columns than the run's
    stand in only where nothing else could be meant: those with `usual` names, the only one of a file, sentences
    beside nothing but ids and dates, or those of a file with no header.
    """
    stored = tuple(column_name(name) for name in options.values() if name)
    if stored and all(name in columns for name in stored):
        return stored
    has_names = bool(stored) and not stored[0].isdigit()
    counts = [len(stored)] if stored else range(1, len(options) + 1)
    content, is_file = columns.content(taken), isinstance(columns.file, Path)
    prose = [column.name for column in content if column.kind == "prose"]
    found = next((names for names in present(usual, columns, taken) if len(names) in counts), ())
    if all(map(str.isdigit, columns.names)):
        found = tuple(sorted(columns.texts(taken, max(counts)), key=int))
    elif len(columns.names) == 1 and (is_file or (not has_names and columns.names[0] in _ANY_TEXT)):
        found = tuple(name for name in columns.names if name not in taken)
    elif is_file and len(content) == 1 and _holds_sentences(content[0]):
        found = (content[0].name,)
    elif not has_names:
        found = found or tuple(prose if len(prose) == 1 and (is_file or prose[0] in _ANY_TEXT) else ())
    elif set(prose) - set(found) or any(name in columns and name not in taken for name in stored):
        found = ()
    if len(found) not in counts:
        needed = list(options)[: len(stored) or max(len(prose), 1)]
        reads = f"this model reads {' and '.join(map(repr, stored))}" if has_names else "no name tells what to read"
        raise UserError(
            f"{columns.file} has the columns {', '.join(columns.names)}, but {reads}. Rename them to "
            f"{' and '.join(stored if has_names else next(names for names in usual if len(names) == len(needed)))}, "
            f"or say which with {' '.join(f'--set data.{option}=NAME' for option in needed)}."
        )
    if stored and is_file:
        say(
            f"{columns.file}: reading {' and '.join(map(repr, found))} as {' and '.join(map(repr, stored))}.", once=True
        )
    return found


def _holds_sentences(column: Column) -> bool:
    """Names and addresses have several words too, but capitalised ones. Five Chinese characters count as a word."""
    counts = [sum(map(str.islower, text.split())) + sum(char > "\u0e00" for char in text) / 5 for text in column.texts]
    return sum(count >= 3 for count in counts) > len(counts) / 2


def doubt_texts(columns: Columns, name: str) -> None:
    """Notes a question if the column that was found for the texts hardly holds any."""
    column = columns[name]
    is_empty = len(column.values) < columns.count / 2
    if columns.count >= 10 and (is_empty or sum(map(is_number, column.texts)) > 0.9 * columns.count):
        columns.doubt(
            f"most texts in '{name}' are {'empty' if is_empty else 'numbers'}. "
            f"Name the column of the texts, be it this one or another, as in {shell_option('data.text', name)}."
        )
