"""Calls `predict` from several threads at once, and counts the answers that differ from those of one thread.

Meanwhile one more thread loads, scores and drops the model again and again. With --sizes, the calls have ever new sizes
instead, from one thread, to show that memory stays level.
"""

import argparse
import gc
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

import zoo_core

WORDS = ["the", "film", "was", "good", "bad", "plot", "really", "a", "dull", "fine", "story"]


def texts(rng: np.random.Generator, count: int) -> list[str]:
    return [" ".join(rng.choice(WORDS, rng.integers(1, 60))) for _ in range(count)]


def megabytes() -> int:
    return psutil.Process().memory_info().rss // 10**6


def from_threads(run: str, calls: int, threads: int) -> None:
    model, rng, done = zoo_core.load(run), np.random.default_rng(0), threading.Event()
    requests = [texts(rng, 200 if number % 100 == 0 else rng.integers(1, 5)) for number in range(500)]
    expected = list(map(model.predict, requests))

    def reload() -> None:
        while not done.wait(5):
            zoo_core.load(run).evaluate(batch_size=4)
            gc.collect()

    def is_wrong(number: int) -> bool:
        return model.predict(requests[number % len(requests)]) != expected[number % len(requests)]

    began = time.monotonic()
    with ThreadPoolExecutor(threads + 1) as pool:
        reloading = pool.submit(reload)
        try:
            wrong = sum(pool.map(is_wrong, range(calls)))
        finally:
            done.set()
        reloading.result()
    print(f"{wrong} of {calls:,} calls from {threads} threads were wrong, in {time.monotonic() - began:.0f} s.")


def of_any_size(run: str, calls: int) -> None:
    model, rng = zoo_core.load(run), np.random.default_rng(0)
    for number in range(1, calls + 1):
        model.predict(texts(rng, int(4000 ** rng.random())))
        if number % (calls // 10) == 0:
            print(f"{megabytes()} MB after {number:,} calls", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--sizes", action="store_true", help="from 1 to 4,000 rows in each call")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trained = zoo_core.train("bert-glue", preset="tiny", out=f"{folder}/run").run
        of_any_size(trained, args.calls) if args.sizes else from_threads(trained, args.calls, args.threads)
