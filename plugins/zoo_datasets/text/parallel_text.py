"""Sentences with their translations."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product, zip_longest
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Ge

from zoo_core import MissingLabels, UserError, binary_tables, column_name, say, shell_option, text_files
from zoo_datasets.formats import records
from zoo_datasets.formats.tables import Csv, Records, Workbook
from zoo_datasets.tables.columns import Columns, with_columns
from zoo_datasets.tables.dataset import BINARY_TABLES, TableData, named_columns, shortened
from zoo_datasets.tables.grids import Dialect
from zoo_datasets.tables.headers import TOP
from zoo_datasets.tables.numerals import is_number
from zoo_datasets.tables.rows import Row
from zoo_datasets.text.examples import checked_text, text_in
from zoo_datasets.text.inputs import SINGLES, input_columns

_LANGUAGE = re.compile(r"[a-z]{2,3}([_-][a-z]{2,4})?|source|target")
_NOT_LANGUAGES = ("txt", "tsv", "csv", "md", "db", "py", "sh", "log", "zip", "tar", "tgz", "bpe", "tok", "xml", "sgm")
_SOURCES = ("source", "src", "en", "eng", "english")
_TARGETS = ("target", "tgt", "trg")
_HEADER_NAMES = (*_SOURCES, *_TARGETS)
_USUAL = (*product(_SOURCES[:2], _TARGETS), ("source",), ("src",), *SINGLES)


@dataclass(frozen=True, slots=True)
class Pair:
    """What ParallelText reads: a sentence, perhaps with its translation."""

    where: str
    """The file and the line, for errors."""
    source: str | np.ndarray
    """A text, or from a record its ids without markers."""
    target: str | np.ndarray | None = None
    row: Row | None = field(default=None, compare=False, repr=False)
    """The row of a table that it comes from."""


class ParallelText(TableData):
    """Line-aligned files such as train.en with train.de; WMT's SGML; a table of pairs; ModelZoo's MindRecord."""

    may_be_random: ClassVar[bool] = False
    suffixes: ClassVar[Sequence[str]] = (r"\.(tsv|txt)", r"\.csv", r"\.jsonl?", BINARY_TABLES, *records.SUFFIXES)
    takes: ClassVar[Sequence[str]] = ("rows", "lines")
    delimiters_in_text: ClassVar[str] = "\t"

    source: str = ""
    """The language to translate from: the files' suffix, or a table's column. Unset, English if it is there."""
    target: str = ""
    """The language to translate into."""
    max_length: Annotated[int, Ge(2)] = 128
    """Tokens on each side, with its marker. Longer sentences are cut, and counted."""

    @property
    def header_names(self) -> Collection[str]:
        return {*_HEADER_NAMES, *named_columns(self.source, self.target)}

    def dialect(self, names: Collection[str]) -> Dialect:
        return replace(super().dialect(names), holds_sentences=True)

    def find(self, folder: Path) -> dict[str, list[Path]]:
        inside = [path for entry in self.contents(folder) for path in self._files_of(entry)]
        splits: dict[str, list[Path]] = {}
        for stem, files in _aligned(inside).items():
            name = Path(stem).relative_to(folder).as_posix()
            role = self.role_of(name) or next(iter(re.findall("dev|test", name.lower())), "train")
            split = f"{role}_{name}" if role != "train" and role in splits else role
            splits.setdefault(split, []).extend(files.values())
        return splits or super().find(folder)

    def companions(self, file: Path) -> list[Path]:
        beside = [path for path in self.contents(file.parent) if path.is_file()]
        group = _aligned([file, *beside]).get(_name_parts(file)[0], {})
        return list(group.values()) if file in group.values() else [file]

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        aligned = _aligned(files)
        format, _ = self.name_format(files[0], gives="lines" if aligned else "")
        if isinstance(format, Records):
            return {}
        source, target = column_name(self.source), column_name(self.target)
        if aligned:
            languages = sorted({language for group in aligned.values() for language in group})
            if unknown := [name for name in (source, target) if name and name not in languages]:
                raise UserError(f"The data has {', '.join(languages)}, but no '{unknown[0]}'. Choose among those.")
            marked = [_name_parts(file)[1] for file in files if re.search(r"[._-]src\.[^.]+\.sgm", file.name)]
            source = source or (marked[0] if len(set(marked)) == 1 and marked[0] != target else "")
        elif format.gives == "lines":
            raise _untranslated(files[0])
        else:
            columns = Columns(self._rows(files[0]), files[0], aside=[self.split_by]).need_rows()
            source, target = columns.named("source", source), columns.named("target", target)
            candidates = {*_sentence_columns(columns), source, target}
            languages = [name for name in columns.names if name in candidates]
            if len(languages) > 2 and not (source or target or set(languages) & set(_SOURCES)):
                raise columns.ask("source", f"the sentences to translate could be {' or '.join(languages)}")
        if len(languages) < 2:
            raise _untranslated(files[0])
        others = [name for name in languages if name != target]
        source = source or next((name for name in others if name in _SOURCES), others[0])
        others = [name for name in languages if name != source]
        others = [name for name in others if name in _TARGETS and not target] or others
        if source == target or (not target and len(others) > 1):
            raise UserError(f"Translate {source} into {' or '.join(others)}? Say which with --set data.target=NAME.")
        target = target or others[0]
        if not (self.source and self.target):
            replace(self, source=source, target=target)._check_sides(files)
        noun = "column " if source.isdigit() else ""
        say(f"Translating {noun}{source} into {noun}{target}. data.source and data.target set the direction.")
        return {"source": source, "target": target}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Pair]:
        if aligned := _aligned(files):
            for group in aligned.values():
                yield from self._read_aligned(group, labels)
            return
        for path in files:
            format, _ = self.format_of(path, labels=labels)
            if isinstance(format, Records):
                yield from (_pair_of(features, where, labels) for where, features in records.read_records(files))
                return
            if format.gives == "lines" and labels:
                raise _untranslated(path)
            yield from self._sentences(path) if format.gives == "lines" else self._read_table(path, labels)

    @property
    def input_kind(self) -> Literal["text"]:
        return "text"

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Pair]:
        """Each is a text, or a dict by column."""
        for number, given in enumerate(inputs, 1):
            where = f"input {number}"
            if isinstance(given, Mapping):
                row = _unnested(Row.of(where, given))
                given = row.cells[self._columns(Columns([row], where), labels=False)[0]]
            yield Pair(where, "" if given is None else checked_text(given, where))

    def show(self, example: Pair) -> str:
        is_text = isinstance(example.source, str)
        return f'"{shortened(example.source, 80)}" -> "{shortened(example.target, 80)}"' if is_text else ""

    def _check_sides(self, files: Sequence[Path]) -> None:
        """Asks about a direction that nobody has named, if its first pairs are no translations."""
        pairs = [(str(pair.source), str(pair.target)) for pair in islice(self.read(files, labels=True), 200)]
        counts = {
            "sources are numbers": sum(is_number(source) for source, _ in pairs),
            "targets are numbers": sum(is_number(target) for _, target in pairs),
            "targets equal their sources": sum(source == target for source, target in pairs),
        }
        if found := [cause for cause, count in counts.items() if count > max(0.9 * len(pairs), 9)]:
            raise UserError(
                f"{files[0]}: nearly all {found[0]}. Check the data. If it is meant so, add "
                f"{shell_option('data.source', self.source)} {shell_option('data.target', self.target)}. "
                "These options also name other columns."
            )

    def identities(self, examples: Sequence[Pair]) -> Iterable[str] | None:
        return [str(pair.source) for pair in examples] if isinstance(examples[0].source, str) else None

    def _sentences(self, path: Path) -> Iterator[Pair]:
        format, file = self.format_of(path, labels=False, gives="lines")
        return (Pair(row.where, row.cells["text"], row=row) for row in format.read(file))

    def _files_of(self, entry: Path) -> list[Path]:
        if entry.is_file():
            return [entry]
        return self.files_of_split(entry) if self.role_of(entry.name) else []

    def _read_aligned(self, files: Mapping[str, Path], labels: bool) -> Iterator[Pair]:
        needed = (self.source, self.target) if labels else (self.source,)
        if absent := [name for name in needed if name not in files]:
            raise UserError(
                f"{' and '.join(map(str, files.values()))} have no '{absent[0]}' beside them. "
                "Add it, or name the suffixes with --set data.source=NAME --set data.target=NAME."
            )
        source = files[self.source]
        if not labels:
            say(f"Translating {source}.", once=True)
            yield from self._sentences(source)
            return
        target = files[self.target]
        empty: list[Pair] = []  # those at the end are no examples, and one file may have more of them
        translations = (line.source for line in self._sentences(target))
        for pair, translation in zip_longest(self._sentences(source), translations):
            if not f"{pair.source if pair else ''}{translation or ''}".strip():
                if pair:
                    empty.append(replace(pair, target=translation))
                continue
            if pair is None or translation is None:
                one, other = (sum(1 for _ in self._sentences(path)) for path in (source, target))
                raise UserError(
                    f"{source} has {one:,} lines, but {target} has {other:,}. "
                    "Each line must be the translation of the same line of the other file: align them again."
                )
            yield from (*empty, replace(pair, target=translation))
            empty.clear()

    def _read_table(self, path: Path, labels: bool) -> Iterator[Pair]:
        columns, rows = with_columns(self._rows(path, labels), path, aside=[self.split_by])
        if not columns.count:
            return
        source, target = self._columns(columns, labels=labels)
        if labels and not columns[target].values:
            raise MissingLabels(f"{path} (its column '{target or self.target}' is absent or empty)")
        for row in rows:
            text = text_in(row, source, needed=labels)
            yield Pair(row.where, text, text_in(row, target, needed=True) if labels else None, row)

    def _columns(self, columns: Columns, *, labels: bool) -> tuple[str, str]:
        """The run's columns, if this table has them. Numbers hold only if it has both, since it may lack either."""
        source, target = column_name(self.source), column_name(self.target)
        if source in columns and (target in columns or not source.isdigit() or len(columns.names) == 1):
            return source, target
        if not (all(map(str.isdigit, columns.names)) or (labels and len(columns.names) == 1)):
            wanted = {"source": source, "target": target} if labels else {"source": source}
            source, *rest = input_columns(columns, wanted, () if labels else (target, *_TARGETS), _USUAL)
            return source, "".join(rest)
        found = _sentence_columns(columns) or [name for name in columns.names if name != "id"]
        if not 1 <= len(found) <= 2:
            raise columns.ask("source", f"the sentences to translate could be {' or '.join(found or columns.names)}")
        if len(columns.names) > 1:
            other = f" and '{found[-1]}' as the target" if labels and found[1:] else ""
            say(f"{columns.file}: reading '{found[0]}' as the source{other}.", once=True)
        return found[0], "".join(found[1:])

    def _rows(self, path: Path, labels: bool = True) -> Iterator[Row]:
        """Short sentences look like names of columns, so a known name makes a header only among short ones."""
        format, _ = self.format_of(path, labels=labels)
        top: list[list[str]] = []
        if isinstance(format, Workbook):
            rows = binary_tables.sheet_rows(path, self.dialect(()).sheet, self.header_names)
            top = [cells for _, cells in islice(rows, TOP)]
        elif isinstance(format, Csv):
            top = [re.split("[\t,;]", line) for line in text_files.first_lines(path, TOP, self.encoding)]
        names = {name for cells in top for name in _header_names(cells, set(self.header_names))}
        return map(_unnested, self.rows_of([path], names, labels=labels))


def _unnested(row: Row) -> Row:
    """Hugging Face's data sets have the languages in one cell."""
    if not isinstance(nested := row.cells.get("translation"), dict):
        return row
    return Row.of(row.where, {name: cell for name, cell in row.cells.items() if name != "translation"} | nested)


def _sentence_columns(columns: Columns) -> list[str]:
    """The columns, less scores, ids, one of a few values such as the domain, and credits such as Tatoeba's."""
    words = [column for column in columns.content() if column.kind in ("prose", "word")]
    varied = [column for column in words if len(column.distinct) > len(column.values) / 10 or column.kind == "prose"]
    no_credits = [column for column in varied if not _is_credit(column.texts)]
    prose = [column for column in no_credits if column.kind == "prose"]
    return [column.name for column in next((tier for tier in (prose, no_credits, varied) if len(tier) >= 2), words)]


def _is_credit(texts: Sequence[str]) -> bool:
    return all(re.match(r"CC[- ]?(BY|0)|https?://|\(c\)|©", text) for text in texts)


def _untranslated(path: Path) -> UserError:
    return MissingLabels(f"{path} (it needs its translation beside it, or on each line after a tab or data.delimiter)")


def _header_names(row: Sequence[str], named: set[str]) -> list[str]:
    """The cells of a row that has a known name among short ones, or nothing but language codes."""
    cells = [cell.strip('" ') for cell in row if cell.strip('" ')]
    names = list(map(column_name, cells))
    is_named = bool(named & set(names)) and all(len(name.split()) < 3 for name in names)
    are_codes = len(set(cells)) > 1 and all(re.fullmatch("[a-z]{2}", cell) for cell in cells)
    return names if is_named or are_codes else []


def _name_parts(file: Path) -> tuple[str, str]:
    """Splits `train.en.gz`, `train_en.txt` or `train-src.en.sgm` into the path up to `train`, and `en`."""
    name = file.name.removesuffix(".gz")
    if wmt := re.fullmatch(r"(.+?)([._-](?:src|ref))?\.([^.]+)\.sgml?", name):
        return str(file.with_name(wmt[1])), wmt[3].lower()
    found = re.fullmatch(r"(.+)[._-]([^._-]+)\.txt", name) or re.fullmatch(r"(.+)\.([^.]+)", name)
    return (str(file.with_name(found[1])), found[2].lower()) if found else (str(file), "")


def _aligned(files: Sequence[Path]) -> dict[str, dict[str, Path]]:
    """Groups of files that differ only in their language, by stem and language."""
    groups: dict[str, dict[str, Path]] = {}
    for file in files:
        stem, language = _name_parts(file)
        if _LANGUAGE.fullmatch(language) and language not in (*_NOT_LANGUAGES, "dev", "val"):
            groups.setdefault(stem, {}).setdefault(language, file)
    return groups if any(len(group) > 1 for group in groups.values()) else {}


def _pair_of(features: Mapping[str, Any], where: str, labels: bool) -> Pair:
    def ids(side: str) -> np.ndarray:
        values, mask = np.ravel(features[f"{side}_eos_ids"]), np.ravel(features.get(f"{side}_eos_mask", ()))
        if len(mask) != len(values) or not mask.any() or values.dtype.kind not in "iu":
            raise UserError(f"{where}: {side}_eos_mask must mark some of {side}_eos_ids. Write the records again.")
        return values[mask > 0][:-1]

    if "source_eos_ids" not in features:
        raise UserError(f"{where} has {', '.join(features)}, but no source_eos_ids. Give records in ModelZoo's layout.")
    if labels and "target_eos_ids" not in features:
        raise MissingLabels(where)
    return Pair(where, ids("source"), ids("target") if labels else None)
