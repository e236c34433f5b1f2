"""Llama, Qwen2 and Qwen3 from Hugging Face."""

from collections.abc import Mapping
from typing import Any, ClassVar

from zoo_generation.adapters.base import Fields, GenerativeAdapter
from zoo_models import GenerativeModel, Llama

_ROTARY_FIELDS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


class LlamaAdapter(GenerativeAdapter):
    """Llama from Hugging Face, and models of its kind such as SmolLM2 and TinyLlama."""

    model_kind: ClassVar[type[GenerativeModel]] = Llama
    model_name: ClassVar[str] = "llama"
    model_type: ClassVar[str] = "llama"
    architectures: ClassVar[tuple[str, ...]] = ("LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel")
    fields: ClassVar[Mapping[str, str]] = {
        "vocab_size": "vocab_size",
        "hidden": "hidden_size",
        "ffn": "intermediate_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "key_heads": "num_key_value_heads",
        "head_width": "head_dim",
        "positions": "max_position_embeddings",
        "activation": "hidden_act",
        "norm_eps": "rms_norm_eps",
        "tied_head": "tie_word_embeddings",
        "attention_dropout": "attention_dropout",
        "ffn_bias": "mlp_bias",
    }
    fixed: ClassVar[Fields] = {"head_norm": False}
    usual: ClassVar[Fields] = {
        "vocab_size": 32_000,
        "hidden_size": 4096,
        "intermediate_size": 11_008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "max_position_embeddings": 2048,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "attention_dropout": 0.0,
        "mlp_bias": False,
        "attention_bias": False,
        "rope_theta": 10_000.0,
        "rope_scaling": None,
        "rope_parameters": None,
    }
    required: ClassVar[Fields] = {
        **GenerativeAdapter.required,
        "rope_interleaved": False,
        "partial_rotary_factor": 1,
    }
    # Tensor parallelism in pretraining changes only the rounding.
    harmless: ClassVar[tuple[str, ...]] = ("is_llama_config", "pretraining_tp", "max_sequence_length", "is_decoder")
    prefix: ClassVar[str] = "model."
    names: ClassVar[Mapping[str, str]] = {
        "words": "model.embed_tokens",
        "decoder.layers.N.attention_norm": "model.layers.N.input_layernorm",
        "decoder.layers.N.attention.query": "model.layers.N.self_attn.q_proj",
        "decoder.layers.N.attention.key": "model.layers.N.self_attn.k_proj",
        "decoder.layers.N.attention.value": "model.layers.N.self_attn.v_proj",
        "decoder.layers.N.attention.output": "model.layers.N.self_attn.o_proj",
        "decoder.layers.N.attention.query_norm": "model.layers.N.self_attn.q_norm",
        "decoder.layers.N.attention.key_norm": "model.layers.N.self_attn.k_norm",
        "decoder.layers.N.ffn_norm": "model.layers.N.post_attention_layernorm",
        "decoder.layers.N.expand": "model.layers.N.mlp.gate_proj",
        "decoder.layers.N.gate": "model.layers.N.mlp.up_proj",
        "decoder.layers.N.contract": "model.layers.N.mlp.down_proj",
        "decoder.norm": "model.norm",
        "output": "lm_head",
    }
    ignored: ClassVar[str] = r".*rotary_emb\.inv_freq"

    def read_options(self, config: Fields) -> dict[str, Any]:
        biases = {"attention_bias": "all" if config.get("attention_bias") else "none"}
        heads = config["num_attention_heads"]
        sizes = {"key_heads": heads, "head_width": config["hidden_size"] // heads}
        return sizes | biases | _rotary_options(config) | super().read_options(config)

    def config_of(self, model: Any) -> dict[str, Any]:
        config = super().config_of(model) | _rotary_fields(model)
        config["num_key_value_heads"] = model.key_heads or model.heads
        config["head_dim"] = model.head_width or model.hidden // model.heads
        return config | ({} if "attention_bias" in self.fixed else {"attention_bias": model.attention_bias == "all"})

    def exports(self, model: Any) -> bool:
        return super().exports(model) and (model.attention_bias != "qkv" or "attention_bias" in self.fixed)


class _Qwen(LlamaAdapter):
    fields: ClassVar[Mapping[str, str]] = {
        name: field for name, field in LlamaAdapter.fields.items() if name != "ffn_bias"
    }
    usual: ClassVar[Fields] = {
        **LlamaAdapter.usual,
        "vocab_size": 151_936,
        "intermediate_size": 22_016,
        "num_key_value_heads": 32,
        "max_position_embeddings": 32_768,
        "layer_types": None,
    }
    required: ClassVar[Fields] = {
        **LlamaAdapter.required,
        "use_sliding_window": False,
        "use_mrope": False,
        "mlp_bias": False,
    }
    harmless: ClassVar[tuple[str, ...]] = ("sliding_window", "max_window_layers", "is_decoder")

    def read_options(self, config: Fields) -> dict[str, Any]:
        if others := set(config["layer_types"] or ()) - {"full_attention"}:
            raise ValueError(f"its layer_types include {min(others)}. Give a model with full_attention alone.")
        return super().read_options(config)


class Qwen2Adapter(_Qwen):
    """Qwen2 and Qwen2.5 from Hugging Face."""

    model_type: ClassVar[str] = "qwen2"
    architectures: ClassVar[tuple[str, ...]] = ("Qwen2ForCausalLM", "Qwen2Model")
    fixed: ClassVar[Fields] = {"head_norm": False, "attention_bias": "qkv", "ffn_bias": False}


class Qwen3Adapter(_Qwen):
    """Qwen3 from Hugging Face."""

    model_type: ClassVar[str] = "qwen3"
    architectures: ClassVar[tuple[str, ...]] = ("Qwen3ForCausalLM", "Qwen3Model")
    fixed: ClassVar[Fields] = {"head_norm": True, "ffn_bias": False}
    usual: ClassVar[Fields] = {**_Qwen.usual, "head_dim": 128}


def _rotary_options(config: Fields) -> dict[str, Any]:
    """transformers 4 writes `rope_theta` and `rope_scaling`, and version 5 puts both into `rope_parameters`."""
    given = dict(config["rope_scaling"] or config["rope_parameters"] or {})
    former_kind = given.pop("type", "default")
    kind, base = given.pop("rope_type", former_kind), given.pop("rope_theta", config["rope_theta"])
    if kind not in _ROTARY_FIELDS:
        raise ValueError(f"its rotary positions are of the type {kind}. zoo has {', '.join(_ROTARY_FIELDS)}.")
    if given.get("partial_rotary_factor") == 1:
        del given["partial_rotary_factor"]
    if odd := given.keys() ^ set(_ROTARY_FIELDS[kind]):
        fault = "have" if min(odd) in given else "lack"
        raise ValueError(
            f"its rotary positions of the type {kind} {fault} {min(odd)}. Give a model with the usual ones."
        )
    band = 0.0, 0.0
    if kind == "llama3":
        context = given["original_max_position_embeddings"]
        band = context / given["high_freq_factor"], context / given["low_freq_factor"]
    return {"rotary_base": base, "rotary_factor": given.get("factor", 1.0), "rotary_band": band}


def _rotary_fields(model: Llama) -> dict[str, Any]:
    """Returns the fields as transformers 4 writes them, since version 5 reads those too."""
    shortest, longest = model.rotary_band
    scaling: dict[str, Any] | None = None
    if longest:
        context = round(longest)
        scaling = {
            "rope_type": "llama3",
            "factor": model.rotary_factor,
            "original_max_position_embeddings": context,
            "low_freq_factor": context / longest,
            "high_freq_factor": context / shortest,
        }
    elif model.rotary_factor != 1:
        scaling = {"rope_type": "linear", "factor": model.rotary_factor}
    return {"rope_theta": model.rotary_base, "rope_scaling": scaling}
