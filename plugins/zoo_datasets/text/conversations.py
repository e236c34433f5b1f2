"""The data of generative models: pairs of texts, conversations, and plain text."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge

from zoo_core import DataFile, Format, UserError, column_name, say
from zoo_datasets.tables.columns import Columns, with_columns
from zoo_datasets.tables.dataset import BINARY_TABLES, named_columns, shortened
from zoo_datasets.tables.headers import CellRows
from zoo_datasets.tables.rows import Row
from zoo_datasets.text.conversation_columns import KNOWN_NAMES, Layout, layout_of, training_layout
from zoo_datasets.text.conversation_rows import Incomplete, RowReader
from zoo_datasets.text.examples import checked_text, text_in
from zoo_datasets.text.pair_tables import PairTables, unnested
from zoo_datasets.text.parallel_text import BY_CHANCE, ParallelText, aligned_files
from zoo_datasets.text.passages import passages
from zoo_datasets.text.plain_text import TABLE_NAME
from zoo_datasets.text.references import with_pooled_references
from zoo_datasets.text.turns import Conversation, Turn

_DAILY_DIALOG = re.compile(r"dialogues_(train|validation|test)\.txt")
_PLAIN_SIDES = re.compile(r"[a-z]{2}([_-][a-z]{2,4})?|src|tgt|trg|source|target")
_DOCUMENT = re.compile(r"\.(txt|text|md)(\.gz)?$")
_IDENTIFIER = re.compile(r"[^\W\d][\w-]*")
_LINES = "text"  # what the formats of lines call their one column


class Conversations(PairTables):
    """Inputs with answers: two columns, messages, Alpaca, ShareGPT, parallel files or DailyDialog; plain text."""

    may_be_random: ClassVar[bool] = False
    suffixes: ClassVar[Sequence[str]] = (r"\.jsonl?", r"\.[ct]sv", BINARY_TABLES, r"\.(txt|text|tokens|raw|md)")
    takes: ClassVar[Sequence[str]] = ("rows", "lines", "conversations")

    source: str = ""
    """The column of the input or of the messages, or the suffix of parallel files. Commas join several columns."""
    target: str = ""
    """The column of the answer, or the suffix of parallel files."""
    text: str = ""
    """The column of plain text, for further pretraining. A file of plain text has the one column `text`."""
    incomplete: Incomplete = "refuse"
    """What to do with an empty text, or a last turn with no answer. `skip` leaves it out. `keep` keeps empty texts."""
    max_length: Annotated[int, Ge(4)] = 1024
    """The most tokens that the model reads at once."""

    @property
    def header_names(self) -> Collection[str]:
        return {*KNOWN_NAMES, *named_columns(self.source, *self.source.split(","), self.target, self.text)}

    def _names_of_header(self, top: CellRows, path: Path) -> set[str]:
        """A row of single words, such as `mr,ref`, is the header too, if the rows below it are not like that."""
        rows = [cells for cells in top if len(cells) > 1]
        if (known := super()._names_of_header(top, path)) or self.header is not None or not rows:
            return known
        first, *below = (all(map(_IDENTIFIER.fullmatch, cells)) for cells in rows)
        is_tsv = ".csv" not in path.name.lower() and path.suffix.lower() != ".xlsx"  # those rarely have a header
        if not first or (is_tsv and (any(below) or not below or any(map(str.istitle, rows[0])))):
            return known
        if sum(below) > len(below) / 2:
            raise UserError(
                f"{path}: '{', '.join(rows[0])}' may be a header or an example. "
                "Say which with --set data.header=true or --set data.header=false."
            )
        return set(map(column_name, rows[0]))

    def find(self, folder: Path) -> dict[str, list[Path]]:
        if daily := self.daily_dialog_splits(folder):
            return daily
        entries = self.contents(folder)
        beside = [entry for entry in entries if entry.is_file()]
        splits = [entry for entry in entries if entry.is_dir() and self.role_of(entry.name)]
        inside = [file for entry in splits for file in self.files_of_split(entry)]
        has_table = any(TABLE_NAME.search(file.name) and self.role_of(file.name) == "train" for file in beside)
        if (self._aligned(beside) or self._aligned(inside)) and not has_table:
            return self._parallel([]).find(folder)
        are_documents = bool(beside) and all(_DOCUMENT.search(file.name.lower()) for file in beside)
        return super().find(folder) or ({"train": beside} if are_documents else {})

    def daily_dialog_splits(self, folder: Path) -> dict[str, list[Path]]:
        """The files of DailyDialog in a folder, which holds them as they ship: in a zip file for each split."""
        roles = [(self.role_of(entry.name), entry) for entry in self.contents(folder)]
        return {role: files for role, entry in roles if role and (files := self.daily_dialog_files(entry))}

    def daily_dialog_files(self, entry: Path) -> list[Path]:
        """The dialogues among DailyDialog's files in a folder or a zip file. The others hold acts and emotions."""
        inside = self.unpacked(entry) if entry.suffix == ".zip" else entry
        files = sorted(inside.rglob("dialogues_*.txt")) if inside.is_dir() else [inside]
        return [file for file in files if _DAILY_DIALOG.fullmatch(file.name)]

    def files_of_split(self, folder: Path) -> list[Path]:
        return self.daily_dialog_files(folder) or super().files_of_split(folder)

    def companions(self, file: Path) -> list[Path]:
        group = self._parallel([]).companions(file)
        return group if self._aligned(group) else [file]

    def formats_that_fit(self, file: DataFile, formats: Mapping[str, Format] | None = None) -> list[str]:
        """Running text may have commas and tabs, so a file with no table's suffix needs a header, or a pair a line."""
        fitting = super().formats_that_fit(file, formats)
        if fitting not in (["csv"], ["lines"]) or TABLE_NAME.search(file.name) or self.delimiter:
            return fitting
        lines = [line.strip() for line in file.head[:50] if line.strip()]
        names = [column_name(cell.strip('"')) for line in lines[:1] for cell in re.split("[\t,;|]", line)]
        has_header = sum(name in self.header_names for name in names) > 1 and max(map(len, names)) < 30
        has_pairs = sum("\t" in line for line in lines) > len(lines) / 2
        return ["csv"] if (has_header or has_pairs) and "csv" in (formats or ["csv"]) else ["lines"]

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        if self.text and (self.source or self.target):
            raise UserError("data.text names plain text, which has no data.source or data.target. Leave one out.")
        if self._aligned(files):
            return self._parallel([]).recognise(files)
        format, _ = self.name_format(files[0])
        if format.gives == "rows":
            columns = Columns(self._text_rows(files[0]), files[0], aside=[self.split_by]).need_rows()
            layout = training_layout(columns, self.source, self.target, self.text)
            return {option: name for option, name in layout.options().items() if name != getattr(self, option)}
        if self.source or self.target:
            raise UserError(
                f"data.source and data.target name columns or parallel files, but {files[0]} is no table and stands "
                "alone. Leave them out, put its other side beside it, or add --set data.format=csv."
            )
        if format.gives == "conversations":
            return {}
        say("This is plain text, with no inputs and answers, so all of it is learned and scored.")
        return {"text": _LINES}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Conversation]:
        if self._aligned(files):
            yield from self._read_aligned(files, labels)
            return
        for path in files:
            format, file = self.format_of(path, labels=labels)
            if format.gives == "conversations":
                yield from (each if labels else replace(each, answer=None) for each in format.read(file))
            elif format.gives == "rows":
                yield from self._read_table(path, labels)
            elif labels:
                if not self.text:
                    say(f"{path.name} is read as plain text, all of which is scored.", once=True)
                yield from _plain((row.where, f"{row.cells[_LINES]}\n") for row in format.read(file))
            else:
                yield from (_asking(row.where, row.cells[_LINES], row) for row in format.read(file))

    def for_scoring(self, files: Sequence[Path], chunks: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        least = BY_CHANCE if self._aligned(files) else 0
        return with_pooled_references(chunks, lambda each: (each.turns, each.answer if each.turns else None), least)

    @property
    def input_kind(self) -> Literal["text"]:
        return "text"

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Conversation]:
        """Each is a text, a dict with `messages`, a list of messages, or a dict by column."""
        for number, given in enumerate(inputs, 1):
            where = f"input {number}"
            if not isinstance(given, Mapping | list | tuple):
                yield _asking(where, "" if given is None else checked_text(given, where))
                continue
            row = unnested(Row.of(where, given if isinstance(given, Mapping) else {"messages": given}))
            columns = Columns([row], where)
            source = "messages" if "messages" in columns and column_name(self.source) not in columns else self.source
            layout = layout_of(columns, source, self.target, self.text * (source == self.source), labels=False)
            yield RowReader(columns, layout).to_answer(row)

    def show(self, example: Conversation) -> str:
        said = shortened(" ".join(f"{example.answer}".split()), 80 if example.turns else 160)
        if not example.turns:
            return f'"{said}"'
        earlier = f"({len(example.turns) - 1} earlier) " if len(example.turns) > 1 else ""
        return f'{earlier}"{shortened(" ".join(example.turns[-1].content.split()), 80)}" -> "{said}"'

    def identities(self, examples: Sequence[Conversation]) -> Iterable[str]:
        return ["\0".join(turn.content for turn in each.turns) or each.answer or "" for each in examples]

    def groups_of(self, examples: Sequence[Conversation]) -> Sequence[Iterable[str]]:
        """One row may be the start of another, so rows go by their first turn, or if few differ, by three turns."""
        spoken = [([turn.content for turn in each.turns if turn.role != "system"], each.answer) for each in examples]
        return [["\0".join(texts[:count]) or answer or "" for texts, answer in spoken] for count in (1, 3)]

    def _read_table(self, path: Path, labels: bool) -> Iterator[Conversation]:
        columns, rows = with_columns(self._text_rows(path, labels), path, aside=[self.split_by])
        if not columns.count:
            return
        layout = layout_of(columns, self.source, self.target, self.text, labels=labels)
        if layout.text:
            for row in rows:
                lines = text_in(row, layout.text, needed=False).splitlines(keepends=True)
                yield from (replace(each, row=row) for each in _plain((row.where, line) for line in lines))
        elif labels:
            yield from RowReader(columns, layout, self.incomplete).answered(rows, path)
        else:
            yield from map(RowReader(columns, layout).to_answer, rows)

    def _read_aligned(self, files: Sequence[Path], labels: bool) -> Iterator[Conversation]:
        parallel = self._parallel(files)
        pairs = parallel.read(files, labels=labels)
        if not labels:
            return (_asking(pair.where, str(pair.source), pair.row) for pair in pairs)
        sides = parallel.source, parallel.target
        filled = (pair for pair in pairs if f"{pair.source}{pair.target}".strip())
        rows = (Row(pair.where, dict(zip(sides, (pair.source, pair.target), strict=True))) for pair in filled)
        reader = RowReader(Columns([], files[0]), Layout(sides[:1], parallel.target), self.incomplete)
        return reader.answered(rows, files[0])

    def _aligned(self, files: Sequence[Path]) -> bool:
        """Whether they are parallel files. notes-jan.txt and notes-feb.txt are not, unless the options say so."""
        sides = {side: file for group in aligned_files(files).values() for side, file in group.items()}
        named = column_name(self.source), column_name(self.target)
        evident = [side for side, file in sides.items() if _PLAIN_SIDES.fullmatch(side) or ".txt" not in file.name]
        return len({*evident, *(sides.keys() & named)}) > 1

    def _parallel(self, files: Sequence[Path]) -> ParallelText:
        """The reader of parallel files. Given some, its direction is settled for them."""
        parallel = ParallelText(source=self.source, target=self.target, encoding=self.encoding, format=self.format)
        return parallel.directed(files) if files else parallel


def _asking(where: str, text: str, row: Row | None = None) -> Conversation:
    return Conversation(where, (Turn("user", text),), row=row)


def _plain(lines: Iterable[tuple[str, str]]) -> Iterator[Conversation]:
    return (Conversation(where, (), text) for where, text in passages(lines) if text.strip())
