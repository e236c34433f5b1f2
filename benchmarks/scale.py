"""Trains on generated text, images and clicks at a usual size and at ten times that: linear time, level memory.

Each run starts with an empty cache, reads and encodes all its rows, and makes the same number of updates. A run on a
few rows measures what does not depend on the data, and the time of a row is what a larger run takes beyond that.
The images need 3 GB in the temporary folder.

python benchmarks/scale.py [--only text images clicks] [--times 1 10]
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from measuring import Measured, cpu_model, run_measured

BLOCK, STEPS = 1000, 50
# As in Criteo, some columns have a handful of categories and some have millions.
CATEGORIES = np.geomspace(4, 10_000_000, 26).astype(np.int64)
WORDS = 30_000


def text_block(rng: np.random.Generator) -> bytes:
    words = (WORDS ** rng.random((BLOCK, 24))).astype(np.int64).tolist()
    texts = (" ".join(f"w{word:x}" for word in row[: rng.integers(8, 25)]) for row in words)
    rows = ({"text": text, "label": int(rng.integers(15))} for text in texts)
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def image_block(rng: np.random.Generator) -> bytes:
    records = rng.integers(256, size=(BLOCK, 1 + 3 * 32 * 32), dtype=np.uint8)
    records[:, 0] %= 10
    return records.tobytes()


def click_block(rng: np.random.Generator) -> bytes:
    numbers = rng.geometric(0.05, (BLOCK, 13)) - 3
    categories = (CATEGORIES ** rng.random((BLOCK, 26))).astype(np.int64)
    clicks = rng.random(BLOCK) < 0.1 + 0.3 * (categories[:, 5] % 2)
    line = "\t".join(["%d"] * 14 + ["%08x"] * 26) + "\n"
    text = "".join(line % tuple(row) for row in np.c_[clicks, numbers, categories].tolist())
    return text.replace("\t-2\t", "\t\t").encode()


@dataclass(frozen=True)
class Kind:
    usual_rows: int
    suffix: str
    block: Callable[[np.random.Generator], bytes]
    arguments: str


# TNEWS and CIFAR-10 have about 50,000 rows. A category needs more rows for an id of its own as the rows grow.
KINDS = {
    "text": Kind(50_000, ".jsonl", text_block, "bert-glue"),
    "images": Kind(50_000, ".bin", image_block, "vgg16-cifar10"),
    "clicks": Kind(100_000, ".txt", click_block, "deepfm-criteo --set recipe.min_count=0"),
}


def train_on(kind: Kind, rows: int) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ZOO_CACHE"] = f"{folder}/cache"
        rng, data = np.random.default_rng(0), Path(folder, "data")
        data.mkdir()
        for split, blocks in (("train", rows // BLOCK), ("dev", 1)):
            with (data / f"{split}{kind.suffix}").open("wb") as file:
                file.writelines(kind.block(rng) for _ in range(blocks))
        command = f"zoo train {kind.arguments} --preset tiny --steps {STEPS} --eval-every {STEPS} --json".split()
        return run_measured([*command, "--data", str(data), "--out", f"{folder}/run"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--times", type=float, nargs="+", default=[1, 10], help="multiples of the usual size")
    args = parser.parse_args()

    print(cpu_model())
    print(f"{'data':6} {'rows':>10} {'seconds':>8} {'µs a row':>9} {'trained/s':>10} {'own GB':>7} {'with maps':>10}")
    for name in args.only:
        kind, fixed = KINDS[name], 0.0
        for rows in (BLOCK, *(max(round(kind.usual_rows * times / BLOCK), 2) * BLOCK for times in args.times)):
            run = train_on(kind, rows)
            fixed = fixed or run.seconds
            each = f"{(run.seconds - fixed) / (rows - BLOCK) * 1e6:.0f}" if rows > BLOCK else ""
            speed = json.loads(run.stdout)["examples_per_second"]
            figures = f"{run.seconds:8.1f} {each:>9} {speed:10,.0f} {run.own_gb:7.2f} {run.peak_gb:10.2f}"
            print(f"{name:6} {rows:10,} {figures}", flush=True)


if __name__ == "__main__":
    main()
