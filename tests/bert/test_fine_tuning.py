import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import zoo_core
from bert_helpers import CLASSIFIER, PRETRAINER, encoded, opened, to_our_names, write_texts
from helpers import ZOO, assert_close, last_tensors, logged, write_json_lines, write_tfrecord
from zoo_core.data.splits import Split
from zoo_core.inference.encoding import encode_split
from zoo_core.inference.loaded_run import load_run
from zoo_core.report.cases import reviewed
from zoo_core.training.loader import Loader
from zoo_datasets.text import Span, TextExample
from zoo_text import Output
from zoo_text.heads.tagging import Entities


@pytest.fixture
def imported():
    return zoo_core.import_model("bert-glue", CLASSIFIER, out="imported").run


def started(monkeypatch, zoo, *arguments):
    """The network as training would start it, and what was said."""
    networks = []
    monkeypatch.setattr("zoo_core.training.setup.announce", lambda job: networks.append(job.task.network))
    done = zoo("train", *arguments, "--dry-run")
    assert done.status == 0, done.err
    return {path: weight.asnumpy() for path, weight in networks[0].parameters_and_names()}, done.err


def test_other_labels_reset_only_the_head(zoo, monkeypatch):
    weights, said = started(
        monkeypatch, zoo, "bert-glue", "--data", write_texts("a.json", ["yes", "no"]), "--init-from", CLASSIFIER
    )
    assert "The head is new: classifier.weight, classifier.bias" in said and weights["classifier.weight"].shape == (
        2,
        12,
    )
    for path, values in to_our_names(load_file(CLASSIFIER / "model.safetensors")).items():
        assert np.array_equal(weights[path], values) != path.startswith("classifier")


def test_the_same_labels_keep_the_head_and_its_order(zoo, monkeypatch):
    data = write_texts("a.json", ["bad", "good", "so-so"])
    weights, said = started(
        monkeypatch, zoo, "bert-glue", "--data", data, "--init-from", CLASSIFIER, "--preset", "tiny"
    )
    assert "is new" not in said
    np.testing.assert_array_equal(
        weights["classifier.weight"], load_file(CLASSIFIER / "model.safetensors")["classifier.weight"]
    )


def test_as_many_labels_under_other_names_reset_the_head(zoo):
    assert (
        "is new"
        in zoo("train", "bert-glue", "--data", write_texts("a.json", "xyz"), "--init-from", CLASSIFIER, "--dry-run").err
    )


@pytest.mark.parametrize(
    "command", [["train", "bert-glue", "--init-from"], ["import", "bert-glue"], ["train", "tinybert-task", "--teacher"]]
)
def test_weights_that_do_not_fit_are_an_error_in_every_command(zoo, command):
    command = [
        *command,
        shutil.copytree(CLASSIFIER, "model"),
        "--data",
        write_texts("a.json", ["bad", "good", "so-so"]),
        "--out",
        "run",
    ]
    tensors = load_file("model/model.safetensors")
    save_file({"conv1.weight": np.ones((2, 2))}, "model/model.safetensors")
    assert zoo(*command).refused("1 tensors", "conv1.weight", "none matches")
    save_file({name: t for name, t in tensors.items() if "layer.1.output" not in name}, "model/model.safetensors")
    assert zoo(*command).refused("lacks 4 of", "encoder.layers.1.contract.weight")
    assert not Path("run").exists()


def test_an_import_leaves_no_head_random(zoo):
    assert zoo("import", "bert-glue", PRETRAINER, "--out", "run").refused("no trained head")
    assert zoo("import", "bert-pretrain", CLASSIFIER, "--out", "run").refused("lacks", "masked_lm")
    assert zoo("import", "bert-glue", CLASSIFIER, "--data", write_texts("a.json", "xy"), "--out", "run").refused(
        "so-so", "x, y"
    )


def test_a_head_that_does_not_fit_the_labels_of_its_run_is_an_error(zoo, imported):
    Path(imported, "assets/labels.json").write_text('["a", "b"]')
    assert zoo("predict", imported, "text").refused("classifier.weight is [3, 12], not [2, 12]")


def test_a_size_that_contradicts_the_weights_is_an_error(zoo):
    arguments = ["--data", write_texts("a.json", "xy"), "--init-from", CLASSIFIER, "--set", "model.layers=5"]
    assert zoo("train", "bert-glue", *arguments).refused("model.layers is set to 5", "needs 2")


def test_103_rows_at_any_batch_size_in_any_order(imported):
    model, path = zoo_core.load(imported), write_texts("a.json", ["good", "bad", "so-so"], 103)
    scored = [model.evaluate(path, batch_size=size) for size in (1, 32, 256)]
    answers = [model.predict(data=path, batch_size=size) for size in (1, 32, 256)]
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[::-1]))
    backwards = [answer | {"row": 104 - answer["row"]} for answer in model.predict(data=path)[::-1]]
    for result, found in zip([*scored, model.evaluate(path)], [*answers, backwards], strict=True):
        assert result.n == len(found) == 103
        assert_close(result.metrics, scored[0].metrics, 1e-5)
        assert_close(found, answers[0], 1e-5)
    right = [answer["prediction"] == json.loads(line)["label"] for answer, line in zip(answers[0], lines, strict=True)]
    assert scored[0].metrics["accuracy"] == np.mean(right)


def test_scoring_needs_labels_that_the_model_knows(zoo, imported):
    assert zoo("eval", imported, "--data", write_texts("a.json", ["good", "awful"])).refused("a.json, line 2", "awful")
    assert len(zoo("predict", imported, "--data", "a.json", "--json").json) == 24
    assert zoo("eval", imported, "--data", write_json_lines(Path("b.json"), [{"id": 1, "sentence": "bad"}])).refused(
        "labels are missing"
    )
    assert zoo("eval", imported).refused("--data")


def test_rows_that_are_cut_are_counted_once_and_marked(zoo, imported):
    path = write_json_lines(
        Path("a.json"), [{"text": "film " * words, "label": label} for words, label in [(63, "good"), (62, "bad")] * 10]
    )
    for command in (
        ["train", "bert-glue", "--init-from", imported, "--dry-run", "--no-eval"],
        ["eval", imported],
        ["predict", imported],
    ):
        done = zoo(*command, "--data", path)
        assert done.err.count("10 of 20 rows were cut to 64 tokens") == 1
    assert [json.loads(line).get("truncated") for line in done.out.splitlines()] == [True, None] * 10


def test_predictions_go_to_a_file_or_a_table(zoo, imported):
    printed = zoo("predict", imported, "--batch-size", 2, "bad", "", "the film").out
    assert len(printed.splitlines()) == 3
    for name in ("out.jsonl", "out.csv"):
        assert zoo("predict", imported, "bad", "", "the film", "--out", name, "--batch-size", 2).out == ""
    assert Path("out.jsonl").read_text() == printed
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [float(row["probability_good"]) for row in rows] == [
        json.loads(line)["probabilities"]["good"] for line in printed.splitlines()
    ]
    assert zoo("predict", imported, "--data", "out.csv", "--out", "out.csv").refused("overwrite")
    assert zoo("predict", imported).refused("--data")
    assert zoo("export", imported, "--format", "ternary", "--out", "f").refused("cannot export")


@pytest.mark.end_to_end
def test_chinese_in_a_c_locale_into_a_pipe_that_closes(tiny_run):
    Path("新闻.txt").write_text("主场球队在决赛中逆转获胜\n" * 2000, encoding="utf-8")
    command = [*ZOO, "predict", tiny_run("bert-clue").run, "--data", "新闻.txt"]
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
        first = json.loads(process.stdout.readline())
        process.stdout.close()
        said = process.stderr.read()
    assert process.returncode == 0 and b"Error" not in said and first.pop("row") == 1
    assert_close([first], zoo_core.load(tiny_run("bert-clue").run).predict(["主场球队在决赛中逆转获胜"]), 1e-5)


@pytest.mark.end_to_end
def test_the_tinyms_preset_trains_under_lamb_and_a_dynamic_scale():
    settings = {"preset": "tinyms", "init_from": PRETRAINER, "steps": 12, "lr": 0.05, "evaluate": False}
    lines = logged(zoo_core.train("bert-clue", data=write_texts("a.json", ["yes", "yes", "no"]), **settings).run)
    assert {line["loss_scale"] for line in lines} == {2**32} and lines[-1]["loss"] < lines[0]["loss"]


@pytest.mark.end_to_end
def test_regression_on_pairs(zoo):
    words = ["bad", "film", "wonderful", "play"]
    rows = [{"text_a": a, "text_b": b, "label": (a == "bad") + 0.5 * (b == "film")} for a in words for b in words] * 10
    options = ["--init-from", PRETRAINER, "--steps", 144, "--batch-size", 16, "--lr", 0.01, "--out", "run", "--json"]
    options += ["--set", "data.group_repeats=false"]  # of 16 different pairs, too few would be held out
    trained = zoo("train", "bert-glue", "--data", write_json_lines(Path("a.jsonl"), rows), *options).json
    assert trained["metrics"]["pearson"] > 0.8 and trained["metrics"]["spearman"] > 0.7
    high, low = zoo("predict", "run", "bad [SEP] film", "play [SEP] play", "--json").json
    assert high.keys() == {"prediction"} and high["prediction"] > low["prediction"] + 0.5
    assert zoo("predict", "run", "alone").refused("[SEP]")


def without_score(entity):
    return {name: value for name, value in entity.items() if name != "score"}


@pytest.mark.end_to_end
def test_tagging_learns_and_answers_with_character_offsets():
    sentences = [
        f"{verb} O\n{name}\nin O\n{place} B-LOC\n\n"
        for verb in ("met", "saw", "phoned")
        for name in ("Ada B-PER\nLovelace I-PER", "Grace B-PER", "Alan B-PER\nTuring I-PER")
        for place in ("Zürich", "Oslo", "Lima", "Perth")
    ]
    Path("train.conll").write_text("".join(sentences * 3), encoding="utf-8")
    trained = zoo_core.train(
        "bert-glue", data="train.conll", preset="tiny", steps=80, lr=0.01, options={"model.vocab_size": 60}
    )
    assert trained.metrics["f1"] == 1
    assert zoo_core.load(trained.run).predict(["saw  Ada Lovelace in Zürich", ""]) == [
        {
            "prediction": [
                {"text": "Ada Lovelace", "label": "PER", "start": 5, "end": 17, "score": pytest.approx(1, abs=0.1)},
                {"text": "Zürich", "label": "LOC", "start": 21, "end": 27, "score": pytest.approx(1, abs=0.1)},
            ]
        },
        {"prediction": []},
    ]
    cases = reviewed(load_run(trained.run), Path(), paired=False).cases
    assert all(case["truth"] == [without_score(entity) for entity in case["prediction"]] for case in cases) and cases

    _, task = opened(trained.run)
    rows = encoded(
        task,
        [TextExample("", "met Grace in " + "in " * 200 + "Oslo", label=(Span(4, 9, "PER"), Span(613, 617, "LOC")))],
    )
    found = [Span(4, 9, "PER"), Span(4, 8, "PER"), Span(4, 9, "LOC")]
    scores = task.score(rows, [Output(Entities(found, [1.0] * 3, 0.0), False)])
    assert [scores[name] for name in ("precision", "recall", "f1")] == pytest.approx([1 / 3, 1 / 2, 0.4])


def test_records_score_as_their_texts_do_and_must_share_the_vocabulary(zoo):
    run = zoo_core.import_model("bert-glue", CLASSIFIER, out="run", options={"recipe.labels": "0,1,2"}).run
    setup, task = opened(run)
    rows = encoded(task, setup.config.data.read([write_texts("a.json", [0, 1, 2])], labels=True))
    records = [{"input_ids": np.pad(rows["ids"][r], (0, 3)), "label_ids": rows["target"][r]} for r in range(len(rows))]
    model = zoo_core.load(run)
    assert model.evaluate(write_tfrecord(Path("a.tfrecord"), records)).metrics == model.evaluate("a.json").metrics
    records[1]["input_ids"][1] = 5000
    assert zoo("eval", run, "--data", write_tfrecord(Path("b.tfrecord"), records)).refused(
        "record 2", "another vocabulary", "5000"
    )


@pytest.mark.real_data
def test_tnews_keeps_its_label_ids_and_packs_tightly(data):
    options = {"recipe.vocab": data / "vocab/bert-base-chinese/vocab.txt"}
    trained = zoo_core.train("bert-clue", data=data / "tnews", preset="tiny", batch_size=32, steps=300, options=options)
    assert trained.n == 10000 and trained.metrics["accuracy"] > 0.14  # the largest class has 0.11
    assert last_tensors(trained.run)["classifier.bias"].shape == (15,)
    (answer,) = zoo_core.load(trained.run).predict(["球队在决赛中逆转获胜"])
    assert list(answer["probabilities"]) == [str(code) for code in range(100, 117) if code not in (105, 111)]
    assert answer["prediction"] in answer["probabilities"]

    setup, task = opened(trained.run)
    feed = Loader(
        task,
        encode_split(task, Split("train", setup.config.data, [data / "tnews/train.json.gz"]), Path()),
        setup.config.train,
    )
    sequence_ids = np.stack([batch.arrays["sequence_ids"] for update in range(1700) for batch in feed.batches(update)])
    assert (sequence_ids > 0).mean() > 0.9


@pytest.mark.real_data
def test_mnli_reports_both_dev_sets(data):
    metrics = zoo_core.train("bert-glue", data=data / "mnli/verbatim", preset="tiny", steps=2).metrics
    assert metrics.keys() == {"accuracy", "loss", "accuracy_mismatched", "loss_mismatched"}


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("folder", "expected"), [("iflytek", "119 labels"), ("ocnli", "left out 50 rows"), ("cluener", "10 entity types")]
)
def test_other_clue_tasks_are_ready_to_train(zoo, data, folder, expected):
    done = zoo("train", "bert-clue", "--data", data / folder, "--preset", "tiny", "--dry-run")
    assert done.status == 0 and expected in done.err
