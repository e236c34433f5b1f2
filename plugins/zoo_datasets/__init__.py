"""Readers that families share. Other packages may use these names; the modules are private."""

from zoo_datasets.images import ImageExample, Images
from zoo_datasets.pipelines import ArrayPipeline, ImagePipeline, Pipeline
from zoo_datasets.tables.classes import ClassData
from zoo_datasets.tables.columns import Columns
from zoo_datasets.tables.dataset import LabelledData, TableData
from zoo_datasets.tables.rows import Row
from zoo_datasets.tabular import Block, BlockRow, Clicks, Features, Table, TableFields
from zoo_datasets.tabular.arrays import Arrays, Point
from zoo_datasets.tabular.counting import EvenSample
from zoo_datasets.text import LabelledText, Span, TextExample, TokenIds
from zoo_datasets.text.conversations import Conversations
from zoo_datasets.text.notes import describe_unknown, refuse_unknown, say_what_follows, unknown_share
from zoo_datasets.text.parallel_text import Pair, ParallelText
from zoo_datasets.text.pieces import Pieces
from zoo_datasets.text.plain_text import Masking, Passage, PlainText
from zoo_datasets.text.query_documents import QueryDocuments
from zoo_datasets.text.sentence_pairs import SentencePairs
from zoo_datasets.text.sentences import Sentence, Sentences
from zoo_datasets.text.spans import spans_of_tags
from zoo_datasets.text.turns import Conversation, Turn

__all__ = [
    "ArrayPipeline",
    "Arrays",
    "Block",
    "BlockRow",
    "ClassData",
    "Clicks",
    "Columns",
    "Conversation",
    "Conversations",
    "EvenSample",
    "Features",
    "ImageExample",
    "ImagePipeline",
    "Images",
    "LabelledData",
    "LabelledText",
    "Masking",
    "Pair",
    "ParallelText",
    "Passage",
    "Pieces",
    "Pipeline",
    "PlainText",
    "Point",
    "QueryDocuments",
    "Row",
    "Sentence",
    "SentencePairs",
    "Sentences",
    "Span",
    "Table",
    "TableData",
    "TableFields",
    "TextExample",
    "TokenIds",
    "Turn",
    "describe_unknown",
    "refuse_unknown",
    "say_what_follows",
    "spans_of_tags",
    "unknown_share",
]
