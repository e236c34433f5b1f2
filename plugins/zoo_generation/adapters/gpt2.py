"""GPT-2 from Hugging Face."""

from collections.abc import Mapping
from typing import Any, ClassVar

from zoo_generation.adapters.base import Fields, GenerativeAdapter
from zoo_models import GenerativeModel, Gpt2


class Gpt2Adapter(GenerativeAdapter):
    """GPT-2 from Hugging Face, and models of its kind such as DistilGPT2 and DialoGPT."""

    model_kind: ClassVar[type[GenerativeModel]] = Gpt2
    model_name: ClassVar[str] = "gpt2"
    model_type: ClassVar[str] = "gpt2"
    architectures: ClassVar[tuple[str, ...]] = ("GPT2LMHeadModel", "GPT2Model")
    fields: ClassVar[Mapping[str, str]] = {
        "vocab_size": "vocab_size",
        "hidden": "n_embd",
        "ffn": "n_inner",
        "layers": "n_layer",
        "heads": "n_head",
        "positions": "n_positions",
        "activation": "activation_function",
        "norm_eps": "layer_norm_epsilon",
        "tied_head": "tie_word_embeddings",
        "dropout": "resid_pdrop",
        "attention_dropout": "attn_pdrop",
        "embedding_dropout": "embd_pdrop",
    }
    usual: ClassVar[Fields] = {
        "vocab_size": 50_257,
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
        "n_positions": 1024,
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        "tie_word_embeddings": True,
        "resid_pdrop": 0.1,
        "attn_pdrop": 0.1,
        "embd_pdrop": 0.1,
    }
    required: ClassVar[Fields] = {
        **GenerativeAdapter.required,
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "n_special": 0,
    }
    harmless: ClassVar[tuple[str, ...]] = (
        "n_ctx",
        "reorder_and_upcast_attn",
        "predict_special_tokens",
        "is_decoder",
        "summary_type",
        "summary_use_proj",
        "summary_activation",
        "summary_proj_to_labels",
        "summary_first_dropout",
    )
    prefix: ClassVar[str] = "transformer."
    names: ClassVar[Mapping[str, str]] = {
        "words": "transformer.wte",
        "positions": "transformer.wpe",
        "decoder.layers.N.attention_norm": "transformer.h.N.ln_1",
        "decoder.layers.N.attention.query": "transformer.h.N.attn.c_attn",
        "decoder.layers.N.attention.key": "transformer.h.N.attn.c_attn",
        "decoder.layers.N.attention.value": "transformer.h.N.attn.c_attn",
        "decoder.layers.N.attention.output": "transformer.h.N.attn.c_proj",
        "decoder.layers.N.ffn_norm": "transformer.h.N.ln_2",
        "decoder.layers.N.expand": "transformer.h.N.mlp.c_fc",
        "decoder.layers.N.contract": "transformer.h.N.mlp.c_proj",
        "decoder.norm": "transformer.ln_f",
        "output": "lm_head",
    }
    transposed: ClassVar[str] = r".*\.c_\w+\.weight"
    ignored: ClassVar[str] = r"h\.\d+\.attn\.(masked_)?bias"  # the causal mask

    def read_options(self, config: Fields) -> dict[str, Any]:
        return {"ffn": 4 * config["n_embd"]} | super().read_options(config)
