import numpy as np
from mindspore import Tensor

from zoo_core.runtime.parameters import assign
from zoo_models import DeepFm
from zoo_tables.deepfm import PenalisedLoss
from zoo_tables.targets import LogLoss


def test_log_loss_stays_finite_for_extreme_logits():
    network = DeepFm(vocab_size=2, embedding=1, tower=(1,)).build(fields=1)
    assign(network.linear.weight, np.float32([[-200], [200]]))
    batch = {"ids": np.int32([[0], [1], [1]]), "values": np.ones((3, 1), np.float32), "targets": np.float32([1, 0, 1])}
    loss = PenalisedLoss(network, LogLoss(), 0)({name: Tensor(values) for name, values in batch.items()})["rows"]
    np.testing.assert_allclose(loss.asnumpy(), 400, atol=0.01)
