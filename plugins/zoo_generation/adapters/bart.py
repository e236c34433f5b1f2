"""BART and Marian from Hugging Face."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from zoo_core import LazyTensors, Weights
from zoo_generation.adapters.base import Fields, GenerativeAdapter, Tensors
from zoo_models import Bart, GenerativeModel

_BIAS = "output_bias"
_UNUSED_POSITIONS = 2
_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}
_BLOCK = {
    **{f"attention.{ours}": f"self_attn.{theirs}" for ours, theirs in _PROJECTIONS.items()},
    "attention_norm": "self_attn_layer_norm",
    **{f"memory_attention.{ours}": f"encoder_attn.{theirs}" for ours, theirs in _PROJECTIONS.items()},
    "memory_norm": "encoder_attn_layer_norm",
    "expand": "fc1",
    "contract": "fc2",
    "ffn_norm": "final_layer_norm",
}
# Early versions of transformers told BART's relatives apart by such fields.
_FORMER_FIELDS = dict.fromkeys(
    ("normalize_before", "add_final_layer_norm", "add_bias_logits", "do_blenderbot_90_layernorm"), False
)


class BartAdapter(GenerativeAdapter):
    """BART and DistilBART from Hugging Face."""

    model_kind: ClassVar[type[GenerativeModel]] = Bart
    model_name: ClassVar[str] = "bart"
    model_type: ClassVar[str] = "bart"
    architectures: ClassVar[tuple[str, ...]] = ("BartForConditionalGeneration", "BartModel")
    fields: ClassVar[Mapping[str, str]] = {
        "vocab_size": "vocab_size",
        "hidden": "d_model",
        "positions": "max_position_embeddings",
        "layers": "decoder_layers",
        "heads": "decoder_attention_heads",
        "ffn": "decoder_ffn_dim",
        "encoder_layers": "encoder_layers",
        "encoder_heads": "encoder_attention_heads",
        "encoder_ffn": "encoder_ffn_dim",
        "activation": "activation_function",
        "scale_words": "scale_embedding",
        "tied_head": "tie_word_embeddings",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "ffn_dropout": "activation_dropout",
    }
    fixed: ClassVar[Fields] = {"sinusoids": False}
    usual: ClassVar[Fields] = {
        "vocab_size": 50_265,
        "d_model": 1024,
        "max_position_embeddings": 1024,
        "decoder_layers": 12,
        "decoder_attention_heads": 16,
        "decoder_ffn_dim": 4096,
        "encoder_layers": 12,
        "encoder_attention_heads": 16,
        "encoder_ffn_dim": 4096,
        "activation_function": "gelu",
        "scale_embedding": False,
        "tie_word_embeddings": True,
        "dropout": 0.1,
        "attention_dropout": 0.0,
        "activation_dropout": 0.0,
    }
    required: ClassVar[Fields] = {
        **GenerativeAdapter.required,
        **_FORMER_FIELDS,
        "is_encoder_decoder": True,
        "is_decoder": False,
        "normalize_embedding": True,
        "static_position_embeddings": False,
    }
    # Dropping whole layers is a way to train, which zoo does not have.
    harmless: ClassVar[tuple[str, ...]] = (
        "classif_dropout",
        "classifier_dropout",
        "num_hidden_layers",
        "encoder_layerdrop",
        "decoder_layerdrop",
        "extra_pos_embeddings",
        "replacing_rate",
        "student_decoder_layers",
        "student_encoder_layers",
        "save_step",
    )
    prefix: ClassVar[str] = "model."
    names: ClassVar[Mapping[str, str]] = {
        "words": "model.shared",
        "source.positions": "model.encoder.embed_positions",
        "source.norm": "model.encoder.layernorm_embedding",
        "target.positions": "model.decoder.embed_positions",
        "target.norm": "model.decoder.layernorm_embedding",
        **{f"encoder.layers.N.{ours}": f"model.encoder.layers.N.{theirs}" for ours, theirs in _BLOCK.items()},
        **{f"decoder.layers.N.{ours}": f"model.decoder.layers.N.{theirs}" for ours, theirs in _BLOCK.items()},
        "output": "lm_head",
        _BIAS: "final_logits_bias",
    }
    copies: ClassVar[tuple[str, ...]] = ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight")
    ignored: ClassVar[str] = r"(en|de)coder\.version"

    def config_of(self, model: Any) -> dict[str, Any]:
        return super().config_of(model) | {
            "encoder_layers": model.encoder_layers or model.layers,
            "encoder_attention_heads": model.encoder_heads or model.heads,
            "encoder_ffn_dim": model.encoder_ffn or model.ffn,
            "is_encoder_decoder": True,
        }

    def tensor_to_ours(self, path: str, tensor: np.ndarray) -> np.ndarray:
        if path.endswith("positions.weight"):
            return tensor[_UNUSED_POSITIONS:]
        return tensor.ravel() if path == _BIAS else tensor

    def tensor_to_theirs(self, path: str, tensor: np.ndarray) -> np.ndarray:
        if path.endswith("positions.weight"):
            return np.pad(tensor, ((_UNUSED_POSITIONS, 0), (0, 0)))
        return tensor[None] if path == _BIAS else tensor

    def to_ours(self, weights: Weights, model: Any) -> Tensors:
        found = super().to_ours(weights, model)
        return found if _BIAS in found else LazyTensors.of(found, {_BIAS: lambda: np.zeros(model.vocab_size, "f4")})

    def to_theirs(self, tensors: Tensors, model: Any) -> Tensors:
        found = super().to_theirs(tensors, model)
        if model.tied_head or "model.shared.weight" not in found:
            return found
        # transformers 5 then ties none of the tables, so each side needs its own.
        return LazyTensors.of(found, dict.fromkeys(self.copies, lambda: found["model.shared.weight"]))


class MarianAdapter(BartAdapter):
    """Marian's translation models from Hugging Face, such as OPUS-MT."""

    model_type: ClassVar[str] = "marian"
    architectures: ClassVar[tuple[str, ...]] = ("MarianMTModel", "MarianModel")
    fixed: ClassVar[Fields] = {"sinusoids": True}
    usual: ClassVar[Fields] = {**BartAdapter.usual, "vocab_size": 58_101, "decoder_vocab_size": None}
    required: ClassVar[Fields] = {
        **BartAdapter.required,
        "normalize_embedding": False,
        "static_position_embeddings": True,
        "share_encoder_decoder_embeddings": True,
    }
    ignored: ClassVar[str] = r"(en|de)coder\.embed_positions\.weight"  # the sinusoids

    def read_options(self, config: Fields) -> dict[str, Any]:
        if config["decoder_vocab_size"] not in (None, config["vocab_size"]):
            raise ValueError("its decoder_vocab_size is not its vocab_size. Give a model with one vocabulary.")
        return super().read_options(config)
