"""Baselines for the rows of docs/results.md that have no published or peer figure.

python benchmarks/baselines.py ../shared/data RUNS_FOLDER [ROW...]

The folder is that of results.py, whose runs give the vocabularies and the options.
"""

import argparse
import math
import tempfile
import zipfile
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier as Boosting
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import zoo_core
from zoo_datasets import Pieces

Sentences = Iterable[Sequence[Hashable]]


def bigram_loss(train: Sentences, test: Sentences, floor: float = 0.0) -> float:
    """Interpolated Kneser-Ney. `floor` is the chance of a word that training lacks."""
    seen, asked = (Counter(chain.from_iterable(map(pairwise, texts))) for texts in (train, test))
    by_count = Counter(seen.values())
    discount = by_count[1] / (by_count[1] + 2 * by_count[2])
    followers, leaders = Counter(first for first, _ in seen), Counter(second for _, second in seen)
    totals = Counter(first for first, _ in seen.elements())
    loss = 0.0
    for (first, second), count in asked.items():
        alone = leaders[second] / len(seen) or floor
        kept = max(seen[first, second] - discount, 0) + discount * followers[first] * alone
        loss -= count * math.log(kept / totals[first] if totals[first] else alone)
    return loss / asked.total()


def elmo(data: Path, run: Path) -> str:
    """Like ELMo, it predicts each word and the closing marker in both directions."""
    known = set(zoo_core.text_files.read_lines(run / "assets/vocab.txt"))

    def sentences(name: str, direction: int) -> Sentences:
        for line in filter(str.strip, zoo_core.text_files.read_lines(data / f"ptb/ptb.{name}.txt")):
            yield ["<S>", *(word if word in known else "<UNK>" for word in line.split()), "</S>"][::direction]

    losses = [bigram_loss(sentences("valid", direction), sentences("test", direction)) for direction in (1, -1)]
    return f"Kneser-Ney bigrams: perplexity {math.exp(sum(losses) / 2):.1f} with {len(known):,} words"


def exchanges(data: Path, split: str) -> list[tuple[str, str]]:
    """Each turn of DailyDialog but the first, after those before it."""
    text = zipfile.Path(data / f"dailydialog/{split}.zip", f"{split}/dialogues_{split}.txt").read_text("utf-8")
    dialogues = [[turn.strip() for turn in line.split("__eou__") if turn.strip()] for line in text.split("\n")]
    return [(" ".join(turns[:at]), turns[at]) for turns in dialogues for at in range(1, len(turns))]


def plato_dialog(data: Path, run: Path) -> str:
    """Over the run's pieces of each response, cut to the preset's 30, with no context."""
    pieces = Pieces(run / "assets" / Pieces.FILE)
    train, test = (
        [["<S>", *pieces.encode(response)[:30], "</S>"] for _, response in exchanges(data, split)]
        for split in ("train", "validation")
    )
    perplexity = math.exp(bigram_loss(train, test, 1 / len(train)))
    return f"Kneser-Ney bigrams: perplexity {perplexity:.1f} on {len(test):,} rows"


def plato_nsp(data: Path, run: Path) -> str:
    words = TfidfVectorizer().fit(response for _, response in exchanges(data, "train"))
    contexts, responses = map(words.transform, zip(*exchanges(data, "validation"), strict=True))
    count = contexts.shape[0]
    others = (np.arange(count) + np.random.default_rng(0).integers(1, count, count)) % count
    cosines = np.concatenate(
        [np.ravel(contexts.multiply(replies).sum(axis=1)) for replies in (responses, responses[others])]
    )
    return f"TF-IDF cosine: AUC {roc_auc_score(np.repeat([1, 0], count), cosines):.3f} on {count:,} rows"


def tcn(data: Path, run: Path) -> str:
    train, test = (np.loadtxt(data / f"ucr/ECG200/ECG200_{split}.tsv") for split in ("TRAIN", "TEST"))
    margins = LogisticRegression().fit(train[:, 1:], train[:, 0]).decision_function(test[:, 1:])
    return f"logistic regression: AUC {roc_auc_score(test[:, 0], margins):.3f}"


def tabular(data: Path, run: Path) -> str:
    """scikit-learn's default settings, on standardised numbers and one-hot categories."""
    train, test = (np.loadtxt(data / f"adult/adult-{split}.csv.gz", str, delimiter=",") for split in ("train", "test"))
    numeric = [0, 2, 4, 10, 11, 12]
    categorical = [column for column in range(14) if column not in numeric]
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((StandardScaler(), numeric), (one_hot, categorical)).fit(train)
    rich, truth = (np.char.find(rows[:, 14], ">") >= 0 for rows in (train, test))
    models = {"logistic regression": LogisticRegression(max_iter=500), "gradient boosting": Boosting(random_state=0)}
    margins = {
        name: model.fit(columns.transform(train), rich).decision_function(columns.transform(test))
        for name, model in models.items()
    }
    return "; ".join(f"{name}: AUC {roc_auc_score(truth, margin):.3f}" for name, margin in margins.items())


def start_weights(data: Path, run: Path) -> str:
    """One update that changes nothing leaves them to be scored on the same rows and masks."""
    with tempfile.TemporaryDirectory() as out:
        metrics = zoo_core.train(run.name, config=run / "config.toml", steps=1, lr=1e-30, out=out).metrics
    return f"the start weights: {', '.join(f'{name} {value:.4f}' for name, value in metrics.items())}"


BASELINES = {
    "bert-pretrain": start_weights,
    "tinybert-general": start_weights,
    "elmo": elmo,
    "tcn": tcn,
    "tabular": tabular,
    "plato-nsp": plato_nsp,
    "plato-dialog": plato_dialog,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("runs", type=Path, help="where results.py has put the runs")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of {', '.join(BASELINES)}; all by default")
    args = parser.parse_args()
    for row in args.rows or BASELINES:
        print(f"{row}: {BASELINES[row](args.data, args.runs / row)}", flush=True)


if __name__ == "__main__":
    main()
