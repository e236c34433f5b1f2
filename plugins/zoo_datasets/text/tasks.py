"""The benchmark tasks that zoo knows by name, and how each is recognised."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from zoo_core import UserError

CLASSIFICATION, REGRESSION, TAGGING = "classification", "regression", "tagging"
MULTI_LABEL, QUESTIONS, CHOICES = "multi-label", "questions", "choices"
NO_MAJORITY = "-"
_INFERENCE = ("contradiction", "entailment", "neutral")
_ENTAILMENT = ("entailment", "not_entailment")


@dataclass(frozen=True)
class KnownTask:
    """A kind of task, or a benchmark's task with the columns that its files have."""

    texts: tuple[str, ...] = ()
    label: str = "label"
    marks: tuple[str, ...] = ()
    """Other columns that tell this task from the rest."""
    classes: tuple[str, ...] = ()
    """Its labels, where they are fixed, in the order in which Google's scripts number them."""
    kind: str = CLASSIFICATION
    metrics: tuple[str, ...] = ("accuracy", "loss")
    skips_no_majority: bool = False

    def fits(self, columns: Collection[str], labels: set[str]) -> bool:
        distinct = bool(self.marks) or self.classes not in ((), ("0", "1"))
        has_columns = all(name in columns for name in (*self.texts, self.label, *self.marks))
        return distinct and has_columns and (not self.classes or labels <= {*self.classes, NO_MAJORITY})


_PAIR = ("sentence1", "sentence2")
_WITH_F1 = ("f1", "accuracy", "loss")
_CORRELATIONS = ("pearson", "spearman", "loss")
TASKS: Mapping[str, KnownTask] = {
    CLASSIFICATION: KnownTask(metrics=("accuracy", "f1", "matthews", "loss")),
    MULTI_LABEL: KnownTask(kind=MULTI_LABEL, metrics=("f1", "macro_f1", "loss")),
    REGRESSION: KnownTask(kind=REGRESSION, metrics=_CORRELATIONS),
    TAGGING: KnownTask(kind=TAGGING, metrics=("f1", "precision", "recall", "loss")),
    QUESTIONS: KnownTask(kind=QUESTIONS, metrics=("f1", "exact_match", "loss")),
    CHOICES: KnownTask(kind=CHOICES),
    # GLUE
    "cola": KnownTask(("4",), "2", ("1", "3"), ("0", "1"), metrics=("matthews", "accuracy", "loss")),
    "sst-2": KnownTask(("sentence",), classes=("0", "1")),
    "mrpc": KnownTask(("#1 string", "#2 string"), "quality", ("#1 id",), ("0", "1"), metrics=_WITH_F1),
    "qqp": KnownTask(("question1", "question2"), "is_duplicate", ("qid1",), ("0", "1"), metrics=_WITH_F1),
    "sts-b": KnownTask(_PAIR, "score", ("old_index",), kind=REGRESSION, metrics=_CORRELATIONS),
    "mnli": KnownTask(_PAIR, "gold_label", classes=_INFERENCE, skips_no_majority=True),
    "qnli": KnownTask(("question", "sentence"), classes=_ENTAILMENT),
    "wnli": KnownTask(_PAIR, marks=("index",), classes=("0", "1")),
    "rte": KnownTask(_PAIR, marks=("index",), classes=_ENTAILMENT),
    # CLUE
    "tnews": KnownTask(("sentence",), marks=("label_desc",)),
    "iflytek": KnownTask(("sentence",), marks=("label_des",)),
    "afqmc": KnownTask(_PAIR, classes=("0", "1")),
    "ocnli": KnownTask(_PAIR, marks=("prem_id",), classes=_INFERENCE, skips_no_majority=True),
    "cmnli": KnownTask(_PAIR, classes=_INFERENCE, skips_no_majority=True),
    "wsc": KnownTask(("text",), marks=("target",), classes=("false", "true")),
    "csl": KnownTask(("keyword", "abst"), marks=("abst",), classes=("0", "1")),
    "cluener": KnownTask(("text",), kind=TAGGING, metrics=("f1", "precision", "recall", "loss")),
}
_OTHER_NAMES = {
    "cluewsc2020": "wsc",
    "ner": TAGGING,
    "squad": QUESTIONS,
    "cmrc2018": QUESTIONS,
    "c3": CHOICES,
    "chid": CHOICES,
}


@cache
def task_named(name: str) -> str:
    """The known name for a spelling such as `STSB` or `sst_2`."""
    spellings = {known.replace("-", ""): known for known in TASKS} | _OTHER_NAMES
    try:
        return spellings[name.lower().replace("-", "").replace("_", "")]
    except KeyError:
        raise ValueError(f"there is no task '{name}'. Use one of: {', '.join(TASKS)}.") from None


def mark_wsc_spans(text: str, target: Any, where: str) -> str:
    """The noun between underscores and the pronoun in brackets, as CLUE's own baseline marks them."""
    try:
        spans = [(target[f"span{n}_index"], target[f"span{n}_text"], marks) for n, marks in ((1, "__"), (2, "[]"))]
        in_place = all(text[start : start + len(words)] == words for start, words, _ in spans)
    except (KeyError, TypeError):
        in_place = False
    if not in_place:
        raise UserError(f"{where}: the spans in 'target' are not at their indices in the text. Mend that row.")
    inserts = [
        (start + offset, mark)
        for start, words, marks in spans
        for offset, mark in zip((0, len(words)), marks, strict=True)
    ]
    for _, (place, mark) in sorted(enumerate(inserts), key=lambda item: (item[1][0], item[0] % 2 == 0), reverse=True):
        text = text[:place] + mark + text[place:]
    return text
