"""Unlabelled text, and pretraining examples that were already encoded and masked."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from annotated_types import Ge

from zoo_core import DataFile, Format, MissingLabels, UserError, column_name, say
from zoo_datasets.formats import records
from zoo_datasets.formats.tables import Records
from zoo_datasets.tables.columns import TEXT_NAMES, Columns, with_columns
from zoo_datasets.tables.dataset import BINARY_TABLES, TableData, named_columns, shortened
from zoo_datasets.tables.rows import Row
from zoo_datasets.text.examples import TokenIds, text_in
from zoo_datasets.text.inputs import input_columns

_LINES_IN_A_PASSAGE = 32
TABLE_NAME = re.compile(r"\.(jsonl?|[ct]sv|xlsx|parquet)(\.gz)?$")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])")


class Masking(NamedTuple):
    """The masked words of a record that was prepared for pretraining."""

    positions: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    second_is_random: int


@dataclass(frozen=True, slots=True)
class Passage:
    """An example for pretraining."""

    where: str
    """The file and the line, for errors."""
    texts: tuple[str, ...] = ()
    """Sentences that follow each other."""
    tokens: TokenIds | None = None
    """A record has these in place of the texts."""
    masking: Masking | None = None
    row: Row | None = field(default=None, compare=False, repr=False)
    """The row of a table that it comes from."""

    @property
    def largest_id(self) -> int:
        """The largest of a record's token ids, to check them against a vocabulary. It is 0 for text."""
        masked = self.masking.targets.max(initial=0) if self.masking else 0
        return int(max(self.tokens.ids.max(), masked)) if self.tokens else 0


class UnlabelledText(TableData):
    """Text with no labels: the lines of a file, or one column of a table."""

    suffixes: ClassVar[Sequence[str]] = (
        r"\.(txt|text|tokens|raw|md)|",
        *records.SUFFIXES,
        r"\.[ct]sv|\.jsonl?",
        BINARY_TABLES,
    )
    takes: ClassVar[Sequence[str]] = ("lines", "rows")
    delimiters_in_text: ClassVar[str] = ""
    reads_any_names: ClassVar[bool] = True

    text: str = ""
    """The column of the text, in a table. Each of its cells is a document. Unset, it is recognised."""

    @property
    def header_names(self) -> Collection[str]:
        return {*super().header_names, *TEXT_NAMES, *named_columns(self.text)}

    def find(self, folder: Path) -> dict[str, list[Path]]:
        """Where no name tells a split, a table beside the text files is about them, and is no part of the text."""
        found = super().find(folder)
        plain = {}
        for split, paths in found.items():
            if texts := [path for path in paths if not TABLE_NAME.search(path.name.lower())]:
                plain[split] = texts
        return plain if plain and not self.text else found

    def formats_that_fit(self, file: DataFile, formats: Mapping[str, Format] | None = None) -> list[str]:
        """Running text may look like anything, so only its name or data.delimiter makes a file a table."""
        formats = self.formats() if formats is None else formats
        if not (TABLE_NAME.search(file.name) or self.delimiter):
            formats = {
                name: format
                for name, format in formats.items()
                if format.rank >= 0 or format.gives != "rows" or isinstance(format, Records)
            }
        return super().formats_that_fit(file, formats)

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        format, _ = self.name_format(files[0])
        if format.gives != "rows" or isinstance(format, Records):
            if self.text:
                raise UserError(
                    f"data.text names a column, but {files[0]} is not read as a table. "
                    "Leave it out, or add --set data.format=csv."
                )
            return {}
        columns = Columns(self.rows_of(files[:1]), files[0], aside=[self.split_by]).need_rows()
        text = columns.named("text", self.text) or columns.texts(most=1)[0]
        say(f"Text: '{text}'.")
        return {} if column_name(self.text) == text else {"text": text}

    def _are_records(self, files: Sequence[Path]) -> bool:
        """Whether the files hold examples that are encoded already."""
        return isinstance(self.format_of(files[0])[0], Records)

    def documents(self, path: Path, *, labels: bool) -> Iterator[Iterator[tuple[str, Row]]]:
        """The lines of each document, each with its row. To predict on, a document is one line or one cell."""
        format, file = self.format_of(path, labels=labels)
        if format.gives == "lines":
            lines = ((row.cells["text"], row) for row in format.read(file))
            if not labels:
                return (iter([line]) for line in lines)
            return (document for is_text, document in groupby(lines, key=lambda line: bool(line[0].strip())) if is_text)
        columns, rows = with_columns(self.rows_of([path], labels=labels), path)
        column = self._column(columns) if columns.count else ""
        cells = ((text_in(row, column, needed=False), row) for row in rows)
        return (
            iter([(line, row) for line in text.split("\n") if line.strip()] if labels else [(text, row)])
            for text, row in cells
        )

    def _input_texts(self, inputs: Sequence[Any]) -> Iterator[tuple[str, str]]:
        """Where each input stands, and its text. An input is a text, or a dict by column."""
        for number, given in enumerate(inputs, 1):
            where = f"input {number}"
            row = Row.of(where, given if isinstance(given, Mapping) else {"text": given})
            column = self._column(Columns([row], where)) if isinstance(given, Mapping) else "text"
            yield where, text_in(row, column, needed=False)

    def _column(self, columns: Columns) -> str:
        return input_columns(columns, {"text": self.text})[0]


class PlainText(UnlabelledText):
    """Plain text, with an empty line between documents; a table's column; or Google's examples for pretraining."""

    may_be_random: ClassVar[bool] = False

    max_length: Annotated[int, Ge(5)] = 128
    """Tokens in an example, with its markers. Longer text runs on into further examples."""
    schema: str = ""
    """MindSpore's JSON schema for TFRecords. Unset, one beside them is used."""

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Passage]:
        """To train or score on, a passage is up to 32 lines of a document. To predict on, it is one line."""
        if self._are_records(files):
            yield from (_passage_of(features, where) for where, features in records.read_records(files, self.schema))
            return
        for document in (document for path in files for document in self.documents(path, labels=labels)):
            while part := list(islice(document, _LINES_IN_A_PASSAGE)):
                sentences = (sentence for line, _ in part for sentence in _SENTENCE_END.split(line.strip()) if sentence)
                first, row = part[0]
                yield Passage(row.where, tuple(sentences) if labels else (first,), row=row)

    @property
    def input_kind(self) -> Literal["text"]:
        return "text"

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Passage]:
        return (Passage(where, (text,)) for where, text in self._input_texts(inputs))

    def show(self, example: Passage) -> str:
        return f'"{shortened(" ".join(example.texts), 160)}"' if example.texts else ""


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
