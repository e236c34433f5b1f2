"""Decides which examples are trained on, scored on, or predicted for."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from zoo_core.bars import row_progress
from zoo_core.config import Config
from zoo_core.console import say
from zoo_core.data.dataset import Dataset, visible
from zoo_core.data.keys import mix
from zoo_core.data.locate import locate
from zoo_core.errors import MissingLabels, UserError, a_few
from zoo_core.folders import digest, sha256

Files = dict[str, list[Path]]


@dataclass(frozen=True)
class Split:
    """Examples that can be iterated over any number of times."""

    name: str
    dataset: Dataset
    files: Sequence[Path]
    labels: bool = True
    part: Literal["all", "kept", "held out"] = "all"

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.chunks())

    def chunks(self, doing: str = "") -> Iterator[Any]:
        """The examples in lists, or in the data set's own blocks. `doing` names a progress bar to show meanwhile."""
        if not doing:
            yield from self._chunks()
            return
        with row_progress(f"{doing} {self.name}", None) as advance:
            for chunk in self._chunks():
                yield chunk
                advance(len(chunk))

    def _chunks(self) -> Iterator[Any]:
        read = self.dataset.read(self.files, labels=self.labels)
        first = 0
        for chunk in self.dataset.in_chunks(read):
            if len(own := self.among(chunk, first)):
                yield own
            first += len(chunk)

    def among(self, examples: Any, first: int = 0) -> Any:
        """Those that belong to this split, of a list or a block of its files' examples that begins at row `first`."""
        if self.part == "all":
            return examples
        wanted = _is_held_out(np.arange(first, first + len(examples))) == (self.part == "held out")
        return list(compress(examples, wanted)) if isinstance(examples, list) else examples[wanted]

    @cached_property
    def fingerprint(self) -> str:
        return digest([_content(file) for file in self.files], self.part)

    @property
    def origin(self) -> str:
        files = a_few([file.name for file in self.files], limit=2) or "the data set"
        return f"a tenth of {files}" if self.part == "held out" else files


@dataclass(frozen=True)
class Splits:
    """The data of a run. Iterating over a split gives its examples, and its `chunks` gives them in groups."""

    train: Split
    scored: Sequence[Split] = field(default_factory=tuple)
    """The first is the main one. The metrics of any others are reported under their names."""

    @property
    def whole_train(self) -> Split:
        """The training files with any held-out rows, for what must cover both, such as the set of labels."""
        return replace(self.train, part="all")

    @property
    def may_choose(self) -> bool:
        """A test split is scored, but never picks a checkpoint or stops a run."""
        return bool(self.scored) and self.scored[0].name != "test"


def _is_held_out(rows: np.ndarray) -> np.ndarray:
    """One row of every ten, the same for every seed, so that runs can be compared. Of two rows, the second is."""
    block, place = np.divmod(rows.astype(np.uint64), np.uint64(10))
    return place == (mix(block) + np.uint64(1)) % np.uint64(10)


def _content(path: Path) -> str:
    if path.is_file():
        return sha256(path)
    running = hashlib.sha256()
    for inner in visible(path):
        running.update(f"{inner.name}/{_content(inner)}".encode(errors="surrogateescape"))
    return running.hexdigest()


def find_files(dataset: Dataset, sample: Path | None = None) -> Files:
    """The files of each split. `sample` is the folder that stands in when the options name no data."""
    source = dataset.path or dataset.url
    root = _unwrapped(dataset, locate(source, "" if dataset.path else dataset.checksum)) if source else sample
    named = {
        split: _named_files(dataset, name, root) for split in ("train", "dev") if (name := getattr(dataset, split))
    }
    if len(named) == 2 or (root is None and named):
        return named
    if root is not None and root.is_file():
        if "train" in named:
            raise UserError("Both --data and data.train name a training file. Leave one out.")
        return {"train": dataset.companions(root), **named}
    found = dataset.find(root or Path())
    found = {split: files for split, files in found.items() if files not in named.values()}
    if "dev" in named:
        found = {split: files for split, files in found.items() if not split.startswith("dev")}
    if not found and not named:
        assert root is not None
        raise UserError(
            f"No data was recognised in {root}, which holds {a_few(path.name for path in visible(root)) or 'nothing'}. "
            "Call the files train and dev, or name them with --set data.train=FILE --set data.dev=FILE."
        )
    return found | named


def own_files(config: Config, scratch: Path) -> Files:
    """The files that the options name, or the recipe's sample."""
    if not config.demo:
        return find_files(config.data)
    sample = scratch / "sample"
    sample.mkdir()
    config.recipe.write_sample(sample)
    return find_files(config.data, sample)


def _unwrapped(dataset: Dataset, path: Path) -> Path:
    """Steps through extra top folders, as archives have."""
    while path.is_dir() and len(inside := visible(path)) == 1 and inside[0].is_dir() and dataset.is_wrapper(inside[0]):
        path = inside[0]
    return path


def _named_files(dataset: Dataset, name: str, root: Path | None) -> list[Path]:
    inside = root / name if root is not None and root.is_dir() else None
    path = _unwrapped(dataset, locate(str(inside) if inside is not None and inside.exists() else name))
    return dataset.files_of_split(path) if path.is_dir() else dataset.companions(path)


def training_splits(dataset: Dataset, files: Files, *, evaluate: bool) -> Splits:
    train = Split("train", dataset, training_files(files))
    if not evaluate:
        return Splits(train)
    if scored := _scored(dataset, files):
        return Splits(train, scored)
    say("There is no dev split, so a tenth of the training rows is held out to score on.")
    return Splits(replace(train, part="kept"), [replace(train, name="dev", part="held out")])


def training_files(files: Mapping[str, list[Path]]) -> list[Path]:
    if "train" not in files:
        found = a_few(file for split in files.values() for file in split)
        raise UserError(f"There is no training file, only {found}. Name one with --set data.train=FILE.")
    return files["train"]


def evaluation_splits(dataset: Dataset, files: Files) -> Sequence[Split]:
    """What to score of data that was given for scoring: its dev splits, a labelled test, or else all there is."""
    name = "train" if "train" in files else next(iter(files))
    return _scored(dataset, files) or [Split("data", dataset, files[name])]


def prediction_split(dataset: Dataset, files: Files) -> Split:
    name = next((name for name in ("test", "dev", "train") if name in files), next(iter(files)))
    return Split(name if len(files) > 1 else "data", dataset, files[name], labels=False)


def _scored(dataset: Dataset, files: Files) -> list[Split]:
    dev = [Split(name, dataset, files[name]) for name in sorted(files) if name.startswith("dev")]
    if dev or "test" not in files:
        return dev
    test = Split("test", dataset, files["test"])
    try:
        next(iter(test), None)
    except MissingLabels:
        return []
    return [test]
