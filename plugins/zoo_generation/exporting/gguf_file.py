"""The export format `gguf`: one file with the model and its tokenizer, which llama.cpp runs."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tokenizers

from zoo_core import Setup, UserError, WeightFormat, a_few, warn
from zoo_generation import generation_config
from zoo_generation.adapters.base import Tensors
from zoo_generation.exporting.gguf_models import architecture_of
from zoo_generation.exporting.gguf_vocabulary import add_vocabulary, kind_of
from zoo_generation.exporting.prompting import Prompting

if TYPE_CHECKING:
    from gguf import GGMLQuantizationType, GGUFWriter

_TYPES = {"float16": "F16", "q8_0": "Q8_0", "int8": "Q8_0", "float32": "F32"}
_FILE_TYPES = {"F16": "MOSTLY_F16", "Q8_0": "MOSTLY_Q8_0", "F32": "ALL_F32"}
_BLOCK = 32  # values that share a scale in Q8_0
# The most that rounding changes a value, as a share of its row's largest. Q8_0 has 127 steps, and a float16 scale.
_ROUNDING = {"F32": 0.0, "F16": 2**-11, "Q8_0": 1 / 254 + 2**-10}
_LEAST_SCALE = 2**-7  # below this, float16 has a fixed step
_ALWAYS_FLOAT32 = ("position_embd.weight", "attn_rel_b.weight")
# The fields of generation_config.json that a GGUF file has no key for.
_LOST = (
    "num_beams",
    "no_repeat_ngram_size",
    "min_new_tokens",
    "stop_strings",
    "bad_words_ids",
    "suppress_tokens",
    "begin_suppress_tokens",
    "forced_bos_token_id",
)
_USUAL_TOP_K = 50  # in transformers
_LEADING_SPACE = "{%- if true %}{{ ' ' }}{% endif %}\n"


class GgufFile(WeightFormat):
    """Matrices are rounded to float16 or to Q8_0, and vectors stay in float32."""

    precisions = tuple(_TYPES)

    def check(self, setup: Setup) -> None:
        architecture_of(setup.config.model)
        kind_of(json.loads(_tokenizer_of(setup).to_str()))
        if not importlib.util.find_spec("gguf"):
            raise UserError("Exporting to GGUF needs zoo's extra 'gguf'. Install it with: pip install gguf 'numpy<2'")

    def write(self, setup: Setup, task: Any, weights: Tensors, out: Path) -> Collection[str]:
        import gguf

        architecture, kind = architecture_of(setup.config.model), _TYPES[setup.config.export.precision]
        writer = gguf.GGUFWriter(out, architecture.name)
        writer.add_type(gguf.GGUFType.MODEL)
        writer.add_name(out.name.removesuffix(".gguf"))
        writer.add_file_type(gguf.LlamaFileType[_FILE_TYPES[kind]])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        architecture.add_sizes(writer)
        _add_tokenizer(writer, setup, Prompting.of(task))
        _add_decoding(writer, generation_config.written(setup), setup.config.value("model.positions"))
        for name, tensor in architecture.tensors(weights):
            type = _type_of(name, tensor, kind)
            writer.add_tensor(name, gguf.quantize(np.ascontiguousarray(tensor), type), raw_dtype=type)
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
        finally:
            writer.close()
        return weights.keys()

    def changed(self, setup: Setup, task: Any, written: Tensors, out: Path) -> Sequence[str]:
        import gguf

        stored, changed = {tensor.name: tensor for tensor in gguf.GGUFReader(out).tensors}, []
        for name, wanted in architecture_of(setup.config.model).tensors(written):
            type = stored[name].tensor_type
            found, largest = gguf.dequantize(stored[name].data, type), np.abs(wanted).max(-1, keepdims=True)
            allowed = _ROUNDING[type.name] * np.maximum(largest, _LEAST_SCALE)
            if found.shape != wanted.shape or not np.all(np.abs(found - wanted) <= allowed):
                changed.append(name)
        return changed

    def describe(self, setup: Setup, task: Any) -> Mapping[str, Any]:
        return {"prompt": Prompting.of(task).steps(), "generation": generation_config.written(setup)}


def _tokenizer_of(setup: Setup) -> tokenizers.Tokenizer:
    if not (file := setup.assets / "tokenizer.json").is_file():
        raise UserError("llama.cpp has no tokenizer like this model's. Use --format huggingface or onnx.")
    return tokenizers.Tokenizer.from_file(str(file))


def _type_of(name: str, tensor: np.ndarray, kind: str) -> GGMLQuantizationType:
    from gguf import GGMLQuantizationType

    if tensor.ndim == 1 or name.endswith(_ALWAYS_FLOAT32):
        return GGMLQuantizationType.F32
    is_too_large = np.abs(tensor).max() > np.finfo(np.float16).max
    if kind == "F32" or is_too_large:
        return GGMLQuantizationType.F32
    return GGMLQuantizationType.F16 if tensor.shape[1] % _BLOCK else GGMLQuantizationType[kind]


def _add_tokenizer(writer: GGUFWriter, setup: Setup, prompting: Prompting) -> None:
    tokenizer, backend = prompting.tokenizer, _tokenizer_of(setup)
    kind = add_vocabulary(writer, backend, setup.config.value("model.vocab_size"))
    first = prompting.first_id()
    # llama.cpp's programs add the first marker to a chat's prompt too, so they may only if the template has it.
    adds_bos = tokenizer.vocabulary.before == [first]
    bos = first if adds_bos else tokenizer.bos
    writer.add_bos_token_id(tokenizer.end if bos is None else bos)  # the default would be some ordinary token
    writer.add_add_bos_token(adds_bos)
    writer.add_add_eos_token(prompting.has_encoder)
    # The template's `eos_token` is the file's, so that comes first.
    ends = list(dict.fromkeys(end for end in (tokenizer.eos, *tokenizer.ends) if end is not None))
    keys = writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id
    for add, end in zip(keys, ends, strict=False):
        add(end)
    if len(ends) > 3:
        warn(f"A GGUF file names three end tokens, so llama.cpp may not stop at the ids {a_few(map(str, ends[3:]))}.")
    if tokenizer.pad is not None:
        writer.add_pad_token_id(tokenizer.pad)
    prompting.warn_of_prefix("llama.cpp")
    if (template := prompting.plain_template) is None:
        return
    # llama.cpp puts a space after every special token, or nowhere. So the template supplies the one at the start.
    needs_space = kind.space_prefix == "first" and first not in backend.get_added_tokens_decoder()
    writer.add_chat_template((_LEADING_SPACE if needs_space else "") + template)


def _add_decoding(writer: GGUFWriter, generation: Mapping[str, Any], positions: int) -> None:
    """These replace the defaults of llama.cpp's programs, which sample."""
    samples = generation.get("do_sample", False)
    writer.add_sampling_temp(generation.get("temperature", 1.0) if samples else 0.0)
    writer.add_sampling_top_k(generation.get("top_k", _USUAL_TOP_K) if samples else 0)
    writer.add_sampling_top_p(generation.get("top_p", 1.0))
    writer.add_sampling_min_p(0.0)
    writer.add_sampling_penalty_repeat(generation.get("repetition_penalty", 1.0))
    writer.add_sampling_penalty_last_n(positions)
    if "decoder_start_token_id" in generation:
        writer.add_decoder_start_token_id(generation["decoder_start_token_id"])
    if lost := [f"{name}={generation[name]}" for name in _LOST if name in generation]:
        warn(f"A GGUF file has no place for {a_few(lost)}, so llama.cpp may answer otherwise than this run.")
