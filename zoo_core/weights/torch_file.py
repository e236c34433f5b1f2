"""Reads tensors from a file that `torch.save` wrote, without torch and without running any code that the file names."""

import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from zoo_core.base.errors import UserError, a_few
from zoo_core.weights.dtypes import from_bytes, item_size

_STORAGES = {
    "FloatStorage": "F32",
    "DoubleStorage": "F64",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
    "LongStorage": "I64",
    "IntStorage": "I32",
    "ShortStorage": "I16",
    "CharStorage": "I8",
    "ByteStorage": "U8",
    "BoolStorage": "BOOL",
}
_USUAL_KEYS = ("state_dict", "model", "model_state_dict", "model_state")
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


@dataclass(frozen=True)
class _View:
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, values: np.ndarray) -> np.ndarray:
        if 0 in self.shape:
            return np.empty(self.shape, values.dtype)
        last = self.offset + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        if min((self.offset, *self.shape, *self.strides)) < 0 or last >= len(values):
            raise ValueError("a tensor lies outside its storage")
        strides = [stride * values.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(values[self.offset :], self.shape, strides, writeable=False)


class _Unpickler(pickle.Unpickler):
    """Knows the few names that a dict of tensors needs, and answers each with a harmless stand-in."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file)
        self._path = path
        self.dtypes: dict[str, str] = {}

    def load(self) -> Any:
        try:
            return super().load()
        except MemoryError as error:  # the tensors are not in the pickle, so a sound one is small
            raise ValueError("it states a length that it cannot have") from error

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2" | "_rebuild_tensor":
                return lambda storage, offset, shape, strides, *_: _View(storage, offset, tuple(shape), tuple(strides))
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _STORAGES:
                return _STORAGES[name]
        raise UserError(
            f"{self._path} holds more than tensors: it asks for {module}.{name}, and zoo runs no code from a weights "
            "file. Save the state dict alone, best as .safetensors."
        )

    def persistent_load(self, pid: Any) -> str:
        _, dtype, key, *_ = pid
        self.dtypes[key] = dtype
        return key


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    saved, storages = _read_zip(path) if zipfile.is_zipfile(path) else _read_legacy(path)
    return {name: view.of(storages[view.storage]) for name, view in _state_dict(saved, path).items()}


def _state_dict(saved: Mapping[str, Any], path: Path) -> dict[str, _View]:
    """Finds the state dict, which a training checkpoint holds beside such things as the optimizer's state."""
    if key := next((key for key in _USUAL_KEYS if isinstance(saved.get(key), Mapping)), None):
        return _state_dict(saved[key], path)
    inner = [key for key, value in saved.items() if isinstance(value, Mapping) and _has_weights(value)]
    if _has_weights(saved) or not inner:
        return {name: view for name, view in saved.items() if isinstance(view, _View)}
    if len(inner) > 1:
        raise UserError(f"{path} holds several state dicts: {a_few(inner)}. Save the one that you want alone.")
    return _state_dict(saved[inner[0]], path)


def _has_weights(saved: Mapping[str, Any]) -> bool:
    return any(isinstance(value, _View) and value.shape for value in saved.values())


def _read_zip(path: Path) -> tuple[Any, dict[str, np.ndarray]]:
    with zipfile.ZipFile(path) as archive:
        top = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{top}/data.pkl") as file:
            unpickler = _Unpickler(file, path)
            saved = unpickler.load()
        dtypes = unpickler.dtypes.items()
        return saved, {key: from_bytes(archive.read(f"{top}/data/{key}"), dtype) for key, dtype in dtypes}


def _read_legacy(path: Path) -> tuple[Any, dict[str, np.ndarray]]:
    """Reads a file from before torch 1.6: three pickles of preamble, the object, the storages' keys and bytes."""
    with path.open("rb") as file:
        if _Unpickler(file, path).load() != _LEGACY_MAGIC:
            raise ValueError("torch.save did not write it")
        for _ in ("protocol", "system"):
            _Unpickler(file, path).load()
        unpickler = _Unpickler(file, path)
        saved = unpickler.load()
        storages = {}
        for key in _Unpickler(file, path).load():
            (count,) = struct.unpack("<q", file.read(8))
            dtype = unpickler.dtypes[key]
            storages[key] = from_bytes(file.read(min(count * item_size(dtype), path.stat().st_size)), dtype)
        return saved, storages
