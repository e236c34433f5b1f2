"""Reading and writing generative models as transformers saves them."""

import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import zoo_core
from generator_networks import REFERENCES, assert_logits, cases, imported, logits_of, options_of, saved
from zoo_core import Dropout, UserError, load_weights
from zoo_core.runs.stored import open_weights
from zoo_generation import GenerativeAdapter
from zoo_generation.adapters.base import adapter_for
from zoo_models import Llama


def with_tensors(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("name", cases(quick=["llama3", "gpt2"]))
def test_an_export_has_the_tensors_and_the_options_that_were_imported(name):
    folder = saved(name)
    adapter, model = options_of(folder)
    assert type(adapter_for(model)) is type(adapter)
    stored, exported = (
        load_file(folder / "model.safetensors"),
        adapter.to_theirs(adapter.to_ours(open_weights(name), model), model),
    )
    assert exported.keys() == stored.keys()
    for tensor in stored:
        used = slice(2 if "embed_positions" in tensor else 0, None)
        np.testing.assert_array_equal(exported[tensor][used], stored[tensor][used])
    config, theirs = adapter.config_of(model), REFERENCES[name]["config"]
    differing = {field for field, value in config.items() if theirs.get(field) not in (value, None)}
    # Version 5 calls every T5 tied, and swish is another name of silu.
    assert differing == {"flan-t5": {"tie_word_embeddings"}, "marian": {"activation_function"}}.get(name, set())
    (folder / "config.json").write_text(json.dumps(config))
    assert options_of(folder)[1] == model


@pytest.mark.end_to_end
@pytest.mark.parametrize("name", [adapter.model_type for adapter in GenerativeAdapter.installed()])
def test_it_passes_the_check(name):
    assert zoo_core.check(name, kind="adapter").failures == {}


def test_options_that_transformers_lacks_are_not_exported():
    with pytest.raises(UserError, match="combination of options"):
        adapter_for(Llama(head_norm=True, attention_bias="qkv"))


LLAMA3 = REFERENCES["llama3"]["config"]["rope_parameters"]
VERSION_4 = {
    "llama3": {
        "rope_parameters": ...,
        "rope_theta": 50,
        "rope_scaling": {name: LLAMA3[name] for name in LLAMA3.keys() - {"rope_theta"}},
    },
    "llama-biases": {"rope_parameters": ..., "rope_theta": 50, "rope_scaling": {"type": "linear", "factor": 2}},
    "qwen2": {"rope_parameters": ..., "rope_theta": 1e6, "layer_types": ..., "sliding_window": 4, "use_mrope": False},
    "gpt2": {"n_inner": ..., "tie_word_embeddings": ..., "n_ctx": 16, "torch_dtype": "float32", "_name_or_path": "a"},
    "t5": {"dense_act_fn": ..., "is_gated_act": ..., "feed_forward_proj": ..., "scale_decoder_outputs": ...},
    "flan-t5": {"dense_act_fn": ..., "is_gated_act": ..., "scale_decoder_outputs": ..., "tie_word_embeddings": False},
    "marian": {"normalize_embedding": False, "static_position_embeddings": True, "num_beams": 4, "pruned_heads": {}},
}


@pytest.mark.parametrize("name", VERSION_4)
def test_a_config_of_transformers_4_gives_the_same_model(name):
    assert options_of(saved(name))[1] == options_of(saved(name, **VERSION_4[name]))[1]


@pytest.mark.parametrize(
    ("name", "changed", "cause"),
    [
        ("llama", {"logit_softcapping": 30}, "adapter.ignore=logit_softcapping"),
        ("llama", {"use_rope": False}, "use_rope"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"rope_scaling": {"type": "yarn", "factor": 4}}, "yarn"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "have partial_rotary_factor"),
        ("llama", {"rope_parameters": {"rope_type": "linear"}}, "lack factor"),
        ("llama", {"hidden_act": "relu2"}, "relu2"),
        ("llama", {"num_key_value_heads": 3}, "key_heads"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantised"),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ("qwen2", {"use_sliding_window": True}, "use_sliding_window"),
        ("qwen3", {"layer_types": ["sliding_attention"]}, "sliding_attention"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("t5", {"architectures": ["T5EncoderModel"]}, "T5EncoderModel"),
        ("t5", {"feed_forward_proj": "gated-mish", "dense_act_fn": ...}, "gated-mish"),
        ("t5", {"tie_word_embeddings": False}, "untied head"),
        ("bart", {"normalize_before": True}, "normalize_before"),
        ("marian", {"share_encoder_decoder_embeddings": False}, "share_encoder_decoder_embeddings"),
        ("marian", {"decoder_vocab_size": 9}, "decoder_vocab_size"),
    ],
)
def test_a_field_that_cannot_be_followed_is_refused(name, changed, cause):
    with pytest.raises(UserError, match=cause):
        options_of(saved(name, **changed))


@pytest.mark.parametrize(
    ("name", "changed", "rates"),
    [
        ("qwen3", {}, {"decoder.layers.0.attention.dropout": 0.2}),
        (
            "gpt2-untied",
            {"attn_pdrop": 0.2},
            {"dropout": 0.3, "decoder.layers.0.attention.dropout": 0.2}
            | {f"decoder.layers.0.dropouts.{place}": 0.1 for place in (0, 3)},
        ),
    ],
)
def test_the_rates_of_dropout_follow_the_config(name, changed, rates):
    cells = options_of(saved(name, **changed))[1].build().cells_and_names()
    assert {path: cell.p for path, cell in cells if isinstance(cell, Dropout) and cell.p} == rates


def test_one_option_turns_off_the_rates_that_are_the_same():
    cells = replace(options_of(saved("gpt2"))[1], dropout=0).build().cells_and_names()
    assert {cell.p for _, cell in cells if isinstance(cell, Dropout)} == {0}


def test_weights_without_a_prefix_and_with_buffers_and_copies():
    def as_early_gpt2(tensors):
        bare = {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}
        return bare | {"h.0.attn.bias": np.ones((1, 1, 16, 16), np.float32), "lm_head.weight": bare["wte.weight"]}

    assert_logits(logits_of(imported(with_tensors(saved("gpt2"), as_early_gpt2))[2]), "gpt2")


def test_what_transformers_fills_in_may_be_absent():
    def without(name):
        return lambda tensors: {each: tensor for each, tensor in tensors.items() if each != name}

    assert not imported(with_tensors(saved("bart"), without("final_logits_bias")))[2].output_bias.asnumpy().any()
    network = imported(with_tensors(saved("flan-t5"), without("lm_head.weight")))[2]
    np.testing.assert_array_equal(network.output.weight.asnumpy(), network.words.weight.asnumpy())
    with pytest.raises(UserError, match=r"lacks 1 of .* output\.weight"):
        imported(with_tensors(saved("qwen3"), without("lm_head.weight")))


@pytest.mark.parametrize(
    ("name", "cause"), [("lm_head.weight", "tie_word_embeddings to false"), ("score.weight", "no place for: score")]
)
def test_a_tensor_that_would_be_lost_is_refused(name, cause):
    with pytest.raises(UserError, match=cause):
        imported(with_tensors(saved("llama"), lambda tensors: tensors | {name: np.ones((12, 16), np.float32)}))


def write_bfloat16(tensors, file):
    """Writes the upper half of each value's bits, since safetensors' library cannot from numpy."""
    save_file({name: (tensor.view(np.uint32) >> 16).astype(np.uint16) for name, tensor in tensors.items()}, file)
    raw = file.read_bytes()
    end = 8 + int.from_bytes(raw[:8], "little")
    header = raw[8:end].replace(b'"U16"', b'"BF16"')
    file.write_bytes(len(header).to_bytes(8, "little") + header + raw[end:])


def test_shards_in_bfloat16_are_read_one_tensor_at_a_time():
    model, folder = Llama(layers=4, hidden=128, heads=2, ffn=128, vocab_size=128), Path("model")
    adapter, network = adapter_for(model), model.build()
    wanted = {
        path: np.random.default_rng(number).integers(-100, 100, shape).astype(np.float32) / 4
        for number, (path, shape) in enumerate(model.shapes().items())
    }
    theirs = adapter.to_theirs(wanted, model)
    shards = {name: f"model-{number % 3}.safetensors" for number, name in enumerate(theirs)}
    folder.mkdir()
    for shard in set(shards.values()):
        write_bfloat16({name: theirs[name] for name in shards if shards[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    tensors = adapter.to_ours(open_weights("model"), model)
    tracemalloc.start()
    load_weights(network, tensors, "model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(tensor.nbytes for tensor in wanted.values()) / 4
    for path, weight in network.parameters_and_names():
        np.testing.assert_array_equal(weight.asnumpy(), wanted[path])
