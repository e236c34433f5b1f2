"""The values that workers send each other, as bytes. Reading a message runs no code of the sender's choice."""

import dataclasses
import sys
from collections.abc import Mapping
from functools import reduce
from typing import Any

import msgpack
import numpy as np
from mindspore import Tensor

from zoo_core.base.errors import UserError

_TUPLE, _SET, _ARRAY, _SCALAR, _OBJECTS, _RECORD = range(6)
_TEXT = "surrogatepass"  # a file's name may not be Unicode


def packed(value: object) -> bytes:
    return msgpack.packb(value, default=_extended, strict_types=True, unicode_errors=_TEXT)


def unpacked(message: bytes) -> Any:
    return msgpack.unpackb(message, ext_hook=_restored, strict_map_key=False, unicode_errors=_TEXT)


def _extended(value: Any) -> Any:
    def extension(code: int, *parts: object) -> Any:
        return msgpack.ExtType(code, packed(list(parts)))

    if isinstance(value, Tensor):
        value = value.asnumpy()
    if isinstance(value, np.ndarray) and value.dtype == object:
        return extension(_OBJECTS, value.shape, list(value.flat))
    if isinstance(value, np.ndarray | np.generic):
        code = _ARRAY if isinstance(value, np.ndarray) else _SCALAR
        return extension(code, value.shape, np.lib.format.dtype_to_descr(value.dtype), value.tobytes())
    if names := _fields_of(kind := type(value)):
        return extension(_RECORD, kind.__module__, kind.__qualname__, [getattr(value, name) for name in names])
    if isinstance(value, tuple | set | frozenset):
        return extension(_TUPLE if isinstance(value, tuple) else _SET, *value)
    if isinstance(value, Mapping):
        return dict(value)
    raise UserError(
        f"Workers cannot send each other a {kind.__qualname__}. Let the task's `infer` return numbers, texts and numpy "
        "arrays, alone or in lists, tuples, dicts and dataclasses."
    )


def _restored(code: int, content: bytes) -> Any:
    parts = unpacked(content)
    if code in (_TUPLE, _SET):
        return tuple(parts) if code == _TUPLE else set(parts)
    if code == _OBJECTS:
        return np.fromiter(parts[1], object).reshape(parts[0])
    if code == _RECORD:
        return _record(*parts)
    shape, dtype, values = parts
    if (dtype := np.lib.format.descr_to_dtype(dtype)).hasobject:  # its bytes would be taken for addresses
        raise UserError("Workers cannot send each other an array of records that hold objects. Use a dict of arrays.")
    array: np.ndarray = np.ndarray(shape, dtype, values)
    return array.copy() if code == _ARRAY else array[()]


def _record(module: str, name: str, values: list[Any]) -> Any:
    """Nothing is imported, and no method of the class is called."""
    kind: Any = reduce(
        lambda owner, part: getattr(owner, "__dict__", {}).get(part), name.split("."), sys.modules.get(module)
    )
    if not (isinstance(kind, type) and (names := _fields_of(kind))):
        raise UserError(
            f"A worker sent a {module}.{name}, which is no dataclass or named tuple at the top of a module."
        )
    if issubclass(kind, tuple):
        return tuple.__new__(kind, values)
    record: object = object.__new__(kind)
    for field, value in zip(names, values, strict=True):
        object.__setattr__(record, field, value)
    return record


def _fields_of(kind: type) -> tuple[str, ...]:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", ()) if issubclass(kind, tuple) else ()
