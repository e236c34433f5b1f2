"""When two examples have the same input."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from numbers import Number
from typing import Any

import numpy as np

_NO_INPUTS = ("where", "row", "id", "label", "labels", "target", "targets", "y")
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
