"""The searches, against a made-up model whose probabilities are a function of the input and the prefix."""

import json
from collections import Counter
from itertools import product

import numpy as np
import pytest

from generator_samples import seeded
from helpers import FIXTURES
from zoo_core import generator, metrics
from zoo_models.nn.decoding import Decoding, Markers
from zoo_models.nn.sampling import best_columns, sample

WORDS = 5
MARKERS = Markers(start=0, end=1, banned=(0,))


def next_logs(source, prefix):
    return metrics.log_softmax(2 * generator(source, str(list(map(int, prefix)))).normal(size=WORDS))


class Steps:
    def __init__(self, sources):
        self.open = [(source, ()) for source in sources]

    def __call__(self, parents, tokens):
        self.open = [(self.open[p][0], (*self.open[p][1], t)) for p, t in zip(parents.flat, tokens.flat, strict=True)]
        return np.array([next_logs(*hypothesis) for hypothesis in self.open])


def generate(sources, seeds=None, **options):
    rng = [generator(seed) for seed in seeds or sources]
    return Decoding(**{"max_tokens": 4, **options}).generate(Steps(sources), MARKERS, rng)


@pytest.mark.parametrize("penalty", [0, 0.6, 2])
def test_a_wide_beam_finds_the_best_sequence_of_an_exhaustive_search(penalty):
    ended = [(*words, 1) for length in (1, 2, 3) for words in product((2, 3, 4), repeat=length)]
    every = [*ended, *product((2, 3, 4), repeat=4)]
    for source, found in enumerate(generate(range(12), beam=200, length_penalty=penalty)):
        totals = {each: sum(next_logs(source, (0, *each[:n]))[t] for n, t in enumerate(each)) for each in every}
        best = max(every, key=lambda each: totals[each] / ((5 + len(each)) / 6) ** penalty)
        assert (*found.tokens, *[1] * found.ended) == best
        assert found.log_probability == pytest.approx(totals[best])


def test_a_beam_of_one_is_greedy_and_so_is_the_narrowest_sampling():
    greedy = generate(range(40), decoding="greedy", max_tokens=9)
    assert len({len(each.tokens) for each in greedy}) > 3
    for options in ({"beam": 1}, {"decoding": "top-k", "top_k": 1}, {"decoding": "top-p", "top_p": 1e-6}):
        assert generate(range(40), max_tokens=9, **options) == greedy


@pytest.mark.parametrize("decoding", ["beam", "greedy", "top-k", "top-p"])
def test_an_output_does_not_depend_on_the_others_in_its_batch(decoding):
    alone = [generate([source], decoding=decoding, max_tokens=7)[0] for source in range(15)]
    assert generate(range(14, -1, -1), decoding=decoding, max_tokens=7)[::-1] == alone
    assert all(each.tokens and not {0, 1} & set(each.tokens) for each in alone)


@pytest.mark.parametrize("options", [{"decoding": "top-k", "top_k": 2}, {"decoding": "top-p", "top_p": 0.95}])
def test_samples_follow_the_trimmed_distribution(options):
    chances = np.exp(next_logs(3, (0,))[2:] / 2)
    order = np.argsort(-chances)
    kept = order[: options.get("top_k") or np.searchsorted(np.cumsum(chances[order]) / chances.sum(), 0.95) + 1]
    drawn = Counter(e.tokens[0] - 2 for e in generate([3] * 2000, range(2000), max_tokens=1, temperature=2, **options))
    assert set(drawn) == set(kept)
    np.testing.assert_allclose([drawn[n] / 2000 for n in kept], chances[kept] / chances[kept].sum(), atol=0.035)


def test_top_k_and_top_p_together_give_the_probabilities_of_transformers():
    wanted = json.loads((FIXTURES / "decoded.json").read_text())["sampled"]
    scores, draws = seeded("scores", 60), (np.arange(500) + 0.5) / 500
    tokens = [sample(scores, draw, temperature=0.7, top_k=20, top_p=0.8) for draw in draws]
    np.testing.assert_allclose(np.bincount(tokens, minlength=60) / 500, wanted, atol=1 / 500)


@pytest.mark.parametrize("top_p", [0.3, 0.99, 1.0])
def test_a_sample_is_that_of_sorting_every_word(top_p):
    scores = np.round(4 * seeded("many scores", 3000), 1)  # with ties
    order = np.argsort(-scores, kind="stable")
    running = np.cumsum(np.exp(scores[order].astype(np.float64) / 1.3))
    running = running[: np.searchsorted(running, top_p * running[-1]) + 1]
    for draw in (0, *generator("draws").random(30), 1 - 1e-6):
        wanted = order[np.searchsorted(running, draw * running[-1], side="right")]
        assert sample(scores, draw, temperature=1.3, top_k=0, top_p=top_p) == wanted


@pytest.mark.parametrize("count", [1, 16, 17, 50, 499, 500, 501])
@pytest.mark.parametrize("words", [500, 5003])
def test_the_best_columns_are_those_of_a_stable_sort(count, words):
    scores = np.round(seeded("ties", 3, words), 1)
    scores[0, 3:] = -np.inf
    np.testing.assert_array_equal(best_columns(scores, count), np.argsort(-scores, axis=1, kind="stable")[:, :count])


@pytest.mark.parametrize("decoding", ["beam", "greedy", "sample"])
@pytest.mark.parametrize("score", [np.nan, -np.inf])
def test_a_search_ends_though_no_token_has_a_probability(decoding, score):
    options = Decoding(decoding=decoding, max_tokens=3)
    (found,) = options.generate(lambda parents, _: np.full((parents.size, WORDS), score), MARKERS, [generator(0)])
    assert len(found.tokens) <= 3
