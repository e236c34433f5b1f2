from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from bert_helpers import PRETRAINER, encoded, opened, write_texts
from helpers import write_mindrecord, write_tfrecord
from zoo_bert.pretraining.masking import Masker, is_text
from zoo_core.training.step.step import TrainStep
from zoo_datasets.text.plain_text import Passage, PlainText
from zoo_text.passages import pairs_of
from zoo_text.tokenizer.wordpiece import MARKERS, WordPiece

TOKENIZER = WordPiece([*MARKERS, "##tail", *(f"w{n}" for n in range(500))], lowercase=True)


@pytest.fixture
def pretrainer():
    return opened(zoo_core.import_model("bert-pretrain", PRETRAINER, out="imported", options={"model.dropout": 0}).run)


def record(masks, length=60, seed=0):
    generator = np.random.default_rng(seed)
    ids = np.r_[2, generator.integers(5, 70, length - 2), 3]
    return {
        "input_ids": ids,
        "input_mask": np.ones(length, int),
        "segment_ids": np.zeros(length, int),
        "masked_lm_positions": np.r_[1 : masks + 1, [0] * (50 - masks)].astype(int),
        "masked_lm_ids": generator.integers(5, 70, 50),
        "masked_lm_weights": (np.arange(50) < masks).astype(np.float32),
        "next_sentence_labels": np.array([seed % 2]),
    }


def test_plain_text_is_read_by_documents_and_sentences():
    Path("a.txt").write_text("One. Two!\nThree\n \n\n一。二\n", encoding="utf-8")
    assert [passage.texts for passage in PlainText().read([Path("a.txt")], labels=True)] == [
        ("One.", "Two!", "Three"),
        ("一。", "二"),
    ]


@given(st.lists(st.integers(0, 40), min_size=1, max_size=12), st.integers(5, 30))
def test_pairs_hold_every_token_once_and_in_order(lengths, room):
    counter = iter(range(1000))
    sentences = [[next(counter) for _ in range(length)] for length in lengths]
    pairs = list(pairs_of(sentences, room, np.random.default_rng(0)))
    assert [token for first, second in pairs for token in first + second] == list(chain(*sentences))
    assert all(first and len(first + second) <= room for first, second in pairs)


def test_masking_keeps_to_the_published_shares():
    ids, segments = TOKENIZER.join(list(range(10, 60)), list(range(60, 107)), 128)
    drawn = [
        Masker(TOKENIZER, 0.15, 20, False)(ids, is_text(segments), np.random.default_rng(seed)) for seed in range(400)
    ]
    assert {len(positions) for _, positions in drawn} == {15}
    assert set(chain(*(positions for _, positions in drawn))) == set(range(100)) - {0, 51, 99}
    shown, true = (np.concatenate(each) for each in zip(*((shown[at], ids[at]) for shown, at in drawn), strict=True))
    assert [(shown == TOKENIZER.mask).mean(), (shown == true).mean()] == pytest.approx([0.8, 0.1], abs=0.02)
    assert all(np.array_equal(np.delete(shown, at), np.delete(ids, at)) for shown, at in drawn)
    assert len(Masker(TOKENIZER, 0.5, 20, False)(ids, is_text(segments), np.random.default_rng(0))[1]) == 20


def test_whole_words_are_masked_together():
    ids, segments = TOKENIZER.join([10, 5, 5] * 20, None, 128)
    positions = Masker(TOKENIZER, 0.15, 20, True)(ids, is_text(segments), np.random.default_rng(0))[1]
    assert ids[positions].tolist() == [10, 5, 5] * 3 and (np.diff(positions.reshape(3, 3)) == 1).all()


def test_each_draw_masks_afresh_and_half_the_second_segments_come_from_elsewhere(pretrainer):
    _, task = pretrainer
    rows = encoded(task, [Passage("", (f"{word} " * 12,) * 3) for word in ("film", "bad", "the", "play")])
    labels, seen = [], set()
    for key in range(300):
        shown, masking = task.draw(rows, 0, key)
        restored = shown.copy()
        restored[masking.positions] = masking.targets
        assert (restored != rows["ids"][0]).any() == masking.second_is_random
        labels.append(masking.second_is_random)
        seen.add(tuple(masking.positions))
    assert np.mean(labels) == pytest.approx(0.5, abs=0.1) and len(seen) > 290
    np.testing.assert_array_equal(task.draw(rows, 0, 299)[0], shown)


@pytest.mark.end_to_end
def test_micro_batches_of_10_and_100_targets_give_the_gradient_of_one_batch(pretrainer):
    setup, task = pretrainer
    path = write_tfrecord(Path("a.tfrecord"), [record(masks, seed=seed) for seed, masks in enumerate((10, 50, 50))])
    rows = encoded(task, PlainText().read([path], labels=True))
    batcher = task.batcher(rows, [np.arange(3)], training=True)
    step = TrainStep(task.network, setup.config.recipe.phases(setup, task)[0].loss, setup.config.optimizer, {})
    parts = [*batcher(np.array([0]), 0), *batcher(np.array([1, 2]), 0)]
    assert [batch.arrays["word_weights"].sum() for batch in parts] == [10, 100]
    (whole_terms, whole), (terms, summed) = step.gradients(batcher(np.arange(3), 0), 0), step.gradients(parts, 0)
    assert terms == pytest.approx(whole_terms, abs=1e-5)
    assert sum(terms.values()) == pytest.approx(zoo_core.load("imported").evaluate(path).metrics["loss"], abs=1e-5)
    for ours, theirs in zip(summed, whole, strict=True):
        np.testing.assert_allclose(ours.asnumpy(), theirs.asnumpy(), atol=1e-5)


def test_mindrecord_scores_as_tfrecord_does_and_bad_records_are_refused(pretrainer, zoo):
    records, model = [record(5, seed=seed) for seed in range(4)], zoo_core.load("imported")
    paths = write_tfrecord(Path("a.tfrecord"), records), write_mindrecord(Path("a.mindrecord"), records)
    assert model.evaluate(paths[0]).metrics == model.evaluate(paths[1]).metrics
    assert [len(answer["masks"]) for answer in model.predict(data=paths[0])] == [5] * 4
    assert zoo("eval", "imported", "--data", write_tfrecord(Path("b.tfrecord"), [record(5, length=70)])).refused(
        "record 1", "max_length"
    )
    assert zoo("eval", "imported", "--data", write_tfrecord(Path("b.tfrecord"), [record(9, length=6)])).refused(
        "record 1", "outside"
    )
    assert zoo("predict", "imported", "film " * 70 + "[MASK]").refused("input 1", "beyond 64")


@pytest.mark.end_to_end
def test_a_pretraining_run_starts_a_fine_tuning_run(tiny_run, zoo):
    said = zoo(
        "train",
        "bert-glue",
        "--data",
        write_texts("a.json", "xy"),
        "--init-from",
        tiny_run("bert-pretrain").run,
        "--dry-run",
    ).err
    assert "The head is new: classifier.weight, classifier.bias." in said


@pytest.mark.real_data
def test_nezha_trains_on_records_that_bring_no_vocabulary(data, zoo):
    arguments = ["--data", data / "bert-tfrecord/mindspore", "--preset", "tiny", "--set", "model.relative_reach=16"]
    trained = zoo("train", "bert-pretrain", *arguments, "--steps", 3, "--batch-size", 2, "--out", "run", "--json").json
    assert trained["metrics"].keys() == {"loss", "accuracy", "next_sentence_accuracy", "perplexity"}
    assert zoo("predict", "run", "a [MASK]").refused("no vocabulary")
