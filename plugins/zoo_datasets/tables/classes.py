"""The base of the data sets whose labels may be classes, and the questions that it asks about those."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from zoo_core import Labels, Setup, UserError, Weights, a_few, say, shell_option
from zoo_datasets.tables.amounts import target_options
from zoo_datasets.tables.columns import Columns
from zoo_datasets.tables.dataset import LabelledData, ask_all
from zoo_datasets.tables.joined import separator_of
from zoo_datasets.tables.numerals import is_missing, is_number
from zoo_datasets.tables.targets import AMOUNTS, CLASSES, MOST_CLASSES_BY_ITSELF, SEVERAL, Target, target_of

_WHOLE = re.compile(r"-?\d{1,18}")
_WELL_ATTESTED = 10


class ClassData(LabelledData):
    """A data set whose labels may be classes. It decides whether they are, which they are, and which is positive."""

    task_names: ClassVar[Mapping[str, str]] = {CLASSES: CLASSES, AMOUNTS: AMOUNTS}
    """The tasks that it can be for, each with its name in `data.task`."""

    similar_labels: Literal["refuse", "merge", "keep"] = "refuse"
    """What to do with labels that differ only in spelling, such as pos and POS, or the codes 250 and 250.0."""
    odd_labels: Literal["refuse", "keep"] = "refuse"
    """What to do with labels that may be no classes: -1, NA, a slip in one row, or labels that hardly repeat."""
    classes: tuple[str, ...] = ()
    """Of two labels, both, with the positive one last. Unset, that is the one that says yes, or else the rarer."""

    def __post_init__(self) -> None:
        if self.classes and not len(self.classes) == len(set(self.classes)) == 2:
            raise ValueError("data.classes names two different labels, as in No,Yes.")
        super().__post_init__()

    def _recognise_target(
        self, columns: Columns, label: str, task: str = "", *, has_names: bool = False
    ) -> tuple[Target, dict[str, Any]]:
        """What the column `label` means, and the options that it settles, for `recognise` within `profile`.

        `task` is the one that the user has named, if any.
        """
        column = columns[label]
        labels = column.with_cells(map(self.label_in, column.cells)) if self.rename_labels else column
        has_comma = self.decimal == "comma" or columns.notation.has_commas_besides(label)
        target = target_of(labels, task, decimal_comma=has_comma, has_names=has_names)
        tasks = [self.task_names[name] for name in (target.task, target.rival) if name in self.task_names]
        if target.rival:
            columns.doubt(
                f"'{label}' {target.doubt}. Say which with --set data.task={' or --set data.task='.join(tasks)}."
            )
        elif not tasks and target.task == AMOUNTS:
            columns.doubt(
                f"'{label}' holds amounts, such as {labels.texts[0]}, and this recipe predicts classes. Group them "
                f"into ranges, or take each number as a class with --set data.task={self.task_names[CLASSES]}."
            )
        elif not tasks:
            columns.doubt(
                f"'{label}' holds several labels in a row, and this recipe predicts one. Give each label a column of "
                f"its own, and train on one at a time, or take each combination as a class with "
                f"--set data.task={self.task_names[CLASSES]}."
            )
        if self.classes and target.task != CLASSES:
            columns.doubt(f"data.classes is for two classes, and the task is {target.task}. Leave it out.")
        if target.task == AMOUNTS and not self.rename_labels:
            return target, target_options(columns, label)
        if target.task != CLASSES or target.flags:
            return target, {}
        counts = Counter(map(Labels.key, labels.texts))
        # Whoever names the task has answered these questions.
        is_answered = task and (hardly_repeat(counts) or labels.separator)
        options: dict[str, Any] = {"odd_labels": "keep"} if is_answered else {}
        others = set(counts) - {"-1"}
        is_beside_classes = 2 <= len(others) < len(counts) and others == set(map(str, range(len(others))))
        could_be_scale = len(others) == 2 and len(labels.values) < len(labels.cells)  # the blank rows are to be skipped
        is_kept = self.odd_labels == "keep" or "-1" in self._new_label_names or could_be_scale
        if self.unlabelled == "skip" and is_beside_classes and not is_kept:
            say("The label -1 is read as no label. --set data.odd_labels=keep keeps it as a class.")
            options["rename_labels"] = (*self.rename_labels, "-1->")
        return target, options

    def learn_classes(self, seen: Iterable[Any], origin: str) -> Labels:
        """The classes among the labels of all the training rows. It asks about those that may be none."""
        counts = Counter(seen)
        keys = similar(counts)
        questions = ask_of_spellings(counts, keys) if self.similar_labels == "refuse" else []
        if self.odd_labels == "refuse":
            questions += ask_of_odd_ones(counts, keys, self.rename_labels, self.task_names.values())
        ask_all(origin, questions)
        key_of = {"merge": keys.__getitem__, "keep": lambda label: str(label).strip()}.get(self.similar_labels)
        return Labels.learn(counts, origin, key_of)

    def refuse_similar(self, counts: Counter[str], origin: str) -> None:
        """Asks about names that differ only in spelling and are no classes of rows, such as the types of entities."""
        usual: dict[str, str] = {}
        meant = {name: usual.setdefault(Labels.loose_key(name), name) for name, _ in counts.most_common()}
        if self.similar_labels != "keep" and (twins := {name: other for name, other in meant.items() if name != other}):
            option = shell_option("data.rename_labels", [*self.rename_labels, *map("->".join, twins.items())])
            listed = a_few(f"{name!r} and {other!r}" for name, other in twins.items())
            raise UserError(
                f"{origin}: {listed} differ only in spelling. If they mean the same, add {option}. "
                "If not, add --set data.similar_labels=keep."
            )

    def positive_last(self, labels: Labels) -> tuple[str, ...]:
        """The names of two labels with the positive one last, which it tells the user. Empty if there are more."""
        places = [labels.lookup(name) for name in self.classes]
        if self.classes and (len(labels) != 2 or set(places) != {0, 1}):
            raise UserError(f"data.classes is {', '.join(self.classes)}, but the labels are {labels}. Leave it out.")
        if len(labels) != 2:
            return ()
        positive = self.positive_in(labels) if self.classes else positive_of(labels)
        say(f"The positive label is {labels.names[positive]}.")
        return labels.names[1 - positive], labels.names[positive]

    def settle_positive(
        self, setup: Setup, labels: Labels, weights: Weights | None, *, learned: Labels | None = None
    ) -> None:
        """Stores the positive one of two labels as `data.classes`. A run that gave the `weights` passes its own on.

        If `labels` come from the weights, give those of the data as `learned`: their counts show which is rarer.
        """
        if learned and learned.same_classes(labels):
            labels = learned
        earlier = tuple(((weights and weights.options) or {}).get("data.classes", ()))
        data = replace(self, classes=self.classes or (earlier if set(earlier) == set(labels.names) else ()))
        classes = data.positive_last(labels)
        # Weights that are imported without data leave it to the run that trains on from them.
        if classes and (labels.rows or data.classes or classes[0] != labels.names[0]):
            setup.refine({"data.classes": classes}, "the labels")

    def positive_in(self, labels: Labels) -> int:
        """The output of the positive class, for `Outcomes.of_classes`."""
        return labels.index(self.classes[1], "data.classes") if self.classes else 1


def positive_of(labels: Labels) -> int:
    """Of two labels, the one that says yes, or else the rarer, or else the second."""
    rows = labels.rows or [0, 0]
    says_yes = [Labels.truth_of(name) is True or name.lower() in ("pos", "positive") for name in labels.names]
    return max((0, 1), key=lambda index: (says_yes[index], -rows[index], index))


def hardly_repeat(counts: Counter[str]) -> bool:
    return len(counts) > max(MOST_CLASSES_BY_ITSELF, counts.total() / 2) or len(counts) == counts.total() >= 10


def similar(labels: Collection[Any]) -> dict[Any, str]:
    """For each label, a key that it shares with those that may be other spellings of it."""
    truths = {label: Labels.truth_of(label) for label in labels}
    if len(labels) > 2 and set(truths.values()) == {False, True}:
        return {label: str(truth).lower() for label, truth in truths.items()}
    return {label: Labels.loose_key(label) for label in labels}


def ask_of_spellings(labels: Collection[Any], keys: Mapping[Any, str]) -> list[str]:
    groups = defaultdict(set)
    for label in labels:
        groups[keys[label]].add(str(label).strip())
    # A class numbered 1 is 1.0 once it has been a float, but the codes 250 and 250.0 are two diseases.
    are_numbered = all(abs(float(key)) <= max(2 * len(groups), 10) for key in groups if re.fullmatch(r"-?\d+", key))
    twins = [
        " and ".join(map(repr, sorted(names)))
        for key, names in sorted(groups.items())
        if len(set(map(Labels.key, names))) > 1 or (len(names) > 1 and key.isdigit() and not are_numbered)
    ]
    question = (
        f"the labels {a_few(twins)} differ only in spelling. If they mean the same, add "
        "--set data.similar_labels=merge. If not, add --set data.similar_labels=keep."
    )
    return [question] if twins else []


def ask_of_odd_ones(
    seen: Mapping[Any, int], keys: Mapping[Any, str], renaming: Sequence[str], tasks: Collection[str]
) -> Iterator[str]:
    counts: Counter[str] = Counter()
    names: dict[str, str] = {}
    for label, count in seen.items():
        counts[names.setdefault(keys[label], Labels.key(label))] += count
    if hardly_repeat(counts):
        yield (
            f"{counts.total():,} rows have {len(counts):,} different labels ({a_few(counts)}), so these may be ids, "
            "amounts or texts. If they are classes, add --set data.odd_labels=keep. If the labels are in another "
            "column, name it with --set data.label=NAME."
        )
        return
    separator, is_joined = separator_of(counts)
    if is_joined and not all(map(is_number, counts)):
        option = shell_option("data.label_separator", separator)
        several = f"If they are several, add --set data.task={SEVERAL} {option}. "
        yield (
            f"some labels are others joined by {separator!r}. {several if SEVERAL in tasks else ''}"
            "If each is one label, add --set data.odd_labels=keep."
        )
        return
    meant = {Labels.key(rule.partition("->")[2]) for rule in renaming}
    causes = dict.fromkeys(_slips(counts), "may be a slip, a total or a second header")
    causes |= dict.fromkeys(_marks(counts), "may mark a row that has no label")
    if odd := [name for name in causes if name not in meant]:
        spellings = sorted({Labels.key(label) for label in seen if names[keys[label]] in odd})
        option = shell_option("data.rename_labels", [*renaming, *(f"{name}->" for name in spellings)])
        listed = "; ".join(
            f"the label {name!r} ({counts[name]:,} of {counts.total():,} rows) {causes[name]}" for name in odd
        )
        yield (
            f"{listed}. To leave such rows out, add {option} --set data.unlabelled=skip. "
            "To train on them, add --set data.odd_labels=keep."
        )


def _marks(counts: Counter[str]) -> Iterable[str]:
    """NA and its like, and the only one among the classes that is negative, a word, or mere punctuation."""
    found = [name for name in counts if is_missing(name) and name.lower() != "none"]
    if len(counts) < 3:
        return found
    numbers = [name for name in counts if _WHOLE.fullmatch(name)]
    is_scale = set(counts) == {"-1", "0", "1"} and counts["-1"] >= counts.total() / 10  # bad, neutral and good
    kinds = (
        [] if is_scale else [name for name in numbers if name.startswith("-")],
        [name for name in counts if not any(map(str.isdigit, name))] if len(numbers) == len(counts) - 1 else [],
        [name for name in counts if not any(map(str.isalnum, name))],
    )
    return [*found, *(kind[0] for kind in kinds if len(kind) == 1)]


def _slips(counts: Counter[str]) -> Iterator[str]:
    """A long tail thins out by degrees. A slip stands alone beside well-attested classes, or misspells one."""
    lone = [name for name in counts if counts[name] == 1]
    common = [name for name in counts if counts[name] >= _WELL_ATTESTED]
    for name in lone if len(lone) < 3 and len(common) > 1 else ():
        neighbours = {str(int(name) + step) for step in (-1, 1)} if _WHOLE.fullmatch(name) else set()
        ends_scale = len(common) > 2 and neighbours & set(counts)
        is_misspelt = not any(map(str.isdigit, name)) and difflib.get_close_matches(name, common, 1, 0.85)
        if is_misspelt or (len(lone) + len(common) == len(counts) and not ends_scale):
            yield name
