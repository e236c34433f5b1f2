"""The one way to find columns: what each of them evidently holds, and which are the label, the texts and the features.

A column gets a role on good evidence only. Where that is lacking, the user is asked, with the candidates.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np

from zoo_core import Labels, MissingLabels, UserError, column_name, dates, generator, suggest
from zoo_datasets.tables.cells import Cells, rows_in
from zoo_datasets.tables.joined import separator_of
from zoo_datasets.tables.numerals import MISSING, Notation, amount_in, holds_no_amount, is_number
from zoo_datasets.tables.rows import Row, as_list, is_blank, scalar, spellings_of

SAMPLE, MOST_TOKENS = 5000, 4
_CELLS_IN_SAMPLE, _CELLS_SEARCHED = 500_000, 30_000_000
LABEL_NAMES = ("label", "labels", "target", "class", "click", "y")
TEXT_NAMES = ("text", "sentence")
PAIR_NAMES = (
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "answer"),
    ("text", "text_pair"),
)
Kind = Literal["empty", "nested", "row number", "date", "number", "prose", "word"]

_ROW_NUMBER = re.compile(r"id|idx|index|row|unnamed: \d+")
_OWNERS = "user|item|movie|product|customer|client|session|order|store|shop|account|member|device|passenger|doc|u|uu|gu"
_ID_NAME = re.compile(rf"(.*[ _.-])?(?i:id|idx|index|({_OWNERS})id)|.*[a-z](Id|ID)|(?i:unnamed: \d+)")
_LIKE_A_LABEL = re.compile("label|class|categor|sentiment|rating|stars|intent|topic|emotion|polarity|标签|类别")
_OTHER_DATE = re.compile(r"\d\d?\W+[^\W\d]{3,}\W+(19|20)\d\d|\d{4}-?W\d\d")  # a month in any language, or a week
_FEWEST_TO_TELL = 20


def is_id_name(spelled: str) -> bool:
    """True for names such as id, user_id, userId and customerID, and not for `paid`."""
    return bool(_ID_NAME.fullmatch(spelled.strip()))


def is_prose(text: str) -> bool:
    """Whether it has several words, or a longer run of a script that has no spaces."""
    return len(text.split()) > 2 or (len(text) > 6 and text[0] > "\u0e00")


class Column:
    """A sample of the cells of one column, in the table's order."""

    def __init__(
        self, name: str, spelled: str, cells: Iterable[Any], notation: Notation | None = None, rows: Sequence[int] = ()
    ) -> None:
        """`rows` says which of the table's rows they are, from 0, unless they are the first."""
        self.name, self.spelled, self.cells = name, spelled, list(map(scalar, cells))
        self.notation, self.rows = notation or Notation(), rows or range(len(self.cells))

    def with_cells(self, cells: Iterable[Any]) -> "Column":
        """The same column with other cells, such as labels that were renamed."""
        return Column(self.name, self.spelled, cells, self.notation, self.rows)

    @cached_property
    def values(self) -> list[Any]:
        """The cells that are not empty."""
        return [cell for cell in self.cells if not is_blank(cell)]

    @cached_property
    def texts(self) -> list[str]:
        return [str(value).strip() for value in self.values]

    @cached_property
    def distinct(self) -> set[str]:
        """The different values, in lower case."""
        return {text.lower() for text in self.texts}

    @cached_property
    def kind(self) -> Kind:
        texts = self.texts
        if not texts:
            return "empty"
        if any(isinstance(value, dict | np.ndarray) for value in self.values) or all(
            as_list(value) is not None for value in self.values
        ):
            return "nested"
        if _ROW_NUMBER.fullmatch(self.name) or (self.name == "1" and self.counts_rows):
            return "row number"
        if self.is_plain:
            return "number"
        words = {text for text in set(texts) if not any(map(str.isdigit, text))}  # such as `unknown`
        dated = [text for text in texts if text not in words]
        if dated and len(words) <= MOST_TOKENS and (dates.orders(dated) or all(map(_OTHER_DATE.fullmatch, dated))):
            return "date"
        if self._holds_amounts:
            return "number"
        return "prose" if sum(map(is_prose, texts)) > len(texts) / 2 else "word"

    @cached_property
    def is_plain(self) -> bool:
        """Whether every cell that is not missing is a number as programs write it. This spares a look at each."""
        try:
            numbers = np.array([text for text in self.texts if text.lower() not in MISSING], float)
        except ValueError:
            return False
        has_points = self.notation.mark(self.name) in ("", "point")
        return has_points and bool(len(numbers)) and np.isfinite(numbers).all() and "_" not in "".join(self.texts)

    @cached_property
    def _holds_amounts(self) -> bool:
        """Whether its cells are numbers, bare or in a frame that they share, apart from a few other tokens."""
        if self.share_of_numbers >= 0.9:  # the other tokens are then settled, or asked about
            return True
        amounts = {text: amount_in(text) for text in set(self.texts) if not holds_no_amount(text)}
        units = {amount.unit for amount in amounts.values() if amount}
        words = {text.lower() for text in amounts if not re.search(r"\d", text)}
        count = sum(map(bool, amounts.values()))
        if len(units) > 1 and all(re.match(r"[A-Z]\d", text) for text, amount in amounts.items() if amount):
            return False  # codes such as E11.9 and K21.0
        # With few values, `3 stars` and `36 months` are as good as any other words.
        is_varied = count > _FEWEST_TO_TELL and count >= 0.9 * (len(amounts) - len(words))
        return is_varied and len(units) <= MOST_TOKENS and len(words) <= count / 2

    @cached_property
    def share_of_numbers(self) -> float:
        """The share of numbers among the cells that are no mark for a missing value, such as NA."""
        if self.is_plain:
            return 1.0
        known = {text: is_number(text) for text in set(self.texts) if not holds_no_amount(text)}
        counted = [known[text] for text in self.texts if text in known]
        return sum(counted) / len(counted) if counted else 0.0

    @cached_property
    def numbers(self) -> np.ndarray:
        """The amount in each cell, whatever its unit, or NaN where it has none."""
        if self.is_plain:
            return np.array(
                [np.nan if is_blank(c) or str(c).strip().lower() in MISSING else c for c in self.cells], float
            )
        mark = "comma" if self.notation.mark(self.name) == "comma" else "point"
        amounts = (amount_in(str(cell)) for cell in self.cells)
        return np.array([amount and amount.value(mark) for amount in amounts], float)

    @property
    def counts_rows(self) -> bool:
        counted = (
            all(text == str(row + first) for text, row in zip(self.texts, self.rows, strict=False)) for first in (0, 1)
        )
        return len(self.texts) > 2 and any(counted)

    @property
    def is_id(self) -> bool:
        return is_id_name(self.spelled)

    @property
    def is_constant(self) -> bool:
        return len(self.distinct) == 1 and len(self.values) >= _FEWEST_TO_TELL

    @property
    def is_always_new(self) -> bool:
        return len(set(self.texts)) == len(self.texts) >= _FEWEST_TO_TELL

    @cached_property
    def keys(self) -> set[str]:
        """Its values as labels, for which 1 and 1.0 are the same."""
        return {Labels.key(text) for text in self.distinct}

    @property
    def is_flag(self) -> bool:
        """Whether it says yes or no, in any usual spelling."""
        return self.keys == {"-1", "1"} or (
            len(self.keys) == 2 and {*map(Labels.TRUTHS.get, self.keys)} == {False, True}
        )

    @property
    def has_fractions(self) -> bool:
        return self.kind == "number" and bool(np.nansum(self.numbers % 1))

    def has_few_values(self, most: int = 200) -> bool:
        return 2 <= len(self.distinct) <= max(2, min(len(self.values) // 2, most))

    @cached_property
    def separator(self) -> str:
        """What evidently joins several values in a cell, as in `Action|Comedy`."""
        separator, is_sure = separator_of(self.texts) if self.kind in ("word", "prose") else ("", False)
        return separator if is_sure else ""


class Columns:
    """A sample of a table's rows, by column. It finds the columns that options name, or that are fit for a role."""

    def __init__(self, rows: Iterable[Row], file: object, *, aside: Collection[str] = ()) -> None:
        """`aside` names columns that have another use, and so are never found for a role."""
        top = list(islice(rows, SAMPLE))
        self.file, self.count, self.aside = file, len(top), set(map(column_name, aside))
        self.total = self.count
        """How many rows the sample was drawn from."""
        self.table: Callable[[], Iterable[Cells]] = lambda: [Cells.of_rows(top, None)]
        """Gives all of those rows."""
        self.questions: list[str] = []
        self.notation = top[0].notation if top else Notation()
        self._columns = {
            name: Column(name, spelled, [row.cells.get(name) for row in top], self.notation)
            for name, spelled in spellings_of(top).items()
        }

    @classmethod
    def of_table(cls, table: Callable[[], Iterable[Cells]], file: object, *, aside: Collection[str] = ()) -> "Columns":
        """Draws the sample from all over a table, since a sorted one begins unlike the rest."""

        def searched() -> Iterator[Cells]:
            count = 0
            for cells in table():
                yield cells
                if (count := count + len(cells) * len(cells.columns)) > _CELLS_SEARCHED:
                    return

        total, spellings = 0, dict[str, str]()
        for cells in searched():
            total, spellings = total + len(cells), spellings | dict(cells.spellings)
        size = min(total, SAMPLE, max(_CELLS_IN_SAMPLE // max(len(spellings), 1), 250))
        rows, first = np.sort(generator("sample").choice(total, size, replace=False)), 0
        sample: dict[str, list[Any]] = {name: [] for name in spellings}
        for cells in searched():
            chosen, first = cells[np.isin(np.arange(first, first + len(cells)), rows)], first + len(cells)
            for name, values in sample.items():
                values += chosen.values(name)
        self = cls(islice(rows_in(table()), 1), file, aside=aside)
        self.count, self.total, self.table = size, total, searched
        self._columns = {n: Column(n, spellings[n], sample[n], self.notation, rows.tolist()) for n in spellings}
        return self

    @property
    def names(self) -> list[str]:
        """The names of the columns, in lower case and in the table's order."""
        return list(self._columns)

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> Column:
        return self._columns[name] if name in self._columns else Column(name, name, ())

    def need_rows(self) -> "Columns":
        """Refuses a table that has no rows, and returns any other."""
        if not self._columns:
            raise UserError(f"{self.file} has no rows. Give a file with examples in it.")
        return self

    def named(self, option: str, name: str) -> str:
        """The column that `data.OPTION` names, by its name or by its number from 1. Empty if the option is."""
        wanted = column_name(name)
        if not wanted or wanted in self._columns:
            return wanted
        if wanted.isascii() and wanted.isdigit() and 1 <= int(wanted) <= len(self._columns):
            return self.names[int(wanted) - 1]
        near = suggest(wanted, self.names)
        raise UserError(f"{self.file} has no column '{name}' (data.{option}).{near} It has {self._listed}.")

    def ask(self, option: str, cause: str) -> UserError:
        """The error that leaves a choice to the user."""
        return UserError(
            f"{self.file}: {cause}. Its columns are {self._listed}. Say which with --set data.{option}=NAME."
        )

    def doubt(self, question: str) -> None:
        """Notes what only the user can settle, with the option that does. `profile` asks all such questions at once."""
        self.questions.append(question)

    def no_label(self) -> UserError:
        """The error for a table in which no column is evidently the label."""
        return MissingLabels(f"{self.file} (its columns are {self._listed}; --set data.label=NAME names the label's)")

    def content(self, taken: Collection[str] = ()) -> list[Column]:
        """The columns that are not taken or empty, and that do not just number, name or date the rows."""
        return [
            column
            for column in self._free(taken)
            if not (column.is_id or column.counts_rows or column.kind in ("empty", "row number", "date"))
        ]

    def usual_label(self, taken: Collection[str] = (), usual: Sequence[str] = LABEL_NAMES) -> str | None:
        """The column with a label's usual name. A `y` between an `x` and further columns is a coordinate."""
        names = [column.name for column in self._free(taken)]
        is_coordinate = "y" in names[:-1] and "x" in names[: names.index("y")]
        named = [name for name in usual if name in names and not (name == "y" and is_coordinate)]
        return "label" if "label" in named else self._only(named)

    def label_beside_texts(self, taken: Collection[str]) -> str | None:
        """The only column that could be the label of a table of texts, where none has a label's usual name."""
        others = [column for column in self.content(taken) if not column.is_constant]
        short = [column for column in others if column.kind != "prose" and _mean_length(column) <= 30]
        numbers = [column for column in others if column.kind == "number"]
        few = [column for column in short if column.has_few_values() or column.separator]
        if len(few) == 1 and not _LIKE_A_LABEL.search(few[0].name):
            few += [column for column in numbers if column.has_fractions and column not in few]  # a score or a price
        lists = [column for column in others if column.kind == "nested"]
        long = [column for column in others if 2 <= len(column.distinct) <= len(column.values) / 4 or column.separator]
        has_text = bool(taken) or len(long) < len(others)
        return self._only([column.name for column in few or numbers or lists or (long if has_text else [])])

    def flag_columns(self, taken: Collection[str], least: int) -> list[str]:
        """The columns beside the texts, if there are at least `least` and all hold only 0 and 1."""
        others = [column for column in self.content(taken) if column.kind != "prose"]
        flags = [column.name for column in others if column.keys <= {"0", "1"} or column.keys <= {"false", "true"}]
        rivals = [column for column in others if column.name not in flags and column.has_few_values()]
        return flags if len(flags) >= least and not rivals else []

    def label_among_features(self, taken: Collection[str], *, takes: Literal["two", "numbers", "any"]) -> str:
        """The label of a table of features. Any column could be it, so zoo asks unless the signs are clear.

        `two` is for a model of two classes, and `numbers` for one whose inputs cannot be words.
        """
        others = [column for column in self.content(taken) if not column.is_constant]
        few = [column for column in others if column.has_few_values(20)]
        edges = others[:1] + others[-1:]
        if takes == "two":
            found = [column for column in few if len(column.keys) == 2]
            flags = [column for column in found if column.is_flag]
            found = flags if len(flags) == 1 and flags[0] in edges else found
            if not found:
                raise MissingLabels(
                    f"{self.file} (no column has just two values; --set data.label=NAME names the label's)"
                )
            is_sure = found[0].is_flag or found[0] in edges
        elif takes == "numbers":
            found = [column for column in few if column.share_of_numbers == 0] or few
            is_sure = bool(found) and (found[0].share_of_numbers == 0 or found[0] in edges)
        else:
            found, is_sure = [*few, *(column for column in others[-1:] if column not in few)], few == others[-1:]
        if len(found) == 1 and is_sure:
            return found[0].name
        candidates = [column.name for column in (found if len(found) > 1 else others)]
        raise self.ask(
            "label", f"the label could be {' or '.join(candidates)}" if candidates else "no column is a label"
        )

    def usual_texts(self, taken: Collection[str] = (), most: int = 2) -> tuple[str, ...]:
        """The columns with the usual names of a pair of texts, or of one."""
        free = {column.name for column in self._free(taken)}
        options = [*(PAIR_NAMES if most > 1 else ()), *((name,) for name in TEXT_NAMES)]
        if self["answer"].is_flag and not (any(taken) or free & {*LABEL_NAMES}):  # a yes or no is then the label
            free.discard("answer")
        return next((names for names in options if set(names) <= free), ())

    def text_candidates(self, taken: Collection[str] = (), least: int = 1) -> list[str]:
        """The columns of prose, or if those are too few, all that hold words."""
        words = [column for column in self.content(taken) if column.kind in ("prose", "word")]
        varied = [column for column in words if not column.is_constant]
        tiers = [column for column in varied if column.kind == "prose"], varied, words
        return [column.name for column in next((tier for tier in tiers if len(tier) >= least), words)]

    def texts(self, taken: Collection[str] = (), most: int = 2) -> tuple[str, ...]:
        """The one or two columns that hold a row's texts. None of those that are `taken`, such as the label, is one."""
        found = self.usual_texts(taken, most) or tuple(self.text_candidates(taken))
        if not found and len(self.names) == 1 and self.names[0] not in taken:
            return (self.names[0],)
        if not 1 <= len(found) <= most:
            raise self.ask("text", f"the text could be {' or '.join(found)}" if found else "no column holds text")
        return found

    @property
    def _listed(self) -> str:
        if len(self.names) == 1 and isinstance(self.file, Path):
            return f"{self.names[0]} alone, unless --set data.delimiter=X splits it"
        return ", ".join(self.names)

    def _free(self, taken: Collection[str]) -> list[Column]:
        return [column for name, column in self._columns.items() if name not in taken and name not in self.aside]

    def _only(self, candidates: Sequence[str]) -> str | None:
        if len(candidates) > 1:
            raise self.ask("label", f"the label could be {' or '.join(candidates)}")
        return candidates[0] if candidates else None


def with_columns(rows: Iterator[Row], file: object, *, aside: Collection[str] = ()) -> tuple[Columns, Iterator[Row]]:
    """The columns of the first 200 rows, and all the rows."""
    top = list(islice(rows, 200))
    return Columns(top, file, aside=aside), chain(top, rows)


def _mean_length(column: Column) -> float:
    return sum(map(len, column.texts)) / len(column.texts)


def refuse_overlap(roles: Mapping[str, Iterable[str]]) -> None:
    """`roles` holds the columns that each option names. Above all, a label is never an input."""
    seen: dict[str, str] = {}
    for option, names in roles.items():
        for name in filter(None, names):
            if seen.setdefault(name, option) != option:
                raise UserError(
                    f"data.{seen[name]} and data.{option} both name the column '{name}'. Change one of them."
                )
