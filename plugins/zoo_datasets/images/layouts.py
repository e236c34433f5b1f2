"""Images whose classes are told by their folders or their names, by an array, or not at all."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from zoo_core import DataFile, MissingLabels, UserError
from zoo_datasets.formats.tables import Npz
from zoo_datasets.images import depth
from zoo_datasets.images.examples import ImageExample, ImageFormat, example_of, folders_in, images_in, is_image
from zoo_datasets.tables.dataset import shortened

_CLASS_AND_NUMBER = re.compile(r"([^\W\d_](?:[^\d.]*[^\W\d_])?)([._ -]*)\(?\d+\)?")
_IMAGES = re.compile(r"im(g|age)s?|photos|pictures|jpe?g(images)?|data", re.IGNORECASE)
# What cameras and scripts call their files. A bare `train` may be the vehicle.
_NO_CLASS = re.compile(
    r"(im(g|ages?)?|dsc[nf]?|pxl|p|pic(ture)?s?|photos?|screen ?shot|frame|scan|file|sample|data|jpe?gimages|"
    r"(.*[_-])?(train(ing|(?=.)|(?<=.{6}))|test(ing)?|val(id(ation)?)?|dev|pred)([_-].*)?)"
)


def write_picture(path: Path, shade: int = 128) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), (shade, 0, 0)).save(path)
    return path


def innermost(folder: Path) -> Path:
    """Steps through folders with images in only one other, as in seg_train/seg_train, but not into a lone class."""
    while len(inside := [path for path in folders_in(folder) if any(images_in(path))]) == 1:
        has_images = any(path.is_file() and is_image(path) for path in folder.iterdir() if path.name[0] != ".")
        is_extra = inside[0].name == folder.name or len(folders_in(inside[0])) > 1 or _IMAGES.fullmatch(inside[0].name)
        if has_images or not is_extra:
            break
        folder = inside[0]
    return folder


class ImageFolders(ImageFormat):
    """A folder for each class, perhaps below further folders that hold nothing else."""

    def recognises(self, file: DataFile) -> bool:
        if not file.path.is_dir():
            return False
        classes = [path for path in folders_in(innermost(file.path)) if any(images_in(path))]
        # A lone `train` in the top folder is a split, but in a split it is the class of trains.
        is_split = len(classes) == 1 and file.data.role_of(classes[0].name) and not file.data.role_of(file.path.name)
        return bool(classes) and not is_split

    def read(self, file: DataFile) -> Iterator[ImageExample]:
        if not file.path.is_dir():
            raise UserError(f"{file.path} is not a folder of class folders. Leave data.format out.")
        top, level = innermost(file.path), getattr(file.data, "class_level", 0) or 1
        for path in images_in(top):
            if file.labels and path.parent == top:
                raise UserError(f"{path} is in no class folder. Move it into one, or remove it.")
            yield example_of(path, path.relative_to(top).parts[:-1][:level][-1] if file.labels else None, file.data)

    def options(self, file: DataFile) -> Mapping[str, Any]:
        """Asks where the folders within the class folders have names that could be the classes themselves."""
        top = innermost(file.path)
        found = Counter(path.relative_to(top).parts[:-1][:2] for path in images_in(top))
        nested = [parts for parts in found if len(parts) == 2 and _tells_more(*parts)]
        names = {re.sub(r"[\W\d_]+", "", inner) if re.search(r"\d", inner) else inner for _, inner in nested}
        if len({re.sub(r"\d+", "", outer) for outer, _ in nested}) == 1:  # both levels are numbered, as in patient7/0
            names |= {
                inner for inner, count in Counter(inner for _, inner in nested).items() if inner.isdigit() and count > 1
            }
        if (
            getattr(file.data, "class_level", 0)
            or len(names) < 2
            or sum(map(found.__getitem__, nested)) <= found.total() / 2
        ):
            return {}
        if all(len(outer) == 1 and inner.lower().startswith(outer.lower()) for outer, inner in nested):
            return {"class_level": 2}  # an index by the first letter, as in Places and SUN
        outer, inner = (shortened(", ".join(dict.fromkeys(level)), 60) for level in zip(*nested, strict=True))
        raise UserError(
            f"{top} has folders within folders. If the classes are {outer}, add --set data.class_level=1. "
            f"If they are {inner}, add --set data.class_level=2."
        )

    def write_sample(self, folder: Path) -> Path:
        for name in ("cat", "dog"):
            write_picture(folder / "sample" / name / "1.png")
        return folder / "sample"


def _tells_more(outer: str, inner: str) -> bool:
    """False for cat/images and cat/cat_photos."""
    return not _IMAGES.fullmatch(inner) and (len(outer) < 3 or outer.lower() not in inner.lower())


class ImageNames(ImageFormat):
    """Images whose names are a class and a number, such as cat.12.jpg or great_dane_7.jpg."""

    rank: ClassVar[int] = -1

    def recognises(self, file: DataFile) -> bool:
        classes = Counter(map(_class_in_name, images_in(file.path)))
        unnamed = classes.pop(None, 0)
        return len(classes) > 1 and unnamed <= classes.total() / 10 and len(classes) <= classes.total() / 2

    def read(self, file: DataFile) -> Iterator[ImageExample]:
        for path in images_in(file.path) if file.path.is_dir() else [file.path]:
            if (label := _class_in_name(path) if file.labels else None) is None and file.labels:
                raise UserError(
                    f"{path} is not named as the others are, with a class and a number. Rename or remove it."
                )
            yield example_of(path, label, file.data)

    def write_sample(self, folder: Path) -> Path:
        for name in ("cat.1", "cat.2", "dog.1", "dog.2"):
            write_picture(folder / "sample" / f"{name}.png")
        return folder / "sample"


def _class_in_name(path: Path) -> str | None:
    found = _CLASS_AND_NUMBER.fullmatch(path.stem)
    is_word = found and (len(found[1]) > 2 or found[2]) and not re.search(r"[_ -].$", found[1])
    return found[1] if found and is_word and not _NO_CLASS.fullmatch(found[1].lower()) else None


class LooseImages(ImageFormat):
    """One image, or a folder of images, with no labels."""

    rank: ClassVar[int] = -2

    def recognises(self, file: DataFile) -> bool:
        return any(images_in(file.path))

    def read(self, file: DataFile) -> Iterator[ImageExample]:
        if file.labels:
            raise MissingLabels(f"{file.path} (it needs a folder for each class, or a table of files and labels)")
        paths = images_in(file.path) if file.path.is_dir() else [file.path]
        return (example_of(path, None, file.data) for path in paths)

    def write_sample(self, folder: Path) -> Path:
        return write_picture(folder / "sample" / "1.png").parent


class ImageArrays(ImageFormat):
    """NumPy's .npz with images in x, as (rows, height, width) with or without channels, and their labels in y."""

    def recognises(self, file: DataFile) -> bool:
        return Npz().recognises(file)

    def read(self, file: DataFile) -> Iterator[ImageExample]:
        images, targets = Npz().arrays(file.path)
        if file.labels and targets is None:
            raise MissingLabels(file.path)
        data: Any = file.data
        if data.whites == depth.EACH_ITS_OWN and depth.white_of(images):  # an array has one range
            data = replace(data, white=data.white_for(images, file.path))
        for number, image in enumerate(images):
            label = str(targets[number].item()) if file.labels and targets is not None else None
            yield example_of(image, label, data, f"{file.path}, row {number + 1}")

    def write_sample(self, folder: Path) -> Path:
        np.savez(folder / "sample.npz", x=np.full((2, 8, 8, 3), 128, np.uint8), y=[0, 1])
        return folder / "sample.npz"
