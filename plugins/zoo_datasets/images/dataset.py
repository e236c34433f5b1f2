"""The data set of the image recipes."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge, Gt, Le
from PIL import Image

from zoo_core import Dataset, MissingLabels, UserError, say
from zoo_datasets.images import pixels
from zoo_datasets.images.cifar import is_cifar, read_cifar

# Every other file is taken for an image, so that one that cannot be read is reported rather than passed over.
_NOT_IMAGES = (".txt", ".md", ".json", ".csv", ".tsv", ".xml", ".html", ".pdf", ".ini", ".db", ".yaml")
_BESIDE_PHOTOS = (".aae", ".xmp", ".mov", ".mp4")  # edits, and the films of live photos
_ABOUT = ("readme", "license", "licence")
_Deviation = Annotated[float, Gt(0)]


@dataclass(frozen=True, slots=True)
class ImageExample:
    """What Images reads: an image that is not decoded yet, perhaps with its class."""

    where: str
    """The file, and the record if it holds many."""
    label: str | None
    open: Callable[[], Image.Image]


class Images(Dataset):
    """A folder for each class, at any image size, or CIFAR-10's binary files; unpacked or as an archive.

    The class folders may stand in folders called train, val and test.
    """

    chunk_size: ClassVar[int] = 128

    size: Annotated[int, Ge(8)] = 224
    """Side of the square that the network sees, in pixels."""
    crop: Annotated[float, Gt(0), Le(1)] = 1.0
    """Side of the square that is cut out, as a share of the image's shorter side: random in training, else central."""
    padding: Annotated[float, Ge(0), Le(1)] = 0.125
    """Black margin that training adds before it crops, as a share of the shorter side: 4 pixels of 32."""
    flip: bool = True
    """Mirror half the images in training."""
    mean: tuple[float, float, float] = (0.4914, 0.4822, 0.4465)
    """Subtracted from red, green and blue, on a scale up to 1."""
    std: tuple[_Deviation, _Deviation, _Deviation] = (0.2023, 0.1994, 0.2010)
    """What they are then divided by."""
    skip_bad: bool = False
    """Leave out images that cannot be read, and count them, rather than stop."""

    def is_wrapper(self, folder: Path) -> bool:
        inside = self.contents(folder)
        if any(map(is_cifar, inside)):
            return True
        return any(path.is_dir() for path in inside) and (
            not self.role_of(folder.name) or bool(self._splits_in(folder))
        )

    def find(self, folder: Path) -> dict[str, list[Path]]:
        batches: dict[str, list[Path]] = {}
        for path in filter(is_cifar, self.contents(folder)):
            batches.setdefault(self.role_of(path.name) or "train", []).append(path)
        return batches or self._splits_in(folder) or ({"train": [folder]} if any(self._images_in(folder)) else {})

    def files_of_split(self, folder: Path) -> list[Path]:
        return list(filter(is_cifar, self.contents(folder))) or [folder]

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[ImageExample]:
        examples = (example for path in files for example in self._read(path, labels))
        return self._readable(examples) if self.skip_bad else examples

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[ImageExample]:
        for number, given in enumerate(inputs, 1):
            if isinstance(given, Image.Image):
                yield ImageExample(f"input {number}", None, partial(pixels.as_rgb, given))
            elif not isinstance(given, str | os.PathLike) or not (path := Path(given).expanduser()).exists():
                raise UserError(f"There is no image or folder {given}. Check the path.")
            elif path.is_dir() and not any(self._images_in(path)):
                raise UserError(f"The folder {given} holds no images. Check the path.")
            else:
                yield from self.read([path], labels=False)

    @property
    def stored_side(self) -> int:
        """The shorter side beyond which an image has more detail than the network sees."""
        return round(self.size / self.crop)

    def _splits_in(self, folder: Path) -> dict[str, list[Path]]:
        """A class may be called train too, so a folder is a split only if it holds folders, or another split does."""
        named = [(role, path) for path in self.contents(folder) if path.is_dir() and (role := self.role_of(path.name))]
        if not any(inner.is_dir() for _, path in named for inner in self.contents(path)):
            return {}
        splits: dict[str, list[Path]] = {}
        for role, path in named:
            splits.setdefault(role, []).append(path)
        return splits

    def _images_in(self, folder: Path) -> Iterator[Path]:
        for path in self.contents(folder):
            if path.is_dir():
                yield from self._images_in(path)
            elif path.suffix.lower() not in _NOT_IMAGES + _BESIDE_PHOTOS and path.stem.lower() not in _ABOUT:
                yield path

    def _read(self, path: Path, labels: bool) -> Iterator[ImageExample]:
        if is_cifar(path):
            for number, label, image in read_cifar(path):
                yield ImageExample(f"{path}, record {number}", label, partial(Image.fromarray, image))
            return
        if labels and not (path.is_dir() and any(inner.is_dir() for inner in self.contents(path))):
            raise MissingLabels(f"{path} (it needs a folder for each class)")
        for file in self._images_in(path) if path.is_dir() else [path]:
            if labels and file.parent == path:
                raise UserError(f"{file} is in no class folder. Move it into one, or remove it.")
            folder = file.relative_to(path).parts[0] if labels else None
            yield ImageExample(str(file), folder, partial(pixels.decode, file, self.stored_side))

    def _readable(self, examples: Iterable[ImageExample]) -> Iterator[ImageExample]:
        skipped = []
        for example in examples:
            try:
                example.open()
            except pixels.BadImage:
                skipped.append(example.where)
            else:
                yield example
        if skipped:
            say(f"Skipped {len(skipped):,} images that cannot be read, such as {skipped[0]}.", once=True)

    def to_store(self, example: ImageExample) -> np.ndarray:
        """The pixels, decoded once and no larger than training can use."""
        return pixels.shrunk(example.open(), self.stored_side)

    def to_input(self, stored: Sequence[np.ndarray], dice: Sequence[np.random.Generator] | None) -> np.ndarray:
        """(N, 3, size, size), normalised. With dice for each image, it is cropped and flipped at random."""
        if dice is None:
            squares = [pixels.centre_square(image, self.crop) for image in stored]
        else:
            squares = [
                pixels.random_square(image, self.crop, self.padding, self.flip, own)
                for image, own in zip(stored, dice, strict=True)
            ]
        planes = np.stack([pixels.resized(square, self.size) for square in squares]).transpose(0, 3, 1, 2)
        mean, std = (np.array(each, np.float32)[:, None, None] * 255 for each in (self.mean, self.std))
        return (np.ascontiguousarray(planes, np.float32) - mean) / std
