"""The architectures that llama.cpp shares with zoo: what it cannot follow, their sizes, and their tensors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo_core import UserError
from zoo_generation.adapters.base import Tensors, adapter_for
from zoo_models import RotaryScaling

if TYPE_CHECKING:
    from gguf import GGUFWriter

_REMEDY = "Use --format huggingface or onnx."


class Architecture:
    """A model as llama.cpp sees it. Its `name` there is its `model_type` in transformers."""

    def __init__(self, model: Any, name: str) -> None:
        self.model, self.name = model, name

    def unsupported(self) -> Iterator[str]:
        """Yields the options whose values llama.cpp's code for this architecture has no place for."""
        raise NotImplementedError

    def add_sizes(self, writer: GGUFWriter) -> None:
        """Writes what config.json would hold."""
        model = self.model
        writer.add_vocab_size(model.vocab_size)
        writer.add_context_length(model.positions)
        writer.add_embedding_length(model.hidden)
        writer.add_feed_forward_length(model.ffn)
        writer.add_block_count(getattr(model, "encoder_layers", 0) or model.layers)
        writer.add_head_count(model.heads)
        writer.add_key_length(self._head_width)
        writer.add_value_length(self._head_width)

    def tensors(self, weights: Tensors) -> Iterator[tuple[str, np.ndarray]]:
        """Yields the tensors one by one, with llama.cpp's names and in its layout."""
        import gguf

        kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == self.name)
        names = gguf.get_tensor_name_map(kind, max(self.model.layers, getattr(self.model, "encoder_layers", 0)))
        adapter = adapter_for(self.model)
        for theirs, tensor in adapter.to_theirs(weights, self.model).items():
            if (name := names.get_name(theirs, (".weight", ".bias"))) is None:
                raise UserError(f"llama.cpp's {self.name} has no place for the tensor {theirs}. {_REMEDY}")
            yield name, self._arranged(name, tensor.T if adapter.is_transposed(theirs) else tensor)

    def _arranged(self, name: str, tensor: np.ndarray) -> np.ndarray:
        return tensor

    @property
    def _head_width(self) -> int:
        return getattr(self.model, "head_width", 0) or self.model.hidden // self.model.heads


class _Llama(Architecture):
    def unsupported(self) -> Iterator[str]:
        model, is_qwen = self.model, self.name != "llama"
        if model.activation != "silu":
            yield "activation"
        if is_qwen and model.attention_bias == "all":
            yield "attention_bias"
        if is_qwen and any(model.rotary_band):
            yield "rotary_band"
        if self.name == "qwen2" and model.heads * self._head_width != model.hidden:
            yield "head_width"

    def add_sizes(self, writer: GGUFWriter) -> None:
        from gguf import RopeScalingType

        super().add_sizes(writer)
        model = self.model
        writer.add_head_count_kv(model.key_heads or model.heads)
        writer.add_layer_norm_rms_eps(model.norm_eps)
        writer.add_rope_dimension_count(self._head_width)
        writer.add_rope_freq_base(model.rotary_base)
        if model.rotary_factor != 1 and not any(model.rotary_band):
            writer.add_rope_scaling_type(RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(model.rotary_factor)

    def tensors(self, weights: Tensors) -> Iterator[tuple[str, np.ndarray]]:
        yield from super().tensors(weights)
        model = self.model
        if any(model.rotary_band):
            rates = model.rotary_base ** -(np.arange(0, self._head_width, 2) / self._head_width)
            stretched = RotaryScaling(model.rotary_factor, *model.rotary_band).applied_to(rates)
            yield "rope_freqs.weight", (rates / stretched).astype(np.float32)

    def _arranged(self, name: str, tensor: np.ndarray) -> np.ndarray:
        """llama.cpp's Llama turns each value with its neighbour, and not with its partner in the head's other half."""
        if self.name != "llama" or name.split(".")[-2] not in ("attn_q", "attn_k"):
            return tensor
        return tensor.reshape(-1, 2, self._head_width // 2, *tensor.shape[1:]).swapaxes(1, 2).reshape(tensor.shape)


class _Gpt2(Architecture):
    def unsupported(self) -> Iterator[str]:
        if self.model.activation != "gelu-tanh":
            yield "activation"

    def add_sizes(self, writer: GGUFWriter) -> None:
        super().add_sizes(writer)
        writer.add_layer_norm_eps(self.model.norm_eps)


class _T5(Architecture):
    def unsupported(self) -> Iterator[str]:
        if self.model.activation != ("gelu-tanh" if self.model.gated else "relu"):
            yield "activation"
        if self.model.reach != 128:
            yield "reach"

    def add_sizes(self, writer: GGUFWriter) -> None:
        super().add_sizes(writer)
        writer.add_decoder_block_count(self.model.layers)
        writer.add_layer_norm_rms_eps(self.model.norm_eps)
        writer.add_relative_attn_buckets_count(self.model.buckets)

    def _arranged(self, name: str, tensor: np.ndarray) -> np.ndarray:
        """llama.cpp does not scale what a tied head reads, so the last norm does. Sampling depends on that."""
        is_scaled = name == "dec.output_norm.weight" and self.model.tied_head
        return tensor * np.float32(self.model.hidden**-0.5) if is_scaled else tensor


_ARCHITECTURES = {"llama": _Llama, "qwen2": _Llama, "qwen3": _Llama, "gpt2": _Gpt2, "t5": _T5}


def architecture_of(model: Any) -> Architecture:
    """Raises UserError for a model that llama.cpp would not run, or would run as another."""
    name = adapter_for(model).model_type
    if name not in _ARCHITECTURES:
        raise UserError(f"zoo writes {', '.join(_ARCHITECTURES)} for llama.cpp, and this model is a {name}. {_REMEDY}")
    architecture = _ARCHITECTURES[name](model, name)
    if option := next(architecture.unsupported(), None):
        raise UserError(f"llama.cpp cannot run a {name} with model.{option}={getattr(model, option)}. {_REMEDY}")
    return architecture
