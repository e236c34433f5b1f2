"""What the readers of text yield."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from zoo_core import UserError
from zoo_datasets.tables.dataset import shortened
from zoo_datasets.tables.rows import Row, scalar

PAIR_SEPARATOR = " [SEP] "


class Span(NamedTuple):
    """An entity, by character offsets. The end is exclusive."""

    start: int
    end: int
    label: str


class TokenIds(NamedTuple):
    """A text that came already encoded, with its markers and without padding."""

    ids: np.ndarray
    segments: np.ndarray

    @classmethod
    def of_record(cls, features: dict[str, Any], where: str) -> "TokenIds":
        """Takes them from a record's features, under Google's names or Hugging Face's."""
        ids = np.ravel(features.get("input_ids", ()))
        real = np.ravel(features.get("input_mask", features.get("attention_mask", ids != 0))) != 0
        segments = np.ravel(features.get("segment_ids", features.get("token_type_ids", np.zeros_like(ids))))
        whole_numbers = ids.dtype.kind in "iu" and segments.dtype.kind in "iu"
        if not (whole_numbers and len(ids) == len(real) == len(segments) and real.any() and real[: real.sum()].all()):
            raise UserError(
                f"{where}: input_ids, input_mask and segment_ids must be whole numbers of one length, with the tokens "
                "before the padding. Write the records again."
            )
        return cls(ids[real], segments[real])


@dataclass(frozen=True, slots=True)
class TextExample:
    """What LabelledText reads: a text or a pair, perhaps with its label."""

    where: str
    """The file and the line, for errors."""
    text: str = ""
    second: str | None = None
    """The other text of a pair, or the context of a question."""
    label: Any = None
    """A class as the data spells it, a float, a choice's number, or a tuple of labels, spans or answers.

    None if labels were not asked for.
    """
    tokens: TokenIds | None = None
    """A record has these in place of the texts."""
    words: tuple[tuple[int, int], ...] | None = None
    """Where each word begins and ends, if the file has its own words. They are the units of tagging and scoring."""
    row: Row | None = field(default=None, compare=False, repr=False)
    """The row of a table that it comes from."""
    choices: tuple[str, ...] = ()
    """The choices of a multiple-choice question, or from `SentencePairs` the texts that do not match."""
    is_document: bool = False
    """From `SentencePairs`: whether a lone text is a document to be found, and not a query."""

    @property
    def texts(self) -> tuple[str, ...]:
        """The one text, or both of a pair."""
        return (self.text,) if self.second is None else (self.text, self.second)

    @property
    def largest_id(self) -> int:
        """The largest of a record's token ids, to check them against a vocabulary. It is 0 for text."""
        return int(self.tokens.ids.max()) if self.tokens else 0


def shared_texts(pairs: Sequence[TextExample]) -> list[list[str]]:
    """What pairs may have in common: a query, which may be either text, or both texts the other way round."""
    first, second = [pair.text for pair in pairs], [pair.second or pair.text for pair in pairs]
    return [first, second, ["\0".join(sorted(pair.texts)) for pair in pairs]]


def checked_text(value: Any, where: str) -> str:
    if isinstance(value, list) and all(isinstance(word, str) for word in value):  # CSL's keywords
        value = " ".join(value)
    if not isinstance(value, str | int | float):
        raise UserError(f"{where}: expected a text, but found {str(value)[:40]}. Mend that row.")
    if re.search("[\ud800-\udfff]", text := str(value)):
        raise UserError(f"{where}: the text holds half of a character (a lone surrogate). Mend that row.")
    return text


def text_in(row: Row, column: str, *, needed: bool) -> str:
    """The text in a cell. A null is an empty text, unless one is `needed`. The column itself must be there."""
    cell = scalar(row.cells.get(column))
    if cell is None and (needed or column not in row.cells):
        raise UserError(f"{row.where}: '{column}' is missing. Mend or remove that row.")
    return "" if cell is None else checked_text(cell, row.where)


def given_texts(given: Any, where: str, count: int | None) -> list[str]:
    """The texts of an input that is a list of `count` texts, or with None of any number."""
    are_texts = isinstance(given, list | tuple | np.ndarray) and all(isinstance(part, str) for part in given)
    if not (are_texts and count in (None, len(given))):
        raise UserError(f"{where.capitalize()} is {shortened(repr(given))}. Give a text, or a pair of texts.")
    return [checked_text(part, where) for part in given]
