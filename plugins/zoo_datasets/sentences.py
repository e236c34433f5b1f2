"""Tokenised sentences, and bilm-tf's training examples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge

from zoo_core import Dataset, UserError, text_files
from zoo_datasets import records
from zoo_datasets.plain_text import PlainText, refuse_table
from zoo_datasets.text.examples import checked_text

_CHARACTERS, _TARGETS = ("tokens_characters", "tokens_characters_reverse"), ("next_token_id", "next_token_id_reverse")


@dataclass(frozen=True, slots=True)
class Sentence:
    where: str
    """The file and the line, for errors."""
    words: Sequence[str] = ()
    characters: np.ndarray | None = None
    """For a record, in place of the words: (2 directions, steps, slots)."""
    targets: np.ndarray | None = None
    """And (2, steps)."""


class Sentences(Dataset):
    """A sentence on each line with spaces between its tokens, in one file or in shards; or bilm-tf's MindRecord."""

    suffixes: ClassVar[Sequence[str]] = (*PlainText.suffixes, r"\..*-\d+-of-\d+")
    reads_any_names: ClassVar[bool] = True

    lanes: Annotated[int, Ge(1)] = 128
    """For records: the batch size that they were written with. Each goes on in the one so many places later."""

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Sentence]:
        """An empty line is no sentence to train or score on, but it keeps its place among predictions."""
        if records.is_record_file(files[0]):
            if not labels:
                raise UserError(f"{files[0]} holds stretches of text, not sentences. Predict on a text file.")
            yield from (_stretch_of(features, where) for where, features in records.read_records(files))
            return
        for path in files:
            refuse_table(path)
            for number, line in enumerate(text_files.read_lines(path), 1):
                if (words := line.split()) or not labels:
                    yield Sentence(f"{path}, line {number}", words)

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Sentence]:
        return (Sentence(f"input {n}", checked_text(text, f"input {n}").split()) for n, text in enumerate(inputs, 1))


def _stretch_of(features: Mapping[str, Any], where: str) -> Sentence:
    if absent := [name for name in (*_CHARACTERS, *_TARGETS) if name not in features]:
        raise UserError(f"{where} has {', '.join(features)}, but no {absent[0]}. Give records in bilm-tf's layout.")
    try:
        targets = np.stack([np.ravel(features[name]) for name in _TARGETS])
        characters = np.stack([np.reshape(features[name], (targets.shape[1], -1)) for name in _CHARACTERS])
    except ValueError:
        raise UserError(f"{where}: its characters and targets differ in length. Write the records again.") from None
    return Sentence(where, characters=characters, targets=targets)
