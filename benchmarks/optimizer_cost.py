"""Times one update of each optimizer beside MindSpore's own Adam, on 16 matrices of BERT-base's largest shape."""

import os
import time
from collections.abc import Callable

os.environ.setdefault("GLOG_v", "3")

import mindspore
import numpy as np
from measuring import cpu_model
from mindspore import Parameter, Tensor, nn

from zoo_core import Compiled, registry
from zoo_core.step.step import _Apply

SHAPE, COUNT = (3072, 768), 16


def weights() -> dict[str, Parameter]:
    return {f"w{n}": Parameter(Tensor(np.full(SHAPE, 0.1, np.float32)), name=f"w{n}") for n in range(COUNT)}


def milliseconds(update: Callable[..., object], *arguments: object) -> float:
    times = []
    for _ in range(12):
        began = time.perf_counter()
        update(*arguments)
        times.append(time.perf_counter() - began)
    return 1000 * min(times)


def main() -> None:
    gradients = tuple(Tensor(np.full(SHAPE, 0.01, np.float32)) for _ in range(COUNT))
    print(f"{COUNT * SHAPE[0] * SHAPE[1]:,} parameters on {cpu_model()}")
    for decay in (0.0, 0.01):
        stock = nn.Adam(list(weights().values()), weight_decay=decay)
        cost = milliseconds(stock.compile_and_run, mindspore.mutable(gradients))
        print(f"{'nn.Adam':18} decay {decay:.2f} {cost:6.1f} ms")
    for entry in registry.entries("optimizer"):
        optimizer = entry.load()()
        scalars = {name: np.float32(value) for name, value in optimizer.scalars(1e-4, 1).items()}
        cost = milliseconds(Compiled(_Apply(weights(), optimizer, [])), gradients, scalars)
        print(f"{entry.name:18} decay {optimizer.weight_decay:.2f} {cost:6.1f} ms")


if __name__ == "__main__":
    main()
