"""What the readers of images yield, and which files they take for images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from zoo_core import Dataset, Format
from zoo_datasets.images import pixels
from zoo_datasets.tables.rows import Row

# Every other file is taken for an image, so that one that cannot be read is reported rather than passed over.
_NOT_IMAGES = (".txt", ".md", ".json", ".csv", ".tsv", ".xml", ".html", ".pdf", ".ini", ".db", ".yaml")
_TABLES = (".jsonl", ".xlsx", ".parquet", ".npz")
_BESIDE_PHOTOS = (".aae", ".xmp", ".mov", ".mp4")  # edits, and the films of live photos
_ABOUT = ("readme", "license", "licence")


@dataclass(frozen=True, slots=True)
class ImageExample:
    """What Images reads: an image that is not decoded yet, perhaps with its label."""

    where: str
    """The file, and the record if it holds many."""
    label: Any
    """A class as a text, a number, or a tuple of labels. None if labels were not asked for."""
    open: Callable[[], Image.Image]
    row: Row | None = field(default=None, compare=False, repr=False)
    """The row of a table that lists it."""
    source: Any = field(default=None, compare=False, repr=False)
    """The file or the pixels that `open` decodes, by which the value of white is found."""

    def content(self) -> bytes:
        """What copies of it have in common: the bytes of its file, which saves decoding it, or else its pixels."""
        if isinstance(self.source, Path) and self.source.is_file():
            return self.source.read_bytes()
        return bytes(self.source) if isinstance(self.source, bytes | bytearray) else self.open().tobytes()


class ImageFormat(Format):
    """A layout of images."""

    gives: ClassVar[str] = "images"


def example_of(source: Any, label: Any, data: Any, where: str = "", row: Row | None = None) -> ImageExample:
    """`source` is a path, the bytes of a file, a Pillow image or an array. `data` has the options for decoding it."""
    where = where or str(source)
    white = partial(data.white_for, where=where)
    if isinstance(source, Path | bytes | bytearray):
        decode = partial(pixels.decode, source, data.stored_side if data.draft else None, where, white)
    elif isinstance(source, Image.Image):
        decode = partial(pixels.as_rgb, source, white)
    else:
        decode = partial(pixels.of_array, source := np.array(source), where, white)
    return ImageExample(where, label, decode, row, source)


def is_image(path: Path) -> bool:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix not in _NOT_IMAGES + _TABLES + _BESIDE_PHOTOS and path.stem.lower() not in _ABOUT


def images_in(path: Path) -> Iterator[Path]:
    """The images at any depth of a folder. A file gives itself, if it is one."""
    if path.is_dir():
        for inner in Dataset.contents(path):
            yield from images_in(inner)
    elif is_image(path):
        yield path


def folders_in(folder: Path) -> list[Path]:
    return [path for path in Dataset.contents(folder) if path.is_dir()]
