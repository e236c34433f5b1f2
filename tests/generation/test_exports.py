"""Exports are held to the facts about files that transformers, PEFT and llama.cpp have run as zoo does."""

import json
from functools import cache
from pathlib import Path

import gguf
import jinja2
import mindspore
import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from mindspore import Tensor, nn

import generative_exports as cases
import zoo_core
from generative_tokenizers import changed, tokenizer_of
from generator_networks import logits_of
from zoo_core.config.fields import check
from zoo_core.export.onnx import files
from zoo_datasets import Conversation, Turn
from zoo_generation.exporting import peft
from zoo_generation.exporting.gguf_models import architecture_of
from zoo_generation.exporting.gguf_vocabulary import kind_of
from zoo_generation.exporting.prompting import Prompting
from zoo_generation.prompts import Prompts
from zoo_generation.tokenizer.tokenizer import TEMPLATE, GenerativeTokenizer

FACTS = json.loads(cases.FACTS.read_text())
IN_GGUF = [case for case in cases.CASES if case not in cases.NOT_IN_GGUF]
end_to_end = pytest.mark.end_to_end


def tiers(names, *, quick=(), rest=()):
    """Those that neither list has are slow."""
    marks = dict.fromkeys(names, (end_to_end, pytest.mark.slow)) | dict.fromkeys(rest, (end_to_end,))
    return [pytest.param(name, marks=() if name in quick else marks[name]) for name in names]


@pytest.fixture(scope="module")
def run_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    return cache(lambda case: cases.imported(case, folder))


def with_lora(case):
    options = cases.CASES[case][3] | cases.TRAINED.get(case, {})
    return cases.trained(cases.recipe_of(case), cases.write_base(case, Path("base")), Path("run"), options)


# transformers


@pytest.mark.parametrize("case", tiers(cases.CASES, quick=["llama3"], rest=set(cases.CASES) - {"llama2", "qwen2"}))
def test_a_folder_is_what_transformers_ran_and_zoo_imports_it_again(case, run_of):
    described = zoo_core.load(run_of(case)).export("huggingface", "folder")
    assert cases.facts_of_folder(Path("folder")) == FACTS[case]["huggingface"]
    assert {f"folder/{file.name}" for file in Path("folder").iterdir()} <= described["files"].keys()
    assert len({file.stat().st_mode for file in Path("folder").iterdir()}) == 1
    zoo_core.import_model(cases.recipe_of(case), "folder", out="again")
    assert cases.greedy(zoo_core.load("again")) == (FACTS[case]["prompt"], FACTS[case]["answer"])


@pytest.mark.parametrize("name", ["qwen3", "llama2", "gpt2"])
@pytest.mark.parametrize("roles", [["user"], ["system", "user"], ["user", "assistant", "user"]])
def test_the_exported_template_adds_the_system_turn_and_the_prefix(name, roles):
    texts = {"system": 'Say "{{ é }}\\",\r\n\x07 TEXT', "prefix": "{% raw %} '🙂': "}
    prompts = Prompts(tokenizer_of(name), has_encoder=False, max_length=512, **texts)
    tokenizer_of(name).write(Path())
    Path(TEMPLATE).write_text(Prompting(prompts, raw=False).template, "utf-8")
    exported = GenerativeTokenizer.load(Path())
    conversation = Conversation("a test", tuple(Turn(role, f"Turn {place}") for place, role in enumerate(roles)))
    found = Prompts(exported, has_encoder=False, max_length=512).prompt(conversation, room=0)
    assert found.ids.tolist() == prompts.prompt(conversation, room=0).ids.tolist()
    assert exported.has_own_template  # or an import would continue its inputs


def test_plain_jinja_renders_the_template_as_zoo_does_on_any_day(tmp_path):
    source = "{{ strftime_now('%d %b %Y') }}{% for m in messages %} {%- generation -%} {{ m.content }}{{ eos_token }}"
    tokenizer = changed("qwen3", tmp_path, {TEMPLATE: source + "{% endgeneration %}{% endfor %}"})
    layout = Prompting(Prompts(tokenizer, has_encoder=False, max_length=64), raw=False).steps()[0]
    found = jinja2.Template(layout["template"]).render(layout["variables"], messages=[{"content": "Hi"}])
    assert found == tokenizer.template.render([Turn("user", "Hi")], asks=True, where="a test")


@end_to_end
@pytest.mark.parametrize("format", ["huggingface", "gguf"])
def test_an_encoders_prefix_is_pointed_out(format, run_of, zoo):
    done = zoo("export", run_of("t5"), "--format", format, "--out", "model", "--json")
    assert 'Put "say: " before each input' in done.err and done.json["prompt"][0]["text"] == "say: "


@end_to_end
def test_a_system_turn_that_spells_a_special_token_is_refused(run_of, zoo):
    command = "export", run_of("qwen3"), "--format", "huggingface", "--out", "model"
    assert zoo(*command, "--set", "recipe.system=End with <|im_end|>").refused("recipe.system", "<|im_end|>")
    assert not list(Path().iterdir())


@end_to_end
def test_an_export_replaces_only_its_own_files(run_of, zoo):
    command = "export", run_of("qwen3"), "--format", "huggingface", "--out", "model"
    assert zoo(*command).status == zoo(*command).status == 0
    Path("model", TEMPLATE).write_text("mine")
    assert zoo(*command).refused(TEMPLATE, "--force") and Path("model", TEMPLATE).read_text() == "mine"


# PEFT


@pytest.mark.parametrize("case", tiers(cases.TRAINED, rest=["gpt2", "t5"]))
def test_an_adapter_is_what_peft_ran_and_merges_into_the_model(case):
    model = zoo_core.load(with_lora(case))
    model.export("peft", "adapter")
    model.export("huggingface", "merged")
    assert cases.facts_of_adapter(Path("adapter")) == FACTS[case]["peft"]
    config = json.loads(Path("adapter/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(Path("base").resolve()) and not Path("adapter/base").exists()
    names = "base/model", "merged/model", "adapter/adapter_model"
    base, merged, adapter = (safetensors.numpy.load_file(f"{name}.safetensors") for name in names)
    for name in (name for name in adapter if name.endswith(".lora_A.weight")):
        update = adapter[name.replace("lora_A", "lora_B")] @ adapter[name] * config["lora_alpha"] / config["r"]
        weight = name.removeprefix("base_model.model.").replace(".lora_A", "")
        assert np.abs(update).max() > 1e-3
        np.testing.assert_allclose(base[weight] + (update.T if case == "gpt2" else update), merged[weight], atol=1e-6)


@end_to_end
def test_a_base_that_transformers_cannot_load_comes_with_the_adapter(run_of, zoo, monkeypatch):
    cases.trained("chat", run_of("qwen3"), Path("of-a-run"))
    with_lora("qwen3")
    before = safetensors.numpy.load_file("base/model.safetensors")
    safetensors.numpy.save_file({name: 2 * values for name, values in before.items()}, "base/model.safetensors")
    for run in ("of-a-run", "run"):
        assert "./adapter/base" in zoo("export", run, "--format", "peft", "--out", "adapter").err
        config = json.loads(Path("adapter/adapter_config.json").read_text())
        assert config["base_model_name_or_path"] == "./adapter/base"
        for name, values in safetensors.numpy.load_file("adapter/base/model.safetensors").items():
            np.testing.assert_allclose(values, before[name], atol=1e-6)

    layout = peft._Layout.config
    monkeypatch.setattr(peft._Layout, "config", lambda self: layout(self) | {"lora_alpha": 1})
    assert zoo("export", "run", "--format", "peft", "--out", "wrong").refused("changed", "q_proj")


@end_to_end
def test_a_run_without_lora_has_no_adapter_and_does_not_train_for_one(run_of, zoo):
    assert zoo("export", run_of("qwen3"), "--format", "peft", "--out", "adapter").refused("train.lora", "huggingface")
    assert zoo("train", "chat", "--preset", "tiny", "--out", "run", "--set", "export.format=peft").refused("train.lora")
    assert not list(Path().iterdir())


# llama.cpp


@pytest.mark.parametrize("case", tiers(IN_GGUF, quick=["llama3"], rest=IN_GGUF))
def test_a_gguf_file_is_what_llama_cpp_ran(case, run_of):
    zoo_core.load(run_of(case)).export("gguf", "model.gguf", precision="float32")
    found, wanted = cases.facts_of_gguf("model.gguf"), FACTS[case]["gguf"]
    assert found["fields"] == wanted["fields"]
    assert found["tensors"] == pytest.approx(wanted["tensors"], abs=2e-3)


@end_to_end
@pytest.mark.parametrize(("flags", "kind"), [([], "F16"), (["--precision", "Q8_0"], "Q8_0")])
def test_matrices_are_rounded_where_their_rows_allow_it(flags, kind, run_of, zoo):
    described = zoo("export", run_of("gpt2"), "--format", "gguf", "--out", "model.gguf", "--json", *flags).json
    reader = gguf.GGUFReader("model.gguf")
    kinds = {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}
    assert kinds["token_embd.weight"] == kinds["blk.0.attn_qkv.weight"] == kind
    assert kinds["blk.0.ffn_down.weight"] == "F16"  # its rows have 48 values
    assert kinds["position_embd.weight"] == kinds["output_norm.weight"] == kinds["blk.0.attn_qkv.bias"] == "F32"
    assert reader.fields["general.file_type"].contents() == gguf.LlamaFileType[f"MOSTLY_{kind}"]
    assert described["precision"] == {"F16": "float16", "Q8_0": "q8_0"}[kind]


@end_to_end
def test_a_gguf_file_that_is_off_by_more_than_its_rounding_is_not_kept(run_of, zoo, monkeypatch):
    quantize = gguf.quantize
    monkeypatch.setattr(gguf, "quantize", lambda values, kind: quantize(values * 1.01 ** (values.ndim - 1), kind))
    done = zoo("export", run_of("qwen3"), "--format", "gguf", "--out", "model.gguf", "--precision", "q8_0")
    assert done.refused("changed", "token_embd.weight") and not list(Path().iterdir())


@end_to_end
def test_a_gguf_file_has_the_runs_way_of_sampling_and_names_what_it_lacks(run_of, capsys):
    options = {"recipe.decoding": "sample", "recipe.temperature": 0.5, "recipe.top_k": 7, "recipe.stop": ["###"]}
    zoo_core.load(run_of("qwen3"), options=options).export("gguf", "model.gguf")
    fields = gguf.GGUFReader("model.gguf").fields
    assert [fields[f"general.sampling.{name}"].contents() for name in ("temp", "top_k", "top_p")] == [0.5, 7, 1]
    assert "no place for stop_strings" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kind", "options", "named"),
    [
        ("bart", {}, "is a bart"),
        ("llama", {"activation": "gelu"}, "model.activation=gelu"),
        ("llama", {"head_norm": True, "attention_bias": "all"}, "model.attention_bias=all"),
        ("llama", {"head_norm": True, "rotary_band": (8, 32)}, "model.rotary_band"),
        ("llama", {"attention_bias": "qkv", "head_width": 32}, "model.head_width=32"),
        ("gpt2", {"activation": "gelu"}, "model.activation=gelu"),
        ("t5", {"gated": True}, "model.activation=relu"),
        ("t5", {"reach": 64}, "model.reach=64"),
    ],
)
def test_a_model_that_llama_cpp_would_run_as_another_is_refused(kind, options, named):
    with pytest.raises(zoo_core.UserError, match=named):
        architecture_of(check(zoo_core.Model.named(kind), options, "model"))


def test_a_tokenizer_is_known_by_its_rules():
    tokenizer = json.loads((tokenizer_of("gpt2").folder / "tokenizer.json").read_text("utf-8"))
    words, digits = tokenizer["pre_tokenizer"], {"type": "Digits", "individual_digits": True}
    assert kind_of(tokenizer).pre_tokenizer == "gpt-2"
    with_digits = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [digits, words]}}
    assert kind_of(tokenizer | with_digits).pre_tokenizer == "smollm"
    for change in ({"normalizer": {"type": "Lowercase"}}, {"pre_tokenizer": words | {"add_prefix_space": True}}):
        with pytest.raises(zoo_core.UserError, match="no tokenizer like"):
            kind_of(tokenizer | change)


@end_to_end
def test_each_format_has_its_own_precisions(run_of, zoo):
    command = "export", run_of("qwen3"), "--out", "model", "--format"
    assert zoo(*command, "onnx", "--precision", "q8_0").refused("bfloat16", "--format gguf")
    assert zoo(*command, "gguf", "--precision", "bfloat16").refused("q8_0", "--format onnx")
    assert zoo(*command, "huggingface", "--precision", "int4").refused("--precision float32")


# Graphs


@pytest.mark.parametrize("case", tiers(cases.CASES, rest=["qwen3", "t5"]))
def test_the_manuals_program_gives_the_answer_of_transformers(case, run_of, monkeypatch):
    monkeypatch.setattr(files, "_LARGEST_FILE", 0)  # as for a model of over 2 GB
    model, example = zoo_core.load(run_of(case)), cases.onnx_example()
    described = model.export("onnx", "model.onnx")
    assert "model.onnx.data" in described["files"]
    assert list(example["generate"]("model.onnx", FACTS[case]["prompt"])) == FACTS[case]["answer"]
    if case != "marian":  # its tokenizer is SentencePiece's own
        assert example["answer"]("model.onnx", cases.TEXT) == model.predict([cases.TEXT])[0]["prediction"]


def graph_runner(format):
    if format == "mindir":
        cell = nn.GraphCell(mindspore.load("model.mindir"))
        return lambda *inputs: [output.asnumpy() for output in cell(*map(Tensor, inputs))]
    session = onnxruntime.InferenceSession("model.onnx")
    return lambda *inputs: session.run(None, dict(zip(("input_ids", "attention_mask", "past"), inputs, strict=True)))


@pytest.mark.parametrize("format", tiers(["onnx", "mindir"], rest=["onnx"]))
def test_padded_rows_get_the_logits_of_the_whole_network_from_one_copy_of_its_weights(format, run_of):
    model = zoo_core.load(run_of("gpt2"))
    model.export(format, f"model.{format}")
    weights = sum(weight.nbytes for weight in model.network.get_parameters())
    if format == "onnx":
        assert Path("model.onnx").stat().st_size < weights + model.network.words.weight.nbytes
    run, rows = graph_runner(format), [[5, 9, 300, 7, 11], [8, 6, 40]]
    ids, mask = np.int32([[5, 9, 300, 7], [0, 0, 8, 6]]), np.int32([[0, 1, 1, 1, 1, 1], [0, 0, 0, 1, 1, 1]])
    past = np.zeros((2, 2, 4, 1, 8), np.float32)
    first, present = run(ids, mask[:, :-1], past)
    second, _ = run(np.int32([[11], [40]]), mask, np.concatenate([past, present], 3))
    for number, row in enumerate(rows):
        wanted = logits_of(model.network, [(row, row)])[-2:]
        np.testing.assert_allclose([first[number], second[number]], wanted, atol=1e-4 * np.abs(wanted).max())


@end_to_end
@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["chat", "text-to-text"])
def test_an_int8_graph_is_measured_on_real_prompts(recipe, tiny_run):
    described = zoo_core.load(tiny_run(recipe).run).export("onnx", "model.onnx", precision="int8")
    decoder = described["other_graphs"].get("decoder", described)
    assert decoder["rows"] == 32 and 0 < decoder["relative_error"] < 0.15
    assert cases.onnx_example()["answer"]("model.onnx", "Just two small teas to go.").count(",") > 0
