"""Images with classes: in folders, in file names, in a table, or in CIFAR-10's binary files."""

from zoo_datasets.images.dataset import Images
from zoo_datasets.images.examples import ImageExample

__all__ = ["ImageExample", "Images"]
