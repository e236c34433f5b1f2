"""What a model's answers on the scored rows show. The kind of answer decides the sections."""

import base64
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo_core.report.charts import chart
from zoo_core.report.markup import Html, joined, table, tag

Cases = Sequence[Mapping[str, Any]]
_SHOWN, _MOST_CLASSES, _LONGEST_TEXT, _PICTURE = 12, 30, 400, 96


def findings(cases: Cases, colour: int) -> Html:
    if "probabilities" in cases[0]:
        return _classes(cases, colour)
    if isinstance(cases[0]["prediction"], float):
        pairs = np.array([(case["truth"], case["prediction"]) for case in cases])
        worst = np.argsort(-np.abs(pairs[:, 0] - pairs[:, 1]), kind="stable")[:_SHOWN]
        dots = chart("Prediction against truth", "truth", {colour: pairs}, upward="prediction", dots=True)
        return joined([dots, tag("h3", "The largest errors"), _listed([cases[row] for row in worst])])
    return joined([tag("h3", "Samples"), _listed(cases[:: max(len(cases) // _SHOWN, 1)][:_SHOWN])])


def _classes(cases: Cases, colour: int) -> Html:
    names = list(cases[0]["probabilities"])
    chances = np.array([list(case["probabilities"].values()) for case in cases])
    truth, guesses = np.array([names.index(case["truth"]) for case in cases]), chances.argmax(axis=1)
    rows, guessed, right = (np.bincount(own, minlength=len(names)) for own in (truth, guesses, truth[truth == guesses]))
    ratios = [map(_share, right, guessed), map(_share, right, rows), map(_share, 2 * right, rows + guessed)]
    scores = list(zip(names, rows.tolist(), *ratios, strict=True))
    blocks = [tag("div", tag("h3", "Each class"), table(("class", "rows", "precision", "recall", "F1"), scores))]
    if len(names) <= _MOST_CLASSES:
        blocks.append(tag("div", tag("h3", "Confusion matrix"), _confusion(names, truth, guesses)))
    else:
        blocks.append(tag("div", tag("h3", "The most frequent confusions"), _confused_pairs(names, truth, guesses)))
    if len(names) == 2 and rows.all():
        blocks.append(_roc(names[1], truth, chances[:, 1], colour))
    worst = [
        row for row in np.argsort(chances[np.arange(len(truth)), truth], kind="stable") if guesses[row] != truth[row]
    ]
    mistakes = [
        {**cases[row], "prediction": f"{names[guesses[row]]} ({chances[row].max():.0%})"} for row in worst[:_SHOWN]
    ]
    listed = _listed(mistakes) if mistakes else tag("p", "There are none.")
    return joined([tag("div", *blocks, class_="beside"), tag("h3", "The worst mistakes"), listed])


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def _confusion(names: Sequence[str], truth: np.ndarray, guesses: np.ndarray) -> Html:
    counts = np.bincount(truth * len(names) + guesses, minlength=len(names) ** 2).reshape(len(names), -1)

    def cell(count: int, total: int) -> Html:
        return tag("td", f"{count:,}", class_="number", style=f"background: rgb(0 114 178 / {0.7 * count / total:.2f})")

    rows = [(name, *(cell(count, max(own.sum(), 1)) for count in own)) for name, own in zip(names, counts, strict=True)]
    return table(("truth ↓ prediction →", *names), rows)


def _confused_pairs(names: Sequence[str], truth: np.ndarray, guesses: np.ndarray) -> Html:
    pairs = Counter((names[true], names[guess]) for true, guess in zip(truth, guesses, strict=True) if true != guess)
    return table(("truth", "prediction", "rows"), [(*pair, count) for pair, count in pairs.most_common(_MOST_CLASSES)])


def _roc(positive: str, truth: np.ndarray, chances: np.ndarray, colour: int) -> Html:
    from sklearn.metrics import auc, roc_curve

    false_rates, true_rates, _ = roc_curve(truth, chances)
    title, curve = f"ROC curve of {positive}, area {auc(false_rates, true_rates):.4f}", np.c_[false_rates, true_rates]
    return chart(title, "false positive rate", {colour: curve}, upward="true positive rate")


def _listed(cases: Cases) -> Html:
    return table(
        ("input", "truth", "prediction"), [(_input(case), case["truth"], case["prediction"]) for case in cases]
    )


def _input(case: Mapping[str, Any]) -> Html:
    text = case["input"] if len(case["input"]) <= _LONGEST_TEXT else f"{case['input'][:_LONGEST_TEXT]}…"
    if "picture" not in case:
        return joined([text])
    from PIL import Image, ImageOps

    ImageOps.contain(Image.fromarray(case["picture"]), (_PICTURE, _PICTURE)).save(file := io.BytesIO(), "PNG")
    return joined([tag("img", src=f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}", alt=""), text])
