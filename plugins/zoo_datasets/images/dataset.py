"""The data set of the image recipes."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Ge, Gt, Le
from PIL import Image

from zoo_core import DataFile, UserError, column_name, evenly_spaced, say
from zoo_datasets.images import augmentation, depth, pixels
from zoo_datasets.images.cifar import is_cifar
from zoo_datasets.images.examples import ImageExample, example_of, folders_in, images_in
from zoo_datasets.images.layouts import innermost
from zoo_datasets.images.listed import ImageTable, cells_in, tables_in
from zoo_datasets.images.steps import steps_of
from zoo_datasets.tables.cells import Cells
from zoo_datasets.tables.dataset import shortened
from zoo_datasets.tables.rows import Row
from zoo_datasets.tables.target_data import TargetData
from zoo_datasets.tables.targets import AMOUNTS, CLASSES, SEVERAL

_Deviation = Annotated[float, Gt(0)]
_LOOKED_AT, _BLACK = 32, 3


class Images(TargetData):
    """Images of any size with their classes in folders, in file names or in a table; or CIFAR-10's binary files.

    A table may also give each several labels or a number. They may stand in folders called train, val and test, and in
    an archive.
    """

    may_be_random: ClassVar[bool] = False
    takes: ClassVar[Sequence[str]] = ("images",)
    chunk_size: ClassVar[int] = 128

    size: Annotated[int, Ge(8)] = 224
    """Side of the square that the network sees, in pixels."""
    crop: Annotated[float, Gt(0), Le(1)] = 1.0
    """Side of the square that is cut out, as a share of the image's shorter side: random in training, else central."""
    padding: Annotated[float, Ge(0), Le(1)] = 0.125
    """Black margin that training adds before it crops, as a share of the shorter side: 4 pixels of 32."""
    min_area: Annotated[float, Ge(0), Le(1)] = 0.0
    """Above 0, training takes random resized crops with at least this share of the area, and ignores `padding`."""
    trivial_augment: bool = False
    """Give each training image one random change of colour or geometry, as TrivialAugment does."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    """The filter for resizing. With bicubic, a small image is enlarged before its centre is cut out, as timm does."""
    resizing: Literal["torchvision", "transformers", "stretch"] = "torchvision"
    """`stretch` makes an image square. The others keep its shape, and cut its centre out as that library does."""
    draft: bool = True
    """Decode a large JPEG at a half to an eighth of its size. That is much faster, and changes it slightly."""
    flip: bool = True
    """Mirror half the images in training."""
    mean: tuple[float, float, float] = (0.4914, 0.4822, 0.4465)
    """What is subtracted from red, green and blue, on a scale up to 1."""
    std: tuple[_Deviation, _Deviation, _Deviation] = (0.2023, 0.1994, 0.2010)
    """What red, green and blue are divided by, once the mean is subtracted."""
    skip_bad: bool = False
    """Leave out images that cannot be read, and count them, rather than stop."""
    image: str = ""
    """In a table of labels, the column that names or holds the images. Unset, it is recognised."""
    task: Literal["", "classification", "multi-label", "regression"] = ""
    """Whether an image has one class, any number of labels, or a number. Unset, it is recognised."""
    class_level: Annotated[int, Ge(0)] = 0
    """Which of several levels of folders names the classes, from 1 for the outermost. Unset, zoo asks if in doubt."""
    white: Annotated[float, Ge(0)] = 0
    """The value of white in images of floats or 16 bits. At 0, it is the top of the least usual range that fits."""
    whites: tuple[int, ...] = ()
    """The tops of the ranges that the training images fit, which zoo finds. It asks about images that fit others."""
    allow_blank: bool = False
    """Train on images that are all black or all white, rather than stop."""

    def is_wrapper(self, folder: Path) -> bool:
        inside = self.contents(folder)
        if any(map(is_cifar, inside)):
            return True
        return any(path.is_dir() for path in inside) and (
            not self.role_of(folder.name) or bool(self._splits_in(folder))
        )

    def find(self, folder: Path) -> dict[str, list[Path]]:
        batches: dict[str, list[Path]] = {}
        for path in self.contents(folder):
            if is_cifar(path) or path.suffix.lower() == ".npz":
                batches.setdefault(self.role_of(path.name) or "train", []).append(path)
        if batches and not (any(images_in(folder)) and all(path.suffix == ".npz" for path in batches.get("train", ()))):
            return batches
        splits = self._splits_in(folder) or ({"train": [folder]} if any(images_in(folder)) else {})
        has_classes = any(len(folders_in(innermost(path))) > 1 for paths in splits.values() for path in paths)
        if has_classes and self.format != "image-table" and not self.label and self.target_kind == CLASSES:
            return splits
        tables: dict[str | None, list[Path]] = {}
        for table in tables_in(DataFile(folder, self)):
            tables.setdefault(self.role_of(table.path.name), []).append(table.path)
        unnamed = tables.pop(None, [])
        if len(unnamed) > 1 and "train" not in tables:
            raise UserError(
                f"{folder} has several tables of images: {', '.join(path.name for path in unnamed)}. "
                "Name one with --set data.train=FILE."
            )
        listed = ({"train": unnamed} if unnamed else {}) | {str(role): paths for role, paths in tables.items()}
        return {role: paths for role, paths in splits.items() if not (listed and paths == [folder])} | listed

    def files_of_split(self, folder: Path) -> list[Path]:
        return list(filter(is_cifar, self.contents(folder))) or [folder]

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        format, file = self.name_format(files[0])
        if (self.label or self.image) and not isinstance(format, ImageTable):
            option = "label" if self.label else "image"
            raise UserError(f"data.{option} names a column, but no table lists the images of {files[0]}. Leave it out.")
        found = dict(format.options(file))
        data = replace(self, skip_bad=False, white=self.white or 65535, **found)
        sample = evenly_spaced(data.read(files, labels=True), _LOOKED_AT)
        if not self.white and any(depth.white_of(example.source) for example in sample):
            whites = {depth.white_of(example.source) for example in data.read(files, labels=True)}
            found["whites"] = tuple(sorted(whites - {0}))
            say(f"The images have floats or 16 bits, and {max(whites)} is read as white. data.white changes that.")
            sample = evenly_spaced(replace(data, white=max(whites)).read(files, labels=True), _LOOKED_AT)
        if not self.allow_blank:
            _refuse_blank(sample, files[0])
        return found

    def table(
        self, files: Sequence[Path], names: Collection[str] | None = None, *, labels: bool = True
    ) -> Iterator[Cells]:
        """The cells of tables that list images."""
        return chain.from_iterable(cells_in(DataFile(path, self, labels)) for path in files if path.is_file())

    def unfit_options(self, files: Sequence[Path], *, labels: bool) -> set[str]:
        return super().unfit_options(files, labels=labels) | (
            {"whites"} if self.whites == depth.EACH_ITS_OWN else set()
        )

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[ImageExample]:
        examples = self._for_range_of(files, labels)._listed(files, labels=labels)
        yield from self._readable(examples) if self.skip_bad else examples

    def _for_range_of(self, files: Sequence[Path], labels: bool) -> "Images":
        """The images of one split share a range, so a dark one among them stays dark."""
        if self.white or self.whites == depth.EACH_ITS_OWN:
            return self
        examples = self._listed(files, labels=labels)
        if not ((first := next(examples, None)) and depth.white_of(first.source)):
            return self
        sample = evenly_spaced(chain([first], examples), _LOOKED_AT)
        whites = [white for example in sample if (white := depth.white_of(example.source))]
        return replace(self, white=depth.settled(max(whites), len(whites), self.whites, files[0]))

    def white_for(self, values: np.ndarray, where: object) -> float:
        """The value of white in one image of floats or more than 8 bits."""
        return self.white or depth.settled(depth.white_of(values), 1, self.whites, where)

    @property
    def input_kind(self) -> Literal["image"]:
        return "image"

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[ImageExample]:
        """Each is a path, the bytes of a file, a Pillow image, an array, or a dict with one of those."""
        for number, given in enumerate(inputs, 1):
            where = f"input {number}"
            while isinstance(given, Mapping):
                given = self._image_among(Row.of(where, given))
            if isinstance(given, Image.Image | np.ndarray | bytes | bytearray):
                yield example_of(given, None, self, where)
            elif not isinstance(given, str | os.PathLike) or not (path := Path(given).expanduser()).exists():
                raise UserError(f"There is no image or folder {shortened(given)}. Check the path.")
            elif path.is_dir() and not any(images_in(path)):
                raise UserError(f"The folder {given} holds no images. Check the path.")
            else:
                yield from replace(self, format="").read([path], labels=False)

    def _image_among(self, row: Row) -> Any:
        names = (column_name(self.image), "image", "img", "bytes", "file", "file_name", "filename", "path")
        usual = [row.cells[name] for name in names if row.cells.get(name) is not None]
        if not usual and len(row.cells) != 1:
            raise UserError(f"{row.where} has {', '.join(row.cells)}. Call the column of the images `image`.")
        return usual[0] if usual else next(iter(row.cells.values()))

    def show(self, example: ImageExample) -> str:
        label = ", ".join(map(str, example.label)) or "no label" if isinstance(example.label, tuple) else example.label
        return f"{Path(*Path(example.where).parts[-3:])} -> {label}"

    def groups_of(self, examples: Sequence[ImageExample]) -> Sequence[Iterable[bytes]]:
        return [(example.content() for example in examples)]

    def classes_of(self, examples: Sequence[ImageExample]) -> Sequence[Any] | None:
        return [example.label for example in examples] if self.target_kind == CLASSES else None

    @property
    def stored_side(self) -> int:
        """The shorter side beyond which an image has more detail than the network sees."""
        return round(self.size / self.crop)

    @property
    def _resampling(self) -> Image.Resampling:
        return Image.Resampling[self.interpolation.upper()]

    def _splits_in(self, folder: Path) -> dict[str, list[Path]]:
        """A class may be called train too, so folders are splits only if one holds folders, or all are named so."""
        inside = folders_in(folder)
        named = [(role, path) for path in inside if (role := self.role_of(path.name))]
        are_all_named = len(named) == len(inside) and len({role for role, _ in named}) > 1
        if not (are_all_named or any(folders_in(path) for _, path in named)):
            return {}
        splits: dict[str, list[Path]] = {}
        for role, path in named:
            splits.setdefault(role, []).append(path)
        return splits

    def _listed(self, files: Sequence[Path], *, labels: bool) -> Iterator[ImageExample]:
        for path in files:
            format, file = self.format_of(path, labels=labels)
            examples = format.read(file)
            if labels and self.rename_labels and not isinstance(format, ImageTable):
                found = ((example.where, self.label_in(example.label), example) for example in examples)
                examples = (replace(each, label=label) for label, each in self.labelled(found, path, classes=False))
            if labels and self.target_kind != CLASSES and not isinstance(format, ImageTable):
                examples = (replace(example, label=self._target_named(example)) for example in examples)
            yield from examples

    def _target_named(self, example: ImageExample) -> Any:
        """The number or the labels that the name of a folder or a file stands for, or a value beside an array."""
        row = Row.of(example.where, {"label": example.label})
        if self.target_kind == SEVERAL:
            return self.target_in(self.cell_of(row, "label") or (), row)
        if self.target_kind == AMOUNTS and (amount := self.amount_in(row, "label")) is not None:
            return amount
        raise UserError(f"{example.where}: its label '{example.label}' is no number. Mend it, or leave data.task out.")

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
        if self.resizing == "stretch":
            return pixels.stretched(example.open(), self.stored_side, self._resampling)
        return pixels.shrunk(example.open(), self.stored_side, self._resampling)

    def to_input(self, stored: Sequence[np.ndarray], rngs: Sequence[np.random.Generator] | None) -> np.ndarray:
        """The normalised batch, as (N, 3, size, size). `rngs` has a generator for each image, to augment it."""
        squares = map(self._centre, stored) if rngs is None else map(self._augmented, stored, rngs)
        batch = np.stack(list(squares)).transpose(0, 3, 1, 2)
        mean, std = (np.array(each, np.float32)[:, None, None] * 255 for each in (self.mean, self.std))
        return (np.ascontiguousarray(batch, np.float32) - mean) / std

    def export_steps(self) -> Sequence[Mapping[str, Any]]:
        """Describes `to_store` and `to_input` for an export. A subclass that changes them must say how."""
        is_usual = type(self).to_store is Images.to_store and type(self).to_input is Images.to_input
        return steps_of(self) if is_usual else ()

    def _centre(self, image: np.ndarray) -> np.ndarray:
        if self.resizing == "stretch":
            image = pixels.resized(image, self.stored_side, self._resampling)
        elif self.enlarges_first and min(image.shape[:2]) < self.stored_side:
            image = np.asarray(pixels.scaled(Image.fromarray(image), self.stored_side, self._resampling))
        square = pixels.centre_square(image, self.crop, rounds_down=self.resizing != "torchvision")
        return pixels.resized(square, self.size, self._resampling)

    @property
    def enlarges_first(self) -> bool:
        """Whether a small image is enlarged before its centre is cut out."""
        return self.interpolation == "bicubic" or self.resizing != "torchvision"

    def _augmented(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.resizing == "stretch":
            image = pixels.resized(image, max(image.shape[:2]), self._resampling)
        if self.min_area:
            box = augmentation.random_box(image.shape[1], image.shape[0], self.min_area, rng)
            square = np.asarray(Image.fromarray(image).resize((self.size, self.size), self._resampling, box))
            square = square[:, ::-1] if self.flip and rng.random() < 0.5 else square
        else:
            square = pixels.random_square(image, self.crop, self.padding, self.flip, rng)
            square = pixels.resized(square, self.size, self._resampling)
        if self.trivial_augment:
            square = np.asarray(augmentation.trivial_augment(Image.fromarray(square), rng))
        return square


def _refuse_blank(sample: Sequence[ImageExample], path: Path) -> None:
    ranges = []
    for example in sample:
        with suppress(UserError):  # it is reported when it is encoded
            ranges.append(np.array(example.open().getextrema()))
    if ranges and (np.max(ranges) <= _BLACK or np.min(ranges) >= 255 - _BLACK):
        shade = "black" if np.max(ranges) <= _BLACK else "white"
        raise UserError(
            f"{path}: all {len(ranges)} images that were looked at are {shade}. "
            "If they have floats or more than 8 bits, name the value of white with --set data.white=N. "
            "If they are meant to be so, add --set data.allow_blank=true."
        )
