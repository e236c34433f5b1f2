"""CIFAR-10's binary files: for each image one byte of label, then 1,024 bytes each of red, green and blue."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

from zoo_core import UserError, text_files

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_RECORD = 1 + 3 * 32 * 32


def is_cifar(path: Path) -> bool:
    return path.is_file() and path.name.lower().removesuffix(".gz").endswith(".bin")


def read_cifar(path: Path) -> Iterator[tuple[int, str, np.ndarray]]:
    """The number of each record, counted from 1, its class and its pixels."""
    listed = path.with_name("batches.meta.txt")
    classes = tuple(filter(None, map(str.strip, text_files.read_lines(listed)))) if listed.is_file() else CLASSES
    with text_files.open_bytes(path) as file:
        for number in count(1):
            if not (record := file.read(_RECORD)):
                return
            if len(record) < _RECORD or record[0] >= len(classes):
                fault = (
                    "is cut short" if len(record) < _RECORD else f"has the label {record[0]}, of {len(classes)} classes"
                )
                raise UserError(f"{path}, record {number} {fault}. Get CIFAR-10's binary version again.")
            yield (
                number,
                classes[record[0]],
                np.frombuffer(record, np.uint8, offset=1).reshape(3, 32, 32).transpose(1, 2, 0),
            )
