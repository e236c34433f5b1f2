"""Images with classes: folders of class folders, and CIFAR-10's binary files."""

from zoo_datasets.images.dataset import ImageExample, Images

__all__ = ["ImageExample", "Images"]
