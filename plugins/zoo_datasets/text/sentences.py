"""Tokenised sentences, and bilm-tf's training examples."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Ge

from zoo_core import UserError
from zoo_datasets.formats import records
from zoo_datasets.tables.cells import batches
from zoo_datasets.tables.dataset import shortened
from zoo_datasets.tables.rows import Row
from zoo_datasets.text.plain_text import UnlabelledText

_CHARACTERS, _TARGETS = ("tokens_characters", "tokens_characters_reverse"), ("next_token_id", "next_token_id_reverse")
_WORDS_IN_A_CHUNK = 2**19


@dataclass(frozen=True, slots=True)
class Sentence:
    """An example for a language model over words."""

    where: str
    """The file and the line, for errors."""
    words: Sequence[str] = ()
    characters: np.ndarray | None = None
    """A record has these in place of the words, as (2 directions, steps, slots)."""
    targets: np.ndarray | None = None
    """The ids of a record's next words, as (2 directions, steps)."""
    row: Row | None = field(default=None, compare=False, repr=False)
    """The row of a table that it comes from."""


class Sentences(UnlabelledText):
    """A sentence on each line with spaces between its tokens, in files or in a table; or bilm-tf's MindRecord."""

    may_be_random: ClassVar[bool] = False
    suffixes: ClassVar[Sequence[str]] = (*UnlabelledText.suffixes, r"\..*-\d+-of-\d+")

    lanes: Annotated[int, Ge(1)] = 128
    """The batch size that records were written with. Each goes on in the one so many places later."""

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Sentence]:
        """An empty line is no sentence to train or score on, but it keeps its place among predictions."""
        if self._are_records(files):
            if not labels:
                raise UserError(
                    f"{files[0]} holds running text cut to one length, not sentences. Predict on a text file."
                )
            yield from (_record_of(features, where) for where, features in records.read_records(files))
            return
        for document in (document for path in files for document in self.documents(path, labels=labels)):
            yield from (Sentence(row.where, line.split(), row=row) for line, row in document)

    @property
    def input_kind(self) -> Literal["text"]:
        return "text"

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Sentence]:
        return (Sentence(where, text.split()) for where, text in self._input_texts(inputs))

    def show(self, example: Sentence) -> str:
        return shortened(" | ".join(example.words[:60]), 160)

    def in_chunks(self, examples: Iterable[Sentence]) -> Iterator[list[Sentence]]:
        """A chunk has fewer sentences if they are long, since each word is an object."""
        return batches(examples, lambda sentence: len(sentence.words), self.chunk_size, _WORDS_IN_A_CHUNK)


def _record_of(features: Mapping[str, Any], where: str) -> Sentence:
    if absent := [name for name in (*_CHARACTERS, *_TARGETS) if name not in features]:
        raise UserError(f"{where} has {', '.join(features)}, but no {absent[0]}. Give records in bilm-tf's layout.")
    try:
        targets = np.stack([np.ravel(features[name]) for name in _TARGETS])
        characters = np.stack([np.reshape(features[name], (targets.shape[1], -1)) for name in _CHARACTERS])
    except ValueError:
        raise UserError(f"{where}: its characters and targets differ in length. Write the records again.") from None
    return Sentence(where, characters=characters, targets=targets)
