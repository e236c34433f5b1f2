"""What a run shows of its data before the first step, and its warnings about data that would mislead."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import numpy as np

from zoo_core.base.console import say, warn
from zoo_core.base.errors import UserError, a_few
from zoo_core.data.dataset import Dataset
from zoo_core.data.identities import TARGETS
from zoo_core.data.labels import Labels
from zoo_core.data.rows import Rows
from zoo_core.data.splits import Split

_SHOWN, _TOO_MANY_FOR_CHANCE = 3, 20


def show_examples(split: Split) -> None:
    """Shows a few examples from far apart in the first chunk, since a file may be sorted by its label."""
    dataset = split.dataset
    if (type(dataset).show, type(dataset).doubts) == (Dataset.show, Dataset.doubts):
        return
    for chunk in islice(split.chunks(), 1):
        places = np.linspace(0, len(chunk) - 1, _SHOWN).astype(int).tolist()
        chosen = [example for place, example in enumerate(chunk) if place in places]
        if lines := [line for example in chosen if (line := dataset.show(example))]:
            say("\n  ".join(["Examples, as they were read:", *(" ".join(line.split()) for line in lines)]))
        for doubt in dataset.doubts(chunk):
            warn(doubt)


def check_classes(train: Rows, scored: Mapping[str, Rows], assets: Path) -> None:
    labels = Labels.find(assets)
    for name, rows in {"train": train, **scored}.items():
        for column in (rows[target] for target in TARGETS if target in rows):
            if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind == "i":
                _check_targets(name, column, labels)


def _check_targets(split: str, targets: np.ndarray, labels: Labels | None) -> None:
    """A split may lack a class by chance. But nothing is learned from one label, and test files have placeholders."""
    if targets.min() == targets.max():
        cause = f"Every {split} row has the label {labels.names[targets[0]] if labels else targets[0]}"
        if split == "train":
            raise UserError(
                f"{cause}, so there is nothing to learn. Give rows of the other classes too, or check data.label and "
                "data.split."
            )
        if split == "test" and len(targets) >= _TOO_MANY_FOR_CHANCE:
            raise UserError(
                f"{cause}, which may only stand in for hidden labels. Give --data the training file alone, or score "
                "on the test file all the same with --set data.dev=FILE."
            )
        warn(f"{cause}.")
    elif labels and len(absent := np.flatnonzero(np.bincount(targets, minlength=len(labels)) == 0)):
        warn(f"{split} has no row with the label {a_few(labels.names[number] for number in absent)}.")
