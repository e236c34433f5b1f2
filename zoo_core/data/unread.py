"""Asks about the files of a folder that look like training or dev data, and that a new run would pass over."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from os.path import relpath
from pathlib import Path

import numpy as np

from zoo_core.base.console import muted, say
from zoo_core.base.errors import MissingLabels, UserError, a_few, shell_option
from zoo_core.base.files import visible
from zoo_core.base.text_files import first_line
from zoo_core.data.dataset import Dataset, role_of, suffix_of
from zoo_core.data.identities import evident_inputs, hashed
from zoo_core.data.splits import Files, Split, data_root


def refuse_unread_files(dataset: Dataset, files: Files) -> None:
    """A part of the same rows, or the same rows in another format, is no reason to ask."""
    if not dataset.path or not (root := data_root(dataset)) or not root.is_dir():
        return
    known = cache(lambda: np.concatenate([_inputs(dataset, files[n]) for n in files if not n.startswith("test")]))
    for role in (role for role in ("train", "dev") if files.get(role) and not getattr(dataset, role)):
        others = list(_named_for(role, root, dataset, files, takes_folders=files[role][0].is_dir()))
        with muted():
            # A file that gives no inputs may only have a bad row, or be of a kind whose rows cannot be compared.
            alike = [file for file in others if role == "train" and suffix_of(file) == suffix_of(files[role][0])]
            further = [file for file in others if _adds_rows(dataset, file, known, in_doubt=file in alike)]
            further += _unnamed(root, dataset, files, known) if role == "train" else []
        if further:
            chosen, names = ([relpath(file, root) for file in group] for group in (files[role], further))
            every, fewer = (shell_option(f"data.{role}", ",".join(group)) for group in (chosen + names, chosen))
            raise UserError(
                f"{root} has more that looks like {role} data than {a_few(chosen)}: {a_few(names)}. Name the files to "
                f"read, as in {every} or {fewer}."
            )
        if others:
            say(f"No further examples were found in {a_few(relpath(file, root) for file in others)}.")


def _named_for(
    role: str, folder: Path, dataset: Dataset, files: Files, *, takes_folders: bool, depth: int = 1
) -> Iterator[Path]:
    """What is named for a role and is not read, down to `depth`; and all the files in folders that are so named."""
    used = {file for split in files.values() for file in split}
    for path in (path for path in visible(folder) if path not in used and not (path / "run.json").is_file()):
        is_named = not role or ("train" if path.name.lower().startswith("train") else role_of(path.name)) == role
        if path.is_file():
            is_unpacked = path.suffix == ".gz" and path.with_suffix("").is_file()
            is_data = any(re.fullmatch(suffix, suffix_of(path)) for suffix in dataset.file_suffixes())
            yield from [path] if is_named and is_data and not is_unpacked and path.stat().st_size else ()
        elif is_named and takes_folders:
            yield from () if any(file.is_relative_to(path) for file in used) else [path]
        elif path.is_dir() and not path.is_symlink() and (is_named or (depth and not _is_a_data_set(path))):
            yield from _named_for("" if is_named else role, path, dataset, files, takes_folders=takes_folders, depth=0)


def _unnamed(folder: Path, dataset: Dataset, files: Files, known: Callable[[], np.ndarray]) -> list[Path]:
    """Files such as extra.csv, which read as the training file does and have rows of their own.

    One that holds the known rows too is what the splits were made from.
    """
    used, suffix, found = {file for split in files.values() for file in split}, suffix_of(files["train"][0]), []
    for path in visible(folder):
        is_named = role_of(path.name) or path.name.lower().startswith("train")
        if path.is_file() and suffix_of(path) == suffix and not (is_named or path in used):
            with suppress(UserError):
                is_like = first_line(path, "latin-1") == first_line(files["train"][0], "latin-1") or ".json" in suffix
                new = _inputs(dataset, [path]) if is_like else ()
                found += [path] if len(new) and np.isin(new, known()).mean() < 0.5 else []
    return found


def _is_a_data_set(folder: Path) -> bool:
    return len({role_of(path.name) for path in visible(folder)} - {None}) > 1


def _adds_rows(dataset: Dataset, file: Path, known: Callable[[], np.ndarray], *, in_doubt: bool) -> bool:
    try:
        new = _inputs(dataset, dataset.companions(file))
    except UserError as error:
        return in_doubt and not isinstance(error, MissingLabels)
    return not np.isin(new, known()).all() if len(new) else in_doubt


def _inputs(dataset: Dataset, files: Sequence[Path]) -> np.ndarray:
    """Encoded records have no identities, so those beside the text that they were made from are not compared."""
    inputs_of = evident_inputs if type(dataset).identities is Dataset.identities else dataset.identities
    chunks = Split("train", dataset, files).chunks()
    parts = (hashed(inputs_of(chunk) or ()) for chunk in chunks)
    return np.concatenate([np.empty(0, np.int64), *parts])
