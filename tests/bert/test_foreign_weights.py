"""What a model's files say is honoured or refused. The answers are those of transformers and sentence-transformers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import zoo_core
from bert_helpers import PRETRAINER, write_texts
from foreign_models import (
    CLASSIFIERS,
    EMBEDDERS,
    INPUTS,
    MEAN,
    MULTI_LABEL,
    RERANKER,
    TEXTS,
    UNIGRAM,
    modules,
    write_model,
)
from helpers import FIXTURES, assert_close, slow_but_for, write_json_lines

ANSWERS = json.loads((FIXTURES / "foreign_answers.json").read_text(encoding="utf-8"))
LABELS = ["bad", "good", "so-so"]
EAGER = {"steps": 2, "evaluate": False, "options": {"train.mode": "pynative"}}


def imported_and_again_from_its_export(recipe, files):
    model = zoo_core.load(zoo_core.import_model(recipe, write_model("model", files), out="run").run)
    yield model
    model.export("huggingface", "exported")
    yield zoo_core.load(zoo_core.import_model(recipe, "exported", out="again").run)


def predictions(model, inputs):
    return [answer["prediction"] for answer in model.predict(inputs)]


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.end_to_end
def test_a_classifier_reads_with_its_own_tokenizer_and_length(name):
    for model in imported_and_again_from_its_export("bert-glue", CLASSIFIERS[name]):
        found = [list(answer["probabilities"].values()) for answer in model.predict(INPUTS)]
        assert_close(found, ANSWERS[name], 1e-5)


@pytest.mark.parametrize("name", EMBEDDERS)
def test_a_sentence_model_pools_in_its_own_way(name):
    for model in imported_and_again_from_its_export("tinybert-general", EMBEDDERS[name]):
        assert_close(predictions(model, TEXTS), ANSWERS[name], 1e-5)


@pytest.mark.end_to_end
def test_an_exported_graph_pools_too():
    import onnxruntime
    from tokenizers import Tokenizer

    model = zoo_core.load(zoo_core.import_model("tinybert-general", write_model("model", MEAN), out="run").run)
    model.export("onnx", "model.onnx", length=40)
    tokenizer = Tokenizer.from_file("model.onnx.assets/tokenizer.json")
    tokenizer.enable_padding(length=40)
    text = tokenizer.encode(TEXTS[0])
    inputs = {"input_ids": text.ids, "token_type_ids": text.type_ids, "attention_mask": text.attention_mask}
    inputs = {name: np.array([values], np.int32) for name, values in inputs.items()}
    (found,) = onnxruntime.InferenceSession("model.onnx").run(["embedding"], inputs)
    assert_close(found[0].tolist(), ANSWERS["mean, normalised"][0], 1e-5)


def test_a_student_pools_and_reads_as_its_teacher_does():
    Path("a.txt").write_text("the film was bad .\nplay the film .\n\n" * 10)
    teacher = write_model("model", MEAN | UNIGRAM)
    trained = zoo_core.train("tinybert-general", data="a.txt", teacher=teacher, **EAGER)
    assert np.linalg.norm(predictions(zoo_core.load(trained.run), TEXTS), axis=1) == pytest.approx(1)
    assert json.loads(Path(trained.run, "assets/tokenizer.json").read_text("utf-8"))["model"]["type"] == "Unigram"


def test_a_multi_label_model_gives_each_label_its_own_probability(zoo):
    expected = ANSWERS["multi-label"]
    for model in imported_and_again_from_its_export("bert-glue", MULTI_LABEL):
        found = model.predict(TEXTS)
        assert_close([answer["probabilities"] for answer in found], expected, 1e-5)
        assert [set(answer["prediction"]) for answer in found] == [{k for k in e if e[k] > 0.5} for e in expected]
    data = write_texts("a.json", LABELS)
    assert zoo("eval", "run", "--data", data, "--json").json["metrics"].keys() == {"f1", "macro_f1", "loss"}
    assert zoo("train", "tinybert-task", "--teacher", "run", "--data", data).refused("trained for multi-label")
    trained = zoo_core.train("bert-glue", data=data, init_from="run", **EAGER)
    assert predictions(zoo_core.load(trained.run), ["bad"])[0] in LABELS


@pytest.mark.end_to_end
def test_a_reranker_keeps_its_sigmoid_and_hands_it_to_a_student():
    for model in imported_and_again_from_its_export("bert-glue", RERANKER):
        assert_close(predictions(model, INPUTS[-2:]), ANSWERS["reranker"], 1e-5)
    data = write_json_lines(Path("a.json"), [{"text_a": "bad", "text_b": "film", "label": n / 9} for n in range(9)])
    options = {"train.mode": "pynative", "recipe.with_labels": True, "train.lr": 1e-9}
    student = zoo_core.train("ternarybert", data=data, teacher="run", **EAGER | {"options": options})
    with_sigmoid, logits = (
        predictions(zoo_core.load(student.run, options=options), INPUTS[-2:])
        for options in ({}, {"recipe.sigmoid": False})
    )
    assert with_sigmoid == pytest.approx(1 / (1 + np.exp(-np.array(logits))))


def test_an_import_keeps_the_case_that_the_model_states():
    folder = shutil.copytree(PRETRAINER, "model")
    Path(folder, "tokenizer_config.json").write_text('{"do_lower_case": false}')
    model = zoo_core.load(zoo_core.import_model("tinybert-general", folder, out="run").run)
    capitals, unknown, small = predictions(model, ["FILM", "[UNK]", "film"])
    assert capitals == pytest.approx(unknown, abs=1e-5) and capitals != pytest.approx(small, abs=1e-2)


def config(**fields):
    return {"config.json": fields}


def tokenizer_config(**fields):
    return {"tokenizer_config.json": fields}


TRAIN, DISTIL = "train bert-glue --data a.json --init-from", "train tinybert-task --data a.json --teacher"
CLASSIFY, EMBED, FILL_IN = "import bert-glue", "import tinybert-general", "import bert-pretrain"
ODD_LAYOUT = {"tokenizer.json": UNIGRAM["tokenizer.json"] | {"post_processor": None}}
WITHOUT_PROMPT = {"1_Pooling/config.json": MEAN["1_Pooling/config.json"] | {"include_prompt": False}}
PROMPT = {"config_sentence_transformers.json": {"prompts": {"query": "query: "}, "default_prompt_name": "query"}}
REFUSED = [
    *((command, config(is_decoder=True), "is_decoder") for command in (TRAIN, DISTIL, CLASSIFY, EMBED, FILL_IN)),
    *(
        (command, tokenizer_config(tokenizer_class="BertJapaneseTokenizer"), "BertJapaneseTokenizer")
        for command in (TRAIN, DISTIL, CLASSIFY)
    ),
    (TRAIN, config(model_type="xlnet"), "someone/bert, whose model_type is xlnet. It has: bert, distilbert"),
    (TRAIN, config(position_embedding_type="relative_key"), "relative_key"),
    (TRAIN, config(hidden_act="silu"), "silu"),
    (TRAIN, config(pruned_heads={"0": [1]}), "pruned_heads"),
    (TRAIN, config(auto_map={"AutoModel": "own.Model"}), "auto_map"),
    (TRAIN, config(quantization_config={"bits": 4}), "quantization_config"),
    (TRAIN, config(vocab_size=70), "vocab_size"),
    (TRAIN, config(tokenizer_class="RoFormerTokenizer") | tokenizer_config(tokenizer_class=None), "RoFormer"),
    (TRAIN, {"adapter_config.json": {"r": 8}}, "PEFT"),
    (TRAIN, tokenizer_config(truncation_side="left"), "truncation_side"),
    (TRAIN, tokenizer_config(added_tokens_decoder={"500": {"content": "new"}}), "id 500"),
    (TRAIN, UNIGRAM | ODD_LAYOUT, "lays out"),
    (TRAIN, UNIGRAM | {"tokenizer.json": None}, "no tokenizer.json"),
    (CLASSIFY, config(problem_type="regression"), "regression with 3 outputs"),
    (CLASSIFY, config(architectures=["BertForMultiLabelClassification"]), "BertForMultiLabelClassification"),
    (CLASSIFY, config(sentence_transformers={"activation_fn": "torch.nn.Tanh"}), "Tanh"),
    (FILL_IN, config(tie_word_embeddings=False), "tie_word_embeddings"),
    (FILL_IN, UNIGRAM, "needs a mask token"),
    (EMBED, MEAN | {"modules.json": modules("Transformer", "Pooling", "Dense")}, "Pooling + Dense"),
    (EMBED, MEAN | {"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}, "max_tokens"),
    (EMBED, MEAN | {"1_Pooling/config.json": {"pooling_mode": ["cls", "mean"]}}, "cls and mean"),
    (EMBED, MEAN | {"1_Pooling/config.json": None}, "lacks 1_Pooling"),
    (EMBED, MEAN | {"config_sentence_transformers.json": {"truncate_dim": 4}}, "truncate_dim"),
    (EMBED, MEAN | PROMPT, "default_prompt_name"),
    ("import sentence-embedding", MEAN | PROMPT | WITHOUT_PROMPT, "include_prompt"),
]


@pytest.mark.parametrize(("command", "files", "cause"), REFUSED, ids=[cause for *_, cause in REFUSED])
def test_what_cannot_be_honoured_is_refused_before_the_weights_are_downloaded(zoo, hub, command, files, cause):
    write_model("model", files)
    write_texts("a.json", LABELS)
    assert zoo(*command.split(), "someone/bert", "--out", "run").refused(cause)
    assert "config.json" in hub and "model.safetensors" not in hub


def test_modules_that_zoo_lacks_stand_in_the_way_of_vectors_alone(zoo):
    model = write_model("model", MEAN | {"modules.json": modules("Transformer", "Pooling", "Dense")})
    assert zoo(*EMBED.split(), model, "--out", "run", "--set", "recipe.pooling=mean").status == 0
    assert (
        zoo("train", "bert-glue", "--data", write_texts("a.json", "xy"), "--init-from", model, "--dry-run").status == 0
    )


def test_a_job_knows_the_commit_of_its_teacher(hub, monkeypatch):
    jobs = []
    monkeypatch.setattr("zoo_core.training.setup.announce", jobs.append)
    write_model("model", {})
    data, names = write_texts("a.json", LABELS), {"teacher": "some/bert@refs/pr/1", "init_from": "other/bert"}
    zoo_core.train("tinybert-task", data=data, dry_run=True, **names)
    assert jobs[0].revisions == dict.fromkeys(names.values(), "c" * 40)


PUBLISHED = [name for name in ANSWERS if "/" in name]


@pytest.mark.pretrained
@pytest.mark.parametrize("name", slow_but_for(PUBLISHED, *(name for name in PUBLISHED if "multilingual" not in name)))
def test_published_sentence_models(name):
    reranks = name.startswith("cross-encoder")
    model = zoo_core.load(zoo_core.import_model("bert-glue" if reranks else "tinybert-general", name, out="run").run)
    found = predictions(model, INPUTS[-2:]) if reranks else [vector[::48] for vector in predictions(model, TEXTS)]
    assert_close(found, ANSWERS[name], 1e-4)
    shutil.rmtree("run")
