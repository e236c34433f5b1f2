"""BERT as transformers saves it. Its relatives derive from this adapter."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from zoo_core import Model, UserError, Weights
from zoo_models import Bert
from zoo_text.encoders.adapter import WORD_TABLE, EncoderAdapter, Fields
from zoo_text.transformers_adapter import read_config

TOKEN_HEADS = {
    "ForTokenClassification": {"classifier": "classifier"},
    "ForQuestionAnswering": {"classifier": "qa_outputs"},
}
_POOLED = {"pooler": "bert.pooler.dense", "classifier": "classifier"}
_WORDS = {
    "masked_lm.dense": "cls.predictions.transform.dense",
    "masked_lm.norm": "cls.predictions.transform.LayerNorm",
    "masked_lm": "cls.predictions",
}
# The tensor and the axis that give each size away, for weights whose config.json is silent or absent.
_SHAPES = {
    "vocab_size": (WORD_TABLE, 0),
    "hidden": (WORD_TABLE, 1),
    "ffn": ("encoder.layers.0.expand.weight", 0),
    "max_positions": ("encoder.embeddings.positions.weight", 0),
    "segments": ("encoder.embeddings.segments.weight", 0),
}


class BertLike(EncoderAdapter):
    """The base of an adapter for a relative of BERT. It has the fields and the layers' names of BERT's encoder."""

    tokenizer_class: ClassVar[str] = "BertTokenizer"
    fields: ClassVar[Mapping[str, str]] = {
        "vocab_size": "vocab_size",
        "hidden": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "ffn": "intermediate_size",
        "max_positions": "max_position_embeddings",
        "segments": "type_vocab_size",
        "activation": "hidden_act",
        "norm_eps": "layer_norm_eps",
    }
    dropout_fields: ClassVar[tuple[str, ...]] = ("hidden_dropout_prob", "attention_probs_dropout_prob")
    required: ClassVar[Fields] = {"position_embedding_type": "absolute"}
    fixed: ClassVar[Fields] = {"relative_reach": 0, "pooled_relu": False}
    """Options that config.json has no field for, with the value that they have in transformers."""
    body: ClassVar[Mapping[str, str]] = {
        "encoder.embeddings.words": "embeddings.word_embeddings",
        "encoder.embeddings.segments": "embeddings.token_type_embeddings",
        "encoder.embeddings.positions": "embeddings.position_embeddings",
        "encoder.embeddings.norm": "embeddings.LayerNorm",
        "encoder.layers.N.attention.query": "encoder.layer.N.attention.self.query",
        "encoder.layers.N.attention.key": "encoder.layer.N.attention.self.key",
        "encoder.layers.N.attention.value": "encoder.layer.N.attention.self.value",
        "encoder.layers.N.attention.output": "encoder.layer.N.attention.output.dense",
        "encoder.layers.N.attention_norm": "encoder.layer.N.attention.output.LayerNorm",
        "encoder.layers.N.expand": "encoder.layer.N.intermediate.dense",
        "encoder.layers.N.contract": "encoder.layer.N.output.dense",
        "encoder.layers.N.output_norm": "encoder.layer.N.output.LayerNorm",
    }

    def read_options(self, config: Fields) -> dict[str, Any]:
        return {**super().read_options(config), **self.fixed}

    def write_config(self, model: Any, architecture: str, pad: int) -> dict[str, Any]:
        for name, value in self.fixed.items():
            if getattr(model, name) != value:
                raise UserError(f"Hugging Face's {self.model_type} has only model.{name}={value}. Use mindir.")
        config = super().write_config(model, architecture, pad)
        config.pop("position_embedding_type", None)  # transformers 5 has dropped it, and earlier versions assume ours
        return config


class BertAdapter(BertLike):
    """BERT from Hugging Face, and weights with its names that come without a config.json."""

    model_kind: ClassVar[type[Model]] = Bert
    last_resort: ClassVar[bool] = True
    model_type: ClassVar[str] = "bert"
    class_name: ClassVar[str] = "Bert"
    prefix: ClassVar[str] = "bert."
    heads: ClassVar[Mapping[str, Mapping[str, str]]] = {
        "ForSequenceClassification": _POOLED,
        "ForMultipleChoice": _POOLED,
        "ForMaskedLM": _WORDS,
        "ForPreTraining": _WORDS | {"pooler": "bert.pooler.dense", "next_sentence": "cls.seq_relationship"},
        **TOKEN_HEADS,
    }
    tied: ClassVar[Mapping[str, str]] = {
        "cls.predictions.decoder.weight": WORD_TABLE,
        "cls.predictions.decoder.bias": "masked_lm.bias",
    }
    ignored: ClassVar[str] = r"fit_denses?\..*"  # TinyBERT uses these only while it is distilled

    def recognises(self, weights: Weights) -> bool:
        return read_config(weights.file).get("model_type", "bert") == "bert"

    def options(self, weights: Weights, model: Model) -> Fields:
        """The number of heads is left out if no file gives it, since no shape does."""
        found, config = dict(super().options(weights, model)), read_config(weights.file)
        ours = self.to_ours(weights, model)
        found |= {f"model.{name}": shape_of(path, ours, weights)[axis] for name, (path, axis) in _SHAPES.items()}
        depths = [int(layer[1]) + 1 for path in ours if (layer := re.match(r"encoder\.layers\.(\d+)", path))]
        found |= {"model.name": "bert", "model.layers": config.get("num_hidden_layers") or max(depths)}
        return {key: value for key, value in found.items() if key != "model.heads" or "num_attention_heads" in config}


def shape_of(path: str, ours: Mapping[str, Any], weights: Weights) -> tuple[int, ...]:
    """Give the shape of a matrix that every encoder of the kind has."""
    if path in ours and ours[path].ndim == 2:
        return ours[path].shape
    known = sum(name.startswith("encoder.") and name not in weights.tensors for name in ours)
    cause = (
        f"{known} are an encoder's, but {path} is missing" if known else f"none matches an encoder's, such as {path}"
    )
    raise UserError(
        f"{weights.name} has {len(weights.tensors)} tensors ({', '.join(list(weights.tensors)[:3])}, ...): {cause}. "
        "Give the weights of a whole text encoder, such as BERT."
    )
