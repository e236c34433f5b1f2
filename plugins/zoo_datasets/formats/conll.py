"""A word on each line, with its tag among further columns."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, ClassVar

from zoo_core import DataFile, Format, MissingLabels, UserError, column_name, say
from zoo_datasets.formats.tables import write_lines
from zoo_datasets.tables.numerals import is_number
from zoo_datasets.text.examples import TextExample
from zoo_datasets.text.spans import Tags, is_prefixed, may_tag, sentence_of, shared_prefix

_HEADER_NAME = re.compile(r"(words?|tokens?|form|text|chars?|(ner[ _]?)?tags?|ner|labels?|pos|sentence.*|.*id)")
_CHUNKS = {"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP", "NC", "VC", "PC"}
_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_IN_MISC = re.compile(r"(?:^|\|)(?:NE|NER|name|ner|ne)=([^|]+)")
_PLAIN_TAG = re.compile(r"[^\W\d][\w$+./:-]{0,40}|[^\w\s]{1,3}|-\w+-|\d{1,3}")
_NO_WORD = re.compile(r"\d+[-.][1-9]\d*")  # CoNLL-U's fused words and empty nodes repeat what other lines have
_MOST = 0.8
Fields = list[str]


def _at_spaces(line: str) -> Fields:
    fields = re.split(r"[ \t]+", line.rstrip(" \t"))
    return fields[1:] if len(fields) > 2 and not fields[0] else fields


def _at_tabs(line: str) -> Fields:
    return [field.strip(" ") for field in line.rstrip(" \t").split("\t")]


def _at(delimiter: str) -> Callable[[str], Fields]:
    def split(line: str) -> Fields:
        try:
            return [field.strip(" ") for field in next(csv.reader([line], delimiter=delimiter), [])]
        except csv.Error:
            return [line]

    return split


_SPLITTERS = {"\t": _at_tabs, ",": _at(","), ";": _at(";"), " ": _at_spaces}


def _is_gap(line: str, delimiter: str) -> bool:
    return not line.replace(delimiter, "").strip() or "-DOCSTART-" in line


class _Survey:
    """What the first lines of a file show, when they are split at one delimiter."""

    def __init__(self, head: Sequence[str], delimiter: str) -> None:
        self.delimiter, self.split = delimiter, _SPLITTERS[delimiter]
        lines = [line for line in head if not line.startswith("#")]
        gaps = [_is_gap(line, delimiter) for line in lines]
        self.every = [self.split(line) for line, is_gap in zip(lines, gaps, strict=True) if not is_gap]
        self.sentences = sum(before and not after for before, after in pairwise([True, *gaps]))
        first = [column_name(field) for fields in self.every[:1] for field in fields]
        has_header = len(first) > 1 and sum(bool(_HEADER_NAME.fullmatch(name)) for name in first) > 1
        self.header = self.every.pop(0) if has_header else None
        self.width = Counter(map(len, self.every)).most_common(1)[0][0] if self.every else 0
        self.rows = [fields for fields in self.every if len(fields) == self.width]
        self.number = next((column for column in range(self.width - 1) if self._counts_words(column)), None)
        if self.number is not None:
            self.rows = [fields for fields in self.rows if not _NO_WORD.fullmatch(fields[self.number])]
        self.is_even = len(self.rows) > _MOST * len(self.every)
        self.is_conllu = self.width == len(_CONLLU) and self.number == 0 and delimiter == "\t"
        self.has_sentence_ids = self.number != 0 and self.width > 2 and self._names_sentences()
        self.tagged = [column for column in range(self.width) if self._holds_tags(column)]

    def column(self, number: int) -> list[str]:
        return [fields[number] for fields in self.rows]

    @property
    def has_sentences(self) -> bool:
        return self.has_sentence_ids or self.number is not None or 2 <= self.sentences <= len(self.every) / 1.5

    @cached_property
    def word(self) -> int:
        """The first column after any numbering that holds neither tags nor numbers."""
        first = self.number + 1 if self.number is not None else int(self.has_sentence_ids)
        free = [column for column in range(first, self.width) if column not in self.tagged] or [first]
        for column in free[:-1]:
            if sum(map(is_number, self.column(column))) <= _MOST * len(self.rows):
                return column
        return free[-1] if self.tagged else free[0]

    @property
    def has_words(self) -> bool:
        words = self.column(self.word) if self.word < self.width else []
        return sum(" " not in word.strip() and len(word) < 60 for word in words) > _MOST * len(words)

    @property
    def is_tagged(self) -> bool:
        if self.delimiter == " " and not self.is_even:
            last = [fields[-1] for fields in self.every if 1 < len(fields) <= 6]
            return sum(map(is_prefixed, last)) > _MOST * len(self.every) and any(tag[0] in "OB" for tag in last if tag)
        if not (self.is_even and self.width > 1 and self.has_words):
            return False
        if self.has_sentences and self._has_plain_tags(self.width - 1) and self.sentences > 2:
            return True
        return bool(self.tagged) and (self.has_sentences or (self.delimiter in "\t " and self.width <= 6))

    def _counts_words(self, column: int) -> bool:
        """Whether a column counts from 0 or 1 in each sentence, unlike the number of a table's row."""
        cells = [cell for cell in self.column(column) if not _NO_WORD.fullmatch(cell)]
        if len(cells) < 2 or not all(cell.isascii() and cell.isdigit() and len(cell) < 9 for cell in cells):
            return False
        steps = list(pairwise(map(int, cells)))
        rising = sum(after == before + 1 for before, after in steps)
        restarts = sum(after <= 1 and after != before + 1 for before, after in steps)
        goes_on = (
            restarts or self.sentences > 1 or any(is_prefixed(fields[-1]) for fields in self.rows) or self.width == 10
        )
        return rising > len(steps) / 2 and rising + restarts > 0.95 * len(steps) and bool(goes_on)

    def _names_sentences(self) -> bool:
        """Whether the first column stays the same, or empty, over runs of words, and never goes back."""
        names = [name for name in self.column(0) if name]
        runs = [name for before, name in pairwise(["", *names]) if name != before]
        return 0 < len(runs) == len(set(runs)) <= len(self.rows) / 2 and any(map(str.isdigit, "".join(runs)))

    def _holds_tags(self, column: int) -> bool:
        cells = self.column(column)
        if sum(map(is_prefixed, cells)) > _MOST * len(cells) and any(cell[:1] in ("O", "B", "I") for cell in cells):
            return True
        is_outside = [cell in ("O", "o") for cell in cells]
        if self.has_sentences and self._has_plain_tags(column) and sum(is_outside) > len(cells) / 5:
            return True
        return any(map(_IN_MISC.search, cells))

    def _has_plain_tags(self, column: int) -> bool:
        tags = set(self.column(column))
        return 1 < len(tags) <= min(len(self.rows) / 2, 200) and all(map(_PLAIN_TAG.fullmatch, tags))


@dataclass(frozen=True)
class _Layout:
    survey: _Survey
    word: int
    tag: int | None

    def tag_in(self, fields: Fields) -> str:
        assert self.tag is not None
        return fields[self.tag - self.survey.width]

    def fields_of(self, line: str) -> Fields | None:
        """A line of another width is still clear if it has the word first and the tag last, and no quoting."""
        survey = self.survey
        if len(fields := survey.split(line)) == survey.width:
            return fields
        if survey.delimiter in "\t " and self.word == 0 and self.tag in (None, survey.width - 1):
            fields = _at_spaces(line)
            return fields if self.tag is None or (len(fields) > 1 and is_prefixed(fields[-1])) else None
        return None


class Conll(Format):
    """CoNLL's columns: a word and its tag on each line, and an empty line or a new id between sentences."""

    gives: ClassVar[str] = "examples"
    suffixes: ClassVar[Sequence[str]] = (r"\.(conll\w*|bio|iob2?|bioes|bmes|ner)",)

    def recognises(self, file: DataFile) -> bool:
        survey = _survey(file) if may_tag(file.data) else None
        return survey is not None and survey.is_conllu == isinstance(self, ConllU)

    def options(self, file: DataFile) -> Mapping[str, Any]:
        layout = self._layout(file)
        assert layout.tag is not None
        say(f"The words are in column {layout.word + 1} and the tags in column {layout.tag + 1}.")
        return {"task": "tagging"}

    def read(self, file: DataFile) -> Iterator[TextExample]:
        layout = self._layout(file)
        survey = layout.survey
        seen = survey.column(layout.tag) if layout.tag is not None else []
        in_misc = any(map(_IN_MISC.search, seen))
        seen = list(map(_tag_in_misc, seen)) if in_misc else seen
        tags, prefix = Tags(file, seen), shared_prefix(survey.column(layout.word), file.path)
        for sentence in _sentences(file, layout, set(seen)):
            words = [fields[layout.word].removeprefix(prefix) or " " for _, fields in sentence]
            labels = None
            if file.labels:
                spelled = ((number, layout.tag_in(fields)) for number, fields in sentence)
                labels = [
                    tags.read(_tag_in_misc(tag) if in_misc else tag, f"{file.path}, line {n}") for n, tag in spelled
                ]
            yield sentence_of(f"{file.path}, line {sentence[0][0]}", words, labels)

    def _layout(self, file: DataFile) -> _Layout:
        survey = _survey(file) or _Survey(file.head, "\t" if "\t" in file.start else " ")
        if not survey.rows:
            for _ in file.lines():  # it raises the error, if the cause is the encoding
                pass
            raise UserError(f"{file.path} has no rows. Give a file with examples in it.")
        is_bare = not file.labels and not survey.tagged  # the options may count the columns of the training file
        word = None if is_bare and survey.width == 1 else _given(file, survey, "text")
        word = survey.word if word is None else word
        tag = _given(file, survey, "label") if file.labels else None
        if tag is None and (file.labels or len(survey.tagged) == 1):
            tag = _tag_column(file, survey, word)
        if tag == word:
            raise UserError(
                f"{file.path}: column {word + 1} cannot hold both the words and the tags. Change data.text."
            )
        return _Layout(survey, word, tag)

    def write_sample(self, folder: Path) -> Path:
        return write_lines(folder / "sample.txt", ["Ada B-PER", "sings O", "", "in O", "Rome B-LOC"])


class ConllU(Conll):
    """The ten columns of Universal Dependencies. Entities stand in MISC, and data.label=upos names other tags."""

    suffixes: ClassVar[Sequence[str]] = ()

    def write_sample(self, folder: Path) -> Path:
        words = ["1\tAda\tAda\tPROPN\t_\t_\t2\tnsubj\t_\tNE=B-PER", "2\tsings\tsing\tVERB\t_\t_\t0\troot\t_\t_"]
        return write_lines(folder / "sample.conllu", ["# text = Ada sings", *words])


def _survey(file: DataFile) -> _Survey | None:
    """Surveys a file at the first delimiter that gives tagged words, or for prediction, words alone."""
    head = file.head[:5000]
    if not head or file.start.lstrip().startswith(('{"', "[{")):
        return None
    has_tag = re.search(r"(?m)[\s,;=][OBI]\b|^[OB]\b", file.start) or re.search(r"\n[ \t]*\n", file.start)
    is_named = ".conll" in file.name
    if not (has_tag or is_named):
        return None
    lines = [line for line in head[:200] if line.strip() and not line.startswith("#")]
    usual = [delimiter for delimiter in "\t,;" if sum(delimiter in line for line in lines) > _MOST * len(lines)]
    surveys = [_Survey(head, delimiter) for delimiter in (*usual, " ")]
    if found := next((survey for survey in surveys if survey.is_tagged or survey.is_conllu), None):
        return found
    if file.labels and not is_named:
        return None
    for survey in (survey for survey in surveys if survey.rows and survey.is_even and survey.has_words):
        is_short = median(len(word.encode(errors="replace")) for word in survey.column(survey.word)) <= 12
        is_plain = survey.width == 1 or survey.number is not None or survey.delimiter == "\t"
        if is_named or (survey.has_sentences and is_short and is_plain):
            return survey
    return None


def _given(file: DataFile, survey: _Survey, option: str) -> int | None:
    """The column that data.text or data.label names."""
    if not (name := column_name(getattr(file.data, option, ""))):
        return None
    names = list(_CONLLU) if survey.is_conllu else list(map(column_name, survey.header or ()))
    if name in names:
        return names.index(name)
    if name.isascii() and name.isdigit() and 1 <= int(name) <= survey.width:
        return int(name) - 1
    listed = ", ".join(names) or f"1 to {survey.width}"
    raise UserError(f"{file.path} has no column '{name}' (data.{option}). It has {listed}.")


def _tag_column(file: DataFile, survey: _Survey, word: int) -> int:
    if not survey.is_even:
        return survey.width - 1
    tagged = [column for column in survey.tagged if column != word]
    entities = [column for column in tagged if not _are_chunks(survey.column(column))] or tagged
    outer = [column for column in entities if not any(_is_inside(survey, column, other) for other in entities)]
    others = [column for column in range(survey.width) if column > word and len(set(survey.column(column))) > 1]
    candidates = outer or others
    if not candidates:
        raise MissingLabels(f"{file.path} (it has words, but no column of tags)")
    if len(candidates) > 1:
        shown = (
            f"{_CONLLU[column] if survey.is_conllu else column + 1} "
            f"({', '.join(tag for tag, _ in Counter(survey.column(column)).most_common(3))})"
            for column in candidates
        )
        raise UserError(
            f"{file.path}: the tags could be in column {' or '.join(shown)}. Say which with --set data.label=COLUMN."
        )
    return candidates[0]


def _are_chunks(tags: Sequence[str]) -> bool:
    types = {tag[2:] for tag in tags if tag != "O"}
    return "NP" in types or (bool(types) and types <= _CHUNKS)


def _is_inside(survey: _Survey, inner: int, outer: int) -> bool:
    """Whether a column only has entities within those of another, as GermEval's second does."""
    ours, theirs = ([tag != "O" for tag in survey.column(column)] for column in (inner, outer))
    within = sum(is_entity and other for is_entity, other in zip(ours, theirs, strict=True))
    return (outer < inner and not any(ours)) or (within >= 0.95 * sum(ours) and sum(ours) < sum(theirs) / 2)


def _tag_in_misc(cell: str) -> str:
    return found[1] if (found := _IN_MISC.search(cell)) else "O"


def _sentences(file: DataFile, layout: _Layout, tags: set[str]) -> Iterator[list[tuple[int, Fields]]]:
    survey, sentence_id = layout.survey, None
    sentence: list[tuple[int, Fields]] = []
    for number, line in enumerate(file.lines(), 1):
        if _is_gap(line, survey.delimiter):
            if sentence:
                yield sentence
            sentence = []
            continue
        fields = layout.fields_of(line)
        if line.startswith("#") and _is_comment(line, fields, layout, tags, begins=not sentence):
            continue
        if fields is None:
            expected = (
                "a word and, last, a tag such as O, B-PER or I-PER" if survey.width == 2 else f"{survey.width} columns"
            )
            raise UserError(f"{file.path}, line {number}: expected {expected}. Mend that line.")
        if fields == survey.header or (survey.number is not None and _NO_WORD.fullmatch(fields[survey.number])):
            continue
        is_new = survey.has_sentence_ids and fields[0] not in ("", sentence_id)
        sentence_id = fields[0] or sentence_id
        if sentence and (is_new or _restarts(survey, sentence[-1][1], fields)):
            yield sentence
            sentence = []
        sentence.append((number, fields))
    if sentence:
        yield sentence


def _restarts(survey: _Survey, before: Fields, fields: Fields) -> bool:
    return survey.number is not None and fields[survey.number] in ("0", "1") and before[survey.number] != "0"


def _is_comment(line: str, fields: Fields | None, layout: _Layout, tags: set[str], *, begins: bool) -> bool:
    """`#` and `#hashtag` are words too, where the rest of the line is as a word's."""
    if layout.survey.number == 0:
        return True
    if not begins and not line.startswith("#end "):
        return False
    if fields is None or len(fields) != layout.survey.width:
        return True
    return layout.tag is not None and not (is_prefixed(tag := layout.tag_in(fields)) or tag in tags)
