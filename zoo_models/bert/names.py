"""Translates the names that Hugging Face and ModelZoo give BERT's weights into ours."""

import re
from collections.abc import Mapping

import numpy as np

_LAYER = r"encoder.layers.\1."
# Their module, less any prefix -> ours.
_HUGGING_FACE = {
    r"embeddings\.word_embeddings": "encoder.embeddings.words",
    r"embeddings\.token_type_embeddings": "encoder.embeddings.segments",
    r"embeddings\.position_embeddings": "encoder.embeddings.positions",
    r"embeddings\.LayerNorm": "encoder.embeddings.norm",
    r"encoder\.layer\.(\d+)\.attention\.self\.(query|key|value)": _LAYER + r"attention.\2",
    r"encoder\.layer\.(\d+)\.attention\.output\.dense": _LAYER + "attention.output",
    r"encoder\.layer\.(\d+)\.attention\.output\.LayerNorm": _LAYER + "attention_norm",
    r"encoder\.layer\.(\d+)\.intermediate\.dense": _LAYER + "expand",
    r"encoder\.layer\.(\d+)\.output\.dense": _LAYER + "contract",
    r"encoder\.layer\.(\d+)\.output\.LayerNorm": _LAYER + "output_norm",
    r"pooler\.dense": "pooler",
    r"cls\.predictions\.transform\.dense": "masked_lm.dense",
    r"cls\.predictions\.transform\.LayerNorm": "masked_lm.norm",
    r"cls\.predictions": "masked_lm",
    r"cls\.seq_relationship": "next_sentence",
    r"classifier": "classifier",
}
_MODELZOO = {
    r"bert_embedding_lookup": "encoder.embeddings.words",
    r"bert_embedding_postprocessor(?:\.token_type_embedding)?": "encoder.embeddings.segments",
    r"bert_embedding_postprocessor\.full_position_embedding": "encoder.embeddings.positions",
    r"bert_embedding_postprocessor\.layernorm": "encoder.embeddings.norm",
    r"bert_encoder\.layers\.(\d+)\.attention\.attention\.(query|key|value)_layer": _LAYER + r"attention.\2",
    r"bert_encoder\.layers\.(\d+)\.attention\.output\.dense": _LAYER + "attention.output",
    r"bert_encoder\.layers\.(\d+)\.attention\.output\.layernorm": _LAYER + "attention_norm",
    r"bert_encoder\.layers\.(\d+)\.intermediate": _LAYER + "expand",
    r"bert_encoder\.layers\.(\d+)\.output\.dense": _LAYER + "contract",
    r"bert_encoder\.layers\.(\d+)\.output\.layernorm": _LAYER + "output_norm",
    r"dense": "pooler",
    r"cls1\.dense": "masked_lm.dense",
    r"cls1\.layernorm": "masked_lm.norm",
    r"cls1": "masked_lm",
    r"cls2\.dense": "next_sentence",
    r"dense_1": "classifier",
}
_TENSORS = {
    "weight": "weight", "gamma": "weight", "embedding_table": "weight",
    "bias": "bias", "beta": "bias", "output_bias": "bias",
}  # fmt: skip
# Buffers, the tied output matrix, layers used only while distilling, and optimizer state.
_NOT_WEIGHTS = re.compile(
    r"embeddings\.(position|token_type)_ids|cls\.predictions\.decoder\..*|fit_denses?\..*"
    r"|(lamb_[mv]|adam_[mv]|moments?[12]?|accu_grads)\..*"
    r"|global_step|learning_rate|momentum|beta[12]_power|loss_scale|scale_sense|current_iterator_step"
    r"|last_overflow_iterator_step|epoch_num|step_num"
)


def is_modelzoo(tensors: Mapping[str, np.ndarray]) -> bool:
    return any("bert_embedding_lookup" in name for name in tensors)


def to_our_names(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A name that is not known stays as it is, so that the loader can report it."""
    renamed = {}
    for name, tensor in tensors.items():
        bare = re.sub(r"^((tiny)?bert\.)*(tiny(?=bert_))?", "", name)
        if not _NOT_WEIGHTS.fullmatch(bare):
            renamed[_our_name(bare) or name] = tensor
    for name, tensor in tensors.items():  # of two tied tensors, safetensors keeps either one
        if name == "cls.predictions.decoder.bias":
            renamed.setdefault("masked_lm.bias", tensor)
        elif name == "cls.predictions.decoder.weight":
            renamed.setdefault("encoder.embeddings.words.weight", tensor)
    return renamed


def _our_name(bare: str) -> str | None:
    module, _, tensor = bare.replace("full_position_embeddings", "full_position_embedding.weight").rpartition(".")
    for theirs, ours in (_HUGGING_FACE | _MODELZOO).items():
        if tensor in _TENSORS and (match := re.fullmatch(theirs, module)):
            return f"{match.expand(ours)}.{_TENSORS[tensor]}"
    return None
