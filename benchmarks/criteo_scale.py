"""Encodes and trains on generated Criteo rows at several sizes, to show level memory and linear time.

python benchmarks/criteo_scale.py
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from measuring import cpu_model, run_measured

BLOCK = 50_000
# As in the real file, some columns have a handful of categories and some have millions.
CATEGORIES = np.geomspace(4, 10_000_000, 26).astype(np.int64)
SIZES = ["model.embedding=8", "model.tower=64", "train.eval_every=0"]


def write_rows(path: Path, count: int, seed: int) -> None:
    dice = np.random.default_rng(seed)
    with path.open("w") as file:
        for _ in range(count // BLOCK):
            numbers = dice.geometric(0.05, (BLOCK, 13)) - 3
            categories = (CATEGORIES ** dice.random((BLOCK, 26))).astype(np.int64)
            clicks = dice.random(BLOCK) < 0.1 + 0.3 * (categories[:, 5] % 2)
            line = "\t".join(["%d"] * 14 + ["%08x"] * 26) + "\n"
            text = "".join(line % tuple(row) for row in np.c_[clicks, numbers, categories].tolist())
            file.write(text.replace("\t-2\t", "\t\t"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000])
    args = parser.parse_args()

    print(f"{cpu_model()}\n{'rows':>10} {'encode s':>9} {'GB':>5} {'one epoch s':>12} {'GB':>5}")
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["ZOO_CACHE"] = f"{folder}/cache"
            write_rows(Path(folder, "train.txt"), rows, seed=0)
            write_rows(Path(folder, "dev.txt"), BLOCK, seed=1)
            command = ["zoo", "train", "deepfm-criteo", "--data", folder, "--epochs", "1", "--out", f"{folder}/run"]
            command += [word for option in SIZES for word in ("--set", option)]
            encoding, training = run_measured([*command, "--dry-run"]), run_measured(command)
        figures = f"{encoding.seconds:9.0f} {encoding.own_gb:5.2f} {training.seconds:12.0f} {training.own_gb:5.2f}"
        print(f"{rows:10,} {figures}", flush=True)


if __name__ == "__main__":
    main()
