"""Prints the figures of `zoo audit` and `train.target_accuracy` in docs/results.md, on Banking77.

python benchmarks/auditing.py DATA WORK [--recipe few-shot] [--init-from W] [--first 0] [--sure [--seed 0]]

It flips a tenth of the labels in 25 rows of each class, from the row `--first` on. It needs cleanlab.
"""

import argparse
import csv
import random
from pathlib import Path

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores

import zoo_core
from zoo_core.auditing.start_features import predict_from_start_features
from zoo_core.data.splits import Split
from zoo_core.inference.loaded_run import load_run
from zoo_core.training.folds import out_of_fold

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
_PER_CLASS = 25


def write_flipped(source: Path, out: Path, first: int = 0, seed: int = 0) -> set[int]:
    """Returns the numbers of the flipped rows, from 1."""
    with source.open(encoding="utf-8", newline="") as file:
        every = list(csv.DictReader(file))
    classes, rng = list(dict.fromkeys(row["category"] for row in every)), random.Random(seed)
    rows = [row for name in classes for row in [row for row in every if row["category"] == name][first:][:_PER_CLASS]]
    flipped = rng.sample(range(len(rows)), len(rows) // 10)
    for row in (rows[number] for number in flipped):
        row["category"] = rng.choice([name for name in classes if name != row["category"]])
    with out.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["text", "category"])
        writer.writeheader()
        writer.writerows(rows)
    return {number + 1 for number in flipped}


def found_by_cleanlab(run: Path, data: Path, flipped: set[int]) -> int:
    """How many flipped rows are among as many of its suspects, by the better of its two usual calls."""
    loaded = load_run(run)
    predict_from_start_features(loaded, Split("train", loaded.config.data, [data]), 5, data.parent)
    cases = list(out_of_fold(data.parent))
    names = list(cases[0]["probabilities"])
    labels = np.array([names.index(case["truth"]) for case in cases])
    chances = np.array([list(case["probabilities"].values()) for case in cases])
    issues = find_label_issues(labels, chances, return_indices_ranked_by="self_confidence", n_jobs=1)
    orders = issues, np.argsort(get_label_quality_scores(labels, chances))
    return max(len(flipped & {cases[place]["row"] for place in order[: len(flipped)]}) for order in orders)


def train_to_be_sure(data: Path, run: Path, seed: int = 0) -> zoo_core.Result:
    options = {"train.target_accuracy": 0.95, "train.epochs": 4, "train.lr": 1e-3, "train.eval_every": 0}
    return zoo_core.train(
        "bert-glue", data=data / "banking77", init_from=BERT_TINY, seed=seed, options=options, out=run
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("work", type=Path, help="a folder to make for the data and the run")
    parser.add_argument("--recipe", default="few-shot")
    parser.add_argument("--init-from", default=MINILM)
    parser.add_argument("--first", type=int, default=0, help="25 takes rows that the published figures do not")
    parser.add_argument("--sure", action="store_true", help="train BERT-tiny for a target accuracy of 0.95 instead")
    parser.add_argument("--seed", type=int, default=0, help="of that training")
    args = parser.parse_args()
    args.work.mkdir(parents=True)
    run = args.work / "run"
    if args.sure:
        result = train_to_be_sure(args.data, run, args.seed)
        print(result.metrics, result.sure)
        return
    flipped = write_flipped(args.data / "banking77" / "train.csv", data := args.work / "flipped.csv", args.first)
    zoo_core.train(args.recipe, data=data, init_from=args.init_from, out=run, stop_after=5)  # its weights play no part
    ours = len(flipped & {row["row"] for row in zoo_core.audit(run)[: len(flipped)]})
    print(f"Flipped rows among {len(flipped)} suspects: zoo {ours}, cleanlab {found_by_cleanlab(run, data, flipped)}")


if __name__ == "__main__":
    main()
