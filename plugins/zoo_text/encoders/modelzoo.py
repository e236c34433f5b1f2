"""BERT as MindSpore's ModelZoo and TinyMS save it."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from zoo_core import Model, Weights
from zoo_text.encoders.adapter import Fields, Tensors
from zoo_text.encoders.bert import BertAdapter
from zoo_text.transformers_adapter import read_config

_RELATIVE = re.compile(r"(bert\.)*(encoder\.layers\.\d+\.attention\.relative)")  # it has no name of theirs


class ModelZooBert(BertAdapter):
    """BERT, TinyBERT and TernaryBERT in a .ckpt of MindSpore's ModelZoo or of TinyMS."""

    last_resort: ClassVar[bool] = False
    model_type: ClassVar[str] = ""
    prefix: ClassVar[str] = "bert.bert."
    body: ClassVar[Mapping[str, str]] = {
        "encoder.embeddings.words": "bert_embedding_lookup",
        "encoder.embeddings.segments": "bert_embedding_postprocessor.token_type_embedding",
        "encoder.embeddings.positions": "bert_embedding_postprocessor.full_position_embedding",
        "encoder.embeddings.norm": "bert_embedding_postprocessor.layernorm",
        "encoder.layers.N.attention.query": "bert_encoder.layers.N.attention.attention.query_layer",
        "encoder.layers.N.attention.key": "bert_encoder.layers.N.attention.attention.key_layer",
        "encoder.layers.N.attention.value": "bert_encoder.layers.N.attention.attention.value_layer",
        "encoder.layers.N.attention.output": "bert_encoder.layers.N.attention.output.dense",
        "encoder.layers.N.attention_norm": "bert_encoder.layers.N.attention.output.layernorm",
        "encoder.layers.N.expand": "bert_encoder.layers.N.intermediate",
        "encoder.layers.N.contract": "bert_encoder.layers.N.output.dense",
        "encoder.layers.N.output_norm": "bert_encoder.layers.N.output.layernorm",
        "pooler": "dense",
    }
    heads: ClassVar[Mapping[str, Mapping[str, str]]] = {
        "ForPreTraining": {
            "masked_lm.dense": "bert.cls1.dense",
            "masked_lm.norm": "bert.cls1.layernorm",
            "masked_lm": "bert.cls1",
            "next_sentence": "bert.cls2.dense",
            "classifier": "bert.dense_1",
        }
    }
    tied: ClassVar[Mapping[str, str]] = {  # as TinyMS and early ModelZoo spell them
        "bert_embedding_postprocessor.embedding_table": "encoder.embeddings.segments.weight",
        "bert_embedding_postprocessor.full_position_embeddings": "encoder.embeddings.positions.weight",
    }
    # Layers that are used only while distilling, and the optimizer's state.
    ignored: ClassVar[str] = (
        r"fit_denses?\..*|(lamb_[mv]|adam_[mv]|moments?[12]?|accu_grads)\..*"
        r"|global_step|learning_rate|momentum|beta[12]_power|loss_scale|scale_sense|current_iterator_step"
        r"|last_overflow_iterator_step|epoch_num|step_num"
    )

    def recognises(self, weights: Weights) -> bool:
        on_disk = weights.revision is None and super().recognises(weights)  # the hub serves no .ckpt
        return on_disk and any("bert_embedding_lookup" in name for name in weights.tensors)

    def bare_name(self, name: str) -> str:
        return re.sub(r"^((tiny)?bert\.)*(tiny(?=bert_))?", "", name)

    def defaults(self, weights: Weights, model: Model) -> Fields:
        usual = {"model.activation": "gelu-tanh", "model.norm_eps": 1e-7}
        return {**super().defaults(weights, model), **({} if "model_type" in read_config(weights.file) else usual)}

    def ours(self, tensors: Tensors, config: Fields) -> dict[str, np.ndarray]:
        return {_RELATIVE.sub(r"\2", path): tensor for path, tensor in super().ours(tensors, config).items()}

    def theirs(self, tensors: Tensors, config: Fields) -> dict[str, np.ndarray]:
        renamed = super().theirs(tensors, {"architectures": ["BertForPreTraining"]})
        return {_with_their_tensor(name): tensor for name, tensor in renamed.items()}

    def write_config(self, model: Any, architecture: str, pad: int) -> dict[str, Any]:
        return {"num_attention_heads": model.heads}


def _with_their_tensor(name: str) -> str:
    module, _, tensor = name.rpartition(".")
    if module.endswith("layernorm"):
        return f"{module}.{'gamma' if tensor == 'weight' else 'beta'}"
    if _RELATIVE.fullmatch(name):
        return ModelZooBert.prefix + name
    if "bert_embedding" in module:
        return f"{module}.embedding_table"
    return f"{module}.output_bias" if module == "bert.cls1" else name
