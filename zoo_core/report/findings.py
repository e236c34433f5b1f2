"""What a model's answers on the scored rows show. The kind of answer decides the sections."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from zoo_core.base.errors import counted
from zoo_core.report.cases import LEAST_CHANCE
from zoo_core.report.charts import chart
from zoo_core.report.generated import are_generated, generated_texts
from zoo_core.report.listing import MOST_LISTED, SHOWN, Listing, Lookup, folded, listed
from zoo_core.report.markup import Html, joined, table, tag

Cases = Sequence[Mapping[str, Any]]
_MOST_CLASSES, _BINS, _MOST_COMPARED = 30, 10, 2000
_COUNTED = ("rows", "precision", "recall", "F1")


def findings(cases: Cases, colour: int, lookup: Lookup | None = None) -> Html:
    if are_generated(cases):
        return generated_texts(cases, lookup)
    if isinstance(cases[0].get("truth"), list):
        return (_labels if "probabilities" in cases[0] else _entities)(cases, colour, lookup)
    if "right" in cases[0]:
        return _answers(cases, colour, lookup)
    if "vectors" in cases[0]:
        return _matches(cases, colour, lookup)
    if "probabilities" in cases[0]:
        return _classes(cases, colour, lookup)
    if isinstance(cases[0]["prediction"], float):
        pairs = np.array([(case["truth"], case["prediction"]) for case in cases])
        worst = np.argsort(-np.abs(pairs[:, 0] - pairs[:, 1]), kind="stable")[:MOST_LISTED]
        dots = chart("Prediction against truth", "truth", {colour: pairs}, upward="prediction", dots=True)
        return joined([dots, _selection("The largest errors", [cases[row] for row in worst], len(cases), lookup)])
    return _selection("Samples", cases[:: max(len(cases) // SHOWN, 1)][:SHOWN], len(cases), lookup)


def _selection(title: str, chosen: Cases, rows: int, lookup: Lookup | None) -> Html:
    return joined([tag("h3", title), tag("p", f"{len(chosen):,} of {counted(rows, 'row')}."), listed(chosen, lookup)])


def _classes(cases: Cases, colour: int, lookup: Lookup | None) -> Html:
    names = list(cases[0]["probabilities"])
    numbers, chances = {name: n for n, name in enumerate(names)}, [case["probabilities"] for case in cases]
    truth = np.array([numbers[case["truth"]] for case in cases])
    guesses = np.array([numbers[max(row, key=row.__getitem__)] for row in chances])
    of_truth = np.array([row[case["truth"]] for row, case in zip(chances, cases, strict=True)])
    rows, guessed, right = (
        np.bincount(classes, minlength=len(names)) for classes in (truth, guesses, truth[truth == guesses])
    )
    scores = [(name, *score) for name, score in zip(names, map(_counted, rows.tolist(), guessed, right), strict=True)]
    blocks = [tag("div", tag("h3", "Each class"), table(("class", *_COUNTED), scores))]
    if len(names) <= _MOST_CLASSES:
        blocks.append(tag("div", tag("h3", "Confusion matrix"), _confusion(names, truth, guesses)))
    else:
        blocks.append(tag("div", tag("h3", "The most frequent confusions"), _confused_pairs(names, truth, guesses)))
    if len(names) == 2 and rows.all():
        blocks.append(_roc(names[1], truth, np.array([row[names[1]] for row in chances]), colour))
    blocks.append(_reliability([max(row.values()) for row in chances], truth == guesses, colour))
    worst = [row for row in np.argsort(of_truth, kind="stable") if guesses[row] != truth[row]]
    mistakes = [
        {**cases[row], "prediction": f"{names[guesses[row]]} ({max(chances[row].values()):.0%})"}
        for row in worst[:MOST_LISTED]
    ]
    return _with_mistakes(blocks, listed(mistakes, lookup), len(worst), len(cases))


def _labels(cases: Cases, colour: int, lookup: Lookup | None) -> Html:
    """Each row has any number of labels."""
    names, sides = list(cases[0]["probabilities"]), [(set(case["truth"]), set(case["prediction"])) for case in cases]
    counts = _tally(sides, lambda name: name)
    header, rows = ["label", *_COUNTED], [[name, *_counted(*counts[name])] for name in names]
    if thresholds := cases[0].get("thresholds"):
        header, rows = (
            [*header, "threshold"],
            [[*row, threshold] for row, threshold in zip(rows, thresholds, strict=True)],
        )
    likely = [
        (chance, name in case["truth"])
        for case in cases
        for name, chance in case["probabilities"].items()
        if chance >= LEAST_CHANCE
    ]
    blocks = [
        tag("div", tag("h3", "Each label"), table(header, rows)),
        _reliability(
            [chance for chance, _ in likely], [true for _, true in likely], colour, f" from {LEAST_CHANCE} up"
        ),
    ]
    mistakes, count = _most_different(cases, sides, ", ".join)
    return _with_mistakes(blocks, listed(mistakes, lookup), count, len(cases))


def _entities(cases: Cases, colour: int, lookup: Lookup | None) -> Html:
    def keys(entities: Cases) -> list[tuple[Any, ...]]:
        return [(entity["start"], entity["end"], entity["text"], entity["label"]) for entity in entities]

    sides = [(set(keys(case["truth"])), set(keys(case["prediction"]))) for case in cases]
    counts = _tally(sides, lambda key: key[-1])
    rows = [(name, *_counted(*counts[name])) for name in sorted(counts)]
    scores = [entity["score"] for case in cases for entity in case["prediction"]]
    right = [key in true for case, (true, _) in zip(cases, sides, strict=True) for key in keys(case["prediction"])]
    types = table(("type", "entities", *_COUNTED[1:]), rows)
    blocks = [tag("div", tag("h3", "Each type"), types), _reliability(scores, right, colour)]
    mistakes, count = _most_different(
        cases, sides, lambda found: "; ".join(f"{text} ({label})" for *_, text, label in found)
    )
    return _with_mistakes(blocks, listed(mistakes, lookup), count, len(cases))


def _answers(cases: Cases, colour: int, lookup: Lookup | None) -> Html:
    """Each answer has a `score`, is `right` or not, and may have partial `credit`."""
    credits = np.array([case.get("credit", case["right"]) for case in cases], float)
    right = np.array([case["right"] for case in cases])
    grades = {"right": right, "partly right": ~right & (credits > 0), "wrong": ~right & (credits == 0)}
    rows = [(name, int(chosen.sum()), float(chosen.mean())) for name, chosen in grades.items() if chosen.any()]
    blocks = [
        tag("div", tag("h3", "The answers"), table(("answer", "rows", "share"), rows)),
        _reliability([case["score"] for case in cases], right, colour),
    ]
    worst = sorted(np.flatnonzero(~right), key=lambda row: (credits[row], -cases[row]["score"]))
    mistakes = [
        {
            **cases[row],
            "truth": cases[row]["truth"] or "(no answer)",
            "prediction": f"{cases[row]['prediction'] or '(no answer)'} ({cases[row]['score']:.0%})",
        }
        for row in worst[:MOST_LISTED]
    ]
    return _with_mistakes(blocks, listed(mistakes, lookup), len(worst), len(cases))


def _matches(cases: Cases, colour: int, lookup: Lookup | None) -> Html:
    """Each row has the `vectors`, of length 1, of two texts that match."""
    cases = cases[:: -(-len(cases) // _MOST_COMPARED)]
    firsts, seconds = (np.stack([case["vectors"][side] for case in cases]) for side in (0, 1))
    cosines = firsts @ seconds.T
    matched = cosines.diagonal().copy()
    cosines[seconds @ seconds.T > 1 - 1e-6] = -1  # its own match, in whichever row
    pairs = np.c_[cosines.max(axis=1), matched]
    title = "Each first text's cosine with its match, against that with the nearest other"
    dots = chart(title, "nearest other second text", {colour: pairs}, upward="own match", dots=True)
    worst = [row for row in np.argsort(matched - pairs[:, 0], kind="stable") if matched[row] < pairs[row, 0]]
    rivals = {row: cases[cosines[row].argmax()] for row in worst[:MOST_LISTED]}
    listing = Listing([*(cases[row] for row in rivals), *rivals.values()], lookup)

    def cells(case: Mapping[str, Any], cosine: float) -> tuple[Any, ...]:
        return listing.place(case), float(cosine), listing.content(case)

    rows = [cells(cases[row], matched[row]) + cells(rival, pairs[row, 0]) for row, rival in rivals.items()]
    header = ("where", "cosine", "row", "nearer second text", "its cosine", "its row")
    return _with_mistakes([dots], folded(header, rows), len(worst), len(cases), "compared row")


def reliability(scores: Any, right: Any) -> tuple[np.ndarray, float]:
    """The mean score and the share that is right in each tenth of the scale, and the expected calibration error."""
    scores, right = np.asarray(scores, float), np.asarray(right, float)
    bins = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    sizes, total_score, total_right = (np.bincount(bins, weights, _BINS) for weights in (None, scores, right))
    used = sizes > 0
    error = float(abs(total_score - total_right).sum() / len(bins))
    return np.c_[total_score, total_right][used] / sizes[used, None], error


def _reliability(scores: Any, right: Any, colour: int, which: str = "") -> Html:
    if not len(scores):
        return Html()
    points, error = reliability(scores, right)
    title = f"Reliability of the probabilities{which}: expected calibration error {error:.4f}"
    return chart(title, "probability", {colour: points}, upward="share that is right", diagonal=True)


def _tally(sides: Sequence[tuple[set, set]], label_of: Callable[[Any], str]) -> dict[str, list[int]]:
    """Counts for each label how often it is true, predicted, and both."""
    counts: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
    for true, predicted in sides:
        for column, items in enumerate((true, predicted, true & predicted)):
            for item in items:
                counts[label_of(item)][column] += 1
    return counts


def _counted(true: int, predicted: int, right: int) -> tuple[Any, ...]:
    return true, _share(right, predicted), _share(right, true), _share(2 * right, true + predicted)


def _most_different(cases: Cases, sides: Sequence[tuple[set, set]], spell: Callable[[list], str]) -> tuple[Cases, int]:
    """The rows whose true and predicted sets differ most, and in how many they differ at all."""
    wrong = sorted((-len(true ^ found), row) for row, (true, found) in enumerate(sides) if true != found)
    return [
        {**cases[row], "truth": spell(sorted(sides[row][0])), "prediction": spell(sorted(sides[row][1]))}
        for _, row in wrong[:MOST_LISTED]
    ], len(wrong)


def _with_mistakes(blocks: Sequence[Html], mistakes: Html, count: int, rows: int, noun: str = "row") -> Html:
    which = " The worst come first." if count > 1 else ""
    if count > MOST_LISTED:
        which = f" The worst {MOST_LISTED} are listed."
    tally = tag("p", f"{counted(count, 'mistake')} in {counted(rows, noun)}.{which}")
    return joined([tag("div", *blocks, class_="beside"), tag("h3", "Mistakes"), tally, mistakes if count else ""])


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def _confusion(names: Sequence[str], truth: np.ndarray, guesses: np.ndarray) -> Html:
    counts = np.bincount(truth * len(names) + guesses, minlength=len(names) ** 2).reshape(len(names), -1)

    def cell(count: int, total: int) -> Html:
        return tag("td", f"{count:,}", class_="number", style=f"background: rgb(0 114 178 / {0.7 * count / total:.2f})")

    rows = [(name, *(cell(count, max(row.sum(), 1)) for count in row)) for name, row in zip(names, counts, strict=True)]
    return table(("truth ↓ prediction →", *names), rows)


def _confused_pairs(names: Sequence[str], truth: np.ndarray, guesses: np.ndarray) -> Html:
    pairs = Counter((names[true], names[guess]) for true, guess in zip(truth, guesses, strict=True) if true != guess)
    return table(("truth", "prediction", "rows"), [(*pair, count) for pair, count in pairs.most_common(_MOST_CLASSES)])


def _roc(positive: str, truth: np.ndarray, chances: np.ndarray, colour: int) -> Html:
    from sklearn.metrics import auc, roc_curve

    false_rates, true_rates, _ = roc_curve(truth, chances)
    title, curve = f"ROC curve of {positive}, area {auc(false_rates, true_rates):.4f}", np.c_[false_rates, true_rates]
    return chart(title, "false positive rate", {colour: curve}, upward="true positive rate")
