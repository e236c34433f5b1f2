"""Dialogues: Knover's tables in their three forms, lists of such files, and DailyDialog."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge

from zoo_core import DataFile, MissingLabels, UserError, text_files
from zoo_datasets import Conversations, Pair, ParallelText, TableData

SEPARATOR = "[SEP]"
_START, _END = 1, 2
_NUMERICAL = re.compile(r"[\d ]+(;[\d ]+){2,}")
_LIKE_NUMERICAL = re.compile(r'"?\d+( \d+)+([ ";,\t]*[;,\t][ "]*\d+( \d+)+){2}')
_HEADER = re.compile(r'(^|[\t,;])"?src"? *($|[\t,;])')

Turn = str | tuple[str, ...] | tuple[int, ...]
"""Raw text, its pieces, or its ids."""


@dataclass(frozen=True, slots=True)
class Exchange:
    where: str
    """The file and the line, for errors."""
    turns: tuple[Turn, ...]
    response: Turn | None = None


class Dialogues(TableData):
    """Knover's TSV (src and tgt; raw, tokenised or numerical), a list of such files, or DailyDialog as it ships."""

    suffixes: ClassVar[Sequence[str]] = (r"\.tsv", r"\.(txt|csv|jsonl?|xlsx|parquet)", "")

    max_context: Annotated[int, Ge(3)] = 128
    """Tokens of the context, with its markers. The oldest turns are dropped first."""
    max_response: Annotated[int, Ge(3)] = 128
    """Tokens of the response, with its markers. A longer one is cut."""

    def find(self, folder: Path) -> dict[str, list[Path]]:
        found = Conversations().daily_dialog_splits(folder) or super().find(folder)
        return {split: [each for file in files for each in self.companions(file)] for split, files in found.items()}

    def files_of_split(self, folder: Path) -> list[Path]:
        return Conversations().daily_dialog_files(folder) or super().files_of_split(folder)

    def companions(self, file: Path) -> list[Path]:
        """A file list stands for its files."""
        if file.suffix.lower() in (".xlsx", ".parquet"):
            return [file]
        first = text_files.first_line(file).strip()
        if "\t" in first or not ("list" in file.name.lower() or _listed(first, file)):
            return [file]
        listed = {line.strip(): _listed(line, file) for line in text_files.read_lines(file) if line.strip()}
        if absent := [name for name, path in listed.items() if path is None]:
            raise UserError(f"{file} lists {absent[0]}, which is not there. Give paths from the list's own folder.")
        return [path for path in listed.values() if path] or [file]

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Exchange]:
        for path in files:
            for exchange in self._reader_of(path)(path):
                if labels and exchange.response is None:
                    raise MissingLabels(f"{exchange.where} (it has no response, tgt)")
                yield exchange

    @property
    def input_kind(self) -> Literal["text"]:
        return "text"

    def made_up_inputs(self, examples: Any) -> Sequence[str]:
        return [f"How are you? {SEPARATOR} {reply}" for reply in super().made_up_inputs(examples)]

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Exchange]:
        for number, text in enumerate(inputs, 1):
            if not isinstance(text, str):
                raise UserError(f"input {number} is not a text. Join the turns of a dialogue with ' {SEPARATOR} '.")
            yield Exchange(f"input {number}", _turns(text))

    def _reader_of(self, path: Path) -> Callable[[Path], Iterator[Exchange]]:
        """Choose the reader by several lines, so that a title does not turn a whole file into one dialogue a line."""
        if path.suffix.lower() in (".xlsx", ".parquet"):
            return self._table
        if Conversations.formats()["dailydialog"].recognises(DataFile(path, self)):
            return self._daily
        lines = [line.strip().lower() for line in text_files.first_lines(path, 10)]
        if any(map(_LIKE_NUMERICAL.match, lines)):
            return _numerical
        is_table = any(map(_HEADER.search, lines)) or any(re.search(r"\t|\bsrc\b", line) for line in lines[:1])
        return self._table if is_table else _typed

    def _daily(self, path: Path) -> Iterator[Exchange]:
        for each in Conversations(format="dailydialog", encoding=self.encoding).read([path], labels=True):
            yield Exchange(each.where, tuple(turn.content for turn in each.turns), each.answer)

    def _table(self, path: Path) -> Iterator[Exchange]:
        rows = self.rows_of([path], ("src", "tgt"))
        top = list(islice(rows, 100))
        has_responses = any("tgt" in row.cells and row.text("tgt") for row in top)
        for row in chain(top, rows):
            turns, response = _turns(row.text("src")), row.text("tgt") if has_responses and "tgt" in row.cells else None
            yield Exchange(row.where, turns, None if response is None else _turn(response))


class DailyDialog(Dialogues):
    """DailyDialog (Li et al., 2017): 13,118 everyday conversations in English, under CC BY-NC-SA 4.0."""

    url: ClassVar[str] = "http://yanran.li/files/ijcnlp_dailydialog.zip"
    checksum: ClassVar[str] = "sha256:c641e88cbf21fd7c1b57289387f9107d33fe8685a2b37fe8066b82776535ea89"


class DialoguePairs(ParallelText):
    """Dialogues in raw text as pairs for transformer-nmt: each turn is the source of the turn that follows it."""

    def find(self, folder: Path) -> dict[str, list[Path]]:
        return Dialogues().find(folder)

    def companions(self, file: Path) -> list[Path]:
        return Dialogues().companions(file)

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        return {}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Pair]:
        for exchange in Dialogues().read(files, labels=labels):
            if not (isinstance(source := exchange.turns[-1], str) and isinstance(exchange.response, str | None)):
                raise UserError(f"{exchange.where} is tokenised, and pairs are raw text. Give the raw file.")
            yield Pair(exchange.where, source, exchange.response)


def _listed(line: str, file: Path) -> Path | None:
    """Knover's lists name their files from the folder above them."""
    name = line.strip()
    places = (file.parent / name, file.parent.parent / name) if 0 < len(name.encode()) < 255 else ()
    return next((place for place in places if place.is_file()), None)


def _turn(text: str) -> Turn:
    text = text.strip()
    return tuple(text.split(" ")) if text.startswith("▁") else text


def _turns(text: str) -> tuple[Turn, ...]:
    return tuple(map(_turn, text.split(SEPARATOR)))


def _typed(path: Path) -> Iterator[Exchange]:
    """Read a file with a dialogue on each line."""
    return (Exchange(f"{path}, line {n}", _turns(line)) for n, line in enumerate(text_files.read_lines(path), 1))


def _numerical(path: Path) -> Iterator[Exchange]:
    for number, line in enumerate(text_files.read_lines(path), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        lists = [list(map(int, part.split())) for part in line.split(";")] if _NUMERICAL.fullmatch(line.strip()) else []
        if len({len(each) for each in lists}) != 1 or lists[0][:1] != [_START] or lists[1] != sorted(lists[1]):
            raise UserError(
                f"{where}: expected ids that begin with {_START}, types and positions, "
                "of one length, with ';' between. Mend it."
            )
        count = lists[1].count(0)  # the types are sorted, and the context's is 0
        context, response = lists[0][:count], lists[0][count:]
        turns = [tuple(ids) for is_marker, ids in groupby(context, lambda id_: id_ in (_START, _END)) if not is_marker]
        words = tuple(id_ for id_ in response if id_ not in (_START, _END))
        yield Exchange(where, tuple(turns) or ((),), words if response else None)
