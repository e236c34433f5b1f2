"""Questions as examples, and from tables: with an answer in a context, or with choices."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from zoo_core import Labels, MissingLabels, UserError, column_name, say, shell_option
from zoo_datasets.tables.columns import Columns
from zoo_datasets.tables.rows import Row, as_json, as_list, as_object, is_blank
from zoo_datasets.text import tasks
from zoo_datasets.text.examples import PAIR_SEPARATOR, TextExample, checked_text, text_in
from zoo_datasets.text.spans import cuts_word

GAP = "[MASK]"
_QUESTIONS = ("question", "query", "question_text")
_CONTEXTS = ("context", "passage", "paragraph", "article", "document")
_ANSWERS = ("answers", "answer", "answer_text")
_STARTS = ("answer_start", "answer_starts", "start")
_STEMS = (*_QUESTIONS, "question_stem", "startphrase", "sentence", "goal", "premise", "ctx", "text", "prompt")
_CHOICE_LISTS = ("choices", "options", "candidates", "endings", "choice")
_CHOICE = re.compile(r"(choice|option|ending|answer|sol|op)[ _]?(\d\d?|[a-j])")
_RIGHT_CHOICES = ("label", "answer", "answerkey", "answer_key", "correct", "correct_answer", "gold", "target")
KNOWN_NAMES = {*_QUESTIONS, *_CONTEXTS, *_ANSWERS, *_CHOICE_LISTS}


class Answer(NamedTuple):
    """A true answer to a question, and its first character in the context, if it stands there."""

    text: str
    start: int | None


def question(row: Row, text: Any, context: Any, answers: Sequence[Answer] | None) -> TextExample:
    """An answer that is not at its offset is looked for nearest to it: published sets have a few such."""
    text, context = checked_text(text, row.where), checked_text(context, row.where)
    if answers is None:
        return TextExample(row.where, text, context, row=row)
    found = tuple(_located(checked_text(words, row.where), start, context, row.where) for words, start in answers)
    if all(answer.start is None for answer in found):
        found = tuple(_in_any_case(answer.text, context) for answer in found)
    return TextExample(row.where, text, context, found, row=row)


def answerable(examples: Iterable[TextExample], marks: Sequence[str], *, skip: bool) -> Iterator[TextExample]:
    """Refuses or leaves out the questions that have answers, none of which stands in the context."""
    lacking, first = Counter[str](), ""
    for example in examples:
        if example.label and all(answer.start is None for answer in example.label):
            lacking[example.label[0].text] += 1
            first = first or f"{example.where}: the answer '{example.label[0].text}' does not stand in the context"
        else:
            yield example
    count = lacking.total()
    if count and not skip:
        recurring = [text for text, times in lacking.most_common(3) if times > 1]
        naming = shell_option("data.unanswerable", [*marks, *(recurring or ["ANSWER"])])
        raise UserError(
            f"{first}. Questions like that: {count:,}. Copy each answer from its context, or add --set "
            f"data.skip_bad=true to leave them out. Name any that mean 'no answer', as in {naming}."
        )
    if count:
        say(f"Left out {count:,} questions like this one. {first}.", once=True)


def _in_any_case(text: str, context: str) -> Answer:
    """The answer as the context spells it, if only case, spacing, or quotes and a full stop around it differ."""
    spellings = (text, unicodedata.normalize("NFC", text).strip(" \"'“”.。!") or text)
    patterns = (r"\s+".join(map(re.escape, each.split())) for each in spellings)
    for found in (found for pattern in patterns for found in re.finditer(pattern, context, re.IGNORECASE)):
        if not (cuts_word(context, found.start()) or cuts_word(context, found.end())):
            return Answer(found[0], found.start())
    return Answer(text, None)


def _located(text: str, start: Any, context: str, where: str) -> Answer:
    if start is not None and not re.fullmatch(r"-?\d{1,9}", Labels.key(start)):
        raise UserError(f"{where}: the answer's start is '{start}', not the number of a character. Mend that row.")
    near = max(int(Labels.key(start or 0)), 0)
    if not text.strip():
        raise UserError(f"{where}: an answer is empty. Remove it; a question may have no answers.")
    places = [place for place in (context.find(text, near), context.rfind(text, 0, near + len(text))) if place >= 0]
    return Answer(text, min(places, key=lambda place: abs(place - near), default=None))


def choice_question(row: Row, text: Any, context: Any, choices: Any, label: Any) -> TextExample:
    """`label` is the number of the right choice, from 0."""
    if not isinstance(choices, list | tuple) or len(choices) < 2:
        raise UserError(f"{row.where}: a question needs a list of at least two choices. Mend that row.")
    if label is not None and (not Labels.key(label).isdigit() or int(Labels.key(label)) >= len(choices)):
        raise UserError(f"{row.where}: the answer is none of the {len(choices)} choices. Mend that row.")
    return TextExample(
        row.where,
        checked_text(text, row.where),
        None if context is None else checked_text(context, row.where),
        None if label is None else int(Labels.key(label)),
        choices=tuple(checked_text(choice, row.where) for choice in choices),
        row=row,
    )


def typed(given: Any, kind: str, where: str) -> TextExample:
    """Reads `question [SEP] context`, `question [SEP] choice [SEP] choice ...`, or the same parts as a list."""
    parts = given.split(PAIR_SEPARATOR, 1 if kind == tasks.QUESTIONS else -1) if isinstance(given, str) else given
    parts = list(parts) if hasattr(parts, "__len__") else []
    if kind == tasks.QUESTIONS and len(parts) == 2:
        return question(Row(where, {}), parts[0], parts[1], None)
    if kind == tasks.CHOICES and len(parts) > 2:
        return choice_question(Row(where, {}), parts[0], None, parts[1:], None)
    wanted = "context" if kind == tasks.QUESTIONS else "first choice [SEP] second choice ..."
    raise UserError(f"{where}: this model answers questions. Write: question [SEP] {wanted}")


@dataclass(frozen=True)
class QuestionTable:
    """The columns of a table of questions. The fields are named as the `data` options that hold them."""

    task: str
    text: str
    second: str
    label: str
    choices: tuple[str, ...]
    choice_labels: str
    unanswerable: tuple[str, ...] = ()

    @classmethod
    def find(
        cls, data: Any, columns: Columns, *, labels: bool, strict: bool, recognising: bool = False
    ) -> "QuestionTable | None":
        """Finds the columns, or None if the task is open and the table is not plainly one of questions.

        With `strict`, as for the training file, a named column must be there. Otherwise a usual name will do.
        """

        def column(option: str, usual: Iterable[str]) -> str:
            given = getattr(data, option)
            if given and (strict or column_name(given) in columns):
                return columns.named(option, given)
            return next((name for name in usual if name in columns), "")

        if data.choices and (strict or all(column_name(name) in columns for name in data.choices)):
            choices = tuple(columns.named("choices", name) for name in data.choices)
        else:
            choices = _usual_choices(columns, expected=bool(data.task))
        evident = tasks.CHOICES if choices else tasks.QUESTIONS
        kind = data.known.kind if data.task else evident
        is_open, is_choice = not (data.task or data.choices), kind == tasks.CHOICES
        text = column("text", _STEMS if is_choice else _QUESTIONS)
        second = column("second", (name for name in _CONTEXTS if name != text))
        label = column("label", _RIGHT_CHOICES if is_choice else _ANSWERS)
        if (
            recognising
            and text
            and label
            and not (second or is_choice or columns.usual_label())
            and columns[label].kind != "nested"
        ):
            prose = [each.name for each in columns.content({text, label}) if each.kind == "prose"]
            second = next((name for name in prose if _marks_of_no_answer(columns, label, name) is not None), "")
        may_be_spans = recognising and text and second and label and not is_choice
        marks = _marks_of_no_answer(columns, label, second) if may_be_spans else None
        if is_open and not (text and label and (is_choice or marks is not None)):
            return None
        for option, role, found in (
            ("text", "question", text),
            ("choices", "choices", choices) if is_choice else ("second", "context", second),
        ):
            if not found:
                raise columns.ask(option, f"no column has a usual name for the {role}")
        if data.second and not second and isinstance(columns.file, Path):
            raise columns.ask("second", f"this model reads a context in '{data.second}'")
        if labels and not (label and columns[label].values):
            raise columns.no_label()
        if not is_choice:
            # Of several marks, some may be true answers, such as yes and no. Reading the rows asks about those.
            is_sure = marks and len(marks) == 1 and marks != ["yes"]
            return cls(
                kind, text, second, label, (), "", data.unanswerable or tuple(marks if marks and is_sure else ())
            )
        way = _way_of_labels(columns, label, choices, data.choice_labels, strict=strict) if labels else ""
        return cls(kind, text, second, label, choices, way)

    @property
    def description(self) -> str:
        roles = {"Question": [self.text], "Context": [self.second], "Choices": self.choices, "Answer": [self.label]}
        named = (f" {role}: {', '.join(map(repr, names))}." for role, names in roles.items() if any(names))
        marks = "".join(f" The answer {mark!r} means that there is none." for mark in self.unanswerable)
        return f"Task: {self.task}.{''.join(named)}{marks}"

    def examples(self, rows: Iterable[Row], *, labels: bool) -> Iterator[TextExample]:
        """The example of each row. A question without an answer is unanswerable."""
        for row in rows:
            text, context = (text_in(row, name, needed=labels) if name else None for name in (self.text, self.second))
            if self.task == tasks.QUESTIONS:
                yield question(row, text, context, self._answers(row) if labels else None)
                continue
            choices = _choices_of([row.cells.get(name) for name in self.choices])
            label: Any = row.cells.get(self.label)
            number = _WAYS[self.choice_labels](Labels.key(label), choices) if labels else None
            if labels and number is None:
                raise UserError(
                    f"{row.where}: the label '{label}' names none of the choices ({self.choice_labels}, as "
                    "data.choice_labels has it). Mend that row."
                )
            yield choice_question(row, text, context, choices, number)

    def _answers(self, row: Row) -> list[Answer]:
        if self.label not in row.cells:
            raise UserError(f"{row.where}: '{self.label}' is missing. Give it, as an empty list if there is no answer.")
        cell = _nested(row.cells[self.label])
        texts: Any
        if isinstance(cell, dict):  # as the library `datasets` has them
            texts, starts = cell.get("text"), cell.get("answer_start")
            if texts is None:
                raise UserError(f"{row.where}: the answers have no 'text'. Mend that row.")
        else:
            texts, starts = cell, next((_nested(row.cells[name]) for name in _STARTS if name in row.cells), None)
        texts, starts = _listed(texts), _listed(starts)
        if len(texts) == 1 and _folded(texts[0]) in map(_folded, self.unanswerable):
            return []
        return [
            Answer(text.get("text", ""), text.get("answer_start")) if isinstance(text, dict) else Answer(text, start)
            for text, start in zip(texts, [*starts, *[None] * len(texts)], strict=False)
        ]


def _listed(cell: Any) -> list[Any]:
    if is_blank(cell):
        return []
    return cell if isinstance(cell, list) else [cell]


def _nested(cell: Any) -> Any:
    """A list or an object, also where a CSV file spells one. An answer such as `[1]` stays a text."""
    cell = as_json(cell) if (named := as_object(cell)) is None else named
    listed = as_list(cell) if not isinstance(cell, str) or re.match(r"""\s*\[\s*['"{\]]""", cell) else None
    return cell if listed is None else listed


def _marks_of_no_answer(columns: Columns, label: str, context: str) -> list[str] | None:
    """The answers that recur without standing in their contexts. None if most of the others do not stand there either.

    BoolQ has the same columns, but its answers are classes. Where nothing else could be learned, a few spans will do.
    """
    found, lacking = Counter[str](), Counter[str]()
    for answer, text in zip(columns[label].cells, columns[context].cells, strict=True):
        if not is_blank(answer):
            is_there = (
                isinstance(_nested(answer), dict | list) or _in_any_case(str(answer), str(text)).start is not None
            )
            (found if is_there else lacking)[_folded(answer)] += 1
    least = max(3, columns.count / 50)
    marks = [answer for answer, count in lacking.items() if count >= least and count > found[answer]]
    others = sum(lacking[answer] for answer in lacking if answer not in marks)
    is_all = context in _CONTEXTS and label in _ANSWERS and len(columns.content()) == 3
    are_spans = found.total() > max(min(others, least) if is_all else others, least if marks else 0)
    are_classes = len(marks) > len(found) or columns[label].keys <= {"yes", "no", "true", "false", "maybe", "0", "1"}
    return marks if are_spans and not are_classes else None


def _folded(cell: Any) -> str:
    return " ".join(str(cell).casefold().split())


def _usual_choices(columns: Columns, *, expected: bool) -> tuple[str, ...]:
    """A row with too few choices does not hide their column, so that it is reported at its line."""
    for name in _CHOICE_LISTS:
        counts = [len(_choices_of([cell])) for cell in columns[name].values[:20]]
        if 2 * sum(count > 1 for count in counts) > len(counts) or (expected and any(counts)):
            return (name,)
    numbered = [name for name in columns.names if _CHOICE.fullmatch(name)]
    lettered = [name for name in "abcdefghij" if name in columns]
    is_run = len(lettered) > 2 and "".join(lettered) == "abcdefghij"[: len(lettered)]
    if len(numbered) > 1:
        return tuple(sorted(numbered, key=lambda name: (len(name), name)))
    return tuple(lettered) if is_run else ()


def _choices_of(cells: Sequence[Any]) -> list[Any]:
    """The choices in one cell with a list, or in a cell for each. Empty cells at the end are no choices."""
    if len(cells) == 1:
        content = _nested(cells[0])
        content = content.get("text", list(content.values())) if isinstance(content, dict) else content
        return as_list(content) or []
    kept = [as_json(cell) for cell in cells]
    while kept and is_blank(kept[-1]):
        kept.pop()
    return ["" if cell is None else cell for cell in kept]


def _numbered(first: int) -> Any:
    return lambda key, choices: int(key) - first if key.isdecimal() and 0 <= int(key) - first < len(choices) else None


def _by_letter(key: str, choices: Sequence[Any]) -> int | None:
    letter = re.fullmatch(r"\(?([a-z])\)?", key.lower())
    return number if letter and (number := ord(letter[1]) - ord("a")) < len(choices) else None


_WAYS = {
    "text": lambda key, choices: next((n for n, text in enumerate(choices) if Labels.key(text) == key), None),
    "letter": _by_letter,
    "from-0": _numbered(0),
    "from-1": _numbered(1),
}


def _way_of_labels(columns: Columns, label: str, choices: Sequence[str], stated: str, *, strict: bool) -> str:
    """The only way in which the labels name choices. A few rows that fit no way are reported at their lines."""
    listed = map(_choices_of, zip(*(columns[name].cells for name in choices), strict=True))
    rows = [
        (Labels.key(cell), each) for cell, each in zip(columns[label].cells, listed, strict=True) if not is_blank(cell)
    ]
    if {key for key, _ in rows} == {"-1"}:
        raise MissingLabels(f"{columns.file} (every row has -1 in place of a label)")
    fits = {way: [find(key, each) for key, each in rows] for way, find in _WAYS.items()}
    counts = {way: sum(number is not None for number in found) for way, found in fits.items()}
    best = [way for way in _WAYS if counts[way] == max(counts.values())]
    if stated and (strict or stated in best):
        return stated
    if any(fits[way] != fits[best[0]] for way in best) or not counts[best[0]]:
        raise UserError(
            f"{columns.file}: it is not clear how '{label}' names the right choice. Say so with "
            f"--set data.choice_labels={' or '.join(best)}."
        )
    return best[0]
