import json
import shutil
from pathlib import Path

import h5py
import mindspore
import numpy as np
import pytest
from mindspore import Tensor

import zoo_core
from helpers import gradients_of, job_of, parameter_count, shapes_only, write_mindrecord
from zoo_core import generator, metrics
from zoo_elmo import ElmoEmbedder
from zoo_elmo.batches import RunningText, distinct_words
from zoo_elmo.loss import draw_negatives, sampled_losses
from zoo_models import Elmo
from zoo_models.elmo.model import OutputTable
from zoo_models.elmo.spelling import SENTENCE_END, SENTENCE_START, spell

RECIPE = "elmo-lm"
SENTENCES = ["the baker reads a long letter .", "naïve " + "x" * 70, "cat"]


@pytest.fixture
def run(tiny_run):
    return tiny_run(RECIPE).run


@pytest.fixture
def imported(data):
    return zoo_core.import_model(RECIPE, data / "elmo-fixture", out="imported").run


def test_the_published_parameter_count(monkeypatch):
    shapes_only(monkeypatch)
    assert parameter_count(Elmo().build(words=0)) == 93_600_848
    assert parameter_count(Elmo().build(words=10)) == 93_600_848 + 10 * 513


@pytest.mark.real_data
def test_the_imported_fixture_gives_the_outputs_of_bilm_tf(data, imported):
    model, fixture = zoo_core.load(imported), data / "elmo-fixture"
    for number, group in enumerate(json.loads((fixture / "lm_embeddings_sentences.json").read_text())):
        with h5py.File(fixture / f"lm_embeddings_{number}.hdf5") as file:
            expected = [np.concatenate(file[str(index)], axis=1) for index in range(len(group))]
        np.testing.assert_allclose(model.predict(group[:1])[0]["prediction"][-1], expected[0], atol=1e-4)
        states = None  # bilm-tf carries them from each sentence of a group to the next
        for sentence, reference in zip(group, expected, strict=True):
            marked = [SENTENCE_START, *sentence.encode().split(), SENTENCE_END]
            words, places = distinct_words([[marked, marked[::-1]]])
            layers, states = model.network.read(Tensor(spell(words, 50)), Tensor(places), states)
            forward, backward = layers[-1].asnumpy()[:, 1:-1, 0]
            np.testing.assert_allclose(np.c_[forward, backward[::-1]], reference, atol=1e-4)


@pytest.mark.real_data
def test_an_imported_model_is_not_scored_but_can_be_trained_on(data, imported, zoo):
    text = data / "elmo-fixture" / "train"
    assert zoo("eval", imported, "--data", text).refused("without a softmax")
    outcome = zoo("train", RECIPE, "--data", text, "--init-from", imported, "--dry-run")
    assert outcome.status == 0 and "The head is new: softmax" in outcome.err
    shutil.copyfile(data / "elmo-fixture" / "lm_weights.hdf5", "alone.hdf5")
    assert zoo("import", RECIPE, "alone.hdf5", "--out", "other").refused("options.json", "recipe.sizes")


@pytest.mark.end_to_end
def test_a_sentence_has_the_same_vectors_wherever_it_stands(run):
    model = zoo_core.load(run)
    alone = [np.array(model.predict([sentence])[0]["prediction"]) for sentence in SENTENCES]
    assert alone[0].shape == (3, 7, 16)
    np.testing.assert_array_equal(alone[0][0, :, :8], alone[0][0, :, 8:])
    order = [2, 0, 0, 1, 2, 0]
    for size in (2, 64):
        for number, answer in zip(order, model.predict([SENTENCES[n] for n in order], batch_size=size), strict=True):
            np.testing.assert_allclose(answer["prediction"], alone[number], atol=1e-5)


def test_hdf5_gets_a_dataset_for_each_line_and_an_empty_line_keeps_its_place(run, zoo):
    Path("input.txt").write_text("a cat\n\nthe birds sing\n")
    answers = zoo("predict", run, "--data", "input.txt", "--out", "vectors.hdf5", "--json").json
    assert answers[1] == {"prediction": [], "row": 2}
    with h5py.File("vectors.hdf5") as file:
        assert [file[name].shape for name in file] == [(3, 2, 16), (0,), (3, 3, 16)]
        np.testing.assert_array_equal(file["2"], np.float32(answers[2]["prediction"]))


@pytest.mark.end_to_end
def test_the_embedder_mixes_the_layers_and_only_the_mix_is_trained(run):
    embedder = ElmoEmbedder(run)
    assert embedder.trainable_params() == [embedder.scores, embedder.gamma]
    embedder.scores.set_data(Tensor(np.log(np.float32([1, 2, 5]))))
    embedder.gamma.set_data(Tensor(np.float32([3])))
    characters = embedder.encode(SENTENCES, length=8)
    mixed = zoo_core.Compiled(embedder)(characters)
    for vectors, answer in zip(mixed, zoo_core.load(run).predict(SENTENCES), strict=True):
        expected = 3 * np.tensordot([1 / 8, 2 / 8, 5 / 8], answer["prediction"], 1)
        np.testing.assert_allclose(vectors, np.pad(expected, ((0, 8 - len(expected)), (0, 0))), atol=1e-5)
    slopes = mindspore.grad(lambda ids: embedder(ids).sum(), None, embedder.trainable_params())(characters)
    assert slopes[1].asnumpy() == pytest.approx(mixed.sum() / 3, rel=1e-3) and slopes[0].asnumpy().all()


def test_perplexity_is_that_of_the_full_softmax_over_both_directions(run):
    Path("text.txt").write_text("the zebra eats\n")
    model, vocabulary = zoo_core.load(run), Path(run, "assets", "vocab.txt").read_text().split()
    words, places = distinct_words([[b"\xfe the zebra eats".split(), b"\xff eats zebra the".split()]])
    top = model.network.read(Tensor(spell(words, 50)), Tensor(places), None)[0][-1].asnumpy().reshape(8, -1)
    logs = metrics.log_softmax(top @ model.network.softmax.weight.asnumpy().T + model.network.softmax.bias.asnumpy())
    targets = [vocabulary.index(word) for word in ["the", "<UNK>", "eats", "</S>", "eats", "<UNK>", "the", "<S>"]]
    assert model.evaluate("text.txt").metrics["perplexity"] == pytest.approx(
        np.exp(-logs[range(8), targets].mean()), 1e-4
    )


def test_the_sampled_softmax_equals_its_formula_and_draws_as_often_as_it_assumes():
    rng = np.random.default_rng(0)
    hidden, table, bias = (rng.normal(size=shape).astype(np.float32) for shape in ((30, 4), (30, 4), 30))
    drawn = draw_negatives(np.arange(30), 30, 10, generator(0))
    logits = hidden @ table.T + bias - drawn["targets_expected"]
    expected = [np.logaddexp.reduce(logits[n, list({n, *drawn["negatives"]})]) - logits[n, n] for n in range(30)]
    batch = {name: Tensor(values) for name, values in (drawn | {"targets": np.arange(30)}).items()}
    cell = OutputTable(30, 4)
    zoo_core.load_weights(cell, {"weight": table, "bias": bias}, "the test")
    np.testing.assert_allclose(sampled_losses(Tensor(hidden), cell, batch).asnumpy(), expected, atol=1e-5)

    draws = [draw_negatives(np.arange(300), 300, 60, generator(seed)) for seed in range(600)]
    seen = np.mean([each["among_negatives"] for each in draws], axis=0)
    assert all(len(set(each["negatives"])) == 60 for each in draws)
    np.testing.assert_allclose(seen, np.mean([np.exp(each["targets_expected"]) for each in draws], axis=0), atol=0.07)


def test_carried_state_makes_two_short_segments_one_long_one(tmp_path):
    options = {"preset": "tiny", "model.dropout": 0, "recipe.negatives": 0, "train.batch_size": 1}
    short = job_of(RECIPE, options, tmp_path / "short")
    long = job_of(RECIPE, options | {"recipe.unroll": 6}, tmp_path / "long")
    first, second = gradients_of(short, short.loader.batches(0), short.loader.batches(1))
    assert (first[0] + second[0]) / 2 == pytest.approx(gradients_of(long, long.loader.batches(0))[0][0], abs=1e-6)


def test_text_runs_on_in_segments_and_records_are_put_back_in_its_order(tmp_path):
    Path("text.txt").write_text("a b c\n\nd e\nf g h i\n")
    options = {"preset": "tiny", "train.evaluate": False, "recipe.min_count": 1, "train.batch_size": 2}
    job = job_of(RECIPE, options | {"data.path": "text.txt"}, tmp_path / "text")
    segments = list(map(RunningText(job.rows, 3, 1).segment, range(job.loader.size)))
    assert [b"".join(words[0]) for words, _ in segments] == [b"\xfeab", b"c\xfed", b"e\xfef", b"ghi"]
    assert [b"".join(words[1]) for words, _ in segments] == [b"\xffcb", b"a\xffe", b"d\xffi", b"hgf"]
    assert segments[1][1].tolist() == [[1, 6, 7], [0, 7, 6]]

    names = ("tokens_characters", "tokens_characters_reverse", "next_token_id", "next_token_id_reverse")
    records = [dict(zip(names, [*(spell(w, 50) for w in words), *ids], strict=True)) for words, ids in segments]
    file = write_mindrecord(tmp_path / "train.mindrecord", [records[number] for number in (0, 2, 1, 3)])
    options |= {"data.path": str(file), "data.lanes": 2, "model.vocab_size": 12}
    from_records = job_of(RECIPE, options, tmp_path / "records")
    for update in (0, 1):
        np.testing.assert_equal(from_records.loader.batches(update)[0].arrays, job.loader.batches(update)[0].arrays)


def test_sizes_and_the_batch_come_from_an_options_file(tmp_path, zoo):
    cnn = {"embedding": {"dim": 4}, "filters": [[1, 4], [2, 4]], "activation": "tanh", "max_characters_per_token": 20}
    options = {"char_cnn": cnn, "lstm": {"dim": 12, "projection_dim": 8}, "batch_size": 5, "unroll_steps": 7}
    Path("options.json").write_text(json.dumps(options))
    config = job_of(RECIPE, {"preset": "tiny", "recipe.sizes": "options.json"}, tmp_path / "job").config
    assert (config.model.cell, config.model.layers, config.train.batch_size, config.recipe.unroll) == (12, 1, 5, 7)
    Path("options.json").write_text(json.dumps({"char_cnn": cnn}))
    assert zoo("train", RECIPE, "--set", "recipe.sizes=options.json").refused("options.json has no lstm.dim")


def test_a_long_line_is_read_in_segments_as_short_ones_are_but_is_not_predicted(run, zoo, tmp_path, monkeypatch):
    Path("a.txt").write_text("the cat\n" + "the baker reads a letter " * 20_001 + "\ncat\n")
    job = job_of(RECIPE, {"preset": "tiny", "data.path": "a.txt", "train.evaluate": False}, tmp_path / "job")
    numbers = (0, 1, 5000, 14_286, 14_287)
    found = [RunningText(job.rows, 7, 1).segment(number)[0] for number in numbers]
    assert found[0][0] == [SENTENCE_START, b"the", b"cat", SENTENCE_START, b"the", b"baker", b"reads"]
    monkeypatch.setattr("zoo_elmo.batches._LONG_ROW", 10**9)
    assert found == [RunningText(job.rows, 7, 1).segment(number)[0] for number in numbers]
    assert zoo("predict", run, "--data", "a.txt").refused("Sentence 2 has 100,005 words")


def test_text_that_is_largely_unknown_is_warned_of(run, zoo):
    Path("a.txt").write_text("пекарь читает письмо\n", encoding="utf-8")
    assert "Warning: 75% of the tokens are <UNK>" in zoo("eval", run, "--data", "a.txt").err
