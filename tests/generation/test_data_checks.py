"""Training refuses answers that the model has no room or no tokens for, and each remedy works."""

import json

import pytest

pytestmark = pytest.mark.end_to_end


def write(path, pairs):
    path.write_text("".join(json.dumps({"input": source, "output": target}) + "\n" for source, target in pairs))
    return path


def ordinary(count):
    return [(f"Count to {number}.", f"It is {number}.") for number in range(count)]


LONG = [("Go on.", " ".join(map(str, range(count)))) for count in (30, 60)]


@pytest.mark.parametrize("recipe", ["chat", pytest.param("text-to-text", marks=pytest.mark.slow)])
def test_long_training_answers_are_refused_all_at_once(recipe, zoo, tmp_path):
    train = write(tmp_path / "train.jsonl", ordinary(20) + LONG)

    def start(data, *options):
        usual = "--preset", "tiny", "--dry-run", "--set", "data.max_length=60"
        return zoo("train", recipe, "--data", data, "--no-eval", *usual, *options)

    assert start(train).refused("train.jsonl", "line 21", "1 more", "data.max_length=240", "recipe.cut_answers=true")
    assert start(train, "--set", "data.max_length=240").status == 0
    assert start(train, "--set", "recipe.cut_answers=true").status == 0
    assert start(train, "--set", "model.positions=100").refused("takes at most 100 tokens")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["chat", "text-to-text"])
def test_a_row_with_a_long_answer_is_scored_and_counted(recipe, zoo, tmp_path):
    short, train = write(tmp_path / "short.jsonl", ordinary(9)), write(tmp_path / "all.jsonl", ordinary(20) + LONG)
    run = tmp_path / "run"
    options = "--preset", "tiny", "--steps", 1, "--no-eval", "--set", "data.max_length=60"
    assert zoo("train", recipe, "--data", short, *options, "--out", run).status == 0
    scored = zoo("eval", run, "--data", train)
    assert scored.status == 0 and "2 of 22 rows had their answer cut" in " ".join(scored.err.split())


@pytest.mark.pretrained
def test_what_t5_has_no_tokens_for_is_refused_unless_it_is_rare(zoo, tmp_path):
    def start(pairs, *options):
        data = write(tmp_path / "train.jsonl", pairs)
        usual = "--init-from", "google-t5/t5-small", "--dry-run", "--no-eval"
        return zoo("train", "text-to-text", "--data", data, *usual, *options)

    braces = [("Give JSON.", '{"a":\n1}')]
    assert start(ordinary(9) + braces).refused("1 of 10 training answers", "'{', '\\n', '}'", "line 10", "chat")
    rare = start(ordinary(199) + braces)
    assert rare.status == 0 and "1 of 200 training answers" in " ".join(rare.err.split())
    assert start(ordinary(199) + braces, "--set", "recipe.max_unspellable=0").refused("1 of 200")
    assert start([(f"这是第{number}个问题", "Yes.") for number in range(10)]).refused("<unk>", "recipe.max_unknown=1")
