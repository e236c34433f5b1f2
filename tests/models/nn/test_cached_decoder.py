"""The kernels of decoding against numpy. benchmarks/sanitize.py runs this file under AddressSanitizer."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mindspore import Parameter, Tensor
from scipy.special import log_softmax, softmax

from zoo_core import kernels
from zoo_models.nn import cached_decoder
from zoo_models.nn.slots import attend_to_slots, fill_slots

few = settings(max_examples=12)
sizes = st.integers(1, 40)


@pytest.fixture(autouse=True, scope="module")
def kernels_are_there():
    assert kernels.fused("decoding")


@few
@given(sizes, st.integers(1, 3), st.integers(1, 5), sizes | st.sampled_from([64, 203]), sizes, st.integers(0, 5))
def test_each_hypothesis_attends_to_its_own_slots_with_the_new_token_among_them(
    count, groups, sharing, depth, most, biased
):
    rng, heads = np.random.default_rng([count, groups, depth, most]), groups * sharing
    queries = rng.standard_normal((1, count, heads, depth), np.float32)
    keys, values = rng.standard_normal((2, 1, count, groups, depth), np.float32)
    known = rng.standard_normal((50 + count, 2, groups, depth), np.float32)
    bias = rng.standard_normal((heads, max(biased, 1)), np.float32) * bool(biased)
    slots = np.c_[50 + np.arange(count), rng.integers(1, 50, (count, most - 1))].astype(np.int32)
    slots[np.arange(most) >= rng.integers(1, most + 1, (count, 1))] = 0

    cache = Parameter(Tensor(known.copy()), "cache", False)
    fill_slots(Tensor(keys), Tensor(values), cache, Tensor(slots))
    mixed = attend_to_slots(Tensor(queries), cache, Tensor(slots), Tensor(bias) if biased else None, 0.3).asnumpy()

    known[50:] = np.stack([keys[0], values[0]], 1)
    np.testing.assert_array_equal(cache.asnumpy(), known)
    for query, slot_list, found in zip(queries[0], slots, mixed[0], strict=True):
        seen = known[slot_list[slot_list > 0]].astype(np.float64).repeat(sharing, 2)
        scores = 0.3 * np.einsum("hd,khd->hk", query, seen[:, 0]) + bias.take(range(len(seen)), 1, mode="clip")
        np.testing.assert_allclose(found, np.einsum("hk,khd->hd", softmax(scores, axis=1), seen[:, 1]), atol=1e-5)


@few
@given(sizes, st.integers(1, 300))
def test_log_softmax_takes_large_logits(count, words):
    logits = 60 * np.random.default_rng([count, words]).standard_normal((count, words), np.float32)
    found = cached_decoder._log_probabilities(Tensor(logits)).asnumpy()
    np.testing.assert_allclose(found, log_softmax(logits.astype(np.float64), axis=1), atol=1e-4)


@few
@given(st.integers(6, 70), st.integers(0, 60), st.integers(1, 2), st.integers(1, 7), sizes | st.just(64), sizes)
@example(130, 300, 2, 1, 128, 1)
def test_a_slice_of_a_prompt_gets_the_bits_of_its_tokens_one_by_one(count, known, groups, sharing, depth, reach):
    rng, heads = np.random.default_rng([count, known, depth]), groups * sharing
    queries = rng.standard_normal((1, count + 1, heads, depth), np.float32)
    cache = Parameter(Tensor(rng.standard_normal((known + count + 1, 2, groups, depth), np.float32)), "cache", False)
    bias, order = Tensor(rng.standard_normal((heads, reach), np.float32)), 1 + rng.permutation(known + count)
    slots = np.zeros((count + 1, known + count), np.int32)  # the last row is padding
    for row in range(count):
        slots[row, : known + row + 1] = order[known + row :: -1]

    together = attend_to_slots(Tensor(queries), cache, Tensor(slots), bias, 0.3).asnumpy()
    apart = attend_to_slots(Tensor(queries[:, ::-1].copy()), cache, Tensor(slots[::-1].copy()), bias, 0.3).asnumpy()
    np.testing.assert_array_equal(together, apart[:, ::-1])
