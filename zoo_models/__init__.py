"""Networks, and the layers that they share. Other packages may use these names; the modules are private."""

from zoo_models.bert.model import Bert
from zoo_models.deepfm.model import DeepFm
from zoo_models.elmo import spelling
from zoo_models.elmo.model import Elmo, ElmoNetwork
from zoo_models.generative.bart import Bart
from zoo_models.generative.base import (
    DecoderModel,
    DecoderNetwork,
    EncoderDecoderModel,
    EncoderDecoderNetwork,
    GenerativeModel,
    GenerativeNetwork,
)
from zoo_models.generative.gpt2 import Gpt2
from zoo_models.generative.llama import Llama
from zoo_models.generative.t5 import T5
from zoo_models.mlp_ensemble.model import MlpEnsemble
from zoo_models.mobilenet.model import MobileNetV2
from zoo_models.nn.attention import (
    Attention,
    attention_cost,
    causal_mask,
    local_mask,
    packed_mask,
    same_example,
)
from zoo_models.nn.block import LayerSizes, RmsNorm, TransformerBlock
from zoo_models.nn.cached_decoder import CachedDecoder
from zoo_models.nn.criteria import BinaryCrossEntropy, Criterion, CrossEntropy
from zoo_models.nn.decoding import Decoding, Generated, Markers, Search
from zoo_models.nn.heads import fit_logistic_head, head_paths, in_head_order, keeps_head, run_labels
from zoo_models.nn.layers import Dense, Embedding, LayerNorm, WordHead, activation_named, filled, linear
from zoo_models.nn.losses import cross_entropies, log_partition, word_losses, word_losses_in_blocks
from zoo_models.nn.positions import RelativeBias, Rotary, RotaryScaling
from zoo_models.nn.readouts import OneClass, OneNumber, Readout, SeveralLabels
from zoo_models.nn.sides import side_arrays, side_of
from zoo_models.nn.stack import PreNormStack
from zoo_models.nn.vision import ImageClassifier
from zoo_models.resnet.model import ResNet
from zoo_models.text.encoder import EncoderCell, TextEncoder
from zoo_models.text.networks import TextClassifier, TextEmbedder, WordPredictor, unit_length
from zoo_models.transformer.model import Transformer, TransformerNetwork
from zoo_models.vgg.model import Vgg16
from zoo_models.vit.model import Dinov2, Vit

__all__ = [
    "T5",
    "Attention",
    "Bart",
    "Bert",
    "BinaryCrossEntropy",
    "CachedDecoder",
    "Criterion",
    "CrossEntropy",
    "DecoderModel",
    "DecoderNetwork",
    "Decoding",
    "DeepFm",
    "Dense",
    "Dinov2",
    "Elmo",
    "ElmoNetwork",
    "Embedding",
    "EncoderCell",
    "EncoderDecoderModel",
    "EncoderDecoderNetwork",
    "Generated",
    "GenerativeModel",
    "GenerativeNetwork",
    "Gpt2",
    "ImageClassifier",
    "LayerNorm",
    "LayerSizes",
    "Llama",
    "Markers",
    "MlpEnsemble",
    "MobileNetV2",
    "OneClass",
    "OneNumber",
    "PreNormStack",
    "Readout",
    "RelativeBias",
    "ResNet",
    "RmsNorm",
    "Rotary",
    "RotaryScaling",
    "Search",
    "SeveralLabels",
    "TextClassifier",
    "TextEmbedder",
    "TextEncoder",
    "Transformer",
    "TransformerBlock",
    "TransformerNetwork",
    "Vgg16",
    "Vit",
    "WordHead",
    "WordPredictor",
    "activation_named",
    "attention_cost",
    "causal_mask",
    "cross_entropies",
    "filled",
    "fit_logistic_head",
    "head_paths",
    "in_head_order",
    "keeps_head",
    "linear",
    "local_mask",
    "log_partition",
    "packed_mask",
    "run_labels",
    "same_example",
    "side_arrays",
    "side_of",
    "spelling",
    "unit_length",
    "word_losses",
    "word_losses_in_blocks",
]
