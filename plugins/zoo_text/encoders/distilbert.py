"""DistilBERT: BERT without segments, under other names."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from annotated_types import Ge

from zoo_core import Model
from zoo_models import Bert
from zoo_text.encoders.adapter import WORD_TABLE, Fields
from zoo_text.encoders.bert import TOKEN_HEADS, BertLike

_POOLED = {"pooler": "pre_classifier", "classifier": "classifier"}


class DistilBert(Bert):
    """DistilBERT's encoder. Start weights decide its sizes."""

    predicts_next_sentence: ClassVar[bool] = False
    pooler_activation: ClassVar[str] = "relu"

    layers: Annotated[int, Ge(1)] = 6
    """Transformer blocks."""
    segments: Annotated[int, Ge(0)] = 0
    """Rows of the segment table. DistilBERT has none."""


class DistilBertAdapter(BertLike):
    """DistilBERT from Hugging Face."""

    model_kind: ClassVar[type[Model]] = DistilBert
    model_type: ClassVar[str] = "distilbert"
    class_name: ClassVar[str] = "DistilBert"
    prefix: ClassVar[str] = "distilbert."
    tokenizer_class: ClassVar[str] = "DistilBertTokenizer"
    fields: ClassVar[Mapping[str, str]] = {
        "vocab_size": "vocab_size",
        "hidden": "dim",
        "layers": "n_layers",
        "heads": "n_heads",
        "ffn": "hidden_dim",
        "max_positions": "max_position_embeddings",
        "activation": "activation",
    }
    dropout_fields: ClassVar[tuple[str, ...]] = ("dropout", "attention_dropout")
    required: ClassVar[Fields] = {}
    fixed: ClassVar[Fields] = {**BertLike.fixed, "segments": 0, "norm_eps": 1e-12}
    body: ClassVar[Mapping[str, str]] = {
        "encoder.embeddings.words": "embeddings.word_embeddings",
        "encoder.embeddings.positions": "embeddings.position_embeddings",
        "encoder.embeddings.norm": "embeddings.LayerNorm",
        "encoder.layers.N.attention.query": "transformer.layer.N.attention.q_lin",
        "encoder.layers.N.attention.key": "transformer.layer.N.attention.k_lin",
        "encoder.layers.N.attention.value": "transformer.layer.N.attention.v_lin",
        "encoder.layers.N.attention.output": "transformer.layer.N.attention.out_lin",
        "encoder.layers.N.attention_norm": "transformer.layer.N.sa_layer_norm",
        "encoder.layers.N.expand": "transformer.layer.N.ffn.lin1",
        "encoder.layers.N.contract": "transformer.layer.N.ffn.lin2",
        "encoder.layers.N.output_norm": "transformer.layer.N.output_layer_norm",
    }
    heads: ClassVar[Mapping[str, Mapping[str, str]]] = {
        "ForSequenceClassification": _POOLED,
        "ForMultipleChoice": _POOLED,
        "ForMaskedLM": {
            "masked_lm.dense": "vocab_transform",
            "masked_lm.norm": "vocab_layer_norm",
            "masked_lm": "vocab_projector",
        },
        **TOKEN_HEADS,
    }
    tied: ClassVar[Mapping[str, str]] = {"vocab_projector.weight": WORD_TABLE}
