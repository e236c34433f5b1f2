"""Data sets from code that exists already: a `mindspore.dataset` pipeline, or any iterable."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge, Le

from zoo_core import Dataset, UserError
from zoo_datasets.images import ImageExample, Images
from zoo_datasets.images.examples import example_of
from zoo_datasets.tabular.arrays import Arrays, Point


class Pipeline(Dataset):
    """The base of a data set whose examples come from a `mindspore.dataset` pipeline or any iterable.

    Derive from it and from the data set of a task, and override `examples` and `example_of`. When such a data set is
    given files, as by `zoo eval --data`, it reads them as its other base class does.
    """

    splits: ClassVar[Sequence[str]] = ("train",)
    """The splits that `examples` supplies: `train`, and perhaps `dev` or `test`."""

    def examples(self, split: str) -> Iterable[Any]:
        """Return a pipeline or an iterable of the split's single, unbatched items. Build it anew in each call."""
        raise NotImplementedError

    def example_of(self, item: Any, where: str) -> Any:
        """Turn one item into the example that the task encodes. `where` names the item, for errors.

        An item of a MindSpore pipeline is a list with a numpy array for each column.
        """
        return item

    @classmethod
    def brings_data(cls) -> bool:
        return True

    def find(self, folder: Path) -> dict[str, list[Path]]:
        return super().find(folder) if self.path else {split: [] for split in self.splits}

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        return super().recognise(files) if files else {}

    def read_split(self, name: str, files: Sequence[Path], *, labels: bool) -> Iterator[Any]:
        if files:
            yield from self.read(files, labels=labels)
            return
        items: Any = self.examples(name if name in self.splits else self.splits[0])
        if hasattr(items, "create_tuple_iterator"):
            items = items.create_tuple_iterator(num_epochs=1, output_numpy=True)
        for number, item in enumerate(items, 1):
            yield self.example_of(item, f"{name} example {number}")


class ArrayPipeline(Pipeline, Arrays):
    """A `Pipeline` for an `ArrayRecipe`. Override `examples` to give pairs of an array and its class or number."""

    def example_of(self, item: Any, where: str) -> Point:
        inputs, target = _pair(item, where)
        return Point(where, np.atleast_1d(np.array(inputs, np.float32)), target)

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        if files:
            return super().recognise(files)
        return self._recognise_points(self.read_split("train", files, labels=True), type(self).__name__)


class ImagePipeline(Pipeline, Images):
    """A `Pipeline` for the image recipes. Override `examples` to give pairs of an image and its label.

    An image is a Pillow image, the bytes of a file, or an array of its pixels. zoo resizes and normalises it.
    """

    padding: Annotated[float, Ge(0), Le(1)] = 0.0
    """Black margin that training adds before it crops, as a share of the shorter side."""
    flip: bool = False
    """Mirror half the images in training, besides what the pipeline does."""

    def example_of(self, item: Any, where: str) -> ImageExample:
        image, label = _pair(item, where)
        if isinstance(image, np.ndarray) and image.ndim == 1:  # as MindSpore gives a file that it has not decoded
            image = image.tobytes()
        return example_of(image, str(label), self, where)


def _pair(item: Any, where: str) -> tuple[Any, Any]:
    if not isinstance(item, tuple | list) or len(item) != 2 or np.size(item[1]) != 1:
        raise UserError(
            f"{where} is not one input with one label. Leave `batch` out of the pipeline, and `project` two columns."
        )
    return item[0], np.asarray(item[1]).item()
