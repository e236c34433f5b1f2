"""Sentences with their translations."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge

from zoo_core import MissingLabels, UserError, say, text_files
from zoo_datasets import records
from zoo_datasets.delimited import guess_delimiter
from zoo_datasets.headers import TOP, column_name
from zoo_datasets.tables import BINARY_TABLES, Row, TableData, is_json, read_rows
from zoo_datasets.text.examples import checked_text

_LANGUAGE = re.compile(r"[a-z]{2,3}([_-][a-z]{2,4})?|source|target")
_NOT_LANGUAGES = ("txt", "tsv", "csv", "md", "db", "py", "sh", "log", "zip", "tar", "tgz", "bpe", "tok", "xml", "sgm")
_SOURCES = ("source", "src", "en", "eng", "english")
_HEADER_NAMES = (*_SOURCES, "target", "tgt", "trg")


@dataclass(frozen=True, slots=True)
class Pair:
    """What ParallelText reads: a sentence, perhaps with its translation."""

    where: str
    """The file and the line, for errors."""
    source: str | np.ndarray
    """A text, or from a record its ids without markers."""
    target: str | np.ndarray | None = None


class ParallelText(TableData):
    """Line-aligned files such as train.en with train.de; pairs in a TSV, CSV or JSON lines; ModelZoo's MindRecord."""

    suffixes: ClassVar[Sequence[str]] = (r"\.(tsv|txt)", r"\.csv", r"\.jsonl?", BINARY_TABLES, *records.SUFFIXES)

    source: str = ""
    """The language to translate from: the files' suffix, or a table's column. Unset, English if it is there."""
    target: str = ""
    """The language to translate into."""
    max_length: Annotated[int, Ge(2)] = 128
    """Tokens on each side, with its marker. Longer sentences are cut, and counted."""

    def find(self, folder: Path) -> dict[str, list[Path]]:
        inside = [path for entry in self.contents(folder) for path in self._files_of(entry)]
        splits: dict[str, list[Path]] = {}
        for stem, files in _aligned(inside).items():
            name = Path(stem).relative_to(folder).as_posix()
            role = self.role_of(name) or next(iter(re.findall("dev|test", name.lower())), "train")
            splits.setdefault(f"{role}_{name}" if role != "train" and role in splits else role, []).extend(
                files.values()
            )
        return splits or super().find(folder)

    def companions(self, file: Path) -> list[Path]:
        beside = [path for path in self.contents(file.parent) if path.is_file()]
        group = _aligned([file, *beside]).get(_name_parts(file)[0], {})
        return list(group.values()) if file in group.values() else [file]

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        if records.is_record_file(files[0]):
            return {}
        if aligned := _aligned(files):
            languages = sorted({language for group in aligned.values() for language in group})
        else:
            languages = [name for row in islice(self._rows(files[0]), 1) for name in row.cells if name != "id"]
        if len(languages) < 2:
            raise MissingLabels(f"{files[0]} (it needs its translation beside it, or after a tab on each line)")
        source, target = column_name(self.source), column_name(self.target)
        if unknown := [name for name in (source, target) if name and name not in languages]:
            raise UserError(f"The data has {', '.join(languages)}, but no '{unknown[0]}'. Choose among those.")
        others = [name for name in languages if name != target]
        source = source or next((name for name in others if name in _SOURCES), others[0])
        others = [name for name in languages if name != source]
        if source == target or (not target and len(others) > 1 and not source.isdigit()):
            raise UserError(f"Translate {source} into {' or '.join(others)}? Say which with --set data.target=NAME.")
        target = target or others[0]
        columns = "column " if source.isdigit() else ""
        say(f"Translating {columns}{source} into {columns}{target}. data.source and data.target set the direction.")
        return {"source": source, "target": target}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Pair]:
        if records.is_record_file(files[0]):
            yield from (_pair_of(features, where, labels) for where, features in records.read_records(files))
        elif aligned := _aligned(files):
            for group in aligned.values():
                yield from self._read_aligned(group, labels)
        else:
            for path in files:
                yield from self._read_table(path, labels) if labels or _is_table(path) else _sentences(path)

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Pair]:
        return (Pair(f"input {n}", checked_text(text, f"input {n}")) for n, text in enumerate(inputs, 1))

    def _files_of(self, entry: Path) -> list[Path]:
        return [entry] if entry.is_file() else self.files_of_split(entry) if self.role_of(entry.name) else []

    def _read_aligned(self, files: Mapping[str, Path], labels: bool) -> Iterator[Pair]:
        if absent := [name for name in (self.source, self.target)[: 1 + labels] if name not in files]:
            raise UserError(
                f"{' and '.join(map(str, files.values()))} have no '{absent[0]}' beside them. "
                "Add it, or name the suffixes with --set data.source=NAME --set data.target=NAME."
            )
        source = files[self.source]
        if not labels:
            say(f"Translating {source}.", once=True)
            yield from _sentences(source)
            return
        target = files[self.target]
        empty: list[Pair] = []  # those at the end are no examples, and one file may have more of them
        for pair, translation in zip_longest(_sentences(source), text_files.read_lines(target)):
            if not f"{pair.source if pair else ''}{translation or ''}".strip():
                empty += [replace(pair, target=translation)] if pair else []
                continue
            if pair is None or translation is None:
                one, other = (sum(1 for _ in text_files.read_lines(path)) for path in (source, target))
                raise UserError(
                    f"{source} has {one:,} lines, but {target} has {other:,}. "
                    "Each line must be the translation of the same line of the other file: align them again."
                )
            yield from (*empty, replace(pair, target=translation))
            empty.clear()

    def _read_table(self, path: Path, labels: bool) -> Iterator[Pair]:
        if not _is_table(path):
            raise MissingLabels(f"{path} (it needs its translation beside it, or after a tab on each line)")
        rows = self._rows(path)
        top = list(islice(rows, 100))
        for row in chain(top, rows):
            names = [name for name in row.cells if name != "id"]
            source, target = self.source, self.target
            if source not in names and target not in names and names:
                source, target = (*names, "")[:2]
                say(f"{path}: reading its first column as the source and its second as the target.", once=True)
            if labels and target not in names:
                raise MissingLabels(f"{row.where} (it has no '{target}')")
            if labels and row is top[0] and all(other.cells.get(target) == "" for other in top):
                raise MissingLabels(f"{path} (its column '{target}' is empty)")
            if row.cells.get(source) is None:
                raise UserError(f"{row.where}: '{source}' is missing. Mend or remove that row.")
            translation = checked_text(row.cells[target], row.where) if labels else None
            yield Pair(row.where, checked_text(row.cells[source], row.where), translation)

    def _rows(self, path: Path) -> Iterator[Row]:
        """Short sentences look like names of columns, so only names that are known make a header."""
        lines = text_files.first_lines(path, TOP)
        named = {*_HEADER_NAMES, column_name(self.source), column_name(self.target)} - {"", "1", "2"}
        dialect = self.dialect({name for line in lines for name in _header_names(line, named)})
        delimiter = dialect.delimiter or ("\t" if _has_tabs(lines) else "")
        for row in read_rows([path], replace(dialect, delimiter=delimiter, guesses_header=False)):
            nested = row.cells.get("translation")  # as Hugging Face's data sets have it
            yield replace(row, cells=nested) if isinstance(nested, dict) else row


def _header_names(line: str, named: set[str]) -> list[str]:
    """The cells of a line that has a known name among short ones, or nothing but language codes."""
    cells = [cell for cell in (cell.strip('" ') for cell in re.split("[\t,;]", line)) if cell]
    names = list(map(column_name, cells))
    is_named = bool(named & set(names)) and all(len(name.split()) < 3 for name in names)
    are_codes = len(set(cells)) > 1 and all(re.fullmatch("[a-z]{2}", cell) for cell in cells)
    return names if is_named or are_codes else []


def _has_tabs(lines: Sequence[str]) -> bool:
    """A title has none, and a sentence may have a stray one."""
    tabs = ["\t" in line for line in lines]
    return any(tabs[:1]) or sum(tabs) > len(tabs) / 2


def _is_table(path: Path) -> bool:
    lines, name = text_files.first_lines(path, TOP), path.name.lower()
    misnamed = ".tsv" in name and len(lines) == TOP and guess_delimiter(path) != "\t"
    return is_json(path) or ".csv" in name or _has_tabs(lines) or misnamed


def _sentences(path: Path) -> Iterator[Pair]:
    return (Pair(f"{path}, line {number}", line) for number, line in enumerate(text_files.read_lines(path), 1))


def _name_parts(file: Path) -> tuple[str, str]:
    """`train.en.gz`, `train.en.txt` and `train_en.txt` -> the path up to `train`, and `en`."""
    name = file.name.removesuffix(".gz")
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
