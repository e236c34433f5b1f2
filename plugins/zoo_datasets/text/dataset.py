"""The data set of the fine-tuning recipes: how its files and inputs become examples."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Literal

from zoo_core import DataFile, Format, MissingLabels, UserError, column_name, say
from zoo_datasets.formats.labelled import Doccano
from zoo_datasets.formats.questions import QuestionFormat
from zoo_datasets.formats.tables import Records
from zoo_datasets.tables.cells import batches
from zoo_datasets.tables.columns import Columns, with_columns
from zoo_datasets.tables.dataset import shortened
from zoo_datasets.tables.rows import Row, scalar
from zoo_datasets.text import annotations, questions, spans, submissions, tasks
from zoo_datasets.text.examples import (
    PAIR_SEPARATOR,
    Span,
    TextExample,
    TokenIds,
    checked_text,
    given_texts,
    shared_texts,
    text_in,
)
from zoo_datasets.text.inputs import input_columns
from zoo_datasets.text.options import (
    ENCODED,
    TEXT_LABEL_NAMES,
    TextOptions,
    known_task,
    label_of,
    no_columns,
)


class LabelledText(TextOptions):
    """Texts or pairs of texts, each with a class, several labels, a number or entities; or questions with answers.

    CLUE, GLUE and SQuAD as they ship; your own table; CoNLL's columns; exports of annotation tools; encoded records.
    """

    may_be_random: ClassVar[bool] = False
    leaderboards: ClassVar[Mapping[str, str]] = {"clue": ".json", "glue": ".tsv"}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[TextExample]:
        examples = self._read_files(files, labels)
        if labels and self.known.kind == tasks.QUESTIONS:
            return questions.answerable(examples, self.unanswerable, skip=self.skip_bad)
        return examples

    def _read_files(self, files: Sequence[Path], labels: bool) -> Iterator[TextExample]:
        for path in files:
            format, file = self.format_of(path, labels=labels)
            if isinstance(format, Records):
                yield from self._read_table(files, labels)
                return
            if format.gives == "examples":
                self._refuse_other_questions(format, path)
                parse = partial(_examples_in_batches, format, file)
                found = chain.from_iterable(file.parsed_once(parse, self._parse_key(format)))
                yield from map(self._with_new_names, found) if self.rename_labels else found
            elif format.gives != "lines":
                examples = self._read_table([path], labels)
                has_lists = self.known.kind == tasks.MULTI_LABEL and isinstance(format, Doccano)
                if labels and (has_lists or self.known.kind == tasks.TAGGING) and self.unannotated != "keep":
                    examples = annotations.annotated(examples, path, skip=self.unannotated == "skip")
                yield from examples
            elif labels and file.start.strip():
                raise no_columns(path)
            elif not labels:
                yield from (replace(self._typed(row.cells["text"], row.where), row=row) for row in format.read(file))

    def _refuse_other_questions(self, format: Format, path: Path) -> None:
        held = format.task if isinstance(format, QuestionFormat) else None
        if self.task and held != (self.known.kind if self._has_questions else None):
            raise UserError(f"{path} is data for {held or 'another task'}. Give data for {self.known.kind}.")

    @property
    def input_kind(self) -> Literal["text", "pair", "choices"]:
        if self._has_questions:
            return "pair" if self.known.kind == tasks.QUESTIONS else "choices"
        return "pair" if self.second and self.known.kind != tasks.TAGGING else "text"

    @property
    def input_columns(self) -> Sequence[str]:
        if self.input_kind != "pair":
            return ()
        return ("question", "context") if self._has_questions else (self.text, self.second)

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[TextExample]:
        """Each is a text, a pair of texts, a dict by column, or for a tagger a list of words."""
        is_tagger = self.known.kind == tasks.TAGGING
        for number, given in enumerate(inputs, 1):
            where = f"input {number}"
            row = Row.of(where, given) if isinstance(given, Mapping) else None
            if row and is_tagger and "tokens" in row.cells and column_name(self.text) not in row.cells:
                given, row = row.cells["tokens"], None
            if row and self._has_questions:
                yield from self._questions(Columns([row], where), labels=False).examples([row], labels=False)
            elif row:
                names = self._texts
                if not names or not all(name in row.cells for name in names):
                    columns = Columns([row], where)
                    names = self._text_columns(columns, self._label_column(columns, labels=False))
                yield self._example(row, names, None, labels=False)
            elif given is None or isinstance(given, str):
                yield self._typed(given or "", where)
            elif self._has_questions:
                yield questions.typed(given, self.known.kind, where)
            elif is_tagger:
                yield spans.sentence_of(where, given_texts(given, where, None), None)
            else:
                text, second = given_texts(given, where, 2)
                yield TextExample(where, text, second)

    def show(self, example: TextExample) -> str:
        if example.tokens is not None:
            return f"{len(example.tokens.ids)} token ids -> {example.label}"
        texts = PAIR_SEPARATOR.join(f'"{shortened(text, 160 // len(example.texts))}"' for text in example.texts)
        if self.known.kind == tasks.TAGGING:
            found = (f"{example.text[start:end]} ({label})" for start, end, label in example.label)
            return f"{texts} -> {shortened(', '.join(found)) or 'no entities'}"
        if self.known.kind == tasks.QUESTIONS:
            return f"{texts} -> {shortened(example.label[0].text) if example.label else 'no answer'}"
        if self.known.kind == tasks.CHOICES:
            return f"{texts} -> {shortened(example.choices[example.label])} (of {len(example.choices)} choices)"
        if self.known.kind == tasks.MULTI_LABEL:
            return f"{texts} -> {shortened(', '.join(map(str, example.label)) or 'no label')}"
        return f"{texts} -> {shortened(example.label)}"

    def identities(self, examples: Sequence[TextExample]) -> Iterable[str] | None:
        if examples[0].tokens is not None:
            return None
        return ["\0".join((*example.texts, *example.choices)) for example in examples]

    def groups_of(self, examples: Sequence[TextExample]) -> Sequence[Iterable[str]]:
        if self._has_questions:
            return [[example.second or "\0".join((example.text, *example.choices)) for example in examples]]
        return shared_texts(examples) if examples[0].second is not None else ()

    def classes_of(self, examples: Sequence[TextExample]) -> Sequence[Any] | None:
        return [example.label for example in examples] if self.known.kind == tasks.CLASSIFICATION else None

    def submission(self, leaderboard: str, answers: Iterable[Mapping[str, Any]]) -> Iterable[str]:
        write = submissions.clue if leaderboard == "clue" else submissions.glue
        return write(self.known.kind, answers)

    @property
    def _texts(self) -> tuple[str, ...]:
        return tuple(column_name(name) for name in (self.text, self.second) if name) if self.text else ()

    @property
    def _takes_any_texts(self) -> bool:
        """A model that was imported, or trained on records, does not say whether it reads pairs."""
        return self._texts in ((), (ENCODED,))

    def _typed(self, line: str, where: str) -> TextExample:
        if self._has_questions:
            return questions.typed(line, self.known.kind, where)
        if self.known.kind == tasks.TAGGING or not (self.second or self._takes_any_texts):
            return TextExample(where, checked_text(line, where))
        text, separator, second = checked_text(line, where).partition(PAIR_SEPARATOR)
        if self.second and not separator and line.strip():
            raise UserError(f"{where}: this model reads pairs of texts. Join the two with '{PAIR_SEPARATOR}'.")
        return TextExample(where, text, second if separator or self.second else None)

    def _read_table(self, files: Sequence[Path], labels: bool) -> Iterator[TextExample]:
        # Google's scripts pad the last batch with records that are not real.
        rows = (row for row in self.rows_of(files, labels=labels) if scalar(row.cells.get("is_real_example", 1)) != 0)
        columns, every = with_columns(rows, files[0], aside=[self.split_by])
        if not columns.count:
            return
        if self._has_questions:
            table = self._questions(columns, labels=labels)
            if labels and table.task == tasks.CHOICES:
                cells = ((row.where, self.label_in(row.cells.get(table.label)), row) for row in every)
                every = (row for _, row in self.labelled(cells, files[0], classes=False))
            yield from table.examples(every, labels=labels)
            return
        label = self._label_column(columns, labels=labels)
        if labels and not (label or (self.label_columns and column_name(self.label_columns[0]) in columns)):
            raise MissingLabels(files[0])
        texts = self._text_columns(columns, label)
        if not labels:
            yield from (self._example(row, texts, None, labels=False) for row in every)
            return
        if self.annotations != "all" and label != "answer" and "answer" not in texts:
            every = annotations.accepted(every, columns)
        if self.annotations != "all" and label and annotations.is_label_studios(columns):
            every = annotations.agreed(every, label)
        found = ((row.where, self.cell_of(row, label), row) for row in every)
        skipped = 0
        has_classes, has_several = (self.known.kind == kind for kind in (tasks.CLASSIFICATION, tasks.MULTI_LABEL))
        remedy = "If no label fits them, add --set data.unlabelled=keep." if has_several else ""
        for value, row in self.labelled(found, files[0], classes=has_classes, remedy=remedy):
            if self.known.skips_no_majority and value == tasks.NO_MAJORITY:
                skipped += 1
            else:
                yield self._example(row, texts, value, labels=True)
        if skipped:
            say(f"{files[0].name}: left out {skipped:,} rows labelled '-', on which annotators disagreed.", once=True)

    def _questions(self, columns: Columns, *, labels: bool) -> questions.QuestionTable:
        named = (self.text, self.second, self.label, *self.choices)
        strict = all(column_name(name) in columns for name in named if name)
        table = questions.QuestionTable.find(self, columns, labels=labels, strict=strict)
        assert table is not None
        return table

    def _label_column(self, columns: Columns, *, labels: bool) -> str:
        if self.label_columns or column_name(self.label) in columns:
            return "" if self.label_columns else column_name(self.label)
        if not labels:
            return "label" if "label" in columns else ""
        if self.label:
            return columns.usual_label(self._texts, TEXT_LABEL_NAMES) or ""
        return label_of(columns, self._texts, known_task(columns) or tasks.CLASSIFICATION)[0]

    def _text_columns(self, columns: Columns, label: str) -> tuple[str, ...]:
        if ENCODED in columns and (self._takes_any_texts or not set(self._texts) <= set(columns.names)):
            return (ENCODED,)
        # A file without a header and without labels may have its texts under the label's number.
        is_numbered = bool(self._texts) and label.isdigit()
        if self.label.isdigit() and all(map(str.isdigit, columns.names)) and len(columns.names) == len(self._texts):
            return tuple(columns.names)
        taken = {*map(column_name, self.label_columns), *([] if is_numbered else [label])}
        text, second = ("", "") if self._takes_any_texts else (self.text, self.second)
        return input_columns(columns, {"text": text, "second": second}, taken)

    def _example(self, row: Row, columns: Sequence[str], value: Any, *, labels: bool) -> TextExample:
        if columns[0] == ENCODED:
            label = self._label(value, row, "", numbered=True) if labels else None
            return TextExample(row.where, label=label, tokens=TokenIds.of_record(row.cells, row.where), row=row)
        text, *second = (text_in(row, name, needed=labels) for name in columns)
        label = self._label(value, row, text, numbered=False) if labels else None
        if self.known is tasks.TASKS["wsc"]:
            text = tasks.mark_wsc_spans(text, row.cells.get("target"), row.where)
        return TextExample(row.where, text, second[0] if second else None, label, row=row)

    def _label(self, value: Any, row: Row, text: str, *, numbered: bool) -> Any:
        kind = self.known.kind
        if kind == tasks.TAGGING:
            found = spans.spans_of_json(value, text, row.where, self.span_ends, self.span_units)
            return self._renamed_spans(found)
        if (
            kind == tasks.CLASSIFICATION
            and numbered
            and isinstance(value, int)
            and 0 <= value < len(self.known.classes)
        ):
            return self.known.classes[value]
        return self.target_in(value, row)

    def _renamed_spans(self, found: Iterable[Span]) -> tuple[Span, ...]:
        return tuple(span._replace(label=name) for span in found if (name := self.label_in(span.label)) is not None)

    def _with_new_names(self, example: TextExample) -> TextExample:
        has_spans = self.known.kind == tasks.TAGGING and example.label is not None
        return replace(example, label=self._renamed_spans(example.label)) if has_spans else example


def _examples_in_batches(format: Format, file: DataFile) -> Iterator[list[TextExample]]:
    return batches(format.read(file), lambda example: 4000 + len(example.text))
