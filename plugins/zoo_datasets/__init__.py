"""Readers that families share. Plugins may use these names; the modules are private."""

from zoo_datasets.images import ImageExample, Images
from zoo_datasets.parallel_text import Pair, ParallelText
from zoo_datasets.pieces import Pieces
from zoo_datasets.tables import Row, TableData
from zoo_datasets.text import LabelledText, TextExample

__all__ = [
    "ImageExample",
    "Images",
    "LabelledText",
    "Pair",
    "ParallelText",
    "Pieces",
    "Row",
    "TableData",
    "TextExample",
]
