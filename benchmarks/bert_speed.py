"""Trains BERT-base on TNEWS with zoo and with its PyTorch twin in turn, and reports their speed and peak memory.

python benchmarks/bert_speed.py ../shared/data/tnews --torch-python PYTHON_WITH_TORCH
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import cpu_model, run_measured

TWIN = Path(__file__).with_name("bert_torch.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="the folder of TNEWS")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has torch and transformers")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()

    ratios = []
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--batch-size", "32", "--lr", "5e-5", "--no-eval", "--json", "--out", folder]
            ours = run_measured(["zoo", "train", "bert-clue", "--data", args.data, "--steps", str(args.steps), *flags])
        theirs = run_measured([args.torch_python, str(TWIN), args.data, "--steps", str(args.steps)])
        speeds = [json.loads(each.stdout)["examples_per_second"] for each in (ours, theirs)]
        ratios.append(speeds[0] / speeds[1])
        print(f"zoo {speeds[0]:.2f}/s in {ours.peak_gb:.1f} GB, PyTorch {speeds[1]:.2f}/s in {theirs.peak_gb:.1f} GB")
    print(
        f"zoo over PyTorch: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) on {cpu_model()}"
    )


if __name__ == "__main__":
    main()
