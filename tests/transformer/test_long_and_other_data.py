"""Documents in place of sentences, text that the vocabulary lacks, and starting from an earlier run."""

from pathlib import Path

import pytest
import sentencepiece

import zoo_core
from helpers import job_of
from zoo_datasets import Pieces
from zoo_transformer.vocabulary import Subwords

RECIPE = "transformer-nmt"
SENTENCE = "A small dog runs through the park. "


@pytest.fixture
def run(tiny_run):
    return tiny_run(RECIPE).run


def write_sides(folder, count=12, **texts):
    Path(folder).mkdir()
    for language, text in texts.items():
        Path(folder, f"train.{language}").write_text(f"{text}\n" * count, encoding="utf-8")
    return folder


@pytest.mark.parametrize(
    "text", [SENTENCE * 9000, f"A{' ' * 9000}dog {SENTENCE * 9000}", "好" * 9000 + SENTENCE * 9000], ids=range(3)
)
@pytest.mark.end_to_end
def test_little_of_a_long_text_is_split_and_its_start_is_that_of_the_whole(run, text):
    file = Path(run, "assets", Pieces.FILE)
    whole = sentencepiece.SentencePieceProcessor(model_file=str(file)).encode(" ".join(text.split()))
    start = Pieces(file).encode(text, 128)
    assert start[:128] == whole[:128] and len(start) < len(whole) / 4


def test_subwords_stop_inside_a_long_word():
    Path("vocab.txt").write_text("<unk>\n<s>\n</s>\na@@\na\nb\n")
    assert Subwords(Path("vocab.txt")).encode("b aa " + "a" * 5_000_000, 5) == [5, 3, 4, 3, 3]


@pytest.mark.end_to_end
def test_documents_are_trained_on_but_not_scored(zoo):
    data = write_sides("data", 70, en=SENTENCE * 1000, de="Ein kleiner Hund rennt. " * 15_000)
    command = ["train", RECIPE, "--preset", "tiny", "--data", data, "--dry-run"]
    assert zoo(*command).refused("too long for BLEU", "--no-eval")
    assert "70 of 70 rows were cut to 128 tokens" in zoo(*command, "--no-eval").err


def test_text_that_is_largely_unknown_is_warned_of(run, zoo):
    assert "of the tokens are <unk>" in zoo("predict", run, "собака бежит по парку").err
    assert "<unk>" not in zoo("predict", run, "A dog runs.").err


def test_a_run_keeps_the_direction_and_the_length_of_the_one_it_starts_from(tmp_path, capsys):
    data = write_sides("data", en="a dog", de="ein hund")
    options = {"data.source": "de", "data.max_length": 9, "train.mode": "pynative"}
    earlier = zoo_core.train(RECIPE, data=data, preset="tiny", steps=1, evaluate=False, options=options).run
    start = {"preset": "tiny", "train.init_from": earlier}
    same = job_of(RECIPE, start | {"data.path": data}, tmp_path / "same").config.data
    assert (same.source, same.target, same.max_length) == ("de", "en", 9)
    french = write_sides("french", en="a dog", fr="un dogue")
    other = job_of(RECIPE, start | {"data.path": french}, tmp_path / "other").config.data
    assert (other.source, other.target, other.max_length) == ("en", "fr", 9)
    assert "data.source is 'en', not 'de'; data.target is 'fr', not 'en'" in capsys.readouterr().err
