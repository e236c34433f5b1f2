"""Four small networks in plain MindSpore that know nothing of zoo, and a recipe for them. The tests use them too.

Each takes (rows, steps, width), which the U-Net reads as an image of one channel. twins/plain_networks.py has the same
networks in PyTorch.
"""

from functools import partial

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_arrays import ArrayRecipe


class Recurrent(nn.Cell):
    def __init__(self, kind: type[nn.Cell], width: int, outputs: int, hidden: int = 128) -> None:
        super().__init__()
        self.rnn = kind(width, hidden, 2, batch_first=True, bidirectional=True)
        self.score, self.head = nn.Dense(2 * hidden, 1), nn.Dense(2 * hidden, outputs)

    def construct(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        states, _ = self.rnn(x, seq_length=lengths)
        shares = ops.softmax(self.score(ops.tanh(states)), 1)
        return self.head((shares * states).sum(1))


class Transformer(nn.Cell):
    def __init__(self, width: int, outputs: int, hidden: int = 256) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(hidden, 4, 4 * hidden, 0.1, batch_first=True)
        self.embed, self.encoder = nn.Dense(width, hidden), nn.TransformerEncoder(layer, 2)
        self.head = nn.Dense(hidden, outputs)

    def construct(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(self.embed(x)).mean(1))


def _stage(inputs: int, outputs: int) -> nn.Cell:
    return nn.SequentialCell(nn.Conv2d(inputs, outputs, 3, has_bias=True), nn.GroupNorm(8, outputs), nn.ReLU())


class UNet(nn.Cell):
    def __init__(self, width: int, outputs: int, hidden: int = 32) -> None:
        super().__init__()
        self.first, self.middle = _stage(1, hidden), _stage(hidden, 2 * hidden)
        self.up = nn.Conv2dTranspose(2 * hidden, hidden, 2, stride=2, has_bias=True)
        self.last, self.head = _stage(2 * hidden, hidden), nn.Dense(hidden, outputs)

    def construct(self, x: Tensor) -> Tensor:
        fine = self.first(x.expand_dims(1))
        coarse = self.middle(ops.max_pool2d(fine, 2, 2))
        return self.head(self.last(ops.cat((fine, self.up(coarse)), 1)).mean((2, 3)))


NETWORKS = {
    "bilstm": partial(Recurrent, nn.LSTM),
    "bigru": partial(Recurrent, nn.GRU),
    "transformer": Transformer,
    "unet": UNet,
}


class Plain(ArrayRecipe):
    """Tells noise from noise with a ramp."""

    kind: str = "bilstm"
    """One of NETWORKS."""
    hidden: int = 0
    """The width inside the network, or 0 for that of the benchmark."""
    side: int = 64
    """The steps and the width of a sample."""

    def network(self, shape: tuple[int, ...], outputs: int) -> nn.Cell:
        return NETWORKS[self.kind](shape[-1], outputs, *([self.hidden] if self.hidden else []))

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        classes = np.arange(128) % 2
        noise = np.random.default_rng(0).standard_normal((len(classes), self.side, self.side))
        return (noise + classes[:, None, None] * np.linspace(-1, 1, self.side)).astype(np.float32), classes
