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


def to_hugging_face(tensors: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """`prefix` stands before the encoder and the pooler."""
    renamed = {}
    for name, tensor in tensors.items():
        module, _, own = name.rpartition(".")
        renamed[f"{prefix * name.startswith(('encoder.', 'pooler.'))}{_their_module(module, _HUGGING_FACE)}.{own}"] = (
            tensor
        )
    return renamed


def to_modelzoo(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    renamed = {}
    for name, tensor in tensors.items():
        module, _, own = name.rpartition(".")
        theirs = _their_module(module, _MODELZOO)
        if "layernorm" in theirs:
            own = "gamma" if own == "weight" else "beta"
        own = (
            "embedding_table"
            if "embedding" in theirs.rpartition(".")[2]
            else "output_bias"
            if theirs == "cls1"
            else own
        )
        renamed[f"{'bert.' * (1 + name.startswith(('encoder.', 'pooler.')))}{theirs}.{own}"] = tensor
    return renamed


def _their_module(module: str, table: Mapping[str, str]) -> str:
    """Reads a table backwards. Relative positions, which neither has a name for, keep ours."""
    found = re.fullmatch(r"encoder\.layers\.(\d+)\.(.*?)(query|key|value)?", module)
    template = _LAYER + found[2] + (r"\2" if found[3] else "") if found else module
    for theirs, ours in table.items():
        if ours == template:
            spelled = (
                theirs.replace(r"(\d+)", found[1]).replace("(query|key|value)", found[3] or "") if found else theirs
            )
            return re.sub(r"\\|\(\?:|\)\?", "", spelled)
    return module
