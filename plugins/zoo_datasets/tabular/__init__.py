"""Rows of numbers and categories with a label: Criteo's clicks, and anyone's table."""

from zoo_datasets.tabular.blocks import Block, BlockRow
from zoo_datasets.tabular.clicks import Clicks
from zoo_datasets.tabular.features import Features, TableFields
from zoo_datasets.tabular.table import Table

__all__ = ["Block", "BlockRow", "Clicks", "Features", "Table", "TableFields"]
