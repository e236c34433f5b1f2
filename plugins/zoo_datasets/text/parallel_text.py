"""Sentences with their translations."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product, zip_longest
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Ge

from zoo_core import MissingLabels, UserError, column_name, say, shell_option
from zoo_datasets.formats import records
from zoo_datasets.formats.tables import Records
from zoo_datasets.tables.columns import Columns, is_prose, with_columns
from zoo_datasets.tables.dataset import BINARY_TABLES, named_columns, shortened
from zoo_datasets.tables.numerals import is_number
from zoo_datasets.tables.rows import Row
from zoo_datasets.text.examples import checked_text, text_in
from zoo_datasets.text.inputs import SINGLES, input_columns
from zoo_datasets.text.pair_tables import PairTables, sentence_columns, unnested
from zoo_datasets.text.references import LIST_NAMES, listed_answers, with_pooled_references

BY_CHANCE = 0.05
"""Up to this share of a parallel file's lines may recur with another translation, and not be meant as references."""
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
    references: tuple[str, ...] = ()
    """Every translation that the data gives, `target` included. It is empty if there is only that one."""


class ParallelText(PairTables):
    """Line-aligned files such as train.en with train.de; WMT's SGML; a table of pairs; ModelZoo's MindRecord."""

    may_be_random: ClassVar[bool] = False
    suffixes: ClassVar[Sequence[str]] = (r"\.(tsv|txt)", r"\.csv", r"\.jsonl?", BINARY_TABLES, *records.SUFFIXES)

    source: str = ""
    """The language to translate from: the files' suffix, or a table's column. Unset, English if it is there."""
    target: str = ""
    """The language to translate into."""
    max_length: Annotated[int, Ge(2)] = 128
    """Tokens on each side, with its marker. Longer sentences are cut, and counted."""

    @property
    def header_names(self) -> Collection[str]:
        return {*_HEADER_NAMES, *named_columns(self.source, self.target)}

    def find(self, folder: Path) -> dict[str, list[Path]]:
        inside = [path for entry in self.contents(folder) for path in self._files_of(entry)]
        splits: dict[str, list[Path]] = {}
        for stem, files in aligned_files(inside).items():
            name = Path(stem).relative_to(folder).as_posix()
            role = self.role_of(name) or next(iter(re.findall("dev|test", name.lower())), "train")
            split = f"{role}_{name}" if role != "train" and role in splits else role
            splits.setdefault(split, []).extend(files.values())
        return splits or super().find(folder)

    def companions(self, file: Path) -> list[Path]:
        beside = [path for path in self.contents(file.parent) if path.is_file()]
        group = aligned_files([file, *beside]).get(_name_parts(file)[0], {})
        return list(group.values()) if file in group.values() else [file]

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        aligned = aligned_files(files)
        format, _ = self.name_format(files[0], gives="lines" if aligned else "")
        if isinstance(format, Records):
            return {}
        source, target = column_name(self.source), column_name(self.target)
        if aligned:
            languages = sorted({language for group in aligned.values() for language in group})
            if unknown := [name for name in (source, target) if name and name not in languages]:
                raise UserError(f"The data has {', '.join(languages)}, but no '{unknown[0]}'. Choose among those.")
            source = source or _marked_source(files, target)
        elif format.gives == "lines":
            raise _untranslated(files[0])
        else:
            columns = Columns(self._text_rows(files[0]), files[0], aside=[self.split_by]).need_rows()
            source, target = columns.named("source", source), columns.named("target", target)
            candidates = {*sentence_columns(columns), source, target}
            if len(candidates - {""}) == 1:
                lists = [name for name in (*_TARGETS, *LIST_NAMES) if columns[name].kind == "nested"]
                target = target or next(iter(lists), "")
            languages = [name for name in columns.names if name in (*candidates, target)]
            if len(languages) > 2 and not (source or target or set(languages) & set(_SOURCES)):
                raise columns.ask("source", f"the sentences to translate could be {' or '.join(languages)}")
        if len(languages) < 2:
            raise _untranslated(files[0])
        source, target = _direction(languages, source, target)
        if not (self.source and self.target):
            replace(self, source=source, target=target)._check_sides(files)
        noun = "column " if source.isdigit() else ""
        say(f"Translating {noun}{source} into {noun}{target}. data.source and data.target set the direction.")
        return {"source": source, "target": target}

    def directed(self, files: Sequence[Path]) -> "ParallelText":
        """The same data set with a direction for some aligned files: its own, if they have one of its languages."""
        languages = sorted({language for group in aligned_files(files).values() for language in group})
        source, target = column_name(self.source), column_name(self.target)
        if source not in languages and target not in languages:
            source = target = ""
        if not (source and target):
            source, target = _direction(languages, source or _marked_source(files, target), target)
            say(f"Reading {source} as the input and {target} as the answer (data.source, data.target).", once=True)
        return replace(self, source=source, target=target)

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Pair]:
        if aligned := aligned_files(files):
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

    def for_scoring(self, files: Sequence[Path], chunks: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        def sides(pair: Pair) -> tuple[str, str | None]:
            return (str(pair.source), pair.target) if isinstance(pair.target, str) else ("", None)

        return with_pooled_references(chunks, sides, BY_CHANCE if aligned_files(files) else 0)

    @property
    def input_kind(self) -> Literal["text"]:
        return "text"

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Pair]:
        """Each is a text, or a dict by column."""
        for number, given in enumerate(inputs, 1):
            where = f"input {number}"
            if isinstance(given, Mapping):
                row = unnested(Row.of(where, given))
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
        columns, rows = with_columns(self._text_rows(path, labels), path, aside=[self.split_by])
        if not columns.count:
            return
        source, target = self._columns(columns, labels=labels)
        if labels and not columns[target].values:
            raise MissingLabels(f"{path} (its column '{target or self.target}' is absent or empty)")
        for row in rows:
            text = text_in(row, source, needed=labels)
            listed = list(filter(None, listed_answers(row, target) or ())) if labels else []
            if listed and (target in LIST_NAMES or any(map(is_prose, listed))):  # or it lists the words of one
                texts = tuple(dict.fromkeys(checked_text(each, row.where) for each in listed))
                yield Pair(row.where, text, texts[0], row, texts if texts[1:] else ())
            else:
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
        found = sentence_columns(columns) or [name for name in columns.names if name != "id"]
        if not 1 <= len(found) <= 2:
            raise columns.ask("source", f"the sentences to translate could be {' or '.join(found or columns.names)}")
        if len(columns.names) > 1:
            other = f" and '{found[-1]}' as the target" if labels and found[1:] else ""
            say(f"{columns.file}: reading '{found[0]}' as the source{other}.", once=True)
        return found[0], "".join(found[1:])


def _marked_source(files: Sequence[Path], target: str) -> str:
    """The language that WMT's names, such as newstest2014-deen-src.de.sgm, mark as the source."""
    marked = {_name_parts(file)[1] for file in files if re.search(r"[._-]src\.[^.]+\.sgm", file.name)}
    return marked.pop() if len(marked) == 1 and target not in marked else ""


def _direction(languages: Sequence[str], source: str, target: str) -> tuple[str, str]:
    """Completes a direction that is partly named, or not at all."""
    others = [name for name in languages if name != target]
    source = source or next((name for name in others if name in _SOURCES), others[0])
    others = [name for name in languages if name != source]
    others = [name for name in others if name in _TARGETS and not target] or others
    if source == target or (not target and len(others) > 1):
        raise UserError(f"Translate {source} into {' or '.join(others)}? Say which with --set data.target=NAME.")
    return source, target or others[0]


def _untranslated(path: Path) -> UserError:
    return MissingLabels(f"{path} (it needs its translation beside it, or on each line after a tab or data.delimiter)")


def _name_parts(file: Path) -> tuple[str, str]:
    """Splits `train.en.gz`, `train_en.txt` or `train-src.en.sgm` into the path up to `train`, and `en`."""
    name = file.name.removesuffix(".gz")
    if wmt := re.fullmatch(r"(.+?)([._-](?:src|ref))?\.([^.]+)\.sgml?", name):
        return str(file.with_name(wmt[1])), wmt[3].lower()
    found = re.fullmatch(r"(.+)[._-]([^._-]+)\.txt", name) or re.fullmatch(r"(.+)\.([^.]+)", name)
    return (str(file.with_name(found[1])), found[2].lower()) if found else (str(file), "")


def aligned_files(files: Sequence[Path]) -> dict[str, dict[str, Path]]:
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
