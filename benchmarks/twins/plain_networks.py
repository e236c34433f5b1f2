"""Times the PyTorch twin of one of ../plain_networks.py, in training and on one row: plain_networks.py NETWORK STEPS.

Its batches are ready before the clock starts, and the first step is left out, as in zoo. One row goes from a numpy
array to probabilities in inference mode, where PyTorch runs a Transformer layer as one fused operator.
"""

import json
import sys
import time
from functools import partial

import numpy as np
import torch
from one_row import one_row_ms
from torch import Tensor, nn
from torch.nn import functional

BATCH, SIDE, CLASSES = 32, 64, 2


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.Module]) -> None:
        super().__init__()
        self.rnn = kind(SIDE, 128, 2, batch_first=True, bidirectional=True)
        self.score, self.head = nn.Linear(256, 1), nn.Linear(256, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        states, _ = self.rnn(x)
        shares = self.score(states.tanh()).softmax(1)
        return self.head((shares * states).sum(1))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(256, 4, 1024, 0.1, batch_first=True)
        self.embed, self.encoder = nn.Linear(SIDE, 256), nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(256, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(self.embed(x)).mean(1))


def _stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.middle = _stage(1, 32), _stage(32, 64)
        self.up = nn.ConvTranspose2d(64, 32, 2, stride=2)
        self.last, self.head = _stage(64, 32), nn.Linear(32, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.first(x.unsqueeze(1))
        coarse = self.middle(functional.max_pool2d(fine, 2, 2))
        return self.head(self.last(torch.cat((fine, self.up(coarse)), 1)).mean((2, 3)))


NETWORKS = {
    "bilstm": partial(Recurrent, nn.LSTM),
    "bigru": partial(Recurrent, nn.GRU),
    "transformer": Transformer,
    "unet": UNet,
}


def examples_per_second(network: nn.Module, steps: int) -> float:
    optimizer, ends = torch.optim.AdamW(network.parameters(), 1e-3, fused=True), []
    for inputs in torch.randn(steps, BATCH, SIDE, SIDE):
        functional.cross_entropy(network(inputs), torch.arange(BATCH) % CLASSES).backward()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    return BATCH * (steps - 1) / (ends[-1] - ends[0])


def main() -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    network = NETWORKS[sys.argv[1]]()
    speed = examples_per_second(network, int(sys.argv[2]))
    network.eval()
    rows = np.random.default_rng(0).standard_normal((8, SIDE, SIDE), np.float32)
    with torch.inference_mode():
        one_ms = one_row_ms(lambda row: network(torch.from_numpy(row)[None]).softmax(1).tolist(), rows)
    print(json.dumps({"examples_per_second": speed, "one_ms": one_ms}))


if __name__ == "__main__":
    main()
