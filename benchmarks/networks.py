"""Runs four networks in plain MindSpore through zoo, and their PyTorch twins in turn, and prints the ratios.

python benchmarks/networks.py --torch-python PYTHON_WITH_TORCH [NETWORK...]

Each trains with AdamW in batches of 32, and then answers one row, which in zoo is a whole call of `model.predict`. A
ratio above 1 means that zoo is faster. One network with `--rounds 1 --steps 6` gives a quick figure.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from measuring import cpu_model, run_measured
from predicting import cells

HERE = Path(__file__).parent
NETWORKS = ("bilstm", "bigru", "transformer", "unet")
TARGET = 1.1


def timed(python: str, script: str, name: str, steps: int) -> dict[str, float]:
    run = run_measured([python, str(HERE / script), name, str(steps)])
    return json.loads(run.stdout) | {"peak_gb": run.peak_gb}


def peak(runs: Sequence[dict[str, float]]) -> str:
    return f"{statistics.median(run['peak_gb'] for run in runs):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=f"some of {', '.join(NETWORKS)}; all by default")
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=31, help="the first is not timed")
    args = parser.parse_intermixed_args()
    if unknown := set(args.networks) - set(NETWORKS):
        parser.error(f"there is no network called {min(unknown)}")
    if args.steps < 2 or args.rounds < 1:
        parser.error("it takes at least two steps and one round")

    print(f"{cpu_model()}. Pairs are ours / theirs.\n")
    print("| Network | Examples a second | Ratio (least to most) | One row, ms | Ratio | Target | Peak GB |")
    print("| --- " * 7 + "|")
    for name in args.networks or NETWORKS:
        ours, theirs = [], []
        for _ in range(args.rounds):
            ours.append(timed(sys.executable, "time_network.py", name, args.steps))
            theirs.append(timed(args.torch_python, "twins/plain_networks.py", name, args.steps))
        row = [name, *cells(ours, theirs, "examples_per_second", 1), *cells(ours, theirs, "one_ms", -1)]
        print(f"| {' | '.join(row)} | {TARGET} | {peak(ours)} / {peak(theirs)} |", flush=True)


if __name__ == "__main__":
    main()
