"""What `chat` and `text-to-text` learn from, what they score, and what they choose for their data."""

import csv
import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from mindspore import Tensor
from scipy.special import log_softmax

import zoo_core
from helpers import assert_close, gradients_of, job_of, write_json_lines
from zoo_models import side_arrays
from zoo_models.nn import positions

QUICK = {"train.mode": "pynative"}
PAIRS = [(f"say {'ab ' * number}to me", "ba " * (number % 5) + str(number)) for number in range(12)]


def write_pairs(name, pairs):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([("input", "output"), *pairs])
    return name


def tiny_job(recipe, tmp_path, **options):
    folder = tmp_path / f"job-{len(list(tmp_path.iterdir()))}"
    return job_of(recipe, {"preset": "tiny", "train.evaluate": False} | options, folder)


def alone(ids):
    return {name.removeprefix("a_"): Tensor(each) for name, each in side_arrays("a", [[ids]], len(ids)).items()}


def losses_alone(task, prompt, answer):
    """The loss of each token of one answer, with no packing and from the whole matrix of logits."""
    network = task.network
    if task.prompts.has_encoder:
        hidden = network(alone(prompt), alone([task.text_generator.start, *answer[:-1]]))
    else:
        hidden = network(alone([*prompt, *answer[:-1]]))
    logs = log_softmax(network.logits(hidden).asnumpy().astype(float), -1)[-len(answer) :]
    return -logs[np.arange(len(answer)), answer]


@pytest.mark.parametrize("recipe", ["chat", "text-to-text"])
def test_the_loss_is_that_of_the_answers_alone_however_a_batch_is_packed(recipe, tmp_path):
    data = {"data.path": write_pairs("pairs.csv", PAIRS), "train.batch_size": 12}
    whole, parted = (tiny_job(recipe, tmp_path, **data, **{"recipe.micro_batch_tokens": n}) for n in (2000, 100))
    task = whole.task
    answers = [[*task.tokenizer.encode(answer), task.tokenizer.end] for _, answer in PAIRS]
    expected = np.concatenate([losses_alone(task, whole.rows["prompt"][n], each) for n, each in enumerate(answers)])
    assert len(whole.loader.batches(0)) == 1 < len(parted.loader.batches(0))
    at_once, in_parts = gradients_of(whole, whole.loader.batches(0), parted.loader.batches(0))
    assert at_once[0] == pytest.approx(expected.mean(), rel=1e-5)
    for one, other in zip(at_once, in_parts, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


def test_the_start_that_all_rows_share_is_computed_once_with_the_same_gradients(tmp_path, monkeypatch):
    options = {"data.path": write_pairs("pairs.csv", PAIRS), "train.batch_size": 12, "model.layers": 2}
    options["recipe.system"] = "Answer in as few words as you can."
    sharing = tiny_job("chat", tmp_path, **options)
    monkeypatch.setattr("zoo_generation.batches._LEAST_SHARED", 1)
    (once,), (each,) = sharing.loader.batches(0), tiny_job("chat", tmp_path, **options).loader.batches(0)
    rows = [sharing.rows["tokens"][row] for row in range(12)]
    start = [len(set(ids)) > 1 for ids in zip(*rows, strict=False)].index(True)
    real = [np.count_nonzero(batch.arrays["target_sequence_ids"]) for batch in (once, each)]
    assert start > 10 and real[0] == real[1] - 11 * start
    for one, other in zip(*gradients_of(sharing, [once], [each]), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


def test_each_token_of_plain_text_is_learned_once_in_windows(tmp_path):
    Path("story.txt").write_text("".join(f"Chapter {n} is about {'a long way ' * n}home.\n\n" for n in range(20)))
    job = tiny_job("chat", tmp_path, **{"data.path": "story.txt", "data.max_length": 16})
    rows, everything = job.rows, np.arange(len(job.rows))
    assert max(len(rows["tokens"][row]) for row in everything) > 3 * 16
    batches = job.task.batcher(rows, [everything], training=True)(everything, 0)
    assert max(batch.arrays["target_positions"].max() for batch in batches) == 15
    labels = np.concatenate([batch.arrays["labels"][batch.arrays["counted"] > 0] for batch in batches])
    assert sorted(labels) == sorted(np.concatenate([rows["tokens"][row][1:] for row in everything]))
    assert job.config.recipe.raw and job.best_by == "loss"


def test_too_long_an_answer_is_refused_with_remedies_that_work(tmp_path):
    data = {"data.path": write_pairs("pairs.csv", [*PAIRS, ("tell all", "x y z " * 30)]), "data.max_length": 40}
    with pytest.raises(zoo_core.UserError, match=r"pairs.csv.*14.*data.max_length=\d+") as refusal:
        tiny_job("text-to-text", tmp_path, **data)
    needed = int(str(refusal.value).rpartition("data.max_length=")[2].partition(",")[0])
    assert not tiny_job("text-to-text", tmp_path, **data | {"data.max_length": needed}).rows["answer_cut"].any()
    cutting = tiny_job("text-to-text", tmp_path, **data, **{"recipe.cut_answers": True})
    assert "1 of 13 rows had their answer cut" in " ".join(cutting.task.describe(cutting.rows))


@pytest.mark.end_to_end
def test_a_short_run_scores_part_of_a_large_dev_set_and_eval_can_score_it_all(zoo):
    Path("data").mkdir()
    write_pairs("data/train.csv", PAIRS)
    dev = [(f"count {number}", str(number % 3)) for number in range(512)]
    write_pairs("data/dev.csv", dev)
    write_pairs("every-second.csv", dev[::2])
    flags = "--preset", "tiny", "--steps", 3, "--set", "train.mode=pynative", "--set", "recipe.max_tokens=2"
    trained = zoo("train", "chat", "--data", "data", *flags, "--out", "run", "--json")
    assert trained.json["n"] == 256 and "256 of the 512 rows" in trained.err
    for data in ((), ("--data", "every-second.csv")):
        assert_close(zoo("eval", "run", *data, "--json").json["metrics"], trained.json["metrics"], 1e-4)
    assert zoo("eval", "run", "--set", "train.eval_rows=0", "--json").json["n"] == 512
    assert zoo("eval", "run", "--data", "data/dev.csv", "--json").json["n"] == 512


@pytest.mark.end_to_end
def test_the_scores_are_those_of_the_predictions_and_any_reference_counts(tiny_run):
    model = zoo_core.load(tiny_run("text-to-text").run)
    inputs = ["Just two large teas.", "Can I get one small juice to go.", "I'd like four medium cocoas."]
    first, second, _ = (answer["prediction"] for answer in model.predict(inputs))
    references = [first], ["something else", second], ["something else"]
    write_json_lines(Path("dev.jsonl"), [{"input": a, "output": b} for a, b in zip(inputs, references, strict=True)])
    assert model.evaluate("dev.jsonl").metrics["exact_match"] == pytest.approx(2 / 3)


@pytest.mark.end_to_end
def test_a_run_that_starts_from_a_run_keeps_its_tokens_and_its_prefix(zoo, tiny_run):
    data = write_pairs("pairs.csv", PAIRS)
    settings = {"data": data, "steps": 2, "evaluate": False}
    zoo_core.train("chat", preset="tiny", out="first", options=QUICK | {"recipe.prefix": "Now: "}, **settings)
    zoo_core.train("chat", init_from="first", out="second", options=QUICK, **settings)
    first, second = (zoo_core.load(run)._task for run in ("first", "second"))
    assert second.prompts.prefix == "Now: " and second.lora.rank == 16
    assert second.tokenizer.encode("say ab") == first.tokenizer.encode("say ab")
    for other in ("text-to-text", "bert-glue"):
        assert zoo("train", "chat", "--data", data, "--init-from", tiny_run(other).run).refused(other)


@pytest.mark.end_to_end
def test_changed_code_is_noticed_without_generating(tiny_run, monkeypatch):
    run = tiny_run("chat").run
    probes = json.loads(next(Path(run).glob("checkpoints/*/probes.json")).read_text())
    assert all(path.startswith("output") for answer in probes["answers"] for path in answer)
    angles = positions.Rotary.angles
    monkeypatch.setattr(positions.Rotary, "angles", lambda self, places: angles(self, places * 0))
    with pytest.raises(zoo_core.UserError, match="no longer the model"):
        zoo_core.load(run).predict(["Just one small tea."])


@pytest.mark.pretrained
@pytest.mark.real_data
def test_imported_t5_translates_as_ctranslate2_does(data):
    for language in ("en", "de"):
        lines = gzip.decompress((data / f"newstest/newstest2014.{language}.gz").read_bytes()).splitlines(keepends=True)
        Path(f"test.{language}").write_bytes(b"".join(lines[:320]))
    options = {"recipe.prefix": "translate English to German: ", "data.source": "en", "data.target": "de"}
    zoo_core.import_model("text-to-text", "google-t5/t5-small", out="run", options=options)
    assert zoo_core.load("run").evaluate("test.en").metrics["bleu"] == pytest.approx(25.2, abs=0.2)
