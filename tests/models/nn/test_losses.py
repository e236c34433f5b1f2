import mindspore
import numpy as np
import pytest
from mindspore import Tensor

from zoo_core import metrics
from zoo_models.nn.losses import word_losses


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_word_losses_and_their_gradients_equal_the_formula(smoothing):
    rng = np.random.default_rng(0)
    hidden, table, bias = (rng.normal(size=shape).astype(np.float32) for shape in ((6, 4), (9, 4), 9))
    targets = rng.integers(9, size=6)
    wanted = np.where(np.arange(9) == targets[:, None], 1 - smoothing, smoothing / 8)
    logs = metrics.log_softmax(hidden @ table.T + bias)
    slopes = np.exp(logs) - wanted

    def total(*inputs):
        return word_losses(*inputs, Tensor(targets), smoothing).sum()

    value, gradients = mindspore.value_and_grad(total, (0, 1, 2))(*map(Tensor, (hidden, table, bias)))
    assert float(value) == pytest.approx(-(wanted * logs).sum(), rel=1e-5)
    for ours, theirs in zip(gradients, (slopes @ table, slopes.T @ hidden, slopes.sum(0)), strict=True):
        np.testing.assert_allclose(ours.asnumpy(), theirs, atol=1e-5)
