"""The kernels of RMSNorm, rotary positions, the residual sum and the gate against their fallbacks, over odd shapes.

tests/models/nn/test_block.py holds both to the models of transformers.
"""

import mindspore
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mindspore import Tensor

from zoo_core import Dropout, kernels, stock_operators
from zoo_core.ops.layers.dropout import DropoutKey

few = settings(max_examples=6)
sizes, small = st.integers(1, 40), st.integers(1, 3)


def normal(seed, *shape):
    return Tensor(np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32))


def check(function, *inputs):
    def objective(*tensors):
        output = function(*tensors)
        return (output * normal(9, *output.shape)).sum(), output

    def outcome():
        (_, output), gradients = mindspore.value_and_grad(objective, tuple(range(len(inputs))), has_aux=True)(*inputs)
        return output, *(gradients if isinstance(gradients, tuple) else [gradients])

    assert kernels.fused("activation")
    found = outcome()
    with stock_operators():
        for ours, stock in zip(found, outcome(), strict=True):
            np.testing.assert_allclose(ours.asnumpy(), stock.asnumpy(), atol=1e-4, rtol=1e-4)


@few
@given(sizes, small, sizes)
@example(70, 3, 131)
def test_rms_norm(rows, heads, width):
    check(lambda x, scale: kernels.rms_norm(x, scale, 1e-2), normal(0, rows, heads, width), normal(1, width))


@few
@given(small, sizes, small, sizes, st.booleans())
@example(2, 70, 3, 33, True)
def test_rotary_positions(rows, tokens, heads, half, shared):
    cosines, sines = (normal(seed, rows, tokens, 1 if shared else heads, 2 * half) for seed in (1, 2))
    check(lambda x: kernels.rotate(x, cosines, sines), normal(0, rows, tokens, heads, 2 * half))


@pytest.mark.parametrize("join", [kernels.add_dropped, kernels.apply_gates], ids=["sum", "gate"])
@few
@given(sizes, sizes, st.sampled_from([0, 0.3]))
@example(203, 131, 0.3)
def test_joining_with_dropout(join, rows, width, p):
    dropout = Dropout(p).set_train()
    DropoutKey(dropout).set(7)
    check(lambda x, y: join(x, y, kernels.dropout_mask(dropout, 2)), normal(0, rows, width), normal(1, rows, width))


@few
@given(sizes, sizes, st.sampled_from([0, 0.3]))
@example(203, 131, 0.3)
def test_a_sum_with_gains(rows, width, p):
    dropout = Dropout(p).set_train()
    DropoutKey(dropout).set(7)
    arrays = normal(0, rows, width), normal(1, rows, width), normal(2, width)
    check(lambda x, y, gains: kernels.add_scaled(x, y, gains, kernels.dropout_mask(dropout, 2)), *arrays)


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="one shape"):
        kernels.add_dropped(normal(0, 2, 3), normal(0, 3), kernels.dropout_mask(None))
    for values, angles in (((1, 2, 4, 6), (1, 2, 2, 6)), ((1, 2, 4, 5), (1, 2, 1, 5))):
        with pytest.raises(ValueError, match="cannot turn"):
            kernels.rotate(normal(0, *values), normal(0, *angles), normal(0, *angles))
