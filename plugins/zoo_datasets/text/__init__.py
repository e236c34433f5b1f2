"""Labelled text: CLUE, GLUE, users' own tables, tagged words and encoded records."""

from zoo_datasets.text.dataset import LabelledText
from zoo_datasets.text.examples import Span, TextExample, TokenIds

__all__ = ["LabelledText", "Span", "TextExample", "TokenIds"]
