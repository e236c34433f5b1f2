"""What the tests of the BERT families share."""

import json
import re
import shutil
from pathlib import Path

import mindspore
from safetensors.numpy import load_file

from helpers import FIXTURES, write_json_lines
from zoo_core import Setup, load_weights
from zoo_core.inference.encoding import encode
from zoo_core.runs.resolve import resolve_stored
from zoo_core.runs.stored import StoredModel, open_weights
from zoo_text.encoders.bert import BertAdapter

REFERENCES = json.loads((FIXTURES / "references.json").read_text(encoding="utf-8"))
CLASSIFIER, PRETRAINER = FIXTURES / "bert_classifier", FIXTURES / "bert_pretrainer"
TEXTS = ["the film was wonderful", "bad , bad film", "a play from start to finish", "the start was unplayable !"]


def to_our_names(tensors):
    return BertAdapter().ours(tensors, {})


def write_texts(name, labels, count=24):
    rows = [
        {"text": f"{TEXTS[n % len(labels)]} {'the ' * (n % 5)}", "label": labels[n % len(labels)]} for n in range(count)
    ]
    return write_json_lines(Path(name), rows)


def opened(run):
    """The setup and the task of a stored run, with its weights."""
    stored = StoredModel(Path(run))
    setup = Setup(resolve_stored(stored.options, stored.record["packages"]), stored.assets, open_weights)
    task = setup.config.recipe.task(setup)
    load_weights(task.network, stored.tensors(), "the run")
    return setup, task


def encoded(task, examples):
    return encode(task, [list(examples)], Path(), labels=True)


def write_modelzoo_ckpt(folder, prefix="bert.bert.", old=False):
    """The classifier of the fixtures under ModelZoo's names, with optimizer state and no files beside it."""
    post = "bert_embedding_postprocessor."
    renames = [
        ("embeddings.word_embeddings.weight", "bert_embedding_lookup.embedding_table"),
        (
            "embeddings.token_type_embeddings.weight",
            post + ("" if old else "token_type_embedding.") + "embedding_table",
        ),
        (
            "embeddings.position_embeddings.weight",
            post + "full_position_embedding" + ("s" if old else ".embedding_table"),
        ),
        ("embeddings.LayerNorm", post + "LayerNorm"),
        ("encoder.layer.", "bert_encoder.layers."),
        (r"self\.(query|key|value)", r"attention.\1_layer"),
        ("intermediate.dense", "intermediate"),
        ("LayerNorm.weight", "layernorm.gamma"),
        ("LayerNorm.bias", "layernorm.beta"),
        ("pooler.dense", "dense"),
        (r"^bert\.", prefix),
        ("classifier", "bert.dense_1"),
    ]
    saved = [{"name": "global_step", "data": mindspore.Tensor([3])}]
    for name, values in load_file(CLASSIFIER / "model.safetensors").items():
        for theirs, modelzoo in renames:
            name = re.sub(theirs, modelzoo, name)
        saved += [{"name": state + name, "data": mindspore.Tensor(values)} for state in ("", "lamb_m.")]
    Path(folder).mkdir()
    mindspore.save_checkpoint(saved, f"{folder}/eval_model.ckpt")
    shutil.copy(PRETRAINER / "vocab.txt", "words.txt")
    return f"{folder}/eval_model.ckpt"
