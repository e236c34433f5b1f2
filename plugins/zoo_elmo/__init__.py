"""ELMo: a language model in both directions, and its layers as word vectors."""

from zoo_elmo.embedder import ElmoEmbedder

__all__ = ["ElmoEmbedder"]
