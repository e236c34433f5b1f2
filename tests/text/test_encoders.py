"""Each encoder with each head against transformers, whose answers fixtures/make_encoder_answers.py recorded."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import text_samples
import zoo_core
from bert_helpers import opened, write_texts
from helpers import FIXTURES
from zoo_core.inference.encoding import encode
from zoo_core.runtime.compiled import eager
from zoo_datasets import Passage

ENCODERS = ["roberta", "xlm-roberta", "distilbert", "electra", "modernbert", "mpnet"]
HEADS = ["SequenceClassification", "TokenClassification", "QuestionAnswering", "MultipleChoice", "MaskedLM"]
REAL = json.loads((FIXTURES / "encoder_answers.json").read_text(encoding="utf-8"))
EAGER = {"steps": 2, "evaluate": False, "options": {"train.mode": "pynative"}}


def assert_same_answers(run, head, answers, every=1):
    """All the inputs in one packed batch, where transformers had each alone."""
    setup, task = opened(run)
    inputs = [answer["input"] for answer in answers]
    if head == "MaskedLM":
        examples = [Passage("", (text,)) for text in inputs]
    else:
        inputs = [[inputs[0][0], *inputs[0][1]]] if head == "MultipleChoice" else inputs
        examples = list(setup.config.data.parse_inputs(inputs))
    rows, everything = encode(task, [examples], Path(), labels=False), np.arange(len(examples))
    with eager():
        (batch,) = task.batcher(rows, [everything], training=False)(everything, 0)
        if head == "MaskedLM":
            logits = zoo_core.Compiled(task.network.set_train(False))(batch.arrays)[0]
            found = {row: logits[at][0, ::every] for row, (_, at, _) in zip(batch.rows, batch.places, strict=True)}
        else:
            task.network.set_train(False)
            task.decode = lambda rows, row, outputs: np.concatenate(outputs)
            found = [output.value for output in task.infer(rows, batch)]
    for row, answer in enumerate(answers):
        assert head == "MultipleChoice" or rows["ids"][row].tolist() == answer["ids"]
        np.testing.assert_allclose(found[row], answer["outputs"], atol=1e-4, rtol=1e-5)


def imported(folder, head, out):
    return zoo_core.import_model("bert-pretrain" if head == "MaskedLM" else "bert-glue", folder, out=out).run


@pytest.mark.end_to_end
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_it_answers_as_transformers_does_and_exports_what_it_imported(models, encoder, head):
    source = models / encoder / head
    answers = json.loads((source / "answers.json").read_text())
    assert_same_answers(run := imported(source, head, "run"), head, answers)

    zoo_core.load(run).export("huggingface", "exported")
    setup, _ = opened(run)
    assert sorted(["README.md", *setup.config.recipe.weight_formats["huggingface"].files(setup)]) == sorted(
        file.name for file in Path("exported").iterdir()
    )
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (Path("exported"), source))
    assert ours.keys() == {name for name in theirs if "pooler" not in name or head == "MultipleChoice"}
    for name, values in ours.items():
        unused = 2 * (encoder in ("roberta", "xlm-roberta", "mpnet") and "position_embeddings" in name)
        np.testing.assert_array_equal(values[unused:], theirs[name][unused:])
    ours, theirs = (json.loads((folder / "config.json").read_text()) for folder in (Path("exported"), source))
    shared = [name for name in ours if theirs.get(name) is not None and "dropout" not in name]
    assert len(shared) > 9 and {name: ours[name] for name in shared} == {name: theirs[name] for name in shared}
    if head == "SequenceClassification":
        assert_same_answers(imported("exported", head, "again"), head, answers)


@pytest.mark.end_to_end
@pytest.mark.parametrize("encoder", ["roberta", "electra", "modernbert", "mpnet"])
def test_it_pretrains_and_teaches(models, encoder, capsys):
    Path("a.txt").write_text("the film was bad .\nplay the film .\n\n" * 10)
    options = {"train.mode": "pynative", "recipe.whole_words": True}
    arguments = {"data": "a.txt", "init_from": models / encoder / "MaskedLM", "steps": 2, "options": options}
    pretrained = zoo_core.train("bert-pretrain", **arguments)
    assert pretrained.metrics.keys() == {"loss", "accuracy", "perplexity"}
    (filled,) = zoo_core.load(pretrained.run).predict(["the [MASK] was bad"])
    assert len(filled["masks"]) == 1 and "mask" not in filled["prediction"].lower()

    teacher, data = models / encoder / "SequenceClassification", write_texts("a.json", ["bad", "good", "so-so"])
    for recipe in ("tinybert-task", "ternarybert"):
        student = zoo_core.train(recipe, data=data, teacher=teacher, out=recipe, **EAGER)
        assert "starts from the teacher's embeddings" in capsys.readouterr().err
        zoo_core.load(student.run).export("huggingface", f"{recipe}-folder")
        assert json.loads(Path(f"{recipe}-folder/config.json").read_text())["model_type"] == encoder
    setup, _ = opened(student.run)
    listed = setup.config.recipe.weight_formats["huggingface"].files(setup)
    assert sorted(["README.md", *listed]) == sorted(file.name for file in Path("ternarybert-folder").iterdir())


@pytest.mark.end_to_end
@pytest.mark.parametrize(("head", "rows"), [("QuestionAnswering", "questions"), ("MultipleChoice", "choices")])
def test_a_teacher_may_have_any_head(models, head, rows):
    data = text_samples.write("a.jsonl", getattr(text_samples, rows)(8))
    options = {"train.mode": "pynative", "model.layers": 2, "model.dropout": 0.0}
    arguments = {"teacher": models / "distilbert" / head, "steps": 2, "lr": 1e-9, "options": options}
    compared = zoo_core.train("tinybert-task", data=data, **arguments).comparison
    assert compared["student"]["metrics"] == pytest.approx(compared["teacher"]["metrics"], abs=1e-4)


@pytest.mark.end_to_end
@pytest.mark.parametrize("encoder", ["distilbert", "modernbert"])
def test_an_exported_graph_answers_the_same(models, encoder):
    import onnxruntime

    source = models / encoder / "SequenceClassification"
    zoo_core.load(imported(source, "", "run")).export("onnx", "model.onnx")
    for answer in json.loads((source / "answers.json").read_text()):
        ids = np.array([[*answer["ids"], 0, 0]], np.int32)
        mask = np.array([[1] * len(answer["ids"]) + [0, 0]], np.int32)
        (found,) = onnxruntime.InferenceSession("model.onnx").run(None, {"input_ids": ids, "attention_mask": mask})
        np.testing.assert_allclose(found[0], answer["outputs"], atol=1e-4)


@pytest.mark.parametrize("adapter", [*ENCODERS, "bert", "modelzoo-bert"])
def test_each_adapter_keeps_the_contract(adapter):
    assert zoo_core.check(adapter, kind="adapter").failures == {}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"attention_bias": True}, "attention_bias"),
        ({"layer_types": ["full_attention"] * 3 + ["sliding_attention"]}, "layer_types"),
        ({"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "rope_type"),
    ],
)
def test_what_modernbert_cannot_follow_is_refused(models, zoo, fields, cause):
    config = shutil.copytree(models / "modernbert/SequenceClassification", Path("model")) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | fields))
    assert zoo("import", "bert-glue", "model", "--out", "run").refused(cause)


@pytest.mark.pretrained
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if "distilroberta" in name else [pytest.mark.slow]) for name in REAL]
)
def test_published_encoders(name):
    assert_same_answers(imported(name, "MaskedLM", "run"), "MaskedLM", REAL[name], every=2500)
    shutil.rmtree("run")
