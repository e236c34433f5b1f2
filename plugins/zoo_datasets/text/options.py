"""The options of labelled text, and how a training file settles them: which task it is, and which columns hold what."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Ge

from zoo_core import MissingLabels, UserError, column_name, say
from zoo_datasets.formats import records
from zoo_datasets.tables.columns import LABEL_NAMES, PAIR_NAMES, TEXT_NAMES, Column, Columns, refuse_overlap
from zoo_datasets.tables.dataset import BINARY_TABLES, named_columns
from zoo_datasets.tables.label_lists import label_list_beside
from zoo_datasets.tables.target_data import TargetData
from zoo_datasets.text import annotations, inputs, questions, tasks
from zoo_datasets.text.spans import TAG, holds_spans, way_of_offsets

ENCODED = "input_ids"
TEXT_LABEL_NAMES = (*LABEL_NAMES, "label_ids", "entities", "spans")
_KNOWN_NAMES = {*TEXT_LABEL_NAMES, *TEXT_NAMES, "id", "index", *chain.from_iterable(PAIR_NAMES)} | {
    name for task in tasks.TASKS.values() for name in (*task.texts, task.label) if not name.isdigit()
}
_C3_FILE = re.compile(r"(c3-)?[dm]-(train|dev|test)\.json(\.gz)?")


class TextOptions(TargetData):
    """The half of `LabelledText` that finds and recognises files."""

    suffixes: ClassVar[Sequence[str]] = (
        r"\.jsonl?|\.ndjson",
        r"\.tsv",
        r"\.csv",
        r"\.(conll|bio|iob2?|bmes|txt)",
        BINARY_TABLES,
        *records.SUFFIXES,
    )
    takes: ClassVar[Sequence[str]] = ("rows", "texts", "examples", "lines")

    task: str = ""
    """classification, multi-label, regression, tagging, questions, choices, or a CLUE or GLUE task's name."""
    text: str = ""
    """The column of the text. Columns without a header are called 1, 2 and so on."""
    second: str = ""
    """The column of a pair's second text, or of a question's context."""
    choices: tuple[str, ...] = ()
    """For multiple choice: a column for each choice, or one column with a list of them."""
    choice_labels: Literal["", "text", "letter", "from-0", "from-1"] = ""
    """How the label names the right choice. Unset, it is recognised."""
    span_ends: Literal["", "exclusive", "inclusive"] = ""
    """Whether an entity's end is the place after its last character, or that character's. Unset, it is recognised."""
    span_units: Literal["", "characters", "utf-16"] = ""
    """What an entity's offsets count. In `utf-16` an emoji counts twice. Unset, it is recognised."""
    annotations: Literal["checked", "all"] = "checked"
    """`all` also reads what Prodigy marks as rejected, and each annotator's row of Label Studio's JSON-MIN."""
    unannotated: Literal["", "skip", "keep"] = ""
    """What to do with texts in which nothing is marked. Unset, they are kept, but a long run of them is an error."""
    unanswerable: tuple[str, ...] = ()
    """Answers that stand for no answer, such as N/A. Unset, one is recognised."""
    skip_bad: bool = False
    """Leave out the questions whose answer does not stand in the context, and count them."""
    max_length: Annotated[int, Ge(5)] = 128
    """Tokens in an example, with its markers. Longer ones are cut, and counted."""
    schema: str = ""
    """MindSpore's JSON schema for TFRecords. Unset, one beside them is used."""

    def __post_init__(self) -> None:
        if self.task:
            tasks.task_named(self.task)
        if (self.choices or self.choice_labels) and self.task and self.known.kind != tasks.CHOICES:
            raise ValueError(f"data.choices and data.choice_labels are for choices, not {self.task}.")
        super().__post_init__()

    @property
    def known(self) -> tasks.KnownTask:
        """The task, once it is recognised."""
        return tasks.TASKS[tasks.task_named(self.task or tasks.CLASSIFICATION)]

    @property
    def target_kind(self) -> str:
        return self.known.kind

    @property
    def header_names(self) -> Collection[str]:
        named = named_columns(self.text, self.second, self.label, self.split_by, *self.label_columns, *self.choices)
        return _KNOWN_NAMES | named | (questions.KNOWN_NAMES if self._has_questions else set())

    @property
    def _has_questions(self) -> bool:
        """Whether the task is one of questions, with answers or with choices."""
        return self.known.kind in (tasks.QUESTIONS, tasks.CHOICES)

    def find(self, folder: Path) -> dict[str, list[Path]]:
        splits = {role: path for path in self.contents(folder) if path.is_dir() and (role := self.role_of(path.name))}
        if any(map(self._has_class_folders, splits.values())):
            return {role: [path] for role, path in splits.items()}
        halves = [path for path in self.contents(folder) if _C3_FILE.fullmatch(path.name) and not self.train]
        if halves:  # each split of C3 is a file of dialogues and one of passages
            roles = {path: self.role_of(path.name) or "" for path in halves}
            return {role: [path for path in halves if roles[path] == role] for role in roles.values()}
        return super().find(folder) or ({"train": [folder]} if self._has_class_folders(folder) else {})

    def files_of_split(self, folder: Path) -> list[Path]:
        return [folder] if self._has_class_folders(folder) else super().files_of_split(folder)

    def _has_class_folders(self, folder: Path) -> bool:
        with suppress(UserError):
            return bool(self.formats_that_fit(self.format_of(folder)[1]))
        return False

    def side_files(self, files: Sequence[Path]) -> Sequence[Path]:
        is_read = self.known.kind == tasks.TAGGING and not self.label_names
        return [*super().side_files(files), *filter(None, map(label_list_beside, files if is_read else ()))]

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        format, file = self.name_format(files[0])
        if format.gives == "lines":
            Columns(islice(format.read(file), 1), files[0]).need_rows()
            raise no_columns(files[0])
        dictated = format.options(file)
        found = self._not_given(dictated)
        if format.gives == "examples":
            self._refuse_other_task(dictated.get("task", self.task), files[0])
            say(f"Task: {found.get('task', self.task)}.")
            return found
        data = replace(self, **found)
        with data.profile(files) as columns:
            found |= data._recognise_table(columns, files)
            return found | replace(self, **found)._check_texts(columns, is_named=bool(self.text))

    def _check_texts(self, columns: Columns, *, is_named: bool) -> dict[str, str]:
        """Doubts a column that holds no texts, unless the user has named it, and settles how offsets count."""
        if (text := columns.named("text", self.text)) != ENCODED and not is_named:
            inputs.doubt_texts(columns, text)
        if self.known.kind != tasks.TAGGING:
            return {}
        return way_of_offsets(columns, text, columns.named("label", self.label), self.span_ends, self.span_units)

    def _refuse_other_task(self, task: str, path: Path) -> None:
        if self.task and self.known.kind != tasks.TASKS[tasks.task_named(task)].kind:
            raise UserError(f"{path} holds examples for {task}, but data.task is {self.task}. Leave that option out.")
        for_tables = ("second", "label_columns", "label_separator", "choices", "choice_labels")
        if unused := [name for name in for_tables if getattr(self, name)]:
            raise UserError(f"{path} holds examples for {task}, which have no use for data.{unused[0]}. Leave it out.")

    def _recognise_table(self, columns: Columns, files: Sequence[Path]) -> dict[str, Any]:
        may_ask = self._has_questions or not (self.task or self.label_columns or self.label_separator)
        if may_ask and (
            table := questions.QuestionTable.find(self, columns, labels=True, strict=True, recognising=True)
        ):
            say(table.description)
            return self._not_given(asdict(table))
        text, second = columns.named("text", self.text), columns.named("second", self.second)
        flags = tuple(columns.named("label_columns", name) for name in self.flag_names(columns))
        label = "" if flags else columns.named("label", self.label)
        refuse_overlap({"text": [text], "second": [second], "label": [label], "label_columns": flags})
        is_open = not (self.text or self.label or flags)
        named = tasks.task_named(self.task) if self.task else None
        if is_open and not named:
            named = known_task(columns)
        known = tasks.TASKS[named or tasks.CLASSIFICATION]
        task_texts = known.texts if known.texts and set(known.texts) <= set(columns.names) - {label, *flags} else ()
        texts = tuple(filter(None, (text, second))) if text else task_texts
        if not (label or flags):
            label, flags = label_of(columns, (*texts, second), named)
        if not (flags or columns[label].values or self.unlabelled == "skip") or not (flags or label):
            raise columns.no_label()
        if second and not text:
            first = [name for name in task_texts if name != second] or texts_of(columns, {label, second, *flags})
            texts = first[0], second
        texts = texts or texts_of(columns, {label, *flags})
        found: dict[str, Any] = {"text": texts[0], "second": "".join(texts[1:]), "label": label}
        if flags:
            found |= {"task": tasks.MULTI_LABEL, "label_columns": tuple(columns[name].spelled for name in flags)}
        else:
            found |= self._task_of(columns, label, named, files[0])
        task = named or found["task"]
        kind = "" if task == tasks.TASKS[task].kind else f" ({tasks.TASKS[task].kind})"
        labels = " and ".join(map(repr, flags or [label]))
        say(f"Task: {task}{kind}. Text: {' and '.join(map(repr, texts))}. Label: {labels}.")
        # From here on a column goes by its name, not its number, since other files may have another order.
        renamed = {name: found[name] for name in ("text", "second", "label") if getattr(self, name).isdigit()}
        renamed |= {name: found[name] for name in ("rename_labels", "odd_labels") if name in found}
        return self._not_given(found) | renamed

    def _task_of(self, columns: Columns, label: str, named: str | None, path: Path) -> dict[str, Any]:
        named = named or (tasks.MULTI_LABEL if self.label_separator else None)
        labels = columns[label]
        kind = tasks.TASKS[named].kind if named else tasks.TAGGING if _holds_entities(labels, columns) else ""
        if kind == tasks.TAGGING:
            return {"task": named or kind}
        found = self.recognise_labels(columns, label, kind, path)
        return found | {"task": named or found["task"]}

    def fitting(self, earlier: Mapping[str, Any], files: Sequence[Path], *, same_task: bool) -> dict[str, Any]:
        """Those of an earlier run's columns that these files have too, where the options leave them open.

        `same_task` says that the earlier model's head is used as it is. Otherwise, on other data than that run's, a
        CLUE or GLUE task keeps its own columns, and a pair with usual names stays a pair.
        """
        found = {name: earlier.get(f"data.{name}", "") for name in ("text", "second", "label", "task")}
        if not found["text"] or found["text"] == ENCODED or self.text or self.second:
            return {}
        if files:
            found = self._fitting(found, files, same_task or self.names_data_of(earlier))
        return {f"data.{name}": value for name, value in found.items() if value and not getattr(self, name)}

    def _fitting(self, found: dict[str, Any], files: Sequence[Path], same_task: bool) -> dict[str, Any]:
        texts, label = tuple(column_name(found[name]) for name in ("text", "second") if found[name]), found["label"]
        try:
            if self.format_of(files[0])[0].gives not in ("rows", "texts"):
                return {}
            hoped = replace(self, text=found["text"], second=found["second"], label=self.label or label)
            columns = Columns(hoped.rows_of(files), files[0])
        except UserError:  # `recognise` will say so
            return {}
        if not all(columns[name].values for name in texts) or column_name(self.label) in texts:
            return {}
        has_label = not self.label and bool(columns[column_name(label)].values)
        # Without a header, the same numbers may stand for other columns.
        if texts[0].isdigit() and len(columns[texts[0]].distinct) < len(columns[label].distinct):
            return {}
        known = tasks.TASKS[tasks.task_named(self.task or known_task(columns) or tasks.CLASSIFICATION)]
        is_benchmark = bool(known.texts) and set(known.texts) <= set(columns.names)
        if not same_task and (is_benchmark or set(texts) < set(usual_texts(columns, ()))):
            return {}
        return found | {"label": label if has_label else "", "task": found["task"] if has_label and same_task else ""}


def label_of(columns: Columns, texts: Collection[str], task: str | None) -> tuple[str, tuple[str, ...]]:
    """The column of the label, or those of the labels, where no option names them."""
    known = tasks.TASKS[task or tasks.CLASSIFICATION]
    if known.texts and {*known.texts, known.label} <= set(columns.names) and known.label not in texts:
        return known.label, ()
    is_export = annotations.is_label_studios(columns)
    taken = {*filter(None, texts), *usual_texts(columns, ()), *(annotations.BOOKKEEPING if is_export else ())}
    if label := columns.usual_label(texts, TEXT_LABEL_NAMES):
        others = columns.content({*taken, label}) if is_export else []
        if rivals := [each.name for each in others if each.has_few_values() and each.kind == columns[label].kind]:
            raise columns.ask("label", f"the annotations could be in {label} or {rivals[0]}")
        return label, ()
    if task in (None, tasks.MULTI_LABEL) and (flags := columns.flag_columns(taken, least=2 if task else 3)):
        return "", tuple(flags)
    return columns.label_beside_texts(taken) or "", ()


def _holds_entities(labels: Column, columns: Columns) -> bool:
    if any(isinstance(value, np.ndarray) for value in labels.values):
        raise UserError(f"{columns.file}: each record has many labels. For tagging, give spans or BIO columns as text.")
    if "O" in labels.texts and len(labels.distinct) > 1 and all(map(TAG.fullmatch, labels.texts)):
        columns.doubt(
            f"'{labels.name}' holds tags. To tag, put an empty line between sentences, or give each sentence's id in "
            "the first column. To classify each row alone, add --set data.task=classification."
        )
    return any(map(holds_spans, labels.values))


def known_task(columns: Columns) -> str | None:
    fitting = (name for name, task in tasks.TASKS.items() if task.fits(columns.names, columns[task.label].distinct))
    return next(fitting, None)


def usual_texts(columns: Columns, taken: Collection[str]) -> tuple[str, ...]:
    return (ENCODED,) if ENCODED in columns else columns.usual_texts(taken)


def texts_of(columns: Columns, taken: Collection[str]) -> tuple[str, ...]:
    found = usual_texts(columns, taken) or columns.texts(taken)
    return found[::-1] if found[::-1] in inputs.PAIRS else found


def no_columns(path: Path) -> UserError:
    return MissingLabels(f"{path} (it is read as a text on each line; --set data.format=NAME names another layout)")
