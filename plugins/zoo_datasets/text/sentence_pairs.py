"""Texts that belong together, for learning embeddings."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from annotated_types import Ge

from zoo_core import Format, Labels, MissingLabels, UserError, column_name, say, shell_option
from zoo_datasets.formats.questions import QuestionFormat
from zoo_datasets.tables.cells import Cells, cells_of_rows
from zoo_datasets.tables.columns import TEXT_NAMES, Column, Columns, is_prose, refuse_overlap, with_columns
from zoo_datasets.tables.dataset import LabelledData, named_columns, shortened
from zoo_datasets.tables.rows import Row, as_json, as_list, is_blank
from zoo_datasets.text.dataset import LabelledText
from zoo_datasets.text.examples import PAIR_SEPARATOR, TextExample, checked_text, given_texts, shared_texts, text_in
from zoo_datasets.text.inputs import PAIRS, input_columns, present
from zoo_datasets.text.tasks import QUESTIONS

_NEGATIVE = re.compile(r"(hard[ _])?neg(ative)?s?[ _]?\d*")
_SCORES = (
    "score",
    "label",
    "labels",
    "similarity",
    "similarity_score",
    "relatedness_score",
    "is_duplicate",
    "gold_label",
)
_INFERENCE = {"entailment": 1.0, "neutral": 0.5}
_DOCUMENTS = ("document", "passage", "context", "positive", "pos")
_OFFSETS = re.compile(r"(answers?[ _.])?(start|end)")  # of an answer in its passage
# Where a question has both an answer and a passage, the passage is what a search should find.
USUAL_PAIRS = (
    *(pair for name in ("pos", "document", "passage", "context") for pair in PAIRS if pair[1].startswith(name)),
    *PAIRS,
)


class _Roles(NamedTuple):
    text: str
    second: str
    negatives: tuple[str, ...]
    label: str


class SentencePairs(LabelledData):
    """Pairs of texts that match, perhaps with texts that do not, or pairs with a score. To embed: any texts."""

    may_be_random: ClassVar[bool] = False
    takes: ClassVar[Sequence[str]] = ("rows", "texts", "lines")

    text: str = ""
    """The column of the first text, such as a query. Columns without a header are called 1, 2 and so on."""
    second: str = ""
    """The column of the text that matches it, or that it is scored against."""
    negatives: tuple[str, ...] = ()
    """Columns of texts that do not match the first. A cell may hold a list of them."""
    label: str = ""
    """The column of the score, on any scale on which more is more alike."""
    corpus: str = ""
    """A file of further documents, among which each scored query must find its match."""
    role: Literal["", "query", "document"] = ""
    """What a lone text to embed is. Unset, it is a query, unless its column is that of the documents."""
    max_length: Annotated[int, Ge(5)] = 128
    """Tokens in a text, with its markers. Longer ones are cut, and counted."""

    @classmethod
    def formats(cls) -> dict[str, Format]:
        """The questions of SQuAD's layout are pairs too, each with its passage."""
        return super().formats() | {name: each for name, each in LabelledText.formats().items() if _has_passages(each)}

    @property
    def input_kind(self) -> Literal["text", "pair"]:
        return "text"

    @property
    def input_roles(self) -> Sequence[str]:
        return "query", "document"

    def table(
        self, files: Sequence[Path], names: Collection[str] | None = None, *, labels: bool = True
    ) -> Iterator[Cells]:
        for path in files:
            format, file = self.format_of(path, labels=labels)
            if _has_passages(format):  # a question without an answer does not match its passage
                yield from cells_of_rows((each.row for each in format.read(file) if each.label or not labels), path)
            else:
                yield from super().table([path], names, labels=labels)

    @property
    def header_names(self) -> Collection[str]:
        named = named_columns(self.text, self.second, self.label, self.split_by, *self.negatives)
        return {*chain.from_iterable(PAIRS), *TEXT_NAMES, *_SCORES, "negative", "id", *named}

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        self.name_format(files[0])
        with self.profile(files) as columns:
            given = _Roles(
                columns.named("text", self.text),
                columns.named("second", self.second),
                tuple(columns.named("negatives", name) for name in self.negatives or self._negatives_in(columns)),
                columns.named("label", self.label),
            )
            roles = self._roles(columns, given)
            if not (roles.label or roles.negatives):
                _doubt_matches(columns, roles)
            elif roles.label and not self.rename_labels:
                _doubt_classes(columns, roles, is_named=bool(self.label))
        rest = "".join(f" No match: {name!r}." for name in roles.negatives)
        if roles.label:
            rest = f" Score: {roles.label!r}."
        say(f"Texts: {roles.text!r} and {roles.second!r}.{rest}")
        if self.corpus and (roles.label or not Path(self.corpus).expanduser().is_file()):
            raise UserError(f"data.corpus needs pairs without scores, and the file {self.corpus}. Check the path.")
        return roles._asdict() | ({"corpus": str(Path(self.corpus).expanduser().absolute())} if self.corpus else {})

    def _negatives_in(self, columns: Columns) -> list[str]:
        """Columns such as `negative_passages` hold texts, while `neg_scores` and `negative_id` do not."""
        named = (column for column in columns.content() if _NEGATIVE.match(column.name) and not self.label)
        return [
            column.name
            for column in named
            if _NEGATIVE.fullmatch(column.name) or (re.search("[ _]", column.name) and _holds_prose(column))
        ]

    def _roles(self, columns: Columns, given: _Roles) -> _Roles:
        text, second, negatives, label = given
        refuse_overlap({"text": [text], "second": [second], "negatives": negatives, "label": [label]})
        negatives = negatives or tuple(name for name in columns.names if _NEGATIVE.fullmatch(name) and not label)
        label = label or ("" if negatives else next((name for name in _SCORES if name in columns), ""))
        if negatives and label:
            raise UserError("Rows have either a score or texts that do not match. Leave data.label out.")
        taken = {text, second, label, *negatives}
        usual = next(present(USUAL_PAIRS, columns, {label, *negatives}), ())
        free = [name for name in usual if name not in taken] if usual else columns.text_candidates(taken, 2)
        wanted = [text, second].count("")
        if len(free) < wanted:
            free += [
                column.name for column in columns.content(taken) if column.kind == "nested" and _holds_prose(column)
            ]
        if wanted == 2 and len(free) == 3 and free[0].isdigit() and not (label or negatives):
            free, negatives = free[:2], (free[2],)  # as triplets are written without a header
        if wanted and len(free) != wanted:
            cause = f"the texts could be {' or '.join(free)}" if len(free) > wanted else "a row needs two texts"
            raise columns.ask("text" if free and not text else "second", cause)
        text, second = text or free.pop(0), second or free.pop(0)
        others = [column.name for column in columns.content({text, second, *negatives}) if column.kind == "number"]
        others = [name for name in others if not _OFFSETS.fullmatch(name)]
        if others and not (label or negatives):
            if len(others) > 1 or not others[0].isdigit():
                raise UserError(
                    f"{columns.file}: '{others[0]}' holds numbers, which may be scores. Name the scores with "
                    "--set data.label=NAME, or remove that column if all the pairs match."
                )
            label = others[0]
        return _Roles(text, second, negatives, label)

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[TextExample]:
        for path in files:
            columns, rows = with_columns(self.rows_of([path], labels=labels), path, aside=[self.split_by])
            if not columns.count:
                continue
            if not labels:
                yield from self._unlabelled_examples(columns, rows)
                continue
            roles = self._roles(columns, self._given_roles(columns))
            if self.label and not roles.label:
                raise MissingLabels(path)
            if not roles.label:
                yield from (example for row in filter(_is_answered, rows) for example in _examples(row, roles, None))
                continue
            scores = ((row.where, self._score(row, roles.label), row) for row in rows)
            for score, row in self.labelled(scores, path, classes=False):
                yield from _examples(row, roles, score)

    def _score(self, row: Row, column: str) -> float | None:
        try:
            return self.amount_in(row, column)
        except UserError as error:
            rules = shell_option("data.rename_labels", [f"{row.text(column)}->1", "OTHER->0"])
            raise UserError(f"{error} Classes become scores with {rules}.") from None

    def _given_roles(self, columns: Columns) -> _Roles:
        """The run's columns, as far as this table has them."""
        text, second, label = map(column_name, (self.text, self.second, self.label))
        negatives = tuple(name for name in map(column_name, self.negatives) if name in columns)
        if all(map(str.isdigit, columns.names)):
            text, second = (name if name in columns else "" for name in (text, second))
        elif text and second:
            scores = {label, *negatives, *_SCORES}
            text, second = input_columns(columns, {"text": text, "second": second}, scores, USUAL_PAIRS)
        return _Roles(text, second, negatives, label if label in columns else "")

    def _unlabelled_examples(self, columns: Columns, rows: Iterable[Row]) -> Iterator[TextExample]:
        """An embedder reads any texts, so one of the run's two columns will do, and so will those of a new model."""
        names = tuple(name for name in dict.fromkeys(map(column_name, (self.text, self.second))) if name in columns)
        if self.text and not self.second:
            names = (columns.named("text", self.text),)
        names = names or input_columns(columns, {"text": "", "second": ""})
        is_document = self._is_document(names[0]) and not names[1:]
        for row in rows:
            text, *second = (text_in(row, name, needed=False) for name in names)
            yield TextExample(row.where, text, second[0] if second else None, row=row, is_document=is_document)

    def _is_document(self, column: str = "") -> bool:
        is_second = bool(column) and not (self.label or column.isdigit()) and column == column_name(self.second)
        return self.role == "document" if self.role else is_second or column in _DOCUMENTS

    def documents_in(self, corpus: Path) -> Iterator[TextExample]:
        """The texts of a file that `corpus` names: its column of documents, or its lines."""
        if not corpus.is_file():
            raise UserError(f"There is no file {corpus} (data.corpus). Name another, or none with --set data.corpus=.")
        plain = type(self)(encoding=self.encoding)
        columns, rows = with_columns(plain.rows_of([corpus], labels=False), corpus)
        known = (name for name in (column_name(self.second), *_DOCUMENTS, *TEXT_NAMES) if not name.isdigit())
        name = next((name for name in known if name in columns.need_rows()), None)
        if name is None and len(texts := columns.text_candidates()) != 1:
            raise UserError(
                f"{corpus} (data.corpus) has no one column of documents. Name it `document` in the first row."
            )
        name = name or texts[0]
        if not columns[name].values:
            raise UserError(f"{corpus} (data.corpus): the column '{name}' is empty. Give a file with documents in it.")
        return (TextExample(row.where, text) for row in rows if (text := text_in(row, name, needed=False)).strip())

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[TextExample]:
        """Each is a text, a pair of texts, or a dict by column or by role. A text is never split at [SEP]."""
        for number, given in enumerate(inputs, 1):
            where = f"input {number}"
            if isinstance(given, Mapping) and len(given) == 1 and (role := next(iter(given))) in self.input_roles:
                text = text_in(Row.of(where, given), role, needed=False)
                yield TextExample(where, text, is_document=role == "document")
            elif isinstance(given, Mapping):
                row = Row.of(where, given)
                yield from self._unlabelled_examples(Columns([row], where), [row])
            elif given is None or isinstance(given, str):
                yield TextExample(where, checked_text(given or "", where), is_document=self._is_document())
            else:
                text, second = given_texts(given, where, 2)
                yield TextExample(where, text, second)

    def show(self, example: TextExample) -> str:
        texts = PAIR_SEPARATOR.join(f'"{shortened(text, 60)}"' for text in example.texts)
        others = "".join(f', not "{shortened(text, 60)}"' for text in example.choices[:1])
        return texts + others + ("" if example.label is None else f" -> {example.label}")

    def identities(self, examples: Sequence[TextExample]) -> Iterable[str]:
        return ["\0".join(example.texts) for example in examples]

    def groups_of(self, examples: Sequence[TextExample]) -> Sequence[Iterable[str]]:
        """Passages of one article are alike, so a score on further ones of it would flatter."""
        titles = [str(example.row.cells.get("title") or "") if example.row else "" for example in examples]
        by_title = [title or "\0".join(example.texts) for title, example in zip(titles, examples, strict=True)]
        return [*shared_texts(examples), by_title]


def _has_passages(format: Format) -> bool:
    return isinstance(format, QuestionFormat) and format.task == QUESTIONS


def _is_answered(row: Row) -> bool:
    """SQuAD 2.0 as a table has no text among the `answers` of a question that its passage does not answer."""
    answers = as_json(row.cells.get("answers"))
    return not isinstance(answers, dict) or as_list(answers.get("text")) != []


def _holds_prose(column: Column) -> bool:
    items = [item for value in column.values[:20] for item in as_list(value) or [value]]
    return any(is_prose(str(item.get("text", "") if isinstance(item, dict) else item)) for item in items)


def _doubt_matches(columns: Columns, roles: _Roles) -> None:
    """Pairs with no score are all taken to match, which a column of yes and no may deny."""
    for column in columns.content({roles.text, roles.second}):
        if column.is_flag or "entailment" in column.keys or (roles.text == "premise" and column.has_few_values(4)):
            columns.doubt(
                f"'{column.name}' may say which pairs match. If so, add {shell_option('data.label', column.name)} "
                f"{_scoring(column)}. If they all match, remove that column."
            )


def _doubt_classes(columns: Columns, roles: _Roles, *, is_named: bool) -> None:
    """Inference data numbers its classes in any order, so a higher number need not be more alike."""
    column = columns[roles.label]
    classes = sorted(column.keys - {"-1"})
    may_be_inference = roles.text == "premise" or (len(classes) == 3 and "score" not in roles.label)
    if not column.share_of_numbers and column.has_few_values(10):
        columns.doubt(
            f"'{roles.label}' holds classes. Give each a score, with 1 for a match, as in {_scoring(column)}."
        )
    elif may_be_inference and not is_named and set(classes) <= {"0", "1", "2", "3"} and len(classes) in (2, 3):
        columns.doubt(
            f"'{roles.label}' holds {', '.join(classes)}, which may be classes such as entailment and contradiction. "
            f"If a higher number is more alike, add {shell_option('data.label', roles.label)}. Otherwise give each "
            f"class a score, with 1 for entailment, as in {_scoring(column)}."
        )


def _scoring(column: Column) -> str:
    """Options that give each class a score. Numbered ones begin with entailment, as in SNLI and MNLI."""
    names = sorted(set(map(Labels.key, column.texts)))
    hidden = [name for name in names if name in ("-", "-1")]
    classes = [name for name in names if name not in hidden]
    if all(map(str.isdigit, classes)):
        scores = [1 - place / max(len(classes) - 1, 1) for place in range(len(classes))]
    else:
        scores = [_INFERENCE.get(name.lower(), float(bool(Labels.truth_of(name)))) for name in classes]
    rules = [
        f"{name}->{score:g}" if any(scores) else f"{name}->SCORE" for name, score in zip(classes, scores, strict=True)
    ]
    skipping = " --set data.unlabelled=skip" if hidden else ""
    return shell_option("data.rename_labels", [*rules, *(f"{name}->" for name in hidden)]) + skipping


def _examples(row: Row, roles: _Roles, score: float | None) -> Iterator[TextExample]:
    """There is one for each text that matches the first."""
    texts, matches = _texts_in(row, roles.text), _texts_in(row, roles.second)
    if not (texts and matches):
        raise UserError(f"{row.where}: '{roles.second if texts else roles.text}' is empty. Mend or remove that row.")
    if len(texts) > 1:
        raise UserError(f"{row.where}: '{roles.text}' holds a list. Give a row for each of its texts.")
    others = tuple(text for name in roles.negatives for text in _texts_in(row, name))
    return (TextExample(row.where, texts[0], match, score, choices=others, row=row) for match in matches)


def _texts_in(row: Row, column: str) -> list[str]:
    """The text in a cell, or those in its list, which a CSV file may spell. A text such as `[1]` is no list."""
    cell = as_json(row.cells.get(column))
    listed = as_list(cell)
    if listed is None or (isinstance(cell, str) and not all(isinstance(item, str) for item in listed)):
        listed = [cell]
    texts = (item.get("text", item) if isinstance(item, dict) else item for item in listed)  # as in DPR and Tevatron
    return [checked_text(value, row.where) for value in texts if not is_blank(value)]
