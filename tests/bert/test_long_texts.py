"""A long text gives the tokens that tokenising all of it gives, while the tokenizer is shown little of it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from bert_helpers import CLASSIFIER, PRETRAINER, encoded, opened
from foreign_models import CLASSIFIERS, write_model
from helpers import assert_close, write_json_lines
from zoo_datasets.text import Span, TextExample
from zoo_text.tokenizer import long_texts
from zoo_text.tokenizer.tokenizer import Tokenizer

PARTS = [
    "the ",
    "film",
    " ",
    "not",
    " bad",
    "NOT BAD",
    "<Url>",
    "[MASK]",
    "好",
    "é",
    "e\u0301",
    "\u200b",
    "¼",
    ",",
    "\n",
]
TEXT = st.lists(st.tuples(st.sampled_from(PARTS), st.sampled_from([1, 1, 1, 2, 30, 700])), max_size=60).map(
    lambda parts: "".join(part * times for part, times in parts)
)


@pytest.fixture(scope="module", params=["full length", "added in tokenizer.json", "unigram"])
def both(request, tmp_path_factory):
    """Our tokenizer, and the library's on the same file."""
    folder = Path(write_model(tmp_path_factory.mktemp("model"), CLASSIFIERS[request.param]))
    theirs = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    theirs.no_truncation()
    theirs.no_padding()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(long_texts, "WINDOW", 50)
        patch.setattr(long_texts, "_CHARACTERS_FOR_A_TOKEN", 1)
        yield Tokenizer.find(lambda name: folder / name if (folder / name).exists() else None, "model"), theirs


@given(text=TEXT, limit=st.integers(1, 60))
def test_the_start_and_the_parts_of_a_text_are_those_of_the_whole(both, text, limit):
    ours, theirs = both
    whole = theirs.encode(text, add_special_tokens=False)
    (start,), (in_parts,) = ours.split([text], limit, words=True), ours.split([text])
    assert in_parts.ids == whole.ids
    assert len(start.ids) >= min(limit, len(whole)) and start.ids == whole.ids[: len(start.ids)]
    words = sorted(set(whole.word_ids[: len(start.ids)]))
    assert start.words.tolist() == [[whole.word_to_tokens(w)[0], *whole.word_to_chars(w)] for w in words]


@pytest.fixture
def imported():
    return zoo_core.import_model("bert-glue", CLASSIFIER, out="imported").run


@pytest.mark.end_to_end
def test_pairs_and_long_runs_answer_as_their_short_twins(imported):
    words = "the film was bad , "
    long = [(words * 50_000, "bad"), ("bad", words * 50_000), (words * 50_000,) * 2, f"{'a' * 3_000_000} film"]
    short = [(words * 20, "bad"), ("bad", words * 20), (words * 20,) * 2, "[UNK] film"]
    model = zoo_core.load(imported)
    assert_close(model.predict([*long, f"bad{' ' * 3_000_000}film"]), model.predict([*short, "bad film"]), 1e-6)
    with pytest.raises(zoo_core.UserError, match=r"input 2: .* hardly a break"):
        model.predict(["bad", "😀" * 3_000_000])


@pytest.mark.end_to_end
def test_tags_keep_their_offsets_after_a_long_run():
    text = f"{'a' * 200_000} Oslo {'film ' * 100_000}"
    rows = [{"text": "in Oslo", "label": [{"start": 3, "end": 7, "label": "LOC"}]}] * 10
    options = {"init_from": PRETRAINER, "steps": 1, "evaluate": False, "options": {"train.mode": "pynative"}}
    options["options"]["recipe.windows"] = 1
    _, task = opened(zoo_core.train("bert-glue", data=write_json_lines(Path("a.json"), rows), **options).run)
    found = encoded(task, [TextExample("", text, label=(Span(200_001, 200_005, "LOC"),))])
    assert found["words"][0].reshape(-1, 3)[:3].tolist() == [
        [1, 0, 200_000],
        [2, 200_001, 200_005],
        [6, 200_006, 200_010],
    ]
    assert np.flatnonzero(found["target"][0] > 0).tolist() == [2] and found["cut"][0]


@pytest.mark.end_to_end
def test_a_text_of_15_million_characters_takes_little_memory():
    rows = [{"text": "the film was bad " * (880_000 if n == 0 else 1), "label": n % 2} for n in range(20)]
    write_json_lines(Path("a.jsonl"), rows)
    program = f"""
import zoo_core
run = zoo_core.train("bert-glue", data="a.jsonl", preset="tiny", steps=1, options={{"train.mode": "pynative"}}).run
zoo_core.load(run).evaluate("a.jsonl")
masks = zoo_core.load(zoo_core.import_model("bert-pretrain", {str(PRETRAINER)!r}, out="masks").run)
assert masks.predict(["[MASK] " + "the film was bad " * 880_000])[0]["truncated"]
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    if not Path("/proc/self/status").exists():
        pytest.skip("the peak of memory is read from /proc")
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) < 1_500_000


@pytest.mark.parametrize(("recipe", "weights"), [("bert-glue", CLASSIFIER), ("bert-pretrain", PRETRAINER)])
def test_a_length_above_the_positions_is_refused_where_a_text_needs_it(zoo, recipe, weights):
    command = ["predict", zoo_core.import_model(recipe, weights, out="run").run, "--set", "data.max_length=512"]
    assert zoo(*command, "[MASK] " + "film " * 61).status == 0
    assert zoo(*command, "[MASK]", "[MASK] " + "film " * 62).refused("input 2", "64 positions", "data.max_length")
