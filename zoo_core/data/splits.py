"""Decides which examples are trained on, scored on, or predicted for."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from zoo_core.base.console import muted, say
from zoo_core.base.errors import MissingLabels, UserError, a_few
from zoo_core.base.files import content_hash, digest, visible
from zoo_core.base.progress import row_progress
from zoo_core.config.settings import TrainOptions
from zoo_core.data.caching import cached_for
from zoo_core.data.dataset import Dataset
from zoo_core.data.formats import FileDataset
from zoo_core.data.holding_out import folds_of, goes_by_places, goes_by_time, held_out, one_in_ten
from zoo_core.data.identities import hashed
from zoo_core.data.locate import locate
from zoo_core.data.seeding import seeded_reading
from zoo_core.data.times import time_column

Files = dict[str, list[Path]]
_IN_NO_PART = -1


class Fold(NamedTuple):
    number: int
    """From 1."""
    of: int
    spares_tenth: bool = False
    """Whether the tenth that a run without folds holds out is left out of both parts."""


@dataclass(frozen=True)
class Split:
    """Examples that can be iterated over any number of times."""

    name: str
    dataset: Dataset
    files: Sequence[Path]
    labels: bool = True
    part: Literal["all", "kept", "held out"] = "all"
    fold: Fold | None = None
    """What is held out, if that is not the usual tenth."""
    seed: int = 0
    """The run's seed, for a data set that shuffles: it must be in one order whenever rows are held out of it."""
    only: tuple[int, ...] = ()
    """The places among these examples of the only ones that are read, if not all are."""
    _memo: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)
    """The parts of one set of files share this, so that what is held out is worked out once."""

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
        is_scored, place = self.labels and self.name != "train", 0
        for chunk in self.dataset.for_scoring(self.files, self._as_read) if is_scored else self._as_read():
            places, place = np.arange(place, place + len(chunk)), place + len(chunk)
            if len(examples := _picked(chunk, np.isin(places, self.only)) if self.only else chunk):
                yield examples

    def _as_read(self) -> Iterator[Any]:
        if self.part != "all":
            self._belong(0, 0)  # before reading begins, since a pipeline cannot be read twice at once
        read = self.dataset.read_split(self.name if self.part == "all" else "train", self.files, labels=self.labels)
        first = 0
        for chunk in self.dataset.in_chunks(read):
            if len(examples := self.among(chunk, first)):
                yield examples
            first += len(chunk)

    def among(self, examples: Any, first: int = 0) -> Any:
        """The examples that belong to this split, out of a list or a block that begins at row `first` of its files."""
        if self.part == "all":
            return examples
        return _picked(examples, self._belong(first, first + len(examples)))

    def _belong(self, start: int, end: int) -> np.ndarray:
        if self.fold is None:
            return self._are_held_out(start, end) == (self.part == "held out")
        folds = self._folds()[start:end]
        if self.part == "held out":
            return folds == self.fold.number
        return (folds != _IN_NO_PART) & (
            folds < self.fold.number if goes_by_time(self.dataset) else folds != self.fold.number
        )

    def _are_held_out(self, start: int, end: int) -> np.ndarray:
        def decide() -> dict[str, Any]:
            held, groups = held_out(self.dataset, self.whole.chunks(), self.whole.origin)
            return {"held out": held, "groups": () if groups is None else groups[held]}

        if goes_by_places(self.dataset):
            return one_in_ten(np.arange(start, end))
        known = self._decided("held out", decide)[start:end]  # a random data set may give more rows this time
        return np.concatenate([known, one_in_ten(np.arange(start + len(known), end))])

    def _folds(self) -> np.ndarray:
        """The fold of each row of the files."""
        assert self.fold is not None
        _, count, spares_tenth = self.fold

        def decide() -> dict[str, Any]:
            source = replace(self.whole, part="kept") if spares_tenth else self.whole
            folds, groups = folds_of(self.dataset, source.chunks(), source.origin, count)
            if not spares_tenth:
                return {"folds": folds, "fold groups": () if groups is None else groups}
            is_kept = ~source._are_held_out(0, sum(map(len, self.whole.chunks())))
            every, of_every = np.full(len(is_kept), _IN_NO_PART), np.zeros(len(is_kept))
            every[is_kept], of_every[is_kept] = folds, 0 if groups is None else groups
            return {"folds": every, "fold groups": () if groups is None else of_every}

        return self._decided("folds", decide, count, spares_tenth)

    def _decided(self, name: str, decide: Callable[[], Mapping[str, Any]], *key: object) -> np.ndarray:
        """One of the arrays that `decide` gives. All of them are kept, here and in the cache."""

        def fill(folder: Path) -> None:
            with seeded_reading(self.seed) if seed is not None else nullcontext():
                np.savez(folder / "held.npz", **decide())

        if name not in self._memo:
            seed = self.seed if self.dataset.may_vary() else None
            with np.load(self.whole.cached(fill, [name, seed, *key]) / "held.npz") as arrays:
                self._memo.update(arrays)
        return self._memo[name]

    @property
    def whole(self) -> "Split":
        """All the rows of its files."""
        return replace(self, name=self.name if self.part == "all" else "train", part="all", fold=None, only=())

    @property
    def whole_count(self) -> int:
        """How many examples `whole` has."""
        if self.fold:
            return len(self._folds())
        return len(self._memo["held out"]) if "held out" in self._memo else sum(map(len, self.whole.chunks()))

    @property
    def places(self) -> np.ndarray:
        """Where each of its examples stands among those of `whole`, from 0."""
        places = self.among(np.arange(self.whole_count))
        return places[list(self.only)] if self.only else places

    @property
    def groups(self) -> np.ndarray:
        """The group of each row, if these were held out in whole groups or share references. Otherwise it is empty."""
        groups = np.empty(0)
        if self.part == "held out" and self.fold:
            is_held, every = self._folds() == self.fold.number, self._memo["fold groups"]
            groups = every[is_held] if len(every) else groups
        elif self.part == "held out":
            self._are_held_out(0, 0)
            groups = self._memo.get("groups", groups)
        elif type(self.dataset).for_scoring is not Dataset.for_scoring:
            groups = np.concatenate([hashed(self.dataset.identities(chunk) or ()) for chunk in self._as_read()])
        return groups[list(self.only)] if self.only and len(groups) else groups

    def cached(self, fill: Callable[[Path], object], key: object) -> Path:
        """A folder that `fill` writes once for these rows and this key."""
        names = [file.name for file in self.files]  # a suffix decides how a file is read
        content = [self.fingerprint, self.side_fingerprint, names] if self.has_fingerprint else None
        return cached_for(self.dataset, content, fill, [key, self.only] if self.only else key)

    @cached_property
    def fingerprint(self) -> str:
        hashes, version = [content_hash(file) for file in self.files], self.dataset.version()
        part = [self.part, *self.fold] if self.fold else self.part
        return digest(hashes, part, version) if version else digest(hashes, part)

    @property
    def identity(self) -> str:
        """The same for two splits that have the same rows, whichever rule or reader chose them."""
        is_decided = self.part != "all" and not goes_by_places(self.dataset)
        chosen = hashlib.sha256(self.places.astype("<i8").data).hexdigest() if is_decided else self.only
        return digest(self.fingerprint, chosen) if self.has_fingerprint else digest(type(self.dataset), chosen)

    @cached_property
    def side_fingerprint(self) -> str:
        """A hash of any side files. It stands apart because stored runs hold `fingerprint` without them."""
        files = sorted(set(self.dataset.side_files(self.files)))
        return digest([(file.name, content_hash(file)) for file in files if file.exists()]) if files else ""

    @property
    def has_fingerprint(self) -> bool:
        """Whether `fingerprint` changes when the data does. A generator or a database has no files to tell by."""
        return bool(self.files or self.dataset.version())

    @property
    def origin(self) -> str:
        """Where its rows come from, for a message to the user."""
        files = a_few([file.name for file in self.files], limit=2) or "the data set"
        if self.part != "held out":
            return files
        return f"fold {self.fold.number} of {files}" if self.fold else f"a tenth of {files}"


def row_numbers(split: Split) -> np.ndarray:
    """The `row` that `zoo predict` gives each example of a split. It also counts those that lack a label."""
    with muted(), suppress(UserError):
        whole = split.whole
        every = [getattr(example, "where", None) for example in replace(whole, labels=False)]
        numbers = {where: number for number, where in enumerate(every, 1) if isinstance(where, str)}
        if len(numbers) == len(every) > sum(map(len, whole.chunks())):
            return np.array([numbers[example.where] for example in split])
    return split.places + 1


def _picked(examples: Any, wanted: np.ndarray) -> Any:
    return list(compress(examples, wanted)) if isinstance(examples, list) else examples[wanted]


def thinned(split: Split, most: int) -> Split:
    """Returns a split with at most so many rows, from all over it. With 0, it has them all."""
    if not most or (count := sum(map(len, split.chunks()))) <= most:
        return split
    say(
        f"{most:,} of the {count:,} rows of {split.origin} are scored. "
        "To score them all, give --set train.eval_rows=0 to this command or to `zoo eval`."
    )
    return replace(split, only=tuple(number * count // most for number in range(most)))


@dataclass(frozen=True)
class Splits:
    """The data of a run. Iterating over a split gives its examples, and its `chunks` gives them in groups."""

    train: Split
    scored: Sequence[Split] = ()
    """The first is the main one. The metrics of any others are reported under their names."""
    spare: Split | None = None
    """Rows that are held out to fit a threshold on, since those of a test split may not decide anything."""

    @property
    def whole_train(self) -> Split:
        """The training files with any held-out rows, for what must cover both, such as the set of labels."""
        return self.train.whole

    @property
    def may_choose(self) -> bool:
        """A test split or a fold is scored, but never picks a checkpoint or stops a run."""
        return bool(self.scored) and self.scored[0].name != "test" and not self.scored[0].fold


def usual_split(dataset: Dataset, files: Files, *, evaluate: bool = True, folds: bool = False) -> dict[str, Any]:
    """The options for holding out that the data suggests to a new run. They are stored with it."""
    if not isinstance(dataset, FileDataset) or dataset.split:
        return {"group_repeats": False} if getattr(dataset, "split_by", "") else {}
    chunks = Split("train", dataset, training_files(files)).chunks()
    if (first := next(chunks, None)) is None:
        return {}
    holds_out = folds or (evaluate and not splits_beside_train(dataset, files))
    if holds_out and (name := time_column(dataset, chain([first], chunks))):
        say(f"The rows run through time by '{name}', so the latest are scored on. data.split=rows scores on any.")
        return {"split": "time", "split_by": name}
    return {} if dataset.classes_of(first) is None else {"split": "classes"}


def find_files(dataset: Dataset, sample: Path | None = None) -> Files:
    """The files of each split. `sample` is the folder that stands in when the options name no data."""
    root = data_root(dataset) or sample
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


def data_root(dataset: Dataset) -> Path | None:
    """The file or the folder that holds the data, once it is fetched and unpacked."""
    if dataset.path:
        return _unwrapped(dataset, locate(dataset.path))
    return _unwrapped(dataset, locate(dataset.url, dataset.checksum, dataset.mirrors)) if dataset.url else None


def _unwrapped(dataset: Dataset, path: Path) -> Path:
    """Steps through extra top folders, as archives have."""
    while path.is_dir() and len(inside := visible(path)) == 1 and inside[0].is_dir() and dataset.is_wrapper(inside[0]):
        path = inside[0]
    return path


def _named_files(dataset: Dataset, name: str, root: Path | None) -> list[Path]:
    folder = root if root is not None and root.is_dir() else Path()
    if "," in name and all(Path(folder, part).exists() for part in name.split(",")):
        return [file for part in name.split(",") for file in _named_files(dataset, str(folder / part), None)]
    path = _unwrapped(dataset, locate(str(folder / name) if (folder / name).exists() else name))
    return dataset.files_of_split(path) if path.is_dir() else dataset.companions(path)


def run_splits(dataset: Dataset, files: Files, options: TrainOptions, *, nested: bool = False) -> Splits:
    """`nested` folds leave out the rows that the same run without folds would be scored on."""
    train = Split("train", dataset, training_files(files), seed=options.seed)
    if options.is_cross_validated:
        return Splits(train)
    if options.fold:
        holds_tenth = nested and bool(getattr(dataset, "split_by", "") or not splits_beside_train(dataset, files))
        # Options that suit the first few rows in time say little about all, so those folds all lie in the later half.
        earlier = options.folds - 1 if nested and goes_by_time(dataset) else 0
        train = replace(train, part="kept", fold=Fold(earlier + options.fold, earlier + options.folds, holds_tenth))
        return Splits(train, [replace(train, name="dev", part="held out")])
    splits = training_splits(dataset, files, evaluate=options.evaluate, seed=options.seed)
    if options.target_accuracy and not splits.may_choose:
        say("A tenth of the training rows is held out to fit the threshold on, since the test split may not.")
        return Splits(replace(train, part="kept"), splits.scored, replace(train, name="spare", part="held out"))
    return splits


def training_splits(dataset: Dataset, files: Files, *, evaluate: bool, seed: int = 0) -> Splits:
    train = Split("train", dataset, training_files(files), seed=seed)
    if not evaluate:
        return Splits(train)
    if not (isinstance(dataset, FileDataset) and dataset.split_by):
        if scored := splits_beside_train(dataset, files):
            return Splits(train, scored)
    elif dev := [file.name for name in files if name.startswith("dev") for file in files[name]]:
        raise UserError(
            f"data.split={dataset.split} holds rows out to score on, but there is a dev split already, {dev[0]}. "
            "Leave data.split and data.split_by out, or give --data the training file alone."
        )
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
    return splits_beside_train(dataset, files) or [Split("data", dataset, files[name])]


def prediction_split(dataset: Dataset, files: Files) -> Split:
    name = next((name for name in ("test", "dev", "train") if name in files), next(iter(files)))
    return Split(name if len(files) > 1 else "data", dataset, files[name], labels=False)


def splits_beside_train(dataset: Dataset, files: Files) -> list[Split]:
    """The dev splits that the data comes with, or else its test split if that has labels."""
    dev = [Split(name, dataset, files[name]) for name in sorted(files) if name.startswith("dev")]
    if dev or "test" not in files:
        return dev
    test = Split("test", dataset, files["test"])
    try:
        next(iter(test), None)
    except MissingLabels:
        return []
    return [test]
