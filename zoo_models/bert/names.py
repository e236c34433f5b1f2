"""Translates the names that Hugging Face and ModelZoo give BERT's weights into ours."""

import re
from collections.abc import Mapping

import numpy as np

# Our module -> Hugging Face's and ModelZoo's, less any prefix. N is the number of a layer.
_MODULES = {
    "encoder.embeddings.words": ("embeddings.word_embeddings", "bert_embedding_lookup"),
    "encoder.embeddings.segments": (
        "embeddings.token_type_embeddings", "bert_embedding_postprocessor.token_type_embedding"
    ),
    "encoder.embeddings.positions": (
        "embeddings.position_embeddings", "bert_embedding_postprocessor.full_position_embedding"
    ),
    "encoder.embeddings.norm": ("embeddings.LayerNorm", "bert_embedding_postprocessor.layernorm"),
    **{
        f"encoder.layers.N.{ours}": (f"encoder.layer.N.{hugging_face}", f"bert_encoder.layers.N.{modelzoo}")
        for ours, hugging_face, modelzoo in (
            ("attention.query", "attention.self.query", "attention.attention.query_layer"),
            ("attention.key", "attention.self.key", "attention.attention.key_layer"),
            ("attention.value", "attention.self.value", "attention.attention.value_layer"),
            ("attention.output", "attention.output.dense", "attention.output.dense"),
            ("attention_norm", "attention.output.LayerNorm", "attention.output.layernorm"),
            ("expand", "intermediate.dense", "intermediate"),
            ("contract", "output.dense", "output.dense"),
            ("output_norm", "output.LayerNorm", "output.layernorm"),
        )
    },
    "pooler": ("pooler.dense", "dense"),
    "masked_lm.dense": ("cls.predictions.transform.dense", "cls1.dense"),
    "masked_lm.norm": ("cls.predictions.transform.LayerNorm", "cls1.layernorm"),
    "masked_lm": ("cls.predictions", "cls1"),
    "next_sentence": ("cls.seq_relationship", "cls2.dense"),
    "classifier": ("classifier", "dense_1"),
}  # fmt: skip
_OUR_MODULES = {theirs: ours for ours, both in _MODULES.items() for theirs in both}
_HUGGING_FACE, _MODELZOO = ({ours: both[side] for ours, both in _MODULES.items()} for side in (0, 1))
_RELATIVE_POSITIONS = "encoder.layers.N.attention.relative"  # neither has a name for them, so they keep ours
# As TinyMS and early ModelZoo spell them.
_OLDER = {
    "bert_embedding_postprocessor.embedding_table": "encoder.embeddings.segments.weight",
    "bert_embedding_postprocessor.full_position_embeddings": "encoder.embeddings.positions.weight",
}
_LAYER_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")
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


def is_bert_weight(path: str) -> bool:
    """False for what a recipe has added to the network for its own ends."""
    general = _LAYER_NUMBER.sub("N", path)
    return general == _RELATIVE_POSITIONS or general.rpartition(".")[0] in _MODULES


def to_our_names(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A name that is not known stays as it is, so that the loader can report it."""
    renamed = {}
    for name, tensor in tensors.items():
        bare = re.sub(r"^((tiny)?bert\.)*(tiny(?=bert_))?", "", name)
        if not _NOT_WEIGHTS.fullmatch(bare):
            renamed[_OLDER.get(bare) or _our_name(bare) or name] = tensor
    for name, tensor in tensors.items():  # of two tied tensors, safetensors keeps either one
        if name == "cls.predictions.decoder.bias":
            renamed.setdefault("masked_lm.bias", tensor)
        elif name == "cls.predictions.decoder.weight":
            renamed.setdefault("encoder.embeddings.words.weight", tensor)
    return renamed


def to_hugging_face(tensors: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """`prefix` stands before the encoder and the pooler."""
    renamed = {}
    for path, values in tensors.items():
        module, _, tensor = path.rpartition(".")
        renamed[f"{prefix if _in_body(path) else ''}{_look_up(module, _HUGGING_FACE) or module}.{tensor}"] = values
    return renamed


def to_modelzoo(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    renamed = {}
    for path, values in tensors.items():
        module, _, tensor = path.rpartition(".")
        prefix = "bert.bert." if _in_body(path) else "bert."
        renamed[f"{prefix}{_look_up(module, _MODELZOO) or module}.{_modelzoo_tensor(module, tensor)}"] = values
    return renamed


def _our_name(bare: str) -> str | None:
    if _LAYER_NUMBER.sub("N", bare) == _RELATIVE_POSITIONS:
        return bare
    module, _, tensor = bare.rpartition(".")
    ours = _look_up(module, _OUR_MODULES)
    return f"{ours}.{_TENSORS[tensor]}" if ours and tensor in _TENSORS else None


def _modelzoo_tensor(module: str, tensor: str) -> str:
    if module.endswith("norm"):
        return "gamma" if tensor == "weight" else "beta"
    if module.startswith("encoder.embeddings."):
        return "embedding_table"
    return "output_bias" if module == "masked_lm" else tensor


def _in_body(path: str) -> bool:
    return path.startswith(("encoder.", "pooler."))


def _look_up(module: str, table: Mapping[str, str]) -> str | None:
    found, layer = table.get(_LAYER_NUMBER.sub("N", module)), _LAYER_NUMBER.search(module)
    return found.replace(".N.", f".{layer[0]}.") if found and layer else found
