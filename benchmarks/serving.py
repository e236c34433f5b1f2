"""Puts a bounded load on `zoo serve`, on loopback, and holds every answer to `model.predict`. It needs Linux.

python benchmarks/serving.py speed RUN ../shared/data/sst-2 [--precision P]
python benchmarks/serving.py soak RUN ../shared/data/sst-2 [--requests 100000]

RUN turns a text into a vector, so that the answer to another client's text would be seen.
"""

import argparse
import asyncio
import json
import random
import re
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import psutil
import uvloop
from measuring import cpu_model
from predicting import texts_of

import zoo_core

CLIENTS, ROUNDS, MOST_SECONDS = 32, 5, 1800


class Client:
    """As light as can be, since it shares the machine with the server."""

    def __init__(self, port: int) -> None:
        self._port, self._streams = port, None

    async def send(self, body: bytes, missing: int = 0) -> None:
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        head = f"POST /predict HTTP/1.1\r\nHost: here\r\nContent-Length: {len(body) + missing}\r\n\r\n"
        self._streams[1].write(head.encode() + body)

    async def ask(self, body: bytes) -> tuple[int, bytes]:
        await self.send(body)
        head = await self._streams[0].readuntil(b"\r\n\r\n")
        return int(head[9:12]), await self._streams[0].readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))

    def drop(self) -> None:
        if self._streams:
            self._streams[1].transport.abort()
        self._streams = None


class Bench:
    def __init__(self, model: Any, texts: Sequence[str], port: int, server: psutil.Process) -> None:
        self.model, self.texts, self.port, self.server = model, texts, port, server
        self.vectors = np.array([answer["prediction"] for answer in model.predict(texts)])
        self.tolerance = 1e-3 * np.abs(self.vectors).max()
        if (
            min(np.abs(self.vectors[n + 1 :] - own).max(1).min() for n, own in enumerate(self.vectors[:-1]))
            < 2 * self.tolerance
        ):
            raise SystemExit("Two texts get nearly the same vector, so a swapped answer would not be seen.")

    def body(self, *rows: int) -> bytes:
        return orjson.dumps({"inputs": [self.texts[row] for row in rows]})

    def check(self, rows: Sequence[int], status: int, content: bytes) -> None:
        assert status == 200, content
        found = np.array([answer["prediction"] for answer in orjson.loads(content)])
        assert len(found) == len(rows) and np.abs(found - self.vectors[list(rows)]).max() <= self.tolerance, rows

    async def speed(self) -> None:
        clients, rates, lone = [Client(self.port) for _ in range(CLIENTS)], [], []
        for _ in range(ROUNDS + 1):  # the first one warms up
            began = time.perf_counter()
            self.model.predict(self.texts)
            in_bulk, replies, rows = time.perf_counter() - began, {}, iter(range(len(self.texts)))

            async def keep_asking(client: Client, rows: Any = rows, replies: Any = replies) -> None:
                for row in rows:
                    replies[row] = await client.ask(self.body(row))

            await asyncio.sleep(0.2)  # until the threads of the other side have stopped spinning
            began = time.perf_counter()
            await asyncio.gather(*map(keep_asking, clients))
            rates.append([len(self.texts) / own for own in (in_bulk, time.perf_counter() - began)])
            for row, reply in replies.items():
                self.check([row], *reply)
            lone.append([await self._one_by_one(None), await self._one_by_one(clients[0])])
            await asyncio.sleep(0.2)
        (bulk, served), (called, asked) = np.median(rates[1:], 0), np.median(lone[1:], 0)
        print(f"Rows a second: {bulk:.0f} in bulk, {served:.0f} for {CLIENTS} clients ({served / bulk:.0%}).")
        print(f"One row: {called:.2f} ms in Python, {asked:.2f} ms over HTTP ({asked - called:+.2f} ms).")

    async def _one_by_one(self, client: Client | None) -> float:
        await asyncio.sleep(0.2)
        seconds = []
        for row, text in enumerate(self.texts[:100]):
            began = time.perf_counter()
            if client:
                orjson.loads((await client.ask(self.body(row)))[1])
            else:
                self.model.predict([text])
            seconds.append(time.perf_counter() - began)
        return 1000 * statistics.median(seconds)

    async def soak(self, requests: int) -> None:
        numbers, seen, memory = iter(range(requests)), Counter(), []
        bad = [
            (400, b'{"inputs": ['),
            (422, b'{"inputs": ["fine", 7]}'),
            (413, b'{"inputs": ["%s"]}' % (b"a" * 50_001)),
        ]
        bad.append((422, b'{"inputs": ["fine", ["a", "b", "c"]]}'))  # only the model sees this one, inside a batch

        async def keep_asking(client: Client) -> None:
            for number in numbers:
                rng = random.Random(number)
                if number % (requests // 10) == 0:
                    memory.append(self.server.memory_info().rss / 1e6)
                rows, chance = rng.sample(range(len(self.texts)), rng.choice((1, 1, 1, 2, 3))), rng.random()
                if chance < 0.03:
                    await client.send(self.body(*rows), missing=rng.choice((0, 5)))
                    await asyncio.sleep(rng.random() / 200)
                    client.drop()
                    seen["dropped"] += 1
                elif chance < 0.08:
                    status, body = rng.choice(bad)
                    assert (await client.ask(body))[0] == status, body[:50]
                    seen["refused"] += 1
                else:
                    self.check(rows, *await client.ask(self.body(*rows)))
                    seen["right"] += 1
            client.drop()

        began = time.perf_counter()
        await asyncio.gather(*(keep_asking(Client(self.port)) for _ in range(CLIENTS)))
        memory.append(self.server.memory_info().rss / 1e6)
        print(f"{requests:,} requests in {time.perf_counter() - began:.0f} s: {dict(seen)}, and none wrong.")
        print("The server's memory in MB after each tenth:", *(f"{own:.0f}" for own in memory))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=("speed", "soak"))
    parser.add_argument("run")
    parser.add_argument("data", type=Path, help="a folder whose dev file has the texts")
    parser.add_argument("--precision")
    parser.add_argument("--requests", type=int, default=100_000)
    args = parser.parse_args()
    texts = list(dict.fromkeys(texts_of(args.data)))
    precision = {"precision": args.precision} if args.precision else {}
    command = [sys.executable, "-m", "zoo_core", "serve", args.run, "--port", "0", "--json"]
    command += ["--precision", args.precision] if args.precision else []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            model = zoo_core.load(args.run, **precision)
            port = int(json.loads(server.stdout.readline())["url"].rpartition(":")[2])
            bench = Bench(model, texts, port, psutil.Process(server.pid))
            print(cpu_model())
            work = bench.speed() if args.work == "speed" else bench.soak(args.requests)
            uvloop.run(asyncio.wait_for(work, MOST_SECONDS))
        finally:
            server.send_signal(signal.SIGTERM)
    print(f"After SIGTERM the server exited with {server.returncode}.")


if __name__ == "__main__":
    main()
