"""Weights files -> numpy arrays by name."""

import json
import re
import shutil
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from zoo_core.base.cache import scratch_folder
from zoo_core.base.errors import UserError
from zoo_core.weights.dtypes import DTYPES, from_bytes
from zoo_core.weights.lazy import LazyTensors
from zoo_core.weights.torch_file import read_torch_file

_CKPT_TYPES = {
    "Float64": "F64",
    "Float32": "F32",
    "Float16": "F16",
    "BFloat16": "BF16",
    "Int64": "I64",
    "Int32": "I32",
    "Int16": "I16",
    "Int8": "I8",
    "UInt8": "U8",
    "Bool": "BOOL",
}
_STARTS = {
    rb".{4}\0{4}\{": ".safetensors",  # the length of a JSON header
    rb"PK\x03\x04|\x80[\x02-\x05]": ".pt",  # a zip file or a pickle
    rb"\x89HDF": ".hdf5",
}


def write_ckpt(tensors: Mapping[str, np.ndarray], out: Path) -> None:
    import mindspore

    with scratch_folder() as scratch:  # MindSpore insists on its own suffix, and makes the file read-only
        entries = [{"name": name, "data": mindspore.Tensor(values)} for name, values in tensors.items()]
        mindspore.save_checkpoint(entries, str(scratch / "weights.ckpt"))
        shutil.copyfile(scratch / "weights.ckpt", out)


def read_weights(path: Path, suffix: str = "") -> dict[str, np.ndarray]:
    with _explaining_damage(path):
        return _reader_for(path, suffix)(path)


def read_lazily(path: Path) -> Mapping[str, np.ndarray]:
    """Reads the tensors of a safetensors file only when they are asked for. Other formats are read whole."""
    with _explaining_damage(path):
        reader = _reader_for(path, "")
        return _lazy_safetensors(path) if reader is read_safetensors else reader(path)


def _reader_for(path: Path, suffix: str) -> Callable[[Path], dict[str, np.ndarray]]:
    reader = READERS.get(suffix or path.suffix.lower())
    if reader is None:
        raise UserError(f"{path} is not a weights file that zoo reads. It reads {', '.join(READERS)}.")
    return _reader_by_content(path) or reader


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # each library has its own ways to fail on a damaged file
        with path.open("rb") as file:
            if file.read(23) == b"version https://git-lfs":
                raise UserError(f"{path} is only a Git LFS pointer. Run `git lfs pull` in its folder.") from error
        raise UserError(f"{path} is damaged or cut short ({error}). Download or copy it again.") from error


def _reader_by_content(path: Path) -> Callable[[Path], dict[str, np.ndarray]] | None:
    """Suffixes are shared: MindSpore and PyTorch Lightning both write .ckpt."""
    with path.open("rb") as file:
        head = file.read(16)
    return next((READERS[suffix] for start, suffix in _STARTS.items() if re.match(start, head, re.DOTALL)), None)


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    # A mapped file would keep its pages in memory beside their copies.
    with safetensors.safe_open(path, "numpy", backend="pread") as file:
        names = file.keys()
        if all(file.get_slice(name).get_dtype() != "BF16" for name in names):
            return {name: file.get_tensor(name) for name in names}
    return dict(_lazy_safetensors(path))


def _lazy_safetensors(path: Path) -> LazyTensors:
    """The library checks the header, but gives numpy no bfloat16."""
    with safetensors.safe_open(path, "numpy", backend="pread") as checked, path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        names, start = checked.keys(), file.tell()

    def read(name: str) -> np.ndarray:
        entry, (first, end) = header[name], header[name]["data_offsets"]
        if entry["dtype"] not in DTYPES:
            raise UserError(f"{path} holds {name} as {entry['dtype']}. Give weights in float32, float16 or bfloat16.")
        with _explaining_damage(path):
            raw = np.fromfile(path, np.uint8, end - first, offset=start + first)
            return from_bytes(raw.data, entry["dtype"]).reshape(entry["shape"])

    return LazyTensors({name: partial(read, name) for name in names})


def _read_ckpt(path: Path) -> dict[str, np.ndarray]:
    """Read from the protobuf itself: `mindspore.load_checkpoint` can run a pickle that a file holds."""
    from mindspore.train.checkpoint_pb2 import Checkpoint

    raw = path.read_bytes()
    if raw[-17:-10] == b"crc_num":
        raw, crc = raw[:-17], int.from_bytes(raw[-10:], "big")
        if zlib.crc32(raw) != crc:
            raise ValueError("it fails its CRC")
    checkpoint = Checkpoint.FromString(raw)
    slices = defaultdict(list)  # a large tensor is stored as several entries of one name
    for entry in checkpoint.value:
        if entry.tensor.tensor_type in _CKPT_TYPES:
            slices[entry.tag].append(entry.tensor)
    tensors = {}
    for name, parts in slices.items():
        values = from_bytes(b"".join(part.tensor_content for part in parts), _CKPT_TYPES[parts[0].tensor_type])
        tensors[name] = values.reshape(() if list(parts[0].dims) == [0] and len(values) == 1 else parts[0].dims)
    return tensors


def _read_hdf5(path: Path) -> dict[str, np.ndarray]:
    import h5py

    tensors: dict[str, np.ndarray] = {}
    with h5py.File(path, "r") as file:
        file.visititems(lambda name, item: tensors.update({name: item[()]}) if isinstance(item, h5py.Dataset) else None)
    return tensors


READERS = {
    ".safetensors": read_safetensors,
    ".ckpt": _read_ckpt,
    ".hdf5": _read_hdf5,
    ".h5": _read_hdf5,
    ".bin": read_torch_file,
    ".pth": read_torch_file,
    ".pt": read_torch_file,
}
