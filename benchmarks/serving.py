"""Puts a bounded load on `zoo serve`, on loopback, and holds every answer to `model.predict`. It needs Linux.

python benchmarks/serving.py speed RUN ../shared/data/sst-2 [--precision P]
python benchmarks/serving.py soak RUN ../shared/data/sst-2 [--requests 100000]
python benchmarks/serving.py heavy RUN [--seconds 15]

For speed and soak, RUN turns a text into a vector, so that the answer to another client's text would be seen. For heavy
it takes texts, pairs or images, and only the waits of small requests beside the heaviest ones are measured.
"""

import argparse
import asyncio
import base64
import gzip
import io
import json
import random
import re
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import psutil
import uvloop
from measuring import cpu_model
from PIL import Image
from predicting import texts_of

import zoo_core

CLIENTS, ROUNDS, MOST_SECONDS = 32, 5, 1800
SENTENCE = "The film was long, and Ada Lovelace watched it twice in Paris. "


class Client:
    """As light as can be, since it shares the machine with the server."""

    def __init__(self, port: int) -> None:
        self._port, self._streams = port, None

    async def send(self, body: bytes, missing: int = 0, path: str = "/predict") -> None:
        """An empty body makes it a GET."""
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
        head += "Content-Encoding: gzip\r\n" * body.startswith(b"\x1f\x8b")
        head += f"Content-Length: {len(body) + missing}\r\n\r\n"
        self._streams[1].write(head.encode() + body)

    async def ask(self, body: bytes, path: str = "/predict") -> tuple[int, bytes]:
        await self.send(body, path=path)
        head = await self.read_until(b"\r\n\r\n")
        return int(head[9:12]), await self._streams[0].readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))

    async def read_until(self, end: bytes) -> bytes:
        return await self._streams[0].readuntil(end)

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
            min(np.abs(self.vectors[n + 1 :] - vector).max(1).min() for n, vector in enumerate(self.vectors[:-1]))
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
            rates.append([len(self.texts) / seconds for seconds in (in_bulk, time.perf_counter() - began)])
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
        print("The server's memory in MB after each tenth:", *(f"{size:.0f}" for size in memory))


def heavy_loads(kind: str, limits: dict[str, int]) -> Iterator[tuple[str, int, Any]]:
    """What each is, its number of clients and its body."""
    if kind == "image":
        side = int(limits["pixels"] ** 0.5)
        yield "10 images of the most pixels", 4, {"inputs": [png(side)] * 10}
        yield "The most small images", 2, {"inputs": [png(224)] * limits["rows"]}
    else:
        longest = (SENTENCE * limits["text"])[: limits["text"]]
        share = longest[: limits["body"] // limits["rows"] - 100]
        yield "The most texts, filling the body", 2, {"inputs": [as_input(share, kind)] * limits["rows"]}
        yield "30 of the longest texts", 1, {"inputs": [as_input(longest, kind)] * 30}
        yield "One of the longest texts", 30, {"inputs": [as_input(longest, kind)]}
    yield "The most numbers", 2, {"inputs": [[0.5] * (limits["values"] // 2048 - 20)] * 2048}
    yield "The most strings", 2, {"inputs": [["ab"] * (limits["values"] - 100)]}
    yield "A body full of empty lists", 2, {"inputs": [[]] * (limits["body"] // 3 - 10)}


def as_input(text: str, kind: str) -> Any:
    return ["Who?", text] if kind == "pair" else text


def png(side: int) -> str:
    Image.new("RGBA", (side, side), (200, 90, 30, 128)).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


async def heavy(port: int, kind: str, server: psutil.Process, seconds: float) -> None:
    """Each load runs for so many seconds, and then its clients leave."""
    limits = orjson.loads((await Client(port).ask(b"", "/models"))[1])["limits"]
    small = orjson.dumps({"inputs": [png(64) if kind == "image" else as_input("Hello", kind)]})
    for name, clients, body in heavy_loads(kind, limits):
        packed, statuses = gzip.compress(orjson.dumps(body), 1), Counter()
        loads = [asyncio.create_task(keep_loading(port, packed, statuses)) for _ in range(clients)]
        health, word = await asyncio.gather(
            worst_wait(port, b"", "/health", seconds), worst_wait(port, small, "/predict", seconds)
        )
        memory = server.memory_info().rss / 1e6
        for load in loads:
            load.cancel()
        print(
            f"{name}, from {clients}: /health {health:.3f} s, a small request {word:.3f} s at worst. "
            f"{memory:.0f} MB. Heavy requests answered: {dict(statuses)}",
            flush=True,
        )
        await asyncio.sleep(2)


async def keep_loading(port: int, body: bytes, statuses: Counter[int]) -> None:
    client = Client(port)
    try:
        while True:
            statuses[(await client.ask(body))[0]] += 1
            await asyncio.sleep(0.1)
    finally:
        client.drop()


async def worst_wait(port: int, body: bytes, path: str, seconds: float) -> float:
    client, worst, end = Client(port), 0.0, time.perf_counter() + seconds
    while (began := time.perf_counter()) < end:
        status, content = await client.ask(body, path)
        assert status == 200, content
        worst = max(worst, time.perf_counter() - began)
        await asyncio.sleep(0.05)
    client.drop()
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=("speed", "soak", "heavy"))
    parser.add_argument("run")
    parser.add_argument("data", type=Path, nargs="?", help="a folder whose dev file has the texts")
    parser.add_argument("--precision")
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=15, help="of each heavy load")
    args = parser.parse_args()
    if args.work != "heavy" and not args.data:
        parser.error(f"{args.work} needs the folder of the texts")
    precision = {"precision": args.precision} if args.precision else {}
    command = [sys.executable, "-m", "zoo_core", "serve", args.run, "--port", "0", "--json"]
    command += ["--precision", args.precision] if args.precision else []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            ready, process = json.loads(server.stdout.readline()), psutil.Process(server.pid)
            port = int(ready["url"].rpartition(":")[2])
            print(cpu_model())
            if args.work == "heavy":
                work = heavy(port, ready["models"][0]["input"], process, args.seconds)
            else:
                texts = list(dict.fromkeys(texts_of(args.data)))
                bench = Bench(zoo_core.load(args.run, **precision), texts, port, process)
                work = bench.speed() if args.work == "speed" else bench.soak(args.requests)
            uvloop.run(asyncio.wait_for(work, MOST_SECONDS))
        finally:
            server.send_signal(signal.SIGTERM)
    print(f"After SIGTERM the server exited with {server.returncode}.")


if __name__ == "__main__":
    main()
