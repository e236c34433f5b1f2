"""The table at the top: each run with its scores."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from zoo_core.report.markup import Html, joined, number, table, tag
from zoo_core.runs.checkpoints import Checkpoint, Damaged
from zoo_core.runs.describing import scored_on
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.result import about_sure
from zoo_core.runs.stored import StoredModel
from zoo_core.training.state import Progress


def summary_of(run: StoredModel, rows_scored: int | None) -> dict[str, Any]:
    result = run.record["result"] or {}
    summary = {
        "run": run.source,
        **{key: run.record[key] for key in ("recipe", "demo", "status")},
        **{key: result.get(key) for key in ("step", "examples_per_second", "n", "sure")},
        "scored_step": Checkpoint(Path(result["checkpoint"])).step if result.get("metrics") else None,
        "scored_on": scored_on(run),
        "metrics": result.get("metrics", {}),
        "intervals": result.get("intervals", {}),
        "without_overlap": result.get("without_overlap"),
        "importance": result.get("importance", {}),
        "warnings": result.get("warnings", run.record.get("warnings", [])),
    }
    # Only a command that ends well writes a result, so any that such a run has is from before its last resume.
    if run.record["status"] in ("training", "interrupted", "failed") and not run.is_packed:
        with suppress(Damaged):  # training may remove a checkpoint meanwhile
            summary |= _so_far(run.run) | {"intervals": {}, "without_overlap": None, "importance": {}}
        summary["n"] = (summary["n"] or rows_scored) if summary["metrics"] else None
    return summary


def _so_far(run: RunFolder) -> dict[str, Any]:
    """The best checkpoint's scores. Where scores choose no checkpoint, as on a test split, the latest."""
    last, best = run.checkpoints.all()[-1], run.checkpoints.best()
    assert best is not None
    step, scores = last.step, dict[str, Any]()
    for line in run.logged():
        step = max(step, line["step"])
        scores = {"scored_step": line["step"], "metrics": line["metrics"]} if "metrics" in line else scores
    if metrics := best.manifest["progress"].get("metrics"):
        scores = {"scored_step": best.step, "metrics": metrics}
    return {"step": step, "examples_per_second": Progress(**last.manifest["progress"]).examples_per_second, **scores}


def summary_table(titles: Sequence[Html], summaries: Sequence[Mapping[str, Any]]) -> Html:
    """Only runs that were scored on the same rows share a table. Those without a result yet join the first."""
    keys = [run["scored_on"] and run["scored_on"]["key"] for run in summaries]
    keys = [key or next(filter(None, keys), "") for key in keys]
    groups = [[place for place, other in enumerate(keys) if other == key] for key in dict.fromkeys(keys)]
    tables = [_table([titles[place] for place in group], [summaries[place] for place in group]) for group in groups]
    apart = tag("p", tag("strong", "These runs were scored on different data. Compare scores only within a table."))
    note = tag("p", "Under each score is its 95% interval, by a bootstrap of the scored rows.", class_="aside")
    return joined(
        [apart if len(tables) > 1 else "", *tables, note if any(run["intervals"] for run in summaries) else ""]
    )


def _table(titles: Sequence[Html], summaries: Sequence[Mapping[str, Any]]) -> Html:
    """The scores stand next to the names, so they are the last thing that a narrow window hides."""
    metrics = list(dict.fromkeys(name for run in summaries for name in run["metrics"])) or ["score"]
    rows = []
    for title, run in zip(titles, summaries, strict=True):
        scores = _scores(run, metrics)
        if not run["metrics"]:
            scores[0] = "not scored"
        facts = [run[key] for key in ("scored_step", "n", "status", "step", "examples_per_second")]
        rows.append((title, *scores, *facts, f"{run['recipe']} (demo)" if run["demo"] else run["recipe"]))
        if rest := run["without_overlap"]:
            scores = _scores(rest, metrics)
            scores[0] = scores[0] if rest["metrics"] else "no rows are left"
            name = tag("span", "without the rows that also stand in train", class_="aside")
            rows.append((name, *scores, None, rest["n"], None, None, None, None))
    header = ("run", *metrics, "step scored", "rows scored", "status", "steps", "examples/s", "recipe")
    about = next((f"Scored on {run['scored_on']['about']}." for run in summaries if run["scored_on"]), "")
    sure = [
        tag("p", title, ": ", about_sure(run["sure"]))
        for title, run in zip(titles, summaries, strict=True)
        if run["sure"]
    ]
    return joined([tag("p", about) if about else "", table(header, rows, "cards runs"), *sure])


def _scores(scored: Mapping[str, Any], metrics: Sequence[str]) -> list[Any]:
    cells = []
    for name in metrics:
        value, (low, high) = scored["metrics"].get(name), scored["intervals"].get(name, (None, None))
        if value is not None and low is not None:
            interval = tag("small", f"{number(low)} to {number(high)}", class_="aside")
            value = tag("td", number(value), " ", interval, class_="number", data_label=name)
        cells.append(value)
    return cells


def warning_list(titles: Sequence[Html], summaries: Sequence[Mapping[str, Any]]) -> Html:
    blocks = [
        joined([tag("p", title) if len(titles) > 1 else "", tag("ul", *(tag("li", each) for each in run["warnings"]))])
        for title, run in zip(titles, summaries, strict=True)
        if run["warnings"]
    ]
    return tag("section", tag("h2", "Warnings"), *blocks, class_="warnings") if blocks else Html()
