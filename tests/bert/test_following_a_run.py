"""A student, or a run that starts from another, keeps that run's columns and length where they fit."""

from pathlib import Path

import pytest

import zoo_core
from bert_helpers import PRETRAINER, TEXTS
from helpers import assert_close, write_json_lines

KEYS = ("data.text", "data.second", "data.label", "data.task", "data.max_length")


def write_table(path, *texts, **labels):
    rows = [
        {name: f"{TEXTS[(n + shift) % 4]} {'the ' * n}" for shift, name in enumerate(texts)}
        | {name: values[n % len(values)] for name, values in labels.items()}
        for n in range(12)
    ]
    return write_json_lines(Path(path), rows)


def trained(folder, data, **options):
    options = {f"data.{name}": value for name, value in options.items()} | {"train.mode": "pynative"}
    settings = {"init_from": PRETRAINER, "steps": 1, "evaluate": False}
    return zoo_core.train("bert-glue", data=data, out=Path(folder, "run"), options=options, **settings).run


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """Left alone, zoo would take this table for a pair of texts with the classes in `label`."""
    folder = tmp_path_factory.mktemp("earlier")
    data = write_table(folder / "a.json", "title", "sentence", "question", label="xy", stars=[1, 2, 3])
    return trained(folder, data, text="sentence", label="stars", task="regression", max_length=20), data


@pytest.fixture
def settled(zoo, monkeypatch):
    def settled(*arguments):
        jobs = []
        monkeypatch.setattr("zoo_core.training.setup.announce", jobs.append)
        done = zoo("train", *arguments, "--dry-run")
        assert done.status == 0, done.err
        return tuple(jobs[0].config.flat().get(key) for key in KEYS), done.err

    return settled


@pytest.mark.parametrize(
    "command", [("bert-glue", "--init-from"), ("tinybert-task", "--teacher"), ("ternarybert", "--teacher")]
)
def test_on_the_same_data_all_is_as_it_was(earlier, settled, command):
    options, said = settled(*command, earlier[0], "--data", earlier[1])
    assert options == ("sentence", "", "stars", "regression", 20)
    assert "data.text=sentence, data.label=stars, data.max_length=20" in said and "differs" not in said


def test_other_data_is_read_alike_where_it_fits(earlier, settled):
    start = ("bert-glue", "--init-from", earlier[0], "--data")
    options, _ = settled(*start, write_table("a.json", "text", "sentence", label="xy", stars="ab"))
    assert options == ("sentence", "", "stars", "classification", 20)
    options, said = settled(*start, write_table("b.json", "review", label="xy"))
    assert options == ("review", "", "label", "classification", 20)
    assert "data.text is 'review', not 'sentence'; data.label is 'label', not 'stars'" in said
    options, said = settled(*start, write_table("c.json", "question", "sentence", label="xy"))
    assert options[:2] == ("question", "sentence") and "data.second is 'sentence', not ''" in said


def test_the_user_has_the_last_word(earlier, settled):
    changes = ["--set", "data.text=title", "--set", "data.label=label", "--set", "data.max_length=30"]
    options, said = settled("bert-glue", "--init-from", earlier[0], "--data", earlier[1], *changes)
    assert options == ("title", "", "label", "classification", 30) and "data.max_length is 30, not 20" in said


@pytest.mark.parametrize("command", [("bert-pretrain", "--init-from"), ("tinybert-general", "--teacher")])
def test_plain_text_follows_the_length(earlier, settled, command):
    Path("a.txt").write_text("the film was wonderful .\nbad , bad play .\n\n" * 20)
    assert settled(*command, earlier[0], "--data", "a.txt")[0][-1] == 20


def test_a_separator_inside_a_text_is_read_as_it_is_in_a_table(earlier):
    text = "the film [SEP] was bad"
    single = zoo_core.load(earlier[0])
    table = write_json_lines(Path("a.json"), [{"sentence": text, "text_a": text, "text_b": "play"}])
    assert_close(single.predict([text])[0]["prediction"], single.predict(data=table)[0]["prediction"], 1e-6)
    pairs = zoo_core.load(trained(".", write_table("b.json", "text_a", "text_b", label=[0.5, 1.5])))
    assert_close(pairs.predict([(text, "play")])[0]["prediction"], pairs.predict(data=table)[0]["prediction"], 1e-6)


def test_text_that_is_largely_unknown_is_not_trained_on_unasked(earlier, zoo):
    rows = [{"text": f"фильм был плохим {'bad' if n % 2 else 'film'}", "label": n % 2} for n in range(20)]
    command = ["train", "bert-glue", "--data", write_json_lines(Path("a.json"), rows), "--dry-run"]
    said = zoo(*command, "--init-from", earlier[0]).err
    assert "75% of the training tokens are [UNK]" in said and "--init-from scratch" in said
    assert "recipe.max_unknown=1" in said
    assert zoo(*command, "--init-from", earlier[0], "--set", "recipe.max_unknown=1").status == 0
    assert "[UNK]" not in zoo(*command, "--preset", "tiny").err
    assert "100% of the tokens are [UNK]" in zoo("predict", earlier[0], "фильм").err
    assert "[UNK]" not in zoo("predict", earlier[0], "the film was wonderful фильм").err
