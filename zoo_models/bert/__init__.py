"""BERT: the encoder, its heads, and the names that other libraries give its weights."""

from zoo_models.bert.heads import BertClassifier, BertPretrainer, BertTagger
from zoo_models.bert.sizes import Bert

__all__ = ["Bert", "BertClassifier", "BertPretrainer", "BertTagger"]
