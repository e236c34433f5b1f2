import json
import random
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from mindspore import Tensor
from safetensors.numpy import load_file

import zoo_core
from helpers import gradients_of, job_of, parameter_count, shapes_only, write_mindrecord
from zoo_core import metrics
from zoo_core.runs.resolve import resolve
from zoo_datasets.text.parallel_text import ParallelText
from zoo_models.transformer.model import Transformer, sinusoids
from zoo_transformer.samples import write_captions

RECIPE = "transformer-nmt"


@pytest.fixture
def run(tiny_run):
    return tiny_run(RECIPE).run


@pytest.fixture
def sample(tmp_path):
    (tmp_path / "sample").mkdir()
    write_captions(tmp_path / "sample")
    return tmp_path / "sample"


@pytest.mark.parametrize(("preset", "count"), [("base", 62_822_400), ("large", 213_725_184)])
def test_published_parameter_counts(preset, count, monkeypatch):
    shapes_only(monkeypatch)
    assert parameter_count(resolve(RECIPE, [{"preset": preset}], assume_data=True).model.build()) == count


def test_the_published_rate_and_positions():
    config = resolve(RECIPE, [], assume_data=True)
    rates = [config.schedule.rate(config.train.lr, step - 1, 10**6, 100) for step in (8000, 16_000, 40_000)]
    np.testing.assert_allclose(rates, [6.9877e-4, 6.9877e-4, 3.4939e-4], rtol=1e-4)
    angles = 3 * 10_000 ** -(np.arange(4) / 3)
    np.testing.assert_allclose(sinusoids(4, 8)[3], [*np.sin(angles), *np.cos(angles)], atol=1e-6)


@pytest.mark.parametrize("stock", ["", "all"])
def test_cached_steps_equal_running_the_whole_prefix_again(stock, monkeypatch):
    monkeypatch.setenv("ZOO_STOCK", stock)
    monkeypatch.setattr("zoo_models.nn.cached_decoder._FEWEST_SLOTS", 1)  # so that the cache grows on the way
    network = Transformer(layers=2, hidden=16, heads=2, ffn=32, vocab_size=20).build()
    rng = np.random.default_rng(0)
    sources, real = rng.integers(20, size=(3, 6)), np.arange(6) < np.array([[6], [2], [4]])

    def tokens(ids, sequence_ids):
        positions = np.broadcast_to(np.arange(ids.shape[1]), ids.shape)
        return {
            k: Tensor(np.int32(v))
            for k, v in {"ids": ids, "positions": positions, "sequence_ids": sequence_ids}.items()
        }

    steps = network.steps(network.decoder_with_cache(), network.encode(tokens(sources, real)), real)
    origins, prefixes = np.arange(3), np.empty((3, 0), int)
    # The beam widens, its hypotheses change places, and the middle source is closed.
    for parents in (
        [[0], [1], [2]],
        [[0, 0], [1, 1], [2, 2]],
        [[1, 0], [5, 5]],
        [[1, 1], [3, 2]],
        [[0] * 33, [3] * 33],
    ):
        chosen = rng.integers(20, size=np.shape(parents))
        origins, prefixes = origins[np.ravel(parents)], np.c_[prefixes[np.ravel(parents)], chosen.ravel()]
        hidden = network(tokens(sources[origins], real[origins]), tokens(prefixes, np.ones_like(prefixes))).asnumpy()
        logits = hidden.reshape(len(origins), -1, 16)[:, -1] @ network.words.weight.asnumpy().T
        np.testing.assert_allclose(steps(np.array(parents), chosen), metrics.log_softmax(logits), atol=1e-5)


def test_packed_bucketed_and_accumulated_batches_give_one_gradient(tmp_path):
    Path("pairs.tsv").write_text(f"a b\t{'x ' * 9}\n{'b ' * 30}\t{'y ' * 99}\na\tx y\n")
    Path("vocab.txt").write_text("<unk>\n<s>\n</s>\na\nb\nx\ny\n")
    options = {"preset": "tiny", "data.path": "pairs.tsv", "recipe.vocab": "vocab.txt", "model.dropout": 0}
    options |= {"train.evaluate": False, "train.batch_size": 3}
    job = job_of(RECIPE, options, tmp_path / "one")
    bucketed = job_of(RECIPE, options | {"recipe.buckets": (4, 16)}, tmp_path / "other").loader.batches(0)
    singly = job.task.batcher(job.rows, [np.array([1])], training=True)
    apart = [batch for row in range(3) for batch in singly(np.array([row]), 0)]
    assert [batch.arrays["counted"].sum() for batch in apart] == [10, 100, 3]
    assert [batch.arrays["source_ids"].shape[1] for batch in bucketed] == [4, 16, 128]
    together, *others = gradients_of(job, job.loader.batches(0), bucketed, apart)
    for other in others:
        for ours, theirs in zip(other, together, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("decoding", ["beam", "top-p"])
def test_a_translation_is_the_same_in_any_batch_and_order(decoding, run, sample):
    sentences = (sample / "val.en").read_text().splitlines()[:20]
    model = zoo_core.load(run, options={"recipe.decoding": decoding})
    expected = dict(zip(sentences, model.predict(sentences, batch_size=1), strict=True))
    assert len({answer["prediction"] for answer in expected.values()}) > 1
    for size in (7, 64):
        random.Random(size).shuffle(sentences)
        assert model.predict(sentences, batch_size=size) == [expected[sentence] for sentence in sentences]


def test_an_empty_line_gives_an_empty_translation_in_its_place(run, zoo):
    Path("input.txt").write_text("A dog runs.\n\nA cat sits.\n")
    answers = zoo("predict", run, "--data", "input.txt", "--json").json
    assert [bool(answer["prediction"]) for answer in answers] == [True, False, True]
    assert "▁" not in answers[0]["prediction"]


def test_bleu_is_sacrebleus_on_the_predicted_text_and_comes_with_its_signature(run, sample, zoo):
    translations = [a["prediction"] for a in zoo("predict", run, "--data", sample / "val.en", "--json").json]
    references = [f"{text} und so" if n % 2 else text for n, text in enumerate(translations)]
    (sample / "val.de").write_text("\n".join(references), encoding="utf-8")
    scored = zoo("eval", run, "--data", sample, "--json").json
    assert 0 < scored["metrics"]["bleu"] < 100
    assert scored["metrics"]["bleu"] == pytest.approx(sacrebleu.corpus_bleu(translations, [references]).score, abs=0.01)
    assert scored["metrics"]["perplexity"] == pytest.approx(np.exp(scored["metrics"]["loss"]))
    assert "tok:13a" in zoo("eval", run).out


def test_rows_with_one_source_are_scored_against_all_its_translations(run):
    model, sources = zoo_core.load(run), ["A man sits on the beach.", "A dog runs in the park."]
    first, second = (answer["prediction"] for answer in model.predict(sources))
    result = model.evaluate({"en": [*sources, sources[0]], "de": ["ganz anders", "xyz", first]})
    references = [["ganz anders", "xyz", first], [first, None, "ganz anders"]]
    assert (result.n, result.metrics["exact_match"], result.metrics["rouge_l"]) == pytest.approx((3, 2 / 3, 2 / 3))
    assert result.metrics["bleu"] == pytest.approx(sacrebleu.corpus_bleu([first, second, first], references).score)
    assert "nrefs:var" in result.signatures["bleu"]


def test_files_of_different_lengths_are_refused_with_both_counts(zoo):
    Path("train.en").write_text("one\ntwo\nthree\n")
    Path("train.de").write_text("eins\nzwei\n")
    assert zoo("train", RECIPE, "--data", ".", "--preset", "tiny").refused("train.en has 3", "train.de has 2")


def test_english_is_the_source_unless_the_user_says_otherwise(sample, zoo):
    command = ("train", RECIPE, "--data", sample, "--preset", "tiny", "--dry-run")
    assert "Translating en into de" in zoo(*command).err
    assert "Translating de into en" in zoo(*command, "--set", "data.target=en").err
    assert zoo(*command, "--set", "data.source=fr").refused("de, en", "fr")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pairs.tsv", 'Hi there\tHallo du\n"Go\tGeh\n'),
        ("pairs.csv", 'de,en\nHallo du,Hi there\nGeh,"""Go"\n'),
        ("pairs.jsonl", "\n".join(json.dumps({"translation": {"de": de, "en": en}})
                                  for en, de in (("Hi there", "Hallo du"), ('"Go', "Geh")))),
    ],
)  # fmt: skip
def test_tables_of_pairs(name, text):
    Path(name).write_text(text)
    data = ParallelText(**ParallelText().recognise([Path(name)]))
    pairs = [(pair.source, pair.target) for pair in data.read([Path(name)], labels=True)]
    assert pairs == [("Hi there", "Hallo du"), ('"Go', "Geh")]


def test_modelzoo_records_are_read_without_their_padding_and_their_ids_are_checked(tmp_path, zoo):
    sides = {"source_eos": [5, 6, 2, 0], "target_sos": [1, 7, 0, 0], "target_eos": [7, 2, 0, 0]}
    record = {f"{side}_ids": np.int64(ids) for side, ids in sides.items()}
    record |= {f"{side}_mask": np.int64(np.array(ids) > 0) for side, ids in sides.items()}
    file = write_mindrecord(tmp_path / "train.mindrecord", [record] * 2)
    job = job_of(RECIPE, {"preset": "tiny", "data.path": str(file)}, tmp_path / "job")
    assert (job.rows["source"][0].tolist(), job.rows["target"][0].tolist()) == ([5, 6, 2], [7, 2])
    refused = zoo("train", RECIPE, "--data", file, "--preset", "tiny", "--set", "model.vocab_size=6")
    assert refused.refused("record 1", "recipe.vocab")


def test_the_last_checkpoints_can_be_averaged(toy, zoo):
    zoo_core.train("toy", out="run", save_every=5, options={"train.keep": 3})
    saved = [load_file(f"run/checkpoints/step-{step}/weights.safetensors") for step in (10, 15, 20)]
    for name, weight in zoo_core.load("run", average=3).network.parameters_and_names():
        np.testing.assert_allclose(weight.asnumpy(), np.mean([each[name] for each in saved], axis=0), atol=1e-6)
    assert zoo("eval", "run", "--average", 4).refused("has 3", "train.keep")


@pytest.mark.real_data
def test_multi30k_is_read_whole_despite_its_tab(data):
    dataset = ParallelText(source="en", target="de")
    files = dataset.find(data / "multi30k")
    counts = {split: sum(1 for _ in dataset.read(paths, labels=True)) for split, paths in files.items()}
    assert counts == {"train": 29_000, "dev": 1014, "test": 1000}
