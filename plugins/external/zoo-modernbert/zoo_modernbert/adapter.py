"""ModernBERT as transformers saves it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from zoo_core import Model, UserError
from zoo_modernbert.model import ModernBert
from zoo_text import EncoderAdapter

Tensors = Mapping[str, np.ndarray]
Fields = Mapping[str, Any]
_CLASSIFIER = {"pooler.dense": "head.dense", "pooler.norm": "head.norm", "classifier": "classifier"}
# transformers keeps each of these in one matrix.
_JOINED = {
    "attention.joined": ("attention.query", "attention.key", "attention.value"),
    "feed_joined": ("expand", "gate"),
}
_LAYER_KINDS = {"global": "full_attention", "local": "sliding_attention"}


class ModernBertAdapter(EncoderAdapter):
    """ModernBERT from Hugging Face."""

    model_kind: ClassVar[type[Model]] = ModernBert
    model_type: ClassVar[str] = "modernbert"
    class_name: ClassVar[str] = "ModernBert"
    prefix: ClassVar[str] = "model."
    fields: ClassVar[Mapping[str, str]] = {
        "vocab_size": "vocab_size",
        "hidden": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "ffn": "intermediate_size",
        "max_positions": "max_position_embeddings",
        "window": "local_attention",
        "global_every": "global_attn_every_n_layers",
        "global_base": "global_rope_theta",
        "local_base": "local_rope_theta",
        "activation": "hidden_activation",
        "norm_eps": "norm_eps",
        "pooling": "classifier_pooling",
    }
    dropout_fields: ClassVar[tuple[str, ...]] = ("embedding_dropout", "attention_dropout", "mlp_dropout")
    required: ClassVar[Fields] = {
        "norm_bias": False,
        "attention_bias": False,
        "mlp_bias": False,
        "classifier_bias": False,
        "decoder_bias": True,
        "classifier_activation": "gelu",
        "rope_scaling": None,
    }
    body: ClassVar[Mapping[str, str]] = {
        "encoder.embeddings.words": "embeddings.tok_embeddings",
        "encoder.embeddings.norm": "embeddings.norm",
        "encoder.layers.N.attention_norm": "layers.N.attn_norm",
        "encoder.layers.N.attention.joined": "layers.N.attn.Wqkv",
        "encoder.layers.N.attention.output": "layers.N.attn.Wo",
        "encoder.layers.N.feed_norm": "layers.N.mlp_norm",
        "encoder.layers.N.feed_joined": "layers.N.mlp.Wi",
        "encoder.layers.N.contract": "layers.N.mlp.Wo",
        "encoder.final_norm": "final_norm",
    }
    heads: ClassVar[Mapping[str, Mapping[str, str]]] = {
        "ForSequenceClassification": _CLASSIFIER,
        "ForTokenClassification": _CLASSIFIER,
        "ForQuestionAnswering": _CLASSIFIER,
        "ForMultipleChoice": _CLASSIFIER,
        "ForMaskedLM": {"masked_lm.dense": "head.dense", "masked_lm.norm": "head.norm", "masked_lm": "decoder"},
    }
    tied: ClassVar[Mapping[str, str]] = {"decoder.weight": "encoder.embeddings.words.weight"}

    def check(self, config: Fields, source: str) -> None:
        super().check(config, source)
        if any(
            rope.get("rope_type", "default") != "default" for rope in (config.get("rope_parameters") or {}).values()
        ):
            raise UserError(f"{source} scales its rotary positions (rope_type). Give a model that does not.")
        every, kinds = self.read_options(config)["global_every"], config.get("layer_types") or []
        if any((kind == _LAYER_KINDS["local"]) != (number % every > 0) for number, kind in enumerate(kinds)):
            raise UserError(f"The global layers of {source} are not at even steps (layer_types). Give another model.")

    def read_options(self, config: Fields) -> dict[str, Any]:
        """transformers 5 has moved some fields."""
        found = super().read_options(config)
        if kinds := config.get("layer_types"):
            found["global_every"] = [*kinds, _LAYER_KINDS["global"]].index(_LAYER_KINDS["global"], 1)
        for ours, theirs in _LAYER_KINDS.items():
            stated = (config.get("rope_parameters") or {}).get(theirs, {}).get("rope_theta")
            found[f"{ours}_base"] = stated or found[f"{ours}_base"] or found["global_base"]
        return found

    def ours(self, tensors: Tensors, config: Fields) -> dict[str, np.ndarray]:
        found = super().ours(tensors, config)
        for joined, parts in _JOINED.items():
            for path in [path for path in found if path.endswith(f".{joined}.weight")]:
                pieces = zip(parts, np.split(found.pop(path), len(parts)), strict=True)
                found |= {path.replace(joined, part): piece for part, piece in pieces}
        # A classifier starts from the layer that pretraining put before the words, as in transformers.
        first = {f"pooler.{name}.weight": found.get(f"masked_lm.{name}.weight") for name in ("dense", "norm")}
        return {path: tensor for path, tensor in first.items() if tensor is not None} | found

    def theirs(self, tensors: Tensors, config: Fields) -> dict[str, np.ndarray]:
        found = dict(tensors)
        for joined, parts in _JOINED.items():
            for path in [path for path in found if path.endswith(f".{parts[0]}.weight")]:
                pieces = [found.pop(path.replace(parts[0], part)) for part in parts]
                found[path.replace(parts[0], joined)] = np.concatenate(pieces)
        return super().theirs(found, config)
