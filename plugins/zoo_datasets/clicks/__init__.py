"""Rows of numbers and categories with a label of 0 or 1: Criteo, and users' own tables."""

from zoo_datasets.clicks.blocks import Block
from zoo_datasets.clicks.dataset import Clicks
from zoo_datasets.clicks.features import Features

__all__ = ["Block", "Clicks", "Features"]
