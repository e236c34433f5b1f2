"""The baseline for `elmo-lm`: an interpolated Kneser-Ney bigram model on the same text and vocabulary.

python benchmarks/elmo_bigram.py RUN TRAIN.txt TEST.txt

Like ELMo, it predicts each word and the closing marker in both directions.
"""

import argparse
import math
from collections import Counter
from itertools import pairwise
from pathlib import Path

import zoo_core


def bigrams(path: Path, vocabulary: set[str], *, backward: bool) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for line in filter(str.strip, zoo_core.text_files.read_lines(path)):
        words = ["<S>", *(word if word in vocabulary else "<UNK>" for word in line.split()), "</S>"]
        counts.update(pairwise(words[::-1] if backward else words))
    return counts


def mean_loss(train: Counter[tuple[str, str]], test: Counter[tuple[str, str]]) -> float:
    by_count = Counter(train.values())
    discount = by_count[1] / (by_count[1] + 2 * by_count[2])
    followers, leaders = Counter(first for first, _ in train), Counter(second for _, second in train)
    totals = Counter(first for first, _ in train.elements())
    loss = 0.0
    for (first, second), count in test.items():
        spare = discount * followers[first] * leaders[second] / len(train)
        loss -= count * math.log((max(train[first, second] - discount, 0) + spare) / totals[first])
    return loss / test.total()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("run", "train", "test"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()

    vocabulary = set(zoo_core.text_files.read_lines(args.run / "assets" / "vocab.txt"))
    losses = [
        mean_loss(*(bigrams(path, vocabulary, backward=backward) for path in (args.train, args.test)))
        for backward in (False, True)
    ]
    print(f"Bigram perplexity: {math.exp(sum(losses) / 2):.1f} with {len(vocabulary):,} words")
    print(f"ELMo perplexity: {zoo_core.load(args.run).evaluate(args.test).metrics['perplexity']:.1f}")


if __name__ == "__main__":
    main()
