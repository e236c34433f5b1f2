"""The padded batches of a TokenRecipe."""

import numpy as np
import pytest

from zoo_text.tokens.padding import BucketSampler, Padder, candidate_lengths, chosen_lengths, padded

LENGTHS = np.random.default_rng(0).geometric(0.08, 5000).clip(2, 100)


def test_few_lengths_are_chosen_and_they_save_most_of_the_padding():
    candidates = candidate_lengths(100)
    assert candidates == [16, 24, 32, 48, 64, 96, 100] and candidate_lengths(9) == [9]
    chosen = chosen_lengths(candidates, LENGTHS, only_one=False)
    assert len(chosen) <= 4 and chosen[-1] == 100 and padded(LENGTHS, chosen).mean() < 25
    assert chosen_lengths(candidates, LENGTHS, only_one=True) == [100]
    assert chosen_lengths(candidates, LENGTHS[:300].clip(2, 40), only_one=False) == [48, 64, 96, 100]


@pytest.mark.parametrize("training", [True, False])
def test_a_text_has_one_padded_length_and_a_length_has_one_shape(training):
    rng, shapes = np.random.default_rng(1), set()
    padder = Padder([8, 32, 100], [LENGTHS[:20].clip(2, 32)], training=training)
    for size in rng.integers(1, 60, 30):
        texts, seen = [rng.integers(1, 9, length) for length in rng.choice(LENGTHS, size)], []
        for packed in padder.pad(texts):
            ids, lengths = packed.arrays["ids"], packed.arrays["lengths"]
            shapes.add(ids.shape)
            assert np.array_equal((ids > 0).sum(1), lengths) and packed.by_slot(packed.lengths).size == len(ids)
            for member, slot in zip(packed.members, packed.slots, strict=True):
                width = next(width for width in (8, 32, 100) if width >= len(texts[member]))
                assert np.array_equal(ids[slot], np.pad(texts[member], (0, width - len(texts[member]))))
                seen.append(member)
        assert sorted(seen) == list(range(size))
    assert len(shapes) == 3


@pytest.mark.parametrize(("size", "batch"), [(1003, 16), (64, 16), (5, 16)])
def test_each_epoch_has_each_row_once_and_few_batches_mix_lengths(size, batch):
    widths = padded(LENGTHS[:size], [8, 32, 100])
    sampler, updates = BucketSampler(widths, batch, seed=0), range(3 * size // batch + 1)
    batches = [sampler.rows(update) for update in updates]
    epochs = np.concatenate(batches)[: 3 * size].reshape(3, size)
    assert (np.sort(epochs) == np.arange(size)).all() and not np.array_equal(epochs[0], epochs[1])
    assert sum(len(set(widths[rows])) > 1 for rows in batches) <= 3 * 3
    resumed = BucketSampler(widths, batch, seed=0)
    assert all(np.array_equal(resumed.rows(update), batches[update]) for update in reversed(updates))
