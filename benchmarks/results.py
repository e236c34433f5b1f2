"""Repeats rows of docs/results.md, and prints each one's command, score and time.

python benchmarks/results.py ../shared/data RUNS_FOLDER [ROW...]

A row's teacher is trained first, unless the folder has it. A run that was stopped goes on where it was. The rows
of TCN and PLATO need the packages in plugins/external installed.
"""

import argparse
import gzip
import json
import shlex
import sys
from pathlib import Path

from measuring import cpu_model, run_measured

TINY = "google/bert_uncased_L-2_H-128_A-2"
SMALL = "--batch-size 32 --lr 3e-4"
CIFAR = "--data {D}/cifar10-jpeg/cifar10-jpeg.tar.gz --preset cpu --steps 312"
WIKI = "--set data.train={D}/wikitext-2/wiki.valid.tokens.gz --set data.dev={D}/wikitext-2/wiki.test.tokens.gz"
ROWS = {
    "tnews-100": "bert-clue --data {D}/tnews --steps 100 --batch-size 32 --lr 5e-5",
    "sst-2": f"bert-glue --data {{D}}/sst-2 --init-from {TINY} --epochs 1 {SMALL}",
    "tinybert-task": f"tinybert-task --data {{D}}/sst-2 --teacher {{R}}/sst-2 --epochs 1 {SMALL}",
    "sts-b": f"bert-glue --data {{D}}/sts-b --init-from {TINY} --epochs 3 {SMALL}",
    "ternarybert": f"ternarybert --data {{D}}/sts-b --teacher {{R}}/sts-b --epochs 3 {SMALL}",
    "bert-pretrain": f"bert-pretrain {WIKI} --preset cpu --init-from {TINY} --steps 200 {SMALL} --eval-every 0",
    "tinybert-general": f"tinybert-general {WIKI} --teacher {TINY} --steps 200 {SMALL} --eval-every 0",
    "vgg16": f"vgg16-cifar10 {CIFAR}",
    "mobilenetv2": f"mobilenetv2-cifar10 {CIFAR}",
    "deepfm": "deepfm-criteo --data {R}/criteo --preset cpu",
    "transformer": "transformer-nmt --data {D}/multi30k --preset cpu --steps 900",
    "elmo": "elmo-lm --set data.train={D}/ptb/ptb.valid.txt --set data.dev={D}/ptb/ptb.test.txt --preset cpu",
    "tcn": "tcn-binary --data {D}/ucr/ECG200 --preset cpu",
    "plato-nsp": "plato-nsp --data {D}/dailydialog --preset cpu",
    "plato-dialog": "plato-dialog --data {D}/dailydialog --preset cpu",
    # At full size. Each takes from a quarter of an hour to more than one.
    "tnews-epoch": "bert-clue --data {D}/tnews --epochs 1 --batch-size 32 --lr 3e-5",
    "sts-b-base": "bert-glue --data {D}/sts-b",
    "ternarybert-base": "ternarybert --data {D}/sts-b --teacher {R}/sts-b-base --epochs 3",
}


def split_criteo(data: Path, runs: Path) -> None:
    """The first 8,000 rows to train on, and the last 2,000 to score."""
    lines = gzip.decompress((data / "criteo/train.txt.gz").read_bytes()).splitlines(keepends=True)
    (runs / "criteo").mkdir(parents=True, exist_ok=True)
    (runs / "criteo/train.txt").write_bytes(b"".join(lines[:8000]))
    (runs / "criteo/test.txt").write_bytes(b"".join(lines[8000:]))


def repeat(row: str, data: Path, runs: Path, seed: int = 0) -> None:
    for word in ROWS[row].split():
        if (needed := word.removeprefix("{R}/")) in ROWS and word != needed and not (runs / needed).exists():
            repeat(needed, data, runs)
    arguments = [word.format(D=data, R=runs) for word in ROWS[row].split()]
    arguments, out = ([*arguments, "--seed", str(seed)], runs / f"{row}-{seed}") if seed else (arguments, runs / row)
    resumed = " (resumed)" if out.exists() else ""
    run = run_measured([sys.executable, "-m", "zoo_core", "train", *arguments, "--out", str(out), "--resume", "--json"])
    result = json.loads(run.stdout)
    scores = ", ".join(f"{name} {value:.4f}" for name, value in result["metrics"].items() if value is not None)
    print(f"{row}: zoo train {shlex.join(arguments)}")
    print(f"    {scores} on {result['n']:,} rows; {run.seconds:.0f} s{resumed}, {run.peak_gb:.1f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("runs", type=Path, help="where the runs go")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of {', '.join(ROWS)}; all by default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], metavar="N", help="a teacher keeps the seed 0")
    args = parser.parse_args()
    print(cpu_model())
    split_criteo(args.data, args.runs)
    for row in args.rows or ROWS:
        for seed in args.seeds:
            repeat(row, args.data, args.runs, seed)


if __name__ == "__main__":
    main()
