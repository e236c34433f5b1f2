"""The data set of the fine-tuning recipes."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge

from zoo_core import MissingLabels, UserError, say, text_files
from zoo_datasets import records
from zoo_datasets.headers import column_name
from zoo_datasets.numerals import how_to_write, parse_number
from zoo_datasets.tables import BINARY_TABLES, Row, TableData, is_json, read_rows, scalar
from zoo_datasets.text import spans, tasks
from zoo_datasets.text.columns import ENCODED, KNOWN_NAMES, Sample
from zoo_datasets.text.examples import PAIR_SEPARATOR, TextExample, TokenIds, checked_text

_SAMPLE = 5000


class LabelledText(TableData):
    """Texts or pairs of texts, each with a class, a number or entities.

    CLUE and GLUE as they ship; your own CSV, TSV or JSON lines; CoNLL's BIO columns; TFRecord and MindRecord.
    """

    suffixes: ClassVar[Sequence[str]] = (
        r"\.jsonl?|\.ndjson",
        r"\.tsv",
        r"\.csv",
        r"\.(conll|bio|iob2?|bmes|txt)",
        BINARY_TABLES,
        *records.SUFFIXES,
    )

    task: str = ""
    """classification, regression, tagging, or a CLUE or GLUE task by name. Unset, the data decides."""
    text: str = ""
    """The column of the text. Columns without a header are called 1, 2 and so on."""
    second: str = ""
    """The column of a pair's second text."""
    label: str = ""
    """The column of the label."""
    max_length: Annotated[int, Ge(5)] = 128
    """Tokens in an example, with its markers. Longer ones are cut, and counted."""
    schema: str = ""
    """MindSpore's JSON schema for TFRecords. Unset, one beside them is used."""

    def __post_init__(self) -> None:
        if self.task:
            tasks.task_named(self.task)
        super().__post_init__()

    @property
    def known(self) -> tasks.TextTask:
        """The task, once it is recognised."""
        return tasks.TASKS[tasks.task_named(self.task or tasks.CLASSIFICATION)]

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        if _is_text(files[0]) and spans.is_conll(files[0]) and (not self.task or self.known.kind == tasks.TAGGING):
            say("Task: tagging, from words in the first column and tags in the last.")
            return {"task": self.task or tasks.TAGGING}
        sample = Sample(list(islice(self._rows(files), _SAMPLE)), files[0])
        if not sample.names:
            raise UserError(f"{files[0]} has no rows. Give a file with examples in it.")
        for option in ("text", "second", "label"):
            if (name := getattr(self, option)) and column_name(name) not in sample.names:
                raise UserError(f"{files[0]} has no column '{name}' (data.{option}). It has {', '.join(sample.names)}.")
        named = tasks.task_named(self.task) if self.task else None if self.text or self.label else sample.known_task()
        known = tasks.TASKS[named or tasks.CLASSIFICATION]
        own = known.texts if known.texts and set(known.texts) <= set(sample.names) else ()
        texts = self._texts or own
        label = column_name(self.label) or (known.label if own and known.label in sample.names else sample.label(texts))
        if label is None or not sample.distinct(label):
            columns = f"{files[0]} (its columns are {', '.join(sample.names)}; --set data.label=NAME names the label's)"
            raise MissingLabels(columns)
        texts = texts or sample.texts(label)
        if self.second and not self.text:
            texts = (
                next((name for name in texts if name != column_name(self.second)), texts[0]),
                column_name(self.second),
            )
        task = named or sample.kind(label)
        kind = "" if task == tasks.TASKS[task].kind else f" ({tasks.TASKS[task].kind})"
        say(f"Task: {task}{kind}. Text: {' and '.join(map(repr, texts))}. Label: {label!r}.")
        found = {"task": task, "text": texts[0], "second": "".join(texts[1:]), "label": label}
        return {option: value for option, value in found.items() if not getattr(self, option)}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[TextExample]:
        if records.is_record_file(files[0]):
            yield from self._read_table(files, labels)
            return
        for path in files:
            if self.known.kind == tasks.TAGGING and _is_text(path) and spans.is_conll(path):
                yield from spans.read_conll(path, labels=labels)
            elif not labels and self._is_plain(path):
                for number, line in enumerate(text_files.read_lines(path), 1):
                    yield self._typed(line, f"{path}, line {number}")
            else:
                yield from self._read_table([path], labels)

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[TextExample]:
        for number, text in enumerate(inputs, 1):
            is_pair = isinstance(text, tuple | list) and len(text) == 2 and all(isinstance(part, str) for part in text)
            if not (is_pair or isinstance(text, str)):
                raise UserError(f"Input {number} is {text!r}. Give a text, or a pair of texts.")
            yield self._typed(PAIR_SEPARATOR.join(text) if is_pair else text, f"input {number}")

    @property
    def _texts(self) -> tuple[str, ...]:
        return tuple(column_name(name) for name in (self.text, self.second) if name) if self.text else ()

    @property
    def _takes_any_texts(self) -> bool:
        """A model that was imported, or trained on records, does not say whether it reads pairs."""
        return self._texts in ((), (ENCODED,))

    def _typed(self, line: str, where: str) -> TextExample:
        if self.known.kind == tasks.TAGGING:
            return TextExample(where, checked_text(line, where))
        text, separator, second = checked_text(line, where).partition(PAIR_SEPARATOR)
        if self.second and not separator:
            raise UserError(f"{where}: this model reads pairs of texts. Join the two with '{PAIR_SEPARATOR}'.")
        return TextExample(where, text, second if separator else None)

    def _rows(self, files: Sequence[Path]) -> Iterator[Row]:
        return read_rows(files, self.dialect(self._header_names, self.schema))

    @property
    def _header_names(self) -> set[str]:
        return KNOWN_NAMES | {name for name in (*self._texts, column_name(self.label)) if name and not name.isdigit()}

    def _is_plain(self, path: Path) -> bool:
        """One input on each line, rather than a table."""
        if re.search(r"\.([ct]sv|xlsx)", path.name.lower()) or is_json(path):
            return False
        lines = text_files.first_lines(path, 50)
        header = re.split("[,;\t]", lines[0]) if lines else []
        is_header = len(header) > 1 and all(len(name.split()) < 3 for name in header)
        if is_header and any(column_name(name.strip('"')) in self._header_names for name in header):
            return False
        return sum("\t" in line for line in lines) <= len(lines) / 2

    def _read_table(self, files: Sequence[Path], labels: bool) -> Iterator[TextExample]:
        rows = self._rows(files)
        top = list(islice(rows, 200))
        if not top:
            return
        sample = Sample(top, files[0])
        label = column_name(self.label) if column_name(self.label) in sample.names else sample.usual_label()
        if labels and not self.label:
            label = tasks.TASKS[known].label if (known := sample.known_task()) else sample.label(())
        if labels and (label is None or not sample.distinct(label)):
            raise MissingLabels(files[0])
        texts = self._text_columns(sample, label)
        skipped = 0
        for row in chain(top, rows):
            if scalar(row.cells.get("is_real_example", 1)) == 0:  # Google's scripts pad the last batch with these
                continue
            value = scalar(row.cells.get(label or ""))
            if labels and self.known.skips_no_majority and value == tasks.NO_MAJORITY:
                skipped += 1
            else:
                yield self._example(row, texts, value, labels)
        if skipped:
            say(
                f"{files[0].name}: left out {skipped:,} rows labelled '-', on which the annotators disagreed.",
                once=True,
            )

    def _text_columns(self, sample: Sample, label: str | None) -> tuple[str, ...]:
        if self._texts and set(self._texts) <= set(sample.names):
            return self._texts
        known = [
            task.texts for task in tasks.TASKS.values() if len(task.texts) == 2 and set(task.texts) <= set(sample.names)
        ]
        texts = known[0] if known else sample.texts(label)
        if self._takes_any_texts or texts == (ENCODED,):
            return texts
        if len(texts) != len(self._texts):
            raise UserError(
                f"{sample.file} has the columns {', '.join(sample.names)}, but this model reads "
                f"{' and '.join(self._texts)}. Rename them, or name them with --set data.text=NAME."
            )
        say(
            f"{sample.file}: reading {' and '.join(map(repr, texts))} as {' and '.join(map(repr, self._texts))}.",
            once=True,
        )
        return texts

    def _example(self, row: Row, columns: Sequence[str], value: Any, labels: bool) -> TextExample:
        if absent := [name for name in columns if row.cells.get(name) is None]:
            raise UserError(f"{row.where}: '{absent[0]}' is missing. Mend or remove that row.")
        if columns[0] == ENCODED:
            label = self._label(value, row, "", numbered=True) if labels else None
            return TextExample(row.where, label=label, tokens=TokenIds.of_record(row.cells, row.where))
        text, *second = (checked_text(scalar(row.cells[name]), row.where) for name in columns)
        label = self._label(value, row, text, numbered=False) if labels else None
        if self.known is tasks.TASKS["wsc"]:
            text = tasks.mark_wsc_spans(text, row.cells.get("target"), row.where)
        return TextExample(row.where, text, second[0] if second else None, label)

    def _label(self, value: Any, row: Row, text: str, *, numbered: bool) -> Any:
        if value is None or not str(value).strip() or (isinstance(value, float) and math.isnan(value)):
            raise UserError(f"{row.where}: the label is missing. Fill it in, or remove that row.")
        if self.known.kind == tasks.TAGGING:
            return spans.spans_of_json(value, text, row.where)
        if self.known.kind == tasks.REGRESSION:
            number = parse_number(value, decimal_comma=row.decimal_comma)
            if number is None or math.isnan(number):
                raise UserError(f"{row.where}: the label '{value}' is not a plain number. {how_to_write(value)}")
            return number
        if not isinstance(value, str | int | float):
            raise UserError(f"{row.where}: the label {value!r} is not one class. Give each row one label.")
        if numbered and isinstance(value, int) and 0 <= value < len(self.known.classes):
            return self.known.classes[value]
        return value


def _is_text(path: Path) -> bool:
    return not (records.is_record_file(path) or is_json(path))
