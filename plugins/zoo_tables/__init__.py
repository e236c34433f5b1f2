"""Predicting a column of a table. Other packages may use these names; the modules are private."""

from zoo_tables.deepfm import DeepFmTask, PenalisedLoss
from zoo_tables.targets import TwoClasses

__all__ = ["DeepFmTask", "PenalisedLoss", "TwoClasses"]
