"""What answers share: steps, and the keys and values of prompts that start alike."""

import numpy as np
import pytest
from mindspore import Tensor

import zoo_core
from zoo_generation import scheduler
from zoo_generation.prefixes import BLOCK

pytestmark = pytest.mark.end_to_end

STORY = "".join(f"Can I get {number} large teas to go. " for number in range(9))
SYSTEM = {"recipe.system": "Write each order as a ticket, and keep to the sizes on the menu. Nothing else."}


class Watched:
    """A loaded model that counts the tokens that it reads in each step."""

    def __init__(self, run, **options):
        self.model = zoo_core.load(run, options={"recipe.min_tokens": 100, "recipe.max_tokens": 4} | options)
        self.pool, self.steps = self.model._task.text_generator._scheduler, []
        read = self.pool._read
        self.pool._read = lambda inputs: self.steps.append(sum(ids.size for ids in inputs.values())) or read(inputs)

    def answer(self, prompt, **settings):
        """Returns a sample, which any wrong key or value would change, and the prompt's tokens that were not read."""
        self.steps.clear()
        stream = self.model.stream(prompt, temperature=3.0, seed=0, **settings)
        return "".join(stream), stream.prompt_tokens + stream.completion_tokens - 1 - sum(self.steps)

    def length(self, prompt):
        with self.model.stream(prompt) as stream:
            return stream.prompt_tokens


@pytest.fixture
def run(tiny_run):
    return tiny_run("chat").run


def chat(*texts):
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]


def test_a_start_that_was_read_is_not_read_again_and_changes_no_answer(run):
    reusing, fresh = Watched(run), Watched(run, **{"recipe.prefix_cache_mb": 0})
    prompts = [STORY, STORY, STORY[:150] + "No, coffee.", chat(STORY, "Teas.", "And a juice."), "Tea."]
    texts, skipped = zip(*map(reusing.answer, prompts), strict=True)
    assert [(text, 0) for text in texts] == list(map(fresh.answer, prompts))
    whole_blocks = (reusing.length(STORY) - 1) // BLOCK * BLOCK
    assert skipped[0] == skipped[4] == 0 < skipped[2] < skipped[1] == whole_blocks <= skipped[3]


def test_an_earlier_answer_is_reused_too(run):
    model = Watched(run, **{"recipe.max_tokens": 3 * BLOCK})
    generator, prompt = model.model._task.text_generator, np.arange(10, 10 + BLOCK + 3)
    (first,) = generator.answers([prompt])
    model.steps.clear()
    (second,) = generator.answers([[*prompt, *first.tokens, 7]])
    assert model.steps[0] == 4
    fresh = Watched(run, **{"recipe.max_tokens": 3 * BLOCK}).model._task.text_generator
    assert fresh.answers([[*prompt, *first.tokens, 7]]) == [second]


def test_clients_share_only_the_runs_own_text(run):
    model = Watched(run, **SYSTEM)
    model.answer(STORY, cache_key="ada")
    own = model.answer("Tea.", cache_key="bob")[1]
    assert BLOCK <= own < model.length("Tea.")
    assert model.answer(STORY, cache_key="bob")[1] == own < model.answer(STORY, cache_key="ada")[1]
    guess = [{"role": "system", "content": SYSTEM["recipe.system"]}, *chat("Tea.")]
    assert model.answer(guess, cache_key="eve")[1] == 0


@pytest.mark.parametrize("private", [False, True])
def test_rows_of_one_batch_share_their_start_unless_they_are_private(run, private):
    model = Watched(run)
    model.model._task.text_generator.inputs_are_private = private
    rows = [STORY + str(number) for number in range(12)]
    answers = model.model.predict(rows)
    assert (sum(model.steps) > sum(map(model.length, rows))) == private
    assert answers == Watched(run, **{"recipe.prefix_cache_mb": 0}).model.predict(rows)


def test_nothing_is_reused_once_the_weights_may_have_changed(run):
    model, twin = Watched(run), Watched(run)
    before = model.answer(STORY)[0]
    for each in (model, twin):
        table = each.model.network.words.weight
        table.set_data(Tensor(np.roll(table.asnumpy(), 1, 0)))
    assert model.answer(STORY) == twin.answer(STORY) != (before, 0)
    model.steps.clear()
    model.model.predict([STORY])
    assert model.steps[0] == model.length(STORY) and not model.pool._decoder.slots_in_use


@pytest.mark.parametrize("decoding", ["greedy", "beam"])
def test_kept_prefixes_give_way_in_a_full_pool_and_none_is_lost(run, decoding, monkeypatch):
    options, rng = {"recipe.decoding": decoding, "recipe.beam": 2}, np.random.default_rng(0)
    starts = rng.integers(10, 200, (4, 4 * BLOCK))
    prompts = [[*starts[rng.integers(4), : rng.integers(1, 4 * BLOCK + 1)], rng.integers(10, 12)] for _ in range(40)]
    wanted = Watched(run, **options, **{"recipe.prefix_cache_mb": 0}).model._task.text_generator.answers(prompts)
    monkeypatch.setattr(scheduler, "_STEP_TOKENS", 40)
    model = Watched(run, **options)
    pool = model.pool
    pool.capacity, pool._prefixes.most_idle = 10 * BLOCK, 6 * BLOCK
    assert model.model._task.text_generator.answers(prompts) == wanted
    assert pool._decoder._cell.slots == pool.capacity + 1 and 0 < pool._decoder.slots_in_use <= 6 * BLOCK
    pool.forget_prefixes()
    assert sorted(pool._decoder._released) == list(range(1, pool._decoder._used))


def test_a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt(run, monkeypatch):
    monkeypatch.setattr(scheduler, "_STEP_TOKENS", 32)
    monkeypatch.setattr(scheduler, "_BESIDE_STREAMS", 8)
    model = Watched(run, **{"recipe.max_tokens": 50})
    running, long, short = (model.model.stream(text, raw=True) for text in ("Tea", STORY, "Juice"))
    model.steps.clear()
    while not short.completion_tokens:
        model.model._writer.step()
    before = running.completion_tokens
    for _ in range(3):
        model.model._writer.step()
    assert running.completion_tokens == before + 3 and not long.completion_tokens
    assert model.steps[-3:] == [8 + 2] * 3
