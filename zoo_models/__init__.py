"""Networks, and the blocks that they share. Plugins may use these names; the modules are private."""

from zoo_models.attention import attention_cost, causal_mask, packed_mask
from zoo_models.decoding import Decoding, Generated, Markers
from zoo_models.layers import Dense, Embedding, LayerNorm, WordHead
from zoo_models.losses import cross_entropies, word_losses
from zoo_models.pre_norm import LayerSizes, PreNormStack
from zoo_models.vision import ImageClassifier

__all__ = [
    "Decoding", "Dense", "Embedding", "Generated", "ImageClassifier", "LayerNorm", "LayerSizes", "Markers",
    "PreNormStack", "WordHead", "attention_cost", "causal_mask", "cross_entropies", "packed_mask", "word_losses",
]  # fmt: skip
