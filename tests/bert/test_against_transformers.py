"""Outputs and gradients against those of transformers, which tests/fixtures/make_references.py recorded."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import zoo_core
from bert_helpers import CLASSIFIER, PRETRAINER, REFERENCES, encoded, opened, to_our_names, write_modelzoo_ckpt
from helpers import FIXTURES, assert_close
from zoo_core import Packer
from zoo_core.training.step.step import TrainStep
from zoo_datasets.text import TextExample
from zoo_text.batches import pack

ANSWERS = REFERENCES["classifier"]


def assert_answers_match(run):
    found = zoo_core.load(run).predict([answer["text"] for answer in ANSWERS])
    assert_close([list(each["probabilities"].values()) for each in found], [a["probabilities"] for a in ANSWERS], 1e-5)
    return found


def test_a_safetensors_folder_with_its_labels(zoo):
    assert zoo("import", "bert-glue", CLASSIFIER, "--out", "run", "--json").json["run"] == "run"
    assert list(assert_answers_match("run")[0]["probabilities"]) == ["so-so", "good", "bad"]


def test_a_sharded_folder_with_legacy_names():
    shutil.copytree(CLASSIFIER, "model", ignore=shutil.ignore_patterns("*.safetensors"))
    tensors = load_file(CLASSIFIER / "model.safetensors")
    tensors = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): t
        for name, t in tensors.items()
    }
    shard_of = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        save_file({name: tensors[name] for name in tensors if shard_of[name] == shard}, f"model/{shard}")
    Path("model/model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    assert_answers_match(zoo_core.import_model("bert-glue", "model", out="run").run)
    Path("model/part-1.safetensors").unlink()
    with pytest.raises(zoo_core.UserError, match=r"part-1\.safetensors"):
        zoo_core.import_model("bert-glue", "model", out="other")


def test_a_bin_folder_fills_in_masks():
    reference = REFERENCES["masked"]
    (found,) = zoo_core.load(zoo_core.import_model("bert-pretrain", PRETRAINER, out="run").run).predict(
        [reference["text"]]
    )
    assert_close(found["masks"], reference["masks"], 1e-5)
    assert "[MASK]" not in found["prediction"] and found["prediction"].startswith("the")


@pytest.mark.parametrize(("prefix", "old"), [("bert.bert.", False), ("bert.", True)])
def test_a_modelzoo_ckpt_asks_for_what_it_cannot_tell(zoo, prefix, old):
    command = ["import", "bert-glue", write_modelzoo_ckpt("model", prefix, old), "--out", "run"]
    assert zoo(*command).refused("model.heads")
    command += ["--set", "model.heads=3"]
    assert zoo(*command).refused("recipe.vocab")
    command += ["--set", "recipe.vocab=words.txt", "--set", "recipe.labels=x,y,z", "--set", "model.activation=gelu"]
    assert zoo(*command).status == 0
    assert list(assert_answers_match("run")[0]["probabilities"]) == ["x", "y", "z"]


@pytest.mark.end_to_end
def test_packed_padded_and_split_batches_all_give_the_loss_and_gradients_of_transformers():
    setup, task = opened(zoo_core.import_model("bert-glue", CLASSIFIER, out="run", options={"model.dropout": 0}).run)
    examples = [next(setup.config.data.parse_inputs([answer["text"]])) for answer in ANSWERS]
    rows = encoded(
        task, [TextExample("", e.text, e.second, a["label"]) for e, a in zip(examples, ANSWERS, strict=True)]
    )
    step = TrainStep(task.network, setup.config.recipe.phases(setup, task)[0].loss, setup.config.optimizer, {})
    expected = to_our_names(load_file(FIXTURES / "bert_classifier_gradients.safetensors"))
    loss = -np.mean([np.log(a["probabilities"][task.labels.names.index(a["label"])]) for a in ANSWERS])
    longest, total = int(rows["length"].max()), int(rows["length"].sum())
    for packer, micro_batches in [
        (Packer(1, (total, 4)), 1),
        (Packer(4, (longest + 5, 1)), 1),
        (Packer(1, (longest + 5, 3)), 2),
    ]:
        packs = pack(packer, [rows["ids"][row] for row in range(4)], [rows["segments"][row] for row in range(4)])
        batches = [task._training_batch(packed, rows, packed.members) for packed in packs]
        terms, gradients = step.gradients(batches, key=0)
        assert len(batches) == micro_batches and terms["labels"] == pytest.approx(loss, abs=1e-5)
        assert step.weights.keys() == expected.keys()
        for path, gradient in zip(step.weights, gradients, strict=True):
            np.testing.assert_allclose(gradient.asnumpy(), expected[path], atol=1e-5, err_msg=path)


@pytest.mark.pretrained
def test_bert_base_chinese():
    run = zoo_core.import_model("tinybert-general", "google-bert/bert-base-chinese", out="run").run
    expected = REFERENCES["chinese_first_token"]
    found = [answer["prediction"][::8] for answer in zoo_core.load(run).predict(list(expected))]
    np.testing.assert_allclose(found, list(expected.values()), atol=1e-4, rtol=0)
    shutil.rmtree(run)


@pytest.mark.pretrained
def test_a_published_tagger_finds_the_same_entities(zoo):
    assert zoo("import", "bert-glue", "dslim/bert-base-NER", "--out", "run").status == 0
    answers = zoo("predict", "run", *REFERENCES["entities"], "--json").json
    for answer, (text, entities) in zip(answers, REFERENCES["entities"].items(), strict=True):
        assert all(1 / 9 < entity.pop("score") <= 1 for entity in answer["prediction"])
        assert answer["prediction"] == [
            {"text": text[s:e], "label": label, "start": s, "end": e} for s, e, label in entities
        ]
    shutil.rmtree("run")


@pytest.mark.pretrained
@pytest.mark.real_data
def test_the_pretraining_loss_of_bert_base_uncased(data):
    run = zoo_core.import_model("bert-pretrain", "google-bert/bert-base-uncased", out="run").run
    scored = zoo_core.load(run).evaluate(data / "bert-tfrecord/google", batch_size=10)
    assert scored.n == 60
    assert_close({name: scored.metrics[name] for name in REFERENCES["pretraining"]}, REFERENCES["pretraining"], 1e-4)
    shutil.rmtree(run)
