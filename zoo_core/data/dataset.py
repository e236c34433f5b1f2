"""The part that finds and reads a kind of data."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from zoo_core.base.errors import UserError, a_few
from zoo_core.base.files import visible
from zoo_core.config.fields import Options, values_of

_ROLES = {
    "train": ("train", "training"),
    "dev": ("dev", "val", "valid", "validation", "eval"),
    "test": ("test", "testing"),
}
_ID_NAMES = ("id", "guid", "uuid", "_id", "idx", "index")


class Dataset(Options):
    """Reads files as examples. Its fields are the `data` options."""

    _kind: ClassVar[str] = "dataset"

    url: ClassVar[str] = ""
    """Where to download the data from, for a data set that `--data NAME` stands for."""
    mirrors: ClassVar[Sequence[str]] = ()
    """Further places that have the same file, to try in turn if `url` fails."""
    checksum: ClassVar[str] = ""
    """The checksum of the download, as `sha256:HEX` or `md5:HEX`."""
    suffixes: ClassVar[Sequence[str]] = ()
    """Patterns for the suffixes of the files that it reads, less `.gz`. A folder's first match is used."""
    reads_any_names: ClassVar[bool] = False
    """Whether a folder of files whose names tell no split is one training set, rather than ambiguous."""
    chunk_size: ClassVar[int] = 2048
    """How many examples are in memory at once."""
    may_be_random: ClassVar[bool] = True
    """Whether zoo reads the first examples with two seeds, to find out if each epoch needs a new reading.

    False saves that time. A subclass inherits it unless it defines a method, which might add augmentation.
    """
    leaderboards: ClassVar[Mapping[str, str]] = {}
    """The leaderboards that `submission` writes for, each with the suffix of the file that it takes."""

    path: str = ""
    """A folder, a file, an archive or a URL. `--data` sets it."""
    train: str = ""
    """The training file, where the names do not tell. Commas join several."""
    dev: str = ""
    """The file to score on, where the names do not tell. Commas join several."""
    group_repeats: bool = True
    """Keep rows with the same input, passage or query on one side when a tenth is held out."""

    @classmethod
    def brings_data(cls) -> bool:
        """Whether it needs no path. Override this and `find` for data that is generated or ships in your package."""
        return bool(cls.url)

    @property
    def has_source(self) -> bool:
        """Whether there is any data to read. Without any, a run is a demo."""
        return bool(self.path or self.train or self.brings_data())

    def names_data_of(self, earlier: Mapping[str, Any]) -> bool:
        """Whether it names the same training data as the options of an earlier run, such as `data.path`, do."""
        is_same_path = _portable(self.path) == _portable(earlier.get("data.path", ""))
        return bool(self.path or self.train) and is_same_path and self.train == earlier.get("data.train")

    def find(self, folder: Path) -> dict[str, list[Path]]:
        """The files of each split that a folder holds: `train`, `test`, and `dev` or several `dev_SOMETHING`."""
        files = [file for entry in visible(folder) for file in _files_of(entry)]
        groups = [[file for file in files if re.fullmatch(suffix, suffix_of(file))] for suffix in self.file_suffixes()]
        if self.train:
            groups = [[file for file in group if role_of(file.name) != "train"] for group in groups]
        found = [_by_split(group, folder) for group in groups if group]
        main = max(found, key=lambda splits: ("train" in splits, bool(splits)), default={})
        for other in found:  # a split that the main format lacks may be there in another
            roles = {name.partition("_")[0] for name in main}
            main = main | {name: paths for name, paths in other.items() if name.partition("_")[0] not in roles}
        return main or self._unnamed(groups)

    def file_suffixes(self) -> Sequence[str]:
        """What `find` looks for: `suffixes`, and those of any formats that it can use."""
        return self.suffixes

    def files_of_split(self, folder: Path) -> list[Path]:
        """What `read` gets of a folder that is one split."""
        return [path for path in visible(folder) if path.is_file()]

    def companions(self, file: Path) -> list[Path]:
        """What `read` gets when one file is named, if its examples go on in others beside it."""
        return [file]

    def side_files(self, files: Sequence[Path]) -> Sequence[Path]:
        """Files or folders that `read` reads besides those that it gets, such as a list of labels.

        A change in one of them makes cached rows stale, and stops a resume, as a change in the data does.
        """
        return ()

    def is_wrapper(self, folder: Path) -> bool:
        """Whether a folder that stands alone in its parent is just an extra level, rather than a split or a class."""
        return not role_of(folder.name) or any(role_of(path.name) for path in visible(folder))

    def version(self) -> str:
        """A text that changes whenever the data does, for data that is not all in its files, such as a database.

        Data with neither files nor a version is read afresh by each command, and is never cached.
        """
        return ""

    def may_vary(self) -> bool:
        """Whether two readings may give different examples. A version, or `may_be_random = False`, rules that out."""
        deciding = next(cls for cls in type(self).__mro__ if "may_be_random" in vars(cls) or _defines_method(cls))
        return vars(deciding).get("may_be_random", True) and not self.version()

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        """Options that the training files settle, such as which column is the label. They are stored with the run."""
        return {}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Any]:
        """The examples of one split. With `labels`, raise MissingLabels if it has none; without, ignore them."""
        raise NotImplementedError

    def read_split(self, name: str, files: Sequence[Path], *, labels: bool) -> Iterator[Any]:
        """Read a split by its name. Override it, and not `read`, for data whose splits have no files of their own."""
        return self.read(files, labels=labels)

    def for_scoring(self, files: Sequence[Path], chunks: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """The chunks of a split that is scored, where its rows complete each other, as several answers to one input do.

        Each call of `chunks` reads the split anew. Keep the number and the order of its examples. If you override
        this, the intervals of the scores count rows with equal `identities` as one.
        """
        return chunks()

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Any]:
        """Examples from the INPUTs of `zoo predict`."""
        raise UserError("This recipe predicts from a file. Give one with --data.")

    @property
    def input_kind(self) -> Literal["text", "pair", "choices", "image", "row", "numbers"] | None:
        """What `parse_inputs` takes, so that `zoo serve` can check a request and show the right form.

        A `text` is a string, and a `pair` is two of them. `choices` is a dict of a question, its choices and perhaps a
        context. An `image` is the bytes of a file, a `row` is a dict by column, and `numbers` is a list of them. Name a
        kind only if `parse_inputs` never takes any part of an input for a path.
        """
        return None

    @property
    def input_roles(self) -> Sequence[str]:
        """What a lone text may be to an embedding model, `query` or `document`. It then takes `{ROLE: TEXT}`."""
        return ()

    @property
    def input_columns(self) -> Sequence[str]:
        """The names of the values of a `row`, a `pair` or `numbers`, in order. `zoo serve` shows a field for each."""
        return ()

    def made_up_inputs(self, examples: Any) -> Sequence[Any]:
        """A few inputs for `parse_inputs` that are nobody's data. A run keeps them with their answers, to notice when
        its code has changed. For rows and numbers, `examples` is a chunk of the training data, or else None.
        """
        from zoo_core.data import made_up

        if self.input_kind in ("row", "numbers"):
            names = self.input_columns or [str(number) for number in range(made_up.UNNAMED_COLUMNS)]
            rows = made_up.rows(names, {} if examples is None else self.columns_of(examples))
            return rows if self.input_kind == "row" else [list(row.values()) for row in rows]
        return made_up.BY_KIND.get(self.input_kind or "", made_up.texts)()

    def in_chunks(self, examples: Iterable[Any]) -> Iterator[Any]:
        """Groups what `read` or `parse_inputs` gave into the chunks that a task encodes at once.

        For speed, `read` may yield whole blocks that have a length, iterate by example and take a mask as an index.
        Then return them as they are.
        """
        remaining = iter(examples)
        while chunk := list(islice(remaining, self.chunk_size)):
            yield chunk

    def show(self, example: Any) -> str:
        """An example with its label on one line. A run shows a few of them before it trains."""
        return ""

    def doubts(self, examples: Any) -> Iterable[str]:
        """Warnings about the first chunk of training examples, where it was read without error but is implausible."""
        return ()

    def identities(self, examples: Any) -> Iterable[str | bytes] | None:
        """The raw inputs of each example of a chunk, by which repeats are counted and kept on one side of a split.

        With None, zoo counts by the encoded inputs, and splits by what an example holds besides its place and label.
        """
        return None

    def groups_of(self, examples: Any) -> Sequence[Iterable[str | bytes]]:
        """What else keeps the examples of a chunk together when some are held out, such as the passage of each.

        Of several such lists, zoo follows the one that has the fewest different values, but at least ten.
        """
        return ()

    def classes_of(self, examples: Any) -> Sequence[Any] | None:
        """The class of each example of a chunk, so that a held-out split keeps their shares. None if there are none."""
        return None

    def columns_of(self, examples: Any) -> Mapping[str, Sequence[Any]]:
        """The cells behind a chunk of examples, by the names that the file gives its columns.

        A prediction takes its `id` and the columns of `--keep` from here, and a split its times or groups.
        """
        return {}

    def amount_reader(self, texts: Sequence[str]) -> Callable[[str], float | None] | None:
        """What reads a kept column, if these texts of it are amounts, so that a workbook or Parquet gets numbers.

        The reader gives None for a missing value. If it raises ValueError for any cell, the column stays text.
        """
        return None

    def submission(self, leaderboard: str, answers: Iterable[Mapping[str, Any]]) -> Iterable[str]:
        """The lines of the file that a leaderboard takes, from the answers for the rows of a test file."""
        raise UserError(f"The leaderboard {leaderboard} has no task for this recipe. Leave --submission out.")

    def id_column(self, names: Sequence[str]) -> str | None:
        """The one among a file's columns that names its rows."""
        return next(filter(None, (self.column_called(name, names) for name in _ID_NAMES)), None)

    @staticmethod
    def column_called(name: str, names: Iterable[str]) -> str | None:
        """The column that a user means by a name, whatever its case and spacing."""
        wanted = column_name(name)
        return next((other for other in names if column_name(other) == wanted), None)

    @staticmethod
    def contents(folder: Path) -> list[Path]:
        """What a folder holds, sorted, less what operating systems and editors leave there."""
        return visible(folder)

    @staticmethod
    def unpacked(archive: Path) -> Path:
        """A folder in the cache with the content of an archive, for one that lies inside the data."""
        from zoo_core.data.locate import unpacked

        return unpacked(archive)

    @staticmethod
    def role_of(name: str) -> str | None:
        """`train`, `dev` or `test`, if a file's or a folder's name says so."""
        return role_of(name)

    def _unnamed(self, groups: Sequence[Sequence[Path]]) -> dict[str, list[Path]]:
        files = sorted({file for group in groups for file in group})
        return {"train": files} if _are_shards(files) or (files and self.reads_any_names) else {}


def column_name(name: object) -> str:
    """The form in which the names of columns are compared: in lower case, with single spaces, and in NFC."""
    return unicodedata.normalize("NFC", " ".join(str(name).lower().split()))


def way_of_reading(dataset: Dataset) -> dict[str, Any]:
    """The options of a data set, less those that say where the files are."""
    return {name: value for name, value in values_of(dataset).items() if name not in ("path", "train", "dev")}


def spread(examples: Any, count: int) -> Any:
    """At most so many examples of a chunk, evenly spaced, as a chunk."""
    step = -(-len(examples) // count)
    return examples[::step] if isinstance(examples, list) else examples[np.arange(len(examples)) % step == 0]


def evenly_spaced(examples: Iterable[Any], most: int) -> list[Any]:
    """At most so many examples from all over a stream, which may be sorted. No more than those are in memory."""
    kept, step = [], 1
    for number, example in enumerate(examples):
        if number % step == 0:
            kept.append(example)
        if len(kept) > most:
            kept, step = kept[::2], 2 * step
    return kept


def role_of(name: str) -> str | None:
    words = re.split("[^a-z]+", name.lower())
    return next((role for word in words for role, spellings in _ROLES.items() if word in spellings), None)


def _defines_method(cls: type) -> bool:
    """Special methods do not count, since every class of options is given `__init__` and the like."""
    return any(hasattr(value, "__get__") for name, value in vars(cls).items() if not name.startswith("__"))


def _portable(path: str) -> str:
    """Each run keeps a copy of data that was given in memory, in a folder that is called by `memory.content_name`."""
    return re.sub(r".*[/\\](?=[0-9a-f]{32}\b)", "", path)


def _files_of(entry: Path) -> list[Path]:
    if entry.is_dir():
        is_split = any(entry.name.lower() in spellings for spellings in _ROLES.values())
        return [path for path in visible(entry) if path.is_file()] if is_split else []
    unpacked_too = entry.suffix == ".gz" and entry.with_suffix("").is_file()
    about_the_data = re.match("readme|licen[cs]e|citation|labels?\\.|vocab\\.", entry.name.lower())
    return [] if unpacked_too or about_the_data else [entry]


def suffix_of(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _stem(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).stem


def _are_shards(files: Sequence[Path]) -> bool:
    return len({re.sub(r"\d+", "0", file.name.removesuffix(".gz")) for file in files}) == 1


def _by_split(files: Sequence[Path], folder: Path) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for role, spellings in _ROLES.items():
        group = [file for file in files if role_of(file.relative_to(folder).parts[0]) == role]
        are_in_subfolders = all(file.parent != folder for file in group)
        if not are_in_subfolders:
            group = [file for file in group if _stem(file) in spellings] or group
        if not group:
            continue
        if are_in_subfolders or _are_shards(group):
            splits[role] = group
        elif role == "train":
            raise UserError(
                f"{folder} has several training files: {a_few(file.name for file in group)}. "
                "Name one, or several joined by commas, with --set data.train=FILE."
            )
        else:
            for file in group:
                rest = [word for word in re.split("[^a-z0-9]+", _stem(file)) if word not in spellings]
                splits["_".join([role, *rest]) if role in splits else role] = [file]
    return splits
