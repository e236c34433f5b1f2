"""T5 from Hugging Face."""

from collections.abc import Mapping
from typing import Any, ClassVar

from zoo_core import LazyTensors, Weights
from zoo_generation.adapters.base import OUTPUT_TABLE, WORD_TABLE, Fields, GenerativeAdapter, Tensors
from zoo_models import T5, GenerativeModel

_PROJECTIONS = {"query": "q", "key": "k", "value": "v", "output": "o"}


def _stack_names(side: str, attentions: Mapping[str, str], *, gated: bool) -> dict[str, str]:
    """Their blocks number their parts: each of the `attentions`, and then the feed-forward layer."""
    block = {}
    for number, (ours, theirs) in enumerate(attentions.items()):
        block[f"{ours.removesuffix('_attention')}_norm"] = f"{number}.layer_norm"
        block |= {f"{ours}.{name}": f"{number}.{theirs}.{letter}" for name, letter in _PROJECTIONS.items()}
    ffn = {"expand": "wi_0" if gated else "wi", "gate": "wi_1", "contract": "wo"}
    block |= {ours: f"{len(attentions)}.DenseReluDense.{theirs}" for ours, theirs in ffn.items()}
    block["ffn_norm"] = f"{len(attentions)}.layer_norm"
    return {
        f"{side}.relative": f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias",
        **{f"{side}.layers.N.{ours}": f"{side}.block.N.layer.{theirs}" for ours, theirs in block.items()},
        f"{side}.norm": f"{side}.final_layer_norm",
    }


def _names(*, gated: bool) -> dict[str, str]:
    encoder = _stack_names("encoder", {"attention": "SelfAttention"}, gated=gated)
    decoder = _stack_names(
        "decoder", {"attention": "SelfAttention", "memory_attention": "EncDecAttention"}, gated=gated
    )
    return {"words": "shared", **encoder, **decoder, "output": "lm_head"}


_GATED_NAMES = _names(gated=True)


class T5Adapter(GenerativeAdapter):
    """T5, T5 1.1 and Flan-T5 from Hugging Face."""

    model_kind: ClassVar[type[GenerativeModel]] = T5
    model_name: ClassVar[str] = "t5"
    model_type: ClassVar[str] = "t5"
    architectures: ClassVar[tuple[str, ...]] = ("T5ForConditionalGeneration", "T5WithLMHeadModel", "T5Model")
    fields: ClassVar[Mapping[str, str]] = {
        "vocab_size": "vocab_size",
        "hidden": "d_model",
        "ffn": "d_ff",
        "layers": "num_decoder_layers",
        "encoder_layers": "num_layers",
        "heads": "num_heads",
        "head_width": "d_kv",
        "positions": "n_positions",
        "activation": "dense_act_fn",
        "gated": "is_gated_act",
        "norm_eps": "layer_norm_epsilon",
        "buckets": "relative_attention_num_buckets",
        "reach": "relative_attention_max_distance",
        "tied_head": "tie_word_embeddings",
        "dropout": "dropout_rate",
    }
    usual: ClassVar[Fields] = {
        "vocab_size": 32_128,
        "d_model": 512,
        "d_ff": 2048,
        "num_layers": 6,
        "num_heads": 8,
        "d_kv": 64,
        "n_positions": 512,
        "feed_forward_proj": "relu",
        "layer_norm_epsilon": 1e-6,
        "dropout_rate": 0.1,
        "relative_attention_num_buckets": 32,
        "relative_attention_max_distance": 128,
        "tie_word_embeddings": True,
        "scale_decoder_outputs": None,
    }
    required: ClassVar[Fields] = {**GenerativeAdapter.required, "is_encoder_decoder": True, "is_decoder": False}
    harmless: ClassVar[tuple[str, ...]] = ("classifier_dropout",)
    names: ClassVar[Mapping[str, str]] = _names(gated=False)
    copies: ClassVar[tuple[str, ...]] = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
    ignored: ClassVar[str] = r"decoder\.block\.0\.layer\.1\.EncDecAttention\.relative_attention_bias\.weight"

    def read_options(self, config: Fields) -> dict[str, Any]:
        kind = str(config["feed_forward_proj"])
        activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        config = {"dense_act_fn": activation, "is_gated_act": kind.startswith("gated-"), **config}
        if config["dense_act_fn"] not in self.activations:
            raise ValueError(f"its feed_forward_proj is {kind}, and zoo has {', '.join(self.activations)}.")
        # transformers 5 calls every T5 tied, and tells version 1.1 by its unscaled outputs.
        tied, scaled = config["tie_word_embeddings"] is not False, config["scale_decoder_outputs"]
        if scaled and not tied:
            raise ValueError(
                "it scales the decoder's outputs for an untied head. Give a T5 that does one or the other."
            )
        found = {"layers": config["num_layers"]} | super().read_options(config)
        return found | {"tied_head": tied and scaled is not False}

    def config_of(self, model: Any) -> dict[str, Any]:
        config = super().config_of(model)
        kind = f"gated-{config['dense_act_fn']}" if model.gated else config["dense_act_fn"]
        return config | {
            "num_layers": model.encoder_layers or model.layers,
            "d_kv": model.head_width or model.hidden // model.heads,
            "feed_forward_proj": "gated-gelu" if kind == "gated-gelu_new" else kind,
            "is_encoder_decoder": True,
        }

    def _names_for(self, model: Any) -> Mapping[str, str]:
        return _GATED_NAMES if model.gated else self.names

    def to_ours(self, weights: Weights, model: Any) -> Tensors:
        found = super().to_ours(weights, model)
        is_called_tied = self.plain_config(weights, "model").get("tie_word_embeddings") is not False
        if model.tied_head or not is_called_tied or OUTPUT_TABLE in found or WORD_TABLE not in found:
            return found
        return LazyTensors.of(found, {OUTPUT_TABLE: lambda: found[WORD_TABLE]})
