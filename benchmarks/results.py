"""Repeats rows of docs/results.md, and prints each one's command, score and time.

python benchmarks/results.py ../shared/data RUNS_FOLDER [ROW...]

A row's teacher is trained first, unless the folder has it. A run that was stopped goes on where it was. The rows
of TCN and PLATO need the packages in plugins/external installed.
"""

import argparse
import csv
import gzip
import json
import shlex
import sys
from collections import Counter
from pathlib import Path

from measuring import Measured, cpu_model, run_measured

ZOO = [sys.executable, "-m", "zoo_core"]
TINY = "google/bert_uncased_L-2_H-128_A-2"
SMALL = "--batch-size 32 --lr 3e-4"
CIFAR = "--data {D}/cifar10-jpeg/cifar10-jpeg.tar.gz --preset cpu --steps 312"
WIKI = "--set data.train={D}/wikitext-2/wiki.valid.tokens.gz --set data.dev={D}/wikitext-2/wiki.test.tokens.gz"
CHINESE = (
    "--init-from scratch --set recipe.vocab={D}/vocab/bert-base-chinese/vocab.txt --set model.layers=2 "
    "--set model.hidden=64 --set model.heads=2 --set model.ffn=256 --steps 200 --batch-size 16 --lr 2e-3 --eval-every 0"
)
CMRC = "--set data.train={D}/cmrc2018/cmrc2018_dev.json.gz --set data.dev={D}/cmrc2018/cmrc2018_trial.json.gz"
PASSAGES = "--data {D}/squad/dev-v1.1.json.gz"
VIGGO = "--set data.train={D}/viggo/train.csv --set data.source=ref --set data.target=mr"
THIRD = f"{VIGGO} --set data.dev={{R}}/viggo-third.csv --batch-size 8 --lr 1e-3 --eval-every 0"
# Models that are scored as they were published: the arguments of `zoo import`, and the data.
IMPORTS = {
    "squad": ("bert-glue distilbert/distilbert-base-cased-distilled-squad", "{D}/squad"),
    "minilm": ("sentence-embedding sentence-transformers/all-MiniLM-L6-v2", "{D}/sts-b"),
    "t5-newstest": (
        "text-to-text google-t5/t5-small --set 'recipe.prefix=translate English to German: '",
        "{R}/newstest",
    ),
}
ROWS = {
    "tnews-100": "bert-clue --data {D}/tnews --steps 100 --batch-size 32 --lr 5e-5",
    "sst-2": f"bert-glue --data {{D}}/sst-2 --init-from {TINY} --epochs 1 {SMALL}",
    "sst-2-lora": f"bert-glue --data {{D}}/sst-2 --init-from {TINY} --epochs 1 --set train.lora=8",
    "tinybert-task": f"tinybert-task --data {{D}}/sst-2 --teacher {{R}}/sst-2 --epochs 1 {SMALL}",
    "sts-b": f"bert-glue --data {{D}}/sts-b --init-from {TINY} --epochs 3 {SMALL}",
    "ternarybert": f"ternarybert --data {{D}}/sts-b --teacher {{R}}/sts-b --epochs 3 {SMALL}",
    "bert-pretrain": f"bert-pretrain {WIKI} --preset cpu --init-from {TINY} --steps 200 {SMALL} --eval-every 0",
    "tinybert-general": f"tinybert-general {WIKI} --teacher {TINY} --steps 200 {SMALL} --eval-every 0",
    "goemotions": f"bert-glue --data {{D}}/goemotions --init-from {TINY} --epochs 2 --batch-size 32 --lr 1e-3",
    "cmrc2018": f"bert-clue {CMRC} {CHINESE} --set data.max_length=256",
    "c3": f"bert-clue --data {{D}}/c3 {CHINESE} --set data.max_length=96",
    "sentence-embedding": "sentence-embedding --data {D}/sts-b",
    "squad-untrained": f"sentence-embedding {PASSAGES} --steps 1 --lr 1e-12",
    "squad-retriever": f"sentence-embedding {PASSAGES}",
    "squad-reranker-untrained": f"reranker {PASSAGES} --set recipe.candidates=5 --steps 1 --lr 1e-12",
    "squad-reranker": f"reranker {PASSAGES} --set recipe.candidates=5 --steps 150",
    "few-shot": "few-shot --set data.train={R}/banking77/train.csv --set data.dev={D}/banking77/test.csv",
    "vgg16": f"vgg16-cifar10 {CIFAR}",
    "mobilenetv2": f"mobilenetv2-cifar10 {CIFAR}",
    "flowers": "image-classifier --data {D}/flowers-750/flowers-750.tar.gz",
    "deepfm": "deepfm-criteo --data {R}/criteo --preset cpu",
    "tabular": "tabular --data {D}/adult --set data.label=15 --set data.rename_labels=<=50K.-><=50K,>50K.->>50K",
    "transformer": "transformer-nmt --data {D}/multi30k --preset cpu --steps 900",
    "elmo": "elmo-lm --set data.train={D}/ptb/ptb.valid.txt --set data.dev={D}/ptb/ptb.test.txt --preset cpu",
    "tcn": "tcn-binary --data {D}/ucr/ECG200 --preset cpu",
    "plato-nsp": "plato-nsp --data {D}/dailydialog --preset cpu",
    "plato-dialog": "plato-dialog --data {D}/dailydialog --preset cpu",
    "viggo-chat-150": f"chat {THIRD} --steps 150",
    "viggo-t5-300": f"text-to-text {THIRD} --init-from google-t5/t5-small --steps 300",
    "viggo-flan-300": f"text-to-text {THIRD} --steps 300",
    "dailydialog-chat": "chat --data {D}/dailydialog --steps 60",
    # At full size. Each takes from a quarter of an hour to more than one.
    "tnews-epoch": "bert-clue --data {D}/tnews --epochs 1 --batch-size 32 --lr 3e-5",
    "viggo": f"text-to-text {VIGGO} --set data.dev={{D}}/viggo/valid.csv",
    "sts-b-base": "bert-glue --data {D}/sts-b",
    "ternarybert-base": "ternarybert --data {D}/sts-b --teacher {R}/sts-b-base --epochs 3",
}
# Files that a row's run is scored on once it is trained.
TESTS = {"viggo": "{D}/viggo/test.csv"}


def split_criteo(data: Path, runs: Path) -> None:
    """The first 8,000 rows to train on, and the last 2,000 to score."""
    lines = gzip.decompress((data / "criteo/train.txt.gz").read_bytes()).splitlines(keepends=True)
    (runs / "criteo").mkdir(parents=True, exist_ok=True)
    (runs / "criteo/train.txt").write_bytes(b"".join(lines[:8000]))
    (runs / "criteo/test.txt").write_bytes(b"".join(lines[8000:]))


def cut_banking77(data: Path, runs: Path) -> None:
    """The first ten training rows of each class."""
    (runs / "banking77").mkdir(parents=True, exist_ok=True)
    seen: Counter[str] = Counter()
    with (data / "banking77/train.csv").open(newline="") as rows, (runs / "banking77/train.csv").open("w") as out:
        for row in csv.reader(rows):
            seen[row[1]] += 1
            csv.writer(out).writerows([row] if seen[row[1]] <= 10 else [])


def thin_viggo(data: Path, runs: Path) -> None:
    """Every third row of the validation file."""
    with (data / "viggo/valid.csv").open(newline="") as file, (runs / "viggo-third.csv").open("w", newline="") as out:
        header, *rows = csv.reader(file)
        csv.writer(out).writerows([header, *rows[::3]])


def cut_newstest(data: Path, runs: Path) -> None:
    """The first 320 sentences of newstest2014."""
    (runs / "newstest").mkdir(parents=True, exist_ok=True)
    for language in ("en", "de"):
        lines = gzip.decompress((data / f"newstest/newstest2014.{language}.gz").read_bytes()).splitlines(keepends=True)
        (runs / f"newstest/test.{language}").write_bytes(b"".join(lines[:320]))


def score_import(row: str, data: Path, runs: Path) -> None:
    arguments, scored = IMPORTS[row][0], IMPORTS[row][1].format(D=data, R=runs)
    if not (runs / row).exists():
        run_measured([*ZOO, "import", *shlex.split(arguments), "--out", str(runs / row)])
    print(f"{row}: zoo import {arguments}, and zoo eval --data {scored}")
    print_result(run_measured([*ZOO, "eval", str(runs / row), "--data", scored, "--json"]))


def repeat(row: str, data: Path, runs: Path, seed: int = 0) -> None:
    for word in ROWS[row].split():
        if (needed := word.removeprefix("{R}/")) in ROWS and word != needed and not (runs / needed).exists():
            repeat(needed, data, runs)
    arguments = [word.format(D=data, R=runs) for word in ROWS[row].split()]
    arguments, out = ([*arguments, "--seed", str(seed)], runs / f"{row}-{seed}") if seed else (arguments, runs / row)
    resumed = " (resumed)" if out.exists() else ""
    print(f"{row}: zoo train {shlex.join(arguments)}")
    print_result(run_measured([*ZOO, "train", *arguments, "--out", str(out), "--resume", "--json"]), resumed)
    if row in TESTS:
        print_result(run_measured([*ZOO, "eval", str(out), "--data", TESTS[row].format(D=data), "--json"]))


def print_result(run: Measured, resumed: str = "") -> None:
    result = json.loads(run.stdout)
    scores = ", ".join(f"{name} {value:.4f}" for name, value in result["metrics"].items() if value is not None)
    print(f"    {scores} on {result['n']:,} rows; {run.seconds:.0f} s{resumed}, {run.peak_gb:.1f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("runs", type=Path, help="where the runs go")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS | IMPORTS)}; all by default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], metavar="N", help="a teacher keeps the seed 0")
    args = parser.parse_args()
    print(cpu_model())
    split_criteo(args.data, args.runs)
    cut_banking77(args.data, args.runs)
    thin_viggo(args.data, args.runs)
    cut_newstest(args.data, args.runs)
    for row in args.rows or ROWS | IMPORTS:
        if row in IMPORTS:
            score_import(row, args.data, args.runs)
            continue
        for seed in args.seeds:
            repeat(row, args.data, args.runs, seed)


if __name__ == "__main__":
    main()
