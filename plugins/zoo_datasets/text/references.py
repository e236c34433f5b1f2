"""Several right answers to one input: those of a cell that holds a list, and those of other rows."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from zoo_core import say
from zoo_datasets.tables.rows import Row, as_list, as_object

LIST_NAMES = ("references", "refs", "answers", "targets", "outputs", "responses", "summaries", "translations")


def listed_answers(row: Row, column: str) -> list[Any] | None:
    """The answers in a cell that holds a list of them, or SQuAD's object. Otherwise None.

    A text that spells a list may be the very answer, so it counts only in a column whose name says otherwise.
    """
    cell = row.cells.get(column)
    if isinstance(getattr(cell, "value", cell), str) and column not in LIST_NAMES:
        return None
    if (squad := as_object(cell)) and "answer_start" in squad:
        cell = squad.get("text")
    found = as_list(cell)
    return found if found is not None and all(isinstance(each, str | None) for each in found) else None


def with_pooled_references(
    chunks: Callable[[], Iterator[list[Any]]], sides: Callable[[Any], tuple[Hashable, str | None]], least: float = 0
) -> Iterator[list[Any]]:
    """Gives each example the answers of all that have its input, if the share of those that gain one is above `least`.

    `sides` gives an example's input and its answer, or None if it takes no part. Only the answers are held in memory.
    """
    answers: dict[int, dict[str, None]] = {}
    counts: list[tuple[int, int]] = []
    for example in chain.from_iterable(chunks()):
        given, answer = sides(example)
        if answer is not None:
            distinct = dict.fromkeys(example.references or (answer,))
            answers.setdefault(hash(given), {}).update(distinct)
            counts.append((hash(given), len(distinct)))
    gaining = sum(len(answers[key]) > count for key, count in counts)
    if gaining <= least * len(counts):
        yield from chunks()
        return
    say(f"{gaining:,} of {len(counts):,} rows share their input with others, whose answers count too.", once=True)
    pooled = {key: tuple(texts) for key, texts in answers.items() if len(texts) > 1}
    for chunk in chunks():
        found = (pooled.get(hash(given)) if answer is not None else None for given, answer in map(sides, chunk))
        yield [replace(each, references=texts) if texts else each for each, texts in zip(chunk, found, strict=True)]
