import numpy as np
import pytest
from mindspore import Tensor, nn

from zoo_core import Compiled, Dropout, Frozen
from zoo_core.ops.layers.dropout import DropoutKey
from zoo_core.runtime.parameters import parameters_of, set_training

ONES = np.ones((1001, 99), np.float32)


class Layers(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.frozen = Dropout(0.25), Dropout(0.25), Frozen(Dropout(0.25))

    def construct(self, values):
        return self.first(values), self.second(values), self.first(values, 1), self.frozen(values)


@pytest.fixture(scope="module")
def masks():
    layers = Layers()
    key, compiled = DropoutKey(layers), Compiled(layers)
    set_training(layers, True)
    assert parameters_of(layers) == {}
    return lambda number: key.set(number) or compiled(ONES)


def test_it_drops_its_share_and_keeps_the_mean(masks):
    mask = masks(1)[0]
    assert np.unique(mask) == pytest.approx([0, 4 / 3])
    assert (mask == 0).mean() == pytest.approx(0.25, abs=0.01)


def test_the_same_key_gives_the_same_mask(masks):
    first = masks(1)[0]
    masks(2)
    np.testing.assert_array_equal(masks(1)[0], first)


def test_keys_layers_salts_and_neighbours_are_uncorrelated(masks):
    first, second, salted, _ = masks(1)
    for other in (second, salted, masks(2)[0], np.roll(first, 1), np.roll(first, 64)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02


def test_each_element_is_dropped_equally_often(masks):
    shares = np.mean([masks(key)[0] == 0 for key in range(200)], axis=0)
    assert shares.std() == pytest.approx(np.sqrt(0.25 * 0.75 / 200), rel=0.1)


def test_a_frozen_part_never_drops(masks):
    np.testing.assert_array_equal(masks(1)[3], ONES)


def test_outside_the_runner_it_is_ordinary_dropout():
    layer = Dropout(0.5)
    np.testing.assert_array_equal(layer(Tensor(ONES)).asnumpy(), ONES)
    assert (layer.set_train()(Tensor(ONES)).asnumpy() == 0).mean() == pytest.approx(0.5, abs=0.02)
