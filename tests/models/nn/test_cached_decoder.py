"""The kernels of decoding against numpy. benchmarks/sanitize.py runs this file under AddressSanitizer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mindspore import Parameter, Tensor
from scipy.special import log_softmax, softmax

from zoo_core import kernels
from zoo_models.nn import cached_decoder

few = settings(max_examples=12)
sizes = st.integers(1, 40)


@pytest.fixture(autouse=True, scope="module")
def kernels_are_there():
    assert kernels.fused("decoding"), "these tests need a C compiler"


@few
@given(sizes, st.integers(1, 4), sizes, sizes)
def test_each_hypothesis_attends_to_its_own_slots_with_the_new_token_among_them(count, heads, depth, most):
    rng = np.random.default_rng([count, heads, depth, most])
    queries, keys, values = rng.standard_normal((3, count, heads * depth), np.float32)
    known = rng.standard_normal((50 + count, 2, heads, depth), np.float32)
    slots = np.c_[50 + np.arange(count), rng.integers(1, 50, (count, most - 1))].astype(np.int32)
    slots[np.arange(most) >= rng.integers(1, most + 1, (count, 1))] = 0

    cache = Parameter(Tensor(known.copy()), "cache", False)
    cached_decoder._fill(cache, (Tensor(keys), Tensor(values)), Tensor(slots))
    mixed = cached_decoder._attend(Tensor(queries), cache, Tensor(slots)).asnumpy()

    known[50:] = np.stack([keys, values], 1).reshape(count, 2, heads, depth)
    np.testing.assert_array_equal(cache.asnumpy(), known)
    for query, slot_list, found in zip(queries.reshape(count, heads, depth), slots, mixed, strict=True):
        seen = known[slot_list[slot_list > 0]].astype(np.float64)
        shares = softmax(np.einsum("hd,khd->hk", query, seen[:, 0]) / np.sqrt(depth), axis=1)
        np.testing.assert_allclose(found, np.einsum("hk,khd->hd", shares, seen[:, 1]).ravel(), atol=1e-5)


@few
@given(sizes, st.integers(1, 300))
def test_log_softmax_takes_large_logits(count, words):
    logits = 60 * np.random.default_rng([count, words]).standard_normal((count, words), np.float32)
    found = cached_decoder._log_softmax(Tensor(logits)).asnumpy()
    np.testing.assert_allclose(found, log_softmax(logits.astype(np.float64), axis=1), atol=1e-4)
