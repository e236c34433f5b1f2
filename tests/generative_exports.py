"""Small generative models with real kinds of tokenizers, and the facts about their exports.

fixtures/make_generative_exports.py runs the exports in transformers, PEFT and llama.cpp, and then stores those facts.
"""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

import zoo_core
from generative_tokenizers import folder_of
from generator_samples import seeded
from helpers import FIXTURES, code_blocks
from seeded import seeded_weights
from zoo_core.config.fields import check
from zoo_core.inference.model import internals_of
from zoo_datasets import Conversation, Turn
from zoo_generation.adapters.base import adapter_for

FACTS = FIXTURES / "generative_exports.json"
TEXT = "Café: isn't 12345 \t odd?\n\n很好 🙂"
_SIZES = {"layers": 1, "hidden": 32, "heads": 4, "ffn": 48, "vocab_size": 512, "positions": 512}
_LLAMA3 = {"key_heads": 2, "rotary_base": 50.0, "rotary_factor": 8.0, "rotary_band": (16.0, 64.0)}
_BIASES = {"attention_bias": "all", "ffn_bias": True, "rotary_factor": 2.0, "tied_head": False}
_FLAN = {"gated": True, "activation": "gelu-tanh", "tied_head": False, "head_width": 16}
_TEXTS = {"recipe.system": 'Say "{{ é }}\\",\nthen stop.', "recipe.prefix": "TEXT {% x %}: "}
CASES = {
    "llama3": ("llama", _LLAMA3, "llama3", _TEXTS),
    "llama2": ("llama", _BIASES, "llama2", {}),
    "llama2-raw": ("llama", {}, "llama2-legacy", {}),
    "qwen2": ("llama", {"attention_bias": "qkv", "key_heads": 1}, "qwen3", {"recipe.system": "Be brief."}),
    "qwen3": ("llama", {"head_norm": True, "key_heads": 2, "head_width": 16}, "qwen3", {"recipe.prefix": "Say: "}),
    "gpt2": ("gpt2", {}, "gpt2", {}),
    "t5": ("t5", {"encoder_layers": 2}, "t5", {"recipe.prefix": "say: "}),
    "flan-t5": ("t5", _FLAN, "t5-json", {"recipe.system": "Be brief."}),
    "bart": ("bart", {"encoder_heads": 2}, "bart", {}),
    "marian": ("bart", {"sinusoids": True, "scale_words": True, "activation": "silu"}, "marian", {}),
}
"""For each, its model and that model's options, its tokenizer, and the options of its run."""
NOT_IN_GGUF = ("bart", "marian")
TRAINED = {
    "llama3": {"train.lora_full": ["words.*", "*.ffn_norm.*"]},
    "llama2": {"train.lora_full": ["*.bias", "output.*"]},
    "qwen2": {"train.lora_layers": ["*.query", "*.value"], "train.lora_alpha": 3.5},
    "gpt2": {"train.lora_layers": ["*", "!*.key"], "train.lora_full": ["*.bias", "words.*"]},
    "t5": {"train.lora_layers": ["decoder.*", "*.expand"], "train.lora_full": ["words.*", "*.relative.*"]},
    "bart": {"train.lora_full": ["words.*", "target.*"]},
}
"""How some of them train, besides LoRA on every dense layer."""


def recipe_of(case):
    return "text-to-text" if CASES[case][0] in ("t5", "bart") else "chat"


def write_base(case, folder):
    """Writes a model with seeded weights, as transformers saves one."""
    kind, options, tokenizer, _ = CASES[case]
    model = check(zoo_core.Model.named(kind), _SIZES | options, "model")
    adapter = adapter_for(model)
    shutil.copytree(folder_of(tokenizer), folder, ignore=shutil.ignore_patterns("answers.json", "*.safetensors"))
    if tokenizer == "llama3":  # the small one lacks a clause of the published rule for splitting
        file = folder / "tokenizer.json"
        file.write_text(file.read_text("utf-8").replace(r'|\\s+"', r'|\\s+(?!\\S)|\\s+"'), "utf-8")
    ids = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    ids |= {"decoder_start_token_id": 0, "forced_eos_token_id": None} if recipe_of(case) != "chat" else {}
    (folder / "config.json").write_text(json.dumps(adapter.config_of(model) | ids))
    weights = seeded_weights(model.shapes())
    safetensors.numpy.save_file(dict(adapter.to_theirs(weights, model)), folder / "model.safetensors", {"format": "pt"})
    return folder


def imported(case, folder=Path(), **options):
    base, run = write_base(case, folder / f"{case}-base"), folder / case
    zoo_core.import_model(recipe_of(case), base, out=run, options={"recipe.max_tokens": 6} | CASES[case][3] | options)
    return run


def trained(recipe, base, run, options=None):
    """Takes two steps with LoRA, which are large enough to change the answers."""
    rows = [{"input": f"say {word}", "output": f"it is {word}"} for word in ("one", "two", "three", "four")]
    steps = {"train.steps": 2, "train.lr": 0.05, "schedule.warmup": 0, "train.batch_size": 4, "train.evaluate": False}
    steps |= {"train.mode": "pynative", "train.lora": 2, "train.init_from": str(base), "recipe.max_tokens": 6}
    zoo_core.train(recipe, data=rows, out=run, options=steps | (options or {}))
    return run


def task_of(model):
    return internals_of(model)[0].task


def greedy(model, text=TEXT):
    """Returns the ids of zoo's prompt, and those of its answer without an end marker."""
    task = task_of(model)
    prompt = task.text_generator.prompt(Conversation("a test", (Turn("user", text),))).ids
    with internals_of(model)[1].active():
        (answer,) = task.text_generator.answers([prompt])
    return prompt.tolist(), [token for token in answer.tokens if token not in task.tokenizer.ends]


def onnx_example():
    """Returns the functions of the manual's program."""
    names = {}
    exec(code_blocks("docs/export.md", "python")["answer.py"], names)
    return names


def fingerprint(name, tensor):
    """Returns a number that changes if any value does, or if they change places."""
    return round(float((tensor * seeded(name, *tensor.shape)).sum(dtype=np.float64)), 3)


def _checksum(value):
    text = json.dumps(value)
    return value if len(text) < 60 else f"crc32 {zlib.crc32(text.encode())}"


def facts_of_folder(folder):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    return {
        "config": json.loads((folder / "config.json").read_text()),
        "tensors": _checksum({name: tensors[name].shape for name in sorted(tensors)}),
    }


def facts_of_adapter(folder):
    config = json.loads((folder / "adapter_config.json").read_text())
    tensors = safetensors.numpy.load_file(folder / "adapter_model.safetensors")
    del config["base_model_name_or_path"]
    return {"config": config, "tensors": {name: list(tensors[name].shape) for name in sorted(tensors)}}


def facts_of_gguf(file):
    import gguf

    reader = gguf.GGUFReader(file)
    fields = {name: _checksum(field.contents()) for name, field in reader.fields.items() if name != "general.name"}
    tensors = {each.name: gguf.dequantize(each.data, each.tensor_type) for each in reader.tensors}
    return {"fields": fields, "tensors": {name: fingerprint(name, tensor) for name, tensor in tensors.items()}}
