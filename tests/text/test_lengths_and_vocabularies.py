"""What a new run settles from its training texts: their length, and whether the vocabulary suits them."""

from pathlib import Path

import pytest

import zoo_core
from helpers import job_of, write_json_lines
from zoo_core import UserError

pytestmark = pytest.mark.end_to_end

SMALL = {"train.init_from": "scratch", "model.layers": 1, "model.hidden": 16, "model.heads": 2, "model.ffn": 16}


def texts(words, count=200):
    """Only the last quarter is long. Each word is one token."""
    rows = [{"text": f"{'film ' * (words if n >= 0.75 * count else 3)}{n}", "label": n % 2} for n in range(count)]
    return write_json_lines(Path("rows.jsonl"), rows)


def settled(recipe, data, **options):
    options = {key if "." in key else key.replace("_", ".", 1): value for key, value in options.items()}
    scratch = Path(f"scratch{len(list(Path().iterdir()))}")
    return job_of(recipe, {"data.path": str(data), **options}, scratch).config


def small(recipe, data, **options):
    return settled(recipe, data, **SMALL, **options)


@pytest.mark.parametrize(
    ("recipe", "words", "options", "length"),
    [
        ("bert-glue", 10, {}, 128),
        ("bert-glue", 300, {}, 320),
        ("bert-clue", 300, {"model_max_positions": 256}, 256),
        ("bert-glue", 3000, {"model_max_positions": 4096}, 1024),
        ("bert-glue", 300, {"data_max_length": 128}, 128),
        ("bert-glue", 300, {"recipe_windows": 4}, 128),
        ("bert-glue", 300, {"data_task": "sst-2", "data_text": "text"}, 128),
        ("few-shot", 300, {}, 320),
    ],
)
def test_the_length_fits_the_training_texts(recipe, words, options, length):
    config = small(recipe, texts(words), **options)
    assert config.value("data.max_length") == length
    assert (config.origins.get("data.max_length") == "the lengths of the training texts") == (length > 128)


def test_each_text_of_a_pair_to_embed_has_its_own_length():
    rows = [{"anchor": f"{'film ' * 150}{n}", "positive": f"{'play ' * 180}{n}"} for n in range(40)]
    config = small("sentence-embedding", write_json_lines(Path("pairs.jsonl"), rows))
    assert (config.value("data.max_length"), config.train.accumulate) == (192, 1)


def test_long_texts_take_no_more_tokens_at_once_than_short_ones_could():
    rows = [{"text": f"{'film ' * 400}{n}", "label": n % 2} for n in range(64)]
    data = write_json_lines(Path("rows.jsonl"), rows)
    train = small("bert-glue", data, train_epochs=1).train
    assert (train.batch_size, train.accumulate) == (8, 4)
    train = small("bert-glue", data, train_epochs=1, train_batch_size=32).train
    assert (train.batch_size, train.accumulate) == (32, 1)


def test_a_student_reads_what_its_teacher_read():
    data = texts(300, 40)
    teacher = zoo_core.train("bert-glue", data=data, out="teacher", steps=1, evaluate=False, options=SMALL).run
    assert settled("tinybert-task", data, train_teacher=str(teacher)).value("data.max_length") == 320
    assert "truncated" not in zoo_core.load(teacher).predict(["film " * 300])[0]


@pytest.mark.parametrize(
    ("recipe", "markers", "line"),
    [("elmo-lm", "<S>\n</S>\n<UNK>\n", "{}"), ("transformer-nmt", "<unk>\n<s>\n</s>\n", "a dog runs\t{}")],
)
def test_text_that_the_vocabulary_does_not_suit_is_asked_about(recipe, markers, line):
    Path("vocab.txt").write_text(f"{markers}a\ndog\nruns\n")
    Path("text.txt").write_text("".join(line.format(f"собака бежит {n}\n") for n in range(40)), encoding="utf-8")
    options = {"recipe_vocab": "vocab.txt", "preset": "tiny"}
    with pytest.raises(UserError, match=r"100% of the training tokens.*recipe.max_unknown=1"):
        settled(recipe, "text.txt", **options)
    settled(recipe, "text.txt", recipe_max_unknown=1, **options)
