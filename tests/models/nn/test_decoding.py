"""The searches, against a made-up model whose probabilities are a function of the input and the prefix."""

from collections import Counter
from itertools import product

import numpy as np
import pytest

from zoo_core import generator, metrics
from zoo_models.nn.decoding import Decoding, Markers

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
