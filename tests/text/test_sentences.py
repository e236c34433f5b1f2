"""`sentence-embedding` and `few-shot`."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.special import log_softmax, softmax
from scipy.stats import spearmanr

import zoo_core
from bert_helpers import encoded, opened
from foreign_models import EMBEDDERS, MEAN, TEXTS, modules, write_model
from helpers import FIXTURES, assert_close
from text_samples import write
from zoo_core.runtime.compiled import eager

ANSWERS = json.loads((FIXTURES / "foreign_answers.json").read_text(encoding="utf-8"))
WORDS = ["bad", "the film", "a play", "wonderful", "start to finish", "was not", "film , bad"]
EAGER = {"train.mode": "pynative", "model.dropout": 0.0}


def vectors(model, texts):
    return np.array([answer["prediction"] for answer in model.predict(texts)])


@pytest.mark.parametrize("name", EMBEDDERS)
def test_an_import_and_its_export_give_the_vectors_of_sentence_transformers(name, zoo):
    run = zoo_core.import_model("sentence-embedding", write_model("model", EMBEDDERS[name]), out="run").run
    zoo_core.load(run).export("huggingface", "exported")
    setup, _ = opened(run)
    written = [file.relative_to("exported").as_posix() for file in Path("exported").rglob("*") if file.is_file()]
    assert sorted(written) == sorted(["README.md", *setup.config.recipe.weight_formats["huggingface"].files(setup)])
    Path("a.txt").write_text("".join(f"{text}\n" for text in TEXTS), encoding="utf-8")
    for model in (run, zoo_core.import_model("sentence-embedding", "exported", out="again").run):
        assert zoo("predict", model, "--data", "a.txt", "--out", "a.npy").status == 0
        assert_close(np.load("a.npy").tolist(), ANSWERS[name], 1e-5)


def test_prompts_and_the_similarity_reach_the_export_of_an_import_and_of_a_run_trained_from_it():
    usage = {"prompts": {"query": "query: "}, "similarity_fn_name": "dot"}
    pooling = MEAN["1_Pooling/config.json"] | {"include_prompt": False}
    model = write_model("model", MEAN | {"config_sentence_transformers.json": usage, "1_Pooling/config.json": pooling})
    zoo_core.import_model("sentence-embedding", model, out="imported")
    rows = [{"anchor": first, "positive": second} for first, second in pairwise(WORDS)]
    arguments = {"init_from": "imported", "steps": 1, "evaluate": False, "options": EAGER}
    zoo_core.train("sentence-embedding", data=write("a.jsonl", rows), out="tuned", **arguments)
    for run in ("imported", "tuned"):
        zoo_core.load(run).export("huggingface", f"{run}-model")
        assert json.loads(Path(f"{run}-model/config_sentence_transformers.json").read_text()) == usage
        assert json.loads(Path(f"{run}-model/1_Pooling/config.json").read_text())["include_prompt"] is False


@pytest.mark.end_to_end
def test_arrays_of_pairs_hold_both_vectors(tiny_run, zoo):
    run, rows = tiny_run("sentence-embedding").run, [{"anchor": a, "positive": b} for a, b in pairwise(WORDS)]
    for out in ("a.npy", "a.h5"):
        assert zoo("predict", run, "--data", write("a.jsonl", rows), "--out", out).status == 0
    alone = vectors(zoo_core.load(run), WORDS)
    expected = np.stack([alone[:-1], alone[1:]], axis=1)
    np.testing.assert_allclose(np.load("a.npy"), expected, atol=1e-5)
    with h5py.File("a.h5") as file:
        np.testing.assert_allclose(file["2"], expected[2], atol=1e-5)


def loss_and_vectors(rows, texts):
    arguments = {"init_from": write_model("model", MEAN), "steps": 1, "lr": 1e-12, "evaluate": False, "options": EAGER}
    run = zoo_core.train("sentence-embedding", data=write("a.jsonl", rows), **arguments).run
    setup, task = opened(run)
    encoded_rows = encoded(task, setup.config.data.read([Path("a.jsonl")], labels=True))
    everything = np.arange(len(rows))
    (batch,) = task.batcher(encoded_rows, [everything], training=True)(everything, 0)
    with eager():
        total = zoo_core.Compiled(task.criterion())(task.forward(batch.arrays), batch.arrays)
    model = zoo_core.load(run)
    return total / len(rows), vectors(model, texts), model.evaluate("a.jsonl").metrics


def test_triplets_have_the_batch_as_negatives_less_their_own_duplicates():
    triplets = [(0, 1, 2), (3, 4, 5), (6, 1, 2)]
    rows = [
        dict(zip(("anchor", "positive", "negative"), (WORDS[n] for n in triplet), strict=True)) for triplet in triplets
    ]
    loss, found, scores = loss_and_vectors(rows, WORDS)
    candidates = {0: [1, 2, 4, 5, 2], 3: [4, 5, 1, 2, 1, 2], 6: [1, 2, 4, 5, 2]}
    assert loss == pytest.approx(
        -np.mean([log_softmax(20 * found[others] @ found[n])[0] for n, others in candidates.items()]), abs=1e-4
    )
    ranks = np.array([(found[[1, 2, 4, 5]] @ found[a] >= found[p] @ found[a] - 1e-7).sum() for a, p, _ in triplets])
    assert (scores["mrr"], scores["accuracy"]) == pytest.approx((np.mean(1 / ranks), np.mean(ranks == 1)))


def test_scored_pairs_pull_their_cosines_to_their_scores():
    pairs = [(0, 1, 4.5), (2, 3, 1.0), (4, 5, 1.0), (6, 0, 3.0)]
    rows = [{"sentence1": WORDS[a], "sentence2": WORDS[b], "score": score} for a, b, score in pairs]
    loss, found, scores = loss_and_vectors(rows, WORDS)
    cosines = [(found[a] @ found[b], score) for a, b, score in pairs]
    assert loss == pytest.approx(np.mean([(cosine - (score - 1) / 3.5) ** 2 for cosine, score in cosines]), abs=1e-5)
    assert scores["spearman"] == pytest.approx(spearmanr(*zip(*cosines, strict=True)).statistic)


def test_what_cannot_be_read_or_pooled_is_refused(zoo, tiny_run):
    command = ["train", "sentence-embedding", "--preset", "tiny", "--data"]
    rows = [{"query": f"a query {n}", "positive": f"its answer {n}"} for n in range(30)]
    assert zoo(*command, write("a.jsonl", [*rows, {"query": "x", "positive": " "}])).refused("line 31", "positive")
    assert zoo(*command, write("a.jsonl", [row | {"label": "neutral"} for row in rows])).refused(
        "line 1", "rename_labels"
    )
    assert zoo(*command, write("a.jsonl", [row | {"votes": n % 5} for n, row in enumerate(rows)])).refused("data.label")
    assert zoo(*command, write("a.jsonl", [row | {"score": 1} for row in rows])).refused("Every pair has the score 1")
    assert zoo(*command, write("a.jsonl", rows), "--batch-size", 1).refused("at least 2")
    dense = write_model("model", MEAN | {"modules.json": modules("Transformer", "Pooling", "Dense")})
    assert zoo("import", "sentence-embedding", dense, "--out", "run").refused("Pooling + Dense")
    assert zoo("report", tiny_run("sentence-embedding").run, "--out", "report.html").status == 0
    assert "own match" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.end_to_end
def test_few_shot_trains_on_every_row_and_exports_its_classifier():
    rows = [{"text": f"{word} {'the ' * n}", "label": word} for word in WORDS[:3] for n in range(3)]
    arguments = {"init_from": write_model("model", MEAN), "lr": 1e-3, "options": EAGER}
    result = zoo_core.train("few-shot", data=write("a.jsonl", rows), **arguments)
    model, texts = zoo_core.load(result.run), [row["text"] for row in rows]
    assert result.n == 0 and model.evaluate("a.jsonl").metrics["accuracy"] == 1
    model.export("huggingface", "exported")
    dense = load_file("exported/3_Dense/model.safetensors")
    # transformers loads any folder that has this file, and would give it a random head.
    assert not Path("exported/config.json").exists()
    inner = Path("exported", json.loads(Path("exported/modules.json").read_text())[0]["path"])
    options = {"recipe.pooling": "mean", "recipe.normalize": True}
    encoder = zoo_core.load(zoo_core.import_model("sentence-embedding", inner, out="again", options=options).run)
    expected = softmax(vectors(encoder, texts) @ dense["linear.weight"].T + dense["linear.bias"], axis=1)
    assert_close([list(answer["probabilities"].values()) for answer in model.predict(texts)], expected.tolist(), 1e-5)


@pytest.mark.pretrained
@pytest.mark.real_data
def test_minilm_scores_on_sts_b_as_published(data):
    run = zoo_core.import_model("sentence-embedding", "sentence-transformers/all-MiniLM-L6-v2", out="run").run
    assert zoo_core.load(run).evaluate(data / "sts-b").metrics["spearman"] == pytest.approx(0.8672, abs=2e-4)
    shutil.rmtree(run)
