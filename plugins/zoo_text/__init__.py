"""Tokenizers, heads and recipes for any text network. Other packages may use these names; the modules are private."""

from zoo_models import Criterion
from zoo_text.batches import Packed, fit_packer, pack
from zoo_text.encoders.adapter import EncoderAdapter
from zoo_text.encoders.bert import BertLike
from zoo_text.exporting import SentenceTransformersFolder
from zoo_text.fine_tuning import FineTuning
from zoo_text.heads.classification import Classification, WholeText
from zoo_text.heads.head import Head, Output
from zoo_text.lengths import lengthen_for_few_rows
from zoo_text.passages import PassageTask
from zoo_text.pretrained import Pretrained, load_encoder_and_heads
from zoo_text.recipe import TextRecipe
from zoo_text.task import TextTask, model_of
from zoo_text.tokenizer import files as tokenizer_files
from zoo_text.tokenizer.long_texts import LongTexts
from zoo_text.tokenizer.tokenizer import Tokenizer
from zoo_text.tokens.recipe import TokenRecipe
from zoo_text.transformers_adapter import TransformersAdapter

__all__ = [
    "BertLike",
    "Classification",
    "Criterion",
    "EncoderAdapter",
    "FineTuning",
    "Head",
    "LongTexts",
    "Output",
    "Packed",
    "PassageTask",
    "Pretrained",
    "SentenceTransformersFolder",
    "TextRecipe",
    "TextTask",
    "TokenRecipe",
    "Tokenizer",
    "TransformersAdapter",
    "WholeText",
    "fit_packer",
    "lengthen_for_few_rows",
    "load_encoder_and_heads",
    "model_of",
    "pack",
    "tokenizer_files",
]
