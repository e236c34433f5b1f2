"""Texts that belong together, for learning embeddings."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from annotated_types import Ge

from zoo_core import MissingLabels, UserError, say
from zoo_datasets.tables.columns import PAIR_NAMES, TEXT_NAMES, Columns, refuse_overlap, with_columns
from zoo_datasets.tables.dataset import LabelledData, named_columns, shortened
from zoo_datasets.tables.headers import column_name
from zoo_datasets.tables.numerals import how_to_write, parse_number
from zoo_datasets.tables.rows import Row, as_json, is_blank
from zoo_datasets.text.examples import PAIR_SEPARATOR, TextExample, checked_text, given_texts, text_in

_PAIRS = (
    *((first, second) for first in ("anchor", "query", "question") for second in ("positive", "pos")),
    *(("query", second) for second in ("answer", "document", "passage")),
    ("sent0", "sent1"),
    *PAIR_NAMES,
)
_NEGATIVE = re.compile(r"(hard[ _])?neg(ative)?s?[ _]?\d*")
_SCORES = ("score", "label", "similarity", "similarity_score", "relatedness_score", "is_duplicate", "gold_label")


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
    max_length: Annotated[int, Ge(5)] = 128
    """Tokens in a text, with its markers. Longer ones are cut, and counted."""

    @property
    def input_kind(self) -> Literal["text"]:
        return "text"

    @property
    def header_names(self) -> Collection[str]:
        named = named_columns(self.text, self.second, self.label, self.split_by, *self.negatives)
        return {*chain.from_iterable(_PAIRS), *TEXT_NAMES, *_SCORES, "negative", "id", *named}

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        self.name_format(files[0])
        columns = Columns(self.rows_of(files), files[0], aside=[self.split_by]).need_rows()
        given = _Roles(
            columns.named("text", self.text),
            columns.named("second", self.second),
            tuple(columns.named("negatives", name) for name in self.negatives),
            columns.named("label", self.label),
        )
        roles = self._roles(columns, given)
        rest = "".join(f" No match: {name!r}." for name in roles.negatives)
        if roles.label:
            rest = f" Score: {roles.label!r}."
        say(f"Texts: {roles.text!r} and {roles.second!r}.{rest}")
        return roles._asdict()

    def _roles(self, columns: Columns, given: _Roles) -> _Roles:
        text, second, negatives, label = given
        refuse_overlap({"text": [text], "second": [second], "negatives": negatives, "label": [label]})
        negatives = negatives or tuple(name for name in columns.names if _NEGATIVE.fullmatch(name) and not label)
        label = label or ("" if negatives else next((name for name in _SCORES if name in columns), ""))
        if negatives and label:
            raise UserError("Rows have either a score or texts that do not match. Leave data.label out.")
        taken = {text, second, label, *negatives}
        usual = [pair for pair in _PAIRS if set(pair) <= set(columns.names) - {label, *negatives}]
        free = [name for name in usual[0] if name not in taken] if usual else columns.text_candidates(taken, 2)
        wanted = [text, second].count("")
        if wanted == 2 and len(free) == 3 and free[0].isdigit() and not (label or negatives):
            free, negatives = free[:2], (free[2],)  # as triplets are written without a header
        if wanted and len(free) != wanted:
            cause = f"the texts could be {' or '.join(free)}" if len(free) > wanted else "a row needs two texts"
            raise columns.ask("text" if free and not text else "second", cause)
        text, second = text or free.pop(0), second or free.pop(0)
        others = [column.name for column in columns.content({text, second, *negatives}) if column.kind == "number"]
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
                yield from self._to_embed(columns, rows)
                continue
            roles = self._roles(columns, self._given_roles(columns))
            if self.label and not roles.label:
                raise MissingLabels(path)
            if not roles.label:
                yield from (self._example(row, roles, None) for row in rows)
                continue
            scores = ((row.where, self.label_in(row.cells.get(roles.label)), row) for row in rows)
            for score, row in self.labelled(scores, path, classes=False):
                yield self._example(row, roles, _number(score, row))

    def _given_roles(self, columns: Columns) -> _Roles:
        """The run's columns, as far as this table has them."""
        text, second, label = map(column_name, (self.text, self.second, self.label))
        negatives = tuple(name for name in map(column_name, self.negatives) if name in columns)
        text, second, label = (name if name in columns else "" for name in (text, second, label))
        return _Roles(text, second, negatives, label)

    def _example(self, row: Row, roles: _Roles, score: float | None) -> TextExample:
        texts = [as_json(row.cells.get(name)) for name in (roles.text, roles.second)]
        for name, value in zip(roles[:2], texts, strict=True):
            if isinstance(value, list):
                raise UserError(f"{row.where}: '{name}' holds a list. Give a row for each of its texts.")
            if is_blank(value):
                raise UserError(f"{row.where}: '{name}' is empty. Mend or remove that row.")
        cells = (as_json(row.cells.get(name)) for name in roles.negatives)
        negatives = chain.from_iterable(cell if isinstance(cell, list) else [cell] for cell in cells)
        others = tuple(checked_text(value, row.where) for value in negatives if not is_blank(value))
        text, second = (checked_text(value, row.where) for value in texts)
        return TextExample(row.where, text, second, score, choices=others, row=row)

    def _to_embed(self, columns: Columns, rows: Iterable[Row]) -> Iterator[TextExample]:
        given = self._given_roles(columns)
        if self.text and not self.second and not given.text:
            columns.named("text", self.text)
        usual = next((pair for pair in _PAIRS if set(pair) <= set(columns.names)), None)
        names = tuple(dict.fromkeys(filter(None, given[:2]))) or usual or columns.texts()
        for row in rows:
            text, *second = (text_in(row, name, needed=False) for name in names)
            yield TextExample(row.where, text, second[0] if second else None, row=row)

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[TextExample]:
        """Each is a text, a pair of texts, or a dict by column. A text is never split at [SEP]."""
        for number, given in enumerate(inputs, 1):
            where = f"input {number}"
            if isinstance(given, Mapping):
                row = Row.of(where, given)
                yield from self._to_embed(Columns([row], where), [row])
            elif given is None or isinstance(given, str):
                yield TextExample(where, checked_text(given or "", where))
            else:
                text, second = given_texts(given, where, 2)
                yield TextExample(where, text, second)

    def show(self, example: TextExample) -> str:
        texts = PAIR_SEPARATOR.join(f'"{shortened(text, 60)}"' for text in example.texts)
        others = "".join(f', not "{shortened(text, 60)}"' for text in example.choices[:1])
        return texts + others + ("" if example.label is None else f" -> {example.label}")

    def identities(self, examples: Sequence[TextExample]) -> Iterable[str]:
        return ["\0".join(example.texts) for example in examples]


def _number(score: Any, row: Row) -> float:
    number = parse_number(int(score) if isinstance(score, bool) else score, decimal_comma=row.decimal_comma)
    if number is None or math.isnan(number):
        raise UserError(
            f"{row.where}: the score '{score}' is not a plain number. {how_to_write(score)} "
            f"Classes become scores with --set 'data.rename_labels={score}->1,OTHER->0'."
        )
    return number
