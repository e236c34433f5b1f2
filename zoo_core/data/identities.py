"""When two examples have the same input."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.data.dataset import Dataset
from zoo_core.data.rows import Rows

TARGETS = ("target", "targets")
_NO_INPUTS = ("where", "row", "id", "label", "labels", *TARGETS, "y")
_FILE, _ROWS_AT_ONCE = "identities", 2**16
_NO_FRACTION = re.compile(r"\.0+(?=\0|$)")


def hashed(identities: Iterable[str | bytes]) -> np.ndarray:
    """A number for each. Texts that differ only in case or white space, or as 1 does from 1.0, get the same."""
    plain = (each if isinstance(each, bytes) else _plain(each) for each in identities)
    return np.frombuffer(b"".join(hashlib.blake2b(each, digest_size=8).digest() for each in plain), np.int64)


def _plain(text: str) -> bytes:
    text = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    return (_NO_FRACTION.sub("", text) if ".0" in text else text).encode(errors="surrogatepass")


def evident_inputs(examples: Any) -> list[str] | None:
    """The identities of examples whose data set gives none: what they hold, less their places and labels."""
    try:
        return list(map(_evident_input, examples)) if isinstance(examples, list) else None
    except TypeError:
        return None


def _evident_input(example: Any) -> str:
    parts = _parts(example)
    ends_in_label = type(example) in (tuple, list) and len(parts) == 2 and len(parts[1]) < len(parts[0])
    return parts[0] if ends_in_label else "\0".join(parts)


def _parts(value: Any) -> list[str]:
    if value is None or isinstance(value, str | Number | np.generic):
        return [str(value)]
    if isinstance(value, bytes) or (isinstance(value, np.ndarray) and value.dtype != object):
        return [hashlib.blake2b(value if isinstance(value, bytes) else value.tobytes(), digest_size=16).hexdigest()]
    if is_dataclass(value) or hasattr(value, "_fields"):
        names = getattr(value, "_fields", None) or [field.name for field in fields(value)]
        value = {name: getattr(value, name) for name in names}
    if isinstance(value, Mapping):
        return ["\0".join(_parts(each)) for name, each in value.items() if name not in _NO_INPUTS]
    if not isinstance(value, list | tuple):
        raise TypeError(type(value))
    return ["\0".join(_parts(each)) for each in value]


def noting_identities(dataset: Dataset, chunks: Iterable[Any], folder: Path) -> Iterator[Any]:
    """Passes the chunks on, and writes a hash of each row's raw inputs beside the encoded rows."""
    with (folder / _FILE).open("wb") as file:
        for chunk in chunks:
            file.write(hashed(dataset.identities(chunk) or ()).tobytes())
            yield chunk


def has_identities(rows: Rows) -> bool:
    file = rows.folder and rows.folder / _FILE
    return bool(file and file.is_file() and file.stat().st_size)


def raw_hashes(folder: Path | None, name: str = _FILE) -> Iterator[np.ndarray]:
    assert folder is not None
    with (folder / name).open("rb") as file:
        while block := file.read(8 * _ROWS_AT_ONCE):
            yield np.frombuffer(block, np.int64)


def encoded_hashes(rows: Rows) -> Iterator[np.ndarray]:
    inputs = [rows[name] for name in rows if name not in TARGETS]
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        chosen = range(start, min(start + _ROWS_AT_ONCE, len(rows)))
        yield hashed(b"|".join([column[row].tobytes() for column in inputs]) for row in chosen)
