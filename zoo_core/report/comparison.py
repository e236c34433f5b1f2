"""Whether one run beats another, by a paired test on the rows that both are scored on."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from zoo_core.api.setup import asset_files
from zoo_core.base.console import warn
from zoo_core.base.files import sha256
from zoo_core.inference.assessment import Gain
from zoo_core.report.cases import Paired
from zoo_core.report.markup import Html, number, table, tag
from zoo_core.runs.describing import scored_on
from zoo_core.runs.stored import StoredModel

_BY_TOKEN = ("loss", "perplexity")


def comparisons(runs: Sequence[StoredModel], scores: Sequence[Paired | None]) -> list[dict[str, Any]]:
    """For each pair of runs: the `better` one, if either is, the `verdict` in words, and any `gain` of the first."""
    found = []
    for (one, its), (other, theirs) in combinations(zip(runs, scores, strict=True), 2):
        empty = {"runs": [one.source, other.source], "metric": None, "gain": None, "interval": None, "better": None}
        found.append(empty | _compared(one, other, its, theirs))
    return found


def _compared(one: StoredModel, other: StoredModel, its: Paired | None, theirs: Paired | None) -> dict[str, Any]:
    stored = [scored_on(run) for run in (one, other)]
    keys = [its[0], theirs[0]] if its and theirs else [each["key"] for each in stored if each]
    if len(set(keys)) > 1:
        verdict = f"{one.source} and {other.source} are scored on different data, so their scores cannot be compared."
        warn(verdict)
        return {"verdict": verdict}
    if not (its and theirs):
        return {"verdict": f"There is no test, since {(other if its else one).source} could not be scored again."}
    shared = [name for name in (one.options.get("train.best_by", ""), *its[1]) if name in its[1] and name in theirs[1]]
    if not shared or (shared[0] in _BY_TOKEN and _assets(one) != _assets(other)):
        return {"verdict": "There is no test, since these runs share no metric that means the same for both."}
    gain = Gain.of(its[1][shared[0]], theirs[1][shared[0]])
    better, worse = (one, other) if gain.value >= 0 else (other, one)
    is_clear = gain.low > 0 or gain.high < 0
    verdict = f"{better.source} beats {worse.source}." if is_clear else "These rows cannot tell them apart."
    figures = {"metric": shared[0], "gain": gain.value, "interval": [gain.low, gain.high]}
    return figures | {"better": better.source if is_clear else None, "verdict": verdict}


def _assets(run: StoredModel) -> dict[str, str]:
    return {name: sha256(file) for name, file in asset_files(run.assets).items()}


def comparison_table(found: Sequence[Mapping[str, Any]]) -> Html:
    if not found:
        return Html()
    rows = [
        (*each["runs"], each["verdict"], each["metric"], each["gain"], " to ".join(map(number, each["interval"] or ())))
        for each in found
    ]
    header = ("first run", "second run", "verdict", "metric", "gain of the first", "95% interval")
    note = (
        "Both runs are scored on the same resamples of the rows, so the mistakes that they share are no noise. "
        "The luck of a seed is not covered, and of many pairs, one in twenty differs by chance."
    )
    return tag("section", tag("h2", "Which is better"), table(header, rows, "cards"), tag("p", note, class_="aside"))
