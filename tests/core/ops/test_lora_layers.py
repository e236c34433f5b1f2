"""Every kind of dense layer with LoRA's factors, against the same network with the merged matrices."""

import mindspore
import numpy as np
import pytest
from mindspore import Parameter, Tensor, mint, nn

from zoo_core import Compiled, kernels
from zoo_core.ops.lora import DOWN, UP, add_factors, dense_matrices, embedding_tables
from zoo_core.runtime.compiled import eager
from zoo_core.runtime.parameters import arrays_of, assign, parameters_of
from zoo_models import Dense, Embedding, linear

RANK, SCALE = 3, 1.5


class Doubled(nn.Dense):
    def construct(self, x):
        return super().construct(x) * 2


class Network(nn.Cell):
    def __init__(self):
        super().__init__()
        self.ours, self.stock = Dense(6, 8), nn.Dense(8, 8, activation="sigmoid")
        self.linear, self.subclass = mint.nn.Linear(8, 8, bias=False), Doubled(8, 8)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.table, self.stock_table = Embedding(9, 8, sparse=True), nn.Embedding(9, 8)
        self.ids = Tensor(np.array([[1, 8, 1, 0], [3, 3, 2, 1]], np.int32))
        self.read = nn.CellList([Dense(8, 5, bias=False)])

    def construct(self, x):
        x = self.subclass(self.linear(self.stock(self.ours(x))))
        x = x + self.table(self.ids).reshape(x.shape) + self.stock_table(self.ids)
        return linear(self.attention(x, x, x)[0], self.read[0].weight)


class Gradients(nn.Cell):
    def __init__(self, network):
        super().__init__(auto_prefix=False)
        self.network = network
        self.paths = [path for path, weight in parameters_of(network).items() if weight.requires_grad]
        self.differentiate = mindspore.value_and_grad(self.loss, 0, network.trainable_params())

    def loss(self, x):
        return (self.network(x) ** 2).sum()

    def construct(self, x):
        return self.differentiate(x)


def gradients(network, x):
    cell = Gradients(network)
    loss, (of_input, of_weights) = Compiled(cell)(x)
    return loss, of_input, dict(zip(cell.paths, of_weights, strict=True))


def adapted_and_merged(convert):
    rng, adapted, merged = np.random.default_rng(0), Network(), Network()
    if convert:
        kernels.convert(adapted)
    matrices = dense_matrices(adapted) | embedding_tables(adapted)
    add_factors([(each, np.zeros((RANK, getattr(*each).shape[1]), np.float32)) for each in matrices.values()], SCALE)
    for weight in parameters_of(adapted).values():
        assign(weight, rng.normal(0, 0.3, weight.shape))
    values = arrays_of(parameters_of(adapted))
    for path, weight in parameters_of(merged).items():
        assign(weight, values[path] + (SCALE * values[path + UP] @ values[path + DOWN] if path in matrices else 0))
    return adapted, merged, list(matrices)


@pytest.mark.parametrize(
    ("convert", "mode"),
    [
        (True, "eager"),
        (False, "eager"),
        pytest.param(True, "graph", marks=pytest.mark.end_to_end),
        pytest.param(False, "graph", marks=pytest.mark.slow),
    ],
)
def test_values_and_gradients_are_those_of_the_merged_network(convert, mode):
    adapted, merged, paths = adapted_and_merged(convert)
    assert len(paths) == 9
    x = np.random.default_rng(1).normal(size=(2, 4, 6)).astype(np.float32)
    with eager():
        expected_loss, expected_input, expected = gradients(merged, x)
    with eager(mode == "eager"):
        loss, of_input, found = gradients(adapted, x)
    values = arrays_of(parameters_of(adapted))
    for path in paths:  # the chain rule
        of_matrix = SCALE * expected.pop(path)
        expected |= {path + DOWN: values[path + UP].T @ of_matrix, path + UP: of_matrix @ values[path + DOWN].T}
    assert found.keys() == expected.keys()
    np.testing.assert_allclose(loss, expected_loss, rtol=1e-4)
    np.testing.assert_allclose(of_input, expected_input, rtol=1e-3, atol=1e-4)
    for path in expected:
        np.testing.assert_allclose(found[path], expected[path], rtol=1e-3, atol=2e-4, err_msg=path)


def test_setting_an_adapted_matrix_replaces_it_with_its_update():
    network, _, _ = adapted_and_merged(convert=True)
    network.ours.weight.set_data(Tensor(np.ones((8, 6), np.float32)))
    np.testing.assert_array_equal(network.ours.weight.asnumpy(), 1)


def test_a_tied_matrix_is_not_adapted():
    network = nn.SequentialCell(nn.Embedding(5, 4), nn.Dense(4, 4), kernels.DenseLayer(Parameter(np.ones((5, 4)))))
    assert list(dense_matrices(network)) == ["1.weight", "2.weight"]
    network[2].weight = network[0].embedding_table
    assert list(dense_matrices(network)) == ["1.weight"]
