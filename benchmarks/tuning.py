"""Prints the table of `zoo tune` in docs/results.md: six small tasks, each with its defaults and after tuning.

python benchmarks/tuning.py DATA WORK [TASK]... [--time 600]

Each task has training rows and a test file. Both runs are scored on that file, which chooses nothing.
"""

import argparse
import csv
import gzip
import json
import random
import shutil
import sys
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from measuring import cpu_model, run_measured

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"


def rows_of(file: Path, **dialect: Any) -> list[dict[str, str]]:
    with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8", newline="") as opened:
        return list(csv.DictReader(opened, **dialect))


def write(file: Path, rows: Sequence[dict[str, str]]) -> None:
    with file.open("w", encoding="utf-8", newline="") as opened:
        writer = csv.DictWriter(opened, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def table(name: str) -> Callable[[Path, Path], object]:
    return lambda data, out: shutil.copytree(
        data / "tables" / name, out, copy_function=shutil.copyfile, dirs_exist_ok=True
    )


def sst_2(data: Path, out: Path) -> None:
    """2,000 training phrases, and the dev sentences."""
    train, dev = (
        rows_of(data / "sst-2" / name, delimiter="\t", quoting=csv.QUOTE_NONE) for name in ("train.tsv.gz", "dev.tsv")
    )
    write(out / "train.csv", random.Random(0).sample(train, 2000))
    write(out / "test.csv", dev)


def banking(data: Path, out: Path) -> None:
    """The first 30 training rows of each of the first 20 classes, and their test rows."""
    train, test = (rows_of(data / "banking77" / f"{name}.csv") for name in ("train", "test"))
    classes = list(dict.fromkeys(row["category"] for row in train))[:20]
    write(
        out / "train.csv", [row for name in classes for row in [row for row in train if row["category"] == name][:30]]
    )
    write(out / "test.csv", [row for row in test if row["category"] in classes])


def photos(archive: str, per_class: int) -> Callable[[Path, Path], object]:
    """The first training images of each class, and all the others as the test split."""

    def unpack(data: Path, out: Path) -> None:
        with tarfile.open(data / archive) as files:
            members = {Path(each.name): files.extractfile(each).read() for each in files if each.name.endswith(".jpg")}
        for path in sorted(members):
            is_train = path.parts[-3] == "train"
            folder = out / ("train" if is_train else "test") / path.parts[-2]
            folder.mkdir(parents=True, exist_ok=True)
            if not is_train or len(list(folder.iterdir())) < per_class:
                (folder / path.name).write_bytes(members[path])

    return unpack


TASKS = {
    "credit": (table("credit"), ["tabular", "--set", "data.label=default"]),
    "concrete": (table("concrete"), ["tabular", "--set", "data.label=strength"]),
    "sst-2": (sst_2, ["bert-glue", "--init-from", BERT_TINY]),
    "banking": (banking, ["bert-glue", "--init-from", BERT_TINY]),
    "flowers": (
        photos("flowers-750/flowers-750.tar.gz", 60),
        ["image-classifier", "--set", "model.name=mobilenetv2", "--set", "data.size=64"],
    ),
    "cifar": (
        photos("cifar10-jpeg/cifar10-jpeg.tar.gz", 60),
        ["image-classifier", "--set", "model.name=mobilenetv2", "--set", "data.size=32"],
    ),
}


def error_of(result: dict[str, Any]) -> tuple[str, list[float]]:
    """The name of the error, and its value with the two ends of its interval."""
    metric = next(iter(result["metrics"]))
    values = [result["metrics"][metric], *result["intervals"][metric]]
    if metric == "rmse":
        return "RMSE", values
    return f"1 - {'AUC' if metric == 'auc' else metric}", [1 - values[place] for place in (0, 2, 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("work", type=Path, help="a folder for the tasks' data and the runs")
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"some of {', '.join(TASKS)}; all by default")
    parser.add_argument("--time", default="600")
    args = parser.parse_intermixed_args()
    print(cpu_model())
    print("| Task | Error | Defaults | Tuned | Ratio | Trials | Seconds | Verdict |")
    for name in args.tasks or TASKS:
        (make, flags), folder = TASKS[name], args.work / name
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "data").mkdir(parents=True)
        make(args.data, folder / "data")
        zoo, flags = [sys.executable, "-m", "zoo_core"], [*flags, "--data", str(folder / "data"), "--json"]
        tuning = run_measured([*zoo, "tune", *flags, "--time", args.time, "--out", str(folder / "tuned")])
        plain = run_measured([*zoo, "train", *flags, "--out", str(folder / "defaults")])
        tuned = json.loads(tuning.stdout)
        (what, before), (_, after) = error_of(json.loads(plain.stdout)), error_of(tuned)
        print(
            f"| `{name}` | {what} | {before[0]:.3f} ({before[1]:.3f} to {before[2]:.3f}) | {after[0]:.3f} | "
            f"{after[0] / before[0]:.2f} | {len(tuned['trials'])} | {tuning.seconds:.0f} | "
            f"{tuned['tuning']['verdict']} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
