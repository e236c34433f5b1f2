"""Works out which columns of a table hold the texts and the label, and what kind of task that makes."""

import re
from collections.abc import Sequence

import numpy as np

from zoo_core import UserError
from zoo_datasets.numerals import is_number, numbers_among
from zoo_datasets.roles import LABEL_NAMES, are_dates, counts_rows, named_labels
from zoo_datasets.tables import Row, scalar
from zoo_datasets.text.spans import TAG
from zoo_datasets.text.tasks import CLASSIFICATION, REGRESSION, TAGGING, TASKS

_LABEL_NAMES = (*LABEL_NAMES, "label_ids", "entities")
_PAIR_NAMES = (
    ("sentence1", "sentence2"), ("text1", "text2"), ("text_a", "text_b"), ("premise", "hypothesis"),
    ("question1", "question2"), ("question", "sentence"), ("question", "answer"), ("text", "text_pair"),
)  # fmt: skip
_TEXT_NAMES = ("text", "sentence")
_ID_NAME = re.compile(r"(.*[ _])?(id|idx|index|guid|uuid)|unnamed: \d+")
KNOWN_NAMES = {*_LABEL_NAMES, *_TEXT_NAMES, "id", "index"} | {name for pair in _PAIR_NAMES for name in pair}
KNOWN_NAMES |= {name for task in TASKS.values() for name in (*task.texts, task.label) if not name.isdigit()}
ENCODED = "input_ids"


class Sample:
    """The first rows of a table, by column."""

    def __init__(self, rows: Sequence[Row], file: object) -> None:
        self.file = file
        self.names = list(dict.fromkeys(name for row in rows for name in row.cells))
        cells = {name: [scalar(row.cells.get(name)) for row in rows] for name in self.names}
        self._values = {name: [v for v in column if v is not None and str(v).strip()] for name, column in cells.items()}

    def distinct(self, name: str) -> set[str]:
        return {str(value).strip().lower() for value in self._values.get(name, ())}

    def known_task(self) -> str | None:
        return next((name for name, task in TASKS.items() if task.fits(self.names, self.distinct(task.label))), None)

    def usual_label(self) -> str | None:
        named = named_labels(self.names, _LABEL_NAMES)
        if len(named) > 1 and "label" not in named:
            raise self._ambiguous("label", f"the label could be {' or '.join(named)}")
        return named[0] if named else None

    def label(self, texts: Sequence[str]) -> str | None:
        """The column with a usual name, else the only one with few values, else the only one of numbers."""
        if usual := self.usual_label():
            return usual
        others = [name for name in self._content() if name not in (*texts, *self.usual_texts())]
        candidates = [name for name in others if self._has_few_values(name)] or list(filter(self._is_numeric, others))
        if len(candidates) > 1:
            raise self._ambiguous("label", f"the label could be {' or '.join(candidates)}")
        return candidates[0] if candidates else None

    def usual_texts(self) -> tuple[str, ...]:
        options = [(ENCODED,), *_PAIR_NAMES, *((name,) for name in _TEXT_NAMES)]
        return next((names for names in options if set(names) <= set(self.names)), ())

    def texts(self, label: str | None) -> tuple[str, ...]:
        if usual := self.usual_texts():
            return usual
        words = [name for name in self._content() if name != label and not self._is_numeric(name)]
        prose = [name for name in words if self._is_prose(name)] or words
        if not 1 <= len(prose) <= 2:
            raise self._ambiguous(
                "text", f"the text could be {' or '.join(prose)}" if prose else "no column holds text"
            )
        return tuple(prose)

    def kind(self, label: str) -> str:
        values = self._values[label]
        if any(isinstance(value, np.ndarray) for value in values):
            raise UserError(
                f"{self.file}: each record has many labels. For tagging, give spans or BIO columns as text."
            )
        if any(isinstance(value, dict | list) for value in values):
            return TAGGING
        spelled = {str(value).strip() for value in values}
        if "O" in spelled and len(spelled) > 1 and all(map(TAG.fullmatch, spelled)):
            raise UserError(
                f"{self.file}: '{label}' holds tags. To tag, write a word, a space and its tag on each line, with an "
                "empty line between sentences. To classify each row alone, add --set data.task=classification."
            )
        numbers = numbers_among(values)
        if not numbers or len(numbers) < 0.9 * len(values):  # a few words among numbers are faults, and are reported
            return CLASSIFICATION
        if not all(number.is_integer() for number in numbers):
            return REGRESSION
        if len(set(numbers)) > max(20, len(numbers) / 2):
            raise UserError(
                f"{self.file}: '{label}' holds {len(set(numbers))} different whole numbers, which may be classes or "
                "amounts. Say which with --set data.task=classification or --set data.task=regression."
            )
        return CLASSIFICATION

    def _content(self) -> list[str]:
        """The columns that are not empty, and do not just number, name or date the rows."""
        spelled = {name: [str(value).strip() for value in values] for name, values in self._values.items() if values}
        return [
            name
            for name, own in spelled.items()
            if not (_ID_NAME.fullmatch(name) or counts_rows(own) or are_dates(own))
        ]

    def _is_numeric(self, name: str) -> bool:
        return sum(map(is_number, self._values[name])) >= 0.9 * len(self._values[name])

    def _has_few_values(self, name: str) -> bool:
        values = self._values[name]
        short = sum(len(str(value)) for value in values) / len(values) <= 30 and not self._is_prose(name)
        return short and 2 <= len(self.distinct(name)) <= max(2, min(len(values) // 2, 200))

    def _is_prose(self, name: str) -> bool:
        """Several words, or a longer run of a script that has no spaces."""
        texts = [str(value).strip() for value in self._values[name]]
        return sum(len(text.split()) > 2 or (len(text) > 6 and text[0] > "\u0e00") for text in texts) > len(texts) / 2

    def _ambiguous(self, option: str, cause: str) -> UserError:
        return UserError(
            f"{self.file}: {cause}. Its columns are {', '.join(self.names)}. Say which with --set data.{option}=NAME."
        )
