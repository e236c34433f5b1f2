"""CIFAR-10's binary files: for each image one byte of label, then 1,024 bytes each of red, green and blue."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from zoo_core import DataFile, UserError, text_files
from zoo_datasets.images.examples import ImageExample, ImageFormat

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_NAMES = "batches.meta.txt"
_RECORD = 1 + 3 * 32 * 32


class Cifar(ImageFormat):
    """The binary version of CIFAR-10."""

    def recognises(self, file: DataFile) -> bool:
        return is_cifar(file.path)

    def read(self, file: DataFile) -> Iterator[ImageExample]:
        if _is_pickle(file.path):
            raise UserError(
                f"{file.path} is of CIFAR's Python version, a pickle, which could run code when it is opened. "
                "Give the binary version, cifar-10-binary.tar.gz, or let --data cifar10 download it."
            )
        listed = file.path.with_name(_NAMES)
        classes = tuple(filter(None, map(str.strip, text_files.read_lines(listed)))) if listed.is_file() else CLASSES
        with text_files.open_bytes(file.path) as stream:
            for number, record in enumerate(iter(partial(stream.read, _RECORD), b""), 1):
                where, remedy = f"{file.path}, record {number}", "Get CIFAR-10's binary version again."
                if len(record) < _RECORD:
                    raise UserError(f"{where} is cut short. {remedy}")
                if record[0] >= len(classes):
                    raise UserError(f"{where} has the label {record[0]}, of {len(classes)} classes. {remedy}")
                pixels = np.frombuffer(record, np.uint8, offset=1).reshape(3, 32, 32).transpose(1, 2, 0)
                yield ImageExample(where, classes[record[0]], partial(Image.fromarray, pixels))

    def side_files(self, file: DataFile) -> Sequence[Path]:
        return [listed] if (listed := file.path.with_name(_NAMES)).is_file() else []

    def write_sample(self, folder: Path) -> Path:
        (folder / "data_batch_1.bin").write_bytes(bytes(_RECORD))
        return folder / "data_batch_1.bin"


def is_cifar(path: Path) -> bool:
    return path.is_file() and (path.name.lower().removesuffix(".gz").endswith(".bin") or _is_pickle(path))


def _is_pickle(path: Path) -> bool:
    if not re.fullmatch(r"data_batch_\d|test_batch|train|test", path.name):
        return False
    with text_files.open_bytes(path) as file:
        return file.read(1) == b"\x80"
