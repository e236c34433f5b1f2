"""The classes of a run. They are stored with it, so that the order of rows in a file never changes their meaning."""

import json
import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from zoo_core.base.console import say, warn
from zoo_core.base.errors import DataError, UserError, a_few, suggest
from zoo_core.base.files import write_json
from zoo_core.base.text_files import read_json

Label = str | int | float | bool
MAX_CLASSES = 100_000


class Labels:
    """Labels as the data spells them, in the order of the network's outputs."""

    FILE = "labels.json"

    def __init__(self, values: Sequence[Label]) -> None:
        self.values: list[Label] = list(values)
        """The labels with the types that they have in the data."""
        self.names: list[str] = [value if isinstance(value, str) else json.dumps(value) for value in values]
        """The labels as texts, which are the keys of an answer's `probabilities`."""
        self._index = {self.key(value): index for index, value in enumerate(values)}

    @classmethod
    def learn(cls, seen: Iterable[Label], source: str) -> "Labels":
        """The classes among the labels of the training rows. Tells the user what they are."""
        counts: Counter[str] = Counter()
        spelling: dict[str, Label] = {}
        for value, count in Counter(seen).items():
            key = cls.key(value)
            counts[key] += count
            spelling[key] = min(spelling.get(key, value), value, key=lambda each: (len(str(each)), str(each)))
        if not 2 <= len(counts) <= MAX_CLASSES:
            raise DataError(
                f"{source} has {len(counts):,} distinct labels ({a_few(counts)}), and a classifier needs 2 to "
                f"{MAX_CLASSES:,}. Check the data.",
                {"label": "If the labels are in another column, name it with --set data.label=NAME."},
            )
        keys = sorted(counts, key=_natural)
        say(f"{len(keys)} labels: {a_few((f'{key} ({counts[key]:,})' for key in keys), limit=20)}.")
        _warn_of_slips(counts)
        if len(keys) > 20 and len(keys) > counts.total() / 2:
            warn(
                f"{source} has {len(keys):,} classes in {counts.total():,} rows, too few rows of each to learn it. "
                "Are these really the labels, and not ids, amounts or texts?"
            )
        values = (spelling[key] for key in keys)
        return cls([value.strip() if isinstance(value, str) else value for value in values])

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

    def __len__(self) -> int:
        return len(self.values)

    def __contains__(self, label: Label) -> bool:
        return self.key(label) in self._index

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
        try:
            return self._index[self.key(label)]
        except KeyError:
            renaming = shlex.quote(f"data.rename_labels={self._renaming(str(label).strip())}")
            raise DataError(
                f"{where}: the model does not know the label '{label}'.{suggest(str(label), self.names)} "
                f"It knows {self}. Mend the row, or train on data that has this label.",
                {"rename_labels": f"If it is only spelled otherwise, add --set {renaming}"},
            ) from None

    def counts(self, targets: np.ndarray) -> dict[str, int]:
        """How often each label occurs among these numbers of outputs, as `Task.class_counts` gives it."""
        return dict(zip(self.names, np.bincount(targets, minlength=len(self)).tolist(), strict=True))

    def _renaming(self, unknown: str) -> str:
        """A file that spells one label otherwise, with a full stop say, most likely spells them all so."""
        for known in self.names if len(self) <= 8 else ():
            ending = unknown.removeprefix(known)
            if unknown.startswith(known) and not any(map(str.isalnum, ending)):
                return ",".join(f"{name}{ending}->{name}" for name in self.names if name + ending not in self.names)
        return f"{unknown}->LABEL"

    def answer(self, probabilities: Sequence[float]) -> dict[str, object]:
        """The JSON object that `predict` gives for one row."""
        best = max(range(len(self)), key=probabilities.__getitem__)
        by_label = dict(zip(self.names, map(float, probabilities), strict=True))
        return {"prediction": self.values[best], "probabilities": by_label}


def _warn_of_slips(counts: Counter[str]) -> None:
    alike, lone = defaultdict(list), [key for key in counts if counts[key] == 1]
    for key in counts:
        alike[unicodedata.normalize("NFKC", key).casefold().rstrip(".")].append(key)
    if twins := [" and ".join(map(repr, keys)) for keys in alike.values() if len(keys) > 1]:
        warn(f"The labels {a_few(twins)} are taken as different classes. If they mean the same, spell them alike.")
    elif 0 < len(lone) < 3 and counts.total() > 5 * len(counts):
        warn(f"Only one row has the label {' or '.join(map(repr, lone))}. Is it a second header, a total or a slip?")


def _natural(key: str) -> tuple[bool, int, str]:
    whole_number = re.fullmatch(r"-?[0-9]{1,18}", key)
    return not whole_number, int(key) if whole_number else 0, key
