"""The classes of a run. They are stored with it, so that the order of rows in a file never changes their meaning."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from zoo_core.base.console import say
from zoo_core.base.errors import DataError, UserError, a_few, shell_option, suggest
from zoo_core.base.files import write_json
from zoo_core.base.text_files import read_json

Label = str | int | float | bool
MAX_CLASSES = 100_000
_YES, _NO = ("1", "true", "t", "yes", "y", "是"), ("0", "false", "f", "no", "n", "否")


def name_of(label: Label) -> str:
    return label if isinstance(label, str) else json.dumps(label)


class Labels:
    """Labels as the data spells them, in the order of the network's outputs."""

    FILE = "labels.json"
    TRUTHS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
    """The spellings of yes and no, in lower case."""

    def __init__(self, values: Sequence[Label]) -> None:
        self.values: list[Label] = list(values)
        """The labels with the types that they have in the data."""
        self.names: list[str] = list(map(name_of, values))
        """The labels as texts, which are the keys of an answer's `probabilities`."""
        self.rows: list[int] = []
        """How many rows have each label, if they have just been learned."""
        self._exact = {name: index for index, name in enumerate(self.names)}
        self._index = {self.key(value): index for index, value in enumerate(values)}
        if len(self._index) < len(self._exact):  # codes such as 250 and 250.0, which the user has kept apart
            self._index = self._exact
        self._loose: dict[str, int | None] = {}
        for index, key in enumerate(map(self.loose_key, values)):
            self._loose[key] = None if key in self._loose else index

    @classmethod
    def learn(cls, seen: Iterable[Label], source: str, key_of: Callable[[Label], str] | None = None) -> "Labels":
        """The classes among the labels of the training rows, or their Counter. Tells the user what they are.

        Labels are one class if `key_of` gives them the same text. Unset, it is `key`.
        """
        counts: Counter[str] = Counter()
        spelling: dict[str, Label] = {}
        # A class goes by its shortest spelling, and of those by the most frequent.
        for value, count in sorted(Counter(seen).items(), key=lambda item: (len(str(item[0])), -item[1], str(item[0]))):
            key = (key_of or cls.key)(value)
            counts[key] += count
            spelling.setdefault(key, value)
        if not 2 <= len(counts) <= MAX_CLASSES:
            raise DataError(
                f"{source} has {len(counts):,} distinct labels ({a_few(counts)}), and a classifier needs 2 to "
                f"{MAX_CLASSES:,}. Check the data.",
                {"label": "If the labels are in another column, name it with --set data.label=NAME."},
            )
        keys = sorted(counts, key=_natural)
        say(f"{len(keys)} labels: {a_few((f'{key} ({counts[key]:,})' for key in keys), limit=20)}.")
        labels = cls([value.strip() if isinstance(value, str) else value for value in map(spelling.__getitem__, keys)])
        labels.rows = [counts[key] for key in keys]
        return labels

    @classmethod
    def of_unnamed_outputs(cls, outputs: int, found: "Labels | None", source: str) -> "Labels":
        """The numbers from 0, for weights that do not name their outputs. The labels that were `found` in the data
        must be those numbers too, since nothing tells which output stands for any other.
        """
        numbers = cls(range(outputs))
        if found and not all(label in numbers for label in found.values):
            raise UserError(
                f"{source} does not name its {outputs} outputs, so it is not known which of them stands for which of "
                f"the data's labels ({found}). Name them in their order: --set recipe.labels=FIRST,SECOND,..."
            )
        say(f"{source} does not name its outputs, so they are numbered from 0. recipe.labels gives them names.")
        return found if found and found.same_order(numbers) else numbers

    @classmethod
    def load(cls, folder: Path) -> "Labels":
        """The labels that `save` wrote into a folder."""
        return cls(read_json(folder / cls.FILE))

    @classmethod
    def find(cls, folder: Path) -> "Labels | None":
        """The labels in a folder, or None for a run that has no classes."""
        return cls.load(folder) if (folder / cls.FILE).exists() else None

    def save(self, folder: Path) -> None:
        """Writes them into a folder, which is usually `setup.assets`."""
        write_json(folder / self.FILE, self.values)

    @staticmethod
    def key(label: Label) -> str:
        """A spelling that is the same for labels that are the same, such as 1, "1", "1.0" and NumPy's "1.00e+00".

        So are true and "TRUE", and é in either of its forms in Unicode.
        """
        text = unicodedata.normalize("NFC", str(label).strip())
        if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", text) and float(text).is_integer():
            return str(int(float(text)))
        if whole := re.fullmatch(r"(-?\d+)(\.0+|,0{1,2}|,0{4,})?", text):  # but 1,000 is most likely a thousand
            return unicodedata.normalize("NFKC", whole[1])
        return text.lower() if text.lower() in ("true", "false") else text

    @staticmethod
    def loose_key(label: Label) -> str:
        """A spelling that is the same for labels that most likely are, such as `Not spam.` and `not_spam`."""
        text = unicodedata.normalize("NFKC", str(label)).casefold().strip()
        bare = re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", "", text.rstrip(".。").strip("'\"[] "))
        return Labels.key(re.sub(r"^\+?0*(?=\d)", "", " ".join(bare.split()))) or text

    @staticmethod
    def truth_of(label: Label) -> bool | None:
        """Whether a label says yes or no. None if it says neither."""
        return Labels.TRUTHS.get(Labels.loose_key(label))

    def lookup(self, label: Label) -> int | None:
        """The output that stands for a label. In another spelling, it agrees if only one known label fits."""
        found = self._exact.get(str(label).strip())
        if found is None and self._index is not self._exact:
            found = self._index.get(self.key(label))
        if found is not None:
            return found
        truths = list(map(self.truth_of, self.values)) if len(self) == 2 else []
        if set(truths) == {False, True} and (truth := self.truth_of(label)) is not None:
            return truths.index(truth)
        return self._loose.get(self.loose_key(label))

    def __len__(self) -> int:
        return len(self.values)

    def __contains__(self, label: Label) -> bool:
        return self.lookup(label) is not None

    def __str__(self) -> str:
        return a_few(self.names, limit=8)

    def same_classes(self, other: "Labels") -> bool:
        """True if both hold the same labels, in whatever order."""
        return self._index.keys() == other._index.keys()

    def same_order(self, other: "Labels") -> bool:
        """True if both hold the same labels in the same order."""
        return self._index == other._index

    def index(self, label: Label, where: str) -> int:
        """The output that stands for a label. `where` names the file and line, for the error if there is none."""
        if (found := self.lookup(label)) is not None:
            return found
        renaming = shell_option("data.rename_labels", [f"{str(label).strip()}->LABEL"])
        raise DataError(
            f"{where}: the model does not know the label '{label}'.{suggest(str(label), self.names)} "
            f"It knows {self}. Mend the row, or train on data that has this label.",
            {"rename_labels": f"If it is only spelled otherwise, add {renaming}"},
        )

    def counts(self, targets: np.ndarray) -> dict[str, int]:
        """How often each label occurs among these numbers of outputs, as `Task.class_counts` gives it."""
        return dict(zip(self.names, np.bincount(targets, minlength=len(self)).tolist(), strict=True))

    def answer(self, probabilities: Sequence[float]) -> dict[str, object]:
        """The JSON object that `predict` gives for one row."""
        best = max(range(len(self)), key=probabilities.__getitem__)
        by_label = dict(zip(self.names, map(float, probabilities), strict=True))
        return {"prediction": self.values[best], "probabilities": by_label}


def _natural(key: str) -> tuple[bool, int, str]:
    whole_number = re.fullmatch(r"-?[0-9]{1,18}", key)
    return not whole_number, int(key) if whole_number else 0, key
