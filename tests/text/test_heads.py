"""Multi-label, questions, choices, windows, temperatures and scaled numbers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy.special import log_softmax
from sklearn.metrics import f1_score

import text_samples
import zoo_core
from bert_helpers import PRETRAINER, encoded, opened
from helpers import assert_close, last_tensors, slow_but_for
from text_samples import FILLER, write
from zoo_core.report.findings import reliability
from zoo_core.runtime.compiled import eager
from zoo_core.training.loader import Loader
from zoo_models.nn.readouts import best_thresholds
from zoo_text.batches import windows
from zoo_text.heads import answer_scores


def trained(rows, steps=60, lr=4e-3, **options):
    options = {"train.mode": "pynative", "model.dropout": 0.0} | options
    return zoo_core.train("bert-glue", data=write("a.jsonl", rows), preset="tiny", steps=steps, lr=lr, options=options)


def report_of(zoo, run):
    assert zoo("report", run, "--out", "report.html").status == 0
    return Path("report.html").read_text(encoding="utf-8")


@pytest.mark.end_to_end
def test_multi_label_keeps_thresholds_from_rows_that_it_never_trains_on(zoo):
    result, rows = trained(text_samples.labels(), steps=150, lr=3e-3), text_samples.labels(50)
    setup, task = opened(result.run)
    assert (task.readout.thresholds != 0.5).all()
    model = zoo_core.load(result.run)
    answers = model.predict([row["text"] for row in rows])
    for answer in answers:
        above = [
            name for (name, p), t in zip(answer["probabilities"].items(), task.readout.thresholds, strict=True) if p > t
        ]
        assert answer["prediction"] == above
    truth = [[name in row["labels"] for name in task.labels.names] for row in rows]
    found = [[name in answer["prediction"] for name in task.labels.names] for answer in answers]
    scores = model.evaluate(write("b.jsonl", rows)).metrics
    assert scores["f1"] == pytest.approx(f1_score(truth, found, average="micro")) and scores["f1"] > 0.5
    assert scores["macro_f1"] == pytest.approx(f1_score(truth, found, average="macro"))

    train = encoded(task, setup.config.data.read([Path("a.jsonl")], labels=True))
    loader = Loader(task, train, setup.config.train)
    seen = {row for update in range(24) for batch in loader.batches(update) for row in batch.rows}
    assert len(loader.held_back) == 20 and seen == set(range(200)) - set(loader.held_back)

    model.export("huggingface", "exported")
    again = zoo_core.load(zoo_core.import_model("bert-glue", "exported", out="again").run)
    assert_close(again.predict([row["text"] for row in rows]), answers, 1e-5)
    assert all(word in report_of(zoo, result.run) for word in ("Each label", "threshold", "Reliability"))


@given(st.integers(0, 1000))
def test_no_shared_threshold_gives_a_better_f1(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.random((12, 3)).round(1) * 0.9 + 0.05
    truth = rng.random((12, 3)) < probabilities

    def f1(thresholds):
        return 2 * (truth & (probabilities > thresholds)).sum() / (truth.sum() + (probabilities > thresholds).sum())

    assert f1(best_thresholds(probabilities, truth)) == max(map(f1, np.linspace(0, 1, 201)))


@pytest.mark.end_to_end
def test_questions_are_answered_from_any_window_or_not_at_all(zoo):
    result = trained(text_samples.questions(unanswerable=0.3), steps=80, **{"data.max_length": 28})
    assert result.metrics["f1"] == result.metrics["exact_match"] == 1
    context = f"{FILLER * 30}ada is in  LIMA . {FILLER * 9}"
    found, absent = zoo(
        "predict", result.run, f"where is ada ? [SEP] {context}", f"where ? [SEP] {FILLER}", "--json"
    ).json
    assert found.keys() == {"prediction", "start", "end", "score"} and 0.5 < found["score"] <= 1
    assert found["prediction"] == context[found["start"] : found["end"]] == "LIMA"
    assert (absent["prediction"], absent["start"], absent["end"]) == ("", 0, 0)
    assert zoo("predict", result.run, "where is ada ?").refused("question [SEP] context")

    rows = text_samples.questions(5)
    assert (
        zoo("predict", result.run, "--data", write("b.jsonl", rows), "--submission", "clue", "--out", "s.json").status
        == 0
    )
    assert json.loads(Path("s.json").read_text()) == {row["id"]: row["answer"] for row in rows}
    rows[3]["answer"] = "nowhere"
    assert zoo("eval", result.run, "--data", write("b.jsonl", rows)).refused("b.jsonl, line 4", "nowhere")
    assert "The answers" in report_of(zoo, result.run)


@pytest.mark.parametrize(
    ("scoring", "predicted", "answers", "expected"),
    [
        ("squad", "The Denver Broncos!", ["denver  broncos"], (1, 1)),
        ("squad", "Broncos of Denver", ["Carolina", "an old Denver Broncos team"], (0, 4 / 7)),
        ("squad", "", [], (1, 1)),
        ("squad", "Denver", [], (0, 0)),
        ("squad", "", ["Denver"], (0, 0)),
        ("cmrc", "《村雨城》", ["村雨城"], (1, 1)),
        ("cmrc", "光荣和ω-Force", ["光荣与ωforce"], (0, 0.5)),  # a run of two units out of four
        ("cmrc", "约2,000 km (估计)", ["2,000 km"], (0, 4 / 9)),
    ],
)
def test_answers_are_scored_by_each_sets_rules(scoring, predicted, answers, expected):
    assert getattr(answer_scores, scoring)(predicted, answers) == pytest.approx(expected)


@pytest.mark.end_to_end
def test_choices_of_any_number_are_learned(zoo):
    result, rows = trained(text_samples.choices(), steps=40), text_samples.choices(9)
    assert result.metrics["accuracy"] == 1
    model = zoo_core.load(result.run)
    answers = model.predict(data=write("b.jsonl", rows))
    assert [answer["prediction"] for answer in answers] == [row["choices"][row["label"]] for row in rows]
    loss = -np.mean(
        [np.log(answer["probabilities"][str(row["label"])]) for answer, row in zip(answers, rows, strict=True)]
    )
    assert model.evaluate("b.jsonl").metrics["loss"] == pytest.approx(loss, abs=1e-6)
    assert zoo("predict", result.run, "where is bob ? [SEP] ada [SEP] rome", "--json").json[0]["choice"] == 1
    printed = zoo("predict", result.run, "--data", "b.jsonl", "--submission", "clue").out
    assert list(map(json.loads, printed.splitlines())) == [{"id": n, "label": r["label"]} for n, r in enumerate(rows)]
    assert zoo("predict", result.run, "--data", "b.jsonl", "--submission", "glue").refused("no task")
    assert "Reliability" in report_of(zoo, result.run)


@given(st.integers(0, 300), st.integers(3, 40), st.floats(0, 0.9), st.lists(st.integers(0, 300), unique=True))
def test_windows_leave_no_token_out(tokens, room, overlap, starts):
    spans = windows(tokens, room, overlap, 0, np.array(sorted(starts)))
    assert spans[0, 0] == 0 and spans[-1, 1] == tokens and (np.diff(spans) <= room).all()
    assert (spans[1:, 0] <= spans[:-1, 1]).all() and (np.diff(spans[:, 0]) > 0).all()


@pytest.mark.end_to_end
def test_entities_are_found_all_through_a_long_text(zoo):
    result = trained(text_samples.entities(), steps=40, **{"data.max_length": 24})
    text = "".join(f"{FILLER * (n % 3)}we met in {text_samples.PLACES[n % 5]} . " for n in range(60))
    (answer,) = zoo_core.load(result.run).predict([text])
    assert [entity["text"] for entity in answer["prediction"]] == text_samples.PLACES * 12 and len(answer) == 1
    assert all(
        text[entity["start"] : entity["end"]] == entity["text"] and 0.5 < entity["score"] <= 1
        for entity in answer["prediction"]
    )
    (cut,) = zoo_core.load(result.run, options={"recipe.windows": 2}).predict([text])
    assert cut["truncated"] and 1 < len(cut["prediction"]) < 5
    assert zoo("predict", result.run, "word " * 300_000).refused("input 1", "recipe.windows")
    assert "Each type" in report_of(zoo, result.run)


@pytest.mark.end_to_end
def test_a_classifier_can_pool_over_windows(zoo):
    options = {"data.max_length": 16, "recipe.windows": 0, "data.group_repeats": False}  # to score on every length
    result = trained(text_samples.documents(), steps=50, **options)
    assert result.metrics["accuracy"] == 1
    assert zoo_core.load(result.run, options={"recipe.windows": 1}).evaluate().metrics["accuracy"] < 0.8
    assert zoo("train", "bert-glue", "--preset", "tiny", "--set", "recipe.max_answer=5").refused("means nothing")


@pytest.mark.end_to_end
def test_a_temperature_fits_the_held_back_rows_and_goes_into_exports(zoo):
    rng = np.random.default_rng(0)
    words = rng.integers(60, size=(300, 4))  # labels that are mostly noise, which the model learns by heart
    rows = [
        {"text": " ".join(f"w{n}" for n in numbers), "label": int(numbers[0] % 2 ^ (rng.random() < 0.3))}
        for numbers in words
    ]
    result = trained(rows, steps=150, **{"recipe.calibrate": True, "train.evaluate": False})
    (temperature,) = last_tensors(result.run)["temperature"]
    model, (setup, task) = zoo_core.load(result.run), opened(result.run)
    held = [rows[row] for row in task.held_back(encoded(task, setup.config.data.read([Path("a.jsonl")], labels=True)))]
    answers = model.predict([row["text"] for row in held])
    logits = np.log([list(answer["probabilities"].values()) for answer in answers]) * temperature

    def loss(temperature):
        return (
            -log_softmax(logits / temperature, axis=1)[range(30), [row["label"] for row in held]].sum()
            + np.log(temperature) ** 2 / 2
        )

    assert temperature > 1.5 and loss(temperature) < min(loss(temperature * 1.05), loss(temperature / 1.05))
    model.export("huggingface", "exported")
    again = zoo_core.load(zoo_core.import_model("bert-glue", "exported", out="again").run)
    found = again.predict([row["text"] for row in held])
    assert_close([answer["probabilities"] for answer in found], [answer["probabilities"] for answer in answers], 1e-5)
    few = ["--data", write("b.jsonl", rows[:50]), "--preset", "tiny", "--set", "recipe.calibrate=true"]
    assert zoo("train", "bert-glue", *few).refused("recipe.calibrate", "100")


def test_the_reliability_curve():
    points, error = reliability([0.95, 0.95, 1.0, 0.62, 0.68], [True, False, True, True, True])
    assert points == pytest.approx(np.array([[0.65, 1], [2.9 / 3, 2 / 3]])) and error == pytest.approx((0.7 + 0.9) / 5)


@pytest.mark.end_to_end
def test_numbers_are_learned_and_scored_in_their_own_units():
    prices = {"oslo": 1_900_000.5, "lima": 1_200_000.5, "rome": 1_500_000.5}
    rows = [{"text": f"a flat in {place}", "label": price} for place, price in prices.items()] * 20
    result = trained(rows, steps=60)
    model, texts = zoo_core.load(result.run), [row["text"] for row in rows[:3]]
    found = np.array([answer["prediction"] for answer in model.predict(texts)])
    errors, scores = found - list(prices.values()), model.evaluate(write("b.jsonl", rows[:3])).metrics
    assert abs(errors).max() < 30_000
    assert [scores["mae"], scores["rmse"]] == pytest.approx([abs(errors).mean(), np.sqrt(np.mean(errors**2))], abs=1)
    model.export("huggingface", "exported")
    assert load_file("exported/model.safetensors")["classifier.bias"] > 1e6
    eager_options = {"steps": 1, "lr": 1e-9, "evaluate": False, "options": {"train.mode": "pynative"}}
    for run in (
        zoo_core.import_model("bert-glue", "exported", out="again").run,
        zoo_core.train("bert-glue", data=write("c.jsonl", rows[:2] * 9), init_from=result.run, **eager_options).run,
    ):
        assert [answer["prediction"] for answer in zoo_core.load(run).predict(texts)] == pytest.approx(found, rel=1e-5)


def test_class_weights_weigh_each_row():
    result = trained(text_samples.documents(20), steps=1, **{"train.evaluate": False})
    setup, task = opened(result.run)
    task.class_weights = np.float32([1, 3])
    rows = encoded(task, setup.config.data.read([Path("a.jsonl")], labels=True))
    (batch,) = task.batcher(rows, [np.arange(20)], training=True)(np.arange(20), 0)
    with eager():
        logits = task.forward(batch.arrays)
        found = zoo_core.Compiled(task.criterion())(logits, batch.arrays)
    losses = -log_softmax(logits[batch.places.slots], axis=1)[range(20), rows["target"]]
    assert found == pytest.approx(losses @ task.class_weights[rows["target"]], rel=1e-5)
    assert task.class_counts(rows) == dict(zip(["false", "true"], np.bincount(rows["target"]), strict=True))


def test_a_small_data_set_gets_a_longer_run(zoo):
    command = ["train", "bert-glue", "--data", write("a.jsonl", text_samples.documents(50)), "--init-from", PRETRAINER]
    command += ["--set", "data.group_repeats=false"]  # so that 45 rows are trained on
    assert "of 8 (36" in zoo(*command, "--dry-run").err
    assert "2 steps of 32" in zoo(*command, "--dry-run", "--epochs", 1).err


@pytest.mark.parametrize("classes", [40_000, pytest.param(100_000, marks=pytest.mark.slow)])
@pytest.mark.end_to_end
def test_scoring_many_classes_takes_little_memory(classes):
    write("a.jsonl", [{"text": f"w{n % 50} is w{n % 7}", "label": f"c{n}"} for n in range(classes)])
    write("b.jsonl", [{"text": f"w{n % 50} is w{n % 7}", "label": f"c{n}"} for n in range(10_000)])
    options = {"train.mode": "pynative", "data.task": "classification"}
    run = zoo_core.train("bert-glue", data="a.jsonl", preset="tiny", steps=1, evaluate=False, options=options).run
    program = f"""
import re, zoo_core
print(zoo_core.load({run!r}).evaluate("b.jsonl").metrics["loss"])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    loss, kilobytes = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.split()
    assert float(loss) == pytest.approx(np.log(classes), abs=0.1) and int(kilobytes) < 1.5e6


@pytest.fixture
def tasks(install):
    install("zoo-text-tasks", {"recipes": {name: f"text_samples:{name}" for name in text_samples.TASKS}})


@pytest.mark.end_to_end
@pytest.mark.parametrize("name", slow_but_for(text_samples.TASKS, "Questions", "LongTagging"))
def test_each_task_keeps_the_contract(tasks, name):
    assert zoo_core.check(name, compiled=True).failures == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*text_samples.TASKS[:5], "sentence-embedding", "few-shot"])
def test_two_workers_train_as_one_does(tasks, name):
    arguments = {"preset": "tiny", "steps": 6, "batch_size": 8, "options": {"model.dropout": 0.0}}
    alone = zoo_core.train(name, accumulate=2, out="alone", **arguments)
    together = zoo_core.train(name, workers=2, out="together", **arguments)
    assert_close(dict(together.metrics), dict(alone.metrics), 1e-3)
