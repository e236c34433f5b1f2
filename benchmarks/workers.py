"""The share of an update that two workers spend in collectives, waiting for each other included.

msrun --worker_num=2 --local_worker_num=2 --join=True --tail_worker_log=0 --log_dir=LOGS benchmarks/workers.py SST_2
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from measuring import cpu_model

import zoo_core

STEPS, WARM_UP = 45, 5


class Clock(zoo_core.Callback):
    def __init__(self) -> None:
        self.communicating = 0.0

    def timed(self, collective: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began = time.perf_counter()
            result = collective(*arguments)
            self.communicating += time.perf_counter() - began
            return result

        return call

    def on_step(self, state: zoo_core.TrainState) -> None:
        if state.step == WARM_UP:
            self.communicating, self.began = 0.0, time.perf_counter()
        elif state.step == STEPS:
            whole, part = (
                1000 * each / (STEPS - WARM_UP) for each in (time.perf_counter() - self.began, self.communicating)
            )
            size = sum(weight.nbytes for weight in state.network.trainable_params()) / 1e6
            print(f"{part:.0f} ms of {whole:.0f} ms ({part / whole:.0%}) for {size:.1f} MB of gradients", flush=True)


def main() -> None:
    print(cpu_model(), flush=True)
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[int(os.environ["RANK_ID"]) :: 2])
    from zoo_core.runtime.collectives import join

    group, clock = join("cpu"), Clock()
    for name in ("total", "total_of_tensors"):
        setattr(group, name, clock.timed(getattr(group, name)))
    with tempfile.TemporaryDirectory() as folder:
        weights = "google/bert_uncased_L-2_H-128_A-2"
        zoo_core.train(
            "bert-glue", data=sys.argv[1], init_from=weights, steps=STEPS, evaluate=False, out=folder, callbacks=[clock]
        )


if __name__ == "__main__":
    main()
