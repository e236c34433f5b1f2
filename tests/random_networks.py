"""Small networks in plain MindSpore that a seed puts together, with the habits that make a network hard to record."""

import random

import numpy as np
from mindspore import Tensor, float32, nn, ops

from zoo_arrays import ArrayRecipe

WIDTH = 8
ENTRY_POINTS = {"recipes": {"random-network": "random_networks:RandomRecipe"}}


class Across(nn.Cell):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def construct(self, x):
        return self.cell(x.swapaxes(1, 2)).swapaxes(1, 2)


class Attending(nn.Cell):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)

    def construct(self, x):
        return x + self.attention(x, x, x)[0]


class Recurring(nn.Cell):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(WIDTH, WIDTH, batch_first=True)

    def construct(self, x):
        return self.rnn(x)[0]


CELLS = (
    lambda: nn.Dense(WIDTH, WIDTH),
    lambda: nn.Dense(WIDTH, WIDTH, has_bias=False, activation="relu"),
    lambda: nn.LayerNorm((WIDTH,)),
    nn.GELU,
    nn.ELU,
    lambda: nn.Softmax(1),
    lambda: Across(nn.Conv1d(WIDTH, WIDTH, 3, has_bias=True)),
    lambda: Across(nn.GroupNorm(2, WIDTH)),
    Attending,
    Recurring,
)


class Masked(nn.Cell):
    """Reads a mask that the network has left in its attribute."""

    def construct(self, x):
        return x * self.mask


def with_kept_mask(network, x, first):
    network.masked.mask = (first > 0).astype(float32)
    return network.masked(x)


def with_hooks_output(network, x, first):
    if not network.seen:
        network.cell_list[0].register_forward_hook(lambda cell, inputs, output: network.seen.update(last=output))
    network.cell_list[0](first)
    return x + network.seen["last"]


def written_through_a_view(network, x, first):
    if not network.training:
        x = x * 1
        x.swapaxes(1, 2)[:, 0] = first[..., 1]
    return x


def written_into_zeros(network, x, first):
    if network.training:
        return x
    shifted = ops.zeros(x.shape, float32)
    shifted[:, 1:] = x[:, :-1] if x.shape[1] > 1 else 0
    return shifted + x


def added_in_place(network, x, first):
    x += first
    x *= 0.5
    return x


def with_positions(network, x, first):
    return x + Tensor(np.sin(np.arange(x.shape[1], dtype=np.float32)))[:, None]


def unknown_to_zoo(network, x, first):
    return ops.cumsum(x, 1) / 4 + ops.sort(x, 1)[0] + ops.triu(x)


PLAIN_STEPS = (
    added_in_place,
    with_positions,
    lambda network, x, first: x - x.mean(1, True),
    lambda network, x, first: ops.cat((x[..., 3:], first[..., :3]), 2),
    lambda network, x, first: ops.matmul(ops.softmax(x @ first.swapaxes(1, 2), -1), x),
    lambda network, x, first: ops.where(first > 0, x, ops.sigmoid(x)),
    unknown_to_zoo,
    lambda network, x, first: x[:, ::-1] + x[:, :1],
    lambda network, x, first: x if x.shape[1] < 5 else -x,
    lambda network, x, first: x * 2 if len(x[:, ::2][0]) % 3 == 0 else x,
    lambda network, x, first: x.reshape(x.shape[0], -1).reshape(first.shape) / x.shape[1] ** 0.5,
)
HARD_STEPS = (
    with_kept_mask,
    with_hooks_output,
    written_through_a_view,
    written_into_zeros,
    lambda network, x, first: x * Tensor(np.sign(first.asnumpy())),
)


def plan_of(seed):
    """Returns what makes each cell, and the steps, which are functions or the numbers of cells."""
    rng = random.Random(seed)
    steps = [0, 1, 2, rng.randrange(3), *rng.sample(PLAIN_STEPS, 3)]  # so one cell is called twice
    steps += [] if seed % 2 else [HARD_STEPS[seed // 2 % len(HARD_STEPS)]]
    rng.shuffle(steps)
    return [CELLS[0], *rng.sample(CELLS, 2)], steps


class RandomNetwork(nn.Cell):
    """Maps (rows, steps, WIDTH) to (rows, outputs). An even seed's network has one of HARD_STEPS."""

    def __init__(self, seed, outputs=3):
        super().__init__()
        makers, self.plan = plan_of(seed)
        self.cell_list = nn.CellList([make() for make in makers])
        self.masked, self.head, self.seen = Masked(), nn.Dense(WIDTH, outputs), {}

    def construct(self, first):
        x = first
        for step in self.plan:
            x = self.cell_list[step](x) if isinstance(step, int) else step(self, x, first)
        return self.head(x.amax(1) + x[:, -1])


class RandomRecipe(ArrayRecipe):
    """Trains a RandomNetwork."""

    plan: int = 0
    """The seed of the network."""

    def network(self, shape, outputs):
        return RandomNetwork(self.plan, outputs)

    def sample(self):
        return np.random.default_rng(0).standard_normal((24, 6, WIDTH), np.float32), np.arange(24) % 3
