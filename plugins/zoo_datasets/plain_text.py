"""Unlabelled text, and pretraining examples that were already encoded and masked."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from annotated_types import Ge

from zoo_core import Dataset, MissingLabels, UserError, text_files
from zoo_datasets import records
from zoo_datasets.text.examples import TokenIds, checked_text

_LINES_IN_A_PASSAGE = 32
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])")


class Masking(NamedTuple):
    positions: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    second_is_random: int


@dataclass(frozen=True, slots=True)
class Passage:
    where: str
    """The file and the line, for errors."""
    texts: tuple[str, ...] = ()
    """Sentences that follow each other."""
    tokens: TokenIds | None = None
    """In place of the texts, for a record."""
    masking: Masking | None = None

    @property
    def largest_id(self) -> int:
        masked = self.masking.targets.max(initial=0) if self.masking else 0
        return int(max(self.tokens.ids.max(), masked)) if self.tokens else 0


class PlainText(Dataset):
    """Plain text, with an empty line between documents; or Google's pretraining examples, as TFRecord or MindRecord."""

    suffixes: ClassVar[Sequence[str]] = (r"\.(txt|text|tokens|raw|md)|", *records.SUFFIXES)
    reads_any_names: ClassVar[bool] = True

    max_length: Annotated[int, Ge(8)] = 128
    """Tokens in an example, with its markers. Longer text runs on into further examples."""
    schema: str = ""
    """MindSpore's JSON schema for TFRecords. Unset, one beside them is used."""

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Passage]:
        """To train or score on, a passage is up to 32 lines of a document. To predict on, it is one line."""
        if records.is_record_file(files[0]):
            yield from (_passage_of(features, where) for where, features in records.read_records(files, self.schema))
            return
        for path in files:
            refuse_table(path)
            lines = enumerate(text_files.read_lines(path), 1)
            if labels:
                yield from _passages(lines, path)
            else:
                yield from (Passage(f"{path}, line {number}", (line,)) for number, line in lines)

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Passage]:
        return (Passage(f"input {n}", (checked_text(text, f"input {n}"),)) for n, text in enumerate(inputs, 1))


def refuse_table(path: Path) -> None:
    if re.search(r"\.(jsonl?|[ct]sv|xlsx|parquet)(\.gz)?$", path.name.lower()):
        raise UserError(f"{path} is a table, and this recipe reads plain text. Write its texts into a .txt file.")


def _passages(lines: Iterator[tuple[int, str]], path: Path) -> Iterator[Passage]:
    for is_text, document in groupby(lines, key=lambda item: bool(item[1].strip())):
        while is_text and (part := list(islice(document, _LINES_IN_A_PASSAGE))):
            sentences = (sentence for _, line in part for sentence in _SENTENCE_END.split(line.strip()))
            yield Passage(f"{path}, line {part[0][0]}", tuple(filter(None, sentences)))


def _passage_of(features: dict[str, Any], where: str) -> Passage:
    if "input_ids" not in features:
        raise UserError(f"{where} has {', '.join(features)}, but no input_ids. Give records in BERT's layout.")
    tokens = TokenIds.of_record(features, where)
    names = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights", "next_sentence_labels")
    if not any(name in features for name in names):
        return Passage(where, tokens=tokens)
    if not all(name in features for name in names):
        raise MissingLabels(f"{where} (it needs {', '.join(names)})")
    positions, targets, weights, is_random = (np.ravel(features[name]) for name in names)
    used = weights > 0
    if not len(positions) == len(targets) == len(weights) or is_random.tolist() not in ([0], [1]):
        raise UserError(f"{where}: the masked_lm features differ in length, or the next-sentence label is not 0 or 1.")
    if ((positions[used] < 0) | (positions[used] >= len(tokens.ids))).any():
        raise UserError(
            f"{where}: a masked position lies outside its {len(tokens.ids)} tokens. Write the records again."
        )
    return Passage(
        where, tokens=tokens, masking=Masking(positions[used], targets[used], weights[used], int(is_random[0]))
    )
