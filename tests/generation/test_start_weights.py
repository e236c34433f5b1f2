"""What the recipes say to generative weights that they cannot take. None of it needs the weights themselves."""

import json
from pathlib import Path

import pytest

import zoo_core
from generator_networks import REFERENCES
from generator_samples import write_seeded
from helpers import write_json_lines
from zoo_generation.tokenizer.tokenizer import GenerativeTokenizer

pytestmark = pytest.mark.end_to_end
LLAMA_1B = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
}
TRAIN = "train", "chat", "--data", "rows.jsonl", "--init-from"


@pytest.fixture(autouse=True)
def rows():
    write_json_lines(
        Path("rows.jsonl"), [{"input": f"Say {number}.", "output": f"It is {number}."} for number in range(40)]
    )


def serve(name, **changed):
    """Writes the folder that the fixture `hub` serves."""
    Path("assets").mkdir()
    tokenizer = GenerativeTokenizer.learn(["Say it."], 300, Path("assets"), chat=True)
    tokenizer.write(write_seeded(Path("model"), REFERENCES[name], **{"vocab_size": tokenizer.size} | changed))


@pytest.mark.parametrize(
    ("recipe", "name", "changed", "cause"),
    [
        ("chat", "llama", {"model_type": "gemma"}, "whose model_type is gemma. It has: gpt2, llama, qwen2, qwen3."),
        ("chat", "t5", {}, "is a t5 model, which chat does not take. Use the recipe text-to-text."),
        ("chat", "llama", {"model_type": "bert"}, "bert-glue"),
        ("text-to-text", "llama", {}, "Use the recipe chat."),
        ("transformer-nmt", "t5", {}, "Use the recipe text-to-text."),
        ("bert-glue", "llama", {}, "Use the recipe chat."),
        ("elmo-lm", "gpt2", {}, "Use the recipe chat."),
    ],
)
def test_the_right_recipe_is_named(zoo, hub, recipe, name, changed, cause):
    serve(name, **changed)
    assert zoo("import", recipe, "some/model", "--out", "run").refused(cause)
    assert "config.json" in hub and "model.safetensors" not in hub


@pytest.mark.parametrize(
    ("gigabytes", "command", "options", "causes"),
    [
        (4, ("import", "chat"), (), ["1,235,814,400 weights", "5.1 GB to load", "4.0 GB"]),  # the published count
        (4, TRAIN, (), ["To go on, take a smaller model."]),
        (16, TRAIN, ("--set", "train.lora=0"), ["to train in full", "train.lora=16"]),
        (8, TRAIN, ("--workers", 2, "--dry-run"), ["fewer --workers"]),
    ],
)
def test_a_model_that_cannot_fit_is_refused(zoo, hub, monkeypatch, gigabytes, command, options, causes):
    monkeypatch.setattr("zoo_generation.memory.memory_limit", lambda: gigabytes * 2**30)
    serve("llama", **LLAMA_1B)
    assert zoo(*command, "some/model", *options, "--out", "run").refused(*causes)
    assert "config.json" in hub and "model.safetensors" not in hub


def test_an_unknown_field_is_passed_over_as_the_error_says(zoo):
    write_model("llama", trained_by="me")
    refusal = zoo("import", "chat", "model", "--out", "run")
    assert refusal.refused("trained_by")
    remedy = refusal.err[refusal.err.index("--set") :].split()
    assert zoo("import", "chat", "model", "--out", "run", *remedy).status == 0


def test_t5_reads_as_long_a_text_as_it_is_asked_to():
    write_model("t5")
    run = zoo_core.import_model("text-to-text", "model", out="run", options={"data.max_length": 700}).run
    (answer,) = zoo_core.load(run, options={"recipe.max_tokens": 2}).predict(["x" * 600])
    assert "truncated" not in answer


def write_model(name, **changed):
    """Writes a model whose word table is as large as its tokenizer."""
    serve(name, **changed)
    config = json.loads(Path("model/config.json").read_text())
    shapes = {
        tensor: [config["vocab_size"], *shape[1:]] if "embed_tokens" in tensor or "shared" in tensor else shape
        for tensor, shape in REFERENCES[name]["shapes"].items()
    }
    write_seeded(Path("model"), {"config": config, "shapes": shapes})
